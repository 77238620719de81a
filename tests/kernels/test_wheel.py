"""A wheel that carries its kernels, built from a copy of the package that has only a few."""

import platform
import shutil
import zipfile

import pytest

from fastanom.kernels import target
from tests.processes import ROOT, finish, run_code, start

KEPT = "__init__ arrays cache chance codegen compile jit loader pool runtime simd target tiles"
DRAW = """
import sys, numpy as np
from fastanom.kernels import chance
from fastanom.kernels.compile import KERNELS
print(chance.draw_priorities(1, 0, 0, 2.0, np.zeros(5, int), np.zeros(5)), "numba" in sys.modules)
print(KERNELS["chance.draw_priorities"].file())
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64" or not target.PREBUILT, reason="needs AVX2")
def test_the_wheel_runs_without_compiling_where_it_can(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(
        ROOT / "fastanom", source / "fastanom", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(ROOT / name, source)
    for path in (source / "fastanom/kernels").iterdir():
        if path.stem not in KEPT.split():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    hooks = {"HATCH_BUILD_HOOKS_ENABLE": 1, "PYTHONPATH": None}
    finish(start("-m", "hatchling", "build", "-t", "wheel", cwd=source, env=hooks))
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(installed)
    shipped = set(installed.glob("fastanom/kernels/prebuilt/chance.draw_priorities-*"))
    assert len(shipped) == 2

    def run(**settings):
        env = dict.fromkeys(target.VARIABLES) | settings
        env |= {"PYTHONPATH": installed, "FASTANOM_CACHE_DIR": tmp_path / "cache"}
        result, file = run_code(DRAW, cwd=installed, env=env)[0].splitlines()
        return result, installed / file in shipped

    assert run() == run(**target.PORTABLE[32]) == ("5 False", True)
    assert run(NUMBA_BOUNDSCHECK=1) == run(NUMBA_ENABLE_AVX=0) == ("5 True", False)
