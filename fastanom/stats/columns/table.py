"""`column_stats`: exact statistics of each column."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from fastanom.errors import FastanomError, check_choice, check_number
from fastanom.io.arrow import arrow_array, text_array
from fastanom.io.rows import Columns, Rows, choose_columns
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.columns.ranks import Question
from fastanom.stats.columns.quantiles import Survey, survey
from fastanom.threads import thread_count

QuantileMethod = Literal["linear", "weibull"]

MAX_QUANTILES = 1001
QUARTILES = (0.25, 0.75)


def column_stats(
    data: Data,
    *,
    columns: Columns = None,
    quantiles: Sequence[float] | None = None,
    quantile_method: QuantileMethod = "linear",
    n_jobs: int | None = None,
) -> pa.Table:
    """Return a table of exact statistics, with a row for each numeric column.

    They are `count`, `missing`, `mean`, `std`, `min`, `q1`, `median`, `q3`, `max` and `mad`. They
    equal NumPy's for the values that are not missing, so `std` has the divisor n.

    Parameters:
        data: An array, a table, a frame, or the path of a file or folder.
        columns: The columns to describe, by name or place. By default, every numeric one.
        quantiles: Levels from 0 to 1. Each adds a column, such as `p99.9` for 0.999.
        quantile_method: NumPy's "linear" or "weibull".
        n_jobs: Threads. By default, the cores that this process may use.

    Example:
        >>> stats = column_stats({"price": [1, 2, 3, 4, 90]}, quantiles=[0.125])
        >>> stats.select(["median", "mad", "p12.5"]).to_pylist()
        [{'median': 3.0, 'mad': 1.0, 'p12.5': 1.5}]
    """
    source = open_source(data).replayable()
    rows = Rows(source, choose_columns(source, columns), thread_count(n_jobs))
    question = ask(quantiles, quantile_method)
    return pa.table(stats_columns(rows.names, question, survey(rows, question)))


def ask(
    quantiles: Sequence[float] | None = None, method: str = "linear", mad: bool = True
) -> Question:
    """Check the user's options, and ask for the quartiles followed by these quantiles."""
    given = [] if quantiles is None else np.ravel(np.asarray(quantiles, object)).tolist()
    levels = dict.fromkeys(check_number("A quantile", q, 0, 1, closed=True) for q in given)
    if len(levels) > MAX_QUANTILES:
        raise FastanomError(f"Ask for up to {MAX_QUANTILES:,} quantiles, not {len(levels):,}.")
    weibull = check_choice("quantile method", method, ("linear", "weibull")) == "weibull"
    return Question(np.array([*QUARTILES, *levels]), weibull, mad)


def percentile_names(question: Question) -> list[str]:
    return [f"p{100 * level:.15g}" for level in question.levels[len(QUARTILES) :]]


def stats_columns(names: Sequence[str], question: Question, found: Survey) -> dict[str, pa.Array]:
    """Make the columns of `column_stats`. The survey's first answers must cover all values."""
    moments, answers = found.moments, found.answers[0]
    minus, plus = moments.infinite
    count = moments.count + minus + plus
    mean, std, low, high = moments.mean, moments.std, moments.low, moments.high
    for column in (minus + plus).nonzero()[0].tolist():
        ends = [-math.inf] * bool(minus[column]) + [math.inf] * bool(plus[column])
        mean[column], std[column] = sum(ends), math.nan
        low[column], high[column] = np.fmin(low[column], ends[0]), np.fmax(high[column], ends[-1])
    figures = {
        "mean": mean,
        "std": std,
        "min": low,
        "q1": answers.quantiles[0],
        "median": answers.median,
        "q3": answers.quantiles[1],
        "max": high,
        "mad": answers.mad,
    }
    figures.update(zip(percentile_names(question), answers.quantiles[2:], strict=True))
    present = None if count.all() else count > 0
    return {
        "column": text_array(names),
        "count": arrow_array(count),
        "missing": arrow_array(found.rows - count),
        **{name: arrow_array(values, present) for name, values in figures.items()},
    }
