"""`python -m benchmarks [JOB...]`: time fastanom beside its peers and print the ratios."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.table import OURS, THREADS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", help="parts of job names; by default, all jobs")
parser.add_argument("--rivals", nargs="*", default=[], help="parts of peers' names")
arguments = parser.parse_args()
environment = {
    k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}
environment |= dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), str(THREADS)
)
environment |= {"BENCH_JOBS": "|".join(arguments.jobs), "BENCH_RIVALS": "|".join(arguments.rivals)}
with tempfile.TemporaryDirectory() as folder:
    results = Path(folder, "results.json")
    options = [
        "-q",
        "--benchmark-quiet",
        f"--benchmark-json={results}",
        "-p",
        "no:hypothesispytest",
    ]
    subprocess.run([sys.executable, "-m", "pytest", "benchmarks", *options], env=environment)
    timings = json.loads(results.read_text())["benchmarks"]
ours = {t["group"]: t["stats"]["median"] for t in timings if t["extra_info"]["rival"] == OURS}
for t in timings:
    seconds, info = t["stats"]["median"], t["extra_info"]
    print(
        f"{t['group']:50} {info['rival']:24} {seconds * 1e3:10.3f} ms {seconds / ours[t['group']]:7.2f}x",
        info["megabytes"] or "",
    )
