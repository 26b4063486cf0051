"""One target on a user's log, as a scenario of the runner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.method import Method, Request
from opebench.core.sample import Sample
from opebench.estimators.limits import Limits
from opebench.experiments.assessment import ASSESSMENT, Comparison, assess
from opebench.experiments.estimation import estimator_outcome
from opebench.experiments.fingerprint import log_digest, table_digest, value_digest
from opebench.experiments.outcomes import MethodId, Outcome
from opebench.experiments.runner import method_id
from opebench.verdicts.audit import Audit


@dataclass(frozen=True, eq=False)
class TargetScenario:
    """A cell of ``evaluate``: one target and one reward on the user's log, its only trial."""

    target: str
    sample: Sample
    audit: Audit
    estimators: Sequence[Request]
    limits: Limits
    notes: Sequence[str] = ()
    doubts: Sequence[str] = ()
    """Reasons to give no verdict that only the caller knows."""
    comparison: Comparison = field(default_factory=Comparison)
    reward: str | None = None
    """The reward's name, where there are several."""
    draw_key: None = None

    @property
    def key(self) -> str:
        return self.target if self.reward is None else f"{self.target} on {self.reward}"

    @property
    def methods(self) -> list[Request]:
        """The estimators, and the assessment, which is out of date once its question changes."""
        baseline = self.comparison.baseline
        asked = {
            "estimators": [method.label for method in self.estimators],
            "verdicts": self.comparison.count,
            "baseline": self.comparison.baseline_name if baseline else None,
        }
        method = Method("assessment", ASSESSMENT.label, assess, {})
        return [*self.estimators, Request(ASSESSMENT.label, method, asked)]

    @property
    def about(self) -> dict[str, Any]:
        log = self.sample.log
        return {
            "target": self.target,
            "reward": self.reward,
            "baseline": self.comparison.baseline_name,
            "minimize": log.minimize,
            "estimators": [method.label for method in self.estimators],
            "rows": log.n,
            "actions": log.n_actions,
            "size": log.size,
            "unit": log.unit,
            "groups": None if log.group is None else int(log.group.max()) + 1,
            "propensities": self.sample.source,
            "logging_fit": self.audit.models.logging_fit,
            "reward_range": list(self.limits.reward_range),
            "level": self.limits.level,
            "notes": [*self.notes, *self.audit.notes, *self.limits.notes],
        }

    def identity(self) -> dict[str, Any]:
        baseline = self.comparison.baseline
        return {
            "targets": self.key,
            **sample_identity(self.sample),
            **({} if baseline is None else {"baseline": _target_digest(baseline)}),
            "reward range": " to ".join(map(str, self.limits.reward_range)),
            "level": self.limits.level,
            "minimum propensity": self.limits.min_propensity,
        }

    def code(self) -> dict[str, Any]:
        return {"": [self.audit.models.reward_model, self.audit.models.logging_model]}

    def batches(self, methods: Sequence[Request], workers: int) -> list[Sequence[Request]]:
        return [methods]

    def draw(self, seed: int, trial: int) -> None:
        """Draw nothing, since the log is given."""

    def score(self, drawn: None, methods: Sequence[Request]) -> dict[MethodId, Outcome]:
        """Score all the methods if any is missing, since the assessment reads every estimate."""
        estimates = {
            method.label: estimator_outcome(method, self.sample, fatal=(InputError,))
            for method in self.estimators
        }
        inputs = self.sample, self.audit, self.limits, self.comparison
        return {
            **{method_id(method): estimates[method.label] for method in self.estimators},
            ASSESSMENT: assess(*inputs, self.estimators, estimates, self.doubts),
        }


def sample_identity(sample: Sample) -> dict[str, Any]:
    """Return what a stored run must share with a user's log and target to be resumed."""
    return {
        "data": log_digest(sample.log),
        "target probabilities": _target_digest(sample),
        "propensities": sample.source,
    }


def _target_digest(sample: Sample) -> str:
    log, policy = sample.log, sample.target.policy
    if policy is None:
        return value_digest(sample.target_prob)
    if type(log) is Log:
        return table_digest(log, policy.prob)
    return value_digest([value_digest(policy.support(x)) for x in log.context_blocks()])
