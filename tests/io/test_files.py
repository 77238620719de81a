import os
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.cli import run
from fastanom.io.rows import Rows
from fastanom.io.source import Request
from fastanom.io.sources import ipc, parquet
from fastanom.io.sources.inputs import open_source
from tests.reading import chunks, kept, numbers

ROWS = 140_000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    ids = pa.array(np.arange(ROWS), mask=rng.random(ROWS) < 0.1)
    return pa.table(
        {
            "a": rng.normal(size=ROWS),
            "id": ids.cast(pa.string()),
            "b": ids.cast(pa.int32()),
            "c": rng.random(ROWS) < 0.5,
        }
    )


def as_floats(table, names):
    return np.column_stack([table[name].cast(pa.float64()).to_numpy() for name in names])


def write_ipc(table, path, size=None, start=pa.ipc.new_file, **options):
    with start(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, size)


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pyarrow.csv.write_csv if path.suffix == ".csv" else pq.write_table)(pa.table(columns), path)
    return path


FORMS = {
    "one-group.parquet": pq.write_table,
    "two-groups.PARQUET": lambda t, p: pq.write_table(t, p, 135_000, compression="zstd"),
    "tiny-groups.pq": lambda t, p: pq.write_table(t, p, 500),
    "no-ending": pq.write_table,
    "one-batch.arrow": write_ipc,
    "small-batches.ipc": lambda t, p: write_ipc(t, p, 500),
    "compressed.feather": lambda t, p: write_ipc(t, p, 80_000, compression="lz4"),
    "stream.arrows": lambda t, p: write_ipc(t, p, 30_000, pa.ipc.new_stream),
    "plain.csv": pyarrow.csv.write_csv,
}


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_chunks_on_any_threads(
    name, sliced, table, tmp_path, monkeypatch
):
    if sliced:  # as if the row groups and batches were too large to hold
        monkeypatch.setattr(parquet, "_TASK_ROWS", 1000)
        monkeypatch.setattr(ipc, "_LARGE_BATCH_BYTES", 100_000)
    FORMS[name](table, path := tmp_path / name)
    assert_array_equal(numbers(path, list("abc")), as_floats(table, "abc"))
    assert kept(path, "id").equals(table["id"])
    starts = [[c.start for c in chunks(path, keep=["id", "b"], jobs=jobs)] for jobs in (1, 3)]
    assert starts[0] == starts[1]


