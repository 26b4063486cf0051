"""A user's own log as a scenario of ``learn``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.sample import Sample
from opebench.estimators.apply import parse_estimators
from opebench.experiments.assessment import Assessment
from opebench.experiments.evaluate import evaluate
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.fingerprint import log_digest
from opebench.experiments.sources import read_source
from opebench.models.fitted import FittedModels
from opebench.policies.holdout import logged_task, split
from opebench.policies.task import Policy
from opebench.synthetic.learning import Learning, Problem

_REPORTED = ("lower", "upper", "lift", "lift_lower", "lift_upper", "verdict", "ess")


@dataclass(frozen=True, eq=False)
class OwnLog:
    log: Log
    reward_range: tuple[float, float]
    level: float
    min_propensity: float
    notes: Sequence[str]

    @classmethod
    def read(
        cls, source: Any, columns: Mapping[str, Any], reward_range: Any, min_propensity: Any
    ) -> OwnLog:
        found = read_source(source, columns)
        if np.ptp(found.log.reward) == 0:
            raise InputError(f"every reward is {found.log.reward[0]:g}: there is nothing to learn")
        # An evaluation is lazy, so this only checks the log against what is stated of it.
        limits = {"reward_range": reward_range, "min_propensity": min_propensity}
        plan = evaluate(found.log, "uniform", "snips", **limits).plan
        notes = [*found.notes, *plan["notes"]]
        return cls(
            found.log, tuple(plan["reward_range"]), plan["level"], min_propensity or 0, notes
        )

    @property
    def data(self) -> str:
        return f"{log_digest(self.log)} {self.reward_range} {self.min_propensity}"


@dataclass(frozen=True, kw_only=True)
class Logged(Learning):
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

    def make_trial(self, world: OwnLog, rng: np.random.Generator) -> Problem:
        log = world.log
        source = self.propensities or ("estimated" if log.propensity is None else "logged")
        if source == "logged" and log.propensity is None:
            raise InputError("propensities=logged, but the log has none. Name them (--propensity)")
        seen, unseen = (log.select(each)[0] for each in split(log, [1 - self.test, self.test], rng))
        task, schema = logged_task(seen, source, rng, user_column=self.user)
        inputs, models = (
            schema.inputs(unseen.context),
            FittedModels(unseen, task.models.seed, adapt=True),
        )

        def score(policy: Policy) -> dict[str, Any]:
            target = Target.of(lambda contexts: policy.probs(inputs[contexts]), unseen.space)
            assessment = Assessment(
                {"policy": Sample(unseen, target, models, source)},
                {"policy": parse_estimators("auto")},
                world.reward_range,
                world.level,
                world.min_propensity,
                notes=(),
            )
            found = Evaluation(assessment.plan, assessment.outcome)
            value, [summary] = found.value, found.targets.to_dict("records")
            estimate = {key: summary[key] for key in _REPORTED}
            estimate |= {"se": found.table["se"].item(), "warnings": " ".join(found.warnings)}
            return {"metrics": {"value": value}, "estimate": estimate}

        held_out = (
            f"Values are auto's estimates on {unseen.n:,} rows that chose nothing, where the "
            f"logging policy's mean reward is {unseen.reward.mean():.4g}."
        )
        return Problem(
            task, schema, score, "SNIPS on other held-out rows", [held_out, *world.notes]
        )
