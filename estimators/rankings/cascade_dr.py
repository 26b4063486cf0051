"""Cascade-DR, whose model predicts the reward from a slot to the end of its list."""

from typing import Literal

import numpy as np

from opebench.core.ranking_sample import RankingSample
from opebench.estimators.rankings.weights import CONDITIONALS
from opebench.estimators.registry import estimator

FOLDS = 3
RIDGE = 2.0
"""The regressions are pulled towards independent clicks, with the force of this many rows."""


@estimator("cascade-dr", needs=[CONDITIONALS, "reward-model"], source="Kiyohara et al. 2022")
def cascade_dr(sample: RankingSample, q: Literal["fitted", "given"] = "fitted") -> np.ndarray:
    """Σ_k w_k (r_k − Q_k) + w_k−1 E_π[Q_k], with the weights w of rips.

    Q_k is the target's reward from slot k onwards. It is cross-fitted from the last slot upwards,
    by regressions on the reward model's predictions for the slot and for those above it. With
    q=given, those predictions are Q as they are, like obp's ``q_hat``.
    """
    ratio, logged = sample.assuming("cascade").ratio, sample.q_logged
    expected = sample.slots("conditional").under_target(sample.models.reward().table)
    if q == "fitted":
        logged, expected = _fit_backwards(sample, logged, expected, np.sqrt(ratio))
    return np.asarray(ratio * (sample.reward - logged) + sample.log.above(ratio) * expected)


def _fit_backwards(
    sample: RankingSample, q: np.ndarray, expected: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn predictions of a slot's reward into those of Q, at the logged item and on average."""
    log = sample.log
    earlier = log.to_rows(log.by_list(q).cumsum(axis=1)) - q
    later = expected[log.first_rows][log.decision]  # it depends on the context alone
    unit = log.decision if log.group is None else log.group
    fold = np.random.default_rng(sample.models.seed).integers(FOLDS, size=unit.max() + 1)[unit]

    q_logged, q_next, onward = np.zeros(log.n), np.zeros(log.n), np.zeros(log.n_lists)
    for of_slot in log.rows.T[::-1]:
        rows = of_slot[of_slot >= 0]
        lists, left = log.decision[rows], (log.rows[log.decision[rows]] >= 0).sum(axis=1)
        around = np.column_stack([np.ones(len(rows)), earlier[rows], later[rows], left])
        logged, mean = (np.column_stack([around * x[rows, None], around]) for x in (q, expected))
        outcome = sample.reward[rows] + onward[lists]
        for part in range(FOLDS):
            own = fold[rows] == part
            slopes = _regress(logged[~own], outcome[~own], weight[rows][~own])
            q_logged[rows[own]], q_next[rows[own]] = logged[own] @ slopes, mean[own] @ slopes
        onward[lists] = q_next[rows]
    return q_logged, q_next


def _regress(design: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fit a ridge regression whose prior is a slope of 1 on the first column."""
    prior = np.eye(design.shape[1])[0]
    if not weight.any():
        return np.asarray(prior)
    weighted = design.T * (weight * weight.sum() / (weight @ weight))
    penalty = np.diag(RIDGE * (design**2).mean(axis=0) + 1e-12)
    change = np.linalg.solve(weighted @ design + penalty, weighted @ (outcome - design[:, 0]))
    return np.asarray(prior + change)
