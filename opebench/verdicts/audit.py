"""Preparing a user's log for estimation, and finding the reasons not to trust it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from opebench.core.log import Log
from opebench.core.policy import Deterministic, Target
from opebench.core.sample import Sample, Source
from opebench.models.fitted import FittedModels
from opebench.models.variables import Variable, variables_of
from opebench.verdicts import leaks
from opebench.verdicts.dependence import Ids, Order, correlated_ids
from opebench.verdicts.shares import find_excess

ROW_NUMBER, SEGMENT, TIME = "the row number", "the segment", "the time"
LOGGED_TOLERANCE, MODEL_TOLERANCE = 0.05, 0.25
"""The excess in an action's share that rounding explains, and that a reward model makes up for."""
CALIBRATION_EDGES = np.array([0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8])


@dataclass(frozen=True)
class Calibration:
    """The logging model's probabilities beside how often such actions were taken, in bands."""

    error: float
    """The share of probability that lies in the wrong bands."""
    predicted: list[float]
    observed: list[float]

    @classmethod
    def of(cls, probs: np.ndarray, taken: np.ndarray, weight: np.ndarray) -> Self:
        """Band the probabilities of everything on offer, of which ``taken`` marks the choices."""
        bands = np.searchsorted(CALIBRATION_EDGES, probs.ravel(), side="right") - 1
        counts, expected, observed = (
            np.bincount(bands, (each * weight).ravel())
            for each in (np.ones(probs.shape), probs, taken)
        )
        rates = ((each[counts > 0] / counts[counts > 0]).tolist() for each in (expected, observed))
        return cls(float(np.abs(observed - expected).sum() / 2 / observed.sum()), *rates)