def with_ballast(table):
    """A column that nothing reads makes the batch too large to be read whole."""
    return table.append_column("ballast", [[bytes(2**25 // len(table) + 1)] * len(table)])


def test_a_large_arrow_batch_is_cut_at_any_row(rng, tmp_path):
    values = rng.random((30_000, 99)) < 0.5
    gaps = rng.random(len(values)) < 0.2
    table = pa.table({f"v{i}": pa.array(column, mask=gaps) for i, column in enumerate(values.T)})
    write_ipc(with_ballast(table), path := tmp_path / "wide.arrow")
    assert chunks(path)[1].start % 8
    assert_array_equal(numbers(path), np.where(gaps[:, None], np.nan, values))


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_a_table_stored_in_one_piece_is_read_in_bounded_memory(ending, tmp_path):
    table = pa.table({name: np.arange(3e6) for name in "abcd"})
    path = tmp_path / f"large.{ending}"
    pq.write_table(table, path, len(table)) if ending == "parquet" else write_ipc(table, path)
    before, most = pa.total_allocated_bytes(), 0
    for piece in open_source(path).pieces(Request(list("abcd"), (), 1)):
        for _ in piece:
            most = max(most, pa.total_allocated_bytes() - before)
    assert 0 < most < table.nbytes / 3


def test_every_file_of_parquet_testing_reads_as_in_pyarrow(real_data):
    paths = sorted((real_data / "parquet-testing").glob("*.parquet"))
    assert len(paths) > 50
    for path in paths:
        expected = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        source = open_source(path)
        if names := source.numeric_names():
            values = [
                [np.nan if v is None else float(v) for v in expected[n].to_pylist()] for n in names
            ]
            assert_array_equal(numbers(source).ravel(), np.ravel(values, "F"), path.name)
        else:
            with pytest.raises(fa.FastanomError, match="no numeric column"):
                numbers(source)
        for name in set(source.names) - set(names):
            assert kept(source, name).equals(expected[name]), (path.name, name)


def test_names_with_dots_and_a_pandas_index(tmp_path):
    frame = pd.DataFrame({"s": [{"x": 1}], "s.x": [2.0], "t": [3.0]}, index=[9])
    frame.to_parquet(path := tmp_path / "frame.parquet", index=True)
    assert_array_equal(numbers(path), [[2, 3]])
    assert chunks(path, keep=["s"])[0].kept["s"].to_pylist() == [{"x": 1}]


def test_folders_globs_and_lists(tmp_path):
    paths = [write(tmp_path / "in" / f"part-{n}.parquet", a=[n]) for n in (1, 2, 10)]
    for clutter in ("_SUCCESS", ".part-1.parquet.crc", "_temporary/part-3.parquet"):
        write(tmp_path / "in" / clutter, a=[99])
    globs = [f"{tmp_path}/{glob}" for glob in ("in/*", "i?", "**/*.parquet", "**", "in/../in/")]
    for data in (tmp_path / "in", paths, *globs):
        assert numbers(data)[:, 0].tolist() == [1, 2, 10], data
    assert numbers(paths[::-1])[:, 0].tolist() == [10, 2, 1]
    assert open_source(tmp_path).files == [str(path) for path in paths]


@pytest.mark.parametrize("glob", ["", "*", "**/*.parquet"])
def test_a_link_that_leads_nowhere_is_not_passed_over(glob, tmp_path):
    write(tmp_path / "day/a.parquet", a=[1])
    (tmp_path / "day/.lock").symlink_to("gone")
    assert numbers(tmp_path / glob).tolist() == [[1]]
    (tmp_path / "day/b.parquet").symlink_to("gone")
    with pytest.raises(fa.FastanomError, match=r"b\.parquet"):
        numbers(tmp_path / glob)


def test_a_name_that_looks_like_a_glob(tmp_path):
    assert numbers(write(tmp_path / "sales [1].parquet", a=[4])).tolist() == [[4]]


def test_partition_keys_can_be_kept_but_are_not_scored(tmp_path):
    write(tmp_path / "year=2023/shop=007/0.parquet", a=[1.0, 2.0])
    write(tmp_path / "year=2024/shop=a%2Fb/0.parquet", a=[3.0])
    write(tmp_path / "year=__HIVE_DEFAULT_PARTITION__/shop=c/0.parquet", a=[4.0])
    for data in (tmp_path, f"{tmp_path}/*/*/*.parquet", sorted(tmp_path.rglob("*.parquet"))):
        assert numbers(data).tolist() == [[1], [2], [3], [4]]
        assert kept(data, "year").to_pylist() == [2023, 2023, 2024, None]
        assert kept(data, "shop").to_pylist() == ["007", "007", "a/b", "c"]
    assert_array_equal(numbers(tmp_path, ["year"])[:, 0], [2023, 2023, 2024, np.nan])


def test_parts_may_differ_in_order_type_and_format(tmp_path):
    write(tmp_path / "0.parquet", a=pa.array([1], pa.int8()), b=[0.5], id=["x"])
    write(tmp_path / "1.parquet", id=pa.array(["y"]).dictionary_encode(), b=[2], a=[300])
    write(tmp_path / "2.parquet", b=[Decimal("0.35")], a=[None], id=pa.array(["z"], "string_view"))
    assert_array_equal(numbers(tmp_path), [[1, 0.5], [300, 2], [np.nan, 0.35]])
    assert kept(tmp_path, "a").to_pylist() == [1, 300, None]
    assert kept(tmp_path, "b").to_pylist() == [0.5, 2, 0.35]
    write(tmp_path / "3.csv", b=[4], a=[5], id=["007"])
    (tmp_path / "4.csv").touch()
    assert numbers(tmp_path, ["a", "b"])[3].tolist() == [5, 4]
    assert kept(tmp_path, "id").to_pylist() == ["x", "y", "z", "007"]


def test_many_small_files_are_read_together(tmp_path):
    kind = pa.dictionary(pa.int8(), pa.string())
    for n in range(150):
        write(tmp_path / f"{n}.parquet", a=[n], shop=pa.array([f"s{n}"], kind))
    (chunk,) = chunks(tmp_path, keep=["shop"])
    assert chunk.kept["shop"].to_pylist() == [f"s{n}" for n in range(150)]


@pytest.mark.parametrize("lacking", [0, 1])
def test_a_part_that_lacks_a_column_is_named_before_any_work(lacking, tmp_path):
    write(tmp_path / f"{lacking}.parquet", a=[1.0])
    write(tmp_path / f"{1 - lacking}.parquet", a=[1.0], b=[2.0])
    source = open_source(tmp_path)
    with pytest.raises(fa.FastanomError, match=rf"{lacking}\.parquet has no column 'b'"):
        source.require_numeric(source.numeric_names())
    assert numbers(source, ["a"]).tolist() == [[1], [1]]


def test_a_column_that_is_text_in_one_part_is_not_skipped(tmp_path):
    write(tmp_path / "0.parquet", a=["1"], b=[1])
    write(tmp_path / "1.parquet", a=[2.5], b=[2])
    with pytest.raises(fa.FastanomError, match=r"'a' of .*0\.parquet holds string"):
        numbers(tmp_path)
    assert kept(tmp_path, "a").to_pylist() == ["1", "2.5"]


def test_a_kept_id_is_never_rounded_to_fit_another_part(tmp_path):
    write(tmp_path / "0.parquet", id=[2**60 + 1])
    write(tmp_path / "1.parquet", id=[2.0])
    with pytest.raises(fa.FastanomError, match=r"'id' of .*0\.parquet"):
        kept(tmp_path, "id")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.parquet", None, "no file or folder"),
        ("*.parquet", None, "no data files"),
        ("archive.zip", b"PK", "Cannot tell the format"),
        ("empty.parquet", b"", "Cannot read"),
        ("empty.arrow", b"", "Cannot read"),
        ("empty.csv", b"", "empty"),
        ("text.parquet", b"a,b\n1,2\n", "Cannot read"),
        ("text.csv.gz", b"a,b\n1,2\n", "Cannot read"),
    ],
)
def test_an_unreadable_input_is_named(name, content, message, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(fa.FastanomError, match=message) as raised:
        numbers(tmp_path / name)
    assert name in str(raised.value)


@pytest.mark.parametrize("name", ["tiny-groups.pq", "one-batch.arrow", "plain.csv"])
@pytest.mark.parametrize("fault", ["cut", "removed", "rewritten"])
def test_a_file_that_changes_after_it_was_opened_is_named(name, fault, table, tmp_path):
    FORMS[name](table[:5000], path := tmp_path / name)
    source = open_source(path)
    if fault == "rewritten":
        os.utime(path, ns=(0, 0))
    else:
        os.truncate(path, path.stat().st_size // 2) if fault == "cut" else path.unlink()
    with pytest.raises(fa.FastanomError, match=f"{name} was changed or removed"):
        numbers(source)


@pytest.mark.parametrize("name", ["one-group.parquet", "one-batch.arrow", "stream.arrows"])
@pytest.mark.parametrize("jobs", [1, 3])
def test_a_file_that_is_cut_in_mid_run_is_named(name, jobs, tmp_path, rng):
    FORMS[name](pa.table({"a": rng.random(2_200_000), "b": rng.random(2_200_000)}), tmp_path / name)
    source = open_source(tmp_path / name)
    read = (chunk for piece in source.pieces(Request("ab", (), jobs)) for chunk in piece)
    next(read)
    os.truncate(tmp_path / name, 100)
    with pytest.raises(fa.FastanomError, match=f"{name} was changed or removed"):
        list(read)


@pytest.mark.parametrize("name", ["one-group.parquet", "tiny-groups.pq", "one-batch.arrow"])
def test_damage_anywhere_gives_rows_or_a_message(name, table, tmp_path, rng):
    FORMS[name](table[:600], path := tmp_path / name)
    whole, refused = np.fromfile(path, np.uint8), 0
    for place in np.r_[rng.integers(0, len(whole), 60), -rng.integers(1, 900, 90)]:
        damaged = whole.copy()
        damaged[place] ^= rng.integers(1, 256, dtype=np.uint8)
        damaged.tofile(path)
        try:
            numbers(path)
        except fa.FastanomError:
            refused += 1
    assert refused


def test_reading_and_writing_import_no_pandas(table, tmp_path):
    names = ["one-group.parquet", "one-batch.arrow", "plain.csv"]
    for name in names:
        FORMS[name](table[:100], tmp_path / name)
    code = """if True:
        import sys, pyarrow as pa
        from fastanom.io.sources.inputs import open_source
        from fastanom.io.source import Request
        from fastanom.io.writers.output import open_writer
        for path in sys.argv[1:]:
            for (chunk,) in open_source(path).pieces(Request(["a", "b", "c"], ["id"], 2)):
                with open_writer(path.replace(".", "-out.")) as write:
                    write(pa.RecordBatch.from_arrays([chunk.kept["id"]], ["id"]))
        print({"pandas", "pyarrow.dataset"} & set(sys.modules))
    """
    command = [sys.executable, "-c", code, *names]
    path = os.pathsep.join(sys.path)
    run = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert run.stdout.strip() == "set()", run.stderr


@pytest.mark.parametrize("group_rows", [1100, 5000])
def test_a_wide_file_comes_in_the_same_small_chunks_on_any_threads(rng, tmp_path, group_rows):
    values, path = rng.normal(size=(1024, 2500)), tmp_path / "wide.parquet"
    pq.write_table(pa.table({f"c{i}": v for i, v in enumerate(values)}), path, group_rows)
    one, four = ([chunk.block.rows for chunk in chunks(path, jobs=jobs)] for jobs in (1, 4))
    assert one == four
    assert max(one) == 1024
    assert_array_equal(numbers(path, jobs=4), values.T)


def test_int96_timestamps_keep_dates_that_nanoseconds_cannot_hold(tmp_path):
    times = [datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime(1, 1, 1), None]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"until": times}), path := tmp_path / "spark.parquet", **options)
    assert kept(path, "until").to_pylist() == times


@pytest.mark.parametrize("left", ["a", "b"])
def test_a_large_arrow_batch_may_be_partly_compressed(left, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(ipc, "_LARGE_BATCH_BYTES", 0)
    noise = rng.integers(-(2**63), 2**63, (2, 5000))
    table = pa.table({"a": pa.array(noise[0], mask=np.arange(5000) == 7), "b": noise[1]})
    write_ipc(table, path := tmp_path / "in.arrow", compression="lz4")
    # A buffer that does not shrink may be stored as it is, with -1 for its length.
    stored, plain = bytearray(path.read_bytes()), table[left].chunk(0).buffers()[1].to_pybytes()
    start = stored.rindex(len(plain).to_bytes(8, "little"), 0, stored.index(plain[:50]))
    stored[start : start + 8 + len(plain)] = b"\xff" * 8 + plain
    path.write_bytes(stored)
    for name in "ab":
        assert kept(path, name).equals(table[name])
    assert_array_equal(numbers(path), np.column_stack([column.to_numpy() for column in table]))


@pytest.mark.parametrize("place", [b"NAME", b"FIELD", b"WORD", b"INNER"])
@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_text_that_is_not_utf8_is_a_message(place, ending, tmp_path, rng):
    columns = {"a": rng.random(50), "NAME": ["WORD"] * 50, "s": [{"FIELD": "INNER"}] * 50}
    path = tmp_path / f"in.{ending}"
    if ending == "parquet":
        pq.write_table(pa.table(columns), path, compression="none", store_schema=False)
    else:
        write_ipc(pa.table(columns), path)
    path.write_bytes(path.read_bytes().replace(place, b"\xe9" + place[1:]))
    with pytest.raises(fa.FastanomError, match=rf"in\.{ending}.*UTF-?8"):
        fa.score(path, tmp_path / "out.csv", fa.ZScore(), keep=["NAME", "s"])


@pytest.mark.parametrize("kind", ["string", "large_string", "string_view"])
@pytest.mark.parametrize("jobs", [1, 5])
def test_text_with_few_values_can_come_as_codes(kind, jobs, tmp_path, rng):
    shops = pa.array(rng.choice(["north", "south", None], 20_000), kind)
    columns = {"s": [{"x": 1, "y": 2}] * len(shops), "a.b": shops, "kept": shops}
    table = pa.table(columns | {"id": [f"k{row}" for row in range(len(shops))]})
    for day in (1, 2):
        (folder := tmp_path / f"day={day}").mkdir()
        pq.write_table(table, folder / "0.parquet", 10_000)
    rows = Rows(open_source(tmp_path).replayable(), [], jobs)
    found = list(rows.map(lambda c: c.kept, "", ["kept"], codes=["a.b", "kept", "id", "day"]))
    for name in ("a.b", "kept", "id"):
        assert {pa.types.is_dictionary(chunk[name].type) for chunk in found} == {name == "a.b"}
        assert [v for chunk in found for v in chunk[name].to_pylist()] == 2 * table[
            name
        ].to_pylist()
    assert kept(rows.source, "a.b").type == shops.type


@pytest.mark.parametrize("command", ["fit -o", "score --save-model", "score --report"])
@pytest.mark.parametrize("ending", [".xlsx", ".dat", ""])
def test_a_forgotten_name_costs_no_input_of_any_ending(command, ending, tmp_path, rng, capsys):
    days, rows = [tmp_path / f"day{n}{ending}" for n in (1, 2)], rng.normal(size=(50, 2))
    for day in days:
        if ending == ".xlsx":
            fa.score(rows, day, fa.ZScore())
        else:
            pq.write_table(pa.table(list(rows.T), ["a", "b"]), day)
    before = days[0].read_bytes()
    assert run([*command.split(), *map(str, days), "--method", "zscore"]) == 2
    assert "data file" in capsys.readouterr().err
    assert days[0].read_bytes() == before


def test_a_model_without_an_ending_replaces_itself(tmp_path, rng):
    pq.write_table(pa.table({"a": rng.normal(size=50)}), data := tmp_path / "000000_0")
    for _ in range(2):
        assert run(["fit", str(data), "-o", str(tmp_path / "model"), "--method", "zscore"]) == 0
