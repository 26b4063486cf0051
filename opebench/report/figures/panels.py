"""Panels, scales and legends. A figure grows to hold its words, so that none is cut or covered."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, NullLocator

from opebench.report.document import one_line
from opebench.report.style import DPI, FONT_SIZE, INK, Chart, Looks

LINE = 1.25 * FONT_SIZE / 72
"""The height of a line of text. Like every length here, it is in inches."""

NAME_WIDTH = 2.4
NARROWEST = 2.3
"""Of any panel."""

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def width_of(text: str, size: float = FONT_SIZE - 1) -> float:
    """That of the longest line, a little generously."""
    return max(sum(map(_advance, line)) for line in text.split("\n")) * size / 72


@lru_cache(maxsize=4096)
def _advance(char: str) -> float:
    def measure(text: str) -> float:
        font = FontProperties(size=100)
        return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])

    return 1.03 * (measure(f"|{char}|") - measure("||")) / 100


def wrap(text: object, width: float = NAME_WIDTH, size: float = FONT_SIZE - 1) -> str:
    """Break text into lines: at spaces and colons, or else after a sign, or else anywhere."""

    def pieces(words: str, patterns: Sequence[str]) -> Iterator[str]:
        for piece in re.split(patterns[0], words):
            fits = len(patterns) == 1 or width_of(piece.rstrip(), size) <= width
            yield from [piece] if fits else pieces(piece, patterns[1:])

    lines = [""]
    for piece in pieces(one_line(str(text)), ["(?<=[ :/])", "(?<=[-_=])", ""]):
        if lines[-1] and width_of(lines[-1] + piece.rstrip(), size) > width:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def height_of(text: str) -> float:
    return LINE * (text.count("\n") + 1) if text else 0


def panels(
    titles: Sequence[str],
    size: tuple[float, float],
    *,
    xlabel: str = "",
    ylabel: str = "",
    legend: Looks | None = None,
    key: Literal["line", "marker", "both"] = "both",
    names: float = 0,
    foot: float = 0,
) -> tuple[Chart, list[Axes]]:
    """A figure with a panel of about ``size`` for each title, and any legend below.

    Args:
        key: What the legend shows of each look.
        names: The width of names that stand once, to the left of each row of panels.
        foot: The height of any tall labels under each panel.
    """
    count, (width, height) = len(titles), size
    columns = 2 if count == 4 else min(count, 3 if count < 13 else 4)
    rows = math.ceil(count / columns)
    labels = [wrap(name) for name in legend or ()]
    entry = max(map(width_of, labels), default=0) + (0.5 if key == "marker" else 0.75)
    beside = 0.25 if names else 0.65
    total = max(names + columns * (width + beside) + 0.3, entry * min(len(labels) // 8, 3) + 0.2)
    across = max(1, min(len(labels), int((total - 0.1) / entry)))
    down = math.ceil(len(labels) / across)
    tallest = sorted((height_of(label) + 0.04 for label in labels), reverse=True)[:down]
    titles = [wrap(title, width, FONT_SIZE) for title in titles]
    xlabel, ylabel = wrap(xlabel, width, FONT_SIZE), wrap(ylabel, height, FONT_SIZE)
    each = height + max(map(height_of, titles)) + foot + 0.4 + height_of(xlabel)
    figure = Chart((total, rows * each + sum(tallest) + 0.15), DPI, layout="constrained")
    grid, axes = figure.add_gridspec(rows, columns), []
    for k, title in enumerate(titles):
        axes.append(ax := figure.add_subplot(grid[divmod(k, columns)]))
        ax.set_title(title, y=1)  # a given height spares a search for a free one at every draw
        ax.set_xlabel(xlabel if k + columns >= count else "")
        ax.set_ylabel(ylabel if k % columns == 0 else "")
    if legend:
        handles = [
            Line2D(
                [],
                [],
                color=look.color,
                marker="" if key == "line" else look.marker,
                markeredgecolor=INK,
                linestyle="" if key == "marker" else look.linestyle,
            )
            for look in legend.values()
        ]
        made = figure.legend(
            handles,
            ["name"] * len(handles),  # matplotlib would drop a name that starts with _
            loc="outside lower center",
            ncols=math.ceil(len(labels) / down),
            handlelength=1 if key == "marker" else 3.5,
            columnspacing=1.5,
        )
        for text, label in zip(made.get_texts(), labels, strict=True):
            text.set_text(label)
    return figure, axes


def scale(ax: Axes, which: Literal["x", "y"], values: Iterable[Any], log: bool) -> None:
    """Fit an axis to the values, with few enough ticks that their labels stay apart."""
    axis = ax.xaxis if which == "x" else ax.yaxis
    found = np.array(list(values), float)
    found = found[np.isfinite(found) & ((found > 0) | (not log))]
    if not len(found):
        axis.set_ticks([])
        return
    low, high = (np.log10(end) if log else end for end in (found.min(), found.max()))
    flat = high - low <= 1e-6 * (1 if log else abs(high))
    margin = (0.3 if log else 0.1 * abs(high) or 1) if flat else 0.06 * (high - low)
    low, high = low - margin, high + margin
    if log:
        ax.set(**{f"{which}scale": "log", f"{which}lim": (10**low, 10**high)})
        log_ticks(axis, 10**low, 10**high, most=4 if which == "x" else 6)
    else:
        ax.set(**{f"{which}lim": (low, high)})
        axis.set_major_locator(_locator(low, high, across=which == "x"))


def _locator(low: float, high: float, across: bool) -> MaxNLocator:
    """Side by side, the longer the numbers, the fewer fit."""
    for bins in range(7, 1, -1):
        locator = MaxNLocator(bins, steps=[1, 2, 5, 10])
        ticks = np.asarray(locator.tick_values(low, high))
        widest = max(width_of(f"{x:.10g}") for x in ticks.round(12))
        if not across or (ticks[1] - ticks[0]) / (high - low) * NARROWEST > widest + 0.1:
            break
    return locator


def log_ticks(axis: Axis, low: float, high: float, most: int) -> None:
    """Label in plain text, since matplotlib's own labels are formulas, and the theme reads none."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1, 2, 5), (1, 3), (1,)):
        ticks = [
            x for power in powers for step in steps if low <= (x := step * 10.0**power) <= high
        ]
        if len(ticks) <= most:
            break
    if len(ticks) < 2:
        round_ones = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = [x for x in round_ones if low <= x <= high]
    ticks = ticks[:: math.ceil(len(ticks) / most) or 1]
    plain = all(0.005 < x < 1e5 for x in ticks)
    axis.set_ticks(ticks, [f"{x:g}" if plain else _scientific(x) for x in ticks])
    axis.set_minor_locator(NullLocator())


