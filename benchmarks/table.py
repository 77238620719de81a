"""What a benchmark job is. The jobs themselves are in `benchmarks/jobs`."""

import importlib
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

THREADS = 2  # for fastanom and for every peer

OURS = "fastanom"
NAIVE = "naive loop"  # never counts as the fastest peer
SKLEARN = "scikit-learn"

# Takes the job's data, does what is not timed (imports, fitting), and returns the call to time.
Rival = Callable[[Any], Callable[[], object]]


class Work(NamedTuple):
    """The least that a job must do. The machine's measured speeds turn it into a time."""

    bytes_moved: float
    multiply_adds: float = 0  # in float64; a narrower operation counts by its share of 64 bits


class Peak(NamedTuple):
    """Return this from a timed call to have its memory reported."""

    megabytes: float


@dataclass(frozen=True)
class Job:
    name: str
    data: Callable[[], Any]
    rivals: Mapping[str, Rival]  # OURS and the peers
    work: Callable[[Any], Work] | None = None
    slow: Collection[str] = ()  # rivals that take seconds, timed once and without a warm-up
    brief: bool = False  # one of so many jobs that each gets only a moment


def topics() -> list[str]:
    folder = importlib.import_module("benchmarks.jobs").__path__
    return [module.name for module in pkgutil.iter_modules(folder)]


def module_of(topic: str) -> Any:
    """It has `JOBS`, and may have a `summary(timings)` to show in place of a row for each."""
    return importlib.import_module(f"benchmarks.jobs.{topic}")


def is_wanted(name: str, parts: Collection[str]) -> bool:
    return not parts or any(part.lower() in name.lower() for part in parts)


# A child's ru_maxrss starts at its parent's size, so the child reports its own peak.
_REPORT_PEAK = """
import atexit, re, sys
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1], file=sys.stderr))
"""


def run_python(code: str, *arguments: object) -> Peak:
    """Run code in a new interpreter, for a job whose start-up and memory count."""
    command = [sys.executable, "-c", _REPORT_PEAK + code, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(finished.stderr)
    return Peak(int(finished.stderr.split()[-1]) * 1024 / 1e6)


def run_fastanom(*arguments: object) -> Peak:
    return run_python("from fastanom.cli import main; main()", *arguments, "--jobs", THREADS)
