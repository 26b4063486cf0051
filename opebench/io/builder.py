"""Building a log of single actions from a table. The builders of other kinds extend this one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.blocks import Index
from opebench.core.errors import InputError, RowError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.io import target_columns
from opebench.io.columns import Columns, Layout, find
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

    rewards: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Each reward by its name, where several were asked for. The log has the first."""

    whole_weights: np.ndarray | None = None
    """The rows' weights as they were given, if they are whole numbers and so may be counts."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names of the actions, such as their tags, with the label that each means."""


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

        self.context = self.places(*columns.context, columns.position)
        outcomes = {self.action: "action"} | dict.fromkeys(self.places(*columns.rewards), "reward")
        for place, part in outcomes.items():
            if place in (*self.context, *self.places(columns.by, columns.time)):
                raise InputError(
                    f"{table.describe(place)} is the {part}, so it cannot be context, a "
                    "segment or a time, which are what was known before the action was taken"
                )
        self.forced = self.places(*columns.categorical)
        described = [*self.context, *self.places(columns.by, *columns.action_features)]
        if outside := [place for place in self.forced if place not in described]:
            raise InputError(
                f"--categorical names {table.describe(outside[0])}, which is not in the context. "
                "Add it to --context"
            )
        declared = {*self.forced, *self.places(columns.position), *table.categorical}
        self.categories = {
            place
            for place in described
            if place in declared or table.names[place] in layout.categories
        }
        self.prefixed = {prefix: self._prefixed(prefix) for prefix in columns.target_probs}

    def build(self) -> LoggedData:
        """Read the columns, and build the log and the targets."""
        columns = self.columns
        values = self.read()
        taken = untyped(values.labels(self.action))
        if ends_with_totals(taken):  # It would pass for one action with a huge reward.
            problem = f"{taken[-1]!r} looks like a row of sums. Remove it"
            raise RowError("action", len(taken) - 1, problem)
        offered = self.layout.actions if self.is_default("action") else ()
        known = target_columns.Actions(self.table.title, [*taken.categories.tolist(), *offered])
        choices = {name: values.labels(self.place[name]) for name in columns.target_action}
        meant = {name: known.in_cells(each.categories.tolist()) for name, each in choices.items()}
        meant |= {name: known.in_header(ends.values()) for name, ends in self.prefixed.items()}
        log = self._log(values, taken, known.ordered())

        policies = {
            name: target_columns.from_choices(
                self.column_title(name), each, meant[name], log.actions
            )
            for name, each in choices.items()
        }
        for name in columns.target_prob:
            prob = values.probabilities(self.place[name])
            policies[name] = Target(prob=checks.probabilities(self.column_title(name), prob, log.n))
        for prefix, places in self.prefixed.items():
            policies[prefix] = target_columns.from_matrix(
                prefix, values.matrix(places), meant[prefix], taken.categories, log.actions
            )
        notes = [*self.notes, *values.notes, *known.notes()]
        weights = values.numbers(self.place[columns.weight]) if columns.weight else None
        whole = None if weights is None or (weights % 1).any() or weights.max() < 2 else weights
        return LoggedData(log, policies, notes, self.several_rewards(values), whole)

    def read(self, labels: Collection[int] = (), numbers: Collection[int] = ()) -> Values:
        """Read every column that the options name, and any further ones.

        The action and the targets' actions are text, unless they are among ``numbers``.
        """
        columns = self.columns
        texts = self.places(columns.group, columns.decision, columns.logger)
        texts += set(self.places(columns.action, *columns.target_action)) - set(numbers)
        others = [*self.place.values(), *numbers]
        others += [place for places in self.prefixed.values() for place in places]
        texts = [*texts, *labels, *self.categories]
        return Values(self.table, set(texts), set(others) - set(texts))

    def locate(self, error: RowError) -> str:
        """Say where in the table a fault lies, with the user's column for an argument of `Log`."""
        name = vars(self.columns).get("by" if error.field == "segment" else error.field)
        what = self.column_title(name) if name in list(self.place) else error.field
        return f"{self.table.locate(error.row)}, {what}"

    def reward_of(self, values: Values, place: int) -> np.ndarray:
        """Return one reward column, with an entry for each row of the log."""
        return self.signed(values.numbers(place), place)

    def signed(self, reward: np.ndarray, place: int) -> np.ndarray:
        """Turn a format's costs into rewards, unless they are to be minimised as they are."""
        name = self.table.names[place]
        if name not in self.layout.costs or self.columns.minimize:
            return reward
        if (note := f"{name} holds costs, so each reward is minus the cost.") not in self.notes:
            self.notes.append(note)
        return np.asarray(0.0 - reward)  # Unlike -cost, this makes no negative zeros.

    def several_rewards(self, values: Values) -> dict[str, np.ndarray]:
        """Return `LoggedData.rewards`."""
        names = self.columns.rewards if self.columns.more_rewards else []
        return {name: self.reward_of(values, self.place[name]) for name in names}

    def propensity_of(self, values: Values) -> np.ndarray | None:
        """Return the propensity of each row of the table, from its column or from one number."""
        if (number := self.columns.fixed_propensity) is None:
            name = self.columns.propensity
            return values.probabilities(self.place[name]) if name else None
        if number <= 0 or (number > 1 and not self.columns.continuous):
            raise InputError(f"the propensity {number:g} must be above 0 and at most 1")
        return np.full(len(values.columns[self.reward]), number)

    def context_of(self, values: Values) -> pd.DataFrame:
        """Return the context of each row of the table."""
        features = {self.table.names[place]: self.feature(values, place) for place in self.context}
        rows = pd.RangeIndex(len(values.columns[self.reward]))
        return pd.DataFrame(features, index=rows, copy=False)

    def row_arguments(self, values: Values, rows: Index = slice(None)) -> dict[str, Any]:
        """Return the arguments of `Log` that every kind shares, for some rows of the table."""
        columns, found = self.columns, dict[str, Any]()
        if columns.group:
            group = values.labels(self.place[columns.group])
            self._note_lookalikes(values, self.place[columns.group], group)
            # Numbers in place of the labels spare Log from sorting a million names.
            found["group"] = np.where(group.codes < 0, np.nan, group.codes)
        if columns.weight:
            found["weight"] = values.numbers(self.place[columns.weight])
        if columns.by:
            found["segment"] = self.feature(values, self.place[columns.by])
        if columns.time:
            found["time"] = values.feature(self.place[columns.time])
        if columns.logger:
            found["logger"] = untyped(values.labels(self.place[columns.logger]))
        return {name: each[rows] for name, each in found.items()} | {"minimize": columns.minimize}

    def make_log(self, values: Values, **arguments: Any) -> Log:
        """Make the log of single actions. A builder of some subclass of `Log` overrides this."""
        return Log(**arguments)

    def _log(self, values: Values, taken: pd.Categorical, actions: pd.Index) -> Log:
        columns, layout = self.columns, self.layout
        reward, propensity = self.reward_of(values, self.reward), self.propensity_of(values)
        arguments = {"propensity": propensity}
        if layout.log_arguments and self.is_default("action"):
            is_own = columns.propensity and self.is_default("propensity")
            arguments |= layout.log_arguments(actions, propensity if is_own else None)
        context = self.context_of(values)
        arguments |= self.row_arguments(values)
        if columns.position:
            # The column stays in the context, where policies read it by name. The attribute
            # tells the models not to add the position a second time.
            context.attrs["position"] = name = self.table.names[self.place[columns.position]]
            arguments["position"] = positions(pd.Categorical(context[name]))
        return self.make_log(
            values, action=taken, reward=reward, context=context, actions=actions, **arguments
        )

    def feature(self, values: Values, place: int) -> Any:
        """Return a column that describes the rows, as floats, times or categories."""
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

    def is_default(self, part: str) -> bool:
        """Tell whether a part is played by the column that the layout expects."""
        default, given = getattr(self.layout.columns, part), getattr(self.columns, part)
        return bool(default) and find(self.table.names, default) == self.place[given]

    def places(self, *names: str | None) -> list[int]:
        """Return the distinct places in the header of the columns that were given."""
        return list(dict.fromkeys(self.place[name] for name in names if name))

    def column_title(self, name: str) -> str:
        """Name a column as messages do."""
        return self.table.describe(self.place[name])


def positions(labels: pd.Categorical) -> np.ndarray:
    """Number positions from 0. Names go in natural order, and a missing position comes last."""
    names = labels.categories.tolist()
    if all(name.isdecimal() and len(name) <= 4 for name in names):
        numbers = np.array([int(name) for name in names], dtype=np.intp)
        numbers -= numbers.min(initial=1)
    else:
        numbers = pd.Index(natural_order(names)).get_indexer(labels.categories)
    return np.asarray(np.append(numbers, numbers.max(initial=-1) + 1)[labels.codes])
