"""Dot plots, line plots, scatter plots and CDFs of any table, in the report's style."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from opebench.report.figures.panels import (
    LETTER_WIDTH,
    Panels,
    fit_axis,
    height_of,
    lift_zeros,
    looks_for,
    wrap,
)
from opebench.report.style import GREY, INK, Chart, Looks, theme

MARKED_POINTS = 12
"""A line with more points than this has a marker at only some of them."""


class Reference(NamedTuple):
    """A dashed line across a panel of `dots`, in a band from ``lower`` to ``upper``."""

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
    references: Mapping[str, Reference] | None = None,
    outer: tuple[str, str] | None = None,
    hue: str | None = None,
    looks: Looks | None = None,
) -> Chart:
    """Draw a dot with an error bar for each method, and return the matplotlib figure.

    Args:
        data: A table with a row for each dot. Methods and panels appear in the rows' order.
        name, value: The columns of the methods' names and of their values.
        error: The column of the bars' half-widths, or the two columns of their ends.
        panel: The column that divides the rows into panels and gives their titles.
        label: The label of the value axis.
        log: Whether the value axis is logarithmic.
        absent: The column of words, such as "failed", that stand in for missing values.
        references: A reference line for each panel's title, or under "" if ``panel`` is None.
        outer: The two columns of the ends of a second, thinner bar.
        hue: The column that decides each dot's look, with a legend. By default, the name does.
        looks: Each method's colour and marker, from `looks_of`.
    """
    panels, looks = Panels(data, panel), looks_for(data[hue or name], looks)
    labels = [wrap(method) for method in data[name].unique()]
    heights = np.array([height_of(each) + 0.05 for each in labels])
    places = dict(zip(data[name].unique(), heights.cumsum() - heights / 2, strict=True))
    for k, (ax, rows) in enumerate(panels):
        x, lower, upper, in_view = _error_bars(rows, value, error, log)
        y = np.array([places[method] for method in rows[name]])
        ax.hlines(y, 0, 1, "#f0f0f0", transform=ax.get_yaxis_transform(), lw=0.8, zorder=0)
        colours = [looks[each].color for each in rows[hue or name]]
        ax.hlines(y, lower, upper, colours, lw=2.4 if outer else 1.6)
        if outer:
            _, lower, upper, in_view = _error_bars(rows, value, outer, log)
            ax.hlines(y, lower, upper, colours, lw=0.8)
        _markers(ax, x, y, rows[hue or name], looks, s=25)
        if absent:
            for place, word in zip(y[np.isnan(x)], rows[absent][np.isnan(x)], strict=True):
                where = ax.get_yaxis_transform()
                ax.text(0.03, place, word, transform=where, va="center", color=GREY, size=8)
        reference = (references or {}).get(str(panels.parts[k][0]), Reference(np.nan))
        if np.isfinite(reference.value):
            ax.axvline(reference.value, color=GREY, linestyle="--", linewidth=1)
        if np.isfinite([reference.lower, reference.upper]).all():
            ax.axvspan(reference.lower, reference.upper, color=GREY, alpha=0.15, linewidth=0)
        fit_axis(ax.xaxis, [*in_view, *reference], log)
        ax.set(ylim=(heights.sum(), 0), yticks=[])
        if k % panels.columns == 0:
            ax.set_yticks(list(places.values()), labels)
        ax.grid(False, axis="y")
    if hue:
        panels.add_legend(looks, linestyle="")
    return panels.finish((3.8 if len(panels.axes) == 1 else 2.4, max(heights.sum(), 0.8)), label)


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
    level: float | None = None,
    looks: Looks | None = None,
) -> Chart:
    """Draw a line in an error band for each method, and return the matplotlib figure.

    Args:
        data: A table with a row for each point. Methods and panels appear in the rows' order.
        name, x, y: The columns of the methods' names and the coordinates. x may hold categories.
        error: The column of the bands' half-widths, or the two columns of their edges.
        panel: The column that divides the rows into panels and gives their titles.
        xlabel, ylabel: The labels of the axes.
        logx, logy: Whether each axis is logarithmic.
        level: The height of a dashed line across each panel.
        looks: Each method's colour, marker and dashes, from `looks_of`.
    """
    data = data.dropna(subset=y)
    panels, looks = Panels(data, panel), looks_for(data[name], looks)
    width, height = panels.usual_size(len(looks))
    numeric = pd.api.types.is_numeric_dtype(data[x])
    for ax, rows in panels:
        codes, levels = pd.factorize(rows[x])
        across = rows[x].to_numpy(float) if numeric else codes
        middle, lower, upper, in_view = _error_bars(rows, y, error, logy)
        # seaborn's lineplot cannot draw given bands, and is far slower with many methods.
        bands, colours = [], []
        for k, (method, found) in enumerate(rows.groupby(name, sort=False).indices.items()):
            own, look = np.asarray(found)[np.argsort(across[found], kind="stable")], looks[method]
            step = 1 if len(levels) <= MARKED_POINTS else min(len(levels) // 5, len(own))
            ax.plot(across[own], middle[own], markevery=(k % step, step), **look.properties)
            if len(own := own[np.isfinite(lower[own] + upper[own])]):
                outline = np.r_[lower[own], upper[own[::-1]]]
                bands.append(np.c_[np.r_[across[own], across[own[::-1]]], outline])
                colours.append(look.color)
        alpha = 0.18 if len(looks) < 10 else 0.08
        ax.add_collection(PolyCollection(bands, facecolors=colours, alpha=alpha, linewidths=0))
        if level is not None:
            ax.axhline(level, color=GREY, linestyle="--", linewidth=1)
        fit_axis(ax.yaxis, in_view if level is None else [*in_view, level], logy)
        if numeric:
            fit_axis(ax.xaxis, across, logx)
            if len(levels) <= MARKED_POINTS:
                _label_levels(ax, sorted(levels), width)
        else:
            width = _label_categories(ax, list(levels), width)
    panels.add_legend(looks)
    return panels.finish((width, height), xlabel, ylabel)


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
    """Draw a marker for each row, and return the matplotlib figure.

    Args:
        data: A table with a row for each marker. Methods and panels appear in the rows' order.
        name, x, y: The columns of the methods' names and of the coordinates.
        panel: The column that divides the rows into panels and gives their titles.
        xlabel, ylabel: The labels of the axes.
        log: Whether both axes are logarithmic.
        diagonal: Whether to draw a dashed line where x equals y.
        looks: Each method's colour and marker, from `looks_of`.
    """
    data = data.dropna(subset=[x, y])
    panels, looks = Panels(data, panel), looks_for(data[name], looks)
    for ax, rows in panels:
        points = rows[[x, y]].to_numpy(float)
        across, up = (lift_zeros(points) if log else points).T
        _markers(ax, across, up, rows[name], looks, s=36, alpha=0.9)
        on_diagonal = [np.nanmedian([across, up])] if diagonal else []
        fit_axis(ax.xaxis, [*across, *on_diagonal], log)
        fit_axis(ax.yaxis, [*up, *on_diagonal], log)
        if diagonal:
            ends = ax.get_xlim()
            ax.plot(ends, ends, "--", color=GREY, linewidth=1, zorder=1)
    panels.add_legend(looks, linestyle="")
    return panels.finish(panels.usual_size(len(looks)), xlabel, ylabel)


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
    """Draw the empirical CDF of each method's values, and return the matplotlib figure.

    Args:
        data: A table with a row for each value. Methods and panels appear in the rows' order.
        name, value: The columns of the methods' names and of their values.
        panel: The column that divides the rows into panels and gives their titles.
        xlabel, ylabel: The labels of the axes.
        log: Whether the value axis is logarithmic.
        looks: Each method's colour and dashes, from `looks_of`.
    """
    data = data[np.isfinite(data[value])]
    panels, looks = Panels(data, panel), looks_for(data[name], looks)
    for ax, rows in panels:
        values = lift_zeros(rows[value]) if log else rows[value].to_numpy(float)
        # On a log axis, a few lucky values near 0 would take up most of the width.
        lowest = np.quantile(values, 0.02 if log else 0, method="lower")
        fit_axis(ax.xaxis, [lowest, values.max()], log)
        methods, names = pd.factorize(rows[name])
        colours = [looks[method].color for method in names]
        sns.ecdfplot(x=values, hue=methods, palette=colours, legend=False, ax=ax)
        for line, method in zip(reversed(ax.lines), names, strict=True):  # It draws the first last.
            line.set_linestyle(looks[method].linestyle)
        ax.set_ylim(0, 1.02)
    panels.add_legend(looks, marker="")
    return panels.finish(panels.usual_size(len(looks)), xlabel, ylabel)


def _markers(ax: Axes, x: Any, y: Any, names: pd.Series[Any], looks: Looks, **style: Any) -> None:
    style["palette"] = {method: look.color for method, look in looks.items()}
    style["markers"] = {method: look.marker for method, look in looks.items()}
    style |= {"hue": list(names), "style": list(names), "edgecolor": INK, "linewidth": 0.4}
    sns.scatterplot(x=x, y=y, legend=False, zorder=3, ax=ax, **style)


def _error_bars(
    rows: pd.DataFrame, value: str, error: str | tuple[str, str] | None, log: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the values, both ends of their error bars, and all that the axis should show."""
    middle = lift_zeros(rows[value]) if log else rows[value].to_numpy(float)
    if isinstance(error, tuple):
        lower, upper = (rows[end].to_numpy(float) for end in error)
    else:
        half = np.nan if error is None else rows[error].to_numpy(float)
        lower, upper = middle - half, middle + half
    if not log:
        return middle, lower, upper, np.r_[middle, lower, upper]
    # A bar that reaches nearly to 0 runs off a log axis, so that it does not stretch the axis.
    in_view = np.r_[middle, np.maximum(lower, middle / 5), upper]
    return middle, np.maximum(lower, middle * 1e-9), upper, in_view


def _label_levels(ax: Axes, levels: list[float], width: float) -> None:
    """Put a tick at each level of a sweep, unless its label would touch the one before it."""
    labels, free_from = {}, -math.inf
    for level in levels:
        label = f"{level:,.0f}" if 1e3 <= abs(level) < 1e9 else f"{level:.4g}"
        place = (ax.transScale + ax.transLimits).transform((level, 1))[0] * width
        half = (len(label) + 0.5) * LETTER_WIDTH / 2
        if place - half >= free_from:
            labels[level], free_from = label, place + half
    ax.set_xticks(list(labels), list(labels.values()))


def _label_categories(ax: Axes, categories: list[Any], width: float) -> float:
    """Label the categories, turned if they are long, and return the width that the panel needs."""
    labels = [wrap(each, width / len(categories) - 0.07) for each in categories]
    turned = any(label.count("\n") > 1 for label in labels) or width / len(categories) < 0.3
    if turned:
        labels = [wrap(each, 2) for each in categories]
    ax.set_xticks(range(len(labels)), labels, rotation=90 if turned else 0)
    ax.set_xlim(-0.5, len(labels) - 0.5)
    return max(width, len(labels) * max(map(height_of, labels))) if turned else width
