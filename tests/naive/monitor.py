"""Monitor's scores for one series, by covariances and lists instead of whitening and rings."""

import numpy as np

WINDOW = 40


def follow(forecaster, series, values, clock, elapsed):
    """Each row's T², and the shift and noise of its window. Every row must have some value."""
    baseline, dynamics, limits = forecaster
    width, step, noise = values.shape[1], limits.step[series], dynamics.noise[series]
    knots = baseline.origin + baseline.period * np.arange(len(baseline.spread)) / len(
        baseline.spread
    )

    def at_times(table):
        return np.array([np.interp(clock, knots, own, period=baseline.period) for own in table.T]).T

    scales = at_times(baseline.spread) * baseline.scale[series]
    lags, doubts = [np.zeros(width)] * 2, [np.zeros(width)] * 2
    known, previous, window, found = 0, 0.0, [], []
    for z, pause in zip((values - at_times(baseline.level[series])) / scales, elapsed, strict=True):
        known = 0 if pause > 8 * step else known
        fresh, forecast, error, doubt = known < 2, np.zeros(width), z, np.zeros(width)
        if not fresh:
            for lag in range(2):
                cross = np.clip(lags[lag], -8, 8) @ dynamics.cross[lag]
                forecast += dynamics.own[series, lag] * lags[lag] + noise * cross
            error, doubt = (z - forecast) / noise, np.maximum(*doubts)
        whiten, blank = dynamics.whiten[int(fresh)], np.isnan(z)
        joint, alone = ~blank & (doubt == 0), ~blank & (doubt > 0)
        covariance = np.linalg.inv(whiten @ whiten)
        pull = np.linalg.solve(covariance[joint][:, joint], error[joint])
        wider = np.maximum(np.minimum(1 + doubt, 1 / noise), 1)
        shrink = (
            max(np.sqrt(step / pause), min(noise.min(), 1))
            if pause > 1.5 * step and not fresh
            else 1
        )
        squared = (error[joint] @ pull + np.sum((error / wider)[alone] ** 2)) * shrink**2
        squared += blank.sum() * limits.typical / width

        lasting = previous > max(limits.high, squared / 4)
        cap = 0 if fresh else limits.high * (4 if lasting else 0.75)
        white = covariance[:, joint] @ pull @ whiten * shrink * np.sqrt(min(cap / squared, 1))
        window = [*window, (white, min(squared, cap) - limits.typical if cap else 0)][-WINDOW:]
        mean, excess = (sum(column) / WINDOW for column in zip(*window, strict=True))
        found.append((squared, mean @ mean, excess))

        spike = squared > limits.high and not lasting and not fresh
        guessed = blank | (spike & (np.abs(error) > 5))
        doubts = [np.where(guessed, doubts[0] + (1e100 if fresh else 1), 0), doubts[0]]
        lags = [
            np.where(guessed, np.where(doubts[0] > 32, lags[0] * (not fresh), forecast), z),
            lags[0],
        ]
        known, previous = known + 1, squared
    return np.array(found)
