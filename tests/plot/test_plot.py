import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from matplotlib import cbook, pyplot
from matplotlib.figure import Figure
from scipy import stats

import fastanom as fa
from fastanom import catalog
from fastanom.plot import columns
from fastanom.stats.score_profile import ScoreProfile

pytestmark = pytest.mark.filterwarnings("error")

AWKWARD_SCORES = {
    "constant": np.full(40, 3.0),
    "zero": np.zeros(40),
    "mostly zero": np.r_[np.zeros(37), 1e-3, 5, 1e12],
    "signed": np.sinh(np.linspace(-9, 9, 40)),
    "extreme": np.r_[np.arange(35.0), 5e-324, 1.7e308, np.inf, -np.inf, np.nan],
    "infinite": np.full(40, np.inf),
}


@pytest.fixture
def ax():
    return Figure().add_subplot()


def render(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=20)


def line(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_xydata().T


def test_the_profile_keeps_three_digits_and_exact_peaks_across_chunks(rng):
    scores = rng.standard_cauchy(70_001)
    scores[rng.random(len(scores)) < 0.01] = np.nan
    profile = ScoreProfile()
    for part in np.split(scores, [0, 5, 1030, 1031, 40_000]):
        profile.add(part)
    kept = np.repeat(*profile.distribution())
    np.testing.assert_allclose(kept, np.sort(scores[~np.isnan(scores)]), rtol=0.002)
    stretches = np.split(scores, range(profile.rows_per_peak, len(scores), profile.rows_per_peak))
    np.testing.assert_array_equal(profile.peaks, [np.nanmax(part) for part in stretches])


def test_the_histogram_holds_every_row_and_both_chi2_curves_are_right(rng, ax):
    scores = 3 * rng.chisquare(5, 200_000)
    assert fa.plot.score_histogram(scores, dimension=5, threshold=40, ax=ax) is ax
    counts, edges, _ = ax.patches[0].get_data()
    assert counts[counts >= 1].sum() == len(scores)
    nominal = np.diff(stats.chi2.cdf(edges, 5)) * len(scores)
    np.testing.assert_allclose(line(ax, "nominal χ²(5)")[1], nominal.clip(1e-3), atol=1e-6)
    full = counts > 2000
    np.testing.assert_allclose(line(ax, "matched")[1][full], counts[full], rtol=0.1)
    assert line(ax, "threshold")[0, 0] == 40


def test_the_curves_pass_through_the_metrics(rng):
    labels = rng.random(20_000) < 0.02
    scores = np.exp(rng.normal(size=len(labels)) + 2 * labels)
    roc, precision, cumulative, cost = Figure().subplots(4)
    outcome = fa.metrics.confusion(labels, scores, 9.0)

    x, y = line(fa.plot.roc(labels, scores, ax=roc), "ROC AUC")
    assert np.trapezoid(y, x) == pytest.approx(fa.metrics.roc_auc(labels, scores))

    fa.plot.precision_recall(labels, scores, threshold=9.0, ax=precision)
    x, y = line(precision, "average precision")
    assert np.diff(x) @ y[1:] == pytest.approx(fa.metrics.average_precision(labels, scores))
    assert line(precision, "at the").ravel().tolist() == [outcome.recall, outcome.precision]

    x, y = line(fa.plot.cumulative_scores(labels, scores, ax=cumulative), "known anomalies")
    np.testing.assert_allclose(y, (scores[labels] <= x[:, None]).mean(axis=1), atol=1e-12)

    best = fa.metrics.best_threshold(labels, scores, review_cost=1, miss_cost=30)
    fa.plot.cost(labels, scores, review_cost=1, miss_cost=30, ax=cost)
    assert cost.lines[0].get_ydata().min() == best.cost
    assert line(cost, "cheapest").ravel().tolist() == [best.threshold, best.cost]


@pytest.mark.parametrize("shape", AWKWARD_SCORES)
def test_awkward_scores_are_drawn_within_finite_axes(shape):
    scores, labels = AWKWARD_SCORES[shape], np.arange(40) % 3 == 0
    axes = Figure().subplots(4)
    fa.plot.score_histogram(scores, dimension=2, threshold=1, ax=axes[0])
    fa.plot.score_sequence(scores, threshold=1, ax=axes[1])
    fa.plot.cumulative_scores(labels, scores, threshold=np.inf, ax=axes[2])
    fa.plot.cost(labels, scores, review_cost=1, miss_cost=5, ax=axes[3])
    render(axes[0].figure)
    assert np.isfinite([ax.axis() for ax in axes]).all()


def test_boxes_match_matplotlibs_own(rng, ax):
    values = rng.standard_t(3, size=(501, 2)) * [1, 50]
    fa.plot.box_plots(values, ax=ax)
    whiskers, medians = (lines.get_segments() for lines in ax.collections)
    for place, expected in enumerate(cbook.boxplot_stats(values)):
        box = ax.patches[place]
        assert (box.get_x(), box.get_width()) == pytest.approx((expected["q1"], expected["iqr"]))
        assert whiskers[place][:, 0].tolist() == [expected["whislo"], expected["whishi"]]
        assert medians[place][0, 0] == expected["med"]
        x, y = ax.lines[0].get_data()
        assert sorted(x[y == place]) == sorted(expected["fliers"])


def test_correlation_is_pairwise_as_in_pandas(rng, ax):
    values = rng.normal(size=(400, 4)) @ rng.normal(size=(4, 4))
    values[rng.random(values.shape) < 0.2] = np.nan
    frame = pd.DataFrame(values, columns=list("abcd")).assign(constant=0.1, empty=np.nan)
    drawn = fa.plot.correlation(frame + 1.7e9, ax=ax).images[0].get_array().filled(np.nan)
    np.testing.assert_allclose(drawn, frame.corr(), atol=1e-6)


def test_large_data_is_sampled_throughout_and_the_title_says_so(monkeypatch, ax):
    monkeypatch.setattr(columns, "SAMPLED_CELLS", 2000)
    fa.plot.box_plots(np.arange(500_000.0), ax=ax)
    assert "2,000 sampled rows" in ax.get_title("left")
    assert ax.patches[0].get_width() == pytest.approx(250_000, rel=0.1)


def test_awkward_columns_and_names_are_drawn_as_they_are():
    names = [r"$\frac{$", "_a$b$", "x\ny", "empty", "n" * 300, "offset"]
    values = [*AWKWARD_SCORES.values()]
    table = pa.table([*values[:3], np.full(40, np.nan), values[4], 1.7e9 + values[3]], names)
    grid = fa.plot.histograms(table, ax=Figure().subplots(2, 3))
    boxes, scaled, matrix = Figure().subplots(3)
    fa.plot.box_plots(table, ax=boxes)
    fa.plot.box_plots(table, scaled=True, ax=scaled)
    fa.plot.correlation(table, ax=matrix)
    render(grid[0].figure)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        boxes.figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f">{name}<" in svg.getvalue() for name in (*names[:2], r"x\ny"))
    assert grid[0].patches[0].get_data().values.max() == 40


