"""A policy as two parts: what scores the actions, and how it acts on the scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from opebench.core.blocks import blocks
from opebench.policies import fixed
from opebench.policies.task import Inputs


@dataclass(frozen=True, eq=False)
class Ranker:
    """Implements ``core.task.Policy``."""

    scorer: Callable[[Inputs], np.ndarray]
    """From some contexts to their (contexts, actions) scores. If it has a method ``at``, that gives
    them for a few actions alone."""

    tau: float = 0.0
    """The temperature of a softmax of the scores. With 0 the policy is ε-greedy instead."""

    epsilon: float = 0.0

    def scores(self, inputs: Inputs) -> np.ndarray:
        return self.scorer(inputs)

    def scores_at(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        at = getattr(self.scorer, "at", partial(from_catalogue, self.scorer))
        scores: np.ndarray = at(inputs, actions)
        return scores

    def probs(self, inputs: Inputs) -> np.ndarray:
        scores = self.scores(inputs).__getitem__
        if self.tau:
            return fixed.softmax(scores, self.tau)(slice(None))
        return fixed.eps_greedy(scores, self.epsilon)(slice(None))


@dataclass(frozen=True, eq=False)
class Linear:
    """Scores that are linear in the features, and need no torch."""

    weights: np.ndarray
    """(actions, features). It may stop short of the last features, which then count for nothing."""

    def __call__(self, inputs: Inputs) -> np.ndarray:
        scores: np.ndarray = inputs.features[:, : self.weights.shape[1]] @ self.weights.T
        return scores


def from_catalogue(
    scorer: Callable[[Inputs], np.ndarray], inputs: Inputs, actions: np.ndarray
) -> np.ndarray:
    """Score all actions, a block at a time, and keep each context's own."""
    shares = blocks(len(inputs), actions.max(initial=0))
    return np.concatenate([np.take_along_axis(scorer(inputs[k]), actions[k], 1) for k in shares])


def top(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's ``k`` highest scores, highest first."""
    if scores.shape[1] <= 4 * k:
        return np.argsort(-scores, axis=1)[:, :k]
    best = np.argpartition(-scores, k - 1, axis=1)[:, :k]
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1)
    return np.take_along_axis(best, order, axis=1)
