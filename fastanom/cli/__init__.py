"""The command line. Its modules import NumPy and Arrow only inside a command."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from fastanom.cli.digits import DIGITS
from fastanom.cli.evaluate import evaluate
from fastanom.cli.options import Group, describe_group, parse
from fastanom.cli.profile import profile
from fastanom.cli.score import fit, score
from fastanom.cli.terminal import show, show_error
from fastanom.cli.warmup import warmup
from fastanom.errors import FastanomError, unknown

_FASTANOM = Group(
    "Score the rows of Parquet, Arrow and CSV files for anomalies.",
    {
        "score": score,
        "fit": fit,
        "evaluate": evaluate,
        "profile": profile,
        "warmup": warmup,
        "digits": DIGITS,
    },
)


def main() -> None:
    # These settings suit a process that is ours alone, so the library leaves them be.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on our cores.
    gc.set_threshold(2_000_000)  # Imports make many objects and no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(run(sys.argv[1:]))
    finally:
        gc.freeze()  # Spares the collection at exit.


def run(arguments: Sequence[str]) -> int | str | None:
    """Run a command line in this process, and return its exit status."""
    try:
        _dispatch("fastanom", _FASTANOM, arguments)
    except FastanomError as error:
        show_error(str(error))
        return 2
    except MemoryError:
        show_error("Out of memory. Use fewer threads (--jobs) or columns, or add memory.")
        return 2
    except KeyboardInterrupt:
        return 130
    except SystemExit as stop:
        return stop.code
    return 0


def _dispatch(name: str, chosen: Any, arguments: Sequence[str]) -> None:
    if not isinstance(chosen, Group):
        chosen(**parse(name, chosen, arguments))
    elif not arguments:
        print(describe_group(name, chosen), file=sys.stderr)
        raise SystemExit(2)
    elif (word := arguments[0]) in chosen.commands:
        _dispatch(f"{name} {word}", chosen.commands[word], arguments[1:])
    elif word in ("-h", "--help"):
        for line in describe_group(name, chosen).splitlines():
            show(line)
    else:
        raise unknown("command", word, chosen.commands)
