import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from fastanom import catalog

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    """What a browser would find: tags, links, text, table rows, and the text of each plot."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.plots, self.rows, self.text = set(), [], {}, [], ""
        self._in_row = False
        self.feed(path.read_text(encoding="utf-8"))
        self.rows = [" ".join(row.split()) for row in self.rows]

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.tags.add(tag)
        self.links += [found[name] for name in ("src", "href") if name in found]
        if tag == "tr":
            self.rows.append("")
            self._in_row = True
        if tag == "td":
            self.rows[-1] += " "
        if tag == "img":
            image = ElementTree.fromstring(base64.b64decode(found["src"].split(",")[1]))
            self.plots[found["alt"]] = " ".join(image.itertext())

    def handle_endtag(self, tag):
        self._in_row &= tag != "tr"

    def handle_data(self, data):
        self.text += data
        if self._in_row:
            self.rows[-1] += data


@pytest.fixture
def report(tmp_path):
    def make(data, detector, **options):
        summary = fa.score(data, detector=detector, report=tmp_path / "report.html", **options)
        return summary, Page(tmp_path / "report.html")

    return make


@pytest.fixture
def table(rng):
    values = rng.normal(size=(2, 600))
    values[1, 123] = 41.5
    return pa.table({"a": values[0], "b": values[1]})


def test_a_labelled_report_states_the_jobs_figures(cli, tmp_path, rng):
    labels = (rng.random(60_000) < 0.01).astype(int)
    a, b = rng.normal(size=(2, len(labels))) + 3 * labels
    a[:7], b[54_321] = np.nan, -77.25
    ids = np.arange(len(a)) + 10**17
    pq.write_table(pa.table({"a": a, "b": b, "id": ids, "y": labels}), tmp_path / "in.parquet")
    options = ("--method", "hotelling", "--keep", "id", "--label", "y", "--threshold", 12)
    cli("score", tmp_path / "in.parquet", *options, "--report", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")

    scores = fa.Hotelling().fit_score(np.column_stack([a, b]))
    outcome = fa.metrics.confusion(labels, scores, 12)
    assert f"{outcome.flagged:,} of 60,000 rows flagged" in page.text
    assert f"ROC AUC {fa.metrics.roc_auc(labels, scores):.4f}" in page.text
    top = next(row for row in page.rows if row.startswith("54321 "))
    assert top.split()[1] == str(ids[54_321])
    assert "b is -77.25" in top
    caught, false_alarms, missed, cleared, _ = outcome
    counts = [
        "Threshold 12",
        f"Flagged {outcome.flagged:,}",
        f"Caught {caught}",
        f"Missed {missed}",
    ]
    for start in (*counts, f"False alarms {false_alarms}", f"Cleared {cleared:,}"):
        assert any(row.startswith(f"{start} ") for row in page.rows)
    levels = next(row for row in page.rows if row.startswith("set the threshold")).split()[-6:]
    expected = np.nanquantile(scores, [0.99, 0.95, 0.9, 0.5])
    np.testing.assert_allclose(np.array(levels[2:], float), expected, rtol=0.01)

    assert sum(not name.startswith("Finding") for name in page.plots) == 9
    assert "in.parquet" in page.text
    assert str(tmp_path) not in page.text
    assert (tmp_path / "report.html").stat().st_size < 600_000


@pytest.mark.parametrize("method", catalog.METHODS)
def test_every_method_gets_its_reasons_and_only_hotellings_a_chi2(report, table, method):
    _, page = report(table, catalog.detector_class(method)())
    assert "b is 41.5" in next(row for row in page.rows if row.startswith("123 "))
    assert ("nominal χ²(2)" in page.plots["Histogram of the scores"]) == ("hotelling" in method)
    assert ("χ²" in page.text) == ("hotelling" in method)
    assert "ROC curve" not in page.plots


def test_a_column_inside_its_own_limits_is_not_given_as_a_reason(report, table):
    _, page = report(table, fa.ZScore())
    assert "a is " not in next(row for row in page.rows if row.startswith("123 "))
    assert "judges each column alone" in page.text


@pytest.mark.parametrize("stream", [False, True])
def test_a_shingled_series_shows_its_own_columns(report, table, stream):
    _, page = report(table, fa.RandomCutForest(n_estimators=10, shingle_size=4), stream=stream)
    assert any("41.5" in row for row in page.rows)
    assert ("scored as a stream" in page.text) == stream
    assert "[" not in page.plots["Box plots of the columns"]


def test_every_figure_of_a_stream_is_of_the_flags_that_were_written(report, rng, tmp_path):
    labels = (np.arange(3000) % 50 == 49).astype(int)
    values = rng.normal(size=3000) * np.linspace(1, 4, 3000) + 9 * labels
    forest, output = fa.RandomCutForest(n_estimators=10), tmp_path / "out.parquet"
    summary, page = report(
        {"x": values, "y": labels}, forest, label="y", stream=True, output=output
    )
    written = pq.read_table(output)
    flags = written["is_anomaly"].to_numpy()
    flagged, right = flags.sum(), labels[flags].sum()
    assert flagged != (written["score"].to_numpy() > summary.threshold).sum()
    assert f"{right} of {flagged} flags right" in page.text
    assert f"{right} of 60 known" in page.text
    for start in ("Threshold varied ", f"Flagged {flagged} ", f"Caught {right} "):
        assert any(row.startswith(start) for row in page.rows)
    assert "threshold" not in page.plots["Scores in input order"]


def test_drift_leads_and_blanks_show_though_every_row_is_scored(report, table):
    batch = table.set_column(0, "a", pa.array([None, 0.5, -1.0] * 200))
    summary, page = report(batch, fa.Hotelling().fit(table))
    parts = ("1 row stands apart", "a in 200 rows (33%)", summary.drift_reasons["a"])
    places = [page.text.index(part) for part in (*parts, "b is 41.5", "χ²")]
    assert places == sorted(places)
    assert not summary.unscored


def test_a_finding_has_a_chart_and_an_example_that_can_be_looked_up(report, rng):
    vendors, amounts = np.array(["<b>A", "B", None, "D"] * 40_000), rng.normal(9, 1, 160_000)
    amounts[[1, 5, 159_997]] = -50, -40, -60
    payments = {
        "invoice": [f"INV{row}" for row in range(160_000)],
        "vendor": vendors,
        "paid": np.datetime64("2024-01-01") + np.arange(160_000) % 366,
        "amount": amounts,
        "secret": ["hidden"] * 160_000,
    }
    _, page = report(pa.table(payments), fa.Auto(by="vendor"), exclude=["secret"])
    example = "Example: row 159997 invoice INV159997 vendor B paid 2024-02-25 score"
    assert page.text.index("amount is negative in 3 rows of vendor B") < page.text.index(example)
    assert {"amount", "paid"} <= {*page.plots["Finding 1, in red"].split()}
    assert "hidden" not in page.text


@pytest.mark.parametrize("dated", [False, True])
def test_a_series_is_plotted_with_its_incidents(report, rng, dated):
    hours, machines = np.arange(3000).repeat(2), np.array([7, 8] * 3000)
    temp = 20 + 5 * np.sin(hours * np.pi / 12) + rng.normal(0, 0.3, 6000) + 100 * (machines == 8)
    temp[2001] = 175
    times = pa.array(3600 * hours, pa.timestamp("s", "+02:00")) if dated else hours
    series = pa.table({"at": times, "machine": machines, "temp": temp})
    _, page = report(series, fa.Monitor("at", by="machine", threshold="apart"))
    assert f"At {'1970-02-11 18:00' if dated else 1000}, machine 8: spike in temp: 175" in page.text
    for name in ("The series of temp, 8", "Finding 1, in red"):
        assert {"value", "expected"} <= {*page.plots[name].split()}
    _, quiet = report(series, fa.Monitor("at", by="machine", threshold=1e12))
    assert "The series of temp, 7" in quiet.plots


def test_a_model_of_text_alone_gets_a_report(report, rng):
    colours = [*rng.choice(["red", "blue"], 599), "mauve"]
    _, page = report({"colour": colours, "size": rng.choice(["S", "M", "L"], 600)}, fa.Auto())
    assert "mauve" in page.text[: page.text.index("Row 599")]
    assert "Histogram of the scores" in page.plots


def test_users_text_stays_text_and_nothing_is_fetched(report, table):
    markup = "<script>x</script>"
    names = [markup, "$\\金額$ {{7*7}}", "<i>same", '"><u>', "<s>y", "\x1b\u202e"]
    kept, labels = pa.array(["<a href=x>"] * 600), np.arange(600) % 2
    columns = [*table.columns, np.ones(600), kept, labels, kept]
    _, page = report(pa.table(columns, names), fa.Hotelling(), keep=names[3:4], label=names[4])
    assert not page.tags & {"script", "i", "u", "s", "a"}
    assert all(link.startswith("data:image/svg+xml;") for link in page.links)
    assert all(text in page.text for text in (*names[:5], "<a href=x>", r"\x1b\u202e"))
    assert all(name in page.plots["Correlation matrix"] for name in names[:3])


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ([], "0 of 0 rows"),
        ([np.nan] * 3 + [0.0], "for 3 of the rows"),
        ([0.0], "0 of 1 row "),
        ([np.inf, -np.inf, 1e308, 0.0], "3 of 4 rows"),
    ],
)
def test_a_batch_with_little_to_show_still_gets_a_report(report, table, values, said):
    detector = fa.Hotelling(columns=["a"]).fit(table)
    batch = pa.table({"a": pa.array(values, pa.float64()), "y": np.zeros(len(values))})
    assert said in report(batch, detector, label="y")[1].text


def test_a_wide_report_plots_the_columns_to_blame(report, rng, tmp_path):
    values = rng.normal(size=(300, 1000))
    values[:25, 777] += 500
    _, page = report(values, fa.Hotelling("diagonal").fit(values[25:]))
    assert "x777" in page.plots["Histograms of the first columns"]
    assert "30 of the 1,000 columns" in page.text
    assert (tmp_path / "report.html").stat().st_size < 600_000


def test_the_users_plot_settings_neither_matter_nor_change(report, table):
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        before = dict(matplotlib.rcParams)  # Reading them all settles the backend.
        _, page = report(table, fa.Hotelling())
        assert dict(matplotlib.rcParams) == before
    assert "threshold" in page.plots["Histogram of the scores"]


def test_a_failed_job_leaves_the_earlier_report(report, table, tmp_path):
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(fa.FastanomError, match="label"):
        report(table, fa.Hotelling(), label="b")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_array_with_groups_gets_its_findings(report, rng):
    values = np.column_stack([rng.normal(size=600), np.arange(600) % 3])
    values[[5, 8], 0] = np.inf, 1e308
    assert "x0 is infinite" in report(values, fa.ZScore(by=1))[1].text


def test_a_population_has_a_chart_and_its_example_an_id(report, rng):
    kg = np.where(np.arange(2000) % 6 == 3, 65535, rng.normal(400, 10, 2000))
    _, page = report({"id": np.arange(2000) + 5000, "kg": kg}, fa.Auto())
    assert "Example: row 3 id 5003" in page.text
    assert "kg" in page.plots["Finding 1, in red"]
