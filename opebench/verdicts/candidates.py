"""The checks of a log with a row for each candidate."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

from opebench.core.candidates import CandidateLog, CandidateSample
from opebench.core.policy import Target
from opebench.core.sample import Source
from opebench.models.candidates import CandidateModels
from opebench.models.fitted import FittedModels
from opebench.models.variables import Variable
from opebench.verdicts.audit import Audit, Calibration, audit_log


class CandidateAudit(Audit):
    """A candidate log with its models."""

    models_class: ClassVar[type[FittedModels]] = CandidateModels

    log: CandidateLog
    models: CandidateModels

    def sample(self, target: Target) -> CandidateSample:
        return CandidateSample(self.log, target, self.models, self.source)

    @cached_property
    def calibration(self) -> Calibration | None:
        return None

    def _share_doubts(self, variables: Sequence[Variable]) -> Iterator[str]:
        yield from ()


@audit_log.register
def _audit(
    log: CandidateLog,
    source: Source,
    seed: int = 0,
    reward_model: Any = None,
    logging_model: Any = None,
) -> Audit:
    return CandidateAudit.of(log, source, seed, reward_model, logging_model)
