"""Neighbours, LOF and DBSCAN from the full matrix of distances."""

import numpy as np


def reduced_distances(queries, rows, manhattan=False):
    gaps = queries[:, None] - rows[None]
    return (np.abs(gaps) if manhattan else gaps**2).sum(axis=2)


def nearest(queries, rows, k, manhattan=False):
    """Of rows equally far, the earlier comes first."""
    reduced = reduced_distances(queries, rows, manhattan)
    order = np.argsort(reduced, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(reduced, order, axis=1), order


def outlier_factors(rows, k):
    """With the rule for a row of more than k copies."""
    distances = np.sqrt(reduced_distances(rows, rows))
    originals = np.argmax(distances == 0, axis=1)
    copies = np.bincount(originals)[originals]
    others = distances + np.diag(np.full(len(rows), np.inf))
    lists = np.array([np.lexsort((originals, row))[:k] for row in others])
    apart = np.take_along_axis(others, lists, axis=1)
    k_distance = apart[:, -1].copy()
    for row in np.flatnonzero(copies > k):
        distinct = np.sort(distances[row, np.unique(originals)])[: k + 1]
        k_distance[row] = distinct[-1] / (1 + np.log(copies[row] / k))
    density = 1 / np.maximum(apart, k_distance[lists]).mean(axis=1)
    return density[lists].mean(axis=1) / density


def dbscan_scores(queries, rows, eps, min_samples):
    core = (reduced_distances(rows, rows) <= eps**2).sum(axis=1) >= min_samples
    return np.sqrt(reduced_distances(queries, rows[core]).min(axis=1)) / eps
