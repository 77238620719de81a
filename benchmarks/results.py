"""Timings as ratios, and the tables and chart that show them."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.machine import Speeds
from benchmarks.table import NAIVE, OURS, SKLEARN, Job, Work

DOCS = Path(__file__).parents[1] / "docs"
HEADER = ["Job", "fastanom", "Naive loop", "scikit-learn", "Fastest peer", "Of limit"]


class Result(NamedTuple):
    job: Job
    timings: dict[str, Any]  # rival: seconds, megabytes and work

    @property
    def fastest_peer(self) -> str | None:
        peers = [rival for rival in self.timings if rival not in (OURS, NAIVE)]
        return min(peers, key=lambda rival: self.timings[rival]["seconds"], default=None)

    def speedup(self, rival: str | None) -> float | None:
        timing = self.timings.get(rival)
        return timing and timing["seconds"] / self.timings[OURS]["seconds"]

    def cells(self, speeds: Speeds) -> list[str]:
        ours, peer = self.timings[OURS], self.fastest_peer
        limit = ours["work"] and speeds.limit(Work(*ours["work"]))
        return [
            self.job.name,
            _cost(ours),
            times(self.speedup(NAIVE)),
            times(self.speedup(SKLEARN)),
            f"{times(self.speedup(peer))} {peer} ({_cost(self.timings[peer])})" if peer else "",
            percent(limit / ours["seconds"]) if limit else "",
        ]

    def headline(self) -> list[str]:
        peer = self.fastest_peer or OURS
        ours, theirs = _cost(self.timings[OURS]), _cost(self.timings[peer])
        return [self.job.name, ours, f"{peer}: {theirs}", times(self.speedup(peer))]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def filled_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table without the columns that are empty in every row."""
    used = [any(column) for column in zip(*rows, strict=True)]
    return markdown([*compress(header, used)], ([*compress(row, used)] for row in rows))


def write_section(name: str, text: str, page: Path = DOCS / "benchmarks.md") -> None:
    """Replace what stands between the page's two markers of this name."""
    section = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(section.sub(lambda _: f"{text}\n", page.read_text(), count=1))


def draw_chart(results: Sequence[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [r for r in results if r.fastest_peer and not r.job.brief][::-1]
    if not shown:
        return
    ratios = [result.speedup(result.fastest_peer) for result in shown]
    figure = Figure(figsize=(9, 0.8 + 0.22 * len(shown)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b6cb0" if ratio >= 1 else "#c53030" for ratio in ratios]
    bars = axes.barh([r.job.name for r in shown], [r - 1 for r in ratios], left=1, color=colours)
    axes.bar_label(bars, [times(ratio) for ratio in ratios], padding=3, fontsize=8)
    axes.set(xscale="log", xlabel="Speed-up over the fastest peer")
    axes.set(xlim=(min(0.9, 0.5 * min(ratios)), 2 * max(ratios)), ylim=(-1, len(shown)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return (
        f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×" if ratio >= 2.05 else f"{ratio:.2f}×"
    )


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _cost(timing: dict[str, Any]) -> str:
    memory = f", {timing['megabytes']:,.0f} MB" if timing["megabytes"] else ""
    return duration(timing["seconds"]) + memory
