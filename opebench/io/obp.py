"""Logs in the form of Open Bandit Pipeline's ``bandit_feedback`` dict. It needs no obp."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.blocks import Table, blocks
from opebench.core.continuous import ContinuousLog
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.loggers import PooledLog
from opebench.io.obp_slates import from_obp_slates

MAX_DENSE_CELLS = 2**26
"""The largest rows × actions array that is built for obp: half a gigabyte."""
MAX_INDICATORS = 2000


def from_obp(feedback: Mapping[str, Any], continuous: bool = False) -> Log:
    """Make a `Log` from the logged feedback of Open Bandit Pipeline.

    Args:
        feedback: obp's ``bandit_feedback`` dict. It needs ``action`` and ``reward``, each (rows,).
        continuous: Whether the actions are numbers, and ``pscore`` is a density. They are anyway
            if the dict has no ``n_actions`` and some actions have fractions.

    Returns:
        The log, without true values such as ``expected_reward``. It is a `RankingLog` if the dict
        has ``slate_id``, and a `PooledLog` if it has ``stratum_idx``.
    """
    if missing := [key for key in ("action", "reward") if key not in feedback]:
        raise InputError(f"the bandit_feedback dict has no {missing[0]!r}")
    if "slate_id" in feedback:
        return from_obp_slates(feedback)
    action, keys = np.asarray(feedback["action"]), ("action", "reward", "context")
    rows: dict[str, Any] = {key: feedback.get(key) for key in keys}
    rows["propensity"] = feedback.get("pscore")
    has_fractions = action.dtype.kind == "f" and (action % 1 > 0).any()
    if continuous or (has_fractions and "n_actions" not in feedback):
        return ContinuousLog(**rows)
    position, logging = feedback.get("position"), feedback.get("pi_b")
    by_dimension = feedback.get("p_e_a")
    kind: type[Log] = Log
    if "stratum_idx" in feedback:
        kind = PooledLog
        rows["logger"], rows["mixture"] = feedback["stratum_idx"], feedback.get("pscore_avg")
        rows["mixture_probs"] = at_positions("pi_b_avg", feedback.get("pi_b_avg"), position)
    return kind(
        **rows,
        actions=range(feedback["n_actions"]) if "n_actions" in feedback else None,
        position=position,
        action_features=_action_features(feedback),
        logging_probs=None if logging is None else at_positions("pi_b", logging, position),
        embedding=feedback.get("action_embed"),
        embedding_probs=None if by_dimension is None else np.swapaxes(by_dimension, 1, 2),
    )


def _action_features(feedback: Mapping[str, Any]) -> np.ndarray | None:
    """Return ``action_context``, unless it is obp's default of one indicator for each action."""
    if feedback.get("action_context") is None:
        return None
    features = np.asarray(feedback["action_context"])
    is_square = features.shape == (len(features), len(features))
    if is_square and np.count_nonzero(features) == (features.diagonal() == 1).sum() == len(
        features
    ):
        return None
    return features


def to_obp(log: Log) -> dict[str, Any]:
    """Give a log the form that Open Bandit Pipeline reads.

    Args:
        log: Any log.

    Returns:
        A ``bandit_feedback`` dict. Its (rows, features) context has an indicator for each category,
        and a column's mean in place of each gap. It has the log's positions, action features and
        embeddings, and ``pi_b`` if the log has every action's propensity and they fit in memory.
    """
    context = log.contexts(log.context_index) if log.context.shape[1] else np.ones(log.n)
    numbers = pd.get_dummies(pd.DataFrame(context).infer_objects()).astype(float)
    feedback = {
        "n_rounds": log.n,
        "context": numbers.fillna(numbers.mean()).fillna(0).to_numpy(),
        "action": log.action.copy(),
        "position": _copy(log.position),
        "reward": log.reward.copy(),
        "pscore": _copy(log.propensity),
    }
    if isinstance(log, ContinuousLog):
        return feedback
    feedback |= {"n_actions": log.n_actions, "action_context": _copy(log.action_features)}
    if log.action_features is None and log.n_actions <= MAX_INDICATORS:
        feedback["action_context"] = np.eye(log.n_actions, dtype=int)
    if log.embedding is not None:
        feedback["action_embed"] = log.embedding.copy()
    if log.embedding_probs is not None:
        feedback["p_e_a"] = log.embedding_probs.swapaxes(1, 2).copy()
    if log.logging_probs is not None:
        slots = 1 if log.position is None else int(log.position.max()) + 1
        if log.n * log.n_actions * slots <= MAX_DENSE_CELLS:
            feedback["pi_b"] = dense(log, log.logging_probs).repeat(slots, axis=2)
    return feedback


def _copy(array: np.ndarray | None) -> np.ndarray | None:
    return None if array is None else array.copy()


def at_positions(field: str, array: Any, position: Any) -> Any:
    """Take each row's own position from an array of (rows, actions, positions), as obp has."""
    if np.ndim(array) != 3:
        return array
    array = np.asarray(array)
    if array.shape[2] == 1:
        return array[:, :, 0]
    if position is None:
        raise InputError(f"{field} has {array.shape[2]} positions, but the log has no position")
    position = np.asarray(position, dtype=np.intp)
    if len(position) != len(array) or position.max() >= array.shape[2]:
        raise InputError(
            f"{field} has shape {array.shape}, but the log has {len(position):,} rows, "
            f"and positions up to {position.max()}, counting from 0"
        )
    return array[np.arange(len(array)), :, position]


def dense(log: Log, table: Table) -> np.ndarray:
    """A table as obp takes it: (rows, actions, 1)."""
    array = np.empty((log.n, log.n_actions, 1))
    for rows in blocks(log.n, log.n_actions):
        array[rows, :, 0] = table(log.context_index[rows])
    return array
