"""The processor that kernels are compiled for, found without importing Numba."""

import os
import sys

from llvmlite import binding

_AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
# For each width of register, the settings that a wheel's kernels are compiled with.
PORTABLE = {
    32: {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": _AVX2},
    64: {"NUMBA_CPU_NAME": "x86-64-v4", "NUMBA_CPU_FEATURES": _AVX512},
}
# Numba's environment variables that change the code that it makes.
VARIABLES = (
    "NUMBA_BOUNDSCHECK",
    "NUMBA_CPU_FEATURES",
    "NUMBA_CPU_NAME",
    "NUMBA_ENABLE_AVX",
    "NUMBA_OPT",
)
_CHOSEN = {name: os.environ[name] for name in VARIABLES if name in os.environ}


def host_features() -> str:
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system.
        return ""


_HOST = {"NUMBA_CPU_NAME": binding.get_host_cpu_name(), "NUMBA_CPU_FEATURES": host_features()}
_SETTINGS = _HOST | _CHOSEN


def _register_bytes() -> int:
    """Any answer gives correct code, because LLVM splits a vector that is too wide."""
    features = _SETTINGS["NUMBA_CPU_FEATURES"]
    if _CHOSEN.get("NUMBA_ENABLE_AVX") == "0" or "+avx" not in features:
        return 16
    return 64 if "+avx512f" in features else 32


REGISTER_BYTES = _register_bytes()


def _describe(settings: dict[str, str]) -> str:
    # The code reads Python objects, so the size of their header matters, but no version does.
    system = (sys.platform, binding.get_process_triple().partition("-")[0], object.__basicsize__)
    return repr((system, sorted(settings.items())))


def _portable() -> str | None:
    settings = PORTABLE.get(REGISTER_BYTES)
    if settings is None or _CHOSEN not in ({}, settings):
        return None
    needed, present = (set(s["NUMBA_CPU_FEATURES"].split(",")) for s in (settings, _SETTINGS))
    return _describe(settings) if needed <= present else None


# What this process compiles for, and which of a wheel's kernels it can run, as text for a key.
NATIVE, PREBUILT = _describe(_SETTINGS), _portable()
