"""What a user's log says of learned policies. It is what ``evaluate`` says of any target."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.sample import Sample, Source
from opebench.estimators.apply import parse_estimators
from opebench.estimators.limits import Limits
from opebench.experiments.assessment import ASSESSMENT, Assessment, Comparison
from opebench.experiments.config import LearnConfig
from opebench.experiments.counts import unmerged
from opebench.experiments.evaluate import (
    MIN_UNSEEN_ROWS,
    OwnData,
    limits_of,
    located,
    rows_to_score,
)
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.fingerprint import value_digest
from opebench.experiments.isolation import isolated
from opebench.experiments.outcomes import EstimatorOutcome, Key, MethodId, Outcome, Stored
from opebench.experiments.target_scenario import TargetScenario, sample_identity
from opebench.experiments.unseen import on_rows
from opebench.io.builder import LoggedData
from opebench.models.fitted import FittedModels
from opebench.synthetic.metrics import VALUE, Scores
from opebench.targets.resolve import read_source, read_with_targets
from opebench.verdicts.audit import Audit, audit_log
from opebench.verdicts.breakdown import divide
from opebench.verdicts.verdict import UNCLEAR, Judgement

AUTO = MethodId("estimator", "auto")
ASSESSED = "assessed"
"""The key of `Scores.estimate` that holds a policy's records, one for each reward."""


@dataclass(frozen=True, eq=False)
class Questions:
    """What is asked about each policy, beyond the segments and the times that the log holds.

    Attributes:
        rewards: Each reward with its limits, by name. A single reward has the name None.
        baseline: The target to compare with, if that is not the logging policy.
        fresh: The rows that did not train the baseline, if some did.
        doubts: Reasons for which no verdict can be given.
    """

    rewards: Mapping[str | None, tuple[np.ndarray, Limits]]
    baseline: Target | None = None
    baseline_name: str | None = None
    fresh: np.ndarray | None = None
    doubts: Sequence[str] = ()

    @classmethod
    def read(cls, config: LearnConfig) -> tuple[LoggedData, Self]:
        """Read the log, and the questions that the options ask of it."""
        given: dict[str, Any] = {"uniform": "uniform"}
        if config.baseline is None:
            data, name = read_source(located(config), config.columns), None
        else:
            with isolated():
                data, name = read_with_targets(
                    located(config), given, {}, config.columns, config.seed, config.baseline
                )
        if config.graph is None:  # a graph's edges are distinct by nature, and not merged
            data = unmerged(data)
        log, notes = data.log, list(data.notes)
        columns: dict[Any, np.ndarray] = {**data.rewards} or {None: log.reward}
        rewards = {
            key: (each, limits_of(config, log.with_reward(each), "logged", key))
            for key, each in columns.items()
        }
        notes += [note for _, limits in rewards.values() for note in limits.notes]
        if len(rewards) > 1:
            first, *others = data.rewards
            notes.append(
                f"The learners saw only the reward {first}. The same policies are also scored on "
                f"{', '.join(others)}."
            )
        questions = cls(rewards, None if name is None else data.targets[name], name)
        if name and (found := rows_to_score(OwnData(data, given, [], name, "logged"), [name])):
            if len(fresh := found[1].fresh) >= MIN_UNSEEN_ROWS:
                questions = replace(questions, fresh=fresh)
                notes.append(f"Policies are scored only on rows that did not train {name}.")
            else:
                doubt = (
                    f"The baseline {name} was trained on this log, so its value here is too good. "
                    "Compare with it on a later log."
                )
                questions = replace(questions, doubts=[doubt])
        return replace(data, notes=notes), questions

    def digest(self, log: Log) -> str:
        """Return what a stored run must share with these questions to be resumed."""
        parts: list[Any] = [
            f"{limits.reward_range} {limits.min_propensity}" for _, limits in self.rewards.values()
        ]
        level = next(iter(self.rewards.values()))[1].level
        if len(self.rewards) > 1 or self.baseline is not None or level != Limits.level:
            sample = self.baseline and Sample(log, self.baseline, FittedModels(log), "logged")
            rewards = {name: reward for name, (reward, _) in self.rewards.items()}
            parts.append(value_digest([rewards, level, sample and sample_identity(sample)]))
        return " ".join(parts)


