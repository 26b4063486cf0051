"""Targets that are not columns, on a log with a row for each candidate."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.candidates import CandidateLog
from opebench.core.errors import InputError
from opebench.core.frames import is_frame
from opebench.core.policy import Target
from opebench.io.builder import LoggedData
from opebench.io.candidate_targets import find_items, from_choices, from_probabilities
from opebench.policies.saved import TrainedPolicy
from opebench.targets.arrays import Choices, LoggedProbs
from opebench.targets.functions import UserRows, is_model, target_title
from opebench.targets.names import always_label, find_label
from opebench.targets.policies import add_policies
from opebench.targets.replay import is_online
from opebench.targets.resolve import Given, with_targets


@with_targets.register
def _with_targets(log: CandidateLog, data: LoggedData, given: Given) -> LoggedData:
    notes = list(data.notes)
    policies = {name: each for name, each in given.targets.items() if _is_policy(each)}
    made = {
        name: _target(log, name, each, given.rows, notes)
        for name, each in given.targets.items()
        if name not in policies
    }
    data = replace(data, targets=made | data.targets, notes=notes)
    return add_policies(data, policies, given.seed) if policies else data


def _is_policy(target: Any) -> bool:
    """Say whether a target is a trained policy, or the name of one that is to be trained."""
    if isinstance(target, str):
        is_own = always_label(target) is not None or target.strip().lower() == "uniform"
        return not (is_own or is_online(target))
    return isinstance(target, TrainedPolicy)


def _target(log: CandidateLog, name: str, target: Any, rows: UserRows, notes: list[str]) -> Target:
    field = target_title(name)
    if (label := always_label(target)) is not None:
        return _always(log, label)
    if isinstance(target, str) and is_online(target):
        raise InputError(f"{target} learns a catalogue's actions, so it cannot rank candidates")
    if isinstance(target, str):
        return log.target(log.sets.uniform())
    if isinstance(target, Choices):
        return from_choices(log, field, _by_candidate(log, target.actions))
    if isinstance(target, LoggedProbs) and len(target.probs) == log.n < log.sets.n_rows:
        return Target(prob=checks.probabilities(field, target.probs, log.n))
    if not is_model(target) and not callable(target):
        return from_probabilities(log, field, getattr(target, "probs", target))

    result = _apply(log, name, target, rows)
    if not pd.api.types.is_numeric_dtype(result) or _names_items(log, result):
        return from_choices(log, field, result)
    scores = log.numbers_by_candidate(field, result)
    if not is_model(target) and scores.min() >= 0 and np.allclose(log.sets.sum(scores), 1, 0, 1e-3):
        return log.target(log.sets.normalised(scores))
    notes.append(f"{name} gives scores, so it takes the candidate that it scores highest.")
    return log.target(log.sets.greedy(scores))


def _always(log: CandidateLog, label: str) -> Target:
    sets = log.sets
    [item] = find_items(pd.Index([label]), sets.labels)
    marked = sets.item == (item if item >= 0 else find_label(label, sets.labels))
    if len(lacking := np.flatnonzero(~sets.max(marked))):
        raise InputError(
            f"always:{label} needs {label!r} among the candidates of every decision, but "
            f"{len(lacking):,} of the {log.n:,} lack it, such as decision "
            f"{str(log.names[lacking[0]])!r}. Say what to take there, in a column (--target-action)"
        )
    return log.target(marked.astype(np.float32))


def _by_candidate(log: CandidateLog, values: Any) -> Any:
    """Repeat one value a decision, if that is what was given, for the rows of the user's table."""
    if len(values) != log.n:
        return values
    return np.asarray(values)[log.sets.in_source_order(log.sets.owner)]


def _apply(log: CandidateLog, name: str, target: Any, rows: UserRows) -> pd.Series[Any]:
    """Return a function's or a model's result for each row of the user's table.

    A classifier's score is the mean of its classes, or else its probability of the last one.
    """
    if not callable(target):
        methods = ("predict_proba", "decision_function", "predict")
        target = next(getattr(target, each) for each in methods if hasattr(target, each))
    pairs = pd.DataFrame() if is_frame(rows.source) else _pairs(log, target, rows)
    result = rows.apply(name, target, pairs)
    if np.ndim(result) == 1:
        return pd.Series(result).reset_index(drop=True)
    frame = pd.DataFrame(result)
    if frame.shape[1] > 2 and not is_model(target):
        raise InputError(
            f"{target_title(name)} returned {frame.shape[1]} columns, but must return one score or "
            "probability for each candidate"
        )
    if frame.shape[1] > 2 and frame.columns.dtype.kind in "iuf":
        return pd.Series(frame.to_numpy() @ frame.columns.to_numpy())
    return frame.iloc[:, -1].reset_index(drop=True)


def _pairs(log: CandidateLog, target: Any, rows: UserRows) -> pd.DataFrame:
    """Rebuild the user's table from the log: the context, the features, and then the labels."""
    sets = log.sets
    context = pd.DataFrame(log.context).take(sets.owner).reset_index(drop=True)
    pairs = pd.concat([context, sets.features], axis=1)
    if not is_model(target) or hasattr(getattr(target, "__self__", None), "feature_names_in_"):
        pairs[rows.columns.decision or "decision"] = log.names.take(sets.owner)
        pairs[rows.columns.action or "action"] = sets.labels.take(sets.item)
    return sets.in_source_order(pairs).reset_index(drop=True)


def _names_items(log: CandidateLog, result: pd.Series[Any]) -> bool:
    """Say whether whole numbers are labels, which are the same throughout each decision."""
    if result.dtype.kind not in "iu":
        return False
    values = result.to_numpy()[log.sets.source_row]
    is_constant = np.array_equal(values, log.sets.spread(log.sets.max(values)))
    return is_constant and bool((find_items(pd.Index(result.unique()), log.actions) >= 0).all())
