import os
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.io.source import Request
from fastanom.io.sources import cache
from fastanom.io.sources.files import File
from fastanom.io.sources.inputs import open_source
from tests.reading import chunks, kept, numbers

VALUES = np.where(np.arange(300_000) % 97, np.arange(300_000) / 8, np.nan).reshape(-1, 2)
IDS = [f"k{row}" for row in range(len(VALUES))]


@pytest.fixture(params=["CSV", "small files"])
def path(request, tmp_path):
    table = pa.table({"a": pa.array(VALUES[:, 0], from_pandas=True), "id": IDS, "b": VALUES[:, 1]})
    (folder := tmp_path / "in").mkdir()
    if request.param == "CSV":
        pyarrow.csv.write_csv(table, folder / "0.csv")
    else:
        for start in range(0, len(table), 30_000):
            pq.write_table(table[start : start + 30_000], folder / f"{start}.parquet")
    return folder


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that were opened, each time."""
    names, plain = [], File.open
    monkeypatch.setattr(File, "open", lambda file: names.append(file.name) or plain(file))
    return names


@pytest.mark.parametrize("in_memory", [0, 2**21, 2**26])
def test_later_passes_give_the_same_chunks_without_reading(in_memory, path, opened, monkeypatch):
    monkeypatch.setattr(cache, "_IN_MEMORY_BYTES", in_memory)
    source = open_source(path).replayable()
    first = chunks(source, keep=["id"])
    opened.clear()
    assert [c.start for c in chunks(source, keep=["id"])] == [c.start for c in first]
    assert_array_equal(numbers(source, ["b", "a"]), VALUES[:, ::-1])
    assert kept(source, "id").to_pylist() == IDS
    assert not opened
    assert len(kept(source, "b")) == len(VALUES)
    assert opened


@pytest.mark.parametrize("group_rows", [1000, 50_000, 150_000])
def test_a_short_parquet_file_is_read_once(group_rows, tmp_path, opened):
    table = pa.table({"a": VALUES[:, 0], "b": VALUES[:, 1], "id": IDS})
    pq.write_table(table, path := tmp_path / "in.parquet", row_group_size=group_rows)
    streamed, source = chunks(path), open_source(path).replayable()
    assert [c.start for c in chunks(source)] == [c.start for c in streamed]
    opened.clear()
    assert_array_equal(numbers(source, ["b"]), VALUES[:, 1:])
    assert not opened
    for _ in range(2):  # Its text could be of any size.
        opened.clear()
        assert kept(source, "id").to_pylist() == IDS
        assert opened


def test_a_job_that_fits_and_scores_reads_no_more_than_one_that_scores(path, opened, tmp_path):
    source, detector = open_source(path), fa.Hotelling()
    opened.clear()
    source.spells_times("id")  # A fit also looks at the first rows of text, to find dates.
    look = len(opened)
    opened.clear()
    fa.score(path, tmp_path / "fitted.arrow", detector, keep=["id"])
    both = len(opened)
    fa.score(path, tmp_path / "scored.arrow", detector, keep=["id"])
    assert len(opened) == 2 * both - look
    assert_array_equal(*(numbers(tmp_path / f"{n}.arrow", "score") for n in ("fitted", "scored")))
    assert kept(tmp_path / "fitted.arrow", "id").to_pylist() == IDS


@pytest.mark.parametrize("lack", ["room", "folder"])
def test_without_room_the_files_are_read_again(lack, path, opened, monkeypatch):
    monkeypatch.setattr(cache, "_IN_MEMORY_BYTES", 10_000)
    if lack == "room":
        monkeypatch.setattr(cache, "memory_limit", lambda: 100_000)
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(path / "gone"))
    source = open_source(path).replayable()
    for _ in range(2):
        opened.clear()
        assert_array_equal(numbers(source), VALUES)
        assert opened


def test_a_pass_that_was_left_early_is_not_taken_for_the_whole(path, monkeypatch):
    monkeypatch.setattr(cache, "_IN_MEMORY_BYTES", 10_000)
    source = open_source(path).replayable()
    next(source.pieces(Request(["a", "b"], (), 1)))
    assert_array_equal(numbers(source), VALUES)


def test_a_file_that_changes_between_passes_is_named(path):
    numbers(source := open_source(path).replayable())
    os.utime(next(path.glob("0.*")), ns=(0, 0))
    with pytest.raises(fa.FastanomError, match="was changed or removed"):
        numbers(source)


def test_another_process_reads_the_files_for_itself(path, opened, monkeypatch):
    numbers(source := open_source(path).replayable())
    opened.clear()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert_array_equal(numbers(source, jobs=1), VALUES)
    assert opened


def test_a_long_csv_file_whose_numbers_are_kept_is_parsed_again(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(cache, "_IN_MEMORY_BYTES", 2**20)
    pyarrow.csv.write_csv(pa.table({"a": VALUES[:, 1]}), path := tmp_path / "in.csv")
    source = open_source(path).replayable(["a"])
    for _ in range(2):
        opened.clear()
        assert_array_equal(numbers(source), VALUES[:, 1:])
        assert opened
