"""An additive reward model, which finds the curves, codes and interactions that a log supports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from opebench.models.logistic import scores_at
from opebench.policies.regression.hierarchy import Hierarchy
from opebench.policies.regression.screening import Screen
from opebench.policies.regression.terms import Dictionary, Term, design
from opebench.policies.task import Inputs, Shared

MAX_WIDTH, MAX_WORK, MAX_ENTRIES = 160, 6e7, 2**26
"""Limits on the number of functions d, on actions × d³, and on rows × d."""
LINEAR_SHARE = 0.6
"""The share of those functions that the linear terms may take."""
SCREENED_ROWS = 30_000
SEARCHES, NEWTON_STEPS, EVIDENCE_STEPS = 2, 2, 2


@dataclass(frozen=True, eq=False)
class Additive(Shared):
    """These scores are sums of terms, with weights for each action.

    Attributes:
        weights: (actions, 1 + functions): an intercept, and then the weights of each term.
    """

    saved_as: ClassVar[str] = "additive"
    terms: Sequence[Term]
    weights: np.ndarray

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return np.asarray(design(self.terms, inputs.features)[0] @ self.weights.T)

    def at(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        return scores_at(self.weights, design(self.terms, inputs.features)[0], actions)


def mean_log_odds(fraction: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Return the log-odds of the mean reward, which are finite whatever the rewards."""
    weight = np.ones(len(fraction)) if weight is None else weight
    return float(logit((weight @ fraction + 0.5) / (weight.sum() + 1)))


def fit_additive(
    features: np.ndarray,
    action: np.ndarray,
    fraction: np.ndarray,
    n_actions: int,
    dictionary: Dictionary,
    weight: np.ndarray | None = None,
) -> Additive:
    """Fit linear log-odds, and then add the terms that the residuals call for.

    Args:
        features: (rows, features), in random order.
        fraction: Each row's reward, from 0 to 1. The logistic loss is a quasi-likelihood for it.
        weight: How much each row counts, by default 1.
    """
    model, width = Hierarchy(features, action, n_actions), _width(len(action), n_actions)
    weights = np.ones(len(action)) if weight is None else weight
    base = mean_log_odds(fraction, weights)

    def residuals(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        predicted = expit(base + scores)
        residual, curvature = fraction - predicted, predicted * (1 - predicted) + 1e-4
        unfitted = max(1 - model.freedom / len(residual), 0.1)
        dispersion = np.clip(weights @ residual**2 / (weights @ curvature) / unfitted, 1e-4, 1)
        return residual, curvature, dispersion

    def screen(scores: np.ndarray) -> Screen:
        (residual, curvature, dispersion), some = residuals(scores), slice(SCREENED_ROWS)
        residual, variance = weights * residual, weights * dispersion * curvature
        return Screen(features[some], action[some], residual[some], variance[some])

    def improved(scores: np.ndarray) -> np.ndarray:
        for _ in range(NEWTON_STEPS):
            residual, curvature, dispersion = residuals(scores)
            working = scores + residual / curvature
            scores = model.fit(working, weights * curvature / dispersion, EVIDENCE_STEPS)
        return scores

    scores, terms = np.zeros(len(action)), dictionary.plain
    if len(dictionary.knots) > LINEAR_SHARE * width:
        terms = [terms[k] for k in np.argsort(screen(scores).p_values(terms), kind="stable")]
    model.add(terms, LINEAR_SHARE * width)
    scores = improved(scores)
    for _ in range(SEARCHES):
        if not model.add(screen(scores).new_terms(dictionary, model.terms), width):
            break
        scores = improved(scores)
    improved(scores)
    return Additive(tuple(model.terms), model.weights(base))


def fit_multiplier(
    features: np.ndarray,
    action: np.ndarray,
    outcome: np.ndarray,
    predicted: np.ndarray,
    n_actions: int,
    dictionary: Dictionary,
    weight: np.ndarray,
) -> Additive:
    """Fit the linear m in E[outcome] = predicted × m(x, a), where predictions are positive.

    The outcome's variance is taken to be in proportion to its prediction.
    """
    model = Hierarchy(features, action, n_actions)
    model.add(dictionary.plain, LINEAR_SHARE * _width(len(action), n_actions))
    overall = weight @ outcome / (weight @ predicted)
    unit = weight @ np.abs(outcome) / (weight @ predicted) or 1.0
    excess = (outcome / predicted - overall) / unit
    precision = weight * predicted / (np.average(predicted * excess**2, weights=weight) + 1e-9)
    model.fit(excess, precision, 4 * EVIDENCE_STEPS)
    return Additive(tuple(model.terms), model.weights(overall / unit) * np.float32(unit))


def _width(rows: int, n_actions: int) -> float:
    return float(min(MAX_WIDTH, (MAX_WORK / n_actions) ** (1 / 3), MAX_ENTRIES / rows))
