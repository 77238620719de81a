"""Released model files keep opening, and damaged ones never reach a kernel."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import fastanom as fa
from fastanom.catalog import DETECTORS
from fastanom.io.model_file import FORMAT_VERSION

# Never regenerate these. A new format version adds a folder of its own.
RELEASED = Path(__file__).parents[1] / "models"
MODELS = sorted(RELEASED.glob("format-*/*.model"))


def answers(model, rows):
    if hasattr(model, "predict_proba"):
        return model.predict_proba(rows)[:, 1]
    model.explain(rows)
    model.p_value(rows)
    return model.anomaly_score(rows)


def rewritten(path, target, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        header = json.loads(members.pop("fastanom.json"))
        change(header, members)
        for name, content in (members | {"fastanom.json": json.dumps(header)}).items():
            new.writestr(name, content)
    return target


def test_every_method_has_a_model_of_the_current_format():
    assert {*DETECTORS} <= {path.stem for path in RELEASED.glob(f"format-{FORMAT_VERSION}/*.model")}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_gives_its_recorded_answers(path):
    model, rows = fa.load(path), pq.read_table(path.parent / "rows.parquet")
    # Auto works in float32, and filling blanks inverts a matrix, whose rounding depends on BLAS.
    has_auto = "auto" in path.stem or "guided" in path.stem
    tolerance = 1e-11 if path.parent.name == "format-1" else 1e-4 if has_auto else 1e-8
    assert_allclose(answers(model, rows), rows[path.stem], rtol=tolerance)
    if f"{path.stem} flags" in rows.column_names:
        assert model.detect(rows)["is_anomaly"] == rows[f"{path.stem} flags"]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_wrong_numbers_are_refused_or_harmless(path, tmp_path, rng):
    """The checksums hold here, so only the checks of shapes and indices protect the kernels."""
    rows, refused = pq.read_table(path.parent / "rows.parquet"), 0

    def fields(record):
        for name, value in record.items():
            yield from fields(value) if isinstance(value, dict) else [(record, name)]

    def spoil(header, members):
        if rng.random() < 0.6:
            name = rng.choice([name for name, content in members.items() if content])
            content = np.frombuffer(members[name], np.uint8).copy()
            content[rng.integers(len(content), size=3)] = rng.choice([0, 1, 127, 255], 3)
            members[name] = content.tobytes()
        else:
            record, name = rng.choice(np.array(list(fields(header["records"])), dtype=object))
            value = record[name]
            record[name] = (
                value[::-1] if isinstance(value, list) else [-1, 0, 10**6, None][rng.integers(4)]
            )

    for _ in range(120):
        try:
            with np.errstate(all="ignore"):
                answers(fa.load(rewritten(path, tmp_path / "spoilt", spoil)), rows)
        except fa.FastanomError:
            refused += 1
    assert refused > 10


def test_damaged_and_truncated_files_get_a_clear_error(tmp_path):
    whole = (RELEASED / "format-1/hotelling.model").read_bytes()
    flipped = whole[:3000] + bytes([whole[3000] ^ 1]) + whole[3001:]
    for content in (b"", b"\x80\x04N.", whole[:100], whole[:-10], flipped):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(fa.FastanomError, match="damaged or is not a fastanom model"):
            fa.load(tmp_path / "m")
    with pytest.raises(fa.FastanomError, match="No such file"):
        fa.load(tmp_path / "absent")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    newer = rewritten(MODELS[0], tmp_path / "m", lambda header, _: header.update(version=99))
    with pytest.raises(fa.FastanomError, match=r"format 99.*Upgrade"):
        fa.load(newer)


def test_a_path_in_the_home_folder_is_saved_loaded_and_guarded(rng, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "in.csv").write_text("a\n1\n")
    detector = fa.ZScore().fit(rng.normal(size=50))
    detector.save("~/z.model")
    assert fa.load("~/z.model").scale_ == detector.scale_
    with pytest.raises(fa.FastanomError, match="data file"):
        detector.save("~/in.csv")
