"""Threads, pools, cold starts and locked-down containers."""

import multiprocessing
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.catalog import METHODS, detector_class
from fastanom.cli.command import COMPILING
from tests.processes import ROOT, finish, run_code, start

CARDS = ROOT / "data/creditcard-sample.parquet"

# Uses one small kernel, and logs "Compiling" unless a cache has it.
COUNT_MISSING = """
import logging, numpy as np
logging.basicConfig(level=logging.INFO)
from fastanom.io.blocks import matrix_block
from fastanom.kernels.tiles import count_missing
out = np.zeros(2, np.int64)
count_missing(matrix_block(np.array([[np.nan, 1], [np.nan, np.nan], [0, 0]])), out)
print(out)
"""


def compiles(**options):
    output, log = run_code(COUNT_MISSING, **options)
    assert output == "[2 1]\n"
    return "Compiling" in log


@pytest.fixture
def install(tmp_path):
    """A copy of the package, for a user with no home."""
    shutil.copytree(
        ROOT / "fastanom", tmp_path / "fastanom", ignore=shutil.ignore_patterns("__pycache__")
    )
    env = {
        "PYTHONPATH": tmp_path,
        "HOME": "/dev/null",
        "XDG_CACHE_HOME": None,
        "FASTANOM_CACHE_DIR": None,
    }
    return {"cwd": tmp_path, "env": env}


@pytest.mark.parametrize("method", METHODS)
def test_one_detector_serves_several_threads(rng, method):
    values = rng.normal(size=(8, 2000, 3))
    detector = detector_class(method)(n_jobs=2).fit(values[0])
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(detector.anomaly_score, values))
    assert_array_equal(together, [detector.anomaly_score(part) for part in values])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "way", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_pools_work_after_the_parent_has_scored(rng, tmp_path, way):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table(dict(zip("ab", rng.normal(size=(2, 400_000)), strict=True))), path)
    detector = fa.RobustHotelling(n_jobs=2).fit(path)
    expected = detector.anomaly_score(path)
    with multiprocessing.get_context(way).Pool(2) as pool:
        assert_array_equal(
            pool.map_async(detector.anomaly_score, [path] * 2).get(120), [expected] * 2
        )


def test_eight_cold_processes_share_one_cache(tmp_path):
    env = {"FASTANOM_CACHE_DIR": tmp_path / "cache"}
    processes = [start("-c", COUNT_MISSING, env=env) for _ in range(8)]
    assert {finish(process)[0] for process in processes} == {"[2 1]\n"}
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".kernel"]
    assert not compiles(env=env)


@pytest.mark.slow
def test_a_cold_command_says_so_and_a_warm_one_imports_only_what_it_uses(tmp_path):
    arguments = ("-m", "fastanom", "score", CARDS, "--method", "zscore", "--jobs", 2)
    env = {"FASTANOM_CACHE_DIR": tmp_path / "cache"}
    summary, notice = finish(start(*arguments, env=env))
    assert notice == f"{COMPILING}\n"
    again, imports = finish(start("-X", "importtime", *arguments, env=env))
    assert again == summary
    assert not re.findall(r"Compiling| (?:numba|scipy|pandas|pyarrow\.compute)$", imports, re.M)


