"""The checks of those arguments of a `Log` that are more than one number a row."""

from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.errors import InputError, RowError
from opebench.core.frames import as_pandas


def groups_of_decisions(group: np.ndarray | None, decision: np.ndarray) -> np.ndarray:
    """The rows of a decision are not independent, so they must share a group."""
    if group is None:
        return decision
    refuse_varying("group", group, decision)
    return group


def refuse_varying(field: str, values: Any, decision: np.ndarray | None) -> None:
    """Refuse values that differ between the rows of a decision. Two gaps count as equal."""
    if decision is not None:
        codes, first = pd.factorize(values)[0], np.unique(decision, return_index=True)[1]
        varies = codes != codes[first][decision]
        checks.refuse(
            field, varies, lambda _: "it varies within a decision, whose rows must share one value"
        )


def rows_per_decision(decision: np.ndarray | None, weight: np.ndarray | None) -> float:
    """Return the mean number of a decision's rows, given weights with a mean of 1 if any."""
    if decision is None:
        return 1.0
    sizes = np.bincount(decision)
    return len(decision) / float(len(sizes) if weight is None else weight @ (1 / sizes)[decision])


def weights(given: Any, decision: np.ndarray | None, n: int) -> np.ndarray | None:
    """Return the rows' weights with a mean of 1, or None if all rows count alike."""
    if given is None:
        return None
    weight = checks.numbers("weight", given, n)
    checks.refuse("weight", weight < 0, lambda row: f"{weight[row]:g} is a negative weight")
    refuse_varying("weight", weight, decision)
    if not weight.any():
        raise InputError("every weight is 0, so no row counts")
    weight /= weight.max()
    return weight / weight.mean() if np.ptp(weight) else None


def described(
    field: str, given: Any, decision: np.ndarray | None, n: int
) -> np.ndarray | pd.Categorical | None:
    """Return a number, a time or a category for each row, with any gaps."""
    if given is None:
        return None
    is_coded = isinstance(getattr(given, "dtype", None), pd.CategoricalDtype) and len(given) == n
    column = pd.Series(given if is_coded else checks.column(field, given, n)).infer_objects()
    refuse_varying(field, column, decision)
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return column.to_numpy(np.float64) if column.dtype.kind in "iuf" else pd.Categorical(column)


def times(given: Any, decision: np.ndarray | None, n: int) -> np.ndarray | None:
    """Return a time or a number for each row. All rows of a decision get that of its first."""
    if (time := described("time", given, None, n)) is None:
        return None
    checks.refuse("time", np.asarray(pd.isna(time)), lambda _: "the value is missing")
    if isinstance(time, pd.Categorical):
        raise RowError("time", 0, f"{str(time[0])!r} is neither a time nor a number")
    return time if decision is None else time[np.unique(decision, return_index=True)[1]][decision]


def loggers(given: Any, n: int) -> pd.Categorical | None:
    """Return the logging policy of each row, as categories."""
    return None if given is None else pd.Categorical.from_codes(*checks.labels("logger", given, n))


def candidates(
    given: Any, action: np.ndarray, context_index: np.ndarray, shape: tuple[int, int]
) -> np.ndarray | None:
    """Return each context's offer, in a log of this (contexts, actions) ``shape``."""
    if given is None:
        return None
    offers, (n_contexts, count) = np.array(given), shape
    if offers.ndim != 2 or offers.dtype.kind not in "iu" or len(offers) != n_contexts:
        raise InputError(
            f"candidates needs a row of whole numbers for each of {n_contexts:,} contexts"
        )
    offers = offers.astype(np.intp)
    outside = ((offers < -1) | (offers >= count)).any(axis=1)
    checks.refuse("candidates", outside, lambda _: f"an index is not from -1 to {count - 1:,}")
    ordered = np.sort(offers, axis=1)
    repeated = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(axis=1)
    checks.refuse("candidates", repeated, lambda _: "an action is offered twice")
    offered = (offers[context_index] == action[:, None]).any(axis=1)
    checks.refuse("action", ~offered, lambda _: "it is not among the row's candidates")
    return offers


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
    context = context.to_frame() if isinstance(context, pd.Series) else as_pandas(context)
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
