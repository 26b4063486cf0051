"""Sets of candidates of any sizes, laid end to end so that none is padded."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.actions import ActionFn, Actions
from opebench.core.blocks import BLOCK_CELLS, Index, read_only


@dataclass(frozen=True, eq=False)
class Runs:
    """Rows that come in runs, one for each decision. No run is empty."""

    starts: np.ndarray
    """Decision ``i`` has the rows from ``starts[i]`` up to ``starts[i + 1]``."""

    @property
    def n(self) -> int:
        """The number of decisions."""
        return len(self.starts) - 1

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def sizes(self) -> np.ndarray:
        return read_only(np.diff(self.starts))

    @cached_property
    def owner(self) -> np.ndarray:
        """The decision of each row."""
        return read_only(self.spread(np.arange(self.n, dtype=np.int32)))

    def spread(self, by_decision: np.ndarray) -> np.ndarray:
        """Repeat each decision's value for each of its rows."""
        return np.repeat(by_decision, self.sizes, axis=0)

    def sum(self, by_row: np.ndarray) -> np.ndarray:
        """Add up the rows of each decision. Truth values are counted."""
        return np.add.reduceat(by_row, self.starts[:-1], dtype=np.result_type(by_row, np.float32))

    def max(self, by_row: np.ndarray) -> np.ndarray:
        """Return the highest value of each decision."""
        return np.maximum.reduceat(by_row, self.starts[:-1])

    def normalised(self, mass: np.ndarray) -> np.ndarray:
        """Scale each decision's values so that they sum to 1."""
        return np.asarray(mass / self.spread(self.sum(mass)))

    def softmax(self, scores: np.ndarray) -> np.ndarray:
        """Turn one score a row into probabilities within each decision."""
        return self.normalised(np.exp(scores - self.spread(self.max(scores))))

    def greedy(self, scores: np.ndarray) -> np.ndarray:
        """Give each decision's highest score all the probability, which ties share."""
        return self.normalised((scores == self.spread(self.max(scores))).astype(float))

    def uniform(self) -> np.ndarray:
        """Give the rows of each decision equal probabilities."""
        return self.spread(1 / self.sizes)

    def rows_of(self, decisions: np.ndarray) -> tuple[np.ndarray, Runs]:
        """Return the rows of some decisions, and the runs in which they then lie."""
        runs = Runs(np.concatenate([[0], self.sizes[decisions].cumsum()]))
        return np.arange(runs.n_rows) + runs.spread(self.starts[decisions] - runs.starts[:-1]), runs

    def choices_of(
        self, decisions: np.ndarray, chosen: np.ndarray
    ) -> tuple[np.ndarray, Runs, np.ndarray]:
        """Do the same, and also return where the ``chosen`` row of each of them then lies."""
        rows, runs = self.rows_of(decisions)
        return rows, runs, runs.starts[:-1] + (chosen - self.starts[:-1])[decisions]

    def by_size(self) -> Iterator[np.ndarray]:
        """Yield the decisions in blocks of equal size, which therefore need no padding."""
        order = np.argsort(self.sizes, kind="stable")
        for same in np.split(order, np.flatnonzero(np.diff(self.sizes[order])) + 1):
            step = max(1, BLOCK_CELLS // int(self.sizes[same[0]]))
            yield from (same[start : start + step] for start in range(0, len(same), step))

    def padded(self, decisions: Index) -> Actions:
        """Return the rows of some decisions as a (decisions, largest size) array padded with -1."""
        sizes = self.sizes[decisions, None]
        place = np.arange(sizes.max())
        return np.where(place < sizes, self.starts[:-1][decisions, None] + place, -1)

    def table(self, by_row: np.ndarray) -> ActionFn:
        """Serve one value a row as a function whose "actions" are the rows' numbers."""

        def values(decisions: Index, rows: Actions | None = None, /) -> np.ndarray:
            rows = self.padded(decisions) if rows is None else rows
            return np.where(rows < 0, 0, by_row[rows])

        return values

    def flat(self, table: ActionFn) -> np.ndarray:
        """Read such a function at every row."""
        return table(self.owner, np.arange(self.n_rows)[:, None])[:, 0]


@dataclass(frozen=True, eq=False)
class CandidateSets(Runs):
    """The candidates of some decisions, a row each."""

    item: np.ndarray
    """Each candidate's index into ``labels``."""
    labels: pd.Index
    features: pd.DataFrame
    """Each candidate's numbers, times and categories, with any gaps. It may have no columns."""
    source_row: np.ndarray
    """Each candidate's row in the table that the user gave."""

    @classmethod
    def group(
        cls,
        decision: np.ndarray,
        item: np.ndarray,
        labels: pd.Index,
        features: pd.DataFrame | Iterator[tuple[str, Any]],
    ) -> CandidateSets:
        """Bring together the rows of each decision, given its index from 0 in each row.

        The features may come as an iterator of names and columns, which can then be freed in turn.
        """
        starts = np.concatenate([[0], np.bincount(decision).cumsum()])
        in_order = bool(np.all(decision[1:] >= decision[:-1]))
        # Sorting numbers that hold both the decision and the row is faster than a stable argsort.
        order = np.sort((decision.astype(np.int64) << 32) + np.arange(len(decision))).astype(
            np.int32
        )
        given = features.items() if isinstance(features, pd.DataFrame) else features
        columns = {name: reordered(x, None if in_order else order) for name, x in given}
        frame = pd.DataFrame(columns, index=pd.RangeIndex(len(decision)), copy=False)
        return cls(starts, item[order], labels, frame, order)

    def take(self, decisions: np.ndarray) -> CandidateSets:
        """Return the sets of some decisions alone."""
        rows, runs = self.rows_of(decisions)
        features = self.features.take(rows).reset_index(drop=True)
        return CandidateSets(
            runs.starts, self.item[rows], self.labels, features, self.source_row[rows]
        )

    def in_source_order[T: (np.ndarray, pd.DataFrame)](self, by_row: T) -> T:
        """Put one value a candidate into the order of the user's table."""
        return by_row.take(np.argsort(self.source_row, kind="stable"), axis=0)


@dataclass(frozen=True, eq=False)
class CandidatePolicy:
    """A policy that is given by its probability of each candidate."""

    sets: Runs
    probs: np.ndarray

    def prob(self, contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        return self.sets.table(self.probs)(contexts, actions)

    def support(self, contexts: Index, /) -> tuple[Actions | None, np.ndarray]:
        rows = self.sets.padded(contexts)
        return rows, self.prob(contexts, rows)


def reordered(values: Any, order: np.ndarray | None) -> pd.Series[Any]:
    """Return a column's values at some rows, or all of them, without the cost of its index."""
    array = pd.Series(values, copy=False).array
    return pd.Series(array if order is None else array.take(order), copy=False)
