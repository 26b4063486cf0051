"""What seaborn leaves to us: a figure that grows to hold its labels, and plain-text log axes.

seaborn's own grids of panels register their figures with pyplot, and shrink the panels when the
labels are long. All lengths here are in inches.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from opebench.core.amounts import amount
from opebench.core.errors import InputError
from opebench.report.document import one_line
from opebench.report.style import DPI, FONT_SIZE, PALETTE, Chart, Looks, looks_of

LINE_HEIGHT, LETTER_WIDTH, MARGIN = 1.25 * FONT_SIZE / 72, 1 / 13, 0.08

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Panels:
    """A figure in the making, with a panel for each distinct value of the column ``panel``."""

    def __init__(self, data: pd.DataFrame, panel: str | None) -> None:
        if data.empty:
            raise InputError("there is nothing to draw: the table has no values")
        self.parts = list(data.groupby(panel, sort=False)) if panel else [("", data)]
        count = len(self.parts)
        self.columns = 2 if count == 4 else min(count, 3 if count < 13 else 4)
        self.rows = math.ceil(count / self.columns)
        self.figure = Chart(dpi=DPI)
        FigureCanvasAgg(self.figure)
        # Given no labels, seaborn would lay out every tick to decide whether to show its own.
        self.axes = [
            self.figure.add_subplot(self.rows, self.columns, k + 1, xlabel=" ", ylabel=" ")
            for k in range(count)
        ]

    def __iter__(self) -> Iterator[tuple[Axes, pd.DataFrame]]:
        return zip(self.axes, (rows for _, rows in self.parts), strict=True)

    def usual_size(self, methods: int = 1) -> tuple[float, float]:
        """Return a panel's size, which is larger if there are few panels or many methods."""
        crowded = methods > len(PALETTE)
        if len(self.axes) == 1:
            return (4.4, 3.4 if crowded else 2.8)
        return (3.1, 2.9) if crowded and len(self.axes) <= 4 else (2.5, 2.0)

    def finish(self, size: tuple[float, float], xlabel: str = "", ylabel: str = "") -> Chart:
        """Label the panels, and size the figure so that each has ``size`` inside its labels."""
        width, height = size
        for k, (ax, (title, _)) in enumerate(zip(self.axes, self.parts, strict=True)):
            lowest, leftmost = k + self.columns >= len(self.axes), k % self.columns == 0
            heading = ax.set_title(wrap(title, width), y=1)  # Given y, matplotlib seeks no place.
            if (excess := heading.get_window_extent().width / DPI / width) > 1.05:
                heading.set_text(wrap(title, width / excess))  # Its letters are wider than usual.
            ax.set_xlabel(wrap(xlabel, width) if lowest else "")
            ax.set_ylabel(wrap(ylabel, height) if leftmost else "")
        self.figure.set_size_inches(self.columns * width, self.rows * height)
        self.figure.subplots_adjust(0, 0, 1, 1, 0, 0)
        boxes = [(ax.get_tightbbox(bbox_extra_artists=ax.child_axes), ax.bbox) for ax in self.axes]
        overhangs = [np.subtract(outer.extents, inner.extents) for outer, inner in boxes if outer]
        self._place(size, np.abs(overhangs) / DPI + MARGIN)
        # The layout then follows if a user resizes the figure or adds a title.
        self.figure.set_layout_engine("constrained", h_pad=MARGIN, w_pad=MARGIN)
        return self.figure

    def add_legend(self, looks: Looks, **overrides: Any) -> None:
        """Put a legend below the panels. ``overrides`` replace line properties of every look."""
        labels = [wrap(name) for name in looks]
        handles = [Line2D([], [], **look.properties | overrides) for look in looks.values()]
        handle_length = 1 if overrides.get("linestyle") == "" else 3.5
        longest = max(len(line) for label in labels for line in label.split("\n"))
        room = self.columns * (self.usual_size(len(looks))[0] + 0.6)
        fitting = room // (0.9 * (longest + 2 * handle_length) * LETTER_WIDTH)
        across = max(1, fitting, min(len(looks) // 8, 3))
        columns = math.ceil(len(looks) / math.ceil(len(looks) / across))
        self.figure.legend(
            handles, labels, loc="outside lower center", ncols=columns, handlelength=handle_length
        )

    def _place(self, size: tuple[float, float], margins: np.ndarray) -> None:
        """Space the panels, given the margin that each needs: left, below, right and above."""
        (width, height), columns, rows = size, self.columns, self.rows
        left, bottom, right, top = margins.T
        between_columns = np.delete(left, np.s_[::columns]).max(initial=0) + right.max()
        between_rows = top[columns:].max(initial=0) + bottom[:-columns].max(initial=0)
        left, bottom, right, top = left.max(), bottom.max(), right.max(), top[:columns].max()
        beside = left + right + (columns - 1) * between_columns
        for legend in self.figure.legends:
            box = legend.get_window_extent()
            width = max(width, (box.width / DPI + 2 * MARGIN - beside) / columns)
            bottom += box.height / DPI + MARGIN
        across = columns * width + beside
        down = rows * height + (rows - 1) * between_rows + bottom + top
        self.figure.set_size_inches(across, down)
        edges = (left / across, bottom / down, 1 - right / across, 1 - top / down)
        self.figure.subplots_adjust(*edges, between_columns / width, between_rows / height)


def looks_for(names: pd.Series[Any], given: Looks | None) -> Looks:
    """Return the looks of the names that occur, in the order in which they first do."""
    looks = given or looks_of(names)
    return {name: looks[name] for name in names.unique()}


def wrap(text: object, width: float = 2.5) -> str:
    """Break text into lines: after a space, colon or slash, else after a sign, else anywhere."""
    most = max(1, int(width / LETTER_WIDTH))
    line, half_full = f".{{1,{most}}}", f".{{{most // 3 + 1},{most}}}"
    pattern = f"{line}$|{half_full}(?: |(?<=[:/]))|{half_full}(?<=[-_=])|{line}"
    lines = re.findall(pattern, one_line(str(text)))
    return "\n".join(each.rstrip() for each in lines)


def height_of(label: str) -> float:
    return LINE_HEIGHT * (label.count("\n") + 1)


def fit_axis(axis: Axis, values: Iterable[Any], log: bool) -> None:
    """Fit an axis to the values, with few enough ticks that their labels stay apart."""
    shown = np.array(list(values), float)
    shown = shown[np.isfinite(shown) & ((shown > 0) | (not log))]
    if not len(shown):
        axis.set_ticks([])
        return
    low, high = (np.log10(end) if log else end for end in (shown.min(), shown.max()))
    flat = high - low <= 1e-6 * (1 if log else abs(high))
    margin = (0.3 if log else 0.1 * abs(high) or 1) if flat else 0.06 * (high - low)
    low, high, name = low - margin, high + margin, "x" if axis is axis.axes.xaxis else "y"
    if log:
        axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (10**low, 10**high)})
        set_log_ticks(axis, most=4 if name == "x" else 6)
    else:
        axis.axes.set(**{f"{name}lim": (low, high)})
        decimals = max(0, 1 - math.floor(math.log10(high - low)))
        digits = max(len(f"{end:,.{decimals}f}") for end in (low, high))
        bins = min(7, max(2, 36 // (digits + 1))) if name == "x" else 7
        axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10]))
        if digits < 14:  # matplotlib would write large and small amounts with an exponent
            axis.set_major_formatter(
                lambda x, _: amount(round(x, decimals + 1), 12).replace("-", "−")
            )


