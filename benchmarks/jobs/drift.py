"""What the gate adds to a job with a fitted model, and what learning its ranges adds to a fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import fastanom as fa
from benchmarks.data import card_like_file, real_file, scratch
from benchmarks.table import OURS, THREADS, Job

UNCHECKED = "without the check"


def job(kind: type[fa.Detector], path: Path, checks: bool) -> Callable[[], object]:
    exclude = ["Class"] if kind is fa.Hotelling else []
    detector = fa.fit(path, kind(n_jobs=THREADS), exclude=exclude)
    if not checks:
        detector.model_ = replace(detector.model_, profile=None)
    return partial(fa.score, path, scratch() / "scores.parquet", detector)


def fit(path: Path, checks: bool) -> Callable[[], object]:
    def run() -> object:
        return fa.fit(path, fa.Auto(n_jobs=THREADS))

    if checks:
        return run
    without_profile = patch("fastanom.model.fitting.profile_of", lambda *_: None)
    return patch("fastanom.model.scan.time_columns", lambda *_: ())(without_profile(run))


def rivals(
    make: Callable[..., Callable[[], object]],
) -> dict[str, Callable[..., Callable[[], object]]]:
    return {OURS: partial(make, checks=True), UNCHECKED: partial(make, checks=False)}


# Hotelling scores so fast that the check is at its most noticeable.
JOBS = [
    Job(
        f"Hotelling with the drift check, Parquet to Parquet, {rows:,} × 28",
        partial(card_like_file, rows),
        rivals(partial(job, fa.Hotelling)),
    )
    for rows in (100_000, 1_000_000, 10_000_000)
]
if flights := real_file("flights.parquet"):
    JOBS += [
        Job(name, lambda: flights, rivals(make))
        for name, make in (
            ("Auto with the drift check, flights to Parquet", partial(job, fa.Auto)),
            ("Auto's fit with the ranges of 365 days of flights", fit),
        )
    ]
