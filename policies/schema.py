"""How a log's columns and labels become a policy's inputs and outputs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.actions import Actions
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.overlap import row_fingerprints
from opebench.io.columns import find, fold
from opebench.io.times import as_trained
from opebench.models.features import Encoder
from opebench.policies.task import Inputs, Space

HISTORY = 20
SLOT = "(slot)"
"""The column of a list's slots, as text from "0". A context that lacks it is in the top slot."""


@dataclass(frozen=True, eq=False)
class Schema:
    """A schema turns contexts, as a log has them, into a policy's inputs, and labels actions."""

    encoder: Encoder
    actions: pd.Index
    user_column: str | None
    """The context column that holds a user's id, if one does."""

    users: pd.Index
    """The ids that were trained on, as text."""

    @classmethod
    def fit(cls, log: Log, user_column: str | None = None) -> Schema:
        frame = _frame(log.context)
        if user_column is None:
            return cls(Encoder.fit(frame), log.actions, None, pd.Index([], dtype=str))
        user_column = str(frame.columns[find(list(frame.columns), user_column)])
        users = pd.Index(as_text(frame[user_column]).dropna().unique())
        return cls(Encoder.fit(frame.drop(columns=user_column)), log.actions, user_column, users)

    @property
    def columns(self) -> list[str]:
        """The context columns that the policy reads."""
        names = [column.name for column in self.encoder.columns if column.name != SLOT]
        return names if self.user_column is None else [self.user_column, *names]

    @property
    def slots(self) -> int:
        """The length of the lists that the policy was trained on, or 1."""
        found = (x.shares or () for x in self.encoder.columns if x.name == SLOT)
        return 1 + max(map(int, next(found, ())), default=0)

    def fingerprints(self, log: Log) -> np.ndarray:
        """Hash each of a log's rows by its action, its reward and what the policy reads of it."""
        return row_fingerprints(log, self.read_from(log.context))

    def read_from(self, frame: Any) -> list[str]:
        """Name the columns that the policy reads, as a frame spells them."""
        wanted = set(map(fold, self.columns))
        return [str(name) for name in pd.DataFrame(frame) if fold(str(name)) in wanted]

    def inputs_of(self, log: Log) -> Inputs:
        """Encode the contexts of a log that has these actions, each with its offer."""
        return self.inputs(log.context, log.candidates)

    def prepared(self, context: Any, whose: str = "context") -> pd.DataFrame:
        """Return the columns that the policy reads, with the types that it was trained on."""
        frame = self._aligned(context, whose)
        for column in self.encoder.columns:
            values = frame[column.name]
            if not pd.api.types.is_numeric_dtype(values):
                if column.shares is None and values.notna().any():
                    raise InputError(
                        f"the policy was trained on numbers in the column {column.name!r}, "
                        "which holds text or categories here"
                    )
            elif column.shares is not None:
                frame[column.name] = as_text(values)
        return frame

    def inputs(self, context: Any, candidates: Actions | None = None) -> Inputs:
        """Encode contexts: a DataFrame's columns by name, and an array's in order."""
        frame = self.prepared(context)
        user = np.zeros(len(frame), np.intp)
        if self.user_column is not None:
            user = self.users.get_indexer(pd.Index(as_text(frame.pop(self.user_column))))
            user[user < 0] = len(self.users)
        features = self.encoder.transform(frame)
        if not np.isfinite(features).all():
            raise InputError("the context holds a number that is infinite, or far too large")
        if candidates is not None and len(candidates) != len(features):
            raise InputError(
                f"there are {len(features):,} contexts, but candidates for {len(candidates):,}"
            )
        return Inputs(features, user, candidates)

    def candidates(self, offers: Iterable[Iterable[Any]] | None) -> Actions | None:
        """Turn each context's list of action labels into indices, padded with -1."""
        if offers is None:
            return None
        lists = list(offers)
        if not all(pd.api.types.is_list_like(each) for each in lists):
            raise InputError("offers needs a list of actions for each context")
        labels = pd.Series([list(each) for each in lists], dtype=object).explode().dropna()
        spelled = as_text(labels.infer_objects())
        index = pd.Index(as_text(self.actions.to_series())).get_indexer(pd.Index(spelled))
        if len(unknown := spelled[index < 0].unique()):
            raise InputError(
                f"the policy does not know the offered actions {listing(unknown)}. "
                f"It was trained on {listing(self.actions)}"
            )
        place = labels.groupby(level=0).cumcount().to_numpy()
        candidates = np.full((len(lists), place.max(initial=0) + 1), -1)
        candidates[labels.index, place] = index
        if len(empty := np.flatnonzero(candidates[:, 0] < 0)):
            raise InputError(f"context {empty[0]} (counting from 0) offers no action")
        return candidates

    def condition(self, feature: int, threshold: float, above: bool) -> tuple[str, str, str]:
        """Word a comparison of a feature as a column of the log, a relation and a value."""
        numeric = [column for column in self.encoder.columns if column.shares is None]
        if feature <= len(numeric):
            column = numeric[feature - 1]
            # Standardising in single precision leaves digits that the log's value did not have.
            digits = 5 - int(np.floor(np.log10(column.scale * max(1, abs(threshold)))))
            value = round(column.mean + column.scale * threshold, digits) + 0.0
            gap = " (or missing)" if column.gaps and (threshold < 0) == above else ""
            return column.name, ">" if above else "≤", f"{value:.12g}{gap}"
        indicators = [(column.name, "") for column in numeric if column.gaps]
        indicators += [(x.name, label) for x in self.encoder.columns for label in x.shares or ()]
        name, label = indicators[feature - 1 - len(numeric)]
        shares = next((x.shares or {} for x in self.encoder.columns if x.name == name), {})
        if not above and len(shares) == 2 and np.isclose(sum(shares.values()), 1):
            above, [label] = True, shares.keys() - {label}
        return name, "is" if above else "is not", label or "missing"

    def check_categories(self, context: Any) -> None:
        """Refuse a log in which a column has none of the categories that were trained on."""
        frame = self._aligned(context)
        for column in self.encoder.columns:
            if not column.shares or column.name == SLOT:
                continue
            found = as_text(frame[column.name].drop_duplicates()).fillna("")
            if column.shares.keys().isdisjoint(found):
                raise InputError(
                    f"its column {column.name!r} held {listing(column.shares)}, "
                    f"and here it holds {listing(found)}"
                )

    def unknown_users(self, context: Any) -> np.ndarray:
        """Say, for each context, whether its user is one that was not trained on."""
        if self.user_column is None:
            return np.zeros(len(context), bool)
        return ~as_text(self._aligned(context)[self.user_column]).isin(self.users).to_numpy()

    def space(self, log: Log, inputs: Inputs, action_features: np.ndarray | None = None) -> Space:
        """Describe a training log, whose rows are taken to be in order of time."""
        history = liked_history(log, inputs, len(self.users))
        if action_features is None:
            action_features = np.zeros((log.n_actions, 0))
        return Space(self.encoder.width, action_features.astype(np.float32), history)

    def _aligned(self, context: Any, whose: str = "context") -> pd.DataFrame:
        frame = self._given(context, whose)
        if any(column.name == SLOT for column in self.encoder.columns):
            frame = frame.assign(**{SLOT: np.asarray(_frame(context).get(SLOT, "0"))[()]})
        return as_trained(frame, {column.name: column.shares for column in self.encoder.columns})

    def _given(self, context: Any, whose: str) -> pd.DataFrame:
        frame, wanted = _frame(context), self.columns
        if not isinstance(context, pd.DataFrame) and wanted:
            if frame.shape[1] != len(wanted):
                raise InputError(
                    f"the policy reads {len(wanted)} context columns ({listing(wanted)}), "
                    f"but the array has {frame.shape[1]}"
                )
            return frame.set_axis(wanted, axis=1)
        names = list(frame.columns)
        present = set(map(fold, names))
        if missing := [name for name in wanted if fold(name) not in present]:
            raise InputError(
                f"the policy reads the {whose} columns {listing(missing)}, which are not among "
                f"those given ({listing(names) or 'none'})"
            )
        return frame.iloc[:, [find(names, name) for name in wanted]].set_axis(wanted, axis=1)


def liked_history(log: Log, inputs: Inputs, n_users: int) -> np.ndarray:
    """Return each user's latest actions with a reward above the mean, padded with ``n_actions``."""
    history = np.full((n_users, HISTORY), log.n_actions)
    if n_users:
        liked = np.flatnonzero(log.reward > log.reward.mean())[::-1]
        user = inputs.user[log.context_index[liked]]
        age = pd.Series(user).groupby(user).cumcount().to_numpy()
        recent = (age < HISTORY) & (user < n_users)
        history[user[recent], age[recent]] = log.action[liked[recent]]
    return history


def as_text(labels: pd.Series[Any]) -> pd.Series[Any]:
    """Spell labels alike however they were read: 7, 7.0 and "7" are one."""
    if pd.api.types.is_float_dtype(labels) and (labels.dropna() % 1 == 0).all():
        return labels.map("{:.0f}".format, na_action="ignore")
    return labels.astype("string").astype(object).where(labels.notna())


def listing(names: Iterable[Any]) -> str:
    """List the first few names, for a message."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:8]) + (f" and {len(texts) - 8:,} more" if len(texts) > 8 else "")


def _frame(context: Any) -> pd.DataFrame:
    return pd.DataFrame(context, copy=False).infer_objects().rename(columns=str)
