"""The checks of a log that several logging policies made."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from opebench.core.log import Log
from opebench.core.loggers import PooledLog
from opebench.core.mixture import PooledSample
from opebench.core.policy import Target
from opebench.core.sample import Sample, Source
from opebench.models.fitted import FittedModels
from opebench.models.loggers import PooledModels
from opebench.verdicts.audit import ROW_NUMBER, Audit, audit_log
from opebench.verdicts.dependence import Order

DIFFER = "The loggers met different contexts or rewards"
MIXED = "The propensities are those of the loggers' mixture."
MODELLED = (
    f"{MIXED} What each logger would have done in the others' rows is estimated. If you know it, "
    "give --logger-probs."
)


@dataclass(frozen=True, eq=False)
class PooledAudit(Audit):
    """A pooled log, whose loggers are mixed unless they met different contexts or rewards."""

    models_class: ClassVar[type[FittedModels]] = PooledModels

    log: PooledLog
    models: PooledModels

    @classmethod
    def of(cls, log: Log, source: Source, *models: Any, **named: Any) -> Self:
        audit = super().of(log, source, *models, **named)
        pooled, notes = audit.log, list(audit.notes)
        if ROW_NUMBER in (context := pd.DataFrame(audit.models.log.context)):
            codes = pooled.logger.codes
            parts = (pooled.take(np.flatnonzero(codes == j)) for j in np.unique(codes))
            # Loggers that follow one another in the file make all the drift that there is.
            if not any(Order(each).drifts for each in parts):
                without = audit.models.log.with_context(context.drop(columns=ROW_NUMBER))
                audit = replace(audit, models=replace(audit.models, log=without))
                notes.pop()
        is_known = pooled.logger_probs is not None or pooled.mixture is not None
        return replace(audit, notes=[*notes, MIXED if is_known or source != "logged" else MODELLED])

    def sample(self, target: Target) -> PooledSample:
        return PooledSample(self.log, target, self.models, self.source)

    def default_estimators(self, sample: Sample) -> list[str]:
        first, *others = super().default_estimators(sample)
        assert isinstance(sample, PooledSample)
        has_naive = sample.source == "logged" and sample.uncovered() is None
        return [first, *(["naive-ips"] if has_naive else []), *others]

    def doubts(self, target: Target) -> list[str]:
        found = super().doubts(target)
        if self.models.loggers_differ(self.source) and (lack := self.sample(target).uncovered()):
            return [
                *found,
                f"{lack} {DIFFER}, so the others cannot stand in for it. Leave its rows out, and "
                "the result will be about the others' contexts.",
            ]
        return found

    @cached_property
    def warnings(self) -> list[str]:
        found = list(super().warnings)
        if self.models.loggers_differ(self.source):
            found.append(
                f"{DIFFER}, as when they ran at different times. So they are not mixed after all, "
                "and each row has its own logger's propensity."
            )
        return found

    def checked_propensity(self) -> np.ndarray:
        return self.models.mixture(self.source).own


audit_log.register(PooledLog, PooledAudit.of)
