"""What intervals and verdicts rest on: the parts of a doubly robust estimate, a vector each.

Every kind of log reduces to these vectors. So one interval, one comparison with a baseline and
one breakdown by segment serve them all.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial, singledispatch
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from opebench.core.actions import from_table
from opebench.core.log_fields import rows_per_decision
from opebench.core.sample import Sample
from opebench.estimators.diagnostics import ROUNDING, design_effect, excess_tilt, is_on_policy
from opebench.io.labels import listed


class Unsupported(NamedTuple):
    """The actions of a target that logging never takes."""

    prob: np.ndarray
    """The target's probability of them in each row."""
    what: str = ""
    """They are named as in "actions that logging never took: a, b"."""
    is_certain: bool = False
    """Whether logging is known never to take them, and did not only happen not to."""


class MissingWeight(NamedTuple):
    """The shares of a target's probability that the log's rows do not stand for."""

    unsupported: float
    """On actions that logging never takes."""
    unexplained: float
    """The rest of the mean weight's shortfall from 1, as far as it is beyond chance."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """The target's value of a row is estimated by the mean of q̂(x,π) + ρ (r − q̂(x,a))."""

    ratio: np.ndarray
    """ρ, the importance weight, whose expectation is 1."""
    reward: np.ndarray
    q_logged: np.ndarray
    q_target: np.ndarray
    """These two are 0 where no reward model is used."""
    weight: np.ndarray
    """How much each row counts, with a mean of 1."""
    group: np.ndarray | None
    decision: np.ndarray | None
    is_logged: bool
    """Whether the propensities are the logged ones."""
    unsupported: Unsupported | None = None
    """It is None if the target is known only on the logged actions."""
    bias: np.ndarray | None = None
    """The intervals widen on each side by the size of this vector's mean."""
    top_prob: Callable[[], float] = lambda: 1.0
    """It returns the highest probability that the target gives any action."""

    @classmethod
    def of(cls, sample: Sample, model: bool, **changes: Any) -> Self:
        """Gather a sample's vectors, with any fields replaced. ``model`` allows a reward model."""
        log, is_known = sample.log, sample.target.policy is not None
        model = model and is_known and not is_on_policy(sample.ratio)
        parts: dict[str, Callable[[], Any]] = {
            "ratio": lambda: sample.ratio,
            "reward": lambda: sample.reward,
            "q_logged": lambda: sample.q_logged if model else np.zeros(sample.n),
            "q_target": lambda: sample.q_target if model else np.zeros(sample.n),
            "weight": lambda: np.ones(sample.n) if log.weight is None else log.weight,
            "group": lambda: sample.group,
            "decision": lambda: log.decision,
            "is_logged": lambda: sample.source == "logged",
            "unsupported": lambda: _unsupported(sample) if is_known else None,
            "top_prob": lambda: partial(_top_prob, sample) if is_known else lambda: 1.0,
        }
        return cls(**{name: get() for name, get in parts.items() if name not in changes}, **changes)

    @property
    def n(self) -> int:
        return len(self.ratio)

    @property
    def units(self) -> int:
        """The number of independent rows or groups."""
        return self.n if self.group is None else int(self.group.max()) + 1

    @cached_property
    def rows_per_decision(self) -> float:
        return rows_per_decision(self.decision, self.weight)

    def mean(self, values: np.ndarray) -> float:
        """Average one value a row by the rows' own weights."""
        return float(self.weight @ values / self.n)

    def take(self, rows: np.ndarray) -> Self:
        """Return the evidence of some rows alone, of which at least one has weight."""
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        taken: dict[str, Any] = {k: x[rows] for k, x in given.items() if isinstance(x, np.ndarray)}
        taken["weight"] /= taken["weight"].mean()
        for name in {"group", "decision"} & set(taken):
            taken[name] = pd.factorize(taken[name])[0]
        if self.unsupported is not None:
            taken["unsupported"] = self.unsupported._replace(prob=self.unsupported.prob[rows])
        return replace(self, **taken)

    def of_logging(self) -> Evidence:
        """Return the evidence about the logging policy itself, which is the rewards alone."""
        return Evidence(
            ratio=np.ones(self.n),
            reward=self.reward,
            q_logged=np.zeros(self.n),
            q_target=np.zeros(self.n),
            weight=self.weight,
            group=self.group,
            decision=self.decision,
            is_logged=True,
        )

    def agrees_with(self, other: Evidence | None) -> bool:
        """Say whether the target acts as another does, or by default as the logging policy."""
        if other is None:
            return is_on_policy(self.ratio)
        if not self.ratio.any() or not np.allclose(self.ratio, other.ratio, ROUNDING, 0):
            return False
        is_modelled = self.q_target.any() and other.q_target.any()
        return not is_modelled or np.allclose(self.q_target, other.q_target, ROUNDING, 0)

    @cached_property
    def tilt(self) -> float:
        """See `excess_tilt`."""
        return excess_tilt(self.ratio, self.weight)

    @cached_property
    def balanced_ratio(self) -> np.ndarray:
        """Weights with a mean of 1. As in empirical likelihood, the heaviest give up the excess.

        Where no row has weight, all count alike.
        """
        if not self.mean(self.ratio):
            return np.ones(self.n)
        ratio = self.ratio / (1 + self.tilt * (self.ratio - 1))
        return np.asarray(ratio / self.mean(ratio))

    @cached_property
    def mean_ratio_error(self) -> float:
        """The standard error of the mean importance weight."""
        terms = self.weight * (self.ratio - self.mean(self.ratio))
        return float(np.sqrt(terms.var() / self.n * design_effect(terms, self.group)))

    @cached_property
    def unsupported_mass(self) -> float:
        """The target's probability of actions that logging never takes, or NaN if unknown."""
        return np.nan if self.unsupported is None else self.mean(self.unsupported.prob)

    @cached_property
    def missing(self) -> MissingWeight:
        """The mean weight's shortfall from 1, split by its cause."""
        shortfall, error = 1 - self.mean(self.ratio), self.mean_ratio_error
        unsupported = float(np.nan_to_num(self.unsupported_mass))
        if self.unsupported is not None and not self.unsupported.is_certain:
            # An action that is unlogged only by chance has its weight carried by other rows.
            unsupported = float(np.clip(shortfall + 3 * error, 0, unsupported))
        rest = max(shortfall - unsupported, 0)
        return MissingWeight(unsupported, max(rest**2 - (3 * error) ** 2, 0) ** 0.5)


