"""Models that release 0.2.0 fitted on arrays, with odd columns and parameters. Never regenerate."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa

FOLDER = Path(__file__).parents[1] / "models/format-1/variants"
ANSWERS = pq.read_table(FOLDER / "rows.parquet")
ROWS = np.column_stack(ANSWERS.columns[:4])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.model")), ids=lambda path: path.stem)
def test_it_gives_its_old_answers_also_once_it_is_saved_again(path, tmp_path):
    (old := fa.load(path)).save(tmp_path / "new.model")
    for model in (old, fa.load(tmp_path / "new.model")):
        assert_allclose(model.anomaly_score(ROWS), ANSWERS[path.stem], rtol=1e-11)
        assert model.detect(ROWS)["is_anomaly"] == ANSWERS[f"{path.stem} flags"]


def test_an_old_stream_goes_on_as_it_would_have():
    detector = fa.load(FOLDER / "stream-half-full.model")
    assert_array_equal(detector.stream(ROWS), ANSWERS["streamed on"])
