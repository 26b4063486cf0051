"""A log in which each decision has its own candidates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from opebench.core import checks, log_fields
from opebench.core.actions import ActionFn, Actions, ActionSpace
from opebench.core.blocks import Index, read_only
from opebench.core.candidate_sets import CandidatePolicy, CandidateSets, reordered
from opebench.core.errors import InputError, RowError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.sample import Sample

TRUE = frozenset({"1", "1.0", "true", "t", "yes", "y"})
FALSE = frozenset({"0", "0.0", "false", "f", "no", "n", "", "na", "nan", "null", "none"})
MISSING = "the value is missing"


class CandidateLog(Log):
    """A candidate log has a row for each candidate of each decision, of which one was chosen.

    Every argument has one entry a candidate, in any order. As a `Log`, it then has one row a
    decision, in the order of their labels: the context, the chosen item and its reward.

    Args:
        decision: A label that the candidates of one decision share, such as a request's id.
        chosen: True or 1 for the one candidate of each decision that was chosen.
        reward: The chosen candidate's reward. Those of the other candidates are not read.
        action: The item's label, which may or may not recur in other decisions.
        context: A (candidates, features) array or DataFrame, the same throughout a decision.
        action_features: A (candidates, features) array or DataFrame that describes each candidate,
            by numbers or categories, with gaps.
        propensity: The logging policy's probability of each candidate, or NaN for all but the
            chosen ones.
        group: As in `Log`, and like ``weight`` and ``segment`` the same throughout a decision.
        weight: How much each decision counts.
        segment: A label or a number by which `evaluate` divides the decisions.
        time: A time or a number. A decision has that of its chosen candidate.
        minimize: Whether a lower reward is better.
    """

    kind: ClassVar[str] = "candidates"
    unit: ClassVar[str] = "decisions"
    lacks: ClassVar[frozenset[str]] = frozenset({"catalogue", "clusters", "neighbours"})
    by_row: ClassVar[tuple[str, ...]] = (*Log.by_row, "names")

    sets: CandidateSets
    names: pd.Index
    """The label of each decision."""
    chosen: np.ndarray
    """The row in ``sets`` of each decision's chosen candidate."""
    candidate_probs: np.ndarray | None
    """The logging policy's probability of each row of ``sets``, if all were logged."""

    def __init__(
        self,
        *,
        decision: Any,
        chosen: Any,
        reward: Any,
        action: Any = None,
        context: Any = None,
        action_features: Any = None,
        propensity: Any = None,
        group: Any = None,
        weight: Any = None,
        segment: Any = None,
        time: Any = None,
        minimize: bool = False,
    ) -> None:
        owner, self.names = _in_order(*coded("decision", decision))
        if (count := len(owner)) == 0:
            raise InputError("the log has no rows")
        if action is None:
            item, labels = np.arange(count), pd.Index(range(count))
        else:
            item, labels = coded("action", action, count)
        if not isinstance(action_features, Iterator):
            action_features = _frame("action_features", action_features, count).copy(
                deep=count < 2**20
            )
        self.sets = sets = CandidateSets.group(owner, item, labels, action_features)
        self._refuse_repeats()
        self.chosen = self.one_of_each("chosen", flags("chosen", chosen, count)[sets.source_row])
        source = sets.source_row[self.chosen]

        frame = _frame("context", context, count)
        for name, values in frame.items():
            self._refuse_varying(f"context column {str(name)!r}", values)
        own: dict[str, Any] = {"context": frame.take(source).reset_index(drop=True)}
        shared = {"group": group, "weight": weight, "segment": segment}
        for name, given in (shared | {"reward": reward, "time": time}).items():
            if given is not None:
                own[name] = (values := _series(name, given, count)).take(source)
                if name in shared:
                    self._refuse_varying(name, values)
        self.candidate_probs = None
        if propensity is not None:
            own["propensity"], self.candidate_probs = self.probabilities("propensity", propensity)
        try:
            super().__init__(action=np.zeros(sets.n, int), minimize=minimize, **own)
        except RowError as error:
            raise self.error(error.field, self.chosen[error.row], error.problem) from None
        vars(self).update(
            action=read_only(sets.item[self.chosen].astype(np.intp)),
            actions=labels,
            actions_known=True,
            embedding=_as_numbers(sets.features.take(self.chosen)),
            logging_probs=self._logging_table(),
        )

    def __repr__(self) -> str:
        return f"CandidateLog({self.size})"

    @property
    def size(self) -> str:
        groups = "" if self.group is None else f" in {int(self.group.max()) + 1:,} groups"
        return f"{self.n:,} decisions{groups} with {self.sets.n_rows:,} candidates"

    @property
    def n_offered(self) -> float:
        return float(np.median(self.sets.sizes))

    @property
    def space(self) -> ActionSpace:
        return _Offers(self.actions, sets=self.sets)

    def contents(self) -> list[Any]:
        sets = self.sets
        columns = [each.array for _, each in sets.features.items()]
        own = [sets.starts, sets.item, self.chosen, self.candidate_probs, *columns]
        return [*super().contents(), *own]

    def context_blocks(self) -> Iterator[Index]:
        return self.sets.by_size()

    def at_logged(self, table: ActionFn) -> np.ndarray:
        return np.asarray(table(slice(None), self.chosen[:, None])[:, 0], np.float64)

    def take(self, rows: np.ndarray) -> Self:
        """Return the log of some decisions alone."""
        kept, _, chosen = self.sets.choices_of(rows, self.chosen)
        probs = self.candidate_probs
        part = super().take(rows)
        part = part._with(
            sets=self.sets.take(rows),
            chosen=chosen,
            candidate_probs=None if probs is None else probs[kept],
            _context=pd.DataFrame(self.contexts(rows)).reset_index(drop=True),
            context_index=np.arange(len(rows)),
        )
        return part._with(logging_probs=part._logging_table())

    def select(self, contexts: np.ndarray) -> tuple[Self, np.ndarray]:
        return self.take(contexts), contexts

    def target(self, probs: np.ndarray) -> Target:
        """Return the target with these probabilities of the rows of ``sets``."""
        return Target(
            CandidatePolicy(self.sets, read_only(probs)), probs[self.chosen].astype(float)
        )

    def with_targets_on(
        self, rows: np.ndarray, targets: Mapping[str, Target]
    ) -> tuple[Log, dict[str, Target]]:
        """Keep only some decisions of the log and of its targets."""
        part, kept = self.take(rows), self.sets.rows_of(rows)[0]

        def on_part(target: Target) -> Target:
            if isinstance(target.policy, CandidatePolicy):
                return part.target(target.policy.probs[kept])
            return Target(prob=np.asarray(target.prob)[rows])

        return part, {name: on_part(each) for name, each in targets.items()}

    def by_candidate(self, field: str, values: Any) -> pd.Series[Any]:
        """Put one value for each row of the user's table into the order of ``sets``."""
        if len(values) != (count := self.sets.n_rows):
            raise InputError(f"{field} has {len(values):,} rows, but the log has {count:,}")
        return reordered(_series(field, values, count), self.sets.source_row)

    def numbers_by_candidate(self, field: str, values: Any) -> np.ndarray:
        """Do the same for values that must be finite numbers."""
        return np.asarray(checks.numbers(field, values, self.sets.n_rows)[self.sets.source_row])

    def probabilities(self, field: str, values: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Check a policy's probabilities, one for each row of the user's table.

        Returns:
            Those of the chosen candidates, and those of all rows of ``sets`` unless some are empty.
        """
        sets, column = self.sets, _series(field, values, self.sets.n_rows)
        gaps = column.isna().to_numpy()[sets.source_row]
        probs = checks.probabilities(field, column.fillna(0), sets.n_rows)[sets.source_row]
        others, own = ~self.was_chosen, probs[self.chosen]
        if not probs[others].any() and np.mean(own == 1) <= 0.5:  # zeros stand for empty cells
            gaps = gaps | others
        is_whole = sets.max(others & ~gaps) | (own == 1)
        self.refuse(field, gaps & self.was_chosen & sets.spread(sets.sum(probs) < 0.999), MISSING)
        for decisions in sets.by_size():
            if len(decisions := decisions[is_whole[decisions]]):
                rows = sets.padded(decisions)
                try:
                    probs[rows] = checks.distributions(field, probs[rows], rows.shape)
                except RowError as error:
                    problem = f"{error.problem}. Give every candidate's, or only the chosen one's"
                    raise self.error(field, rows[error.row, 0], problem) from None
        return probs[self.chosen], probs if is_whole.all() else None

    @cached_property
    def was_chosen(self) -> np.ndarray:
        """Whether each row of ``sets`` was chosen."""
        marks = np.zeros(self.sets.n_rows, bool)
        marks[self.chosen] = True
        return read_only(marks)

    def one_of_each(self, field: str, marked: np.ndarray) -> np.ndarray:
        """Return the marked rows of ``sets``, and refuse a decision with none or with several."""
        rows, counts = np.flatnonzero(marked), self.sets.sum(marked)
        if len(wrong := np.flatnonzero(counts != 1)):
            own = rows[self.sets.owner[rows] == wrong[0]]
            row = own[1] if len(own) else self.sets.starts[wrong[0]]
            found = f"{len(own):,} candidates are" if len(own) else "no candidate is"
            raise self.error(field, row, f"{found} marked, but exactly one must be")
        return rows

    def refuse(self, field: str, bad: np.ndarray, problem: str | Callable[[int], str]) -> None:
        """Raise for the first row of ``sets`` that is ``bad``, if there is one."""
        if bad.any():
            row = int(bad.argmax())
            raise self.error(field, row, problem if isinstance(problem, str) else problem(row))

    def error(self, field: str, row: int, problem: str) -> RowError:
        """Build the error that names a row of ``sets`` by its decision and its row in the table."""
        name = str(self.names[int(self.sets.owner[row])])
        return RowError(field, int(self.sets.source_row[row]), f"in decision {name!r}, {problem}")

    def _refuse_repeats(self) -> None:
        sets = self.sets
        for decisions in sets.by_size():
            rows = sets.padded(decisions)
            if (twice := (np.diff(np.sort(sets.item[rows])) == 0).any(axis=1)).any():
                own = rows[twice.argmax()]
                row = own[pd.Series(sets.item[own]).duplicated().to_numpy().argmax()]
                label = str(sets.labels[sets.item[row]])
                raise self.error("action", row, f"the candidate {label!r} is listed twice")

    def _refuse_varying(self, field: str, values: pd.Series[Any]) -> None:
        sets = self.sets
        is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
        codes = (values.to_numpy() if is_plain else pd.factorize(values)[0])[sets.source_row]
        first = sets.spread(codes[sets.starts[:-1]])
        self.refuse(
            field,
            (codes != first) & ~(np.isnan(codes) & np.isnan(first)),
            "the value differs between the candidates"
            + (
                ". If it describes them, give it as an action feature" if "context" in field else ""
            ),
        )

    def _logging_table(self) -> Any:
        return None if self.candidate_probs is None else self.sets.table(self.candidate_probs)


class CandidateSample(Sample):
    """A sample of a `CandidateLog`. Its tables take rows of ``log.sets`` as their actions."""

    log: CandidateLog

    @property
    def action_features(self) -> np.ndarray | None:
        """This is the (rows, features) description of the chosen candidate, if there is one."""
        return self.log.embedding


@dataclass(frozen=True, eq=False)
class _Offers(ActionSpace):
    sets: CandidateSets = field(kw_only=True)

    def offered(self, contexts: Index) -> Actions:
        return self.sets.padded(contexts)


def coded(field: str, values: Any, rows: int | None = None) -> tuple[np.ndarray, pd.Index]:
    """Number labels from 0 in order of first appearance, and return the distinct ones."""
    codes, distinct = pd.factorize(_series(field, values, rows))
    checks.refuse(field, codes < 0, lambda _: MISSING)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.categories.take(distinct.codes)
    return codes.astype(np.int32), pd.Index(distinct)


def flags(field: str, values: Any, rows: int) -> np.ndarray:
    """Read a column of 1 and 0, true and false, or yes and no. A gap counts as false."""
    codes, distinct = pd.factorize(_series(field, values, rows))
    texts = [str(each).strip().lower() for each in distinct[:100]]
    unknown = np.array([text not in TRUE | FALSE for text in texts] + [True])
    checks.refuse(
        field,
        unknown[codes.clip(max=len(texts))] & (codes >= 0),
        lambda row: f"{str(distinct[codes[row]])!r} is neither true (1) nor false (0 or empty)",
    )
    return np.asarray(np.array([text in TRUE for text in texts] + [False])[codes])


def _in_order(codes: np.ndarray, labels: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Sort labels by length and then as text, which orders ids alike as numbers and as text."""
    texts = np.array(labels.astype(str), dtype=np.dtypes.StringDType())
    order = np.argsort(texts, kind="stable")
    order = order[np.argsort(np.strings.str_len(texts)[order], kind="stable")]
    return np.argsort(order).astype(np.int32)[codes], labels.take(order)


def _series(field: str, values: Any, rows: int | None) -> pd.Series[Any]:
    if not isinstance(values, pd.Series | pd.Categorical) or rows not in (None, len(values)):
        values = checks.column(field, values, rows)
    return pd.Series(values, copy=False).reset_index(drop=True)


def _frame(field: str, values: Any, rows: int) -> pd.DataFrame:
    if values is None:
        return pd.DataFrame(index=pd.RangeIndex(rows))
    try:
        table = log_fields.contexts(values, None, rows)[0]
    except InputError as error:
        raise InputError(str(error).replace("context", field)) from None
    return pd.DataFrame(table, copy=False).infer_objects()


def _as_numbers(features: pd.DataFrame) -> np.ndarray | None:
    """Return the features as one array, in which a category or a time is its place in order."""
    columns = [
        each.to_numpy(float, na_value=np.nan)
        if pd.api.types.is_numeric_dtype(each)
        else pd.factorize(each, sort=True)[0].astype(float)
        for _, each in features.items()
    ]
    return read_only(np.column_stack(columns)) if columns else None
