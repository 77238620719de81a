"""Monitor's scores for one series, by covariances and lists instead of whitening and rings."""

import numpy as np

WINDOW = 40


def follow(forecaster, series, values, clock, elapsed):
    """Each row's T², and its window's shift, noise and levels. Every row must have some value."""
    baseline, dynamics, limits, _ = forecaster
    width, step, noise = values.shape[1], limits.step[series], dynamics.noise[series]
    lags, doubts = [np.zeros(width)] * 2, [np.zeros(width)] * 2
    known, previous, run, window, found = 0, 0.0, 0, [], []
    blurs = np.zeros(values.shape)
    if baseline.middle.size:
        blurs = np.outer(clock - baseline.middle[series], baseline.blur[series])
    rows = zip(z_scores(baseline, series, values, clock), elapsed, blurs, strict=True)
    for z, pause, blur in rows:
        known = 0 if pause > 8 * step else known
        fresh, forecast, error, doubt = known < 2, np.zeros(width), z, np.zeros(width)
        left = blur
        if not fresh:
            for lag in range(2):
                cross = np.clip(lags[lag], -8, 8) @ dynamics.cross[lag]
                forecast += dynamics.own[series, lag] * lags[lag] + noise * cross
            error, doubt = (z - forecast) / noise, np.maximum(*doubts)
            left = blur * (1 - dynamics.own[series].sum(axis=0)) / noise
        blank = np.isnan(z)
        joint, alone = ~blank & (doubt == 0), ~blank & (doubt > 0)
        wider = np.maximum(np.minimum(1 + doubt, 1 / noise), 1)
        is_late = pause > 1.5 * step and not fresh
        shrink = max(np.sqrt(step / pause), min(noise.min(), 1)) if is_late else 1
        white = whitened(dynamics.whiten[int(fresh)], error, joint) * shrink
        for_blanks = blank.sum() * limits.typical / width
        rest = np.sum((shrink * error / wider)[alone] ** 2) + for_blanks
        squared, slow = np.sum(white**2 / (1 + left**2)) + rest, white / np.sqrt(1 + 160 * left**2)
        levels = np.sum(whitened(dynamics.whiten[-1], z, ~blank) ** 2 / (1 + blur**2)) + for_blanks

        lasting = previous > max(limits.high, squared / 4)
        spike = squared > limits.high and not lasting and not fresh
        cap = 0 if fresh else limits.high * (4 if lasting else 0.75)
        run = run + 1 if squared > limits.high else 0
        most = limits.spike_cap * run**2 if run else np.inf
        cap, size = min(cap, most), slow @ slow + rest
        entry = (
            slow * np.sqrt(min(cap / size, 1)),
            min(size, cap) - limits.typical if cap else 0,
            0 if fresh else min(levels, 4 * limits.high, most) - limits.typical,
        )
        window = [*window, entry][-WINDOW:]
        mean, *excess = (sum(column) / WINDOW for column in zip(*window, strict=True))
        found.append((squared, mean @ mean, *excess))

        guessed = blank | (spike & (np.abs(error) > limits.wild))
        guess = np.where(doubts[0] > 32, lags[0] * (not fresh), forecast)
        value = np.where(guessed, guess, z)
        lags = [
            value,
            lags[0] + limits.hindsight * (not fresh) * (doubts[0] > 0) * (value - forecast),
        ]
        doubts = [np.where(guessed, doubts[0] + (1e100 if fresh else 1), 0), doubts[0]]
        known, previous = known + 1, squared
    return np.array(found)


def z_scores(baseline, series, values, clock):
    slots = len(baseline.spread)
    knots = baseline.origin + baseline.period * np.arange(slots) / slots

    def at_times(table):
        return np.array([np.interp(clock, knots, own, period=baseline.period) for own in table.T]).T

    levels = at_times(baseline.level[series])
    scales = at_times(baseline.spread) * baseline.scale[series]
    if baseline.middle.size:
        levels += np.outer(clock - baseline.middle[series], baseline.slope[series])
    if baseline.growth.size:
        base, rate = baseline.growth[series]
        lower = levels + 0.6 * np.minimum(values - levels, 0)
        scales *= np.sqrt(np.maximum(base + rate * lower, 0.1))
    return (values - levels) / scales


def whitened(whiten, errors, known):
    """The known errors, and the others as those predict them."""
    covariance = np.linalg.inv(whiten @ whiten)
    return (
        covariance[:, known] @ np.linalg.solve(covariance[known][:, known], errors[known]) @ whiten
    )
