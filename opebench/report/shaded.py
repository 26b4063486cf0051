"""Figures of filled areas: histograms and heat maps. They are called as those of `figures` are."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator

from opebench.report.figures import panels as canvas
from opebench.report.figures.panels import height_of, panels, scale, width_of, wrap
from opebench.report.figures.tidy import by_panel, looks_in, panel_size
from opebench.report.style import FONT_SIZE, GREY, Chart, Looks, theme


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
    """Adjoining bins that are already counted, a panel for each name. ``log`` is for both axes."""
    parts, looks = by_panel(data, panel or name), looks_in(data[name], looks)
    figure, axes = panels(list(parts), panel_size(parts, {}), xlabel=xlabel, ylabel=ylabel)
    for ax, part in zip(axes, parts.values(), strict=True):
        bins = np.r_[part[edges[0]], part[edges[1]].iloc[-1]]
        heights = part[height].to_numpy(float)
        base = heights[heights > 0].min(initial=1) / 3 if log else 0
        scale(ax, "x", bins, log)
        scale(ax, "y", [base, *heights], log)
        ax.set_ylim(bottom=base)
        colour = looks[part[name].iloc[0]].color
        ax.stairs(np.maximum(heights, base), bins, baseline=base, fill=True, color=colour, lw=0)
    return figure


@theme()
def heatmap(table: pd.DataFrame, *, label: str = "", ratio: bool = False) -> Chart:
    """A square for each entry, darker if larger. A ``ratio`` has a log scale from 1 to 1000."""
    rows, columns = [wrap(each, 3.4) for each in table.index], [wrap(x) for x in table.columns]
    ys = np.cumsum([0, *(height_of(each) + 0.06 for each in rows)])
    xs = np.cumsum([0, *(height_of(each) + 0.02 for each in columns)])
    size = (max(xs[-1], 2.5) + 0.8, max(ys[-1], 2.5))
    foot, names = max(map(width_of, columns)), max(map(width_of, rows)) + 0.1
    figure, [ax] = panels([""], size, names=names, foot=foot)
    values = np.ma.masked_invalid(table.to_numpy(float))
    top = float(values.max()) if values.count() else 1
    norm = LogNorm(1, high := min(max(top, 2), 1000)) if ratio else Normalize()
    colours = sns.color_palette("mako_r", as_cmap=True).with_extremes(bad="white")
    mesh = ax.pcolormesh(xs, ys, values, norm=norm, cmap=colours, edgecolors="white", lw=0.4)
    down, across = np.nonzero(np.ma.getmaskarray(values))
    xs, ys = (xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2
    ax.plot(xs[across], ys[down], "x", color=GREY, markeredgewidth=0.8, scalex=False, scaley=False)
    ax.set_xticks(xs, columns, rotation=90)
    ax.set_yticks(ys, rows)
    ax.invert_yaxis()
    ax.grid(False)
    sns.despine(ax=ax, left=True, bottom=True)
    extend = "max" if ratio and top > high else "neither"
    bar = figure.colorbar(mesh, extend=extend, shrink=2.4 / size[1], aspect=16, pad=0.02)
    bar.set_label(wrap(label, 2.4, FONT_SIZE))
    if ratio:
        canvas.log_ticks(bar.ax.yaxis, 1, high, most=7)
    else:
        bar.ax.yaxis.set_major_locator(MaxNLocator(5))
    return figure
