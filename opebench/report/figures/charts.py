"""Figures from tidy tables: a DataFrame goes in, and a matplotlib Figure comes out.

Arguments such as ``name``, ``value`` and ``panel`` are columns. Each distinct ``panel`` gets one,
with that title. Names and panels come in the order of the rows. ``looks`` gives each name its
colour, marker and dashes, and is by default `looks_of` the names in the table.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection

from opebench.report.figures import panels as canvas
from opebench.report.figures.panels import floored, height_of, panels, scale, width_of, wrap
from opebench.report.figures.tidy import by_panel, in_view, looks_in, marks, panel_size, ranges
from opebench.report.style import GREY, Chart, Looks, theme

MARKED_POINTS = 12
"""A longer line has a marker at only some of its points."""


class Reference(NamedTuple):
    """A line across a panel of `dots`, with a band around it."""

    value: float
    lower: float = np.nan
    upper: float = np.nan


@theme()
def dots(
    data: pd.DataFrame,
    *,
    name: str,
    value: str,
    error: str | tuple[str, str] | None = None,
    panel: str | None = None,
    label: str = "",
    log: bool = False,
    absent: str | None = None,
    references: dict[str, Reference] | None = None,
    looks: Looks | None = None,
) -> Chart:
    """A row for each name, with a dot and an error bar.

    Args:
        error: A column of half-widths, or the columns of both ends.
        absent: A column of words, such as "failed", to stand where there is no value.
        references: By panel, or under "" if there are none.
    """
    parts, looks = by_panel(data, panel), looks_in(data[name], looks)
    labels = [wrap(each) for each in looks]
    heights = np.array([height_of(each) + 0.05 for each in labels])
    places = dict(zip(looks, heights.cumsum() - heights / 2, strict=True))
    size = (3.6 if len(parts) == 1 else canvas.NARROWEST, max(heights.sum(), 0.7))
    figure, axes = panels(list(parts), size, xlabel=label, names=max(map(width_of, labels)) + 0.1)
    for ax, (title, part) in zip(axes, parts.items(), strict=True):
        x, lower, upper = ranges(part, value, error, log)
        y, own = [places[each] for each in part[name]], [looks[each] for each in part[name]]
        reference = (references or {}).get(title, Reference(np.nan))
        ax.hlines(y, lower, upper, colors=[look.color for look in own], linewidth=1.6)
        words = [""] * len(part) if absent is None else part[absent]
        for at, height, look, word in zip(x, y, own, words, strict=True):
            if np.isfinite(at):
                ax.plot(at, height, **marks(look))
            elif isinstance(word, str) and word:
                where = ax.get_yaxis_transform()
                ax.text(0.03, height, word, transform=where, va="center", color=GREY, size=8)
        if np.isfinite(reference.value):
            ax.axvline(reference.value, color=GREY, linestyle="--", linewidth=1)
        if np.isfinite(reference[1:]).all():
            ax.axvspan(reference.lower, reference.upper, color=GREY, alpha=0.15, linewidth=0)
        scale(ax, "x", [*x, *in_view(lower, x, log), *upper, *reference], log)
        ax.set_ylim(heights.sum(), 0)
        if (spec := ax.get_subplotspec()) and spec.is_first_col():
            ax.set_yticks(list(places.values()), labels)
        else:
            ax.set_yticks([])
        ax.grid(False, axis="y")
        ax.hlines(y, 0, 1, "#f0f0f0", transform=ax.get_yaxis_transform(), lw=0.8, zorder=0)
    return figure


@theme()
def lines(
    data: pd.DataFrame,
    *,
    name: str,
    x: str,
    y: str,
    error: str | tuple[str, str] | None = None,
    panel: str | None = None,
    xlabel: str = "",
    ylabel: str = "",
    logx: bool = False,
    logy: bool = False,
    looks: Looks | None = None,
) -> Chart:
    """A line for each name, in a band of ``error``. ``x`` holds numbers, or else categories."""
    data = data.dropna(subset=y)
    parts, looks = by_panel(data, panel), looks_in(data[name], looks)
    size = panel_size(parts, looks)
    numeric, foot = pd.api.types.is_numeric_dtype(data[x]), 0.0
    if not numeric:
        most = max(part[x].nunique() for part in parts.values())
        room = size[0] / most - 0.1
        upright = room >= 0.55 or all(width_of(str(each)) <= room for each in data[x].unique())
        words = {each: wrap(each, room if upright else 1.5) for each in data[x].unique()}
        foot = max(map(height_of if upright else width_of, words.values()))
        size = (max(size[0], 0 if upright else most * max(map(height_of, words.values()))), size[1])
    figure, axes = panels(list(parts), size, xlabel=xlabel, ylabel=ylabel, legend=looks, foot=foot)
    for ax, part in zip(axes, parts.values(), strict=True):
        codes, levels = pd.factorize(part[x])
        at = part[x].to_numpy(float) if numeric else codes
        middle, lower, upper = ranges(part, y, error, logy)
        bands, colours = [], []
        for k, (each, rows) in enumerate(part.groupby(name, sort=False).indices.items()):
            rows, look = np.asarray(rows)[np.argsort(at[rows], kind="stable")], looks[str(each)]
            step = 1 if len(levels) <= MARKED_POINTS else min(len(levels) // 5, len(rows))
            style = marks(look) | {"linestyle": look.linestyle}
            ax.plot(at[rows], middle[rows], markevery=(k % step, step), **style)
            if len(rows := rows[np.isfinite(lower[rows] + upper[rows])]):
                edge = np.r_[lower[rows], upper[rows[::-1]]]
                bands.append(np.c_[np.r_[at[rows], at[rows[::-1]]], edge])
                colours.append(look.color)
        alpha = 0.18 if len(looks) < 10 else 0.08
        ax.add_collection(PolyCollection(bands, facecolors=colours, alpha=alpha, linewidths=0))
        scale(ax, "y", [*middle, *in_view(lower, middle, logy), *upper], logy)
        if not numeric:
            ax.set_xlim(-0.5, len(levels) - 0.5)
            turn = 0 if upright else 90
            ax.set_xticks(range(len(levels)), [words[each] for each in levels], rotation=turn)
        else:
            scale(ax, "x", at, logx)
            if len(levels) <= MARKED_POINTS:
                canvas.level_ticks(ax, list(levels), size[0])
    return figure


@theme()
def scatter(
    data: pd.DataFrame,
    *,
    name: str,
    x: str,
    y: str,
    panel: str | None = None,
    xlabel: str = "",
    ylabel: str = "",
    log: bool = False,
    diagonal: bool = False,
    looks: Looks | None = None,
) -> Chart:
    """A marker for each row. With ``diagonal``, a dashed line shows where x equals y."""
    data = data.dropna(subset=[x, y])
    parts, looks = by_panel(data, panel), looks_in(data[name], looks)
    figure, axes = panels(
        list(parts),
        panel_size(parts, looks),
        xlabel=xlabel,
        ylabel=ylabel,
        legend=looks,
        key="marker",
    )
    for ax, part in zip(axes, parts.values(), strict=True):
        both = part[[x, y]].to_numpy(float)
        across, up = (floored(both) if log else both).T
        for each, rows in part.groupby(name, sort=False).indices.items():
            ax.plot(across[rows], up[rows], **marks(looks[str(each)]), markersize=6, alpha=0.9)
        shared = [np.nanmedian([across, up])] if diagonal else []  # so that the line is in view
        scale(ax, "x", [*across, *shared], log)
        scale(ax, "y", [*up, *shared], log)
        if diagonal:
            ends = sorted([*ax.get_xlim(), *ax.get_ylim()])[::3]
            ax.plot(ends, ends, "--", color=GREY, linewidth=1, zorder=1, scalex=False, scaley=False)
    return figure


@theme()
def cdf(
    data: pd.DataFrame,
    *,
    name: str,
    value: str,
    panel: str | None = None,
    xlabel: str = "",
    ylabel: str = "share at or below",
    log: bool = False,
    looks: Looks | None = None,
) -> Chart:
    """The empirical distribution of each name's values."""
    data = data[np.isfinite(data[value])]
    parts, looks = by_panel(data, panel), looks_in(data[name], looks)
    figure, axes = panels(
        list(parts),
        panel_size(parts, looks),
        xlabel=xlabel,
        ylabel=ylabel,
        legend=looks,
        key="line",
    )
    for ax, part in zip(axes, parts.values(), strict=True):
        values = floored(part[value]) if log else part[value].to_numpy(float)
        # On a log axis, a few lucky values near 0 would take up most of the width.
        scale(ax, "x", [np.quantile(values, 0.02 * log, method="lower"), values.max()], log)
        for each, rows in part.groupby(name, sort=False).indices.items():
            look, steps = looks[str(each)], np.sort(values[rows])
            shares = np.r_[np.arange(len(rows) + 1) / len(rows), 1]
            steps = np.r_[steps[0], steps, ax.get_xlim()[1]]
            ax.step(steps, shares, where="post", color=look.color, linestyle=look.linestyle)
        ax.set_ylim(0, 1.02)
    return figure
