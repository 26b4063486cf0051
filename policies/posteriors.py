"""What an online policy believes of each action's reward, given the rows that it has seen."""

from typing import Protocol

import numpy as np
from scipy.special import expit

from opebench.core.errors import InputError

MAX_CELLS = 2**25
"""The most actions × features², which is the size of the contextual posteriors."""
NEWTON_STEPS = 2


class Posterior(Protocol):
    """A belief about each action's score, which rises with its expected reward."""

    def mean(self, features: np.ndarray) -> np.ndarray:
        """Return the (rows, actions) means, or one row of them if it reads no context."""

    def spread(self, features: np.ndarray) -> np.ndarray:
        """Return their standard deviations."""

    def update(self, features: np.ndarray, action: np.ndarray, reward: np.ndarray) -> None:
        """Learn from some rows."""


class _Range:
    """The range of the rewards so far, which stands in for a prior on their scale."""

    def __init__(self) -> None:
        self._lowest, self._highest = np.inf, -np.inf
        self.low, self.high = 0.0, 1.0

    def add(self, reward: np.ndarray) -> None:
        self.low = self._lowest = min(self._lowest, float(reward.min()))
        self.high = self._highest = max(self._highest, float(reward.max()))
        if self.low == self.high:
            self.low, self.high = min(self.low, 0), max(self.high, 0) if self.high else 1


class Means:
    """Each action's mean reward, with one imagined reward at each end of their range.

    For 0/1 rewards, these are the mean and the standard deviation of the usual Beta posterior.
    """

    def __init__(self, n_actions: int) -> None:
        self._count = np.full(n_actions, 2.0)
        self._sum, self._squares = np.zeros((2, n_actions))
        self._range = _Range()

    def mean(self, features: np.ndarray) -> np.ndarray:
        return np.asarray((self._sum + (self._range.low + self._range.high)) / self._count)[None]

    def spread(self, features: np.ndarray) -> np.ndarray:
        square = (self._squares + (self._range.low**2 + self._range.high**2)) / self._count
        return np.asarray(np.sqrt(np.abs(square - self.mean(features) ** 2) / (self._count + 1)))

    def update(self, features: np.ndarray, action: np.ndarray, reward: np.ndarray) -> None:
        self._range.add(reward)
        np.add.at(self._count, action, 1.0)
        np.add.at(self._sum, action, reward)
        np.add.at(self._squares, action, reward * reward)


class _Regression:
    """A Gaussian over each action's own weights, with a standard normal prior."""

    def __init__(self, n_actions: int, n_features: int) -> None:
        if n_actions * n_features**2 > MAX_CELLS:
            raise InputError(
                f"a contextual online policy keeps actions × features² numbers, and {n_actions:,} "
                f"× {n_features:,}² is past the limit of {MAX_CELLS:,}"
            )
        self._weights = np.zeros((n_actions, n_features))
        self._precision = np.tile(np.eye(n_features), (n_actions, 1, 1))
        self._covariance = self._precision.copy()
        self._range = _Range()

    def mean(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self._weights.T)

    def spread(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(np.vecdot(features @ self._covariance, features).T))


class Ridge(_Regression):
    """A ridge regression for each action, of the reward less the mean of all rewards so far.

    The first feature must be the constant 1.
    """

    def __init__(self, n_actions: int, n_features: int) -> None:
        super().__init__(n_actions, n_features)
        self._by_reward, self._by_one = np.zeros((2, n_actions, n_features))
        self._overall = Means(1)
        self._noise = 0.5

    def spread(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self._noise * super().spread(features))

    def update(self, features: np.ndarray, action: np.ndarray, reward: np.ndarray) -> None:
        taken = np.flatnonzero(np.bincount(action))
        for each in taken:
            rows = action == each
            x = features[rows]
            self._precision[each] += (products := x.T @ x)
            self._by_one[each] += products[0]
            self._by_reward[each] += reward[rows] @ x
        self._covariance[taken] = np.linalg.inv(self._precision[taken])
        self._overall.update(features, 0 * action, reward)
        centre, error = self._overall.mean(features).item(), self._overall.spread(features).item()
        self._noise = error * (self._by_one[:, 0].sum() + 3) ** 0.5
        self._weights = np.matvec(self._covariance, self._by_reward - centre * self._by_one)


class Logistic(_Regression):
    """A logistic regression for each action, of the reward as a fraction of its range so far.

    After each batch, the posterior is replaced by a Gaussian at its mode (Chapelle and Li 2011).
    """

    def update(self, features: np.ndarray, action: np.ndarray, reward: np.ndarray) -> None:
        self._range.add(reward)
        fraction = (reward - self._range.low) / (self._range.high - self._range.low)
        for each in np.flatnonzero(np.bincount(action)):
            rows = action == each
            x, y, start = features[rows], fraction[rows], self._weights[each]
            weights, prior = start, self._precision[each]
            for _ in range(NEWTON_STEPS):
                predicted = expit(x @ weights)
                precision = prior + (x.T * (predicted * (1 - predicted))) @ x
                covariance = np.linalg.inv(precision)
                weights = weights + covariance @ ((y - predicted) @ x - prior @ (weights - start))
            self._weights[each] = weights
            self._precision[each], self._covariance[each] = precision, covariance