@dataclass(frozen=True, eq=False)
class PolicyEstimates:
    """Answers the questions about any policy, with models that all the policies share.

    Attributes:
        log: All the rows of the user's log, on which the targets are given.
        held_out: The only rows that may be scored. By default, all may be.
    """

    questions: Questions
    log: Log
    source: Source
    seed: int
    held_out: np.ndarray | None = None

    @cached_property
    def rows(self) -> np.ndarray | None:
        """The rows that are scored, or None if that is all of them."""
        fresh, held_out = self.questions.fresh, self.held_out
        if fresh is None or held_out is None:
            return held_out if fresh is None else fresh
        if len(rows := np.intersect1d(fresh, held_out)) < MIN_UNSEEN_ROWS:
            raise InputError(
                f"only {len(rows)} of the held-out rows did not train the baseline. Hold out more "
                "rows, or leave out the setting test"
            )
        return rows

    @property
    def count(self) -> int:
        """The number of rows that are scored."""
        return self.log.n if self.rows is None else len(self.rows)

    def of(self, target: Target, widening: float = 1.0) -> Scores:
        """Estimate a target. ``widening`` allows for one that was learned from the same rows."""
        target, records = self._on_rows(self.log, target)[1], []
        for reward, (audit, comparison) in self._comparisons.items():
            limits = self.questions.rewards[reward][1]
            limits = replace(limits, widening=max(limits.widening, widening))
            asked = parse_estimators([AUTO.label]), limits, (), self.questions.doubts
            one = TargetScenario("", audit.sample(target), audit, *asked, comparison, reward)
            outcomes = one.score(None, one.methods)
            if error := outcomes[AUTO].error:
                raise RuntimeError(f"its value cannot be estimated: {error}")
            found = {method.kind: outcome.model_dump() for method, outcome in outcomes.items()}
            records.append({"about": {**one.about, "notes": list(audit.notes)}, **found})
        value = records[0][AUTO.kind]["value"]
        return Scores([(VALUE, value)], {ASSESSED: records, "widening": widening})

    @cached_property
    def _comparisons(self) -> dict[str | None, tuple[Audit, Comparison]]:
        questions, found = self.questions, {}
        for name, (reward, _) in questions.rewards.items():
            log, baseline = self._on_rows(self.log.with_reward(reward), questions.baseline)
            audit = audit_log(log, self.source, self.seed)
            other = baseline and audit.sample(baseline), questions.baseline_name
            parts = divide(audit.log.segment), divide(audit.log.time)
            found[name] = audit, Comparison(*other, *parts, len(questions.rewards))
        return found

    def _on_rows(self, log: Log, target: Any) -> tuple[Log, Any]:
        if self.rows is None:
            return log, target
        part, targets = on_rows(log, {} if target is None else {"": target}, self.rows)
        return part, targets.get("")


def evaluation_of(policies: Mapping[str, tuple[Scores, float]]) -> Evaluation:
    """Put policies that were estimated one at a time into one table.

    Args:
        policies: What `PolicyEstimates` found of each, by name, with its share of the chance that
            any verdict of the table is wrong.
    """
    cells: dict[str, Any] = {}
    outcomes: dict[Key, Outcome] = {}
    for name, (scores, share) in policies.items():
        for record in (records := scores.estimate[ASSESSED]):
            about = record["about"] | {"target": name}
            if about["baseline"] in policies:
                about["baseline"] = f"the baseline {about['baseline']}"
            cell = name if about["reward"] is None else f"{name} on {about['reward']}"
            assessment = Assessment.model_validate(record[ASSESSMENT.kind])
            cells[cell], estimate = about, EstimatorOutcome.model_validate(record[AUTO.kind])
            outcomes[Key(cell, 0, AUTO)] = estimate
            outcomes[Key(cell, 0, ASSESSMENT)] = _among_others(
                assessment, estimate.value, about["level"], len(records), share
            )
    meta = {"command": "evaluate", "cells": cells}
    return Evaluation(Stored(meta, dict.fromkeys([AUTO, ASSESSMENT], 1), outcomes))


def _among_others(
    found: Assessment, value: float, level: float, rewards: int, share: float
) -> Assessment:
    """Hold a policy's verdicts to its share of the table's error rate."""
    if share == 1:
        return found
    parts: Any = found.segments, found.periods
    alone = Comparison(segments=parts[0], periods=parts[1], count=rewards)
    errors = 1 - np.array(alone.levels(level))
    whole, part = ndtri(share * errors / 2) / ndtri(errors / 2)

    def stricter(each: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for label, x in each.items():
            yield label, replace(x, judgement=_stretched(x.judgement, x.lift, part))

    lift = value - (found.baseline[0] if found.baseline else found.logging_value)
    changes = {
        "judgement": _stretched(found.judgement, lift, whole),
        "segments": dict(stricter(found.segments)),
        "periods": dict(stricter(found.periods)),
    }
    return found.model_copy(update=changes)


def _stretched(judgement: Judgement, centre: float, factor: float) -> Judgement:
    """Stretch the interval that decides, and withdraw the verdict if it then holds 0."""
    ends = np.array(judgement.joint_interval or judgement.lift_interval)
    centre = np.clip(centre, *ends)
    lower, upper = (centre + factor * (ends - centre)).tolist()
    judgement = replace(judgement, joint_interval=(lower, upper))
    if judgement.verdict == UNCLEAR or Judgement.decide((lower, upper)) != UNCLEAR:
        return judgement
    reason = (
        "Taken alone this lift is significant, but among so many learners it may be chance. "
        "Evaluate this policy alone on a later log."
    )
    return replace(judgement, verdict=UNCLEAR, reason=reason)
