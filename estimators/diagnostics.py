"""Statistics of the importance weights, and of the dependence between rows."""

from typing import NamedTuple

import numpy as np

from opebench.core.actions import from_table
from opebench.core.blocks import softmax
from opebench.core.sample import Sample

ROUNDING = 2e-3
"""How far from 1 the weights of the logging policy itself may be, given rounded probabilities."""


class MissingWeight(NamedTuple):
    """The shares of a target's probability that the log's rows do not stand for."""

    unsupported: float
    """On actions that logging never takes."""
    unexplained: float
    """The rest of the mean weight's shortfall from 1, as far as it is beyond chance."""


def effective_size(ratio: np.ndarray) -> float:
    """Return (Σρ)² / Σρ²: the number of on-policy rows that would give as precise a mean."""
    return float(ratio.sum() ** 2 / (ratio @ ratio)) if ratio.any() else 0.0


def is_on_policy(sample: Sample) -> bool:
    """Say whether the target is the logging policy, so that every weight is 1."""
    return bool(np.abs(sample.ratio - 1).max() < ROUNDING)


def design_effect(terms: np.ndarray, group: np.ndarray | None) -> float:
    """Return how many times groups raise the variance of a mean (Rao and Scott 1981)."""
    if group is None:
        return 1.0
    centred, sizes = terms - terms.mean(), np.bincount(group)
    if np.ptp(terms) <= 1e-9 * np.abs(terms).max() or len(sizes) < 2:
        return float(sizes @ sizes / len(group))  # with no variation, a group counts as one row
    sums = np.bincount(group, centred)
    return max(1.0, float(sums @ sums / (centred @ centred)) * len(sums) / (len(sums) - 1))


def mean_weight_error(sample: Sample) -> float:
    """Return the standard error of the mean weight."""
    ratio = sample.ratio
    return float(np.sqrt(ratio.var() / sample.n * design_effect(ratio, sample.group)))


def excess_tilt(ratio: np.ndarray) -> float:
    """Return the t from 0 to 1 that maximises Σ log(1 + t (ρ − 1)). It is 0 unless mean ρ > 1."""
    excess, low, high = ratio - 1, 0.0, 1.0
    if excess.sum() <= 0:
        return 0.0
    tilt = min(0.5, excess.sum() / (excess @ excess))
    for _ in range(60):  # Newton's method, kept within a shrinking bracket
        scaled = excess / (1 + tilt * excess)
        if abs(slope := scaled.sum()) < 1e-6 * len(ratio) or high - low < 1e-9 * high:
            break
        low, high = (tilt, high) if slope > 0 else (low, tilt)
        tilt += slope / (scaled @ scaled)
        tilt = tilt if low < tilt < high else (low + high) / 2
    return float(tilt)


def balanced_weights(ratio: np.ndarray) -> np.ndarray:
    """Return weights with a mean of 1. As in empirical likelihood, the heaviest give up the excess.

    Where no row has weight, all count alike.
    """
    weights = ratio / (1 + excess_tilt(ratio) * (ratio - 1)) if ratio.any() else np.ones(len(ratio))
    balanced: np.ndarray = weights / weights.mean()
    return balanced


def missing_weight(sample: Sample) -> MissingWeight:
    """Split the mean weight's shortfall from 1 by its cause."""

    def compute() -> MissingWeight:
        shortfall, error = 1 - float(sample.ratio.mean()), mean_weight_error(sample)
        # An action that is unlogged only by chance has its weight carried by other rows.
        unsupported = float(
            np.clip(shortfall + 3 * error, 0, np.nan_to_num(unsupported_mass(sample)))
        )
        if sample.log.logging_probs is not None:
            unsupported = float(np.nan_to_num(unsupported_mass(sample)))
        rest = max(shortfall - unsupported, 0)
        return MissingWeight(unsupported, max(rest**2 - (3 * error) ** 2, 0) ** 0.5)

    return sample.cached(("missing weight", sample.source), compute)


def unsupported_by_action(sample: Sample) -> np.ndarray:
    """Return the target's mean probability of each action, where logging never takes it.

    That is where it has no propensity, if all are logged. Otherwise it is if no row has the action.
    """

    def compute() -> np.ndarray:
        log, mass = sample.log, np.zeros(sample.log.n_actions)
        unseen = np.bincount(log.action, minlength=log.n_actions) == 0
        if log.logging_probs is None and not unseen.any():
            return mass
        shape = (log.n_contexts, log.n_actions)
        logging = from_table(log.logging_probs or np.broadcast_to(~unseen, shape).__getitem__)
        for block, _, place in log.blocks():
            actions, probs = sample.policy.support(block)
            rows = np.bincount(place, minlength=len(probs))
            lacking = probs * (logging(block, actions) == 0)
            if actions is None:
                mass += rows @ lacking
            else:
                mass += np.bincount(
                    actions.clip(0).ravel(), (lacking * rows[:, None]).ravel(), len(mass)
                )
        return mass / log.n

    return sample.cached("unsupported by action", compute)


def unsupported_mass(sample: Sample) -> float:
    """Return the sum of `unsupported_by_action`, or NaN if only logged actions' π is known."""
    return np.nan if sample.target.policy is None else float(unsupported_by_action(sample).sum())


def pareto_k(ratio: np.ndarray) -> float:
    """The shape of the weights' tail (Vehtari et al. 2024). Above 0.5, the variance is infinite.

    NaN where the tail has fewer than 5 distinct values, as under uniform logging.
    """
    size = int(np.ceil(min(len(ratio) / 5, 3 * np.sqrt(len(ratio)))))
    if size < 5:
        return np.nan
    cutoff, *largest = np.sort(np.partition(ratio, -size - 1)[-size - 1 :])
    tail = np.array([each - cutoff for each in largest if each > cutoff * (1 + 1e-5)])
    if len(np.unique(tail.round(9))) < 5:
        return np.nan
    size, points = len(tail), 30 + int(np.sqrt(len(tail)))
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    theta = 1 / tail[-1] + spacing / (3 * tail[int(size / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(theta, tail)).mean(axis=1)
    likelihood = size * (np.log(-theta / shapes) - shapes - 1)
    shape = np.log1p(-(softmax(likelihood[None])[0] @ theta) * tail).mean()
    return float((size * shape + 5) / (size + 10))
