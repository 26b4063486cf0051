"""Targets that are code: a fitted scikit-learn model, or a function of the user's DataFrame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.core.frames import as_pandas, is_frame
from opebench.io.columns import Columns, find, fold


def is_model(target: Any) -> bool:
    """Say whether a target is a fitted model, or one of its methods such as ``predict_proba``."""
    return hasattr(getattr(target, "__self__", target), "predict")


def target_title(name: str) -> str:
    """Name a target in a message. One that was given no name is "target" or "baseline"."""
    return f"the {name}" if name in ("target", "baseline") else f"the target {name}"


@dataclass(frozen=True, eq=False)
class UserRows:
    """The user's own rows, as their model or function expects them."""

    source: Any
    """The log as it was given."""
    columns: Columns

    def apply(self, name: str, target: Any, context: np.ndarray | pd.DataFrame) -> Any:
        """Return a model's or a function's result on all rows.

        A model gets the columns that it was fitted on. A function gets the whole frame but for the
        outcomes: the action, the rewards and the propensity. Where the log is no frame, both get
        the ``context``. Probabilities come back with the model's classes as their columns.
        """
        rows = context if self._frame is None else self._frame
        function: Callable[[Any], Any] = target if callable(target) else target.predict
        model = getattr(function, "__self__", None) if is_model(target) else None
        title, wanted = target_title(name), getattr(model, "feature_names_in_", ())
        if model is not None:
            rows = self._inputs(title, model, rows, context)
        try:
            result = as_pandas(function(rows))
        except Exception as error:
            if (absent := _absent_column(error, rows, wanted)) is None:
                raise
            raise InputError(f"{title} reads {absent}, {self._why_absent}") from None
        if np.ndim(result) == 0:
            result = [result] * len(rows)
        if len(result) != len(rows):
            raise InputError(f"{title} returned {len(result):,} rows for {len(rows):,}")
        if isinstance(result, pd.Series | pd.DataFrame) and isinstance(rows, pd.DataFrame):
            is_shuffled = rows.index.is_unique and result.index.isin(rows.index).all()
            result = result.loc[rows.index] if is_shuffled and result.index.is_unique else result
        elif np.ndim(result) == 2 and hasattr(model, "classes_"):
            result = pd.DataFrame(result, columns=getattr(model, "classes_"))  # noqa: B009
        return result

    @cached_property
    def _frame(self) -> pd.DataFrame | None:
        if not is_frame(self.source):
            return None
        frame = as_pandas(self.source)
        columns = self.columns.as_in([str(name) for name in frame.columns])
        action = None if columns.chosen else columns.action  # a candidate is known in advance
        outcomes = (action, columns.chosen, columns.propensity, *columns.rewards)
        hidden = {fold(name) for name in outcomes if name}
        return pd.DataFrame(frame.loc[:, [fold(str(name)) not in hidden for name in frame.columns]])

    @property
    def _why_absent(self) -> str:
        if self._frame is None:
            return "which is not in the context. Add it to the context"
        return "which the log lacks, or which was not known before the action"

    def _inputs(self, title: str, model: Any, rows: Any, context: Any) -> Any:
        if (wanted := getattr(model, "feature_names_in_", None)) is not None:
            # A pipeline that was fitted on a whole frame does without the columns that it drops.
            frame = pd.DataFrame(rows)
            return frame[[each for each in wanted if each in frame.columns]]
        if self._frame is not None:
            names = [str(each) for each in self._frame.columns]
            given = (*self.columns.context, *self.columns.action_features)
            context = self._frame.iloc[:, [find(names, each) for each in given]]
        if (count := getattr(model, "n_features_in_", context.shape[1])) != context.shape[1]:
            raise InputError(
                f"{title} was fitted on {count} unnamed columns, but the context has "
                f"{context.shape[1]}. Give those columns as the context, in their order"
            )
        return np.asarray(context)


def _absent_column(error: Exception, rows: Any, wanted: Sequence[str]) -> str | None:
    """Name the column that a target failed for lack of. A model was fitted on those ``wanted``."""
    if absent := [repr(each) for each in wanted if each not in rows.columns]:
        return next((each for each in absent if each in str(error)), absent[0])
    if isinstance(error, AttributeError) and error.obj is rows and isinstance(rows, pd.DataFrame):
        return f"the column {error.name!r}"
    return str(error) if isinstance(error, KeyError) else None
