"""The command line. Its modules import NumPy, Arrow and Numba only inside a command."""

import gc
import io
import os
import sys

import typer

from fastanom.cli.digits import app as digits_app
from fastanom.cli.evaluate import evaluate
from fastanom.cli.profile import profile
from fastanom.cli.score import fit, score
from fastanom.cli.warmup import warmup

app = typer.Typer(
    help="Score the rows of Parquet, Arrow and CSV files for anomalies.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)
for function in (score, fit, evaluate, profile, warmup):
    app.command()(function)
app.add_typer(digits_app, name="digits")


def main() -> None:
    # These settings suit a process that is ours alone, so the library leaves them be.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on our cores.
    gc.set_threshold(2_000_000)  # Imports make many objects and no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="fastanom")
    finally:
        gc.freeze()  # Spares the collection at exit.
