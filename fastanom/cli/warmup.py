"""`fastanom warmup`."""

from fastanom import progress
from fastanom.cli.command import command
from fastanom.cli.terminal import show
from fastanom.errors import FastanomError


@command
def warmup() -> None:
    """Compile every kernel into the cache, for an image build."""
    from fastanom.kernels import cache
    from fastanom.kernels.compile import compilers

    kernels = compilers()
    for done, compile_kernel in enumerate(kernels.values()):
        progress.report("Compiling", done, len(kernels))
        compile_kernel()
    folders = {cache.folder_holding(name) for name in kernels}
    if None in folders:
        raise FastanomError(
            "The kernels could not be cached. Set FASTANOM_CACHE_DIR to a folder that you can "
            "write and other users cannot."
        )
    show(f"{len(kernels)} kernels are ready in {' and '.join(sorted(map(str, folders)))}.")
