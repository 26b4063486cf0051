"""The verdict on one target: its intervals, the decision, and the reason if there is none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri

from opebench.core.sample import Sample
from opebench.estimators import diagnostics
from opebench.estimators.intervals import default_intervals
from opebench.estimators.limits import Bounds, Limits
from opebench.io.labels import listed

type Verdict = Literal["better", "worse", "this log cannot tell"]
UNCLEAR: Verdict = "this log cannot tell"

FEW_EFFECTIVE_ROWS = 100
MEAN_WEIGHT_TOLERANCE = 0.05
POWER = 0.8
NO_OVERLAP = (
    "In some contexts logging may almost never do what the target does. Keep the target to the "
    "actions that logging takes there, or log some rows at random."
)


@dataclass(frozen=True)
class Weights:
    """The diagnostics of a target's importance weights."""

    ess: float
    mean_weight: float
    max_weight: float
    pareto_k: float
    unsupported: float
    """The target's probability of actions that logging never takes."""
    log10_edges: list[float]
    counts: list[int]
    """These two are a histogram of the weights above 0."""

    @classmethod
    def of(cls, sample: Sample) -> Weights:
        ratio = sample.ratio
        counts, edges = np.histogram(np.log10(ratio[ratio > 0]).round(9), bins=40)
        return cls(
            diagnostics.effective_size(ratio),
            float(ratio.mean()),
            float(ratio.max()),
            diagnostics.pareto_k(ratio),
            diagnostics.unsupported_mass(sample),
            edges.tolist(),
            counts.tolist(),
        )


@dataclass(frozen=True)
class Judgement:
    """What a log says of one target, beside the logging policy."""

    interval: Bounds
    lift_interval: Bounds
    worst_case: Bounds
    """The value's bounds if weight that the log lacks may earn any reward in the range."""
    verdict: Verdict
    reason: str | None
    """Why the log cannot tell."""
    weights: Weights
    warnings: list[str]

    @staticmethod
    def decide(lift: Bounds) -> Verdict:
        return "better" if lift[0] > 0 else "worse" if lift[1] < 0 else UNCLEAR

    def with_warnings(self, more: Sequence[str]) -> Judgement:
        return replace(self, warnings=[*self.warnings, *more])

    def holding(self, value: float) -> Judgement:
        """Return the same judgement, with the value's intervals stretched to hold an estimate."""
        interval, worst_case = (
            (min(lower, value), max(upper, value))
            for lower, upper in (self.interval, self.worst_case)
        )
        return replace(self, interval=interval, worst_case=worst_case)


def judge(
    sample: Sample, limits: Limits, doubts: Sequence[str] = (), model: bool = True
) -> Judgement:
    """Decide whether a target is better or worse than the logging policy.

    Args:
        doubts: Reasons for which the log can give no verdict, whatever the interval.
        model: Whether the intervals may use the reward model.
    """
    value, lift, worst_case = default_intervals(sample, limits, model)
    weights = Weights.of(sample)
    doubts = doubts or list(_weight_doubts(sample, weights, limits))
    verdict = Judgement.decide(lift)
    reason = " ".join(doubts) or (
        _reason(sample, weights, lift, limits) if verdict == UNCLEAR else None
    )
    return Judgement(
        value,
        lift,
        worst_case,
        UNCLEAR if doubts else verdict,
        reason,
        weights,
        [*doubts, *_warnings(sample, weights)],
    )


