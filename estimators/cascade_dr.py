"""Cascade-DR, whose model predicts the reward from a slot to the end of its list."""

import numpy as np

from opebench.core.ranking_sample import RankingSample
from opebench.estimators.list_weights import CONDITIONALS
from opebench.estimators.registry import estimator

FOLDS = 3
RIDGE = 2.0
"""The regressions are pulled towards independent clicks, with the force of this many rows."""


def cascade_terms(sample: RankingSample, q_logged: np.ndarray, q_next: np.ndarray) -> np.ndarray:
    """Return each row's term of Cascade-DR.

    Args:
        q_logged: Q(x, a_1:k), the predicted reward from the row's slot onwards.
        q_next: Σ_b π(b | x, a_1:k−1) Q(x, a_1:k−1, b).
    """
    ratio = sample.assuming("cascade").ratio
    return np.asarray(ratio * (sample.reward - q_logged) + sample.log.above(ratio) * q_next)


@estimator("cascade-dr", needs=[CONDITIONALS, "reward-model"], source="Kiyohara et al. 2022")
def cascade_dr(sample: RankingSample) -> np.ndarray:
    """Σ_k w_k (r_k − Q_k) + w_k−1 E_π[Q_k], with the weights w of rips.

    Q_k is the target's reward from slot k onwards. It is cross-fitted from the last slot upwards,
    by regressions on the reward model's predictions for the slot and for those around it.
    """
    log, slots = sample.log, sample.slots("conditional")
    q, weight = sample.q_logged, np.sqrt(sample.assuming("cascade").ratio)
    expected = slots.under_target(sample.models.reward().table)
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
    return cascade_terms(sample, q_logged, q_next)


def _regress(design: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fit a ridge regression whose prior is a slope of 1 on the first column."""
    prior = np.eye(design.shape[1])[0]
    if not weight.any():
        return prior
    weighted = design.T * (weight * weight.sum() / (weight @ weight))
    penalty = np.diag(RIDGE * (design**2).mean(axis=0) + 1e-12)
    change = np.linalg.solve(weighted @ design + penalty, weighted @ (outcome - design[:, 0]))
    return np.asarray(prior + change)
