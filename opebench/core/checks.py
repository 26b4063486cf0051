"""Checks on the arrays that users pass in. Past these, the code trusts its types."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.blocks import Table, blocks, row_sums
from opebench.core.errors import InputError, RowError

MAX_ROUNDING = 0.05
"""The furthest from 1 that rounding is allowed to have moved a sum of probabilities."""

MAX_COPIED = 2**22


def refuse(field: str, bad: np.ndarray, problem: Callable[[int], str]) -> None:
    """Raise for the first row that is ``bad``, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        raise RowError(field, row, problem(row))


def snapshot(array: np.ndarray) -> np.ndarray:
    """Return a copy that the user cannot change, unless the array is very large."""
    return array.copy() if array.size <= MAX_COPIED else array


def column(field: str, values: Any, rows: int | None = None) -> np.ndarray:
    """Return one value a row, of any type."""
    # Through pandas, a list that mixes numbers and text keeps both as they are.
    array = np.asarray(pd.Series(values) if isinstance(values, list | tuple) else values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{field} needs one value a row, but has shape {array.shape}")
    if rows is not None and len(array) != rows:
        raise InputError(f"{field} has {len(array):,} rows, but the log has {rows:,}")
    return array


def numbers(field: str, values: Any, rows: int) -> np.ndarray:
    """Return one finite number a row."""
    given = column(field, values, rows)
    array = np.array(pd.to_numeric(given, errors="coerce"), dtype=np.float64)
    refuse(
        field,
        ~np.isfinite(array),
        lambda row: (
            "the value is missing"
            if pd.isna(given[row])
            else f"{str(given[row])!r} is not a finite number"
        ),
    )
    return array


def probabilities(field: str, values: Any, rows: int) -> np.ndarray:
    """Return one probability a row."""
    array = numbers(field, values, rows)
    refuse(field, array < 0, lambda row: f"{array[row]:g} is negative, so not a probability")
    refuse(
        field,
        array > 1 + 1e-6,
        lambda row: f"{array[row]:g} is above 1. Give probabilities, not percentages or 1/p",
    )
    return array


def indices(field: str, values: Any, rows: int, count: int) -> np.ndarray:
    """Return one index a row, into ``count`` things."""
    array = numbers(field, values, rows)
    refuse(
        field,
        (array < 0) | (array >= count) | (array % 1 != 0),
        lambda row: f"{array[row]:g} is not a whole number from 0 to {count - 1:,}",
    )
    return array.astype(np.intp)


def labels(field: str, values: Any, rows: int | None = None) -> tuple[np.ndarray, pd.Index]:
    """Return each row's place among the sorted distinct labels, and those labels."""
    codes, distinct = pd.factorize(column(field, values, rows), sort=True)
    refuse(field, codes < 0, lambda _: "the value is missing")
    return codes, pd.Index(distinct)


def distributions(field: str, values: Any, shape: tuple[int, int]) -> np.ndarray:
    """Return rows of probabilities that sum to 1."""
    return distribution_table(field, values, shape)(slice(None))


def distribution_table(field: str, values: Any, shape: tuple[int, int]) -> Table:
    """Serve rows of probabilities that sum to 1, forgiving only what rounding explains."""
    try:
        probs = snapshot(np.asarray(values))
        probs = probs if probs.dtype in (np.float32, np.float64) else probs.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{field} must hold probabilities: {error}") from None
    if probs.shape != shape:
        raise InputError(f"{field} has shape {probs.shape}, but rows × actions is {shape}")
    totals = row_sums(probs)
    refuse(field, ~np.isfinite(totals), lambda _: "a probability is missing or not finite")
    if probs.min() < 0:
        lowest = probs.min(axis=1)
        refuse(field, lowest < 0, lambda row: f"the probability {lowest[row]:g} is negative")
    gap = np.abs(totals - 1)
    if gap.max() < 100 * np.finfo(probs.dtype).eps:
        return probs.__getitem__
    if gap.max() > 1e-3:
        allowance = np.concatenate([_rounding_allowance(probs[rows]) for rows in blocks(*shape)])
        refuse(
            field, gap > allowance, lambda k: f"the probabilities sum to {totals[k]:.6g}, not to 1"
        )
    return lambda rows: probs[rows] / totals[rows, None]


def _rounding_allowance(probs: np.ndarray) -> np.ndarray:
    """How far each row's sum may be from 1, going by the decimals that the row shows."""
    allowance = np.full(len(probs), 1e-3)
    for decimals in (6, 5, 4, 3, 2):
        if (most := probs.shape[1] * 0.5 * 10.0**-decimals) > 1e-3:
            rounded = (np.abs(probs - probs.round(decimals)) < 1e-7).all(axis=1)
            allowance[rounded] = min(most, MAX_ROUNDING) + 1e-6
    return allowance
