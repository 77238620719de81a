"""The share of a job's CPU time that more cores cannot spread: the GIL's, and the writer's.

py-spy samples a process that repeats the job, so start-up is left out.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.data import card_like_file, scratch
from benchmarks.jobs.tables import flights_file
from benchmarks.results import DOCS, markdown, percent, write_section
from benchmarks.table import THREADS

RATE, REPEATS = 200, 8
JOBS = {
    "10M × 28, Hotelling": (partial(card_like_file, 10**7), "Hotelling", 0),
    "10M × 28, default method": (partial(card_like_file, 10**7), "Auto", 0),
    "10M × 28, default method with 3 reasons": (partial(card_like_file, 10**7), "Auto", 3),
    "10 million flights, default method": (partial(flights_file, 0), "Auto", 0),
}
CODE = f"""
import json, os, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import fastanom as fa
import pyarrow.parquet as pq
from fastanom.io.writers.arrow import ParquetWriter

path, output, name, explain = sys.argv[1:]
labels = [name for name in pq.read_schema(path).names if name == "Class"]
write, writing = ParquetWriter.write, []

def timed_write(*arguments):
    started = time.thread_time()
    write(*arguments)
    writing.append(time.thread_time() - started)

def job():
    detector = getattr(fa, name)(n_jobs={THREADS})
    fa.score(path, output, detector, exclude=labels, explain=int(explain))

job()
ParquetWriter.write, started = timed_write, time.process_time()
for _ in range({REPEATS}):
    job()
print(json.dumps([time.process_time() - started, sum(writing)]), file=sys.stderr)
"""


def shares(path: Path, detector: str, explain: int) -> list[str]:
    stacks = scratch() / "stacks.txt"
    spy = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil", "--nonblocking"]
    options = ["--rate", str(RATE), "--format", "raw", "--output", str(stacks)]
    job = [sys.executable, "-c", CODE, path, scratch() / "scores.parquet", detector, str(explain)]
    printed = subprocess.run([*spy, *options, "--", *job], capture_output=True, text=True).stderr
    seconds, writing = json.loads(printed.splitlines()[0])
    # The workers' stacks do not show which run they belong to, so the first run counts too.
    lines = [line for line in stacks.read_text().splitlines() if "importlib" not in line]
    held = sum(int(line.rpartition(" ")[2]) for line in lines) / RATE * REPEATS / (REPEATS + 1)
    return [percent(part / seconds) for part in (held, writing, held + writing)]


def main() -> None:
    rows = [[name, *shares(file(), *job)] for name, (file, *job) in JOBS.items()]
    print(table := markdown(["Parquet to Parquet", "GIL", "Writer", "Both"], rows))
    if "--write" in sys.argv:
        write_section("serial", table, DOCS / "timings.md")


if __name__ == "__main__":
    main()
