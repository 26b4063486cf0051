"""The checks of a log with a row for each candidate.

An item may be offered only once, so the tests of shares and of drift do not go by items alone. They
go by kinds of candidate that every decision offers, such as the one with the highest rating.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from opebench.core.candidate_sets import CandidatePolicy, Runs
from opebench.core.candidates import CandidateLog, CandidateSample
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.sample import Source
from opebench.models.candidates.fitted import CandidateModels
from opebench.models.fitted import FittedModels
from opebench.models.variables import Variable, variables_of
from opebench.verdicts.audit import (
    LOGGED_TOLERANCE,
    MODEL_TOLERANCE,
    ROW_NUMBER,
    Audit,
    Calibration,
    audit_log,
)
from opebench.verdicts.dependence import Order
from opebench.verdicts.shares import find_excess

MAX_DECISIONS, MAX_ROWS = 30_000, 1_000_000
"""The tests read a sample of whole decisions of at most this size."""
MAX_KINDS, MAX_TESTED_FEATURES = 200, 24


class Kinds(NamedTuple):
    """A way to sort the candidates into a few kinds."""

    of_row: np.ndarray
    names: Sequence[str]

    @classmethod
    def by_rank(cls, sets: Runs, values: np.ndarray, name: str) -> Kinds:
        """Tell each set's highest and lowest value from the others. A gap counts as the lowest."""
        values = np.nan_to_num(values, nan=-np.inf)
        is_top, is_bottom = (x == sets.spread(sets.max(x)) for x in (values, -values))
        ranks = ("the highest", "the lowest", "a middling")
        names = [f"a candidate with {rank} {name}" for rank in ranks]
        return cls(np.where(is_top, 0, np.where(is_bottom, 1, 2)), names)

    @classmethod
    def by_label(cls, values: pd.Series[Any], name: str) -> Kinds:
        """Tell the commonest labels from each other and from the rest."""
        common = values.value_counts().index[:MAX_KINDS]
        names = [f"a candidate whose {name} is {str(label)!r}" for label in common]
        kind = pd.Index(np.asarray(common)).get_indexer(pd.Index(np.asarray(values)))
        return cls(kind % (len(names) + 1), [*names, f"a candidate with another {name}"])


