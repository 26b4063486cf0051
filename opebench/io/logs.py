"""A user's own log, from a file or a DataFrame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.errors import InputError, RowError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.io import dsjson, open_bandit, scan, targets
from opebench.io.columns import Columns, Layout, find
from opebench.io.delimited import Delimited
from opebench.io.json_lines import JsonLines, json_records
from opebench.io.labels import listed, lookalikes, untyped
from opebench.io.tables import PARQUET, Frame, Parquet, RawTable, open_text


@dataclass(frozen=True)
class LoggedData:
    log: Log
    """Its actions are text labels, and its context a DataFrame of floats and categories."""

    targets: dict[str, Target]
    """By the column name or prefix that the user gave."""

    notes: list[str]
    """What the output should state about how the log was read."""


def read_log(source: str | Path | pd.DataFrame, columns: Columns) -> LoggedData:
    """Read a log, and the targets that its columns describe. See ``docs/log-files.md``."""
    table = Frame(source) if isinstance(source, pd.DataFrame) else _open(Path(source), columns)
    if isinstance(table, dsjson.Decisions):
        layout = table.layout()
    else:
        layout = open_bandit.layout(table) or Layout()
    reading = Reading(table, columns.over(layout.columns), layout)
    try:
        return reading.run()
    except RowError as error:
        where = f"{table.title}, {table.locate(error.row)}, {reading.restate(error.field)}"
        raise InputError(f"{where}: {error.problem}") from None


def _open(path: Path, columns: Columns) -> RawTable:
    if path.is_dir():
        path = open_bandit.log_in(path)
    if not path.is_file():
        problem = "it is not a regular file" if path.exists() else "there is no such file"
        raise InputError(f"cannot read {path}: {problem}")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in PARQUET:
        return Parquet(path)
    with open_text(path) as file:
        start = "".join(file.read(4096).split())
    if start.startswith("[") and (suffix == ".json" or start.startswith('[{"')):
        return JsonLines(path, array=True)
    if start and (suffix in (".jsonl", ".ndjson", ".json", ".dsjson") or start.startswith('{"')):
        _, first = next(json_records(path))
        return dsjson.Decisions(path) if dsjson.is_dsjson(first) else JsonLines(path, array=False)
    return Delimited(path, [*columns.names, *open_bandit.COLUMNS.names])


class Reading:
    """Takes the columns that the options name out of a table, and builds the log from them."""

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
                    f"{scan.field(table, place)} is the {part}, so it cannot be context, "
                    "which is what was known before the action was taken"
                )
        self.categories = {
            place
            for place in self.context
            if place in {*self._places(columns.position), *table.categorical}
            or table.names[place] in layout.categories
        }
        self.prefixed = {prefix: self._prefixed(prefix) for prefix in columns.target_probs}

    def run(self) -> LoggedData:
        columns = self.columns
        labels = self._places(columns.action, columns.group, *columns.target_action)
        wanted = scan.Wanted(
            labels={*labels, *self.categories},
            quantities=[self.reward],
            probabilities=self._places(columns.propensity, *columns.target_prob),
            features=set(self.context) - self.categories,
            matrices=[list(places) for places in self.prefixed.values()],
        )
        found = scan.read(self.table, wanted)
        taken = untyped(found.labels[self.action])
        targets.refuse_totals(taken)
        offered = self.layout.actions if self._is_default("action") else ()
        known = targets.Actions(self.table.title, [*taken.categories, *offered])
        choices = {name: found.labels[self.place[name]] for name in columns.target_action}
        meant = {name: known.in_cells(cells.categories) for name, cells in choices.items()}
        meant |= {name: known.in_header(ends.values()) for name, ends in self.prefixed.items()}
        log = self._log(found, taken, known.ordered())

        policies = {
            name: targets.from_choices(self._field(name), cells, meant[name], log.actions)
            for name, cells in choices.items()
        }
        for name in columns.target_prob:
            prob = checks.probabilities(self._field(name), found.numbers[self.place[name]], log.n)
            policies[name] = Target(prob=prob)
        for prefix, probs in zip(self.prefixed, found.matrices, strict=True):
            policies[prefix] = targets.from_matrix(
                prefix, probs, meant[prefix], taken.categories, log.actions
            )
        for place in sorted({*self.context, *self._places(columns.group)} & set(found.labels)):
            field = scan.field(self.table, place)
            self.notes += lookalikes(field, found.labels[place].categories)
        return LoggedData(log, policies, [*self.notes, *found.notes, *known.notes()])

    def restate(self, field: str) -> str:
        """Put the user's column in place of a field of ``Log``."""
        name = vars(self.columns).get(field)
        return field if name is None else self._field(name)

    def _log(self, found: scan.Found, taken: pd.Categorical, actions: pd.Index) -> Log:
        columns, layout, names = self.columns, self.layout, self.table.names
        reward = found.numbers[self.reward]
        if names[self.reward] in layout.costs:
            reward = 0.0 - reward  # unlike -cost, this makes no negative zeros
            self.notes.append(
                f"{names[self.reward]} holds costs, so each reward is minus the cost."
            )
        context = {
            names[place]: untyped(found.labels[place])
            if place in self.categories or place not in found.numbers
            else found.numbers[place]
            for place in self.context
        }
        logging_probs = layout.logging_probs if self._is_default("action", "propensity") else None
        return Log(
            action=taken,
            reward=reward,
            context=pd.DataFrame(context, index=pd.RangeIndex(len(reward)), copy=False),
            propensity=found.numbers[self.place[columns.propensity]]
            if columns.propensity
            else None,
            actions=actions,
            group=_numbered(found.labels[self.place[columns.group]]) if columns.group else None,
            logging_probs=logging_probs(actions) if logging_probs else None,
        )

    def _prefixed(self, prefix: str) -> dict[int, str]:
        places, left_out = targets.prefixed(self.table.names, prefix, self.columns)
        if left_out:
            self.notes.append(
                f"The target {prefix!r} leaves out columns that have another use: "
                f"{listed(left_out)}."
            )
        return places

    def _is_default(self, *parts: str) -> bool:
        """Whether these parts are played by the columns that the layout expects."""
        defaults = [getattr(self.layout.columns, part) for part in parts]
        return all(
            default and find(self.table.names, default) == self.place[getattr(self.columns, part)]
            for part, default in zip(parts, defaults, strict=True)
        )

    def _places(self, *names: str | None) -> list[int]:
        return list(dict.fromkeys(self.place[name] for name in names if name))

    def _field(self, name: str) -> str:
        return scan.field(self.table, self.place[name])


def _numbered(labels: pd.Categorical) -> np.ndarray:
    """Stand-ins for labels, which spare ``Log`` from sorting a million names."""
    return np.where(labels.codes < 0, np.nan, labels.codes)
