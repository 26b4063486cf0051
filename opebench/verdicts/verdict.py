"""The verdict on one target: its intervals, the decision, and the reason if there is none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri

from opebench.core.amounts import amount
from opebench.estimators import diagnostics
from opebench.estimators.evidence import Evidence
from opebench.estimators.intervals import value_intervals
from opebench.estimators.limits import Bounds, Limits
from opebench.estimators.score_interval import score_interval

type Verdict = Literal["better", "worse", "this log cannot tell"]
UNCLEAR: Verdict = "this log cannot tell"

FEW_EFFECTIVE_ROWS = 100
FEW_GROUPS = 30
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
    def of(cls, evidence: Evidence) -> Weights:
        ratio = evidence.ratio
        counts, edges = np.histogram(np.log10(ratio[ratio > 0]).round(9), bins=40)
        return cls(
            diagnostics.effective_size(ratio * evidence.weight),
            evidence.mean(ratio),
            float(ratio.max()),
            diagnostics.pareto_k(ratio),
            evidence.unsupported_mass,
            edges.tolist(),
            counts.tolist(),
        )


@dataclass(frozen=True)
class Question:
    """How a verdict is to be reached."""

    limits: Limits
    joint_level: float
    """The level of the interval that decides, which is higher in a table of many verdicts."""
    minimize: bool = False
    doubts: Sequence[str] = ()
    """Reasons for which the log can give no verdict, whatever the interval."""
    unit: str = "rows"
    """What the evidence's rows are called."""


@dataclass(frozen=True)
class Judgement:
    """What a log says of one target, beside a baseline or the logging policy."""

    interval: Bounds
    lift_interval: Bounds
    worst_case: Bounds
    """The value's bounds if weight that the log lacks may earn any reward in the range."""
    verdict: Verdict
    reason: str | None
    """Why the log cannot tell."""
    weights: Weights
    warnings: list[str]
    doubts: Sequence[str] = ()
    joint_interval: Bounds | None = None
    """The lift's interval that decides, if the table has several verdicts."""

    @staticmethod
    def decide(lift: Bounds, minimize: bool = False) -> Verdict:
        if lift[0] > 0 or lift[1] < 0:
            return "worse" if (lift[0] > 0) == minimize else "better"
        return UNCLEAR

    def with_warnings(self, more: Sequence[str]) -> Judgement:
        return replace(self, warnings=[*self.warnings, *more])

    def holding(self, value: float) -> Judgement:
        """Return the same judgement, with the value's intervals stretched to hold an estimate."""
        interval, worst_case = (
            (min(lower, value), max(upper, value))
            for lower, upper in (self.interval, self.worst_case)
        )
        return replace(self, interval=interval, worst_case=worst_case)


def judge(evidence: Evidence, baseline: Evidence | None, question: Question) -> Judgement:
    """Decide whether a target is better or worse than a baseline, by default the logging policy."""
    limits, weights = question.limits, Weights.of(evidence)
    value, worst_case = value_intervals(evidence, limits)

    def lift_at(level: float) -> Bounds:
        lower, upper = score_interval(evidence, replace(limits, level=level)).lift(baseline).bounds
        return evidence.rows_per_decision * lower, evidence.rows_per_decision * upper

    lift = lift_at(limits.level)
    joint = None if question.joint_level == limits.level else lift_at(question.joint_level)
    doubts = list(question.doubts or _weight_doubts(evidence, weights))
    warnings = list(_warnings(evidence, weights))
    if baseline is not None and baseline is not evidence:
        its_weights = Weights.of(baseline)
        doubts = doubts or [_of_baseline(x) for x in _weight_doubts(baseline, its_weights)]
        warnings += [_of_baseline(x) for x in _warnings(baseline, its_weights)]
    verdict = UNCLEAR if doubts else Judgement.decide(joint or lift, question.minimize)
    reason = " ".join(doubts) or None
    if verdict == UNCLEAR and not doubts:
        reason = _reason(evidence, baseline, weights, lift, question)
    return Judgement(
        value, lift, worst_case, verdict, reason, weights, [*doubts, *warnings], doubts, joint
    )


def _of_baseline(text: str) -> str:
    return f"With the baseline as the target: {text}"


