"""The chi-squared distribution for single numbers. Importing SciPy takes longer than most jobs."""

import math

_PRECISION = 1e-15


def chi2_tail(dimension: float, x: float) -> float:
    """The chance that a chi-squared variable with `dimension` degrees of freedom exceeds `x`."""
    if not 0 < x < math.inf:
        return math.nan if math.isnan(x) else float(x <= 0)
    return math.exp(_log_tail(dimension / 2, math.log(x) - math.log(2)))


def chi2_quantile(dimension: float, upper_tail: float) -> float:
    """The `x` at which `chi2_tail(dimension, x)` is `upper_tail`."""
    if not 0 < upper_tail < 1:
        return {0.0: math.inf, 1.0: 0.0}.get(upper_tail, math.nan)
    shape, goal = dimension / 2, math.log(upper_tail)
    # The start is too high (Laurent and Massart, 2000), and the log tail is concave in log x.
    # So Newton's steps all go down, and none passes the answer.
    log_x = math.log(shape + math.sqrt(-dimension * goal) - goal)
    step = math.inf
    while step > 1e-9:  # The error that is left is about the square of the last step.
        log_tail = _log_tail(shape, log_x)
        step = (goal - log_tail) * math.exp(log_tail - _log_density(shape, log_x))
        log_x -= step
    return 2 * math.exp(log_x)


def _log_density(shape: float, log_x: float) -> float:
    """The log density of the logarithm of a gamma variable."""
    return shape * log_x - math.exp(log_x) - math.lgamma(shape)


def _log_tail(shape: float, log_x: float) -> float:
    """The log of the chance that a gamma variable exceeds x."""
    x, count = math.exp(log_x), 0
    if x < shape + 1:  # Here the power series of the lower tail converges quickly.
        term = total = 1 / shape
        while term > total * _PRECISION:
            count += 1
            term *= x / (shape + count)
            total += term
        return math.log1p(-total * math.exp(_log_density(shape, log_x)))
    # Legendre's continued fraction, evaluated from the front by Lentz's method.
    fraction = upper = x + 1 - shape
    lower = math.inf
    while abs(upper / lower - 1) > _PRECISION:
        count += 1
        numerator, denominator = count * (shape - count), x + 2 * count + 1 - shape
        upper, lower = denominator + numerator / upper, denominator + numerator / lower
        fraction *= upper / lower
    return _log_density(shape, log_x) - math.log(fraction)
