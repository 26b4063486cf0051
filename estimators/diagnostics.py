"""Statistics of the importance weights, and of the dependence between rows."""

import numpy as np

from opebench.core.blocks import softmax

ROUNDING = 2e-3
"""How far from 1 the weights of the logging policy itself may be, given rounded probabilities."""
LIGHT = 10
"""Weights that stay below this many times their mean have no tail to speak of."""


def effective_size(ratio: np.ndarray) -> float:
    """Return (Σρ)² / Σρ²: the number of on-policy rows that would give as precise a mean."""
    return float(ratio.sum() ** 2 / (ratio @ ratio)) if ratio.any() else 0.0


def is_on_policy(ratio: np.ndarray) -> bool:
    """Say whether the target is the logging policy, so that every weight is 1."""
    return bool(np.abs(ratio - 1).max() < ROUNDING)


def design_effect(terms: np.ndarray, group: np.ndarray | None, least: float = 1.0) -> float:
    """Return how many times groups raise the variance of a mean (Rao and Scott 1981)."""
    if group is None:
        return 1.0
    centred, sizes = terms - terms.mean(), np.bincount(group)
    if np.ptp(terms) <= 1e-9 * np.abs(terms).max() or len(sizes) < 2:
        return float(sizes @ sizes / len(group))  # with no variation, a group counts as one row
    sums = np.bincount(group, centred)
    return max(least, float(sums @ sums / (centred @ centred)) * len(sums) / (len(sums) - 1))


def excess_tilt(ratio: np.ndarray, own: np.ndarray) -> float:
    """Return the t from 0 to 1 that maximises Σ w log(1 + t (ρ − 1)), for the rows' ``own`` w.

    It is 0 unless the mean of ρ is above 1.
    """
    excess, low, high = ratio - 1, 0.0, 1.0
    if (total := own @ excess) <= 0:
        return 0.0
    tilt = min(0.5, total / (own @ excess**2))
    for _ in range(60):  # Newton's method, kept within a shrinking bracket
        scaled = excess / (1 + tilt * excess)
        if abs(slope := own @ scaled) < 1e-6 * len(ratio) or high - low < 1e-9 * high:
            break
        low, high = (tilt, high) if slope > 0 else (low, tilt)
        tilt += slope / (own @ scaled**2)
        tilt = tilt if low < tilt < high else (low + high) / 2
    return float(tilt)


def pareto_k(ratio: np.ndarray) -> float:
    """The shape of the weights' tail (Vehtari et al. 2024). Above 0.5, the variance is infinite.

    NaN where the tail has fewer than 5 distinct values, as under uniform logging, and where it
    spans less than a factor of 2 or ends near the mean, which is not heavy whatever its shape.
    """
    size = int(np.ceil(min(len(ratio) / 5, 3 * np.sqrt(len(ratio)))))
    if size < 5:
        return np.nan
    cutoff, *largest = np.sort(np.partition(ratio, -size - 1)[-size - 1 :])
    tail = np.array([each - cutoff for each in largest if each > cutoff * (1 + 1e-5)])
    if len(np.unique(tail.round(9))) < 5 or largest[-1] < max(2 * cutoff, LIGHT * ratio.mean()):
        return np.nan
    size, points = len(tail), 30 + int(np.sqrt(len(tail)))
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    theta = 1 / tail[-1] + spacing / (3 * tail[int(size / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(theta, tail)).mean(axis=1)
    likelihood = size * (np.log(-theta / shapes) - shapes - 1)
    shape = np.log1p(-(softmax(likelihood[None])[0] @ theta) * tail).mean()
    return float((size * shape + 5) / (size + 10))