def _weight_doubts(evidence: Evidence, weights: Weights) -> Iterator[str]:
    """True weights have a mean of 1, less any probability of actions that logging never takes."""
    ratio, mean, own = evidence.ratio, weights.mean_weight, evidence.weight
    if not mean:
        yield "The target takes none of the logged actions, so the log says nothing about it."
        return
    opening = f"The mean weight is {mean:.3g}, and chance cannot explain its distance from 1."
    effect = diagnostics.design_effect(own * (ratio - mean), evidence.group) * evidence.mean(own)
    excess = own @ np.log1p(evidence.tilt * (ratio - 1)) / effect
    if mean > 1 + MEAN_WEIGHT_TOLERANCE and excess > 7:
        yield (
            f"{opening} Either some propensities are too low, or the target's actions were "
            "filled in from the logged ones. Check both."
            if evidence.is_logged
            else f"{opening} The target follows the logged actions more closely than the context "
            "explains. Give the columns that the logging policy and the target go by."
        )
    # A shortfall's standard error is too small, since it is the heavy rows that are missing.
    shift = 3.5**2 * effect * weights.max_weight / evidence.n / 2
    chance = shift + np.hypot(shift, 3.5 * evidence.mean_ratio_error)
    supported = 1 - evidence.missing.unsupported
    is_heavy = weights.pareto_k > 0.5  # then chance explains any shortfall
    if supported - mean > max(MEAN_WEIGHT_TOLERANCE, chance) and not is_heavy:
        too_high = " The propensities may be too high." if evidence.is_logged else ""
        yield f"{opening}{too_high} {NO_OVERLAP}"


def _reason(
    evidence: Evidence,
    baseline: Evidence | None,
    weights: Weights,
    lift: Bounds,
    question: Question,
) -> str:
    if evidence.agrees_with(baseline):
        other = "the logging policy" if baseline is None else "the baseline"
        return f"The target is {other}, so its lift is 0."
    if lacking := _lacking(evidence):
        return lacking
    if baseline is not None and (lacking := _lacking(baseline)):
        return _of_baseline(lacking)
    if Judgement.decide(lift) != UNCLEAR:
        return (
            "Taken alone this lift is significant, but among so many comparisons it may be "
            "chance. Ask for it alone on a later log."
        )
    if np.ptp(evidence.reward) == 0:
        return (
            f"Every reward is {amount(evidence.reward[0])}, so no policy earned more than another."
        )
    if (groups := evidence.units) < min(FEW_GROUPS, evidence.n / evidence.rows_per_decision / 2):
        return (
            f"The rows fall into only {groups} group{'s' if groups > 1 else ''}, which is too few "
            "to tell this lift from 0. It would take more groups, and not only more rows."
        )

    unit = question.unit
    half, estimate = (lift[1] - lift[0]) / 2, abs(lift[0] + lift[1]) / 2
    sought = max(estimate, half / 2)
    quantile, joint = ndtri((1 + np.array([question.limits.level, question.joint_level])) / 2)
    needed = evidence.n * (half * (joint + ndtri(POWER)) / quantile / (sought or np.nan)) ** 2
    remedy = (
        f"Finding a lift of {amount(sought, 2)} would take about {amount(_rough(needed))} {unit}."
    )
    remedy = remedy if np.isfinite(needed) else "Every reward is the same."
    if weights.ess < min(evidence.n / 10, 1000):
        return (
            f"The weights are heavy: {evidence.n:,} {unit} have an effective sample size of only "
            f"{weights.ess:,.0f}. {remedy} Logging more of the target's actions would take fewer."
        )
    return f"The log has too few {unit} to tell so small a lift from 0. {remedy}"


def _rough(count: float) -> float:
    return float(f"{np.ceil(count):.2g}")


def _lacking(evidence: Evidence) -> str | None:
    if (missing := evidence.missing).unsupported > 0.005:
        return f"{_unsupported(evidence)} Log those actions, or keep the target to the others."
    if missing.unexplained > MEAN_WEIGHT_TOLERANCE:
        return f"The log lacks {missing.unexplained:.0%} of the target's weight. {NO_OVERLAP}"
    return None


def _unsupported(evidence: Evidence) -> str:
    assert evidence.unsupported is not None
    share, what = evidence.unsupported_mass, evidence.unsupported.what
    return f"The target puts {share:.1%} of its probability on {what}."


def _warnings(evidence: Evidence, weights: Weights) -> Iterator[str]:
    if weights.ess == 0:
        return
    if weights.ess < FEW_EFFECTIVE_ROWS:
        yield f"The effective sample size is only {weights.ess:.0f}."
    if (missing := evidence.missing).unsupported > 0.005:
        yield f"{_unsupported(evidence)} The interval allows them any reward."
    if missing.unexplained > MEAN_WEIGHT_TOLERANCE:
        yield (
            f"The importance weights average {weights.mean_weight:.2f} where 1 is expected, which "
            "widens the interval."
        )
    heaviest = float((evidence.ratio * evidence.weight).max())
    share = heaviest / weights.mean_weight / evidence.n
    if share > 0.1 and evidence.n > FEW_EFFECTIVE_ROWS:
        yield f"One row, of weight {amount(heaviest, 3)}, carries {share:.0%} of all the weight."
    if weights.pareto_k > min(0.7, 1 - 1 / np.log10(max(evidence.n, 100))):
        yield (
            f"The weights have a heavy tail (Pareto k {weights.pareto_k:.2f}), so the estimators' "
            "standard errors are too small. Go by the interval."
        )
