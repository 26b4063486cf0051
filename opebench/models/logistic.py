"""The built-in reward model: logistic in the context, with weights for each action.

An action's weights are shared ones plus its own, and the evidence decides how far its own may
stray. So the model is additive where the log shows no interaction, and one model an action where
it does. Rewards of any kind are fitted as fractions of their range (a quasi-likelihood).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from opebench.core.blocks import blocks, sigmoid
from opebench.core.log import Log
from opebench.models.ridge import Fit, Geometry, Pass, fit_ridge
from opebench.models.row_weights import row_weights

TOLERANCE = 1e-2
FEW_ACTIONS = 24
"""Up to here, scoring every action by a matrix product is faster than picking out one."""


@dataclass(frozen=True)
class MergedRows:
    """A log's rows, merged where they have the same context and action, in order of context."""

    context: np.ndarray
    action: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    """The mean reward, as a fraction of the rewards' range."""

    variance: np.ndarray
    binary: bool

    @classmethod
    def merge(cls, log: Log, fraction: np.ndarray, weight: np.ndarray | None = None) -> MergedRows:
        """Merge a log's rows. They count by the log's own weights, times ``weight`` if given."""
        context, action, of_row = log.pairs
        weight = row_weights(log, fraction) * (1 if weight is None else weight)
        total = np.bincount(of_row, weight)
        mean, square = (np.bincount(of_row, weight * fraction**k) / (total + 1e-30) for k in (1, 2))
        moments = np.array([total, mean, square - mean**2], np.float32)
        return cls(context, action, moments[0], moments[1], moments[2], not (fraction % 1).any())


def fit_logistic(features: np.ndarray, merged: MergedRows, keep: np.ndarray, n_actions: int) -> Fit:
    """Fit E[fraction | x, a] = sigmoid(weights[a] · x) to the merged rows that ``keep`` marks."""
    context, action = merged.context[keep], merged.action[keep].astype(np.int32)
    weight, mean = merged.weight[keep], merged.mean[keep]
    starts = np.concatenate([[0], np.bincount(context, minlength=len(features)).cumsum()])
    shape = (len(features), n_actions)
    counts = sparse.csr_array((weight, action, starts.astype(np.int32)), shape)
    geometry = Geometry(features, counts, shared=True)
    residuals = counts.T.copy()

    within = _total(weight * merged.variance[keep])
    overall = (_total(weight * mean) + 0.5) / (_total(weight) + 1)
    centre = np.zeros(features.shape[1], np.float32)
    centre[0] = np.log(overall / (1 - overall))

    def combine(offsets: np.ndarray) -> np.ndarray:
        weights: np.ndarray = offsets[:-1] + (offsets[-1] + centre)
        return weights

    def one_pass(offsets: np.ndarray) -> Pass:
        score = pair_scores(features, combine(offsets), context, action)
        softplus = np.maximum(score, 0) + np.log(1 + np.exp(-np.abs(score)))
        loss = _total(weight * (softplus - mean * score))
        predicted = sigmoid(score)
        residuals.data = weight * (predicted - mean)
        gradient = (residuals @ features).astype(np.float64)
        curvature = np.bincount(action, weight * predicted * (1 - predicted), n_actions)
        dispersion = None
        if not merged.binary:
            squares = within + _total(residuals.data * (predicted - mean))
            dispersion = (squares + 1e-2) / (_total(curvature) + 1e-2)
        return Pass(
            loss,
            np.vstack([gradient, gradient.sum(axis=0)]),
            np.append(curvature, curvature.sum()),
            dispersion,
        )

    fit = fit_ridge(one_pass, geometry, TOLERANCE)
    return Fit(combine(fit.weights), fit.converged)


def pair_scores(
    features: np.ndarray, weights: np.ndarray, context: np.ndarray, action: np.ndarray
) -> np.ndarray:
    """``weights[action] · features[context]``, pair by pair."""
    scores = np.empty(len(context), np.float32)
    for block in blocks(len(context), 2 * features.shape[1]):
        x, chosen = features.take(context[block], axis=0), action[block]
        if len(weights) <= FEW_ACTIONS:
            scores[block] = (x @ weights.T).take(np.arange(len(x)) * len(weights) + chosen)
        else:
            np.einsum("cf,cf->c", x, weights.take(chosen, axis=0), out=scores[block])
    return scores


def _total(values: np.ndarray) -> float:
    return float(values.sum(dtype=np.float64))
