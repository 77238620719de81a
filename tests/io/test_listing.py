import gzip
import json

import pyarrow as pa
import pytest
from pyarrow import fs

import fastanom as fa
from fastanom.io.sources import listing
from tests.io.test_files import write
from tests.reading import kept, numbers

GLOBS = ["", "*", "**", "**/*.parquet", "*/*.parquet"]


@pytest.mark.parametrize("glob", [*GLOBS, None])
def test_a_file_that_links_also_lead_to_is_read_once(glob, tmp_path):
    write(tmp_path / "month=may/0.parquet", a=[1, 2])
    write(tmp_path / "month=june/0.parquet", a=[3])
    (tmp_path / "latest").symlink_to("month=may")
    (tmp_path / "month=june/1.parquet").symlink_to("../month=may/0.parquet")
    data = sorted(tmp_path.glob("*/*.parquet")) if glob is None else tmp_path / glob
    assert numbers(data)[:, 0].tolist() == [3, 1, 2]
    assert kept(data, "month").to_pylist() == ["june", "may", "may"]


@pytest.mark.parametrize("glob", GLOBS)
def test_loops_of_links_are_not_followed(glob, tmp_path):
    write(tmp_path / "in/a/0.parquet", a=[1])
    write(tmp_path / "in/b/0.parquet", a=[2])
    write(tmp_path / "outside.parquet", a=[99])
    links = {"a/up": "..", "a/out": "../..", "a/self": ".", "a/b": "../b", "b/a": "../a"}
    for link, target in links.items():
        (tmp_path / "in" / link).symlink_to(target)
    assert numbers(tmp_path / "in" / glob)[:, 0].tolist() == [1, 2]


def test_links_to_data_elsewhere_are_followed(tmp_path):
    write(tmp_path / "store/day/0.parquet", a=[1])
    write(tmp_path / "store/blob", a=[2])
    (tmp_path / "in").mkdir()
    (tmp_path / "in/day").symlink_to("../store/day")
    (tmp_path / "in/last.parquet").symlink_to("../store/blob")
    assert numbers(tmp_path / "in")[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("kind", "log", "data"),
    [
        ("Delta Lake", "_delta_log/00000000000000000001.json", "day=1"),
        ("Hudi", ".hoodie/hoodie.properties", "2024/05"),
        ("Iceberg", "metadata/v2.metadata.json", "data"),
    ],
)
def test_a_table_with_old_versions_is_not_read_as_a_folder(kind, log, data, tmp_path):
    table = tmp_path / "lake/table"
    paths = [write(table / data / f"{n}.parquet", a=[n]) for n in range(3)]
    write(table / data / "scores.csv", a=[0])
    (table / log).parent.mkdir()
    (table / log).write_text(json.dumps({"remove": {"path": "0.parquet"}}))
    whole = [] if kind == "Delta Lake" else [table, table.as_uri()]
    for given in (*whole, table / data, table.parent, table / "**/*.parquet", paths):
        with pytest.raises(fa.FastanomError, match=f"table is an? {kind} table.*live rows"):
            numbers(given)
    assert numbers(paths[1:])[:, 0].tolist() == [1, 2]


def test_a_table_of_one_file_or_behind_a_link(tmp_path):
    table, links = tmp_path / "table", tmp_path / "links"
    part = write(table / "day=1/0.parquet", a=[1])
    (table / "_delta_log").mkdir()
    links.mkdir()
    (links / "0.parquet").symlink_to(part)
    (tmp_path / "latest").symlink_to("table/day=1")
    for given in (table / "*/*.parquet", tmp_path / "latest", links):
        with pytest.raises(fa.FastanomError, match=r"table is a Delta Lake table.*live rows"):
            numbers(given)
    write(tmp_path / "other/0.parquet", a=[1])
    write(table / "notes/0.csv", a=[1])
    for given in (part, part.as_uri(), table / "../other", table / "notes"):
        assert numbers(given).tolist() == [[1]]


def test_a_folder_called_metadata_is_no_iceberg_table(tmp_path):
    write(tmp_path / "metadata/0.parquet", a=[2])
    write(tmp_path / "data/0.parquet", a=[1])
    assert numbers(tmp_path)[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["000001_0", "1.parquet", "1.arrow", "1.csv", "1.csv.gz"])
def test_a_zero_byte_file_is_passed_over(name, tmp_path):
    write(tmp_path / "0.parquet", a=[1])
    (tmp_path / name).touch()
    assert numbers(tmp_path).tolist() == [[1]]


@pytest.mark.parametrize("ending", ["gz", "bz2", "zst"])
def test_a_compressed_file_that_holds_nothing_is_passed_over(ending, tmp_path):
    (tmp_path / "part-0.csv.gz").write_bytes(gzip.compress(b"a\n1.5\n"))
    pa.output_stream(tmp_path / f"part-1.csv.{ending}").close()
    assert numbers(tmp_path).tolist() == [[1.5]]


@pytest.mark.parametrize("below", ["", "/", "/0.parquet", "/*.parquet"])
def test_one_partition_as_the_input_keeps_its_keys(below, tmp_path):
    write(tmp_path / "run=7/part/month=2/day=5/0.parquet", a=[1, 2])
    data = f"{tmp_path}/run=7/part/month=2/day=5{below}"
    assert [kept(data, key).to_pylist() for key in ("month", "day")] == [[2, 2], [5, 5]]
    assert numbers(data).tolist() == [[1], [2]]
    with pytest.raises(fa.FastanomError, match="no column 'run'"):
        kept(data, "run")


def test_a_glob_where_names_with_stars_are_invalid(tmp_path, monkeypatch):
    class AsOnWindows(fs.LocalFileSystem):
        def get_file_info(self, paths):
            if "*" in str(paths):
                raise OSError(22, "Invalid argument")
            return super().get_file_info(paths)

    monkeypatch.setattr(listing, "_LOCAL", AsOnWindows())
    write(tmp_path / "a/0.parquet", a=[1])
    write(tmp_path / "b/0.parquet", a=[2])
    assert numbers(tmp_path / "*/*.parquet").tolist() == [[1], [2]]
