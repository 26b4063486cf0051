"""Cross-fitted least squares on groups of features, with boosted trees on what is left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from opebench.core.blocks import blocks
from opebench.core.continuous import ContinuousLog
from opebench.models.boosting import Trees, fit_trees
from opebench.models.row_weights import row_weights
from opebench.models.variables import Variable

MAX_ROWS = 60_000
"""Models are fitted to a sample of at most this many rows."""
MIN_TREE_ROWS = 150
MAX_PAIRED = 10

type Groups = list[np.ndarray]
"""Some (rows, features) arrays. The features of one array share a penalty."""


@dataclass(frozen=True, eq=False)
class Rows:
    """A log with what all its models share."""

    log: ContinuousLog
    features: np.ndarray
    """The (contexts, features) array, whose first column is the constant."""
    variables: Sequence[Variable]
    fold: np.ndarray
    """Each context's fold."""
    sample: np.ndarray
    """The rows that are fitted, in random order."""
    seed: int

    @classmethod
    def of(
        cls,
        log: ContinuousLog,
        features: np.ndarray,
        variables: Sequence[Variable],
        fold: np.ndarray,
        seed: int,
    ) -> Self:
        sample = np.random.default_rng(seed).permutation(log.n)[:MAX_ROWS]
        return cls(log, features, variables, fold, sample, seed)

    @cached_property
    def contexts(self) -> np.ndarray:
        """The context of each fitted row."""
        return self.log.context_index.take(self.sample)

    @cached_property
    def weight(self) -> np.ndarray:
        """How much each fitted row counts."""
        return row_weights(self.log).take(self.sample)

    @cached_property
    def held_out(self) -> list[np.ndarray]:
        """For each fold, which of the fitted rows it holds."""
        return [self.fold[self.contexts] == part for part in range(self.fold.max() + 1)]

    def strongest(self, outcomes: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of the features that go most with any of (rows, k) outcomes."""
        x = self.features[self.contexts[:20_000], 1:]
        y = outcomes[:20_000] - outcomes[:20_000].mean(axis=0)
        strength = (x.T @ (y / (y.std(axis=0) + 1e-30))) ** 2 / (x.var(axis=0)[:, None] + 1e-3)
        return 1 + np.argsort(-strength.sum(axis=1), kind="stable")[:count]

    def tree_inputs(self, contexts: np.ndarray, *more: np.ndarray) -> np.ndarray:
        return np.column_stack([*(each.values[contexts] for each in self.variables), *more])

    def grow(
        self, inputs: np.ndarray, outcome: np.ndarray, scores: np.ndarray, weight: np.ndarray
    ) -> list[Trees] | None:
        """Grow each fold's trees on (folds, rows) scores, unless the first gain only by chance."""
        categorical = [k for k, each in enumerate(self.variables) if not each.is_numeric]
        trees: list[Trees] = []
        for held_out, start in zip(self.held_out, scores, strict=True):
            counts = (np.count_nonzero(weight[each]) for each in (held_out, ~held_out))
            if (fewest := min(counts)) < MIN_TREE_ROWS / 3:
                return None
            given = inputs, outcome, start, held_out
            trees.append(fit_trees(*given, "regression", categorical, weight))
            if trees[0].gain < 0.002 + 4 / fewest:
                return None
        return trees

    def predict(
        self, contexts: np.ndarray, of_fold: Callable[[int, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Collect ``of_fold(fold, places)``, for the places in ``contexts`` of each fold."""
        values, fold = np.empty(len(contexts)), self.fold[contexts]
        for part in range(len(self.held_out)):
            places = np.flatnonzero(fold == part)
            for block in blocks(len(places), 32):
                values[places[block]] = of_fold(part, places[block])
        return values


def fit_groups(
    rows: Rows, groups: Callable[[slice], Groups], outcome: np.ndarray, weight: np.ndarray
) -> list[np.ndarray]:
    """Return each fold's ridge coefficients for the features that `design` makes of the groups.

    Each group's penalty maximises the evidence (MacKay 1992), so a group that the log has no use
    for drops out. The outcome should have about unit variance.

    Args:
        groups: It returns the groups of a block of the fitted rows.
    """
    sizes = [1, *(each.shape[1] for each in groups(slice(0, 1)))]
    group = np.repeat(np.arange(len(sizes)), sizes)
    grams = np.zeros((len(rows.held_out), len(group) + 1, len(group) + 1))
    for block in blocks(len(outcome), 32):
        both = np.column_stack([design(groups(block)), outcome[block]])
        both *= np.sqrt(weight[block, None])
        for gram, held_out in zip(grams, rows.held_out, strict=True):
            part = both[held_out[block]]
            gram += part.T @ part
    whole = grams.sum(axis=0)
    gram, moment, count = whole[:-1, :-1], whole[:-1, -1], np.count_nonzero(weight)
    penalty = np.array([1e-6, *[10.0] * (len(sizes) - 1)])
    for _ in range(12 if len(group) < 400 else 5):
        inverse = np.linalg.inv(gram + np.diag(penalty[group]))
        slopes = inverse @ moment
        freedom = np.bincount(group, 1 - penalty[group] * inverse.diagonal(), len(sizes))
        squares = whole[-1, -1] - 2 * slopes @ moment + slopes @ gram @ slopes
        noise = max(squares, 1e-9) / max(count - freedom.sum(), 1)
        lengths = np.bincount(group, slopes**2, len(sizes))
        penalty[1:] = (noise * freedom / (lengths + 1e-30))[1:].clip(1e-4, 1e8)
    others = whole - grams
    return [np.linalg.solve(x[:-1, :-1] + np.diag(penalty[group]), x[:-1, -1]) for x in others]


def design(groups: Groups) -> np.ndarray:
    """Set a constant and the groups side by side."""
    return np.column_stack([np.ones(len(groups[0])), *groups])


def products(features: np.ndarray) -> np.ndarray:
    """Return the squares and the pairwise products of the first few features."""
    first, second = np.triu_indices(min(features.shape[1], MAX_PAIRED))
    return np.asarray(features[:, first] * features[:, second])


def ramps(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return features that each rise by 1 between two knots, and so span the broken lines."""
    return np.asarray(((values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1) - 0.5)


def knots_of(values: np.ndarray, pieces: int) -> np.ndarray:
    """Return knots between which lie equal shares of some values."""
    return np.unique(np.quantile(values, np.linspace(0, 1, pieces + 1)).round(9))


def regress_on_context(
    rows: Rows, outcome: np.ndarray, weight: np.ndarray, *, trees: bool
) -> np.ndarray:
    """Return a cross-fitted prediction for every context, of one number for each fitted row."""
    mean = np.average(outcome, weights=weight)
    scale = float(np.sqrt(np.average((outcome - mean) ** 2, weights=weight))) or 1.0
    outcome = (outcome - mean) / scale
    paired = rows.strongest(np.column_stack([outcome, np.abs(outcome)]), MAX_PAIRED)

    def groups(contexts: np.ndarray) -> Groups:
        x = rows.features[contexts]
        return [x[:, 1:], products(x[:, paired])]

    slopes = fit_groups(rows, lambda block: groups(rows.contexts[block]), outcome, weight)
    every = np.arange(rows.log.n_contexts)
    parts = blocks(len(every), 32)
    scores = np.concatenate([design(groups(every[x])) @ np.transpose(slopes) for x in parts])
    predicted = scores[every, rows.fold]
    if trees and rows.variables:
        inputs = rows.tree_inputs(rows.contexts, predicted[rows.contexts])
        if grown := rows.grow(inputs, outcome, scores[rows.contexts].T, weight):
            predicted = predicted + rows.predict(
                every, lambda part, some: grown[part](rows.tree_inputs(some, predicted[some]))
            )
    return np.asarray(mean + scale * predicted)
