"""Whatever stops a run, the earlier output is intact and the exit status is not 0."""

import os
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from fastanom.io.source import Request
from fastanom.io.sources import cache
from tests.processes import start

resource = pytest.importorskip("resource")

# The real command, which stops after its first chunks to tell the test, and then waits.
PAUSING = """
import sys, time
from fastanom import progress
from fastanom.cli import main

def report(stage, done, total):
    if stage == "Scoring" and done > total / 2:
        print("midway", flush=True)
        time.sleep(300)

progress.report = report
main()
"""


@pytest.fixture(autouse=True)
def folder(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pa.table(dict(zip("ab", rng.normal(size=(2, 700_000)), strict=True)))
    pq.write_table(table, "in.parquet", row_group_size=20_000, use_dictionary=False)
    pq.write_table(pa.table({"row": [0], "score": [1.0]}), "out.parquet")
    (tmp_path / "out.csv").write_text("row,score\n0,1.0\n")
    (tmp_path / "m.model").write_text("earlier")
    earlier = {path: path.read_bytes() for path in tmp_path.glob("[om]*")}
    yield tmp_path
    assert {path: path.read_bytes() for path in earlier} == earlier


@pytest.mark.parametrize(
    ("name", "status"), [("SIGHUP", 129), ("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)]
)
def test_a_signal_in_mid_run(folder, name, status):
    def hear_interrupts():  # A test run in the background inherits these as ignored.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = ["score", "in.parquet", "--method", "hotelling", "-o", "out.parquet"]
    process = start("-c", PAUSING, *command, preexec_fn=hear_interrupts)
    assert process.stdout.readline() == "midway\n"
    assert list(folder.glob(".out.parquet.*.tmp"))
    process.send_signal(getattr(signal, name))
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors.strip()) == (status, "")
    assert name == "SIGKILL" or not list(folder.glob(".*"))


@pytest.mark.parametrize("command", ["score -o out.parquet", "score -o out.csv", "fit -o m.model"])
def test_a_full_disk(folder, command):
    fa.score("in.parquet", None, fa.Hotelling())  # Fills the kernel cache while there is room.
    process = start(
        *f"-B -m fastanom {command} in.parquet --method hotelling".split(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 2
    assert errors.startswith(f"Error: Cannot write {command.split()[-1]}")
    assert not list(folder.glob(".*"))


def test_an_input_that_is_cut_short_in_mid_run(folder, monkeypatch):
    monkeypatch.setattr(cache, "_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(Request, "chunk_rows", 20_000)

    def truncate(stage, done, total):
        if stage == "Scoring":
            os.truncate("in.parquet", 100_000)

    with fa.on_progress(truncate), pytest.raises(fa.FastanomError, match=r"in\.parquet"):
        fa.score("in.parquet", "out.parquet", fa.Hotelling())
    assert not list(folder.glob(".*"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="Linux only")
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_standard_output_that_is_full_or_closed(options):
    def run(descriptor):
        command = ["-m", "fastanom", "score", "in.parquet", "--method", "hotelling", *options]
        process = start(*command, preexec_fn=lambda: os.dup2(descriptor(), 1))
        return process.communicate(timeout=120)[1], process.returncode

    def closed_pipe():
        reading, writing = os.pipe()
        os.close(reading)
        return writing

    message = "Error: Cannot write to standard output: No space left on device.\n"
    assert run(lambda: os.open("/dev/full", os.O_WRONLY)) == (message, 2)
    assert run(closed_pipe) == ("", 141)


@pytest.mark.parametrize("command", ["fit -o", "score --save-model"])
def test_a_model_never_replaces_a_data_file(cli, command):
    assert "data file" in cli(*command.split(), "out.parquet", "in.parquet", status=2).stderr
