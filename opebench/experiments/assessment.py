"""The stored record of what a log says about a target, besides its estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opebench.core.adaptive import AdaptiveLog
from opebench.core.errors import InputError
from opebench.core.method import Request
from opebench.core.sample import Sample
from opebench.estimators.evidence import Evidence, evidence_of
from opebench.estimators.intervals import value_intervals
from opebench.estimators.limits import Bounds, Limits
from opebench.estimators.score_interval import score_interval
from opebench.experiments.estimation import estimator_outcome
from opebench.experiments.outcomes import EstimatorOutcome, MethodId, Outcome
from opebench.verdicts.audit import Audit, Calibration
from opebench.verdicts.sequence import Look, looks_at
from opebench.verdicts.verdict import Judgement, Question, judge

ASSESSMENT = MethodId("assessment", "assessment")

type Parts = Mapping[str, np.ndarray]
"""The rows of each segment or period, by its label."""


@dataclass(frozen=True)
class Comparison:
    """What a target is compared with, in which parts of the log, and among how many verdicts."""

    baseline: Sample | None = None
    """By default the logging policy."""
    baseline_name: str | None = None
    segments: Parts = field(default_factory=dict)
    periods: Parts = field(default_factory=dict)
    count: int = 1
    """The number of pairs of a target and a reward in the table."""

    def levels(self, level: float) -> tuple[float, float]:
        """Return the levels of a verdict on the whole log, and of one on a part of it.

        By Bonferroni's inequality, the chance of any wrong verdict in the table is then at most
        1 − ``level``. Where the log is divided, its parts get half of that chance.
        """
        parts = len(self.segments) + len(self.periods)
        error = (1 - level) / self.count / (2 if parts else 1)
        return level if self.count == 1 and not parts else 1 - error, 1 - error / max(parts, 1)


@dataclass(frozen=True)
class PartAssessment:
    """What one segment or period says. Its values are self-normalised doubly robust estimates."""

    rows: int
    value: float
    lift: float
    baseline_value: float
    judgement: Judgement


class Assessment(Outcome, kind="assessment"):
    """A target's intervals, verdict and diagnostics, beside the logging policy's value."""

    judgement: Judgement
    logging_value: float
    logging_interval: Bounds
    calibration: Calibration | None
    """How well the logging model fits, if propensities were estimated."""
    baseline: tuple[float, float, float] | None = None
    """The value of a baseline other than the logging policy, and the ends of its interval."""
    segments: dict[str, PartAssessment] = {}
    periods: dict[str, PartAssessment] = {}
    sequence: list[Look] = []
    """The confidence sequences, if the rows are in an order of time."""


def assess(
    sample: Sample,
    audit: Audit,
    limits: Limits,
    comparison: Comparison,
    estimators: Sequence[Request],
    estimates: Mapping[str, EstimatorOutcome],
    doubts: Sequence[str] = (),
) -> Assessment:
    """Assess a sample's target, given each estimator's outcome by label and any further doubts."""
    # Weighting with logged propensities fits no model, so neither does its interval.
    uses_model = sample.source != "logged" or any(
        "reward-model" in each.method.needs or each.label == "auto" for each in estimators
    )
    doubts = [*doubts, *audit.doubts(sample.target)]
    if sample.source != "logged" and np.median(sample.propensity) < limits.min_propensity:
        doubts.append(
            "Most estimated propensities are below the minimum propensity that was given."
        )
    baseline, baseline_value, fixed = None, None, replace(limits, widening=1)
    if (other := comparison.baseline) is not None:
        # Noise cancels between two policies only if both use the reward model, or neither does.
        uses_model &= None not in (other.target.policy, sample.target.policy)
        baseline = evidence_of(other, uses_model)
        doubts += audit.doubts(other.target)
        baseline_value = _baseline_value(other, baseline, estimators[0], fixed)
    evidence = evidence_of(sample, uses_model)
    level, part_level = comparison.levels(limits.level)
    doubts = list(dict.fromkeys(doubts))
    question = Question(limits, level, sample.log.minimize, doubts, sample.log.unit)
    judgement = judge(evidence, baseline, question)

    of_parts = replace(question, joint_level=part_level, doubts=judgement.doubts)
    segments, periods = (
        {
            label: _part(evidence.take(rows), baseline and baseline.take(rows), of_parts)
            for label, rows in parts.items()
            if evidence.weight[rows].any() and sample is not other
        }
        for parts in (comparison.segments, comparison.periods)
    )
    sequence = []
    if (isinstance(sample.log, AdaptiveLog) or sample.log.time is not None) and sample is not other:
        of_looks = replace(question, doubts=judgement.doubts)
        sequence = looks_at(sample.log, evidence, baseline, of_looks)
    judgement = judgement.with_warnings(audit.warnings)
    if "auto" in estimates and estimates["auto"].error is None:
        judgement = judgement.holding(estimates["auto"].value)

    own = evidence.of_logging()
    lower, upper = own.rows_per_decision * np.array(score_interval(own, fixed).value().bounds)
    return Assessment(
        judgement=judgement,
        logging_value=own.rows_per_decision * own.mean(own.reward),
        logging_interval=(lower, upper),
        calibration=audit.calibration,
        baseline=baseline_value,
        segments=segments,
        periods=periods,
        sequence=sequence,
    )


def _baseline_value(
    sample: Sample, evidence: Evidence, estimator: Request, limits: Limits
) -> tuple[float, float, float]:
    """Estimate the baseline as the targets are, once for all of them."""

    def estimate() -> tuple[float, float, float]:
        value = estimator_outcome(estimator, sample, fatal=(InputError,)).value
        lower, upper = value_intervals(evidence, limits)[0]
        return value, float(np.fmin(lower, value)), float(np.fmax(upper, value))

    return sample.cached(("baseline", estimator.label, id(evidence)), estimate)


def _part(evidence: Evidence, baseline: Evidence | None, question: Question) -> PartAssessment:
    score, scale = score_interval(evidence, question.limits), evidence.rows_per_decision
    other = score_interval(baseline or evidence.of_logging(), question.limits)
    value, reference = score.value().centre, other.value().centre
    # Where either policy has no weight, the interval is unbounded and its centre means nothing.
    has_weight = evidence.ratio.any() and (baseline is None or baseline.ratio.any())
    lift = score.lift(baseline).centre if has_weight else value - reference
    judgement = judge(evidence, baseline, question)
    return PartAssessment(evidence.n, scale * value, scale * lift, scale * reference, judgement)