class CandidateAudit(Audit):
    """A candidate log with its models."""

    models_class: ClassVar[type[FittedModels]] = CandidateModels

    log: CandidateLog
    models: CandidateModels

    @classmethod
    def of(cls, log: Log, source: Source, *arguments: Any, **options: Any) -> Self:
        audit = super().of(log, source, *arguments, **options)
        context = pd.DataFrame(audit.models.log.context)
        if source == "logged" or log.time is not None or ROW_NUMBER in context:
            return audit
        if not audit._drifts():
            return audit
        fitted = audit.models.log.with_context(context.assign(**{ROW_NUMBER: _time(audit.log)}))
        note = (
            "The choices change with the order of the decisions, so the models take the row number "
            "as context. If the order is not that of time, shuffle the rows."
        )
        return replace(audit, models=replace(audit.models, log=fitted), notes=[*audit.notes, note])

    def sample(self, target: Target) -> CandidateSample:
        return CandidateSample(self.log, target, self.models, self.source)

    def doubts(self, target: Target) -> list[str]:
        if self._doubts or not isinstance(policy := target.policy, CandidatePolicy):
            return self._doubts
        # What a target does follows from what was known, even from columns that were not given.
        probs = policy.probs[self._rows]
        kinds = Kinds.by_rank(self._part.sets, probs, "probability under the target")
        return list(self._excess_doubts([kinds], self._tested_variables()))

    @cached_property
    def calibration(self) -> Calibration | None:
        if self.source == "logged":
            return None
        part, probs = self._part, self.models.candidate_probs(self.source)[self._rows]
        weight = np.ones(part.n) if part.weight is None else part.weight
        return Calibration.of(probs, part.was_chosen, part.sets.spread(weight))

    def _tested_variables(self) -> list[Variable]:
        return self._context_variables

    def _share_doubts(self, variables: Sequence[Variable]) -> Iterator[str]:
        part, kinds = self._part, self._kinds
        if self.source == "logged" and part.candidate_probs is not None:
            kinds = [Kinds.by_rank(part.sets, part.candidate_probs, "propensity"), *kinds]
        return self._excess_doubts(kinds, variables)

    def _excess_doubts(self, ways: Sequence[Kinds], variables: Sequence[Variable]) -> Iterator[str]:
        """Over the choices of one kind, 1 / (β × the set's count of that kind) has mean 1."""
        part, is_logged = self._part, self.source == "logged"
        tolerance = LOGGED_TOLERANCE if is_logged else MODEL_TOLERANCE
        propensity = self.models.logging(self.source).logged[self._decisions]
        for kinds in ways:
            alike = part.sets.sum(kinds.of_row == part.sets.spread(kinds.of_row[part.chosen]))
            excess = find_excess(self._as_actions(kinds), propensity * alike, variables, tolerance)
            if excess is None:
                continue
            found = (
                f"{excess.action} was chosen {excess.times:.3g} times as often as the propensities "
                f"imply{excess.where}"
            )
            yield (
                f"The propensities contradict the log: {found}. Give the probability with which "
                "each candidate was chosen, or leave the propensities out to have them estimated."
                if is_logged
                else f"The logging model does not fit the log: {found}. Log the propensities, or "
                "give the columns that logging went by (--context, --action-features)."
            )
            return

    def _drifts(self) -> bool:
        order = np.argsort(_time(self.log)[self._decisions])
        return any(Order(self._as_actions(kinds).take(order)).drifts for kinds in self._kinds)

    def _as_actions(self, kinds: Kinds) -> Log:
        """Return the sample as a log of single actions, which are the kinds."""
        part = self._part
        return Log(
            action=np.array(kinds.names, object)[kinds.of_row[part.chosen]],
            reward=part.reward,
            propensity=part.propensity,
            group=part.group,
            weight=part.weight,
        )

    @cached_property
    def _order(self) -> Order:
        """The order of the items' labels says nothing."""
        return Order(Log(action=np.zeros(1), reward=np.zeros(1)))

    @cached_property
    def _decisions(self) -> np.ndarray:
        order = np.random.default_rng(0).permutation(self.log.n)[:MAX_DECISIONS]
        count = np.searchsorted(self.log.sets.sizes[order].clip(max=1000).cumsum(), MAX_ROWS)
        return np.sort(order[: count + 1])

    @cached_property
    def _rows(self) -> np.ndarray:
        return self.log.sets.rows_of(self._decisions)[0]

    @cached_property
    def _part(self) -> CandidateLog:
        return self.log.take(self._decisions)

    @cached_property
    def _context_variables(self) -> list[Variable]:
        return variables_of(self.models.log.contexts(self._decisions))

    @cached_property
    def _kinds(self) -> list[Kinds]:
        sets = self._part.sets
        ways = [Kinds(np.zeros(sets.n_rows, int), ["a candidate"])]
        for each in variables_of(sets.features)[:MAX_TESTED_FEATURES]:
            if each.labels is None:
                ways.append(Kinds.by_rank(sets, each.values, each.name))
            else:
                labels = pd.Series(each.labels.take(each.values.astype(int)))
                ways.append(Kinds.by_label(labels, each.name))
        if np.bincount(sets.item).max() > sets.n / 10:
            ways.append(Kinds.by_label(pd.Series(sets.labels.take(sets.item)), "item"))
        return ways


@audit_log.register
def _audit(log: CandidateLog, source: Source, *arguments: Any, **options: Any) -> Audit:
    return CandidateAudit.of(log, source, *arguments, **options)


def _time(log: CandidateLog) -> np.ndarray:
    """Order the decisions as the table does if it keeps their rows together, or else by label."""
    sets = log.sets
    first, last = -sets.max(-sets.source_row), sets.max(sets.source_row)
    return first if np.array_equal(last - first + 1, sets.sizes) else np.arange(log.n)
