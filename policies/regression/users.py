"""A linear mixed model of the rewards of known users.

    r = the user's mean + the action's effect + θ_user · features(action) + δ_user,action + noise

δ is what a user's own rows of an action say about the next one, which a network of low rank blurs.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from opebench.policies.task import Inputs, Shared, Task

ACTION, ACTION_FEATURES, USER_FEATURES, PAIR, NOISE = 0.05, 0.05, 0.1, 0.4, 0.45
"""The prior variance of each part, as a share of the variance of a user's rewards."""
MAX_DIRECTIONS = 32


@dataclass(frozen=True, eq=False)
class UserEffects(Shared):
    """These scores are the model's posterior means, less the user's mean.

    Attributes:
        by_action: Each action's effect.
        features: (actions, directions): the actions' features, on their principal axes.
        by_user: (users + 1, directions): θ, with zeros for unknown users.
        starts, actions, values: δ, as the parts of a (users + 1, actions) CSR matrix.
    """

    saved_as: ClassVar[str] = "user-effects"
    by_action: np.ndarray
    features: np.ndarray
    by_user: np.ndarray
    starts: np.ndarray
    actions: np.ndarray
    values: np.ndarray

    def __call__(self, inputs: Inputs) -> np.ndarray:
        shape = len(self.by_user), len(self.by_action)
        pairs = sparse.csr_array((self.values, self.actions, self.starts), shape)[inputs.user]
        by_features = self.by_user[inputs.user] @ self.features.T
        return np.asarray(self.by_action + by_features + pairs.toarray())


def fit_user_effects(task: Task) -> UserEffects:
    """Fit the actions' effects, and then each user's own to what those leave."""
    log, user = task.log, task.inputs.user[task.log.context_index]
    features = _principal(task.space.action_features)
    mean = (np.bincount(user, log.reward) + 2 * log.reward.mean()) / (np.bincount(user) + 2)
    residual = log.reward - mean[user]

    def totals(row: np.ndarray, rows: int, values: np.ndarray) -> list[sparse.csr_array]:
        entries, shape = (row, log.action), (rows, log.n_actions)
        return [sparse.csr_array((x, entries), shape) for x in (np.ones(log.n), values)]

    counts, sums = totals(np.zeros_like(user), 1, residual)
    theta, delta = _effects(counts, sums, features, (ACTION_FEATURES, ACTION, PAIR + NOISE))
    effect = (theta @ features.T + delta.toarray())[0]
    counts, sums = totals(user, task.space.n_users + 1, residual - effect[log.action])
    theta, delta = _effects(counts, sums, features, (USER_FEATURES, PAIR, NOISE))
    effect, features, theta, values = (
        x.astype("f4") for x in (effect, features, theta, delta.data)
    )
    return UserEffects(effect, features, theta, delta.indptr, delta.indices, values)


def _effects(
    counts: sparse.csr_array,
    sums: sparse.csr_array,
    features: np.ndarray,
    variances: tuple[float, float, float],
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the posterior means of θ and δ in y = θ · features + δ + noise, for each matrix row.

    Args:
        counts: (rows, actions): the number of observations of y.
        sums: Their sums.
        variances: The prior variances of θ's entries, of δ, and of the noise.
    """
    (slope, own, noise), width = variances, features.shape[1]
    precision, weighted = counts.copy(), counts.copy()
    precision.data = 1 / (own + noise / counts.data)
    row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    weighted.data = precision.data * sums[row, counts.indices] / counts.data
    outer = (features[:, :, None] * features[:, None]).reshape(len(features), width**2)
    gram = (precision @ outer).reshape(counts.shape[0], width, width) + np.eye(width) / slope
    theta = np.linalg.solve(gram, (weighted @ features)[:, :, None])[:, :, 0]
    explained = sum(theta[row, k] * features[counts.indices, k] for k in range(width))
    weighted.data = own * (weighted.data - precision.data * explained)
    return theta, weighted


def _principal(features: np.ndarray) -> np.ndarray:
    """Centre the features, keep their main axes, and scale them to a mean squared length of 1."""
    left, lengths, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    kept = (left * lengths)[:, :MAX_DIRECTIONS].astype(np.float64)
    return np.asarray(kept / (np.sqrt((kept**2).sum(axis=1).mean()) or 1))
