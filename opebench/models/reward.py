"""Expected rewards, cross-fitted."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opebench.core.actions import Actions, pick
from opebench.core.blocks import Index, blocks, sigmoid
from opebench.core.errors import FitWarning
from opebench.core.log import Log
from opebench.core.sample import Prediction
from opebench.models.design import Design
from opebench.models.external import RewardRegression, require_weights
from opebench.models.folds import by_fold
from opebench.models.logistic import MergedRows, fit_logistic, pair_scores, scores_at
from opebench.models.ridge import Fit, fit_folds


@dataclass(frozen=True)
class Scale:
    """The range of which the built-in model fits each reward's fraction."""

    low: float
    span: float

    @classmethod
    def of(cls, reward: np.ndarray, centred: bool = False) -> Scale:
        """Return the rewards' range.

        With ``centred``, rewards that spread around a middle get twice that, and so lie where the
        logistic curve is nearly straight.
        """
        low, span = float(reward.min()), float(np.ptp(reward))
        at_ends = ((reward == low) | (reward == reward.max())).mean()
        if centred and at_ends < 0.05 and 0.25 < (reward.mean() - low) / span < 0.75:
            return cls(low - span / 2, 2 * span)
        return cls(low, span)

    def fraction(self, reward: np.ndarray) -> np.ndarray:
        return np.asarray((reward - self.low) / (self.span or 1))

    def reward(self, log_odds: np.ndarray) -> np.ndarray:
        fraction = sigmoid(log_odds)
        return fraction if self == Scale(0, 1) else self.low + self.span * fraction.astype(float)


type Correction = Callable[[Sequence[np.ndarray], np.ndarray], np.ndarray | None]
"""A function from each fold's weights, and the folds, to what to add to the contexts' log-odds."""


def builtin_reward(
    log: Log,
    features: np.ndarray,
    fold: np.ndarray,
    weight: np.ndarray | None = None,
    correction: Correction | None = None,
    one_covariance: bool = True,
) -> Prediction:
    """Cross-fit the built-in model, which is the flexible one if it has a ``correction``.

    With ``one_covariance`` the folds share that of all rows. That is faster with many features,
    but moves the penalty a little where the rows hardly outnumber the weights.
    """
    scale = Scale.of(log.reward, centred=correction is not None)
    merged = MergedRows.merge(log, scale.fraction(log.reward), weight)
    design, fold_of_pair = Design.of(features), fold[merged.context]
    geometry = merged.geometry(design, slice(None), log.n_actions) if one_covariance else None
    logged = np.empty(len(merged.context), np.float32)

    def fit_without(part: int) -> Fit:
        held_out = fold_of_pair == part
        fit = fit_logistic(design, merged, ~held_out, log.n_actions, geometry)
        pairs = merged.context[held_out], merged.action[held_out]
        logged[held_out] = pair_scores(features, fit.weights, *pairs)
        return fit

    fits = fit_folds(fit_without, fold.max() + 1, log.n_actions * design.width)
    if not all(fit.converged for fit in fits):
        warnings.warn("The reward model did not converge.", FitWarning, stacklevel=2)
    weights = [fit.weights for fit in fits]
    log_odds = by_fold(features, fold, [partial(scores_at, each) for each in weights])
    if (added := correction(weights, fold) if correction else None) is not None:
        added = np.broadcast_to(added, (log.n_contexts, log.n_actions))
        logged += added[merged.context, merged.action]

    def table(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        scores = log_odds(contexts, actions)
        if added is not None:
            scores += pick(added[contexts], actions)
        rewards = scale.reward(scores)
        return rewards if actions is None else np.where(actions < 0, 0, rewards)

    return Prediction(scale.reward(logged).astype(float)[log.pairs.of_row], table)


def external_reward(
    model: Any,
    log: Log,
    features: np.ndarray,
    fold: np.ndarray,
    weight: np.ndarray | None,
    seed: int,
) -> Prediction:
    """Cross-fit a user's scikit-learn model."""
    if log.weight is not None:
        require_weights("reward model", model)
        weight = log.weight if weight is None else log.weight * weight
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