@dataclass(frozen=True, eq=False)
class Audit:
    """One log with its models, adjusted for the dependence and the drift that it shows."""

    models_class: ClassVar[type[FittedModels]] = FittedModels

    log: Log
    models: FittedModels
    source: Source
    notes: Sequence[str]
    """What was adjusted."""
    ids: Ids | None
    """A column that fixes the action, and that could not be adjusted for."""

    @classmethod
    def of(
        cls,
        log: Log,
        source: Source,
        seed: int = 0,
        reward_model: Any = None,
        logging_model: Any = None,
    ) -> Self:
        """Adjust a log, and give it the models of `FittedModels.for_own_log`."""
        context, notes = _with_breakdown(log, source), []
        fitted = log if context.shape == log.context.shape else log.with_context(context)
        variables, unadjusted = variables_of(context), None
        if ids := max(correlated_ids(log, variables), key=_priority, default=None):
            name, was_grouped = ids.variable.name, log.group is not None
            if not was_grouped:
                log = log.with_group(ids.group)
                notes.append(f"Rows with the same {name} are correlated, so they count as a group.")
            if ids.fixes_action:
                context = context.loc[:, [str(each) != name for each in context]]
                fitted = log.with_context(context)
                if source != "logged" and not (was_grouped and _same_groups(log, ids)):
                    unadjusted = ids
        if source != "logged" and log.time is None and _may_drift(log, variables):
            fitted = fitted.with_context(context.assign(**{ROW_NUMBER: np.arange(log.n)}))
            notes.append(
                "The actions' shares change with the order of the rows, so the models take the row "
                "number as context. If the order is not that of time, shuffle the rows."
            )
        models = cls.models_class.for_own_log(fitted, source, seed, reward_model, logging_model)
        return cls(log, models, source, notes, unadjusted)

    def sample(self, target: Target) -> Sample:
        return Sample(self.log, target, self.models, self.source)

    def default_estimators(self, sample: Sample) -> list[str]:
        """Name the estimators that `evaluate` shows, starting with the one that gives the value."""
        weighting = ["ips"] if sample.source == "logged" else ["bips", "uips"]
        return ["auto", *weighting, "snips", *(["dm", "sndr"] if sample.target.policy else [])]

    def doubts(self, target: Target) -> list[str]:
        """Return the reasons for which the log can give no verdict, each with its remedy."""
        if self._doubts or not isinstance(policy := target.policy, Deterministic):
            return self._doubts
        # What a target does follows from the context, even from columns that were not given.
        choice = Variable("the target's action", policy.choice.astype(float), self.log.actions)
        return list(self._share_doubts([choice]))

    @cached_property
    def warnings(self) -> list[str]:
        """What any result from this log must be read with."""
        found = [
            f"The {_column(name)} predicts the reward unusually well. If it was recorded "
            "after the action, leave it out."
            for name, share in self._explained.items()
            if leaks.SUSPICIOUS < share <= leaks.CERTAIN
        ]
        if self.source != "logged" and not self.models.variables:
            found.append(
                "With no propensities and no context, this takes logging to have treated every "
                "row alike. If it did not, the value and the verdict can be wrong."
            )
        if self.source != "logged" and self._order.is_sorted_by_action:
            found.append(
                "The rows are in runs of one action, which is taken to be a sorted file. "
                "If the actions ran at different times, the verdict can be wrong."
            )
        return found

    @cached_property
    def calibration(self) -> Calibration | None:
        if self.source == "logged":
            return None
        log = self.log
        rows = np.random.default_rng(0).permutation(log.n)[: 2**17 // log.n_actions + 1]
        probs = self.models.logging(self.source).table(log.context_index[rows])
        taken = log.action[rows, None] == np.arange(log.n_actions)
        weight = np.ones(len(rows)) if log.weight is None else log.weight[rows]
        return Calibration.of(probs, taken, weight[:, None])

    @cached_property
    def _doubts(self) -> list[str]:
        if leaking := [name for name, share in self._explained.items() if share > leaks.CERTAIN]:
            return [
                f"The {_column(name)} gives the reward away, so it cannot have been known "
                "before the action. Leave it out, with any other column that was recorded later."
                for name in leaking
            ]
        if self.source != "logged" and (gates := leaks.gates(self.log, self.models.variables)):
            return [
                f"One value of the {_column(gates[0])} rules every reward out, and goes with "
                "the action, as a step between the two would. If it was recorded after the action, "
                "leave it out. If it was known before, leave out the rows that could earn nothing."
            ]
        if self.ids is not None:
            name = self.ids.variable.name
            return [
                f"Each {name} always got one action, so the log cannot tell the action's effect "
                f"from that of {name}. If {name} did not sway the choice, take it out of the "
                "context and give it as the group (--group)."
            ]
        return [*self._share_doubts(self._tested_variables()), *self._order_doubts()]

    def checked_propensity(self) -> np.ndarray:
        """Return the propensities that the actions' shares are tested against."""
        return self.models.logging(self.source).logged

    def _tested_variables(self) -> list[Variable]:
        variables = self.models.variables
        if (
            self.source == "logged"
            and _may_drift(self.log, variables)
            and self._order.reward_drifts
        ):
            return [Variable(ROW_NUMBER, np.arange(1.0, self.log.n + 1)), *variables]
        return variables

    def _share_doubts(self, variables: Sequence[Variable]) -> Iterator[str]:
        is_logged = self.source == "logged"
        tolerance = LOGGED_TOLERANCE if is_logged else MODEL_TOLERANCE
        propensity = self.checked_propensity()
        if (excess := find_excess(self.log, propensity, variables, tolerance)) is None:
            return
        if not is_logged:
            yield (
                f"The logging model does not fit the log: {excess}. Log the "
                "propensities, or give the columns that logging went by, as categories if they "
                "are codes (--categorical)."
            )
            return
        later = [x.name for x in excess.variables if x in self.models.variables]
        yield (
            f"The propensities contradict the log: {excess}. Give the probability with which each "
            "row's own action was chosen, or leave the propensities out to have them estimated."
            + (
                f" Or, if {' or '.join(later)} was recorded after the action, leave it out."
                if later
                else ""
            )
        )

    def _order_doubts(self) -> Iterator[str]:
        if self.source == "logged" or not self._order.is_sorted_by_action:
            return
        if self._order.drift_within_actions(self.log.reward - self.models.reward().logged) > 3.5:
            yield (
                "The actions come one after another, and the rewards drift along the rows, so the "
                "log cannot tell an action's effect from that of time. Run the actions side by "
                "side or, if the order is not that of time, shuffle the rows."
            )

    @cached_property
    def _order(self) -> Order:
        return Order(self.log)

    @cached_property
    def _explained(self) -> dict[str, float]:
        return leaks.explained_shares(self.log, self.models.variables)


@singledispatch
def audit_log(
    log: Log, source: Source, seed: int = 0, reward_model: Any = None, logging_model: Any = None
) -> Audit:
    """Return the audit that suits a log. Another kind of log registers its own."""
    return Audit.of(log, source, seed, reward_model, logging_model)


def _column(name: str) -> str:
    """Name a column that the models read, by the option that gave it."""
    added = {SEGMENT: "column of --by", TIME: "column of --time"}
    return added.get(name, f"context column {name}")


def _with_breakdown(log: Log, source: Source) -> pd.DataFrame:
    """Add the segment to the context, and the time if it may have swayed the logging policy."""
    context = pd.DataFrame(log.context)
    added = {SEGMENT: log.segment, TIME: None if source == "logged" else log.time}
    for name, values in added.items():
        if values is not None and np.array_equal(log.context_index, np.arange(log.n_contexts)):
            column = pd.Series(values, context.index)
            if not any(column.equals(known) for _, known in context.items()):
                context = context.assign(**{name: column})
    return context


def _priority(ids: Ids) -> tuple[bool, int]:
    """A column that fixes the action comes first, and then the one with the largest groups."""
    return ids.fixes_action, -int(ids.group.max())


def _same_groups(log: Log, ids: Ids) -> bool:
    return log.group is not None and np.array_equal(pd.factorize(log.group)[0], ids.group)


def _may_drift(log: Log, variables: Sequence[Variable]) -> bool:
    """Say whether logging drifts along the rows, which no context column is in the order of."""
    if not np.array_equal(log.context_index, np.arange(log.n_contexts)):
        return False
    steps = (np.diff(each.values) for each in variables if each.is_numeric and each.codes is None)
    has_time = any(min((each > 0).mean(), (each < 0).mean()) < 0.01 for each in steps if len(each))
    return not has_time and Order(log).drifts
