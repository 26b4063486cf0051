"""A user's own log, from a file or a DataFrame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.errors import InputError, RowError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.io import open_bandit, target_columns
from opebench.io.columns import Columns, Layout, find
from opebench.io.formats import open_log
from opebench.io.labels import (
    ends_with_totals,
    listed,
    lookalikes,
    merge_spellings,
    natural_order,
    untyped,
)
from opebench.io.tables import RawTable
from opebench.io.values import Values


@dataclass(frozen=True)
class LoggedData:
    """A log, the targets that its columns describe, and notes on how it was read."""

    log: Log
    """Its actions are text. Its context is a DataFrame of floats, times and categories."""

    targets: dict[str, Target]
    """The targets, by the column name or prefix that the user gave."""

    notes: list[str]
    """What the output should state about how the log was read."""


def read_log(source: Any, columns: Columns) -> LoggedData:
    """Read a log, and the targets that its columns describe. See ``docs/log-files.md``.

    Args:
        source: A file, a folder or a pattern of files, ``-`` for standard input, or a frame of
            pandas, polars, Arrow or DuckDB.
        columns: Which columns play which part.

    Raises:
        InputError: The log cannot be used. The message names the file, the line and the column.
    """
    table = open_log(source, columns)
    layout = table.layout or open_bandit.layout(table) or Layout()
    builder = LogBuilder(table, columns.over(layout.columns), layout)
    try:
        return builder.build()
    except RowError as error:
        where = f"{table.locate(error.row)}, {builder.describe(error.field)}"
        raise InputError(f"{where}: {error.problem}") from None


class LogBuilder:
    """Finds the columns that the options name in a table, and builds the log from them."""

    def __init__(self, table: RawTable, columns: Columns, layout: Layout) -> None:
        self.table, self.columns, self.layout = table, columns, layout
        self.notes = [*table.notes, *layout.notes]
        self.place = {name: find(table.names, name) for name in columns.names}
        if not columns.action or not columns.reward:
            raise InputError(
                f"name the columns of {table.title} that hold the action and the reward "
                f"(--action, --reward). It has {listed(table.names)}"
            )
        self.action, self.reward = self.place[columns.action], self.place[columns.reward]
        named = [*columns.target_action, *columns.target_prob, *columns.target_probs]
        if twice := [name for name in named if named.count(name) > 1]:
            raise InputError(f"the target {twice[0]!r} is given twice")

        self.context = self._places(*columns.context, columns.position)
        for part, place in (("action", self.action), ("reward", self.reward)):
            if place in self.context:
                raise InputError(
                    f"{table.describe(place)} is the {part}, so it cannot be context, "
                    "which is what was known before the action was taken"
                )
        self.forced = self._places(*columns.categorical)
        if outside := [place for place in self.forced if place not in self.context]:
            raise InputError(
                f"--categorical names {table.describe(outside[0])}, which is not in the context. "
                "Add it to --context"
            )
        declared = {*self.forced, *self._places(columns.position), *table.categorical}
        self.categories = {
            place
            for place in self.context
            if place in declared or table.names[place] in layout.categories
        }
        self.prefixed = {prefix: self._prefixed(prefix) for prefix in columns.target_probs}

    def build(self) -> LoggedData:
        """Read the columns, and build the log and the targets."""
        columns = self.columns
        labels = self._places(columns.action, columns.group, *columns.target_action)
        numbers = self._places(columns.reward, columns.propensity, *columns.target_prob)
        numbers += [place for places in self.prefixed.values() for place in places]
        values = Values(
            self.table, {*labels, *self.categories}, {*numbers, *self.context} - self.categories
        )
        taken = untyped(values.labels(self.action))
        if ends_with_totals(taken):  # It would pass for one action with a huge reward.
            problem = f"{taken[-1]!r} looks like a row of sums. Remove it"
            raise RowError("action", len(taken) - 1, problem)
        offered = self.layout.actions if self._is_default("action") else ()
        known = target_columns.Actions(self.table.title, [*taken.categories.tolist(), *offered])
        choices = {name: values.labels(self.place[name]) for name in columns.target_action}
        meant = {name: known.in_cells(each.categories.tolist()) for name, each in choices.items()}
        meant |= {name: known.in_header(ends.values()) for name, ends in self.prefixed.items()}
        log = self._log(values, taken, known.ordered())

        policies = {
            name: target_columns.from_choices(self._describe(name), each, meant[name], log.actions)
            for name, each in choices.items()
        }
        for name in columns.target_prob:
            prob = values.probabilities(self.place[name])
            policies[name] = Target(prob=checks.probabilities(self._describe(name), prob, log.n))
        for prefix, places in self.prefixed.items():
            policies[prefix] = target_columns.from_matrix(
                prefix, values.matrix(places), meant[prefix], taken.categories, log.actions
            )
        return LoggedData(log, policies, [*self.notes, *values.notes, *known.notes()])

    def describe(self, field: str) -> str:
        """Name the user's column in place of an argument of ``Log``."""
        name = vars(self.columns).get(field)
        return self._describe(name) if isinstance(name, str) else field

    def _log(self, values: Values, taken: pd.Categorical, actions: pd.Index) -> Log:
        columns, layout, names = self.columns, self.layout, self.table.names
        reward = values.numbers(self.reward)
        if names[self.reward] in layout.costs:
            reward = 0.0 - reward  # Unlike -cost, this makes no negative zeros.
            self.notes.append(
                f"{names[self.reward]} holds costs, so each reward is minus the cost."
            )
        arguments: dict[str, Any] = {}
        if columns.propensity:
            arguments["propensity"] = values.probabilities(self.place[columns.propensity])
        if layout.log_arguments and self._is_default("action"):
            propensity = arguments["propensity"] if self._is_default("propensity") else None
            arguments |= layout.log_arguments(actions, propensity)
        features = {names[place]: self._feature(values, place) for place in self.context}
        context = pd.DataFrame(features, index=pd.RangeIndex(len(reward)), copy=False)
        if columns.group:
            group = values.labels(self.place[columns.group])
            self._note_lookalikes(values, self.place[columns.group], group)
            # Numbers in place of the labels spare Log from sorting a million names.
            arguments["group"] = np.where(group.codes < 0, np.nan, group.codes)
        if columns.position:
            # The column stays in the context, where policies read it by name. The attribute
            # tells the models not to add the position a second time.
            context.attrs["position"] = name = names[self.place[columns.position]]
            arguments["position"] = _positions(features[name])
        return Log(action=taken, reward=reward, context=context, actions=actions, **arguments)

    def _feature(self, values: Values, place: int) -> Any:
        if place in self.forced:
            feature: Any = merge_spellings(values.labels(place))
        elif place in self.categories:
            feature = untyped(values.labels(place))
        else:
            feature = values.feature(place)
        if isinstance(feature, pd.Categorical):
            self._note_lookalikes(values, place, feature)
        return feature

    def _note_lookalikes(self, values: Values, place: int, labels: pd.Categorical) -> None:
        if not values.is_numeric(place):
            notes = lookalikes(self.table.describe(place), labels.categories.tolist())
            self.notes += [note for note in notes if note not in self.notes]

    def _prefixed(self, prefix: str) -> dict[int, str]:
        places, left_out = target_columns.prefixed(self.table.names, prefix, self.columns)
        if left_out:
            self.notes.append(
                f"The target {prefix!r} leaves out columns that have another use: "
                f"{listed(left_out)}."
            )
        return places

    def _is_default(self, part: str) -> bool:
        """Tell whether a part is played by the column that the layout expects."""
        default, given = getattr(self.layout.columns, part), getattr(self.columns, part)
        return bool(default) and find(self.table.names, default) == self.place[given]

    def _places(self, *names: str | None) -> list[int]:
        return list(dict.fromkeys(self.place[name] for name in names if name))

    def _describe(self, name: str) -> str:
        return self.table.describe(self.place[name])


def _positions(labels: pd.Categorical) -> np.ndarray:
    """Number positions from 0. Names go in natural order, and a missing position comes last."""
    names = labels.categories.tolist()
    if all(name.isdecimal() and len(name) <= 4 for name in names):
        numbers = np.array([int(name) for name in names], dtype=np.intp)
        numbers -= numbers.min(initial=1)
    else:
        numbers = pd.Index(natural_order(names)).get_indexer(labels.categories)
    return np.asarray(np.append(numbers, numbers.max(initial=-1) + 1)[labels.codes])
