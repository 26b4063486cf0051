"""A user's log and targets, from any of the forms that `evaluate` and `learn` take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.blocks import blocks
from opebench.core.continuous import ContinuousLog
from opebench.core.errors import InputError
from opebench.core.frames import is_frame
from opebench.core.log import Log
from opebench.core.policy import Deterministic, Stochastic, Target
from opebench.io.builder import LoggedData
from opebench.io.columns import Columns
from opebench.io.kinds import as_kind
from opebench.io.logs import read_log
from opebench.io.obp import from_obp
from opebench.policies.saved import TrainedPolicy
from opebench.targets.arrays import Choices, LoggedProbs, align, spelled_like
from opebench.targets.functions import UserRows, is_model, target_title
from opebench.targets.names import ALWAYS, always_label, find_label, label_of, name_baseline
from opebench.targets.policies import add_policies
from opebench.targets.replay import is_online, replayed


def read_source(source: Any, columns: Mapping[str, Any]) -> LoggedData:
    """Read a log in any of the forms that `evaluate` takes."""
    if isinstance(source, str | Path) or is_frame(source):
        return read_log(source, Columns(**columns))
    if named := [name for name in columns if name not in ("minimize", "adaptive", "continuous")]:
        raise InputError(f"{named[0]} names a column, so the log must be a file or DataFrame")
    if not isinstance(source, Log | Mapping):
        raise InputError("the log must be a Log, a bandit_feedback dict, a DataFrame or a file")
    log = (
        source if isinstance(source, Log) else from_obp(source, continuous="continuous" in columns)
    )
    if columns.get("continuous") and not isinstance(log, ContinuousLog):
        raise InputError("for continuous actions, make the log with ContinuousLog in place of Log")
    log = as_kind(log, columns.get("adaptive", False))
    return LoggedData(log.minimized() if columns.get("minimize") else log, {}, [])


@dataclass(frozen=True, eq=False)
class Given:
    """The targets that are not columns of the log, and what it takes to make them."""

    targets: Mapping[str, Any]
    """By name: text such as ``uniform`` or ``always:a``, a `TrainedPolicy`, `Choices`,
    `LoggedProbs`, an array or DataFrame of probabilities, a function, or a fitted model."""
    rows: UserRows
    seed: int


def read_with_targets(
    source: Any,
    given: dict[str, Any],
    by_row: Mapping[str, Any],
    columns: Mapping[str, Any],
    seed: int,
    baseline: Any = None,
) -> tuple[LoggedData, str | None]:
    """Read a log and make all its targets, of which any baseline is one.

    Args:
        given: Targets by name, as in `Given`. It gains those that ``by_row`` and ``baseline`` add.
        by_row: ``target_action`` and ``target_prob``, each as columns' names or as values.

    Returns:
        The log with its targets, and the baseline's name among them.
    """
    names: dict[str, Any] = {}
    is_table = isinstance(source, str | Path) or is_frame(source)
    if np.isscalar(baseline):  # a number is an action's label, as on the command line
        baseline = str(baseline)
    for key, value in by_row.items():
        if is_table and _is_names(value) and not _has_a_value_a_row(value, source):
            names[key] = column_names(value)
        elif value is not None:
            given[key] = Choices(value) if key == "target_action" else LoggedProbs(value)
    if not (given or names or columns.keys() & {"target_probs", "target_scores"}):
        raise InputError(
            "name a target policy: --target uniform, --target always:LABEL, --target-action COL, "
            "--target-prob COL, --target-probs PREFIX or --target-policy DIR"
        )
    if is_table and isinstance(baseline, str) and baseline not in given:
        names["baseline"] = baseline
    data = read_source(source, {**columns, **names})
    name = name_baseline(baseline, data, given)
    for key, each in given.items():
        if (label := always_label(each)) in data.aliases:
            given[key] = ALWAYS + data.aliases[str(label)]
    policy = data.targets[name].policy if name in data.targets else None
    if isinstance(policy, Deterministic) and not np.isin(policy.choice, data.log.action).any():
        raise InputError(
            f"the baseline {name} never takes a logged action. If that column holds "
            "probabilities, give it as --target-prob too"
        )
    rows = source if isinstance(source, pd.DataFrame) else data.log.context
    _check_order(rows, {**given, **by_row})
    if twice := set(given) & set(data.targets):
        raise InputError(f"two targets have the name {twice.pop()!r}")
    found = with_targets(data.log, data, Given(given, UserRows(source, Columns(**columns)), seed))
    return replace(found, targets={x: found.targets[x] for x in [*given, *data.targets]}), name


@singledispatch
def with_targets(log: Log, data: LoggedData, given: Given) -> LoggedData:
    """Add the given targets to those of ``data``, whose log is ``log``.

    Another kind of log registers its own way to make them.
    """
    targets = {name: _by_row(name, each, log, given.rows) for name, each in given.targets.items()}
    policies = {name: x for name, x in targets.items() if isinstance(x, str | TrainedPolicy)}
    ordered = log.actions_known and isinstance(given.rows.source, Log | Mapping)
    log, aligned = align(
        log,
        {name: each for name, each in targets.items() if name not in policies},
        ordered=ordered,
        closed=ordered or bool(data.targets),
    )
    offered = {name: _on_offer(name, each, log) for name, each in (aligned | data.targets).items()}
    notes = list(data.notes)
    for name, policy in list(policies.items()):
        if isinstance(policy, str) and is_online(policy):
            offered[name], note = replayed(policy, log, given.seed)
            del policies[name]
            notes.append(note)
    return add_policies(replace(data, log=log, targets=offered, notes=notes), policies, given.seed)


def _by_row(name: str, target: Any, log: Log, rows: UserRows) -> Any:
    """Turn ``always:LABEL``, a model, or a function of the user's frame into values by row."""
    if (label := always_label(target)) is not None:
        return Choices(
            pd.Categorical.from_codes(
                np.zeros(log.n, int), log.actions[[find_label(label, log.actions)]]
            )
        )
    if not is_model(target) and (not callable(target) or _reads_blocks(target, log)):
        return target
    result = rows.apply(name, target, log.contexts(log.context_index))
    if is_model(target) and isinstance(result, pd.DataFrame):  # it never takes any other action
        others = log.actions.difference(spelled_like(result.columns, log.actions), sort=False)
        result = result.reindex(columns=[*result.columns, *others], fill_value=0)
    return Choices(result) if np.ndim(result) == 1 else result


