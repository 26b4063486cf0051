"""Contexts of any type and scale, as the numbers that the models work on."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.blocks import blocks
from opebench.core.errors import FitWarning, InputError, RowError

MAX_INDICATORS = 512
MAX_INDICATOR_CELLS = 2**27  # half a gigabyte
MIN_CATEGORY_ROWS = 5


@dataclass(frozen=True)
class Column:
    """How one context column becomes features."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    gaps: float = 0.0
    """For a numeric column, the share of its values that were missing."""

    shares: dict[str, float] | None = None
    """For a categorical column, the categories that have an indicator, and their frequencies."""


@dataclass(frozen=True)
class Encoder:
    """Makes centred features: a constant, the standardised numbers, and then indicators.

    A missing number counts as the mean, with an indicator of its own. A missing category is a
    category. Rare categories, and those past the budget of indicators, share the baseline.
    """

    columns: tuple[Column, ...]

    @classmethod
    def fit(cls, context: np.ndarray | pd.DataFrame) -> Encoder:
        frame = _frame(context)
        names = [str(name) for name in frame.columns]
        numeric = [k for k, kind in enumerate(frame.dtypes) if pd.api.types.is_numeric_dtype(kind)]
        columns = dict(zip(numeric, _numeric_columns(frame, numeric), strict=True))
        counts = {k: _count(frame.iloc[:, k]) for k in range(len(names)) if k not in columns}
        budget = min(MAX_INDICATORS, MAX_INDICATOR_CELLS // len(frame))
        cutoff = max(MIN_CATEGORY_ROWS, _cutoff(list(counts.values()), budget))
        columns |= {k: _categorical(names[k], each, cutoff) for k, each in counts.items()}
        return cls(tuple(columns[k] for k in range(len(names))))

    @property
    def width(self) -> int:
        return 1 + sum(
            1 + (c.gaps > 0) if c.shares is None else len(c.shares) for c in self.columns
        )

    def transform(self, context: np.ndarray | pd.DataFrame) -> np.ndarray:
        """Return (contexts, width) features."""
        frame = _frame(context)
        numeric = {k: column for k, column in enumerate(self.columns) if column.shares is None}
        moments = np.array([(c.mean, c.scale, c.gaps) for c in numeric.values()]).reshape(-1, 3)
        mean, scale, gaps = moments.T[:, :, None]
        gappy, end = np.flatnonzero(gaps), 1 + len(numeric)
        baseline, indicators = [1.0, *[0.0] * (len(numeric) + len(gappy))], []
        for k, column in enumerate(self.columns):
            if column.shares:
                codes, categories = _categories(frame.iloc[:, k])
                place = pd.Index(list(column.shares)).get_indexer(categories)
                indicators.append(np.where(place < 0, -1, len(baseline) + place)[codes])
                baseline += [-share for share in column.shares.values()]

        features = np.empty((len(frame), self.width), np.float32)
        for rows, values in _numbers(frame, list(numeric)):
            missing = np.isnan(values)
            values = (values - mean) / scale
            values[missing] = 0
            block = features[rows]
            block[:] = np.array(baseline, np.float32)
            block[:, 1:end] = values.T
            block[:, end : end + len(gappy)] = (missing[gappy] - gaps[gappy]).T
            for place in indicators:
                present = np.flatnonzero(place[rows] >= 0)
                block.ravel()[present * len(baseline) + place[rows][present]] += 1
        return features


def _frame(context: np.ndarray | pd.DataFrame) -> pd.DataFrame:
    frame = pd.DataFrame(context, copy=False).infer_objects()
    for k, kind in enumerate(frame.dtypes):
        if kind.kind in "Mm":  # times count as seconds
            times = frame.iloc[:, k]
            frame.isetitem(k, (times.dt.as_unit("s").astype("int64")).where(times.notna()).array)
    return frame


def _numbers(frame: pd.DataFrame, places: list[int]) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of some columns, as (columns, rows) arrays: work along a column is then contiguous."""
    for rows in blocks(len(frame), len(places)):
        part = frame.iloc[rows] if len(places) == frame.shape[1] else frame.iloc[rows, places]
        yield rows, np.ascontiguousarray(part.to_numpy(np.float64).T)


def _numeric_columns(frame: pd.DataFrame, places: list[int]) -> list[Column]:
    names = [str(frame.columns[k]) for k in places]
    count, mean, squares = np.zeros((3, len(places)))
    for rows, values in _numbers(frame, places):
        if (infinite := np.isinf(values)).any():
            row, k = np.argwhere(infinite.T)[0]
            raise RowError(f"context column {names[k]}", rows.start + row, "it is infinite")
        present = ~np.isnan(values)
        size = present.sum(axis=1)
        with np.errstate(over="ignore", invalid="ignore"):  # Chan's rule for merging moments
            own = values.sum(axis=1, where=present) / np.maximum(size, 1)
            centred = np.where(present, values - own[:, None], 0)
            share = size / np.maximum(count + size, 1)
            squares += np.einsum("kr,kr->k", centred, centred) + (own - mean) ** 2 * count * share
            mean += (own - mean) * share
        count += size
    scale = np.sqrt(squares / np.maximum(count, 1))
    if not np.isfinite(scale).all():
        raise InputError(f"context column {names[scale.argmax()]} is too large to work with")
    scale = np.where(scale > 1e-14 * np.abs(mean), scale, 1 + np.abs(mean))
    moments = np.column_stack([mean, scale, 1 - count / len(frame)]).tolist()
    return [Column(name, *each) for name, each in zip(names, moments, strict=True)]


def _categories(values: pd.Series[Any]) -> tuple[np.ndarray, pd.Index]:
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return codes, pd.Index(np.where(distinct.isna(), "", distinct.astype(str)))


def _count(values: pd.Series[Any]) -> pd.Series[int]:
    codes, categories = _categories(values)
    return pd.Series(np.bincount(codes), categories).groupby(level=0, sort=False).sum()


def _cutoff(counts: list[pd.Series[int]], budget: int) -> int:
    """The fewest rows that a category needs for no more than ``budget`` of them to qualify."""
    ranked = np.sort(np.concatenate([[], *counts]))[::-1]
    return int(ranked[budget]) + 1 if len(ranked) > budget else 0


def _categorical(name: str, counts: pd.Series[int], cutoff: int) -> Column:
    rows = counts.sum()
    if (pooled := counts[counts < cutoff].sum() / rows) > 0.1 and len(counts) > 20:
        warnings.warn(
            f"In the context, {name} has {len(counts):,} categories. The models cannot tell apart "
            f"those with under {cutoff:,} rows, which make up {pooled:.0%} of the log.",
            FitWarning,
            stacklevel=2,
        )
    kept = counts[counts >= cutoff].sort_index()
    return Column(name, shares={str(label): float(count / rows) for label, count in kept.items()})