@pytest.mark.slow
@pytest.mark.parametrize("worker", ["sys.executable", "'/absent/python'", "shutil.which('false')"])
def test_a_worker_compiles_the_next_kernel_or_else_the_caller_does(tmp_path, worker):
    code = f"""
import logging, shutil, sys, numpy as np
from fastanom.kernels import compile, pool, tiles
from fastanom.kernels.chance import draw_priorities
logging.basicConfig(level=logging.INFO)
sys.executable = {worker}
workers = pool.CompilerPool(len(compile.KERNELS))
compile.compiler = workers.compile
compile.KERNELS["tiles.count_missing"].code()
print(draw_priorities(1, 0, 0, 2.0, np.zeros(5, int), np.zeros(5)))
workers.close()
"""
    output, log = run_code(code, env={"FASTANOM_CACHE_DIR": tmp_path})
    assert output == "5\n"
    assert ("Compiling chance.draw_priorities" in log) == (worker != "sys.executable")
    assert list(tmp_path.glob("chance.draw_priorities-*.kernel"))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_while_a_thread_compiles_can_use_kernels(tmp_path):
    code = """
import os, signal, sys, threading, time, numpy as np
from fastanom.kernels.chance import draw_priorities
arguments = (1, 0, 0, 2.0, np.zeros(5, int), np.zeros(5))
signal.alarm(60)
threading.Thread(target=draw_priorities, args=arguments).start()
while "numba" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(60)
    os._exit(draw_priorities(*arguments))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_code(code, env={"FASTANOM_CACHE_DIR": tmp_path})[0] == "5\n"


def test_it_runs_where_nothing_can_be_written(install, tmp_path):
    (tmp_path / "fastanom/kernels/__pycache__").touch()  # Blocks root too, as no file mode would.
    assert compiles(**install)


def test_a_read_only_cache_is_used_until_imported_source_changes(install, tmp_path):
    cache = tmp_path / "fastanom/kernels/__pycache__"
    assert compiles(**install)
    for path in (*cache.iterdir(), cache):
        path.chmod(0o555)
    assert not compiles(**install)
    cache.chmod(0o755)
    for module, imported in (("ranking.py", False), ("simd/memory.py", True)):
        source = tmp_path / "fastanom/kernels" / module
        source.write_text(source.read_text() + "# changed\n")
        assert compiles(**install) == imported


def test_a_damaged_or_world_writable_cache_is_not_trusted(tmp_path):
    env = {"FASTANOM_CACHE_DIR": tmp_path}
    assert compiles(env=env)
    (cached,) = tmp_path.iterdir()
    damaged = bytearray(cached.read_bytes())
    damaged[len(damaged) // 4] ^= 0xFF
    cached.write_bytes(damaged)
    assert compiles(env=env)
    tmp_path.chmod(0o777)
    assert compiles(env=env)


def test_after_warmup_nothing_compiles(cli, rng, tmp_path):
    assert "kernels are ready" in cli("warmup").stdout
    np.save(tmp_path / "values.npy", rng.normal(size=(500, 3)))
    code = """
import logging, sys, numpy as np, fastanom as fa
from fastanom.catalog import METHODS, detector_class
logging.basicConfig(level=logging.INFO)
for method in METHODS:
    print(fa.score(np.load(sys.argv[1]), None, detector_class(method)(), explain=1).rows)
assert "numba" not in sys.modules
"""
    output, log = run_code(code, tmp_path / "values.npy")
    assert output.split() == ["500"] * len(METHODS)
    assert "Compiling" not in log


def test_the_library_changes_no_global_state_and_prints_nothing(tmp_path):
    code = """
import gc, logging, os, signal, sys, warnings
import numba, numpy as np, pyarrow as pa, pyarrow.parquet as pq, scipy.special

def state():
    return (
        dict(os.environ), list(warnings.filters), np.geterr(), gc.get_threshold(), pa.cpu_count(),
        list(logging.root.handlers), signal.getsignal(signal.SIGTERM), sys.excepthook,
        {name: value for name, value in vars(numba.config).items() if name.isupper()},
        np.random.get_state()[1].tolist(),
    )

before = state()
import fastanom as fa
fa.score(sys.argv[1], sys.argv[2], keep=["Time"], label="Class", explain=2)
assert state() == before
assert not {"pandas", "polars", "sklearn", "scipy.stats", "matplotlib"} & set(sys.modules)
"""
    assert run_code(code, CARDS, tmp_path / "out.parquet") == ("", "")


def test_help_imports_no_heavy_library():
    _, imports = finish(start("-X", "importtime", "-m", "fastanom", "score", "--help"))
    assert "argparse" in imports
    assert not [name for name in ("llvmlite", "numba", "numpy", "pyarrow") if name in imports]


def test_stock_numba_runs_kernels_without_its_private_names():
    code = f"{COUNT_MISSING}import sys; print('fastanom.kernels.codegen' in sys.modules)"
    settings = {"FASTANOM_STOCK_NUMBA": 1, "NUMBA_DISABLE_JIT": 1}
    assert run_code(code, env=settings)[0] == "[2 1]\nFalse\n"


def test_kernels_compile_where_numba_is_switched_off(tmp_path):
    assert compiles(env={"NUMBA_DISABLE_JIT": 1, "FASTANOM_CACHE_DIR": tmp_path})
