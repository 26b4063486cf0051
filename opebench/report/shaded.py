"""Histograms and heat maps of any table, in the report's style."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.colors import LogNorm, Normalize

from opebench.report.figures.panels import (
    Panels,
    fit_axis,
    height_of,
    looks_for,
    set_log_ticks,
    wrap,
)
from opebench.report.style import GREY, Chart, Looks, theme


@theme()
def histograms(
    data: pd.DataFrame,
    *,
    name: str,
    edges: tuple[str, str],
    height: str,
    panel: str | None = None,
    xlabel: str = "",
    ylabel: str = "",
    log: bool = False,
    looks: Looks | None = None,
) -> Chart:
    """Draw histograms whose bins are already counted, and return the matplotlib figure.

    Args:
        data: A table with a row for each bin. A histogram's bins adjoin, in increasing order.
        name: The column of the histograms' names. Each name gets a panel.
        edges, height: The two columns of the bins' edges, and the column of their heights.
        panel: The column of the panels' titles, if they are not the names.
        xlabel, ylabel: The labels of the axes.
        log: Whether both axes are logarithmic.
        looks: Each name's colour, from `looks_of`.
    """
    panels, looks = Panels(data, panel or name), looks_for(data[name], looks)
    for ax, rows in panels:
        bins, heights = [*rows[edges[0]], rows[edges[1]].iloc[-1]], rows[height].to_numpy(float)
        base = heights[heights > 0].min(initial=1) / 3 if log else 0
        fit_axis(ax.xaxis, bins, log)
        fit_axis(ax.yaxis, [base, *heights], log)
        ax.set_ylim(bottom=base)
        colour = looks[rows[name].iloc[0]].color
        ax.stairs(np.maximum(heights, base), bins, baseline=base, fill=True, color=colour, lw=0)
    return panels.finish(panels.usual_size(), xlabel, ylabel)


@theme()
def heatmap(table: pd.DataFrame, *, label: str = "", ratio: bool = False) -> Chart:
    """Draw a heat map in which larger values are darker, and return the matplotlib figure.

    Args:
        table: The values, with named rows and columns. A missing value is drawn as a cross.
        label: The label of the colour bar.
        ratio: Whether the values are ratios, which get a log scale from 1 up to at most 1000.
    """
    panels, values = Panels(table, None), np.ma.masked_invalid(table.to_numpy(float))
    rows, columns = [wrap(x, 4.6) for x in table.index], [wrap(x, 3.4) for x in table.columns]
    width = max(len(columns) * (max(map(height_of, columns)) + 0.02), 2.5)
    height = max(len(rows) * (max(map(height_of, rows)) + 0.06), 2.5)
    low, high = (float(values.min()), float(values.max())) if values.count() else (0, 1)
    norm = LogNorm(1, min(max(high, 2), 1000)) if ratio else Normalize(low, high)
    [ax] = panels.axes
    style = {"cmap": "mako_r", "norm": norm, "vmin": low, "vmax": high, "linewidths": 0.4}
    bare = {"xticklabels": False, "yticklabels": False, "cbar": False}
    sns.heatmap(values.filled(np.nan), ax=ax, **style, **bare)
    down, across = np.nonzero(np.ma.getmaskarray(values))
    ax.plot(across + 0.5, down + 0.5, "x", color=GREY, markeredgewidth=0.8)
    ax.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90)
    ax.set_yticks(np.arange(len(rows)) + 0.5, rows)
    ax.grid(False)
    bar = ax.inset_axes((1 + 0.15 / width, 0.5 - 1.2 / height, 0.15 / width, 2.4 / height))
    extend = "max" if ratio and high > 1000 else "neither"
    panels.figure.colorbar(ax.collections[0], bar, extend=extend, label=wrap(label, 2.4))
    if ratio:
        set_log_ticks(bar.yaxis, most=7)
    return panels.finish((width, height))
