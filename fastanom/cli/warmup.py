"""`fastanom warmup`."""

from fastanom import progress
from fastanom.cli.command import Jobs, command
from fastanom.cli.terminal import show
from fastanom.errors import FastanomError


@command
def warmup(jobs: Jobs = None) -> None:
    """Compile every kernel into the cache, for an image build."""
    from fastanom.kernels.pool import all_kernels

    kernels, folders = all_kernels(), set()
    for done, kernel in enumerate(reversed(kernels)):  # The workers start from the other end.
        progress.report("Compiling", done, len(kernels))
        kernel.code()
        if not (path := kernel.file()):
            raise FastanomError(
                "The kernels could not be cached. Set FASTANOM_CACHE_DIR to a folder that you can "
                "write and other users cannot."
            )
        folders.add(str(path.parent))
    show(f"{len(kernels)} kernels are ready in {' and '.join(sorted(folders))}.")
