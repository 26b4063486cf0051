"""How figures read a tidy table."""

from collections.abc import Sized
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.report.figures.panels import floored
from opebench.report.style import INK, PALETTE, Look, Looks, looks_of


def by_panel(data: pd.DataFrame, panel: str | None) -> dict[str, pd.DataFrame]:
    if data.empty:
        raise InputError("there is nothing to draw: the table has no values")
    return {"": data} if panel is None else {str(k): x for k, x in data.groupby(panel, sort=False)}


def panel_size(parts: Sized, looks: Looks) -> tuple[float, float]:
    """The fewer the panels and the more lines in each, the larger."""
    crowded = len(looks) > len(PALETTE)
    if len(parts) == 1:
        return (4.4, 3.4 if crowded else 2.8)
    return (3.1, 2.9) if crowded and len(parts) <= 4 else (2.5, 2.0)


def looks_in(names: pd.Series[Any], given: Looks | None) -> Looks:
    """Those of the names that are there, in their order."""
    looks = given or looks_of(names)
    return {each: looks[each] for each in names.unique()}


def marks(look: Look) -> dict[str, Any]:
    return {"color": look.color, "marker": look.marker, "markeredgecolor": INK, "linestyle": ""}


def ranges(
    data: pd.DataFrame, value: str, error: str | tuple[str, str] | None, log: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, and the lower and upper ends of their error bars."""
    middle = floored(data[value]) if log else data[value].to_numpy(float)
    if isinstance(error, tuple):
        lower, upper = (data[end].to_numpy(float) for end in error)
    else:
        half = np.nan if error is None else data[error].to_numpy(float)
        lower, upper = middle - half, middle + half
    return middle, np.maximum(lower, middle * 1e-9) if log else lower, upper


def in_view(lower: np.ndarray, middle: np.ndarray, log: bool) -> np.ndarray:
    """A bar that reaches nearly to 0 runs off a log axis, so that it does not stretch it."""
    return np.maximum(lower, middle / 5) if log else lower
