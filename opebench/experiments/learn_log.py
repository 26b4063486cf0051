"""A user's own log as a scenario of ``learn``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.estimators.apply import parse_estimators
from opebench.estimators.limits import Limits
from opebench.experiments.config import EvaluateConfig, LearnConfig
from opebench.experiments.evaluate import TargetScenario
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.fingerprint import log_digest
from opebench.experiments.parallel import Pool
from opebench.experiments.runner import run_scenarios
from opebench.policies.holdout import logged_task, split
from opebench.policies.task import Policy
from opebench.synthetic.learning import Learning, LearningTrial
from opebench.synthetic.metrics import VALUE, Scores
from opebench.targets.resolve import read_source
from opebench.verdicts.audit import Audit

_REPORTED = ("lower", "upper", "lift", "lift_lower", "lift_upper", "verdict", "ess")


@dataclass(frozen=True, eq=False)
class OwnLog:
    log: Log
    limits: Limits
    notes: Sequence[str]

    @classmethod
    def read(cls, config: LearnConfig) -> OwnLog:
        found = read_source(config.log, config.columns)
        if np.ptp(found.log.reward) == 0:
            raise InputError(f"every reward is {found.log.reward[0]:g}: there is nothing to learn")
        limits = Limits.of(found.log, config.reward_range, config.min_propensity, 0.95, logged=True)
        return cls(found.log, limits, [*found.notes, *limits.notes])

    @cached_property
    def data(self) -> str:
        return f"{log_digest(self.log)} {self.limits.reward_range} {self.limits.min_propensity}"


@dataclass(frozen=True, kw_only=True)
class Logged(Learning[OwnLog]):
    """Your own log. Some rows are set aside, and choose nothing but the reported values."""

    test: Annotated[float, Interval(ge=0.01, le=0.9), "The share of the log that is set aside."] = (
        0.25
    )
    user: Annotated[str | None, "A context column of users' ids, for two-tower."] = None
    propensities: Annotated[
        Literal["logged", "estimated"] | None, "By default logged, if the log has them."
    ] = None

    def world(self, data_dir: Path | None) -> OwnLog:
        raise InputError("name the log to learn from")

    def make_trial(self, world: OwnLog, rng: np.random.Generator) -> LearningTrial:
        log = world.log
        source = self.propensities or ("estimated" if log.propensity is None else "logged")
        if source == "logged" and log.propensity is None:
            raise InputError("propensities=logged, but the log has none. Name them (--propensity)")
        seen, unseen = (log.select(each)[0] for each in split(log, [1 - self.test, self.test], rng))
        task, schema = logged_task(seen, source, rng, user_column=self.user)
        inputs, audit = schema.inputs(unseen.context), Audit.of(unseen, source, task.models.seed)

        def score(policy: Policy) -> Scores:
            target = Target.of(lambda contexts: policy.probs(inputs[contexts]), unseen.space)
            sample = audit.sample(target)
            one = TargetScenario("policy", sample, audit, parse_estimators("auto"), world.limits)
            found = Evaluation(run_scenarios(EvaluateConfig(log=unseen), [one], 1, Pool(workers=1)))
            value, [summary] = found.value, found.targets.to_dict("records")
            estimate = {key: summary[key] for key in _REPORTED}
            estimate |= {"se": found.table["se"].item(), "warnings": " ".join(found.warnings)}
            return Scores([(VALUE, value)], estimate)

        held_out = (
            f"Values are auto's estimates on {unseen.n:,} rows that chose nothing, where the "
            f"logging policy's mean reward is {unseen.reward.mean():.4g}."
        )
        return LearningTrial(
            task, schema, score, "SNIPS on other held-out rows", [held_out, *world.notes]
        )
