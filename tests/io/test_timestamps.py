from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.errors import AmbiguousDatesError
from fastanom.io.sources.inputs import open_source
from fastanom.io.timestamps import (
    TimeFormat,
    instants_of,
    is_time,
    seconds_of,
    settle_format,
    spells_times,
)
from tests.reading import kept

MOMENTS = [datetime(2024, 2, 1, 0, 5, 9), datetime(2024, 1, 31, 12, 30), datetime(1999, 5, 4, 23)]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%Y"]
DATES += ["%b %d %Y", "%B %d, %Y", "%d %B %Y", "%d%b%y", "%a, %d %b %Y"]
CLOCKS = ["", "T%H:%M:%S", " %H:%M", " %I:%M:%S %p", " %H:%M:%S.%f", "T%H:%M:%SZ", " %H:%M+02:00"]


def since_1970(moment):
    return (moment.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()


def saved(folder, cells):
    (path := folder / "in.csv").write_text("when,x\n" + "".join(f'"{c}",1\n' for c in cells))
    return path


def read(source):
    return seconds_of(kept(source, "when").combine_chunks(), source.time_format("when"))


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("day", DATES)
def test_each_spelling_in_a_csv_file(day, clock, tmp_path):
    cells = [moment.strftime(day + clock) for moment in MOMENTS]
    source = open_source(saved(tmp_path, [*cells, "", "NA"]))
    assert is_time(source.schema.field("when").type)
    assert kept(source, "when").to_pylist() == [*cells, None, "NA"]
    expected = [since_1970(datetime.strptime(cell, day + clock)) for cell in cells]
    assert_array_equal(read(source), [*expected, np.nan, np.nan])


@given(st.datetimes(datetime(1000, 1, 1)), st.none() | st.integers(-720, 840))
def test_a_cell_reads_alike_whatever_is_beside_it(moment, offset):
    zone = None if offset is None else timezone(timedelta(minutes=offset))
    cell = moment.replace(tzinfo=zone).isoformat()
    for function, shift in [(seconds_of, 0), (instants_of, 60 * (offset or 0))]:
        (alone,), (beside, _) = function(pa.array([cell])), function(pa.array([cell, "NA"]))
        assert alone == beside == pytest.approx(since_1970(moment) - shift, abs=1e-3, rel=0)


def test_arrow_types():
    noon = datetime(2024, 7, 1, 12, tzinfo=UTC)
    zoned = pa.array([None, noon], pa.timestamp("ms", "Europe/Berlin"))
    assert_array_equal(instants_of(zoned), [np.nan, noon.timestamp()])
    assert_array_equal(seconds_of(zoned.dictionary_encode()[1:]), [noon.timestamp() + 7200])
    for kind in (pa.date32(), pa.date64()):
        assert_array_equal(seconds_of(pa.array([date(1970, 1, 3), None], kind)), [172800, np.nan])
    assert_array_equal(seconds_of(pa.array(["1970-01-02"], pa.string_view())), [86400])
    assert_array_equal(seconds_of(pa.nulls(1)), [np.nan])


def test_dates_that_do_not_show_their_order(tmp_path):
    path = saved(tmp_path, ["01/01/1970", "01/02/1970"])
    assert kept(path, "when").to_pylist() == ["01/01/1970", "01/02/1970"]
    with pytest.raises(AmbiguousDatesError, match=r"'01/02/1970' in column 'when'.*--date-format"):
        read(open_source(path))
    assert open_source(path).time_format("when", "MDY") == TimeFormat("when", "MDY")
    assert_array_equal(read(fa.open_csv(path, date_format="%d/%m/%Y %H:%M")), [0, 31 * 86400])
    assert_array_equal(read(fa.open_csv(path, date_format="mdy")), [0, 86400])


@pytest.mark.parametrize(
    ("cells", "orders"),
    [
        (["24/01/31", "24/02/01"], "DMY or YMD"),
        (["31.01.24 10:00", "30.02.24"], "DMY or YMD"),
        (["01/01/24", "02/02/24"], "DMY or MDY or YMD"),
    ],
)
def test_dates_that_may_start_with_the_year(cells, orders, tmp_path):
    source = open_source(saved(tmp_path, cells))
    with pytest.raises(AmbiguousDatesError, match=f"--date-format {orders} "):
        read(source)
    assert source.time_format("when", "YMD").order == "YMD"


@pytest.mark.parametrize(
    ("other", "order"),
    [("99/01/31", "YMD"), ("31/01/99", "DMY"), ("5/01/24", "DMY"), ("31/01/2024", "DMY")],
)
def test_one_date_shows_where_the_year_is(other, order, tmp_path):
    source = open_source(saved(tmp_path, ["24/01/31", "00/00/00", other]))
    assert source.time_format("when").order == order


def test_a_late_date_settles_the_order():
    source = open_source(pa.table({"when": ["01/02/1970"] * 200_000 + ["01/13/1970"]}))
    assert_array_equal(read(source)[[0, -1]], [86400, 12 * 86400])


def test_a_single_pass_is_not_used_up():
    source = open_source(pa.table({"when": ["1970-01-02"]}).to_reader())
    form = source.time_format("when")
    assert_array_equal(seconds_of(kept(source, "when").chunk(0), form), [86400])


@pytest.mark.parametrize("cell", ["soon", "2024-02-30", "01/31/2024", "2024-01-01 25:00"])
def test_a_cell_that_is_no_date(cell):
    cells, form = pa.array(["02/01/1970", cell]), TimeFormat("when", "DMY")
    with pytest.raises(fa.FastanomError, match=f"'when' holds '{cell}'"):
        seconds_of(cells, form)
    assert_array_equal(seconds_of(cells, form, strict=False), [86400, np.nan])


def test_text_that_spells_times():
    assert spells_times(pa.array([None, "2024-01-31T10:00:00Z"]).dictionary_encode())
    for cell in ["1.2.10", "10.0.0.1", "20-00-00", "2024-13", "1234-05", "May", "12:30", None]:
        assert not spells_times(pa.array([cell]))


@pytest.mark.parametrize("cell", ["2015-02", "2015/02", "Feb 2015", "February-2015"])
def test_a_month_is_its_first_day(cell):
    assert spells_times(pa.array([cell]))
    assert seconds_of(pa.array([cell, "2015-02-01"])).tolist() == [1_422_748_800] * 2


def test_an_unknown_zone_is_named():
    table = pa.table({"at": pa.array(range(50), pa.timestamp("s", "Mars/Base")), "x": range(50)})
    with pytest.raises(fa.FastanomError, match="'at' has the time zone 'Mars/Base'"):
        fa.score(table)


@pytest.mark.parametrize(("pattern", "order"), [("%d.%m.%y", "DMY"), ("%y/%m/%d", "YMD")])
def test_a_month_of_short_dates_shows_which_end_is_the_day(pattern, order):
    days = [date(2024, 1, day) for day in range(2, 32) if day % 7 not in (6, 0)]
    assert settle_format("when", [pa.array([f"{day:{pattern}}" for day in days])], None)[1] == order


def test_the_first_of_each_month_over_many_years_stays_ambiguous():
    dates = [f"01/{month:02}/{year:02}" for year in range(1, 26) for month in range(1, 13)]
    with pytest.raises(fa.FastanomError, match="date-format"):
        settle_format("when", [pa.array(dates)], None)
