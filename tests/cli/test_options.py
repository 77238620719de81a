"""Parsing and laying out, apart from any job."""

from pathlib import Path
from typing import Annotated

import pytest

from fastanom.cli.options import Argument, Option, parse
from fastanom.cli.terminal import progress_bar, show_table
from fastanom.progress import report


def example(
    inputs: Annotated[list[str], Argument(metavar="INPUT", help="Files.")],
    output: Annotated[Path | None, Option("--output", "-o", help="A file.")] = None,
    limit: Annotated[float, Option(help="By default 1%.")] = 0.01,
    keep: Annotated[list[str] | None, Option(help="Names.")] = None,
    as_json: Annotated[bool, Option("--json", help="A switch.")] = False,
):
    """An example."""


DEFAULTS = {"inputs": ["a"], "output": None, "limit": 0.01, "keep": None, "as_json": False}


@pytest.mark.parametrize(
    ("words", "changed"),
    [
        (["a"], {}),
        (
            ["a", "-o", "x", "b", "--json"],
            {"inputs": ["a", "b"], "output": Path("x"), "as_json": 1},
        ),
        (["-ox", "a", "--limit=2"], {"output": Path("x"), "limit": 2.0}),
        (["a", "--limit", "-1e3"], {"limit": -1000.0}),
        (["a", "--keep", "-x", "--keep", "", "--keep", "p=q r"], {"keep": ["-x", "", "p=q r"]}),
        (["-", "--", "--json"], {"inputs": ["-", "--json"]}),
    ],
)
def test_words_become_arguments(words, changed):
    assert parse("example", example, words) == DEFAULTS | changed


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("scor", "Did you mean 'score'"),
        ("digits nothing", "Choose from 'features'"),
        ("score", "required: INPUT"),
        ("fit a", "required: --output"),
        ("score a --metod x", "Did you mean '--method'"),
        ("score a --jobs two", "--jobs: invalid int value: 'two'"),
        ("score a --jobs", "--jobs: expected one argument"),
        ("warmup \x1b[2J", "\\x1b[2J"),
    ],
)
def test_a_wrong_command_line_gives_one_message_and_status_2(cli, words, cause):
    result = cli(*words.split(), status=2)
    assert cause in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_help_is_shown_when_asked_for_or_when_there_is_no_command(cli):
    assert "[default: 100]" in cli("digits", "train", "-h").stdout
    assert cli("--help").stdout == cli(status=2).stderr


def test_a_table_aligns_wide_letters_and_folds_long_text(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    show_table(["name", "count"], [["金額", "1"], ["a name that is too long", "22"]], left=[0])
    assert capsys.readouterr().out.splitlines() == [
        "name           count",
        "--------------------",
        "金額               1",
        "a name that       22",
        "is too long",
    ]


def test_progress_is_drawn_on_a_terminal_and_then_erased(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr("time.monotonic", iter(range(100)).__next__)
    with progress_bar():
        report("Scoring", 1, 2)
        report("Reading", 1234, None)
    drawn = capsys.readouterr().err.replace("\x1b[K", "").split("\r")
    assert drawn == ["", f"Scoring [{'#' * 15:30}] 50%", "Reading 1,234", ""]
