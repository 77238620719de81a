import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.catalog import METHODS
from tests.processes import finish, start


@pytest.fixture(autouse=True)
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pa.table({"id": np.arange(900), "a": rng.normal(size=900), "b,c": rng.normal(size=900)})
    pq.write_table(table, "in.parquet")
    return table


def test_the_headline_command(cli, real_data):
    options = (
        "--method hotelling --exclude Time,Amount --label Class --alpha 0.002 -o scores.parquet"
    )
    printed = cli("score", real_data / "creditcard.parquet", *options.split()).stdout
    assert "ROC AUC 0.9525" in printed
    assert max(map(len, printed.splitlines())) <= 80
    assert pq.read_metadata("scores.parquet").num_rows == 284_807


@pytest.mark.parametrize("method", METHODS)
def test_fit_then_score_with_every_method(cli, table, method):
    fitted = cli("fit", "in.parquet", "-o", "m.model", "--method", method, "--exclude", "id")
    assert method in fitted.stdout
    result = cli("score", "in.parquet", "--model", "m.model", "-o", "out.parquet", "--json")
    summary, expected = json.loads(result.stdout), fa.load("m.model").detect(table)
    assert (summary["method"], summary["columns"], result.stderr) == (method, ["a", "b,c"], "")
    assert pq.read_table("out.parquet", columns=["score", "is_anomaly"]) == expected
    assert "finding" in cli("score", "in.parquet", "--method", method, "--explain", 1).stdout


def test_options_reach_the_detector(cli):
    options = "--param trim=0.1 --param random-state=4 --alpha 0.05 --threshold chi2 --columns b,c"
    options += " --method robust-hotelling"
    cli("score", "in.parquet", *options.split(), "--save-model", "m.model")
    expected = fa.RobustHotelling(
        0.1, columns=["b,c"], alpha=0.05, threshold="chi2", random_state=4
    )
    assert fa.load("m.model").get_params() == expected.get_params()
    summary = json.loads(
        cli("score", "in.parquet", "--model", "m.model", "--threshold", 2, "--json").stdout
    )
    assert (summary["threshold"], summary["rule"], summary["alpha"]) == (2, "fixed", None)


def test_a_stream_goes_on_from_its_saved_model(cli, table):
    pq.write_table(table[:500], "first.parquet")
    pq.write_table(table[500:], "second.parquet")
    options = "--method random-cut-forest --param shingle_size=4 --columns a --stream --explain 1"
    cli("score", "first.parquet", *options.split(), "--save-model", "m", "-o", "1.parquet")
    cli("score", "second.parquet", "--model", "m", "--stream", "-o", "2.parquet")
    scores = pq.read_table(["1.parquet", "2.parquet"])["score"]
    assert_array_equal(scores, fa.RandomCutForest(shingle_size=4, columns=["a"]).stream(table))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score absent.parquet", "absent.parquet"),
        ("score in.parquet --method hoteling", "Did you mean 'hotelling'"),
        ("score in.parquet --param cleen=1", "Did you mean 'clean'"),
        ("score in.parquet --param trim", "NAME=VALUE"),
        ("score in.parquet --method robust-hotelling --param trim=much", "trim must be a number"),
        ("score in.parquet --param clean={[]}", "clean must be"),
        ("score in.parquet --alpha 5", "alpha must be a number above 0 and below 1"),
        ("score in.parquet --alpha 0.0001", "smallest alpha"),
        ("score in.parquet --threshold exact", "rule 'exact'"),
        ("score in.parquet -o out.doc", "End it in .parquet"),
        ("score in.parquet -o absent/out.csv", "does not exist"),
        ("score in.parquet --model in.parquet", "not a fastanom model"),
        ("score in.parquet --model m --columns a", "--columns belongs to fitting"),
        ("score in.parquet --save-model out.csv -o out.csv", "both the model and the output"),
        ("fit in.parquet -o in.parquet", "also an input"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(cli, arguments, cause):
    result = cli(*arguments.split(), status=2)
    assert cause in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_names_and_values_cannot_inject_markup(cli, table):
    hostile = table.rename_columns(["id", "[bold]a[/oops]", "\x1b[2Jb:smile:"])
    pq.write_table(hostile.append_column("note", [["\x1b]0;x\x07[red]"] * 900]), "in.parquet")
    printed = cli("score", "in.parquet", "--keep", "note", "--explain", 2).stdout
    assert "\x1b" not in printed
    assert all(text in printed for text in ("[bold]a[/oops]", "\\x1b[2Jb:smile:", "[red]"))
    assert "\x1b" not in cli("score", "in.parquet", "--keep", "nope", status=2).stderr


def test_a_kept_amount_is_shown_with_its_digits(cli, table):
    pq.write_table(table.append_column("amount", [[123456789.25] * 900]), "in.parquet")
    assert "123456789.25" in cli("score", "in.parquet", "--keep", "amount").stdout


def test_the_summary_shows_the_kept_columns_of_each_example(cli, table):
    for name in "xyz":
        table = table.append_column(name, [np.arange(900) % 2])
    pq.write_table(table, "in.parquet")
    printed = cli("score", "in.parquet", "--keep", "id,x,y", "--label", "z").stdout
    assert re.search(r" (\d+) [^[]+\[id \1, x (.), y \2, z \2\]", " ".join(printed.split()))


def test_a_name_that_the_terminal_cannot_encode_is_escaped(table, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    pq.write_table(table.rename_columns(["id", "größe", "b"]), "in.parquet")
    printed, _ = finish(start("-m", "fastanom", "score", "in.parquet"))
    assert "gr\\xf6\\xdfe" in printed


@pytest.mark.parametrize("group", [[], ["digits"]])
def test_the_list_of_commands_cuts_no_sentence_short(group, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    printed, _ = finish(start("-m", "fastanom", *group, "--help"))
    assert "..." not in printed.partition("Commands:")[2]
    assert "Commands:" in printed
