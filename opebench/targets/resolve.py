"""A user's log and targets, from any of the forms that `evaluate` and `learn` take."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.blocks import blocks
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Stochastic, Target
from opebench.io.columns import Columns
from opebench.io.frames import is_frame
from opebench.io.logs import LoggedData, read_log
from opebench.io.obp import from_obp
from opebench.policies.saved import TrainedPolicy
from opebench.targets.arrays import Choices, LoggedProbs, align
from opebench.targets.policies import add_policies


def read_source(source: Any, columns: Mapping[str, Any]) -> LoggedData:
    """Read a log in any of the forms that `evaluate` takes."""
    if isinstance(source, str | Path) or is_frame(source):
        return read_log(source, Columns(**columns))
    if columns:
        raise InputError(
            f"{next(iter(columns))} names a column, so the log must be a file or DataFrame"
        )
    if not isinstance(source, Log | Mapping):
        raise InputError("the log must be a Log, a bandit_feedback dict, a DataFrame or a file")
    return LoggedData(source if isinstance(source, Log) else from_obp(source), {}, [])


def read_with_targets(
    source: Any,
    given: dict[str, Any],
    by_row: Mapping[str, Any],
    columns: Mapping[str, Any],
    seed: int,
) -> LoggedData:
    names = {}
    for key, value in by_row.items():
        is_table = isinstance(source, str | Path) or is_frame(source)
        a_label_a_row = isinstance(source, pd.DataFrame) and np.shape(value) == (len(source),)
        if value is not None and is_table and _is_names(value) and not a_label_a_row:
            names[key] = [value] if isinstance(value, str) else list(value)
        elif value is not None:
            given[key] = Choices(value) if key == "target_action" else LoggedProbs(value)
    data = read_source(source, {**columns, **names})
    _check_order(
        source if isinstance(source, pd.DataFrame) else data.log.context, {**given, **by_row}
    )
    policies = {name: x for name, x in given.items() if isinstance(x, str | TrainedPolicy)}
    ordered = data.log.actions_known and isinstance(source, Log | Mapping)
    log, targets = align(
        data.log,
        {name: each for name, each in given.items() if name not in policies},
        ordered=ordered,
        closed=ordered or bool(data.targets),
    )
    if twice := set(given) & set(data.targets):
        raise InputError(f"two targets have the name {twice.pop()!r}")
    if not given and not data.targets:
        raise InputError(
            "name a target policy: --target uniform, --target-action COL, --target-prob COL, "
            "--target-probs PREFIX or --target-policy DIR"
        )
    offered = {name: _on_offer(name, each, log) for name, each in (targets | data.targets).items()}
    found = add_policies(replace(data, log=log, targets=offered), policies, seed)
    return replace(found, targets={name: found.targets[name] for name in [*given, *data.targets]})


def _on_offer(name: str, target: Target, log: Log) -> Target:
    """Condition a target on each row's offer, and refuse one that takes nothing that is on it."""
    if log.candidates is None or (policy := target.policy) is None:
        return target
    parts = blocks(log.n_contexts, log.n_actions)
    mass = np.concatenate([policy.prob(x, log.candidates[x]).sum(axis=1) for x in parts])
    lacking = (mass == 0)[log.context_index]
    checks.refuse(f"the target {name}", lacking, lambda _: "it takes no action that was on offer")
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
        return {name.lower(): name for name in ([target] if isinstance(target, str) else target)}
    if isinstance(target, list | tuple) and any(
        getattr(x, "ndim", 0) > 1 or callable(x) for x in target
    ):
        return {f"target {k + 1}": each for k, each in enumerate(target)}
    return {"target": target}


def _is_names(value: Any) -> bool:
    listed = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return listed or isinstance(value, str)
