"""Auto's views and members in plain float64 NumPy, from the fields of a fitted model."""

import numpy as np
from scipy.spatial.distance import cdist


def standardised(views, rows):
    return ((rows - views.centre) * views.scale).clip(-1e12, 1e12).astype(np.float32)


def three_views(views, rows):
    z = standardised(views, rows)
    knots = np.split(np.array([views.knots, views.normal_scores]), views.first_knot[1:-1], axis=1)
    commons = np.split(np.array([views.common, views.rarities]), views.first_common[1:-1], axis=1)
    normal = [np.interp(column, *own) for column, own in zip(z.T, knots, strict=True)]
    rarity = [
        (column[:, None] == values) @ rarities
        for column, (values, rarities) in zip(z.T, commons, strict=True)
        if len(values)
    ]
    return np.column_stack([z * views.slope.astype(float), *normal, *rarity])


def member_score(standard, distances):
    beyond = (distances - standard.usual) * standard.gain
    return standard.weight * np.array([1 + b if b > 0 else 1 / (1 - b) for b in beyond])


def t_squared(rows, mean, covariance):
    return np.sum((rows - mean) * np.linalg.solve(covariance, (rows - mean).T).T, axis=1)


def ensemble_score(ensemble, rows):
    z = standardised(ensemble.views, rows)
    ellipsoids = [
        member_score(own.standard, t_squared(z[:, own.columns], own.mean, own.covariance) ** 0.5)
        for own in ensemble.ellipsoids
    ]
    fine, coarse = np.array(ellipsoids).reshape(2, -1, len(rows)).max(axis=1)
    centres, shares, bandwidth, standard = ensemble.density
    squares = cdist(three_views(ensemble.views, rows), centres, "sqeuclidean")
    distances = ((squares + bandwidth) ** -4 @ shares) ** (-1 / 8)
    return np.maximum(fine, coarse + member_score(standard, distances))


def nearest_score(member, rows):
    placed = three_views(member.views, rows)
    placed = placed @ member.mixing if member.mixing.size else placed
    distances = cdist(placed, member.held.rows.repeat(member.held.copies, axis=0))
    nearest = distances.argsort(axis=1)[:, :4]
    sparseness = member.sparseness.repeat(member.held.copies)[nearest].mean(axis=1)
    means = np.take_along_axis(distances, nearest, axis=1).mean(axis=1)
    return member_score(member.standard, means / np.sqrt(sparseness))