@pytest.mark.parametrize("method", catalog.METHODS)
def test_the_boundary_separates_the_flagged_rows_for_every_method(rng, ax, method):
    points = np.r_[rng.normal(size=(300, 2)), [[9, 9], [np.nan, 0]]]
    table = pa.table({"id": np.arange(302), "$a": points[:, 0], "b$": points[:, 1]})
    detector = catalog.detector_class(method)(columns=["b$", "$a"], alpha=0.02).fit(table)
    fa.plot.boundary(detector, table, ax=ax)
    render(ax.figure)
    *_, contour, _, flagged = ax.collections
    expected = points[detector.anomaly_score(table) > detector.threshold_, ::-1]
    np.testing.assert_array_equal(flagged.get_offsets(), expected)
    assert list(contour.levels) == [detector.threshold_]


def test_the_boundary_of_hotelling_lies_at_its_threshold(rng, ax):
    values = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4))
    detector = fa.Hotelling(columns=[3, 1]).fit(values)
    x, y = fa.plot.boundary(detector, values, ax=ax).collections[1].get_paths()[0].vertices.T
    on_line = detector.anomaly_score(np.column_stack([y, y, x, x]))
    np.testing.assert_allclose(on_line, detector.threshold_, rtol=0.01)


def test_without_axes_a_figure_is_made_and_no_setting_changes(rng):
    pyplot.switch_backend("agg")
    before, values = matplotlib.rcParams.copy(), rng.normal(size=(50, 5))
    drawn = [
        fa.plot.score_histogram(values[:, 0]),
        fa.plot.box_plots(values),
        fa.plot.correlation(values),
        *fa.plot.histograms(values),
    ]
    figures = {ax.figure for ax in drawn}
    assert (len(drawn), len(figures)) == (8, 4)
    assert matplotlib.rcParams == before
    for figure in figures:
        pyplot.close(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fa.plot.score_histogram([np.nan]), "no score"),
        (lambda: fa.plot.score_histogram([1.0], dimension=-1), "dimension"),
        (lambda: fa.plot.score_sequence([1.0], threshold="chi2"), "threshold must be a number"),
        (lambda: fa.plot.roc([0, 1], [1, 2], threshold="chi2"), "threshold must be a number"),
        (lambda: fa.plot.roc([1, 1], [1, 2]), "both classes"),
        (lambda: fa.plot.histograms(np.ones((2, 101))), "up to 100 columns"),
        (lambda: fa.plot.histograms(np.ones((2, 2)), ax=Figure().subplots()), "as many axes"),
        (lambda: fa.plot.box_plots(np.ones((0, 2))), "no rows"),
        (lambda: fa.plot.boundary(fa.Hotelling(), np.ones((9, 2))), "not fitted"),
        (lambda: fa.plot.boundary(fa.Hotelling().fit(np.arange(9.0)), [1.0]), "two number columns"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(fa.FastanomError, match=message):
        call()


@pytest.mark.parametrize(("module", "absent"), [("plot", "matplotlib"), ("report", "jinja2")])
def test_a_missing_extra_says_what_to_install(module, absent):
    code = f"import sys; sys.modules[{absent!r}] = None; import fastanom.{module}"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in finished.stderr.splitlines()[-1]
