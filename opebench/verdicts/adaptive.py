"""The checks of a log whose logging policy learned as it went."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from opebench.core.adaptive import AdaptiveLog
from opebench.core.policy import Target
from opebench.core.sample import Sample, Source
from opebench.estimators.adaptive import AdaptiveSample
from opebench.models.fitted import FittedModels
from opebench.models.sequential import SequentialModels
from opebench.models.variables import Variable
from opebench.verdicts.audit import Audit, audit_log
from opebench.verdicts.dependence import drift

DRIFT = 3.5
"""The z-score from which the rewards are taken to drift."""


def adaptive_sample(
    log: AdaptiveLog, target: Target, models: SequentialModels, source: Source
) -> AdaptiveSample:
    """Return what estimators see of an adaptive log."""
    return AdaptiveSample(log, target, models, source, drifts=partial(_drifts, models))


def _drifts(models: SequentialModels) -> bool:
    return drift(models.steady_rewards[models.log.order]) > DRIFT


@dataclass(frozen=True, eq=False)
class AdaptiveAudit(Audit):
    """An adaptive log, with reward models that are fitted on earlier rows only."""

    models_class: ClassVar[type[FittedModels]] = SequentialModels

    log: AdaptiveLog
    models: SequentialModels

    def sample(self, target: Target) -> AdaptiveSample:
        return adaptive_sample(self.log, target, self.models, self.source)

    def default_estimators(self, sample: Sample) -> list[str]:
        weighting = "ips" if sample.source == "logged" else "bips"
        modelled = ["aipw", "hadad", "zhan"] if sample.target.policy else []
        return ["auto", weighting, "snips", *modelled]

    @cached_property
    def warnings(self) -> list[str]:
        found = list(super().warnings)
        if _drifts(self.models):
            found.append(
                "The rewards change over time by more than the actions and the context explain, so "
                "all rows count alike, and a value is its average over the log. If the logging "
                "policy went by columns that are not in the context, add them."
            )
        return found

    def _share_doubts(self, variables: Sequence[Variable]) -> Iterator[str]:
        if self.source == "logged" and np.all(self.models.logging("logged").logged == 1):
            yield (
                "Every propensity is 1, so the logging policy never chose at random, and weights "
                "cannot stand in for what it did not do. Let it explore at random in some rows. If "
                "the context holds all that it went by, leave the propensities out to have them "
                "estimated."
            )
        else:
            yield from super()._share_doubts(variables)


audit_log.register(AdaptiveLog, AdaptiveAudit.of)
