"""Drawing rewards that have given means, and otherwise look like those of a log."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr

from opebench.core.blocks import Index
from opebench.estimators.diagnostics import design_effect

MAX_POOLS, MIN_POOL_ROWS = 30, 100
MAX_COPIES = 2**20
"""The pools of a weighted log hold about this many rewards, or its own number if that is more."""


@dataclass(frozen=True, eq=False)
class Noise:
    """Pools of a log's own rewards, in rising order of their means.

    A reward is drawn from one of the two pools whose means lie on either side of its own, with the
    odds that give it exactly that mean. So clicks stay 0 or 1, ratings stay whole, and spending
    keeps its zeros and its tail, with no distribution assumed.
    """

    rewards: np.ndarray
    """The pools one after another, each in rising order."""
    sizes: np.ndarray
    means: np.ndarray
    group: np.ndarray | None
    correlation: float
    """That of the normal numbers which decide the rewards of two rows in one group."""

    @classmethod
    def of(
        cls,
        reward: np.ndarray,
        predicted: np.ndarray,
        group: np.ndarray | None,
        weight: np.ndarray | None = None,
    ) -> Self:
        """Pool the rewards of rows with similar held-out predictions, in proportion to weights."""
        count = int(np.clip(len(reward) // MIN_POOL_ROWS, 1, MAX_POOLS))
        order = np.argsort(predicted, kind="stable")
        if weight is not None:
            copies = weight[order] * np.clip(
                MAX_COPIES / len(order), 1, 1 / weight[weight > 0].min()
            )
            order = order.repeat(np.diff(np.rint(copies.cumsum()), prepend=0).astype(int))
        bands = np.array_split(reward[order], count)
        rising = isotonic_regression([band.mean() for band in bands], weights=[*map(len, bands)])
        pools = [np.concatenate(bands[a:b]) for a, b in pairwise(rising.blocks)]
        first, last = pools[0], pools[-1]
        tails = first[first < first.mean()], last[last > last.mean()]
        ends = reward.min(keepdims=True), reward.max(keepdims=True)
        by_mean = {pool.mean(): np.sort(pool) for pool in (*tails, *pools, *ends) if len(pool)}
        means = np.array(sorted(by_mean))
        pools = [by_mean[mean] for mean in means]
        sizes, correlation = np.array([*map(len, pools)]), _correlation(reward - predicted, group)
        return cls(np.concatenate(pools), sizes, means, group, correlation)

    def draw(
        self, mean: np.ndarray, rng: np.random.Generator, rows: Index = slice(None)
    ) -> np.ndarray:
        """Return a reward for some rows, given every row's ``mean`` within the log's rewards."""
        mean = mean[rows]
        place = np.interp(mean, self.means, np.arange(len(self.means)))
        pool = place.astype(int) + (rng.random(len(mean)) < place % 1)
        normal = rng.normal(size=len(mean))
        if self.group is not None:
            shared = rng.normal(size=self.group.max() + 1)[self.group[rows]]
            normal = np.sqrt(self.correlation) * shared + np.sqrt(1 - self.correlation) * normal
        sizes, starts = self.sizes[pool], (self.sizes.cumsum() - self.sizes)[pool]
        drawn: np.ndarray = self.rewards[starts + (ndtr(normal) * sizes).astype(int) % sizes]
        return drawn


def _correlation(residual: np.ndarray, group: np.ndarray | None) -> float:
    """Return the residuals' correlation within groups."""
    if group is None or (others := np.bincount(group)[group].mean() - 1) == 0:
        return 0.0
    return float(min(1, (design_effect(residual, group) - 1) / others))
