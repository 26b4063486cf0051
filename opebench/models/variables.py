"""A log's context columns, in the forms that tests of fit and searches for features need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.blocks import Index, read_only
from opebench.models import transforms

REFERENCE_ROWS, KNOTS = 4096, 128
MAX_KEPT_ROWS, MAX_SAMPLE = 20_000, 50_000
MAX_LEVELS = 400
MIN_LEVEL_ROWS = 5


@dataclass(frozen=True, eq=False)
class Variable:
    """One context column."""

    name: str
    values: np.ndarray
    """One number for each context: NaN for a gap, and the index of its label for a category."""
    labels: pd.Index | None = None
    """The labels of a categorical column."""
    _whole: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _sampled: dict[str, tuple[np.ndarray, np.ndarray]] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def is_numeric(self) -> bool:
        return self.labels is None

    def rank(self, contexts: Index) -> np.ndarray:
        """Return each value's quantile, from 0 to 1. A gap counts as the median."""
        return self._kept("rank", contexts, lambda x: transforms.rank(self.values[x], self._knots))

    def normal_score(self, contexts: Index) -> np.ndarray:
        """Return the standard normal number of the same rank, which no outlier can distort."""
        return self._kept("score", contexts, lambda x: transforms.normal_score(self.rank(x)))

    def bins(self, contexts: Index, count: int) -> np.ndarray:
        """Return the index of each value's range, among ``count`` of about equal size."""
        values, (knots, ranks) = self.values[contexts], self._knots
        bins = np.isnan(values) * np.int16(count)
        for cut in np.interp(np.arange(1, count) / count, ranks, knots, -np.inf, np.inf):
            bins += values >= cut
        return bins.astype(np.intp)

    @cached_property
    def codes(self) -> np.ndarray | None:
        """Each context's level, the commonest first, if the column may hold categories.

        Whole numbers that recur may be codes of categories, such as stores or users.
        """
        sample = self._reference
        if self.is_numeric and (sample != np.rint(sample)).any():
            return None
        codes = pd.factorize(self.values, use_na_sentinel=False)[0]
        counts = np.bincount(codes)
        if len(counts) > len(codes) / 1.5:
            return None
        return np.argsort(np.argsort(-counts, kind="stable")).take(codes)

    @cached_property
    def n_levels(self) -> int:
        """The number of levels that are common enough for an indicator each."""
        if self.codes is None:
            return 0
        return min(MAX_LEVELS, int((np.bincount(self.codes) >= MIN_LEVEL_ROWS).sum()))

    def describe(self, contexts: np.ndarray) -> str:
        """Say what some contexts have in common, as in "task is 'easy'"."""
        values = self.values[contexts]
        if self.labels is not None:
            return f"{self.name} is {str(self.labels[int(values[0])])!r}"
        if np.isnan(values).all():
            return f"{self.name} is missing"
        low, high = np.nanmin(values), np.nanmax(values)
        return f"{self.name} is {low:.7g}" + (f" to {high:.7g}" if high > low else "")

    def _kept(
        self, name: str, contexts: Index, compute: Callable[[Index], np.ndarray]
    ) -> np.ndarray:
        """Compute a short column once. Of a long one, keep the sample that searches ask for."""
        if len(self.values) <= MAX_KEPT_ROWS:
            if name not in self._whole:
                self._whole[name] = read_only(compute(slice(None)))
            return self._whole[name][contexts]
        if isinstance(contexts, slice) or contexts.flags.writeable or len(contexts) > MAX_SAMPLE:
            return compute(contexts)
        if (kept := self._sampled.get(name)) is None or kept[0] is not contexts:
            kept = self._sampled[name] = contexts, read_only(compute(contexts))
        return kept[1]

    @cached_property
    def _reference(self) -> np.ndarray:
        sample = self.values
        if len(sample) > 2 * REFERENCE_ROWS:
            sample = sample[np.random.default_rng(0).integers(len(sample), size=REFERENCE_ROWS)]
        known: np.ndarray = sample[~np.isnan(sample)]
        return known if len(known) else np.zeros(1)

    @cached_property
    def _knots(self) -> transforms.Knots:
        return transforms.knots_of(self._reference, KNOTS)


def variables_of(context: np.ndarray | pd.DataFrame) -> list[Variable]:
    """List a context's columns. A time also gives its hour of the day and its day of the week."""
    frame = pd.DataFrame(context, copy=False).infer_objects()
    return [each for name, values in frame.items() for each in _variables(str(name), values)]


def _variables(name: str, values: pd.Series[Any]) -> Iterator[Variable]:
    def numbers(column: pd.Series[Any]) -> np.ndarray:
        return column.to_numpy(np.float64, na_value=np.nan)

    if values.dtype.kind == "M":
        yield Variable(name, numbers((values - values.min()).dt.total_seconds()))
        yield Variable(f"the hour of {name}", numbers(values.dt.hour))
        yield Variable(f"the weekday of {name}", numbers(values.dt.day_of_week))
    elif values.dtype.kind == "m":
        yield Variable(name, numbers(values.dt.total_seconds()))
    elif pd.api.types.is_numeric_dtype(values):
        yield Variable(name, numbers(values))
    else:
        codes, labels = pd.factorize(values, use_na_sentinel=False)
        yield Variable(name, codes.astype(np.float64), labels)
