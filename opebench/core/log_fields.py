"""The checks of those arguments of a `Log` that are more than one number a row."""

from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.errors import InputError


def groups_of_decisions(group: np.ndarray | None, decision: np.ndarray) -> np.ndarray:
    """The rows of a decision are not independent, so they must share a group."""
    if group is None:
        return decision
    first = np.unique(decision, return_index=True)[1]
    checks.refuse("group", group != group[first][decision], lambda _: "it varies within a decision")
    return group


def action_features(given: Any, n_actions: int) -> np.ndarray | None:
    """Return a finite (actions, features) array, if one was given."""
    if given is None:
        return None
    features = np.array(given, dtype=np.float64)
    if features.ndim != 2 or len(features) != n_actions or not np.isfinite(features).all():
        raise InputError(f"action_features needs a row of numbers for each of {n_actions} actions")
    return features


def count_actions(logged: pd.Index, candidates: Any, logging_probs: Any, *by_action: Any) -> int:
    """Count the actions by an argument that has an entry for each, or else by their indices."""
    if callable(logging_probs):
        logging_probs = logging_probs(slice(0, 1))
    if logging_probs is not None:
        return int(np.shape(logging_probs)[-1])
    highest = max(logged.max(), -1 if candidates is None else np.max(candidates))
    return next((len(given) for given in by_action if given is not None), int(highest) + 1)


def contexts(context: Any, index: Any, n: int) -> tuple[np.ndarray | pd.DataFrame, np.ndarray]:
    """Return the distinct contexts, and each row's index into them."""
    if context is None:
        return np.empty((n, 0)), np.arange(n)
    if isinstance(context, pd.Series):
        context = context.to_frame()
    if isinstance(context, pd.DataFrame):
        context = context.copy(deep=False)
    else:
        try:
            context = checks.snapshot(np.asarray(context))
        except ValueError:
            raise InputError("the rows of context differ in length") from None
        if context.ndim not in (1, 2):
            raise InputError(
                f"context must be a dense rows × features array, but has shape {context.shape}"
            )
        context = context.reshape(len(context), 1) if context.ndim == 1 else context
    objects = (
        context.select_dtypes(object, exclude=str) if isinstance(context, pd.DataFrame) else context
    )
    if any(np.ndim(cell) or isinstance(cell, dict) for cell in np.asarray(objects[:1]).ravel()):
        raise InputError(
            "each cell of context must be one number or label. Give each feature a column"
        )
    if index is None:
        if len(context) != n:
            raise InputError(f"context has {len(context):,} rows, but the log has {n:,}")
        return context, np.arange(n)
    return context, checks.indices("context_index", index, n, len(context))


def propensities(values: Any, n: int) -> np.ndarray:
    """Return one probability above 0 for each row."""
    propensity = checks.probabilities("propensity", values, n)
    checks.refuse(
        "propensity",
        propensity < 1e-100,
        lambda _: "it is 0, yet the action was taken. If it was rounded, export more decimals",
    )
    return propensity


def embeddings(
    embedding: Any, probs: Any, n: int, n_actions: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    if embedding is None:
        return None, None
    columns = [values for _, values in pd.DataFrame(embedding).items()]
    is_numeric = all(column.dtype.kind in "biuf" for column in columns)
    if (
        probs is None
        and is_numeric
        and any((column.astype(float) % 1 > 0).any() for column in columns)
    ):
        return np.column_stack([checks.numbers("embedding", c, n) for c in columns]), None
    if probs is None:
        return np.column_stack([checks.labels("embedding", c, n)[0] for c in columns]), None
    probs = np.asarray(probs, dtype=np.float64)
    if probs.ndim != 3 or probs.shape[:2] != (n_actions, len(columns)):
        raise InputError(
            f"embedding_probs has shape {probs.shape}, "
            f"but needs ({n_actions} actions, {len(columns)} dimensions, categories)"
        )
    codes = [checks.indices("embedding", column, n, probs.shape[2]) for column in columns]
    return np.column_stack(codes), probs
