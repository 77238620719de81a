"""Tables of awkward columns, drawn at random, go through the whole job and a model file."""

import os

import numpy as np
import pandas as pd
import pytest

import fastanom as fa

KINDS = [
    lambda rng, n: rng.normal(size=n) * 10.0 ** rng.choice([-200, -9, 0, 9, 200]),
    lambda rng, n: rng.lognormal(3, 2, n).round(2),
    lambda rng, n: -rng.poisson(0.1, n),
    lambda rng, n: np.full(n, rng.choice([0, 7, 2024])),
    lambda rng, n: np.where(rng.random(n) < rng.random(), -999, rng.normal(size=n)),
    lambda rng, n: rng.normal(50, 1, n) * rng.choice([1, 1000, 10**6], n),
    lambda rng, n: rng.integers(1, 9, n).cumsum(),
    lambda rng, n: np.sort(rng.choice([200, 201, 404], n)),
    lambda rng, n: rng.choice([200, 201, 404], n),
    lambda rng, n: rng.random(n) < 0.02,
    lambda rng, n: rng.choice(["ä", "north", "nort", "1", " "], n, p=[0.3, 0.5, 0.01, 0.1, 0.09]),
    lambda rng, n: np.sort(np.char.add("k", rng.zipf(1.2, n).astype(str))),
    lambda rng, n: (1.7e9 + np.sort(rng.uniform(0, 10 ** rng.uniform(2, 9), n))).astype("M8[s]"),
    lambda rng, n: rng.normal(0, 7200, n).astype("m8[s]") % np.timedelta64(1, "D"),
]


def odd_table(rng):
    rows = rng.choice([5, 12, 60, 300, 1500])
    frame = pd.DataFrame({"x": rng.normal(size=rows)})
    for place in range(rng.integers(1, 7)):
        column = pd.Series(KINDS[rng.integers(len(KINDS))](rng, rows))
        for name in (f"c{place}", f"copy{place}")[: 1 + (rng.random() < 0.3)]:
            blank = (rng.random(rows) < rng.choice([0, 0.002, 0.3, 0.97])) & (column.dtype != bool)
            frame[name] = column.mask(blank)
    return frame


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(20 * int(os.environ.get("FASTANOM_SEEDS", "3"))))
def test_a_gross_value_is_named_whatever_stands_beside_it(seed, tmp_path):
    frame = odd_table(rng := np.random.default_rng(seed))
    frame["group"] = rng.integers(3, size=len(frame))
    detector = fa.Auto(by="group" if seed % 3 == 0 else None)
    assert fa.score(frame, tmp_path / "out.parquet", detector, explain=3, top=50).unscored == 0
    detector.save(tmp_path / "model")
    loaded, frame.loc[0, "x"] = fa.load(tmp_path / "model"), 1e13
    assert (loaded.anomaly_score(frame) == detector.anomaly_score(frame)).all()
    if len(frame) > 50:
        assert "x" in loaded.annotate(frame).loc[0, ["reason_1", "reason_2"]].tolist()
