"""Scoring a policy on contexts whose rewards are known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opebench.core.blocks import Table, blocks
from opebench.core.log import Log
from opebench.models.fitted import FittedModels
from opebench.policies.task import Inputs, Policy
from opebench.synthetic.metrics import VALUE, Metric, Scores
from opebench.synthetic.ranking import METRICS, ranking_metrics


@dataclass(frozen=True, eq=False)
class RankingScorer:
    """Contexts whose rewards are known, on which policies are scored."""

    inputs: Inputs
    gains: Table
    """Each candidate's reward, or its expectation."""

    candidates: np.ndarray | None
    """The actions that each context ranks, padded with -1. None means all of them, and then a
    policy's true value is known."""

    n_actions: int
    k: int
    seed: int
    uncertainty: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """U for pairs of one of these contexts and an action."""

    def __call__(self, policy: Policy) -> Scores:
        values = self.by_context(policy)
        everyone = [*(Metric(name, self.k) for name in METRICS), VALUE]
        metrics = list(zip(everyone, values.mean(axis=1).tolist(), strict=False))
        for half, members in self._halves.items():
            means = values[: len(METRICS), members].mean(axis=1).tolist()
            metrics += zip((Metric(name, self.k, half) for name in METRICS), means, strict=True)
        return Scores(metrics)

    def by_context(self, policy: Policy) -> np.ndarray:
        """(metrics, contexts): `METRICS`, and then the value if it is known."""
        rng, columns = np.random.default_rng(self.seed), []
        for block in blocks(len(self.inputs), self.n_actions):
            scores, gains = finite_scores(policy, self.inputs[block]), self.gains(block)
            value = []
            if self.candidates is None:
                value = [np.einsum("ca,ca->c", policy.probs(self.inputs[block]), gains)]
            else:
                offered = self.candidates[block]
                scores = np.where(offered < 0, -1e38, np.take_along_axis(scores, offered, axis=1))
            columns.append([*ranking_metrics(scores, gains, self.k, rng), *value])
        return np.concatenate(columns, axis=1)

    @cached_property
    def _halves(self) -> dict[str, np.ndarray]:
        """The contexts above and below the median of the mean U of their positive actions.

        Where gains are not 0 or 1, a context's positive is its best action.
        """
        if self.uncertainty is None:
            return {}
        pairs = []
        for block in blocks(len(self.inputs), self.n_actions):
            gains = self.gains(block)
            row, place = np.nonzero((gains > 0) & (gains == gains.max(axis=1, keepdims=True)))
            row += block.start
            pairs.append([row, place if self.candidates is None else self.candidates[row, place]])
        context, action = np.concatenate(pairs, axis=1)
        if not len(context):
            return {}
        members, index, counts = np.unique(context, return_inverse=True, return_counts=True)
        mean = np.bincount(index, self.uncertainty(context, action)) / counts
        high = mean > np.median(mean)
        return {"high": members[high], "low": members[~high]} if high.any() else {}


def finite_scores(policy: Policy, inputs: Inputs) -> np.ndarray:
    scores = policy.scores(inputs)
    if not np.isfinite(scores).all():
        raise ValueError("the policy gave an action a score that is not finite")
    return scores


def uncertainty_of(
    models: FittedModels, contexts: Any
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The training log's U, for pairs of one of ``contexts`` and an action."""

    def uncertainty(context: np.ndarray, action: np.ndarray) -> np.ndarray:
        actions = models.log.actions
        pairs = Log(
            action=actions[action],
            reward=np.zeros(len(action)),
            context=contexts,
            context_index=context,
            actions=actions,
        )
        return models.uncertainty_on(pairs)

    return uncertainty
