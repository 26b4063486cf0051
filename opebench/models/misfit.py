"""Whether logging went by the context in a way that its model does not express.

A model's own calibration cannot tell: fitted on the same rows, it is right on average in every
band that it draws itself. So its residuals are tested against curves that it was not given.
"""

import numpy as np

from opebench.core.blocks import Table
from opebench.core.log import Log
from opebench.models.kernel import kernel_features

MAX_ROWS, MAX_CELLS, MAX_COLUMNS, DIRECTIONS = 50_000, 2**20, 48, 16
FALSE_ALARMS = 1e-3
MATERIAL = 0.1
"""A misfit counts if it moves an action's probability by about this share."""


def misfits(log: Log, features: np.ndarray, table: Table, seed: int) -> bool:
    """A score test of each action against bumps along single features and random directions."""
    if features.shape[1] == 1:
        return False
    rng = np.random.default_rng(seed)
    rows = np.arange(log.n)
    if log.n > (most := np.clip(MAX_CELLS // log.n_actions, 2000, MAX_ROWS)):
        rows = np.sort(rng.choice(log.n, most, replace=False))
    contexts, width = log.context_index[rows], features.shape[1] - 1
    x, probs = features.take(contexts, axis=0), table(contexts)
    single = np.eye(width)[:, rng.permutation(width)[:MAX_COLUMNS]]
    mixed = rng.normal(size=(width, DIRECTIONS)) / np.sqrt(max(np.vdot(x, x) / len(x) - 1, 0.1))
    curves = _bumps(x[:, 1:] @ np.hstack([single, mixed], dtype=np.float32))
    curves -= np.ones(len(x), np.float32) @ curves / len(x)

    squares, variance = curves**2, probs * (1 - probs)
    residual = -probs
    residual[np.arange(len(rows)), log.action[rows]] += 1
    score, information = np.abs(residual.T @ curves), variance.T @ squares
    expected = probs.sum(axis=0, dtype=float)[:, None]
    critical = np.sqrt(2 * np.log(score.size / FALSE_ALARMS))
    significant = score > critical * np.sqrt(information) + 4  # rare actions' tails are not normal
    return bool((significant & (score > MATERIAL * np.sqrt(expected * (probs.T @ squares)))).any())


def with_curves(features: np.ndarray, n_actions: int, seed: int) -> np.ndarray:
    """Add what lets a linear model bend: a bump along each feature, and kernel features."""
    bumps = 2 * _bumps(features[:, 1 : 1 + MAX_COLUMNS].copy())
    bumps -= bumps.mean(axis=0, dtype=np.float64).astype(np.float32)
    return np.hstack([features, bumps, kernel_features(features, n_actions, seed)[:, 1:]])


def _bumps(values: np.ndarray) -> np.ndarray:
    """exp(−value²), in place."""
    np.exp(np.negative(np.square(values, out=values), out=values), out=values)
    return values
