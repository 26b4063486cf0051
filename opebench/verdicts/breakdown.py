"""Dividing a log's rows into the segments and the periods that get a lift of their own."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from opebench.io.labels import natural_order

MAX_SEGMENTS = 50
"""Past this many categories, the smallest are taken together."""
MAX_NUMBERS, RANGES = 20, 5
"""A column with more distinct numbers than the first is cut into that many ranges."""
MAX_PERIODS = 16
MISSING, OTHERS = "(missing)", "(all others)"

_PERIODS = {
    **dict.fromkeys(("s", "10s"), "%Y-%m-%d %H:%M:%S"),
    **dict.fromkeys(("min", "10min", "h", "6h"), "%Y-%m-%d %H:%M"),
    **{"D": "%Y-%m-%d", "W-MON": "week of %Y-%m-%d", "MS": "%Y-%m", "QS": "quarter from %Y-%m"},
    **{"YS": "%Y", "10YS": "from %Y", "1000YS": "from %Y"},
}
"""The lengths that a period may have, as pandas names them, and how its start is written."""


def divide(values: np.ndarray | pd.Categorical | None) -> dict[str, np.ndarray]:
    """Return the rows of each category, range of numbers or period of time, by its label."""
    if values is None:
        return {}
    if isinstance(values, pd.Categorical):
        codes, labels = _categories(values)
    else:
        codes, labels = _periods(values) if values.dtype.kind == "M" else _ranges(values)
    codes = np.where(pd.isna(values), len(labels), codes)
    rows = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    names = _distinct([*labels, MISSING])
    return {name: each for name, each in zip(names, rows, strict=False) if len(each)}


def _categories(values: pd.Categorical) -> tuple[np.ndarray, list[str]]:
    counts, names = pd.Series(values).value_counts(), values.categories.astype(str)
    kept = counts.index if len(counts) <= MAX_SEGMENTS else counts.index[: MAX_SEGMENTS - 1]
    labels = natural_order(set(kept.astype(str)))
    places = pd.Index(labels).get_indexer(names)
    return np.append(np.where(places < 0, len(labels), places), 0)[values.codes], [*labels, OTHERS]


def _ranges(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each range holds about as many rows, and is named by its lowest and its highest number."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) <= MAX_NUMBERS:
        return np.searchsorted(distinct, values), [f"{each:.12g}" for each in distinct]
    starts = np.nanquantile(values, np.arange(RANGES) / RANGES, method="lower")
    # A number that fills a range, as 0 often does, gets that range to itself.
    after = distinct[
        np.searchsorted(distinct, starts[1:][np.diff(starts) == 0]) + 1 - len(distinct)
    ]
    starts = np.union1d(starts, after)
    places = [*np.searchsorted(distinct, starts), len(distinct)]
    ends = ((distinct[first], distinct[following - 1]) for first, following in pairwise(places))
    labels = [" to ".join(dict.fromkeys(f"{end:.10g}" for end in each)) for each in ends]
    return np.searchsorted(starts, values, side="right") - 1, labels


def _periods(times: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Take the shortest period of which few enough cover the times."""
    first, last = pd.Timestamp(np.nanmin(times)), pd.Timestamp(np.nanmax(times))
    are_dates = (times.astype("datetime64[D]") == times).sum() == (~np.isnat(times)).sum()
    for length in list(_PERIODS)[list(_PERIODS).index("D") if are_dates else 0 :]:
        offset = pd.tseries.frequencies.to_offset(length)
        is_fixed = isinstance(offset, pd.offsets.Tick)
        start = first.floor(length) if is_fixed else offset.rollback(first.normalize())
        if start + MAX_PERIODS * offset > last:
            break
    starts = pd.date_range(start, last, freq=offset)
    codes = np.searchsorted(starts.to_numpy(), times, side="right") - 1
    return codes, starts.strftime(_PERIODS[length]).tolist()


def _distinct(labels: list[str]) -> Iterator[str]:
    """Keep a user's own label apart from one of ours that reads the same."""
    seen: set[str] = set()
    for label in labels:
        while label in seen:
            label = f"({label})"
        seen.add(label)
        yield label