@singledispatch
def evidence_of(sample: Sample, model: bool = True) -> Evidence:
    """Return a sample's evidence. The sample of another kind of log may register its own.

    Args:
        model: Whether the reward model may be used, where the target allows it.
    """
    return sample.cached(("evidence", sample.source, model), lambda: Evidence.of(sample, model))


def _unsupported(sample: Sample) -> Unsupported:
    """Find the actions that have no propensity if all are logged, and else those in no row."""
    log, by_row, mass = sample.log, np.zeros(sample.n), np.zeros(sample.log.n_actions)
    unseen = np.bincount(log.action, minlength=log.n_actions) == 0
    if log.logging_probs is None and not unseen.any():
        return Unsupported(by_row)
    shape = (log.n_contexts, log.n_actions)
    logging = from_table(log.logging_probs or np.broadcast_to(~unseen, shape).__getitem__)
    for block, rows, place in log.blocks():
        actions, probs = sample.policy.support(block)
        lacking = probs * (logging(block, actions) == 0)
        by_row[rows] = lacking.sum(axis=1)[place]
        if actions is None:
            mass += lacking.sum(axis=0)
        else:
            mass += np.bincount(actions.clip(0).ravel(), lacking.ravel(), len(mass))
    labels = log.actions[np.argsort(-mass, kind="stable")[: np.count_nonzero(mass)]]
    what = f"actions that logging never took: {listed([str(each) for each in labels])}"
    return Unsupported(by_row, what, is_certain=log.logging_probs is not None)


def _top_prob(sample: Sample) -> float:
    parts = sample.log.context_blocks()
    return max(float(sample.policy.support(each)[1].max()) for each in parts)
