"""What an estimator sees of a log of continuous actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from opebench.core.blocks import Floats, Index
from opebench.core.continuous import ContinuousLog, Point
from opebench.core.needs import NEEDS, Need
from opebench.core.policy import Policy
from opebench.core.sample import Models, Sample
from opebench.estimators.continuous.bandwidths import Bandwidths
from opebench.estimators.continuous.kernels import Smoothed

PROBED_ROWS = 400
"""The reward model's shape around the target is averaged over this many rows."""

NEEDS["target-number"] = Need(
    "continuous actions (--continuous), and a target that takes one number in each row",
    lambda sample: isinstance(sample.target.policy, Point),
)


class SpreadModels(Models, Protocol):
    def spread(self) -> np.ndarray:
        """The logging policy's standard deviation in each context."""


@dataclass(frozen=True, eq=False)
class ContinuousSample(Sample):
    """A sample whose propensities are densities.

    No logged action is exactly a deterministic target's. So ``policy``, ``target_prob`` and
    ``ratio`` are those of the target as a kernel smooths it, and every weight rule serves as it is.
    ``q_target`` is at the target's own number, which spares the doubly robust forms whatever
    smoothing bias the reward model can explain.
    """

    log: ContinuousLog
    models: SpreadModels

    @property
    def number(self) -> np.ndarray | None:
        """This is t(x), the target's action in each context, if it is deterministic."""
        policy = self.target.policy
        return policy.action if isinstance(policy, Point) else None

    @property
    def policy(self) -> Policy:
        if self.number is None:
            return super().policy
        return self.cached(("smoothed", self.source), self._smoothed)

    @property
    def target_prob(self) -> Floats:
        if self.number is None:
            return super().target_prob
        return self.cached(("density", self.source), lambda: self.log.at_logged(self.policy.prob))

    @property
    def q_target(self) -> Floats:
        if (number := self.number) is None:
            return super().q_target
        rows = self.log.context_index
        at_number = number[rows, None].clip(*self.log.bounds)
        return self.cached("q_target", lambda: self.models.reward().table(rows, at_number)[:, 0])

    def sum_over_actions(
        self, fn: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    ) -> Floats:
        """Integrate ``fn(target, logging, q)`` over the actions that the target may take."""

        def integrand(contexts: Index, actions: np.ndarray | None = None, /) -> np.ndarray:
            target = self.policy.prob(contexts, actions)
            logging, q = self.models.logging(self.source).table, self.models.reward().table
            terms = fn(target, logging(contexts, actions), q(contexts, actions))
            return np.asarray(terms / np.where(target > 0, target, np.inf))

        return self.under_target(integrand)

    def bandwidths(self, *, model: bool) -> Bandwidths:
        """Return what each bandwidth makes of the rewards, or of the reward model's residuals."""

        def weigh() -> Bandwidths:
            assert self.number is not None
            residual = self.reward - (self.q_logged if model else self.mean(self.reward))
            given = self.log, self.number, self.models.spread(), self.propensity, residual
            return Bandwidths(*given, self._modelled_bias if model else None)

        return self.cached(("bandwidths", self.source, model), weigh)

    def _smoothed(self) -> Smoothed:
        bandwidths = self.bandwidths(model=False)
        return bandwidths.smoothed(bandwidths.most_accurate)

    def _modelled_bias(self, smoothed: Smoothed) -> float:
        rows = np.unique(np.linspace(0, self.n - 1, PROBED_ROWS).astype(np.intp))
        contexts = self.log.context_index[rows]
        nodes = smoothed.support(contexts)[0].clip(*self.log.bounds)
        return float(
            self.models.reward().table(contexts, nodes).mean() - self.q_target[rows].mean()
        )
