"""Time fastanom beside its peers, and print the ratios."""

import argparse
import compileall
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import data_note, scratch
from benchmarks.machine import Speeds, hardware, versions
from benchmarks.results import (
    DOCS,
    HEADER,
    Result,
    draw_chart,
    filled_columns,
    markdown,
    write_section,
)
from benchmarks.table import OURS, THREADS, is_wanted, module_of, topics

HEADLINES = (
    "10 million flights, Parquet to scores",
    "Default command, 10M × 28",
    "Default command, card file",
    "Hotelling, Parquet to Parquet, 10M × 28",
    "Auto, score cards 284,807 × 28",
    "Hotelling, card data, C order",
    "Isolation Forest, score cards 284,807 × 28",
    "IsolationForest with prepare, score the flights",
    "LOF, cards 284,807 × 28",
    "ModifiedZScore by 100,000 text keys, fit and score 10 million × 4",
    "Monitor, fit and score 10,000,000 × 8 in 100 series",
)
_BLAS_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
)


def fair_environment() -> dict[str, str]:
    """BLAS at its full speed, and every library on the same number of threads."""
    environment = {name: value for name, value in os.environ.items() if name not in _BLAS_HANDICAPS}
    return environment | dict.fromkeys(_THREAD_SETTINGS, str(THREADS))


def best_speeds() -> Speeds:
    """The best that this machine has shown. A busy moment would make every limit look nearer."""
    code = "from benchmarks.machine import Speeds; print(*Speeds.measure())"
    printed = subprocess.check_output([sys.executable, "-c", code], env=fair_environment())
    with (log := scratch() / "speeds.txt").open("ab") as file:
        file.write(printed)
    return Speeds(*np.loadtxt(log, ndmin=2).max(axis=0).tolist())


def time_topic(topic: str, jobs: list[str], rivals: list[str]) -> dict[str, dict[str, Any]]:
    """For each job, each rival's timing. Peers can disturb others, so each topic has a process."""
    environment = fair_environment() | {
        "BENCH_TOPICS": topic,
        "BENCH_JOBS": "\n".join(jobs),
        "BENCH_RIVALS": "\n".join(rivals),
    }
    raw = scratch() / f"{os.getpid()}.json"
    options = ["-q", "--disable-warnings", "--benchmark-quiet", f"--benchmark-json={raw}"]
    command = [sys.executable, "-m", "pytest", str(Path(__file__).parent), *options]
    subprocess.run(command, env=environment, stdout=sys.stderr)
    timings: dict[str, dict[str, Any]] = {}
    for run in json.loads(raw.read_text() or "{}").get("benchmarks", ()):
        if rival := run["extra_info"].get("rival"):
            timings.setdefault(run["group"], {})[rival] = run["extra_info"] | {
                "seconds": run["stats"]["median"]
            }
    raw.unlink()
    return timings


def results_of(timings: dict[str, dict[str, Any]]) -> dict[str, list[Result]]:
    found = {
        topic: [
            Result(job, timings[job.name])
            for job in module_of(topic).JOBS
            if OURS in timings.get(job.name, ())
        ]
        for topic in topics()
    }
    return {topic: results for topic, results in found.items() if results}


def tables(timings: dict[str, dict[str, Any]], speeds: Speeds) -> str:
    sections = []
    for topic, results in results_of(timings).items():
        sections.append(f"### {topic.replace('_', ' ').capitalize()}")
        if summary := getattr(module_of(topic), "summary", None):
            sections.append(summary(timings))
        else:
            sections.append(filled_columns(HEADER, [result.cells(speeds) for result in results]))
    return "\n\n".join(sections)


def write_pages(timings: dict[str, dict[str, Any]], speeds: Speeds, setting: str) -> None:
    kept = scratch() / "timings.json"
    timings = (json.loads(kept.read_text()) if kept.exists() else {}) | timings
    kept.write_text(json.dumps(timings))
    results = {r.job.name: r for results in results_of(timings).values() for r in results}
    rows = (results[name].headline() for name in HEADLINES if name in results)
    table = markdown(["Job", "fastanom", "Fastest peer", "Speed-up"], rows)
    write_section("headlines", f"{table}\n\n{setting}")
    write_section("speed", f"{versions()}.\n\n{tables(timings, speeds)}", DOCS / "timings.md")
    draw_chart([*results.values()], DOCS / "timings.png")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", help="parts of 'topic: job name'; by default, all jobs")
    parser.add_argument("--rivals", nargs="*", default=[], help="parts of the peers' names")
    parser.add_argument(
        "--write",
        action="store_true",
        help="update the docs, where jobs not run keep their last timing",
    )
    arguments = parser.parse_args()
    # An installed package has its bytecode, as the peers do. A checkout may lack it.
    compileall.compile_dir(DOCS.parent / "fastanom", quiet=1)
    timings: dict[str, dict[str, Any]] = {}
    for topic in topics():
        if any(is_wanted(f"{topic}: {job.name}", arguments.jobs) for job in module_of(topic).JOBS):
            timings |= time_topic(topic, arguments.jobs, arguments.rivals)
    speeds = best_speeds()
    setting = (
        f"{hardware()}, {THREADS} threads, which read {speeds.bytes_per_second / 1e9:.0f} GB/s "
        f"and do {speeds.multiply_adds_per_second / 1e9:.0f} billion float64 multiply-adds a "
        f"second. {data_note()}"
    )
    print(f"{tables(timings, speeds)}\n\n{setting}")
    if arguments.write:
        write_pages(timings, speeds, setting)


main()
