"""Logged bandit feedback."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.blocks import Index, Table, blocks
from opebench.core.errors import InputError

MAX_ACTIONS = 1_000_000


class Pairs(NamedTuple):
    """The distinct pairs of a context and an action in a log, in order of context."""

    context: np.ndarray
    action: np.ndarray
    of_row: np.ndarray


class Log:
    """The rows that a logging policy left behind: a context, its action, and the reward.

    Args:
        action: The action of each row. Integers index ``actions``' default, 0, 1, 2, ...
        reward: Any finite number a row.
        context: A (rows, features) array or a DataFrame, whose columns may be numeric or
            categorical, with gaps.
        propensity: The probability with which the logging policy took each row's action.
        actions: The label of every action, logged or not, in the order of a target's columns.
            A number stands for 0, 1, 2, ...
        group: A label a row, such as the user, where the rows of a group are not independent.
        position: The slot, counting from 0, in which the action was shown. Models take it as one
            more category of the context.
        context_index: Where contexts repeat, give each once and let this point each row to its
            own. Work is then done once a context.
        logging_probs: The logging policy's probability of every action, as a (contexts, actions)
            array or a function from indices of contexts to their rows of that array.
        clusters: The cluster of each action, for OffCEM.
        embedding: The (rows, dimensions) categories of each row's action embedding, for MIPS.
        embedding_probs: The (actions, dimensions, categories) probabilities that ``embedding``
            was drawn from. Without them, MIPS uses the log's frequencies.
    """

    def __init__(
        self,
        *,
        action: Any,
        reward: Any,
        context: Any = None,
        propensity: Any = None,
        actions: Any = None,
        group: Any = None,
        position: Any = None,
        context_index: Any = None,
        logging_probs: Any = None,
        clusters: Any = None,
        embedding: Any = None,
        embedding_probs: Any = None,
    ) -> None:
        self.action, self.actions = checks.labels("action", action)
        self.n = n = len(self.action)
        if n == 0:
            raise InputError("the log has no rows")
        self.reward = checks.numbers("reward", reward, n)
        self.group = None if group is None else checks.labels("group", group, n)[0]
        self.context, self.context_index = _contexts(context, context_index, n)
        self.position: np.ndarray | None = None
        if position is not None:
            if context_index is not None:
                raise InputError("with context_index, give the position as a column of the context")
            self.position = checks.indices("position", position, n, 10_000)

        # These three have a column or a row for each action, so they fix the set of actions.
        self.actions_known = any(
            given is not None for given in (actions, logging_probs, clusters, embedding_probs)
        )
        actions = range(actions) if isinstance(actions, int | np.integer) else actions
        if actions is None and self.has_indices:
            actions = range(_count_actions(self.actions, logging_probs, clusters, embedding_probs))
        self.action, self.actions = self._relabel(self.actions if actions is None else actions)

        self.logging_probs: Table | None = logging_probs
        if logging_probs is not None and not callable(logging_probs):
            self.logging_probs = self.table("logging_probs", logging_probs)
        if propensity is None and self.logging_probs is not None:
            propensity = self.at_logged(self.logging_probs)
        self.propensity = None if propensity is None else _propensities(propensity, n)

        self.clusters: np.ndarray | None = None
        if clusters is not None:
            self.clusters = checks.labels("clusters", clusters)[0]
            if len(self.clusters) != self.n_actions:
                raise InputError(f"clusters needs one label for each of {self.n_actions} actions")
        self.embedding, self.embedding_probs = _embeddings(
            embedding, embedding_probs, n, self.n_actions
        )

    def __repr__(self) -> str:
        return f"Log({self.n:,} rows, {self.n_actions:,} actions, {self.context.shape[1]} features)"

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def n_contexts(self) -> int:
        return len(self.context)

    @property
    def has_indices(self) -> bool:
        """Whether the actions' labels can serve as column numbers."""
        labels = np.asarray(self.actions)
        return labels.dtype.kind in "biuf" and bool(
            np.all((labels >= 0) & (labels < MAX_ACTIONS) & (labels % 1 == 0))
        )

    def with_actions(self, actions: Any) -> Log:
        """The same rows over another list of actions, which must hold every logged one."""
        if self.actions.equals(pd.Index(actions)):
            return self
        if any(by is not None for by in (self.logging_probs, self.clusters, self.embedding_probs)):
            raise InputError("the target's actions differ from those that the log describes")
        log = self._copy()
        log.action, log.actions = self._relabel(actions)
        return log

    def per_row(self) -> Log:
        """The same log with a context for each row, as a target that is given by row needs."""
        index, probs = self.context_index, self.logging_probs
        if np.array_equal(index, np.arange(self.n)):
            return self
        log = self._copy()
        log.context, log.context_index = self.contexts(index), np.arange(self.n)
        log.logging_probs = None if probs is None else lambda rows: probs(index[rows])
        return log

    def select(self, contexts: np.ndarray) -> tuple[Log, np.ndarray]:
        """The log of some contexts alone, and which rows of this one it holds."""
        order, starts = self._by_context
        sizes, probs = starts[contexts + 1] - starts[contexts], self.logging_probs
        index = np.repeat(np.arange(len(contexts)), sizes)
        rows = order[np.arange(len(index)) + (starts[contexts] - sizes.cumsum() + sizes)[index]]
        log = self.take(rows)
        log.context, log.context_index = self.contexts(contexts), index
        log.logging_probs = None if probs is None else lambda some: probs(contexts[some])
        return log, rows

    def take(self, rows: np.ndarray) -> Log:
        """The log of some rows alone, with all of the contexts."""
        log = self._copy()
        log.n = len(rows)
        for name in ("action", "reward", "propensity", "position", "embedding", "context_index"):
            if (values := getattr(self, name)) is not None:
                setattr(log, name, values[rows])
        log.group = None if self.group is None else pd.factorize(self.group[rows])[0]
        return log

    def contexts(self, index: Index) -> np.ndarray | pd.DataFrame:
        """Some of the contexts, in the form in which they were given."""
        if isinstance(self.context, pd.DataFrame):
            return self.context.iloc[index]
        return self.context[index]

    def table(self, field: str, probs: Any) -> Table:
        """Check a whole (contexts, actions) array of probabilities and serve it by block."""
        return checks.distribution_table(field, probs, (self.n_contexts, self.n_actions))

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield a block of contexts, the rows that have them, and each row's place in the block."""
        order, starts = self._by_context
        for block in blocks(self.n_contexts, self.n_actions):
            rows = order[starts[block.start] : starts[block.stop]]
            yield block, rows, self.context_index[rows] - block.start

    def at_logged(self, table: Table) -> np.ndarray:
        """Read a table at each row's context and action."""
        values = np.empty(self.n)
        for block, rows, place in self.blocks():
            values[rows] = table(block)[place, self.action[rows]]
        return values

    @cached_property
    def pairs(self) -> Pairs:
        keys = self.context_index * self.n_actions + self.action
        if np.all(np.diff(keys) > 0):
            return Pairs(self.context_index, self.action, np.arange(self.n))
        distinct, of_row = np.unique(keys, return_inverse=True)
        return Pairs(distinct // self.n_actions, distinct % self.n_actions, of_row)

    def _copy(self) -> Log:
        log = copy(self)
        for cached in ("pairs", "_by_context"):
            vars(log).pop(cached, None)
        return log

    @cached_property
    def _by_context(self) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(self.context_index, minlength=self.n_contexts)
        return np.argsort(self.context_index, kind="stable"), np.concatenate([[0], sizes.cumsum()])

    def _relabel(self, actions: Any) -> tuple[np.ndarray, pd.Index]:
        labels = pd.Index(actions)
        if len(labels) > MAX_ACTIONS:
            raise InputError(f"{len(labels):,} distinct actions; the limit is {MAX_ACTIONS:,}")
        if not labels.is_unique:
            raise InputError(f"the action {labels[labels.duplicated()][0]!r} is listed twice")
        old = self.actions.astype(int) if self.actions.dtype == bool else self.actions
        new = labels.astype(int) if labels.dtype == bool else labels
        action = new.get_indexer(old)[self.action]
        checks.refuse(
            "action",
            action < 0,
            lambda row: (
                f"{str(self.actions[self.action[row]])!r} is not among the {len(labels)} actions "
                f"({', '.join(map(str, labels[:5]))}{', ...' if len(labels) > 5 else ''})"
            ),
        )
        return action, labels


def _count_actions(logged: pd.Index, logging_probs: Any, *by_action: Any) -> int:
    if callable(logging_probs):
        logging_probs = logging_probs(slice(0, 1))
    if logging_probs is not None:
        return int(np.shape(logging_probs)[-1])
    return next((len(given) for given in by_action if given is not None), int(logged.max()) + 1)


def _contexts(context: Any, index: Any, n: int) -> tuple[np.ndarray | pd.DataFrame, np.ndarray]:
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
    if any(np.ndim(cell) or isinstance(cell, dict) for cell in np.asarray(context[:1]).ravel()):
        raise InputError(
            "each cell of context must be one number or label. Give each feature a column"
        )
    if index is None:
        if len(context) != n:
            raise InputError(f"context has {len(context):,} rows, but the log has {n:,}")
        return context, np.arange(n)
    return context, checks.indices("context_index", index, n, len(context))


def _propensities(values: Any, n: int) -> np.ndarray:
    propensity = checks.probabilities("propensity", values, n)
    checks.refuse(
        "propensity",
        propensity < 1e-100,
        lambda _: "it is 0, yet the action was taken. If it was rounded, export more decimals",
    )
    return propensity


def _embeddings(
    embedding: Any, probs: Any, n: int, n_actions: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    if embedding is None:
        return None, None
    columns = [values for _, values in pd.DataFrame(embedding).items()]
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
