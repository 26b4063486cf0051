"""A figure of a report, before it is drawn."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from opebench.experiments.result import Result
from opebench.report.figures.panels import floored
from opebench.report.style import Chart
from opebench.report.tables.phrases import settings_text

MAX_PANELS = 16
"""Of one figure. With `MAX_ROWS`, it bounds a figure's size and the time to draw it."""

MAX_ROWS = 60


@dataclass(frozen=True)
class Plot:
    name: str
    """Of its files."""

    caption: str
    draw: Callable[[], Chart]


def short_names(shown: Mapping[Any, Mapping[str, Any]]) -> dict[Any, str]:
    """Name several cells by their scenario, and by the settings in which they differ."""
    first = next(iter(shown.values())) if len(shown) > 1 else {}
    common = {
        key
        for key, value in first.items()
        if key != "scenario" and all(each.get(key) == value for each in shown.values())
    }
    return {
        cell: settings_text({key: value for key, value in each.items() if key not in common})
        for cell, each in shown.items()
    }


def panel_rows(result: Result) -> tuple[dict[str, str], pd.DataFrame]:
    """The title of each cell's panel, and all the cells' rows with their ``cell`` and ``panel``."""
    names = short_names({cell: about["shown"] for cell, about in result.cells.items()})
    return names, pd.DataFrame(
        [{"cell": c, "panel": name, **row} for c, name in names.items() for row in result.rows(c)]
    )


def first_of(data: pd.DataFrame, column: str, most: int = MAX_PANELS) -> tuple[pd.DataFrame, str]:
    """The rows of the first few panels, and a sentence for the caption if there are more."""
    panels = data[column].unique()
    if len(panels) <= most:
        return data, ""
    note = f" These are the first {most} of {len(panels):,}."
    return data[data[column].isin(panels[:most])], note


def left_out(names: Iterable[str], shown: Iterable[str], why: str) -> str:
    """A sentence for the caption, if some names are not shown."""
    there = set(shown)
    missing = [name for name in names if name not in there]
    return f" Left out, {why}: {', '.join(missing)}." if missing else ""


def zeros_note(values: ArrayLike) -> str:
    """A sentence for the caption, if a log axis cannot show some values where they are."""
    moved = floored(values) > np.asarray(values, float)
    return " What is 0, or all but, is drawn a step below the lowest other value." * bool(
        moved.any()
    )


def absences(table: pd.DataFrame) -> pd.Series[str]:
    """Why each row of a result would have no value."""
    return table["error"].notna().map({True: "failed", False: "not run yet"})
