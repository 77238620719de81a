import io
import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, settings

import fastanom.cli
from fastanom.cli.command import COMPILING

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that data/README.md describes."""
    if not os.environ.get("FASTANOM_DATA"):
        pytest.skip("FASTANOM_DATA is not set")
    return Path(os.environ["FASTANOM_DATA"])


@pytest.fixture(scope="session")
def cards(real_data):
    """Columns V1 to V28 of all the card payments, and their fraud labels."""
    table = pq.read_table(real_data / "creditcard.parquet")
    values = np.column_stack([table[f"V{i}"].to_numpy() for i in range(1, 29)])
    return values, table["Class"].to_numpy()


@pytest.fixture
def cli():
    """Run a command in this process. The result has exit_code, stdout and stderr."""

    def run(*arguments, status=0):
        streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            exit_code = fastanom.cli.run([str(a) for a in arguments])
        stdout, stderr = (stream.buffer.getvalue().decode() for stream in streams)
        stderr = stderr.replace(f"{COMPILING}\n", "")  # It depends on the tests that ran before.
        assert exit_code == status, stdout + stderr
        return SimpleNamespace(exit_code=exit_code, stdout=stdout, stderr=stderr)

    return run
