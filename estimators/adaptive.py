"""Estimators for logs whose logging policy learned as it went.

Γ_t = q̂(x,π) + ρ (r − q̂) is row t's doubly robust term, with q̂ fitted on earlier rows only. The
terms' mean is unbiased, but once the logging policy has given up on the target's actions a few
terms are huge, and the mean is noisy and far from normal. So each term gets an adaptive weight h_t,
which is fixed before the row is seen, and is small where the term's variance v_t is large.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Literal, Self

import numpy as np
from annotated_types import Interval

from opebench.core.adaptive import AdaptiveLog
from opebench.core.blocks import Floats, blocks, row_sums
from opebench.core.needs import NEEDS, Need
from opebench.core.sample import Sample
from opebench.estimators.auto import best_estimate
from opebench.estimators.diagnostics import effective_size, is_on_policy
from opebench.estimators.estimate import (
    Estimate,
    doubly_robust,
    self_normalised_doubly_robust,
    weighted_mean,
)
from opebench.estimators.evidence import Evidence, evidence_of
from opebench.estimators.registry import estimator
from opebench.estimators.score_interval import Reach, ScoreInterval, score_interval

type Rule = Literal["stablevar", "minvar"]

POWERS = {"stablevar": 0.5, "minvar": 1.0}
"""h = 1 / v to this power. The first makes the estimate normal, and the second least noisy."""
WIDENING = 0.15
"""The most by which the default intervals widen for a bandit's choice of when to stop."""
LEAST_WINDOW = 50
FLOOR = 1e-12
"""A probability of 0 counts as this, so that every variance is finite."""

NEEDS["adaptive"] = Need(
    "a logging policy that learned as it went (--adaptive)",
    lambda sample: isinstance(sample, AdaptiveSample),
)
NEEDS["past-policies"] = Need(
    "the logging policy's past probabilities in every context (an AdaptiveLog's past_policies)",
    lambda sample: getattr(sample.log, "past_policies", None) is not None,
)
_NEEDS = ["adaptive", "reward-model"]


@dataclass(frozen=True, eq=False)
class AdaptiveSample(Sample):
    """A sample of an adaptive log, whose reward model is fitted on earlier rows only."""

    log: AdaptiveLog
    drifts: Callable[[], bool] = field(kw_only=True)
    """It says whether the rewards change over time, for other reasons than the actions taken."""

    @property
    def adaptive_weight(self) -> np.ndarray:
        """This is h, as ``auto`` and the intervals use it: 1/√v by the recent importance weights.

        If the rewards drift, a weighted mean would be of some other period than the whole log's,
        so all rows count alike.
        """

        def compute() -> np.ndarray:
            if is_on_policy(self.ratio) or self.drifts():
                return np.ones(self.n)
            return np.asarray(_seen_variance(self) ** -POWERS["stablevar"])

        return self.cached(("adaptive weight", self.source), compute)

    @property
    def variance(self) -> np.ndarray:
        """This is v = E[ρ²] = E[Σ_a π²/β] at each row's time, as known before that row.

        It comes from the propensities of all actions if they are logged, and otherwise from the
        importance weights of the recent rows.
        """
        is_known = self.source == "logged" and self.log.logging_probs is not None
        compute = _known_variance if is_known else _seen_variance
        return self.cached(("variance", self.source), lambda: compute(self))


