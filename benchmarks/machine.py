"""What this machine is, and the fastest that it can read memory and multiply."""

import platform
import re
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.table import THREADS, Work


class Speeds(NamedTuple):
    bytes_per_second: float
    multiply_adds_per_second: float

    @classmethod
    def measure(cls) -> "Speeds":
        memory, square = np.ones((4 * THREADS, 2**23)), np.ones((2000, 2000))
        with ThreadPoolExecutor(THREADS) as pool:
            reading = timeit.repeat(lambda: list(pool.map(np.max, memory)), number=1, repeat=200)
        multiplying = timeit.repeat(lambda: square @ square, number=1, repeat=30)
        return cls(memory.nbytes / min(reading), len(square) ** 3 / min(multiplying))

    def limit(self, work: Work) -> float:
        """Seconds, if reading and arithmetic overlapped perfectly."""
        reading = work.bytes_moved / self.bytes_per_second
        return max(reading, work.multiply_adds / self.multiply_adds_per_second)


def hardware() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, TypeError):
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    from llvmlite import binding

    return f"{name} ({binding.get_host_cpu_name()}), {platform.system()}"


def versions() -> str:
    """Of Python and of every installed package that fastanom or its benchmarks ask for."""
    import tomllib

    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    asked = [*project["dependencies"], *project["optional-dependencies"]["bench"]]
    names = {re.match(r"[\w-]+", requirement)[0] for requirement in asked}
    names |= {"duckdb", "pandas", "polars", "pyspark", "scikit-learn"}
    found = [f"Python {platform.python_version()}"]
    for name in sorted(names - {"fastanom", "threadpoolctl"}):
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return ", ".join(found)
