"""Logs in the form of Open Bandit Pipeline's ``bandit_feedback`` dict. It needs no obp."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.blocks import Table, blocks
from opebench.core.errors import InputError
from opebench.core.log import Log

MAX_DENSE_CELLS = 2**26
"""The largest rows × actions array that is built for obp: half a gigabyte."""


def from_obp(feedback: Mapping[str, Any]) -> Log:
    """Make a `Log` from the logged feedback of Open Bandit Pipeline.

    Args:
        feedback: obp's ``bandit_feedback`` dict. It needs ``action`` and ``reward``, each (rows,).

    Returns:
        The log, without true values such as ``expected_reward``.
    """
    if missing := [key for key in ("action", "reward") if key not in feedback]:
        raise InputError(f"the bandit_feedback dict has no {missing[0]!r}")
    position, logging = feedback.get("position"), feedback.get("pi_b")
    by_dimension = feedback.get("p_e_a")
    return Log(
        action=feedback["action"],
        reward=feedback["reward"],
        context=feedback.get("context"),
        propensity=feedback.get("pscore"),
        actions=range(feedback["n_actions"]) if "n_actions" in feedback else None,
        position=position,
        logging_probs=None if logging is None else at_positions("pi_b", logging, position),
        embedding=feedback.get("action_embed"),
        embedding_probs=None if by_dimension is None else np.swapaxes(by_dimension, 1, 2),
    )


def to_obp(log: Log) -> dict[str, Any]:
    """Give a log the form that Open Bandit Pipeline reads.

    Args:
        log: Any log.

    Returns:
        A ``bandit_feedback`` dict. Its (rows, features) context has an indicator for each category,
        and a column's mean in place of each gap.
    """
    context = log.contexts(log.context_index) if log.context.shape[1] else np.ones(log.n)
    numbers = pd.get_dummies(pd.DataFrame(context).infer_objects()).astype(float)
    return {
        "n_rounds": log.n,
        "n_actions": log.n_actions,
        "context": numbers.fillna(numbers.mean()).fillna(0).to_numpy(),
        "action_context": None,
        "action": log.action.copy(),
        "position": None if log.position is None else log.position.copy(),
        "reward": log.reward.copy(),
        "pscore": None if log.propensity is None else log.propensity.copy(),
    }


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