def _recent(values: np.ndarray, share: float, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the count of the latest ``share`` of the values before each one."""
    stop = np.arange(len(values))
    start = np.maximum(stop - np.maximum((share * stop).astype(np.intp), least), 0)
    sums = np.append(0, values.cumsum())
    return np.maximum(sums[stop] - sums[start], 0), stop - start


def _seen_variance(sample: AdaptiveSample) -> np.ndarray:
    """Rows over their effective number, which grows too while no heavy weight happens to occur."""
    ratio = sample.ratio[sample.log.order].clip(max=sample.n)
    (total, count), (squares, _) = (_recent(ratio**k, 0.5, LEAST_WINDOW) for k in (1, 2))
    return np.asarray(((count + 1) / (total**2 / (squares + FLOOR) + 1))[sample.log.step])


def _known_variance(sample: AdaptiveSample) -> np.ndarray:
    log = sample.log
    own = sample.sum_over_actions(lambda target, logging, _: target**2 / np.maximum(logging, FLOOR))
    first = sample.policy.prob(slice(0, 1))
    parts = blocks(log.n_contexts, log.n_actions)
    if not log.context.shape[1] and all((sample.policy.prob(x) == first).all() for x in parts):
        return own  # without contexts, a row's own variance is known before it
    total, count = _recent(own[log.order].clip(max=log.n), 0.05, LEAST_WINDOW)
    return np.asarray(((total + 1) / (count + 1))[log.step])


def _terms(sample: Sample) -> np.ndarray:
    terms = doubly_robust(sample, sample.ratio).terms
    assert terms is not None
    return terms


def _adaptively_weighted(sample: Sample, weight: np.ndarray) -> Estimate:
    """Σ h Γ / Σ h"""
    value = weighted_mean(sample, terms := _terms(sample), weight)
    return Estimate(value, value + weight / sample.mean(weight) * (terms - value))


@estimator("aipw", needs=_NEEDS, source="Hadad et al. 2021")
def aipw(sample: AdaptiveSample) -> np.ndarray:
    """mean[Γ], where Γ = q̂(x,π) + ρ (r − q̂) and q̂ is fitted on earlier rows only."""
    return _terms(sample)


@estimator("hadad", needs=_NEEDS, source="Hadad et al. 2021")
def hadad(
    sample: AdaptiveSample,
    allocation: Literal["two-point", "constant"] = "two-point",
    decay: Annotated[float, Interval(ge=0, lt=1)] = 0.7,
) -> Estimate:
    """Σ h Γ / Σ h, with h = √(u e), where e = 1/v is an action's propensity if π always takes it.

    u is a row's share of the variance. It is constant, or hedges between two futures: that e stays
    near 1, and that it falls as the number of rows to the power −decay.
    """
    e, n = np.minimum(1 / sample.variance[sample.log.order], 1), sample.n
    if allocation == "two-point":
        t = np.arange(1, n + 1)
        rate = e / (n - t + 1) + (1 - e) * (1 - decay) / (1 - decay + n * (t / n) ** decay - t)
        e = e * rate * np.append(1, np.cumprod(1 - rate[:-1]))
    return _adaptively_weighted(sample, np.sqrt(e)[sample.log.step])


@estimator("zhan", needs=_NEEDS, source="Zhan et al. 2021")
def zhan(sample: AdaptiveSample, rule: Rule = "stablevar") -> Estimate:
    """Σ h Γ / Σ h, with h = 1/√v (stablevar) or 1/v (minvar), where v = E[Σ_a π²/β] at the time."""
    return _adaptively_weighted(sample, sample.variance ** -POWERS[rule])


@estimator("zhan-contextual", needs=[*_NEEDS, "past-policies"], source="Zhan et al. 2021")
def zhan_contextual(sample: AdaptiveSample, rule: Rule = "stablevar") -> Estimate:
    """Σ_t h_t(x_t) Γ_t / Σ_s h_s(x_t), where h_t(x) follows from v_t(x) = Σ_a π²/β_t in context x.

    Between two of the log's past policies, h is that of the earlier.
    """
    log = sample.log
    assert log.past_policies is not None
    starts = np.array(list(log.past_policies))
    period = np.searchsorted(starts, log.step, side="right") - 1
    weight = sample.cached("past variances", lambda: _past_variances(sample)) ** -POWERS[rule]
    share = weight / (weight @ np.bincount(period, log.weight, len(starts)))[:, None]
    parts = share[np.arange(log.n), period] * _terms(sample)
    own = parts if log.weight is None else parts * log.weight
    centred = log.n * (parts - (own @ share)[period])
    return Estimate(value := float(own.sum()), value + centred)


def _past_variances(sample: AdaptiveSample) -> np.ndarray:
    """Return v for each row's context and each past policy."""
    log, past = sample.log, list((sample.log.past_policies or {}).values())
    variances = np.empty((log.n, len(past)))
    for block in blocks(log.n, log.n_actions):
        squares = sample.policy.prob(block).astype(float) ** 2
        for k, table in enumerate(past):
            variances[block, k] = row_sums(squares / np.maximum(table(block), FLOOR))
    return variances


@dataclass(frozen=True, eq=False, kw_only=True)
class AdaptiveEvidence(Evidence):
    """The evidence of an adaptive log, with the adaptive weights folded into its vectors.

    They count for the target alone. The logging policy's value stays its mean reward in the log.
    """

    plain: Evidence
    adaptive_weight: np.ndarray

    @classmethod
    def weighting(cls, plain: Evidence, weight: np.ndarray) -> Self:
        """Give each row of some evidence an adaptive weight."""
        scaled = weight / plain.mean(weight)
        centre, lacking = plain.mean(scaled * plain.q_target), plain.unsupported
        changes = {
            "ratio": scaled * plain.ratio,
            "q_target": centre + scaled * (plain.q_target - centre),
            "unsupported": lacking and lacking._replace(prob=scaled * lacking.prob),
            "bias": np.zeros(plain.n),  # with one, the intervals take no shortcut that needs ρ
        }
        given = {each.name: getattr(plain, each.name) for each in fields(Evidence)}
        return cls(**given | changes, plain=plain, adaptive_weight=weight)

    def take(self, rows: np.ndarray) -> Self:
        return self.weighting(self.plain.take(rows), self.adaptive_weight[rows])

    def agrees_with(self, other: Evidence | None) -> bool:
        return self.plain.agrees_with(other.plain if isinstance(other, AdaptiveEvidence) else other)


class _AdaptiveInterval(ScoreInterval):
    """How much a bandit's log says of a target depends on the target's own luck in it.

    That is a kind of optional stopping, so a value's interval widens as far as the rows are not
    the target's own. A lift's always does, since one of its two sides was given up on.
    """

    def value(self) -> Reach:
        return self._wider(1 - effective_size(self.evidence.ratio) / self.evidence.n).value()

    def lift(self, baseline: Evidence | None = None) -> Reach:
        return self._wider(1).lift(baseline)

    def _wider(self, share: float) -> ScoreInterval:
        widening = self.limits.widening * (1 + WIDENING * share)
        return ScoreInterval(self.evidence, replace(self.limits, widening=widening))


score_interval.register(AdaptiveEvidence, _AdaptiveInterval)


@evidence_of.register
def _evidence(sample: AdaptiveSample, model: bool = True) -> Evidence:
    def compute() -> Evidence:
        return AdaptiveEvidence.weighting(Evidence.of(sample, model), sample.adaptive_weight)

    return sample.cached(("evidence", sample.source, model), compute)


@dataclass(frozen=True, eq=False)
class _Reweighted(Sample):
    """A sample whose importance weights are multiplied by the adaptive ones."""

    factor: np.ndarray = field(kw_only=True)

    @property
    def propensity(self) -> Floats:
        return np.asarray(super().propensity / self.factor)


@best_estimate.register
def _best(sample: AdaptiveSample) -> Estimate:
    """The usual stack of reward models, corrected under the adaptive weights.

    Those models know nothing of time, so under drift the uncapped weights must correct them.
    """
    if sample.target.policy is not None and not is_on_policy(sample.ratio) and sample.drifts():
        found = self_normalised_doubly_robust(sample, sample.ratio)
        return replace(found, chosen={"estimator": "sndr"})
    weight = sample.adaptive_weight
    parts = sample.log, sample.target, sample.models, sample.source
    return best_estimate(_Reweighted(*parts, factor=weight / sample.mean(weight)))
