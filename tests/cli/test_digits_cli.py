import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure

import fastanom as fa
from tests.digits.test_made_up import unrepeating

AMOUNTS = [5.0, 0.29, 77.8, -19.99, 1234567.5, None, 0.0, 1200.0, 0.58]
PLAIN = ["5", "0.29", "77.8", "-19.99", "1234567.5", "", "0", "1200.0", "0.58"]
GERMAN = ["5,00", "0,29", "77,80", "−19,99", "1.234.567,50", "NA", "0,00", "1.200,00", "0,58"]
GROUPED = [*PLAIN[:4], '"1,234,567.5"', "n/a", "0", '"1,200"', "5.8e-1"]


def csv_text(cells, separator=",", end="\n"):
    lines = [("vendor", "amount"), *((f"v{row % 2}", cell) for row, cell in enumerate(cells))]
    return "".join(separator.join(line) + end for line in lines)


@pytest.fixture
def payments(tmp_path):
    vendors = [f"v{row % 2}" for row in range(len(AMOUNTS))]
    pq.write_table(pa.table({"vendor": vendors, "amount": AMOUNTS}), tmp_path / "clean.parquet")
    return tmp_path / "clean.parquet"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", csv_text(PLAIN).encode()),
        ("german.csv", csv_text(GERMAN, ";").encode()),
        ("grouped.csv", csv_text(GROUPED).encode()),
        ("tabs.tsv", csv_text(PLAIN, "\t").encode()),
        ("windows.csv", csv_text(PLAIN, end="\r\n\r\n").encode("utf-8-sig")),
        ("titled.csv", f"Payments\n\n{csv_text([f' {cell} ' for cell in PLAIN])}".encode()),
        ("packed.csv.gz", gzip.compress(csv_text(PLAIN).encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_csv_gives_the_clean_files_result(name, content, payments, cli, tmp_path):
    (tmp_path / name).write_bytes(content)
    for test in ("first", "first-two", "last-two"):
        options = ("--column", "amount", "--by", "vendor", "--test", test, "--json")
        ours, clean = (cli("digits", "benford", f, *options) for f in (tmp_path / name, payments))
        assert json.loads(ours.stdout) == json.loads(clean.stdout)
        assert json.loads(ours.stdout)["count"] == 7


def test_a_late_float_pads_the_integers_before_it(cli, tmp_path):
    (tmp_path / "late.csv").write_text("n\n" + "5\n" * 1_100_000 + "2.5\n")
    found = cli("digits", "benford", tmp_path / "late.csv", "--test", "first-two", "--json")
    assert json.loads(found.stdout)["observed"][50 - 10] == 1_100_000


def test_benford_prints_draws_and_writes(payments, cli, tmp_path):
    chart, table = tmp_path / "chart.png", tmp_path / "table.parquet"
    common = ("digits", "benford", payments, "--column", "amount", "-o", table)
    text = cli(*common, "--plot", chart).stdout
    assert "too few" in text
    assert "1 zero, 1 missing" in text
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert pq.read_table(table)["observed"].to_pylist() == [3, 1, 0, 0, 2, 0, 1, 0, 0]
    assert "v1" in cli(*common, "--by", "vendor", "--test", "last-two").stdout
    assert sorted(pq.read_table(table)["count"].to_pylist()) == [3, 4]


def test_features_from_file_to_file(cli, tmp_path):
    source, output = tmp_path / "in.csv", tmp_path / "out.parquet"
    source.write_text("length,pin\na,007\nb,\nc,12345678901234567890123\n")
    cli("digits", "features", source, "--column", "pin", "--keep", "length,pin", "-o", output)
    written, pins = pq.read_table(output), ["007", None, "12345678901234567890123"]
    assert written.select([0, 1]).to_pydict() == {"input_length": list("abc"), "pin": pins}
    assert written.to_pylist()[0].items() > fa.digits.features(pins).to_pylist()[0].items()
    assert written["length"].to_pylist() == [3, None, 23]


def test_a_file_without_rows(cli, tmp_path):
    source, output = tmp_path / "in.parquet", tmp_path / "out.parquet"
    pq.write_table(pa.table({"n": [1], "id": ["a"]}).slice(0, 0), source)
    cli("digits", "features", source, "--column", "n", "--keep", "id", "-o", output)
    assert pq.read_table(output).column_names == ["id", *fa.digits.features([]).column_names]
    assert "too few" in cli("digits", "benford", source, "--by", "id", "-o", output).stdout


def test_a_stray_word_leaves_the_earlier_output(cli, tmp_path):
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("n\n12\nNA\n1x\n34\n")
    output.write_text("earlier")
    error = cli("digits", "features", source, "-o", output, status=2).stderr
    assert "row 2 (from 0), '1x'" in error
    assert output.read_text() == "earlier"


def test_train_then_classify(cli, rng, tmp_path):
    people, new, model = tmp_path / "people.parquet", tmp_path / "new.csv", tmp_path / "model"
    pq.write_table(pa.table({"n": unrepeating(rng, 300), "who": np.arange(300) // 10}), people)
    options = ("digits", "train", people, "--group", "who", "--trees", 10)
    text = cli(*options, "-o", model, "--plot", tmp_path / "chart.svg").stdout
    found = json.loads(cli(*options, "--json").stdout)
    assert np.sum(found["confusion"]) == found["held_out_rows"] == 120
    for word in ("Accuracy", "Precision", "Recall", "F1", "called human", "near_repeats"):
        assert word in text
    assert f"{found['accuracy']:.3f}" in text

    new.write_text("id,n\n1,31745926\n2,33747726\n3,\n4,00000000\n")
    options = ("digits", "classify", new, "--column", "n", "--model", model)
    assert "Unfamiliar" in cli(*options, "--keep", "id", "-o", tmp_path / "out.parquet").stdout
    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert list(written)[:3] == ["n", "id", "predicted"]
    assert written["predicted"] == ["human", "computer", None, "computer"]
    counts = {"rows": 4, "predicted": {"computer": 2, "human": 1}, "unfamiliar": 1}
    assert json.loads(cli(*options, "--json").stdout) == counts
    assert "would be lost" in cli(*options, "-o", model, status=2).stderr


@pytest.mark.parametrize("name", ["features", "benford", "train"])
def test_no_command_replaces_its_input(name, payments, cli):
    arguments = ("digits", name, payments, "--column", "amount", "-o", payments)
    assert "would be lost" in cli(*arguments, status=2).stderr


def test_a_chart_needs_a_known_ending(payments, cli, tmp_path):
    arguments = ("digits", "benford", payments, "--column", "amount", "--plot", tmp_path / "a.txt")
    assert ".png" in cli(*arguments, status=2).stderr


def test_the_charts_show_the_figures(rng):
    result = fa.digits.benford(rng.integers(1, 400, 1000))
    ax = fa.plot.benford(result, ax=Figure().add_subplot())
    heights = {round(bar.get_center()[0]): bar.get_height() for bar in ax.patches}
    assert [heights[digit] for digit in range(1, 10)] == pytest.approx(result.observed / 1000)
    assert ax.lines[0].get_ydata() == pytest.approx(result.expected / 1000)

    training = fa.digits.train(unrepeating(rng, 100), n_estimators=5)
    ax = fa.plot.importances(training.model, 3, ax=Figure().add_subplot())
    drawn = zip(ax.get_yticklabels(), ax.patches, strict=True)
    top = list(training.importances.items())[:3]
    assert [(label.get_text(), bar.get_width()) for label, bar in drawn] == top[::-1]
