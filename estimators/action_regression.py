"""Reward models that share what they learn among similar actions, in one step or OffCEM's two.

Each is a ridge regression on the products of a context's features with a description of the
action: a constant, its cluster, its features and its identity. Both are cross-fitted by context.
"""

from collections.abc import Callable
from typing import Protocol, cast

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.sparse.linalg import LinearOperator, lsqr

from opebench.core.actions import from_table
from opebench.core.blocks import Index
from opebench.core.log import Log
from opebench.core.sample import Prediction, Sample

DAMPINGS = (1, 3, 10)
"""The square roots of the ridge penalties, among which the held-out error chooses."""

type Linear = Callable[[np.ndarray], np.ndarray]


class _HasFeatures(Protocol):
    features: np.ndarray
    """The (contexts, width) standardised features, of which the first is a constant."""
    fold: np.ndarray


def one_step(sample: Sample) -> Prediction:
    """Regress the reward on the context and all that describes the action."""

    def fit() -> Prediction:
        regression, log = _Regression(sample), sample.log
        description = sparse.hstack([_by_cluster(log), _by_action(log)], format="csr")
        return regression.prediction(regression.fit(log.reward - log.reward.mean(), description))

    return sample.cached("one-step reward model", fit)


def two_step(sample: Sample) -> Prediction:
    """Fit differences of rewards within a cluster, and then a model of each cluster to the rest.

    Saito, Ren and Joachims 2023. The first step learns from rows that share a context and a
    cluster. Fitting their deviations from their mean is the same as fitting their pairwise
    differences. Without such rows, only the clusters are modelled.
    """

    def fit() -> Prediction:
        regression, log = _Regression(sample), sample.log
        assert log.clusters is not None
        context = pd.util.hash_pandas_object(pd.DataFrame(regression.x), index=False)
        group = pd.factorize(pd.factorize(context)[0] * log.n_actions + log.clusters[log.action])[0]
        centred = log.reward - log.reward.mean()
        within = regression.fit(centred, _by_action(log), group)
        rest = centred - regression.held_out(within)
        return regression.prediction(within + regression.fit(rest, _by_cluster(log)))

    return sample.cached("two-step reward model", fit)


class _Regression:
    """Ridge regressions on one log. A fit is a (folds, actions, width) array of coefficients."""

    def __init__(self, sample: Sample) -> None:
        models, self.log = cast(_HasFeatures, sample.models), sample.log
        self.features, self.fold = np.array(models.features, float), models.fold
        self.features[:, 1:] /= np.sqrt(self.features.shape[1])  # together they equal the constant
        self.x = self.features[self.log.context_index]
        self.row_fold = self.fold[self.log.context_index]
        self.rows_of_action = _indicators(self.log.action, self.log.n_actions).T.tocsr()

    def fit(
        self, outcome: np.ndarray, description: sparse.csr_array, group: np.ndarray | None = None
    ) -> np.ndarray:
        """Regress an outcome, or with ``group`` its deviations from each group's mean."""
        training = [_projection(self.row_fold != k, group) for k in range(self.fold.max() + 1)]
        fits = [
            np.array([self._solve(outcome, description, each, damping) for each in training])
            for damping in DAMPINGS
        ]
        whole = _projection(np.ones(self.log.n, bool), group)
        return min(fits, key=lambda fit: np.square(whole(outcome - self.held_out(fit))).sum())

    def held_out(self, fit: np.ndarray) -> np.ndarray:
        """Predict each row by the coefficients that were fitted without its fold."""
        return np.asarray(np.einsum("rf,rf->r", self.x, fit[self.row_fold, self.log.action]))

    def prediction(self, fit: np.ndarray) -> Prediction:
        mean = self.log.reward.mean()

        def table(contexts: Index) -> np.ndarray:
            x, fold = self.features[contexts], self.fold[contexts]
            values = np.empty((len(x), self.log.n_actions))
            for k, coefficients in enumerate(fit):
                values[fold == k] = x[fold == k] @ coefficients.T + mean
            return values

        return Prediction(self.held_out(fit) + mean, from_table(table))

    def _solve(
        self, outcome: np.ndarray, description: sparse.csr_array, project: Linear, damping: float
    ) -> np.ndarray:
        shape, transposed = (description.shape[1], self.x.shape[1]), description.T.tocsr()

        def predict(weights: np.ndarray) -> np.ndarray:
            by_row = (description @ weights.reshape(shape)).take(self.log.action, axis=0)
            return project(np.einsum("rf,rf->r", self.x, by_row))

        def gradient(residual: np.ndarray) -> np.ndarray:
            terms = self.x * project(residual)[:, None]
            return np.asarray(transposed @ (self.rows_of_action @ terms)).ravel()

        design = LinearOperator((self.log.n, shape[0] * shape[1]), predict, gradient, dtype=float)
        weights = lsqr(design, project(outcome), damping, atol=1e-3, btol=1e-3, iter_lim=50)[0]
        return np.asarray(description @ weights.reshape(shape))


def _projection(rows: np.ndarray, group: np.ndarray | None) -> Linear:
    """Return the map that zeroes the other rows, and centres these ones within any groups."""
    if group is None:
        return lambda values: rows * values
    sizes = np.maximum(np.bincount(group, rows), 1)
    return lambda values: rows * (values - (np.bincount(group, rows * values) / sizes)[group])


def _by_cluster(log: Log) -> sparse.csr_array:
    """Describe each action by a constant, and by its cluster if it has one."""
    parts = [sparse.csr_array(np.ones((log.n_actions, 1)))]
    if log.clusters is not None:
        parts.append(_indicators(log.clusters, log.clusters.max() + 1))
    return sparse.csr_array(sparse.hstack(parts, format="csr"))


def _by_action(log: Log) -> sparse.csr_array:
    """Describe each action by its features, and more faintly by its identity."""
    parts = [sparse.eye_array(log.n_actions, format="csr") / 4]
    if (features := log.action_features) is not None:
        spread = features.std(axis=0)
        standard = (features - features.mean(axis=0)) / np.where(spread > 0, spread, 1)
        parts.append(sparse.csr_array(standard / np.sqrt(features.shape[1])))
    return sparse.csr_array(sparse.hstack(parts, format="csr"))


def _indicators(codes: np.ndarray, count: int) -> sparse.csr_array:
    rows = np.arange(len(codes))
    return sparse.csr_array((np.ones(len(codes)), (rows, codes)), shape=(len(codes), count))
