"""A policy as two parts: what scores the actions, and how it acts on the scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from opebench.core import plackett_luce
from opebench.core.actions import offer_mask
from opebench.core.blocks import blocks
from opebench.policies import fixed
from opebench.policies.task import Inputs, Shared

type Scorer = Callable[[Inputs], np.ndarray]
"""A function from some contexts to their (contexts, actions) scores."""


@dataclass(frozen=True, eq=False)
class Ranker:
    """A ranker is a policy that scores the actions and then picks among those on offer.

    Args:
        scorer: A function from `Inputs` to (contexts, actions) scores. It need not heed the
            offer. If it has a method ``at(inputs, actions)``, that scores a few actions alone.
        tau: The temperature of a softmax of the scores. With 0, the policy is ε-greedy instead.
        epsilon: How often the ε-greedy policy picks uniformly among the actions on offer.
    """

    scorer: Scorer
    tau: float = 0.0
    epsilon: float = 0.0

    def scores(self, inputs: Inputs) -> np.ndarray:
        """Return (contexts, actions) scores, with −∞ for an action that is not on offer."""
        return on_offer(self.scorer(inputs.for_policy), inputs)

    def scores_at(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        """Return the scores of each context's own (contexts, m) ``actions``."""
        at = getattr(self.scorer, "at", partial(from_catalogue, self.scorer))
        scores: np.ndarray = at(inputs, actions)
        return scores

    def probs(self, inputs: Inputs) -> np.ndarray:
        """Return the (contexts, actions) probabilities with which the actions are taken.

        In a slot of a list, they are the marginal ones of the ranker that `as_list` describes.
        """
        scores = self.scores(inputs)
        if inputs.slot is not None:
            return _in_slots(*self.as_list(scores), inputs.slot)
        if self.tau:
            return fixed.softmax(scores.__getitem__, self.tau)(slice(None))
        if inputs.candidates is None:
            return fixed.eps_greedy(scores.__getitem__, self.epsilon)(slice(None))
        greedy = fixed.eps_greedy(scores.__getitem__, 0)(slice(None))
        offered = offer_mask(inputs.candidates, scores.shape[1])
        explore = offered / offered.sum(axis=1, keepdims=True, dtype=np.float32)
        probs: np.ndarray = (1 - self.epsilon) * greedy + self.epsilon * explore
        return probs

    def as_list(self, scores: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the scores and the temperature of the Plackett-Luce ranker that acts alike.

        Its weights are this policy's probabilities. A greedy one sorts, unless all scores are 0.
        """
        if self.tau or not self.epsilon:
            return scores, self.tau or float(_is_uniform(scores))
        offered, greedy = np.isfinite(scores), fixed.eps_greedy(scores.__getitem__, 0)(slice(None))
        probs = (1 - self.epsilon) * greedy + self.epsilon / offered.sum(axis=1, keepdims=True)
        return np.where(offered, np.log(probs), -np.inf), 1.0


def _is_uniform(scores: np.ndarray) -> bool:
    return not scores[np.isfinite(scores)].any()


def _in_slots(scores: np.ndarray, temperature: float, slot: np.ndarray) -> np.ndarray:
    """Return each item's probability of being in a slot, which is given for each row of scores."""
    rows, slots = np.arange(len(slot)), slot.max() + 1
    if not temperature:
        item = plackett_luce.sort(scores, slots)[rows, slot, None]
        return np.asarray(item == np.arange(scores.shape[1]), np.float32)
    if _is_uniform(scores):
        return fixed.softmax(scores.__getitem__, 1)(slice(None))
    return np.asarray(plackett_luce.marginals(scores / temperature, slots)[rows, slot])


@dataclass(frozen=True, eq=False)
class Linear(Shared):
    """These scores are linear in the features, and need no torch.

    Args:
        weights: (actions, features). Any features beyond its last column are ignored.
    """

    saved_as: ClassVar[str] = "linear"
    weights: np.ndarray

    def __call__(self, inputs: Inputs) -> np.ndarray:
        scores: np.ndarray = inputs.features[:, : self.weights.shape[1]] @ self.weights.T
        return scores


@dataclass(frozen=True, eq=False)
class Mixture:
    """These scores are a weighted sum of other scorers'."""

    saved_as: ClassVar[str] = "mixture"
    members: Sequence[Scorer]
    weights: Sequence[float]

    def __call__(self, inputs: Inputs) -> np.ndarray:
        parts = zip(self.weights, self.members, strict=True)
        return np.asarray(sum(weight * member(inputs) for weight, member in parts))


def on_offer(scores: np.ndarray, inputs: Inputs) -> np.ndarray:
    """Give the actions that a context does not offer the score −∞."""
    if inputs.candidates is None:
        return scores
    return np.where(offer_mask(inputs.candidates, scores.shape[1]), scores, -np.inf)


def from_catalogue(scorer: Scorer, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
    """Score all actions, a block of contexts at a time, and keep each context's own."""
    shares = blocks(len(inputs), actions.max(initial=0))
    return np.concatenate([np.take_along_axis(scorer(inputs[k]), actions[k], 1) for k in shares])


def top(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the columns of each row's ``k`` highest scores, highest first."""
    if scores.shape[1] <= 4 * k:
        return np.argsort(-scores, axis=1)[:, :k]
    best = np.argpartition(-scores, k - 1, axis=1)[:, :k]
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1)
    return np.take_along_axis(best, order, axis=1)
