"""The targets of a log of lists that are not columns of it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError, RowError
from opebench.core.list_checks import check_lists
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.rankers import PlackettLuce
from opebench.core.rankings import RankingLog
from opebench.io.builder import LoggedData
from opebench.policies.fixed import uniform
from opebench.targets.arrays import Choices, spelled_like
from opebench.targets.functions import target_title
from opebench.targets.names import always_label, find_label
from opebench.targets.resolve import Given, with_targets


@with_targets.register
def _with_list_targets(log: RankingLog, data: LoggedData, given: Given) -> LoggedData:
    """Make rankers and ``uniform`` for whole lists, and every other target row by row."""
    whole = {x: each for x, each in given.targets.items() if _is_whole(each)}
    by_row = {x: _by_row(x, each, log) for x, each in given.targets.items() if x not in whole}
    if not data.targets and log.ranker is None:
        log = _with_scored_items(log, [x for x in whole.values() if isinstance(x, PlackettLuce)])
    data = with_targets.dispatch(Log)(log, replace(data, log=log), replace(given, targets=by_row))
    assert isinstance(data.log, RankingLog)
    log, made = data.log, dict(data.targets)
    for name, each in given.targets.items():
        try:
            if name in whole:
                made[name] = each.on(log) if isinstance(each, PlackettLuce) else _uniform(log)
            check_lists(name, made[name], log)
        except RowError as error:
            raise RowError(target_title(name), error.row, error.problem) from None
    return replace(data, targets=made)


def _is_whole(target: Any) -> bool:
    is_uniform = isinstance(target, str) and target.strip().lower() == "uniform"
    return is_uniform or isinstance(target, PlackettLuce)


def _with_scored_items(log: RankingLog, rankers: list[PlackettLuce]) -> RankingLog:
    """Add the items that a ranker scores, but that the log never shows."""
    for ranker in rankers:
        width = ranker.logits.shape[1]
        if ranker.labels is not None:
            labels = spelled_like(ranker.labels, log.actions)
            if len(absent := log.actions[np.unique(log.action)].difference(labels, sort=False)):
                raise InputError(f"the target's scores have no column for {str(absent[0])!r}")
            log = log.with_actions(log.actions.union(labels, sort=False))
        elif log.has_indices and not log.actions_known and width > log.n_actions:
            log = log.with_actions(range(width))
        elif log.actions.isin(numbers := pd.RangeIndex(width).astype(str)).all():
            log = log.with_actions(numbers)  # as a table's reader spells them
        elif not log.has_indices:
            raise InputError(
                "nothing says which column of the scores is which item. Give PlackettLuce a "
                "DataFrame with a column for each item"
            )
    return log


def _by_row(name: str, target: Any, log: RankingLog) -> Any:
    """Give a row for each slot to a target that has one for each list."""
    if (label := always_label(target)) is not None and not log.has_repeats:
        labels = [label] if label in log.actions.astype(str) else label.split("+")
        items = np.array([find_label(each.strip(), log.actions) for each in labels])
        if len(items) < log.n_slots:
            example = "+".join(map(str, log.actions[: min(log.n_slots, 3)]))
            raise InputError(
                f"{name} is no list of {log.n_slots} distinct items. Name an item for each slot, "
                f"as in always:{example}{'+...' if log.n_slots > 3 else ''}"
            )
        if (again := pd.Index(items).duplicated()).any():
            raise InputError(
                f"{name} shows the item {labels[again.argmax()].strip()!r} twice. Give each slot "
                "an item of its own"
            )
        return Choices(pd.Categorical.from_codes(items[log.slot], log.actions))
    if isinstance(target, Choices) and np.shape(target.actions) == log.rows.shape:
        return Choices(log.to_rows(np.asarray(target.actions)))
    if isinstance(target, np.ndarray) and target.ndim == 3 and target.shape[::2] == log.rows.shape:
        return target[log.decision, :, log.slot]
    return target


def _uniform(log: RankingLog) -> Target:
    """Make every list equally likely. Slots with items of their own keep to those."""
    if log.is_one_draw:
        return PlackettLuce(np.zeros(log.n_actions)).on(log)
    if not log.is_factored or log.candidates is not None:
        return Target.of(uniform(log.n, log.n_actions), log.space)
    is_own = np.zeros((log.n_slots, log.n_actions))
    is_own[log.slot, log.action] = 1
    probs = is_own / is_own.sum(axis=1, keepdims=True)
    return Target.of(lambda rows: probs[log.slot[rows]], log.space)
