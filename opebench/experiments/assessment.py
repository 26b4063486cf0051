"""What a log says about a target besides its estimates: intervals, diagnostics and a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opebench.core import checks
from opebench.core.log import Log
from opebench.core.method import Request
from opebench.core.sample import Sample
from opebench.estimators import diagnostics
from opebench.estimators.intervals import Bounds, EmpiricalLikelihood, assumed_range
from opebench.experiments.outcomes import EstimatorOutcome, MethodId, Outcome, Parameters
from opebench.models.fitted import FittedModels

BETTER, WORSE, UNCLEAR = "better", "worse", "this log cannot tell"
ASSESSMENT = MethodId("assessment", "assessment")


class Assessment(Outcome, kind="assessment"):
    """A target's intervals, verdict and diagnostics."""

    interval: tuple[float, float]
    lift_interval: tuple[float, float]
    verdict: str
    logging_value: float
    logging_interval: tuple[float, float]
    calibration: Parameters | None
    """How well the logging model fits, if propensities were estimated."""
    weights: Parameters
    """The importance weights' diagnostics and histogram."""
    doubts: list[str]
    """The warnings that the diagnostics raise."""


@dataclass(frozen=True)
class Limits:
    """What the intervals assume of a log, and their confidence level."""

    reward_range: Bounds
    min_propensity: float
    level: float
    notes: Sequence[str] = ()

    @classmethod
    def of(
        cls, log: Log, stated: Bounds | None, floor: float | None, level: float, logged: bool
    ) -> Limits:
        """Check a log against the stated reward range and minimum propensity."""
        reward, propensity = log.reward, log.propensity
        low, high = stated or assumed_range(reward)
        checks.refuse(
            "reward",
            (reward < low) | (reward > high),
            lambda row: f"{reward[row]:g} is outside the reward range {low:g},{high:g}",
        )
        if logged and floor is not None and propensity is not None:
            checks.refuse(
                "propensity",
                propensity < floor * 0.99,  # allowing for rounding
                lambda row: f"{propensity[row]:g} is below the minimum propensity {floor:g}",
            )
        notes = []
        if stated is None and not np.isin(reward, (0, 1)).all():
            notes.append(
                f"Rewards were assumed to lie between {low:g} and {high:g}. "
                "If others are possible, give --reward-range."
            )
        return cls((low, high), floor or 0, level, notes)


def assess(
    sample: Sample,
    limits: Limits,
    own: Mapping[str, Any],
    estimators: Sequence[Request],
    estimates: Mapping[str, EstimatorOutcome],
) -> Assessment:
    """Assess a sample's target, given `assess_logging` and each estimator's outcome by label."""
    has_model = any("reward-model" in x.method.needs or x.label == "auto" for x in estimators)
    likelihood = EmpiricalLikelihood.of(
        sample, limits.reward_range, limits.level, limits.min_propensity, model=has_model
    )
    interval, lift = likelihood.value(), likelihood.lift()
    if "auto" in estimates and estimates["auto"].error is None:
        interval = _stretched(interval, estimates["auto"].value)
        lift = _stretched(lift, estimates["auto"].value - own["value"])
    is_unclear = own["doubt"] or lift[0] <= 0 <= lift[1]
    weights = diagnostics.weight_diagnostics(sample)
    doubts = [own["doubt"], own["caveat"], *weights.pop("warnings")]
    return Assessment(
        interval=interval,
        lift_interval=lift,
        verdict=UNCLEAR if is_unclear else BETTER if lift[0] > 0 else WORSE,
        logging_value=own["value"],
        logging_interval=own["interval"],
        calibration=own["calibration"],
        weights=weights,
        doubts=list(filter(None, doubts)),
    )


def _stretched(interval: Bounds, point: float) -> Bounds:
    return min(interval[0], point), max(interval[1], point)


def assess_logging(sample: Sample, limits: Limits) -> dict[str, Any]:
    """Return the logging policy's own value, and how well its propensities fit the log."""
    log, models = sample.log, sample.models
    assert isinstance(models, FittedModels)
    own = EmpiricalLikelihood(
        np.ones(log.n), log.reward, limits.reward_range, limits.level, log.group
    )
    found = {"value": float(log.reward.mean()), "interval": own.value(), "caveat": None}
    if sample.source == "logged":
        return {**found, "calibration": None, "doubt": diagnostics.contradiction(log)}
    calibration = diagnostics.calibration(log, models.logging("estimated"))
    doubt = None
    if calibration["poor"] or models.logging_misfits:
        doubt = (
            "The logging model does not fit the log: actions were taken at other rates than "
            "it predicts. Log the propensities, or give a more flexible logging model."
        )
    elif np.median(sample.propensity) < limits.min_propensity:
        doubt = "Most estimated propensities are below the minimum propensity that was given."
    if models.features.shape[1] == 1:
        found["caveat"] = (
            "With no propensities and no context, this takes logging to have treated every "
            "row alike. If it did not, the value and the verdict can be wrong."
        )
    return {**found, "calibration": calibration, "doubt": doubt}