def _reads_blocks(function: Callable[[Any], Any], log: Log) -> bool:
    """Say whether a function turns contexts into probabilities, and so can be called by block."""
    try:
        return np.ndim(function(log.contexts(slice(0, 2)))) > 1
    except Exception:  # it needs the user's own frame, on which any other fault shows again
        return False


def _on_offer(name: str, target: Target, log: Log) -> Target:
    """Condition a target on each row's offer, and refuse one that takes nothing that is on it."""
    if log.candidates is None or (policy := target.policy) is None:
        return target
    parts = blocks(log.n_contexts, log.n_actions)
    mass = np.concatenate([policy.prob(x, log.candidates[x]).sum(axis=1) for x in parts])
    lacking = (mass == 0)[log.context_index]
    checks.refuse(target_title(name), lacking, lambda _: "it takes no action that was on offer")
    return Target.of(policy.prob, log.space) if isinstance(policy, Stochastic) else target


def _check_order(rows: Any, given: Mapping[str, Any]) -> None:
    """Rows are matched by position. An index that says otherwise makes that ambiguous."""
    for name, each in given.items():
        if isinstance(rows, pd.DataFrame) and isinstance(each, pd.DataFrame | pd.Series):
            same_rows = len(each) == len(rows) and each.index.isin(rows.index).all()
            if same_rows and not each.index.equals(rows.index):
                raise InputError(
                    f"{name} has the log's index in another order. Use .loc[log.index] to match "
                    "rows by label, or give it the log's index to match them by position"
                )


def by_name(target: Any) -> dict[str, Any]:
    if target is None:
        return {}
    if isinstance(target, Mapping):
        return {str(name): each for name, each in target.items()}
    if _is_names(target):
        return {label_of(x): x for x in ([target] if isinstance(target, str) else target)}
    if isinstance(target, list | tuple) and any(
        getattr(x, "ndim", 0) > 1 or callable(x) or is_model(x) for x in target
    ):
        return {f"target {k + 1}": each for k, each in enumerate(target)}
    return {"target": target}


def column_names(value: Any) -> list[str]:
    """List the columns that ``target_action`` or ``target_prob`` names, if it gives no values."""
    return ([value] if isinstance(value, str) else list(value)) if _is_names(value) else []


def _is_names(value: Any) -> bool:
    listed = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return listed or isinstance(value, str)


def _has_a_value_a_row(value: Any, source: Any) -> bool:
    return not isinstance(value, str) and getattr(source, "shape", ())[:1] == (len(value),)