def set_log_ticks(axis: Axis, most: int) -> None:
    """Label a log axis in plain text. matplotlib's labels are formulas, and the theme has none."""
    low, high = axis.get_view_interval()

    def ticks_of(locator: Any) -> list[float]:
        return [x for x in locator.tick_values(low, high) if low <= x <= high]

    choices = [ticks_of(LogLocator(subs=subs, numticks=999)) for subs in ((1, 2, 5), (1, 3), (1,))]
    ticks = next((each for each in choices if len(each) <= most), choices[-1])
    if len(ticks) < 2:
        ticks = ticks_of(MaxNLocator(3, steps=[1, 2, 5, 10]))
    ticks = ticks[:: math.ceil(len(ticks) / most)]
    plain = all(0.005 < x < 1e5 for x in ticks)
    axis.set_ticks(ticks, [f"{x:g}" if plain else _scientific(x) for x in ticks])
    axis.set_ticks([], minor=True)


def _scientific(value: float) -> str:
    digits, power = f"{value:.5e}".split("e")
    return f"{float(digits):g}×10{str(int(power)).translate(_SUPERSCRIPTS)}".removeprefix("1×")


def lift_zeros(values: Any) -> np.ndarray:
    """For a log axis, move zeros and rounding errors to a tenth of the lowest other value."""
    values = np.asarray(values, float)
    positive = values[np.isfinite(values) & (values > 0)]
    if not len(positive):
        return np.where(values == 0, np.finfo(float).eps, np.nan)
    real = positive[positive > 1e-12 * np.median(positive)]
    return np.where(np.isfinite(values), np.maximum(values, real.min() / 10), np.nan)