def _scientific(value: float) -> str:
    digits, power = f"{value:.5e}".split("e")
    return f"{float(digits):g}×10{str(int(power)).translate(_RAISED)}".removeprefix("1×")


def level_ticks(ax: Axes, levels: Sequence[float], width: float) -> None:
    """Label the x axis at the levels of a sweep, but for those that would touch the one before."""
    to_share = ax.transScale + ax.transLimits
    kept, edge = {}, -math.inf
    for level in sorted(levels):
        label = f"{level:,.0f}" if 1e3 <= abs(level) < 1e9 else f"{level:.4g}"
        place, half = to_share.transform((level, 1))[0] * width, width_of(label) / 2 + 0.05
        if place - half >= edge:
            kept[level], edge = label, place + half
    ax.set_xticks(list(kept), list(kept.values()))


def floored(values: Any) -> np.ndarray:
    """For a log axis: 0, and rounding errors far below the rest, go just under the lowest other."""
    values = np.asarray(values, float)
    positive = values[np.isfinite(values) & (values > 0)]
    if not len(positive):
        return np.where(values == 0, np.finfo(float).eps, np.nan)
    real = positive[positive > 1e-12 * np.median(positive)]
    return np.where(np.isfinite(values), np.maximum(values, real.min() / 10), np.nan)
