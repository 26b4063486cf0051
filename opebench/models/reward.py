"""Expected rewards, cross-fitted."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from opebench.core.actions import Actions
from opebench.core.blocks import blocks, sigmoid
from opebench.core.errors import FitWarning
from opebench.core.log import Log
from opebench.core.sample import Prediction
from opebench.models.external import RewardRegression
from opebench.models.folds import at_pairs, by_fold
from opebench.models.logistic import Cells, cell_scores, fit_logistic


def builtin_reward(
    log: Log, features: np.ndarray, fold: np.ndarray, weight: np.ndarray | None
) -> Prediction:
    """Cross-fit the built-in model."""
    low, span = float(log.reward.min()), float(np.ptp(log.reward))
    fraction = (log.reward - low) / (span or 1)
    cells = Cells.merge(log, fraction, np.ones(log.n) if weight is None else weight)
    logged, predictors = np.empty(len(cells.context)), []

    def rescale(scores: np.ndarray) -> np.ndarray:
        return (
            sigmoid(scores) if (low, span) == (0, 1) else low + span * sigmoid(scores).astype(float)
        )

    def predict(weights: np.ndarray, x: np.ndarray, actions: Actions | None) -> np.ndarray:
        if actions is None:
            return rescale(x @ weights.T)
        return at_pairs(lambda *pairs: rescale(cell_scores(x, weights, *pairs)), actions)

    for part in range(fold.max() + 1):
        held_out = fold[cells.context] == part
        fit = fit_logistic(features, cells, ~held_out, log.n_actions)
        if not fit.converged:
            warnings.warn("The reward model did not converge.", FitWarning, stacklevel=2)
        pairs = cells.context[held_out], cells.action[held_out]
        logged[held_out] = rescale(cell_scores(features, fit.weights, *pairs))
        predictors.append(partial(predict, fit.weights))
    return Prediction(logged[log.pairs.of_row], by_fold(features, fold, predictors))


def external_reward(
    model: Any,
    log: Log,
    features: np.ndarray,
    fold: np.ndarray,
    weight: np.ndarray | None,
    seed: int,
) -> Prediction:
    """Cross-fit a user's scikit-learn model."""
    logged, predictors = np.empty(log.n), []
    for part in range(fold.max() + 1):
        held_out = fold[log.context_index] == part
        train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        regression = RewardRegression(
            model,
            features[log.context_index[train]],
            log.action[train],
            log.reward[train],
            None if weight is None else weight[train],
            log.n_actions,
            seed,
        )
        for block in blocks(len(test), regression.width // 16):
            rows = test[block]
            logged[rows] = regression.at(features[log.context_index[rows]], log.action[rows])
        predictors.append(regression)
    return Prediction(logged, by_fold(features, fold, predictors))
