"""Digit features and Benford tests."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import fastanom as fa
from benchmarks.table import NAIVE, OURS, THREADS, Job, Rival, Work

NUMBERS, AMOUNTS = 2_000_000, 10_000_000
NUMPY = "NumPy"
_FEATURE_BYTES = 64  # of one row of output


def integers() -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(10**9, 10**10, NUMBERS)


def strings() -> pa.Array:
    return pa.array(integers()).cast(pa.string())


def ragged_integers() -> NDArray[np.int64]:
    rng = np.random.default_rng(0)
    return rng.integers(10 ** rng.integers(1, 19, NUMBERS))


def long_strings() -> pa.Array:
    text = np.random.default_rng(0).integers(48, 58, (NUMBERS // 10, 100), dtype=np.uint8)
    return pa.array(text.view("S100").ravel().tolist(), pa.string())


def floats() -> NDArray[np.float64]:
    return np.random.default_rng(0).lognormal(5, 2, AMOUNTS)


def amounts() -> NDArray[np.float64]:
    return np.maximum(floats().round(2), 0.01)


def round_amounts() -> NDArray[np.float64]:
    """Nine in ten are zero or have two digits, which puts them on the edge of a bin."""
    rng = np.random.default_rng(0)
    rounded = rng.integers(1, 100, AMOUNTS) * 10.0 ** rng.integers(0, 4, AMOUNTS)
    return np.choose(rng.choice(3, AMOUNTS, p=[0.3, 0.6, 0.1]), [0.0, rounded, amounts()])


def decimals() -> pa.Array:
    return pa.array(amounts()).cast(pa.decimal128(18, 2))


def wide_decimals() -> pa.Array:
    return decimals().cast(pa.decimal128(38, 18))


def payments() -> pa.Table:
    vendors = np.random.default_rng(1).zipf(1.2, AMOUNTS) % 25_000
    return pa.table({"amount": amounts(), "vendor": vendors})


def our_features(values: Any) -> Callable[[], object]:
    return lambda: fa.digits.features(values, n_jobs=THREADS)


def numpy_features(values: Any) -> Callable[[], object]:
    """The 11 basic features only. It reads integers as if all had the same length."""

    def run() -> object:
        if isinstance(values, pa.Array):
            text = np.frombuffer(values.buffers()[2], np.int8, len(values) * len(str(values[0])))
            digits = text.reshape(len(values), -1) - 48
        else:
            powers = 10 ** np.arange(len(str(values.max())))[::-1]
            digits = (values[:, None] // powers % 10).astype(np.int8)
        counts = [(digits == digit).sum(axis=1) for digit in range(10)]
        return np.abs(np.diff(digits, axis=1)).sum(axis=1), counts

    return run


def naive_features(values: Any) -> Callable[[], object]:
    from tests.naive.digits import basic_features

    items = values.tolist()
    return lambda: [basic_features(str(item)) for item in items]


def our_benford(test: str) -> Rival:
    return lambda values: lambda: fa.digits.benford(values, test, n_jobs=THREADS).mad


def numpy_benford(test: str) -> Rival:
    """By logarithms, which misread values such as 0.29."""

    def count(values: Any) -> object:
        if isinstance(values, pa.Array):  # Decimals that fit in their lowest word need no cast.
            cents = np.frombuffer(values.buffers()[1], np.int64)[::2]
            values = cents if values.type.precision <= 18 else values.cast(pa.float64()).to_numpy()
        if test == "last-two":
            return np.bincount(np.rint(np.abs(values) * 100).astype(np.int64) % 100)
        magnitudes = np.abs(values[values != 0])
        powers = np.floor(np.log10(magnitudes)) - (test == "first-two")
        return np.bincount((magnitudes / 10**powers).astype(np.int64))

    return lambda values: lambda: count(values)


def polars_benford(values: Any) -> Callable[[], object]:
    import polars as pl
    import polars_ds

    frame = pl.DataFrame({"amount": values})
    return lambda: frame.select(polars_ds.query_first_digit_cnt(pl.col("amount").cast(pl.Float64)))


def our_groups(table: pa.Table) -> Callable[[], object]:
    return lambda: fa.digits.benford(table, column="amount", by="vendor", n_jobs=THREADS).groups


def polars_groups(table: pa.Table) -> Callable[[], object]:
    import polars as pl
    import polars_ds

    frame = pl.DataFrame(table)
    return lambda: frame.group_by("vendor").agg(polars_ds.query_first_digit_cnt("amount"))


def features_job(name: str, data: Callable[[], Any], naive: bool = False) -> Job:
    rivals = {OURS: our_features, NUMPY: numpy_features}
    return Job(
        f"Digit features, {name}",
        data,
        rivals | ({NAIVE: naive_features} if naive else {}),
        lambda values: Work(values.nbytes + _FEATURE_BYTES * len(values)),
        slow=[NAIVE] if naive else [NUMPY],
    )


def benford_job(test: str, name: str, data: Callable[[], Any]) -> Job:
    rivals = {OURS: our_benford(test), NUMPY: numpy_benford(test)}
    return Job(
        f"Benford {test}, {name}",
        data,
        rivals | ({"polars-ds": polars_benford} if test == "first" else {}),
        lambda values: Work(values.nbytes),
    )


JOBS = [
    features_job("2 million integers of 10 digits", integers, naive=True),
    features_job("2 million strings of 10 digits", strings, naive=True),
    features_job("2 million integers of any length", ragged_integers),
    features_job("200,000 strings of 100 digits", long_strings),
    benford_job("first", "10 million floats", floats),
    benford_job("first", "10 million decimals", decimals),
    benford_job("first", "10 million decimals past 64 bits", wide_decimals),
    benford_job("first", "10 million round amounts", round_amounts),
    benford_job("first-two", "10 million amounts", amounts),
    benford_job("last-two", "10 million amounts", amounts),
    benford_job("last-two", "100,000 amounts", lambda: amounts()[:100_000]),
    Job(
        "Benford first, 10 million amounts by vendor",
        payments,
        {OURS: our_groups, "polars-ds": polars_groups},
        work=lambda table: Work(table.nbytes),
    ),
]
