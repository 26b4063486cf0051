"""The terms of an additive reward model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from opebench.models import transforms
from opebench.models.transforms import Knots

KNOTS = 33
CURVE_SIZES = 1 / np.maximum(np.arange(1, 8, dtype=np.float32), 2)
"""The prior size of each degree of a curve, which favours the smooth ones."""
MIN_ROWS_A_CODE, MAX_CODES = 15, 128
STEP_LEVELS = np.arange(1, 8) / 8


@dataclass(frozen=True)
class Term:
    """A few functions of the features, whose weights share one prior variance.

    | kind | columns | values | the functions |
    |---|---|---|---|
    | indicators | those of one category | | the columns themselves |
    | linear | one | two bounds | the column, clipped |
    | rank | one | | the normal score of its rank |
    | curve | one | | polynomials of its rank |
    | codes | one | its distinct values | an indicator of each |
    | product | two | | the product of their centred ranks |
    | rule | two | a sign and a threshold for each | whether both are on that side |

    The kinds that take ranks have each column's ``knots``.
    """

    saved_as: ClassVar[str] = "term"
    kind: Literal["indicators", "linear", "rank", "curve", "codes", "product", "rule"]
    columns: tuple[int, ...]
    values: tuple[float, ...] = ()
    knots: tuple[Knots, ...] = ()

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the (rows, functions) values."""
        x, values = features[:, list(self.columns)], np.array(self.values, np.float32)
        ranks = [transforms.rank(x[:, k], each) for k, each in enumerate(self.knots)]
        match self.kind:
            case "linear":
                x = x.clip(*values)
            case "rank":
                x = transforms.normal_score(ranks[0].clip(0.01, 0.99))[:, None]
            case "curve":
                x = transforms.polynomials(ranks[0], len(CURVE_SIZES)) * CURVE_SIZES
            case "codes":
                x = transforms.indicators(x[:, 0], values)
            case "product":
                x = transforms.products([each[:, None] - 0.5 for each in ranks])
            case "rule":
                sides = zip(x.T, values[::2], values[1::2], strict=True)
                x = transforms.products(
                    [sign * transforms.step(z, cut) > 0 for z, sign, cut in sides]
                )
        return x.astype(np.float32, copy=False)


def design(terms: Sequence[Term], features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a constant and the terms' functions as columns, and the term of each column."""
    parts = [np.ones((len(features), 1), np.float32), *(term(features) for term in terms)]
    return np.hstack(parts), np.repeat(np.arange(len(parts)), [x.shape[1] for x in parts])


class Dictionary:
    """All the terms that some features offer, worked out from the features alone.

    Attributes:
        plain: One term for each numeric column and each category: a linear model.
        curved: The other terms of one column.
        knots: By column, for those that vary.
        thresholds: By column, where a rule may split it.
    """

    def __init__(self, features: np.ndarray) -> None:
        self.plain: list[Term] = []
        self.curved: list[Term] = []
        self.knots: dict[int, Knots] = {}
        self.thresholds: dict[int, np.ndarray] = {}
        taken = np.ones(len(features), bool)  # the rows that the open category already covers
        for column, values in enumerate(features.T):
            ordered = np.sort(values)
            distinct = np.unique(ordered)
            if len(distinct) < 2:
                continue
            self.knots[column] = transforms.knots_of(ordered, KNOTS)
            cuts = np.unique(ordered[(STEP_LEVELS * len(values)).astype(int)])
            cuts = distinct[:1] if len(distinct) == 2 else cuts
            self.thresholds[column] = cuts[cuts < distinct[-1]]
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

    def on_ranks(self, kind: Literal["rank", "curve", "product"], *columns: int) -> Term:
        """Return a term of some columns' ranks."""
        return Term(kind, columns, knots=tuple(self.knots[k] for k in columns))

    def _add_numeric(self, column: int, ordered: np.ndarray, distinct: np.ndarray) -> None:
        tail = len(ordered) // 500
        bounds = (
            ordered[[tail, -1 - tail]] if ordered[tail] < ordered[-1 - tail] else ordered[[0, -1]]
        )
        linear = Term("linear", (column,), tuple(bounds.tolist()))
        self.plain.append(linear)
        centred = ordered.clip(*bounds) - ordered.mean()
        if abs(np.mean(centred**3)) > np.mean(centred**2) ** 1.5:  # it is skewed
            self.plain.append(self.on_ranks("rank", column))
        if len(distinct) > 4:
            self.curved.append(self.on_ranks("curve", column))
        if len(distinct) <= min(MAX_CODES, len(ordered) / MIN_ROWS_A_CODE):
            self.curved.append(Term("codes", (column,), tuple(distinct.tolist())))
