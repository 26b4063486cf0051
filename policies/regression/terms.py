"""The terms of an additive reward model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from scipy.special import ndtri

KNOTS = 33
WAVES = np.arange(1, 7)
MIN_ROWS_A_CODE, MAX_CODES = 15, 128
STEP_LEVELS = np.arange(1, 8) / 8


@dataclass(frozen=True)
class Term:
    """A few functions of the features, whose weights share one prior variance.

    | kind | columns | values | the functions |
    |---|---|---|---|
    | indicators | those of one category | | the columns themselves |
    | linear | one | two bounds | the column, clipped |
    | rank | one | its quantiles | the normal score of its rank |
    | curve | one | its quantiles | cosines of its rank |
    | codes | one | its distinct values | an indicator of each |
    | product | two | the quantiles of each | the product of their centred ranks |
    | rule | two | a sign and a threshold for each | whether both are on that side |
    """

    saved_as: ClassVar[str] = "term"
    kind: Literal["indicators", "linear", "rank", "curve", "codes", "product", "rule"]
    columns: tuple[int, ...]
    values: tuple[float, ...] = ()

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the (rows, functions) values."""
        x, values = features[:, list(self.columns)], np.array(self.values, np.float32)
        match self.kind:
            case "linear":
                x = x.clip(*values)
            case "rank":
                x = ndtri(ranks(x, values).clip(0.01, 0.99))
            case "curve":
                x = np.cos(ranks(x, values) * np.float32(np.pi * WAVES)) / np.maximum(WAVES, 2)
            case "codes":
                x = x == values
            case "product":
                x = (ranks(x, values) - 0.5).prod(axis=1, keepdims=True)
            case "rule":
                sides = (x > values[1::2]) == (values[::2] > 0)
                x = sides.all(axis=1, keepdims=True)
        return x.astype(np.float32)


def design(terms: Sequence[Term], features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a constant and the terms' functions as columns, and the term of each column."""
    parts = [np.ones((len(features), 1), np.float32), *(term(features) for term in terms)]
    return np.hstack(parts), np.repeat(np.arange(len(parts)), [x.shape[1] for x in parts])


def ranks(x: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Place each column between 0 and 1. Tied values get the middle of their range."""
    found = np.empty(x.shape, np.float32)
    for k, knots in enumerate(quantiles.reshape(-1, KNOTS)):
        distinct, first, count = np.unique(knots, return_index=True, return_counts=True)
        found[:, k] = np.interp(x[:, k], distinct, (first + (count - 1) / 2) / (KNOTS - 1))
    return found


class Dictionary:
    """All the terms that some features offer, worked out from the features alone.

    Attributes:
        plain: One term for each numeric column and each category: a linear model.
        curved: The other terms of one column.
        quantiles: By column, for those that vary.
        thresholds: By column, where a rule may split it.
    """

    def __init__(self, features: np.ndarray) -> None:
        self.plain: list[Term] = []
        self.curved: list[Term] = []
        self.quantiles: dict[int, tuple[float, ...]] = {}
        self.thresholds: dict[int, np.ndarray] = {}
        taken = np.ones(len(features), bool)  # the rows that the open category already covers
        for column, values in enumerate(features.T):
            ordered = np.sort(values)
            distinct = np.unique(ordered)
            if len(distinct) < 2:
                continue
            knots = ordered[np.linspace(0, len(values) - 1, KNOTS).astype(int)]
            self.quantiles[column] = tuple(knots.tolist())
            cuts = np.unique(ordered[(STEP_LEVELS * len(values)).astype(int)])
            self.thresholds[column] = distinct[:1] if len(distinct) == 2 else cuts[cuts < knots[-1]]
            if len(distinct) > 2:
                self._add_numeric(column, ordered, distinct)
                taken[:] = True
                continue
            present = values == distinct[1]
            if (taken & present).any():
                self.plain.append(Term("indicators", (column,)))
                taken = present
            else:  # indicators that never meet are those of one category
                self.plain[-1] = Term("indicators", (*self.plain[-1].columns, column))
                taken |= present

    def _add_numeric(self, column: int, ordered: np.ndarray, distinct: np.ndarray) -> None:
        tail = len(ordered) // 500
        bounds = (
            ordered[[tail, -1 - tail]] if ordered[tail] < ordered[-1 - tail] else ordered[[0, -1]]
        )
        linear = Term("linear", (column,), tuple(bounds.tolist()))
        rank = Term("rank", (column,), self.quantiles[column])
        self.plain.append(linear)
        centred = ordered.clip(*bounds) - ordered.mean()
        if abs(np.mean(centred**3)) > np.mean(centred**2) ** 1.5:  # it is skewed
            self.plain.append(rank)
        if len(distinct) > 4:
            self.curved.append(Term("curve", (column,), self.quantiles[column]))
        if len(distinct) <= min(MAX_CODES, len(ordered) / MIN_ROWS_A_CODE):
            self.curved.append(Term("codes", (column,), tuple(distinct.tolist())))
