"""Times every rival of every job. `python -m benchmarks` runs this and prints the ratios."""

import os
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import pytest

from benchmarks.table import OURS, Job, Peak, is_wanted, jobs_of, topics

SECONDS_PER_RIVAL = 0.7


def _asked(variable: str) -> list[str]:
    return os.environ.get(variable, "").splitlines()


CASES = [
    pytest.param(job, rival, id=f"{job.name}: {rival}")
    for topic in _asked("BENCH_TOPICS") or topics()
    for job in jobs_of(topic)
    for rival in job.rivals
    if is_wanted(f"{topic}: {job.name}", _asked("BENCH_JOBS"))
    and (rival == OURS or is_wanted(rival, _asked("BENCH_RIVALS")))
]


@lru_cache(maxsize=1)
def _build(data: Callable[[], Any]) -> Any:
    return data()


@pytest.mark.parametrize(("job", "rival"), CASES)
def test_speed(benchmark: Any, job: Job, rival: str) -> None:
    data = _build(job.data)
    try:
        call = job.rivals[rival](data)
    except ModuleNotFoundError as missing:
        pytest.skip(f"{missing.name} is not installed")
    rounds = 1
    if rival not in job.slow:
        time.sleep(0.15)  # The last rival's BLAS or OpenMP threads spin for a while.
        call()
        started = time.perf_counter()
        call()
        rounds = min(max(int(SECONDS_PER_RIVAL / (time.perf_counter() - started)), 3), 2000)
    benchmark.group = job.name
    result = benchmark.pedantic(call, rounds=rounds)
    benchmark.extra_info.update(
        rival=rival,
        work=job.work(data) if job.work else None,
        megabytes=result.megabytes if isinstance(result, Peak) else None,
    )
