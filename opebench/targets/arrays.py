"""Logs and targets in the forms that Python users pass them, checked and made to agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.actions import ActionSpace
from opebench.core.blocks import Index, Table, blocks
from opebench.core.errors import InputError, RowError
from opebench.core.frames import as_pandas
from opebench.core.log import Log
from opebench.core.policy import Deterministic, Target
from opebench.io.labels import plain
from opebench.io.obp import at_positions

MAX_KEPT = 2**22


@dataclass(frozen=True)
class Choices:
    """A deterministic target, given by the action that it takes in each row."""

    actions: Any


@dataclass(frozen=True)
class LoggedProbs:
    """A target, given only by its probability of each row's logged action."""

    probs: Any


def align(
    log: Log, given: Mapping[str, Any], *, ordered: bool, closed: bool
) -> tuple[Log, dict[str, Target]]:
    """Make targets of arrays, DataFrames and functions, and give the log their actions.

    Args:
        ordered: The user chose the order of the log's actions, so columns may go by it.
        closed: The log's actions cannot change.
    """
    given = {name: _as_array(name, each) for name, each in given.items()}
    if not all(callable(x) or np.shape(x)[:1] == (log.n_contexts,) for x in given.values()):
        log = log.per_row()
    if not ordered:
        actions = _all_actions(log, given)
        if closed and not actions.equals(log.actions):
            raise InputError(
                "a target's actions differ from those of the log and its other targets"
            )
        log = log.with_actions(actions)
    return log, {name: _target(log, name, each) for name, each in given.items()}


def _as_array(name: str, given: Any) -> Any:
    try:
        return np.array(given, dtype=float) if isinstance(given, list | tuple) else as_pandas(given)
    except TypeError, ValueError:
        raise InputError(f"{name} must be rows of probabilities, all of one length") from None


def _all_actions(log: Log, given: Mapping[str, Any]) -> pd.Index:
    """The actions of the first target whose columns go by number, or else all that are named."""
    labels = log.actions if log.actions_known else log.actions[np.unique(log.action)]
    for name, each in given.items():
        shown = as_pandas(each(log.contexts(slice(0, 2)))) if callable(each) else each
        if isinstance(shown, Choices):
            named = checks.labels(name, shown.actions, log.n)[1]
            labels = labels.union(spelled_like(named, labels), sort=False)
        elif isinstance(shown, pd.DataFrame):
            labels = labels.union(_columns(shown, labels), sort=False)
        elif not isinstance(shown, LoggedProbs) and np.ndim(shown) > 1:
            numbers = pd.RangeIndex(np.shape(shown)[1])
            if log.has_indices:
                return numbers
            if not labels.isin(numbers.astype(str)).all():  # as a table's reader spells them
                raise InputError(
                    f"nothing says which column of {name} is the action "
                    f"{str(labels[~labels.isin(numbers.astype(str))][0])!r}. "
                    "Pass Log(actions=[...]), or a DataFrame with a column for each action"
                )
            return numbers.astype(str)
    return labels


def _target(log: Log, name: str, given: Any) -> Target:
    if isinstance(given, LoggedProbs):
        return Target(prob=checks.probabilities(name, given.probs, log.n))
    if isinstance(given, Choices):
        codes, labels = checks.labels(name, given.actions, log.n)
        choice = log.actions.get_indexer(spelled_like(labels, log.actions))[codes]
        checks.refuse(name, choice < 0, lambda row: f"{str(labels[codes[row]])!r} is not an action")
        return Target(Deterministic(choice, log.n_actions))
    if callable(given):
        return Target.of(_of_function(log, name, given), ActionSpace(log.actions))
    if np.ndim(given) < 2:
        raise InputError(
            f"{name} needs a probability for each row and action. For one value a row, "
            "pass target_action= or target_prob="
        )
    return Target.of(
        log.table(name, _in_order(log, name, at_positions(name, given, log.position))),
        ActionSpace(log.actions),
    )


def _of_function(log: Log, name: str, policy: Callable[[Any], Any]) -> Table:
    """Call a user's function once for a small log, and for each block of each pass otherwise."""
    table = _by_block(log, name, policy)
    if log.n_contexts * log.n_actions > MAX_KEPT:
        return table
    parts = [table(block) for block in blocks(log.n_contexts, log.n_actions)]
    return np.concatenate(parts).__getitem__


def _by_block(log: Log, name: str, policy: Callable[[Any], Any]) -> Table:
    numbers = np.arange(log.n_contexts)

    def table(contexts: Index) -> np.ndarray:
        ids = numbers[contexts]
        position = None if log.position is None else log.position[ids]
        given = as_pandas(policy(log.contexts(ids)))
        probs = _in_order(log, name, at_positions(name, given, position))
        try:
            return checks.distributions(name, probs, (len(ids), log.n_actions))
        except RowError as error:
            raise RowError(name, int(ids[error.row]), error.problem) from None

    return table


def _in_order(log: Log, name: str, probs: Any) -> Any:
    """Put a DataFrame's columns in the order of the log's actions."""
    if not isinstance(probs, pd.DataFrame):
        return probs
    columns = _columns(probs, log.actions)
    absent = log.actions[np.unique(log.action)].difference(columns, sort=False)
    if len(absent):
        raise InputError(f"{name} has no column for the action {str(absent[0])!r}")
    if len(unknown_labels := columns.difference(log.actions, sort=False)):
        raise InputError(f"{name} has a column {str(unknown_labels[0])!r}, which is not an action")
    return probs.set_axis(columns, axis=1).reindex(columns=log.actions, fill_value=0)


def _columns(frame: pd.DataFrame, actions: pd.Index) -> pd.Index:
    if not frame.columns.is_unique:
        raise InputError(
            f"a target has two columns {frame.columns[frame.columns.duplicated()][0]!r}"
        )
    return spelled_like(frame.columns, actions)


def spelled_like(labels: pd.Index, actions: pd.Index) -> pd.Index:
    """Match labels whatever their type: a table's reader makes 3 into "3", and 3.0 means it too."""

    def bare(label: Any) -> str:
        text = plain(str(label))
        return {"false": "0", "true": "1"}.get(text, text)

    by_text = {bare(action): action for action in actions}
    return labels.map(lambda each: each if each in actions else by_text.get(bare(each), each))
