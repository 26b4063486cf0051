"""A report's figure before it is drawn, and what the figures of all commands have in common."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opebench.experiments.result import Result
from opebench.report.figures.panels import lift_zeros
from opebench.report.shaded import heatmap
from opebench.report.style import Chart
from opebench.report.tables.phrases import cell_name
from opebench.report.tables.sweeps import Sweep

MAX_PANELS, MAX_HEATMAP_ROWS = 16, 60
"""These limits bound a figure's size, and the time that it takes to draw."""

type Options = dict[str, Any]


class Plot(NamedTuple):
    """A figure's file name without a suffix, its caption, and the function that draws it."""

    name: str
    caption: str
    draw: Callable[[], Chart]
    leads: bool = False
    """Whether it opens the page too, after the main figure."""


def panel_titles(settings: Mapping[Any, Mapping[str, Any]]) -> dict[Any, str]:
    """Name each cell by its scenario, and by the settings in which the cells differ."""
    first = next(iter(settings.values())) if len(settings) > 1 else {}
    common = {key for key in first if all(x.get(key) == first[key] for x in settings.values())}
    return {
        cell: cell_name({k: v for k, v in own.items() if k == "scenario" or k not in common})
        for cell, own in settings.items()
    }


def sweep_titles(sweeps: Sequence[Sweep]) -> dict[str, str]:
    """Return the title of each cell's panel, where each sweep of one setting has a panel."""
    titles = panel_titles(dict(enumerate(sweep.others for sweep in sweeps)))
    return {cell: titles[k] for k, sweep in enumerate(sweeps) for cell in sweep.levels}


def rows_with_panels(result: Result) -> pd.DataFrame:
    """Return the result's rows, each with its ``cell`` and the title of its ``panel``."""
    titles = panel_titles({cell: about["shown"] for cell, about in result.cells.items()})
    rows = [{"cell": c, "panel": titles[c], **row} for c in titles for row in result.rows(c)]
    return with_absences(pd.DataFrame(rows))


def with_absences(table: pd.DataFrame) -> pd.DataFrame:
    """Add the column ``absent``, which says why a row would have no value."""
    return table.assign(absent=np.where(table["error"].notna(), "failed", "not run yet"))


def first_panels(
    data: pd.DataFrame, column: str, most: int = MAX_PANELS
) -> tuple[pd.DataFrame, str]:
    """Return the rows of the first panels, and a sentence for the caption if there are more."""
    panels = data[column].unique()
    note = f" These are the first {most} of {len(panels):,}." if len(panels) > most else ""
    return data[data[column].isin(panels[:most])], note


def overview(
    name: str, caption: str, scores: pd.DataFrame, method: str, label: str, ratio: bool = False
) -> Plot:
    """Plot the column ``behind`` as a heat map of cells by methods, with the best method first."""
    scores, note = first_panels(scores, "cell", MAX_HEATMAP_ROWS)
    table = scores.pivot_table("behind", "panel", method, dropna=False, sort=False)
    order = (table.transform(np.log) if ratio else table).mean().sort_values(kind="stable").index
    caption += (
        " Lighter is better, the best overall is on the left, and a cross marks one that failed "
        f"or has not run.{note}"
    )
    table = table.reindex(index=scores["panel"].unique(), columns=order)
    return Plot(name, caption, partial(heatmap, table, label=label, ratio=ratio))


def omission_note(
    names: Iterable[str], shown: Iterable[str], reason: str = "they failed or have not run"
) -> str:
    """Return a sentence for the caption, if some of the names are not shown."""
    present = set(shown)
    missing = ", ".join(name for name in names if name not in present)
    return f" These are left out because {reason}: {missing}." if missing else ""


def zeros_note(values: Any) -> str:
    """Return a sentence for the caption, if a log axis cannot show some values where they are."""
    if (lift_zeros(values) > np.asarray(values, float)).any():
        return " Values at or very near 0 are drawn at a tenth of the lowest other value."
    return ""
