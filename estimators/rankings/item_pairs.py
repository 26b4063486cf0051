"""The effects of particular pairs of items in a list, such as near copies that split the clicks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
lazy from scipy.sparse.linalg import lsqr

from opebench.core.rankings import RankingLog

FOLDS = 5
MAX_ENTRIES = 2**24
MIN_ROWS = 5
"""Pairs are modelled only if the log has this many rows for each, on average."""
EVIDENCE = 2.5
"""Pairs' mean residuals must spread by this many standard errors more than chance would."""


@dataclass(frozen=True, eq=False)
class PairEffects:
    """A cross-fitted ridge regression of a row's residual on which items are above and below it."""

    log: RankingLog
    fold: np.ndarray
    effects: np.ndarray
    """For each fold, the (above or below, item, other item) effects on the log-odds."""

    @classmethod
    def fit(
        cls, log: RankingLog, residual: np.ndarray, variance: np.ndarray, seed: int
    ) -> Self | None:
        """Fit the effects, given each row's residual and its variance, if the log shows any."""
        entries, size = log.n * (log.n_slots - 1), log.n_actions**2
        if not MIN_ROWS * 2 * size <= entries <= MAX_ENTRIES:
            return None
        design = _indicators(log, log.action)
        scores, noise, information = (x @ design for x in (residual, residual**2, variance))
        excess = ((scores**2 - noise) / (information + 1e-300)).reshape(2, -1).sum(axis=1)
        null = (2 * (noise / (information + 1e-300)) ** 2).reshape(2, -1).sum(axis=1)
        dispersion = residual @ residual / variance.sum()
        prior = excess / (information.reshape(2, -1).sum(axis=1) + 1e-300)
        prior = np.where(excess > EVIDENCE * np.sqrt(null), prior, 0)
        if not prior.any():
            return None

        unit = log.decision if log.group is None else log.group
        fold = np.random.default_rng(seed).integers(FOLDS, size=unit.max() + 1)[unit]
        scale, root = np.repeat(np.sqrt(prior), size), np.sqrt(variance + 1e-12)
        scaled = (sparse.diags_array(root) @ design @ sparse.diags_array(scale)).tocsr()
        fits = [
            lsqr(scaled[rows], (residual / root)[rows], dispersion**0.5, iter_lim=15)[0]
            for rows in (fold != part for part in range(FOLDS))
        ]
        return cls(log, fold, scale * np.array(fits))

    def __call__(self, items: np.ndarray) -> np.ndarray:
        """Return the (2, rows) total effects of the items above and below, given an item a row."""
        found = np.zeros((2, self.log.n))
        for rows, side, pair in _pairs(self.log, items):
            found[side, rows] += self.effects[self.fold[rows], pair]
        return found


def _pairs(log: RankingLog, items: np.ndarray) -> list[tuple[np.ndarray, int, np.ndarray]]:
    """For each distance between slots and each side, list the rows and their pairs' indices."""
    found, count = [], log.n_actions
    for distance in range(1, log.n_slots):
        upper, lower = log.rows[:, :-distance], log.rows[:, distance:]
        both = (upper >= 0) & (lower >= 0)
        for side, (rows, others) in enumerate(
            [(lower[both], upper[both]), (upper[both], lower[both])]
        ):
            found.append((rows, side, (side * count + items[rows]) * count + items[others]))
    return found


def _indicators(log: RankingLog, items: np.ndarray) -> sparse.csr_array:
    found = _pairs(log, items)
    rows, pairs = (np.concatenate([each[k] for each in found], dtype=np.int32) for k in (0, 2))
    return sparse.csr_array((np.ones(len(rows)), (rows, pairs)), (log.n, 2 * log.n_actions**2))
