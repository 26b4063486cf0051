"""A copy of a log with new rewards, sampled as the log itself was.

Many logs keep every row that earned a reward, and few of the others. Their weights then follow the
rewards, so new rewards need new rows and new weights.
"""

from collections.abc import Callable

import numpy as np

from opebench.core.blocks import blocks
from opebench.core.log import Log

MIN_RATIO = 1.5
"""Weights follow the reward if their means with and without one are this many times apart."""


def redrawn(
    log: Log,
    rewards: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    rows: np.ndarray | None = None,
) -> tuple[Log, np.ndarray]:
    """Return a log with new rewards, and the original's row of which each row is a copy.

    Args:
        rewards: Draws a reward for each of some rows.
        rows: The rows to copy, unless weights follow the rewards. By default, each once.
    """
    if log.weight is None or (odds := _odds(log.reward, log.weight)) is None:
        rows = np.arange(log.n) if rows is None else rows
        return log.take(rows).with_reward(rewards(rows)), rows
    stands_for, parts = np.where(log.reward == 0, *odds), []
    copies = rng.poisson(stands_for)  # the rows before they were sampled
    for block in blocks(log.n, int(stands_for.mean())):
        drawn = np.arange(block.start, block.stop).repeat(copies[block])
        reward = rewards(drawn)
        kept = rng.random(len(drawn)) * np.where(reward == 0, *odds) < 1
        parts.append((drawn[kept], reward[kept]))
    rows, reward = map(np.concatenate, zip(*parts, strict=True))
    weight = (log.weight / stands_for)[rows] * np.where(reward == 0, *odds)
    return log.take(rows)._with(reward=reward, weight=weight / weight.mean()), rows


def _odds(reward: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """One row in this many was kept, of those with a reward of 0 and of the others."""
    if not np.ptp(earned := (reward != 0).astype(int)):
        return None
    means = np.bincount(earned, weight) / np.bincount(earned)
    return means / means.min() if means.max() > MIN_RATIO * means.min() > 0 else None