def _weight_doubts(sample: Sample, weights: Weights, limits: Limits) -> Iterator[str]:
    """True weights have a mean of 1, less any probability of actions that logging never takes."""
    ratio, mean, is_logged = sample.ratio, weights.mean_weight, sample.source == "logged"
    if not is_logged and np.median(sample.propensity) < limits.min_propensity:
        yield "Most estimated propensities are below the minimum propensity that was given."
    if not ratio.any():
        yield "The target takes none of the logged actions, so the log says nothing about it."
        return
    opening = f"The mean weight is {mean:.3g}, and chance cannot explain its distance from 1."
    effect = diagnostics.design_effect(ratio, sample.group)
    evidence = np.log1p(diagnostics.excess_tilt(ratio) * (ratio - 1)).sum() / effect
    if mean > 1 + MEAN_WEIGHT_TOLERANCE and evidence > 7:
        yield (
            f"{opening} Either some propensities are too low, or the target's actions were "
            "filled in from the logged ones. Check both."
            if is_logged
            else f"{opening} The target follows the logged actions more closely than the context "
            "explains. Give the columns that the logging policy and the target go by."
        )
    # A shortfall's standard error is too small, since it is the heavy rows that are missing.
    shift = 3.5**2 * effect * weights.max_weight / sample.n / 2
    chance = shift + np.hypot(shift, 3.5 * diagnostics.mean_weight_error(sample))
    supported = 1 - diagnostics.missing_weight(sample).unsupported
    is_heavy = weights.pareto_k > 0.5  # then chance explains any shortfall
    if supported - mean > max(MEAN_WEIGHT_TOLERANCE, chance) and not is_heavy:
        too_high = " The propensities may be too high." if is_logged else ""
        yield f"{opening}{too_high} {NO_OVERLAP}"


def _reason(sample: Sample, weights: Weights, lift: Bounds, limits: Limits) -> str:
    if diagnostics.is_on_policy(sample):
        return "The target is the logging policy, so its lift is 0."
    if (missing := diagnostics.missing_weight(sample)).unsupported > 0.005:
        return f"{_unsupported(sample)} Log those actions, or keep the target to the others."
    if missing.unexplained > MEAN_WEIGHT_TOLERANCE:
        return f"The log lacks {missing.unexplained:.0%} of the target's weight. {NO_OVERLAP}"

    half, estimate = (lift[1] - lift[0]) / 2, abs(lift[0] + lift[1]) / 2
    sought, quantile = max(estimate, half / 2), ndtri((1 + limits.level) / 2)
    needed = sample.n * (half * (1 + ndtri(POWER) / quantile) / (sought or np.nan)) ** 2
    remedy = f"Finding a lift of {sought:.2g} would take about {float(f'{needed:.2g}'):,.0f} rows."
    remedy = remedy if np.isfinite(needed) else "Every reward is the same."
    if weights.ess < min(sample.n / 10, 1000):
        return (
            f"The weights are heavy: {sample.n:,} rows have an effective sample size of only "
            f"{weights.ess:,.0f}. {remedy} Logging more of the target's actions would take fewer."
        )
    return f"The log has too few rows to tell so small a lift from 0. {remedy}"


def _unsupported(sample: Sample) -> str:
    mass = diagnostics.unsupported_by_action(sample)
    lacking = np.argsort(-mass, kind="stable")[: np.count_nonzero(mass)]
    return (
        f"The target puts {mass.sum():.1%} of its probability on actions that logging never took: "
        f"{listed([str(each) for each in sample.log.actions[lacking]])}."
    )


def _warnings(sample: Sample, weights: Weights) -> Iterator[str]:
    if weights.ess == 0:
        return
    if weights.ess < FEW_EFFECTIVE_ROWS:
        yield f"The effective sample size is only {weights.ess:.0f}."
    missing = diagnostics.missing_weight(sample)
    if missing.unsupported > 0.005:
        yield f"{_unsupported(sample)} The interval allows them any reward."
    if missing.unexplained > MEAN_WEIGHT_TOLERANCE:
        yield f"The log lacks {missing.unexplained:.0%} of the weight, which widens the interval."
    share = weights.max_weight / weights.mean_weight / sample.n
    if share > 0.1 and sample.n > FEW_EFFECTIVE_ROWS:
        yield f"One row, of weight {weights.max_weight:.3g}, carries {share:.0%} of all the weight."
    if weights.pareto_k > min(0.7, 1 - 1 / np.log10(max(sample.n, 100))):
        yield (
            f"The weights have a heavy tail (Pareto k {weights.pareto_k:.2f}), so the estimators' "
            "standard errors are too small. Go by the interval."
        )
