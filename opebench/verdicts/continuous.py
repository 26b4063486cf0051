"""The checks of a user's log of continuous actions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from opebench.core.continuous import ContinuousLog, Point
from opebench.core.policy import Target
from opebench.core.sample import Prediction, Sample, Source
from opebench.estimators.continuous.sample import ContinuousSample
from opebench.models.continuous import ContinuousModels
from opebench.models.continuous.density import Ranges
from opebench.models.fitted import FittedModels
from opebench.verdicts.audit import Audit, Calibration, audit_log

RANGES = 4


@dataclass(frozen=True, eq=False)
class ContinuousAudit(Audit):
    """It makes the checks of single actions on the ranges in which the actions lie."""

    log: ContinuousLog
    models: ContinuousModels

    def sample(self, target: Target) -> Sample:
        return ContinuousSample(self.log, target, self.models, self.source)

    def default_estimators(self, sample: Sample) -> list[str]:
        if not isinstance(sample.target.policy, Point):
            return super().default_estimators(sample)
        uips = [] if sample.source == "logged" else ["sn-uips"]
        return ["auto", "kernel-ips", "kernel-snips", *uips, "dm", "kernel-dr"]

    def doubts(self, target: Target) -> list[str]:
        return [
            text.replace("the probability with which", "the density with which")
            for text in self._of_ranges.doubts(Target())
        ]

    @cached_property
    def warnings(self) -> list[str]:
        return self._of_ranges.warnings

    @cached_property
    def calibration(self) -> Calibration | None:
        return None

    @cached_property
    def _of_ranges(self) -> Audit:
        fitted = Ranges.of(self.models.log, RANGES)
        models = _RangeModels(fitted.log, numbers=self.models, ranges=fitted)
        return Audit(Ranges.of(self.log, RANGES).log, models, self.source, self.notes, self.ids)


@dataclass(frozen=True, eq=False, kw_only=True)
class _RangeModels(FittedModels):
    """A log's own models, for the checks that ask only about its logged rows."""

    numbers: ContinuousModels
    ranges: Ranges

    def logging(self, source: Source) -> Prediction:
        """A range's width times the density is, like a probability, 1 over a row's weight."""
        model = self.numbers.logging(source)
        return Prediction(model.logged * self.ranges.widths[self.log.action], model.table)

    def reward(self, weight: Any = None) -> Prediction:
        return self.numbers.reward(weight)


@audit_log.register
def _audit_numbers(
    log: ContinuousLog,
    source: Source,
    seed: int = 0,
    reward_model: Any = None,
    logging_model: Any = None,
) -> Audit:
    adjusted = Audit.of(Ranges.of(log, RANGES).log, source, seed)
    log = log if adjusted.log.group is None else log.with_group(adjusted.log.group)
    fitted = log.with_context(adjusted.models.log.context)
    models = ContinuousModels.for_own_log(fitted, source, seed, reward_model, logging_model)
    assert isinstance(models, ContinuousModels)
    notes = [*adjusted.notes]
    if len(log.atoms):
        share, listed = log.is_atom(log.action).mean(), ", ".join(f"{x:g}" for x in log.atoms)
        notes.append(
            f"{share:.0%} of the actions are exactly {listed}. Such a number counts as an action "
            "of its own, whose probability is estimated from the context."
        )
    return ContinuousAudit(log, models, source, notes, adjusted.ids)
