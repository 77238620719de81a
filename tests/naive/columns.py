"""Per-column statistics and scores in plain NumPy."""

import numpy as np


def stats(column, method="linear", quantiles=()):
    present = column[~np.isnan(column)]
    median = np.median(present)
    q1, q3, *others = np.quantile(present, [0.25, 0.75, *quantiles], method=method)
    return {
        "count": len(present),
        "missing": len(column) - len(present),
        "min": present.min(),
        "q1": q1,
        "median": median,
        "q3": q3,
        "max": present.max(),
        "mad": np.median(np.abs(present - median)),
    } | {f"p{100 * q:g}": value for q, value in zip(quantiles, others, strict=True)}


def ruler(method, column):
    """The two ends of the middle, and the scale."""
    values = column[np.isfinite(column)]
    median = np.median(values)
    sigma = 1.253314 * np.abs(values - median).mean()
    if method == "zscore":
        constant = values.min() == values.max()
        return (median, median, 0) if constant else (values.mean(), values.mean(), values.std())
    if method == "modified-zscore":
        return median, median, np.median(np.abs(values - median)) / 0.6745 or sigma
    q1, q3 = np.quantile(values, [0.25, 0.75])
    return q1, q3, q3 - q1 or 1.349 * sigma


def signed_scores(method, train, new):
    parts = np.empty(new.shape)
    for column in range(train.shape[1]):
        low, high, scale = ruler(method, train[:, column])
        gaps = new[:, column] - np.clip(new[:, column], low, high)
        parts[:, column] = gaps / scale if scale else np.sign(gaps) * 1e12
    return parts


def left_out_scores(method, train):
    rows = (signed_scores(method, np.delete(train, i, 0), train[[i]]) for i in range(len(train)))
    return np.abs(np.concatenate(list(rows))).max(axis=1)
