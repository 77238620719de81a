"""Running the package in other processes."""

import os
import subprocess
import sys
from pathlib import Path

import fastanom

ROOT = Path(fastanom.__file__).parent.parent


def start(*arguments, env=None, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    """The standard output and error of a process that must succeed."""
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return output, errors


def run_code(code, *arguments, **options):
    return finish(start("-c", code, *arguments, **options))
