"""The stored record of what a log says about a target, besides its estimates."""

from collections.abc import Mapping, Sequence

import numpy as np

from opebench.core.method import Request
from opebench.core.policy import Target
from opebench.core.sample import Sample
from opebench.estimators.limits import Bounds, Limits
from opebench.estimators.score_interval import ScoreInterval
from opebench.experiments.outcomes import EstimatorOutcome, MethodId, Outcome
from opebench.verdicts.audit import Audit, Calibration
from opebench.verdicts.verdict import Judgement, judge

ASSESSMENT = MethodId("assessment", "assessment")


class Assessment(Outcome, kind="assessment"):
    """A target's intervals, verdict and diagnostics, beside the logging policy's value."""

    judgement: Judgement
    logging_value: float
    logging_interval: Bounds
    calibration: Calibration | None
    """How well the logging model fits, if propensities were estimated."""


def assess(
    sample: Sample,
    audit: Audit,
    limits: Limits,
    estimators: Sequence[Request],
    estimates: Mapping[str, EstimatorOutcome],
    doubts: Sequence[str] = (),
) -> Assessment:
    """Assess a sample's target, given each estimator's outcome by label and any further doubts."""
    # Weighting with logged propensities fits no model, so neither does its interval.
    uses_model = sample.source != "logged" or any(
        "reward-model" in each.method.needs or each.label == "auto" for each in estimators
    )
    judgement = judge(sample, limits, [*doubts, *audit.doubts(sample.target)], uses_model)
    judgement = judgement.with_warnings(audit.warnings)
    if "auto" in estimates and estimates["auto"].error is None:
        judgement = judgement.holding(estimates["auto"].value)

    log, scale = sample.log, sample.log.rows_per_decision
    own = ScoreInterval(audit.sample(Target(prob=sample.propensity)), limits, model=False)
    lower, upper = scale * np.array(own.value())
    return Assessment(
        judgement=judgement,
        logging_value=scale * log.reward.mean(),
        logging_interval=(lower, upper),
        calibration=audit.calibration,
    )
