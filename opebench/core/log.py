"""Logged bandit feedback."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from opebench.core import checks, log_fields
from opebench.core.actions import ActionFn, ActionSpace, from_table
from opebench.core.blocks import Index, Table, blocks, read_only
from opebench.core.errors import InputError

MAX_ACTIONS = 1_000_000


class Pairs(NamedTuple):
    """The distinct pairs of a context and an action in a log, in order of context."""

    context: np.ndarray
    action: np.ndarray
    of_row: np.ndarray


class Log:
    """A log holds the rows that a logging policy left behind: a context, an action and a reward.

    It cannot be changed once it is made, and its arrays are read-only, since methods share them.

    Args:
        action: The action of each row. Without ``actions``, whole numbers index the actions.
        reward: Any finite number per row.
        context: A (rows, features) array or a DataFrame, whose columns may be numeric or
            categorical, with gaps.
        propensity: The probability with which the logging policy took each row's action.
        actions: The label of every action, logged or not, in the order of a target's columns.
            A number stands for 0, 1, 2, ...
        group: A label per row, such as the user, where the rows of a group are not independent.
        position: The slot, counting from 0, in which the action was shown. Models take it as one
            more category of the context.
        decision: A label per row, where one decision has several rows, such as the slots of a list.
            A policy's value is then the mean of a decision's total reward.
        candidates: The actions that each context offered, as a (contexts, m) array of indices
            into ``actions``, padded with -1. By default every context offers every action.
        action_features: An (actions, features) array that describes the actions.
        context_index: Where contexts repeat, give each once and let this point each row to its
            own. Work is then done once a context.
        logging_probs: The logging policy's probability of every action, as a (contexts, actions)
            array or a function from indices of contexts to their rows of that array.
        clusters: The cluster of each action, for OffCEM.
        embedding: Each row's action embedding, for MIPS, as (rows, dimensions) categories or real
            numbers. Whole numbers are categories.
        embedding_probs: The (actions, dimensions, categories) probabilities that ``embedding``
            was drawn from. Without them, MIPS uses the log's frequencies.
        weight: How much each row counts, such as 100 for a row that was kept with probability
            0.01. Only the weights' ratios matter.
        segment: A label or a number per row, known before the action. `evaluate` then gives each
            segment's lift too.
        time: A time or a number per row. `evaluate` then gives the lift over time too.
        logger: A label per row, of the logging policy that made it.
        minimize: Whether a lower reward is better, as with a cost.
    """

    kind: ClassVar[str] = "single actions"
    """What the log is of. Each other kind has a subclass."""
    unit: ClassVar[str] = "rows"
    """What ``n`` counts, in the words of the user's table."""
    lacks: ClassVar[frozenset[str]] = frozenset()
    """The methods' needs, and the sources of propensities, that no log of this kind can meet."""
    by_row: ClassVar[tuple[str, ...]] = (
        *("action", "reward", "propensity", "position", "embedding", "context_index"),
        *("weight", "segment", "time", "logger"),
    )
    """The attributes that have an entry for each row, besides the group and the decision."""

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
        decision: Any = None,
        candidates: Any = None,
        action_features: Any = None,
        context_index: Any = None,
        logging_probs: Any = None,
        clusters: Any = None,
        embedding: Any = None,
        embedding_probs: Any = None,
        weight: Any = None,
        segment: Any = None,
        time: Any = None,
        logger: Any = None,
        minimize: bool = False,
    ) -> None:
        self.action, self.actions = checks.labels("action", action)
        self.n = n = len(self.action)
        if n == 0:
            raise InputError("the log has no rows")
        self.reward = checks.numbers("reward", reward, n)
        self.group = None if group is None else checks.labels("group", group, n)[0]
        self.decision = None if decision is None else checks.labels("decision", decision, n)[0]
        if self.decision is not None:
            self.group = log_fields.groups_of_decisions(self.group, self.decision)
        self.weight = log_fields.weights(weight, self.decision, n)
        self.segment = log_fields.described("segment", segment, self.decision, n)
        self.time = log_fields.times(time, self.decision, n)
        self.logger = log_fields.loggers(logger, n)
        self.minimize = bool(minimize)
        self._context, self.context_index = log_fields.contexts(context, context_index, n)
        self.position: np.ndarray | None = None
        if position is not None:
            if context_index is not None:
                raise InputError("with context_index, give the position as a column of the context")
            self.position = checks.indices("position", position, n, 10_000)

        # Each of these has an entry for every action, so it fixes the set of actions.
        by_action = (logging_probs, clusters, embedding_probs, action_features)
        self.actions_known = any(given is not None for given in (actions, candidates, *by_action))
        actions = range(actions) if isinstance(actions, int | np.integer) else actions
        if actions is None and self.has_indices:
            actions = range(log_fields.count_actions(self.actions, candidates, *by_action))
        self.action, self.actions = self._relabel(self.actions if actions is None else actions)

        self.candidates = log_fields.candidates(
            candidates, self.action, self.context_index, (self.n_contexts, self.n_actions)
        )
        self.action_features = log_fields.action_features(action_features, self.n_actions)

        if logging_probs is not None and not callable(logging_probs):
            logging_probs = self.table("logging_probs", logging_probs)
        self.logging_probs: Table | None = logging_probs
        if propensity is None and self.logging_probs is not None:
            propensity = self.at_logged(from_table(self.logging_probs))
        self.propensity = None if propensity is None else log_fields.propensities(propensity, n)

        self.clusters: np.ndarray | None = None
        if clusters is not None:
            self.clusters = checks.labels("clusters", clusters)[0]
            if len(self.clusters) != self.n_actions:
                raise InputError(f"clusters needs one label for each of {self.n_actions} actions")
        self.embedding, self.embedding_probs = log_fields.embeddings(
            embedding, embedding_probs, n, self.n_actions
        )
        self._frozen = True

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get("_frozen"):
            raise AttributeError(f"a Log cannot be changed, since methods share it: {name}")
        vars(self)[name] = read_only(value) if isinstance(value, np.ndarray) else value

    def __repr__(self) -> str:
        return f"Log({self.n:,} rows, {self.n_actions:,} actions, {self.context.shape[1]} features)"

    @property
    def context(self) -> np.ndarray | pd.DataFrame:
        """The distinct contexts, in the form in which they were given."""
        # pandas copies on write, so a change to this frame does not reach the log's own.
        context = self._context
        return context.copy(deep=False) if isinstance(context, pd.DataFrame) else context

    @property
    def space(self) -> ActionSpace:
        return ActionSpace(self.actions, self.candidates, self.action_features)

    @property
    def rows_per_decision(self) -> float:
        return log_fields.rows_per_decision(self.decision, self.weight)

    @property
    def size(self) -> str:
        """How large the log is, in words, for the notes under a result."""
        groups = "" if self.group is None else f" in {int(self.group.max()) + 1:,} groups"
        return f"{self.n:,} rows{groups} and {self.n_actions:,} actions"

    @property
    def gain(self) -> np.ndarray:
        """The reward with the sign by which more is better."""
        return 0.0 - self.reward if self.minimize else self.reward

    def mean(self, values: np.ndarray) -> float:
        """Average one value per row, by the rows' weights if they have any."""
        return float(values.mean() if self.weight is None else self.weight @ values / self.n)

    def contents(self) -> list[Any]:
        """List what a digest of the log must cover, besides what every log holds."""
        optional = (self.decision, self.candidates, self.weight, self.segment, self.time)
        return [x for x in (*optional, self.logger, self.minimize or None) if x is not None]

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def n_offered(self) -> float:
        """The number of actions among which a policy spreads its probability."""
        return self.n_actions

    @property
    def n_contexts(self) -> int:
        return len(self._context)

    @property
    def has_indices(self) -> bool:
        """Whether the actions' labels can serve as column numbers."""
        labels = np.asarray(self.actions)
        return labels.dtype.kind in "biuf" and bool(
            np.all((labels >= 0) & (labels < MAX_ACTIONS) & (labels % 1 == 0))
        )

    def with_actions(self, actions: Any) -> Self:
        """Return the same rows over another list of actions, which must hold every logged one."""
        if self.actions.equals(pd.Index(actions)):
            return self
        by_action = (self.logging_probs, self.clusters, self.embedding_probs, self.action_features)
        if any(each is not None for each in by_action):
            raise InputError("the target's actions differ from those that the log describes")
        action, labels = self._relabel(actions)
        candidates = self.candidates
        if candidates is not None:
            candidates = np.append(labels.get_indexer(self.actions), -1)[candidates]
        return self._with(action=action, actions=labels, candidates=candidates)

    def with_context(self, context: np.ndarray | pd.DataFrame) -> Self:
        """Return the same rows with other features for each of their contexts."""
        return self._with(_context=context)

    def with_group(self, group: np.ndarray) -> Self:
        """Return the same rows in other groups, which are numbered from 0."""
        return self._with(group=group)

    def with_reward(self, reward: np.ndarray) -> Self:
        """Return the same rows with other rewards."""
        return self._with(reward=reward)

    def minimized(self) -> Self:
        """Return the same log, in which a lower reward is better."""
        return self._with(minimize=True)

    def unweighted(self) -> Self:
        """Return the same log, in which all rows count alike."""
        return self._with(weight=None)

    def per_row(self) -> Self:
        """Return the same log with a context for each row, as a target given by row needs."""
        if self.n == self.n_contexts and np.array_equal(self.context_index, np.arange(self.n)):
            return self
        return self._on_contexts(self.context_index, np.arange(self.n))

    def select(self, contexts: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the log of some contexts alone, and the rows of this log that it holds."""
        order, starts = self._by_context
        sizes = starts[contexts + 1] - starts[contexts]
        index = np.repeat(np.arange(len(contexts)), sizes)
        rows = order[np.arange(len(index)) + (starts[contexts] - sizes.cumsum() + sizes)[index]]
        return self.take(rows)._on_contexts(contexts, index), rows

    def take(self, rows: np.ndarray) -> Self:
        """Return the log of some rows alone, with all of the contexts."""
        given = {name: each for name, each in vars(self).items() if each is not None}
        taken = {name: given[name][rows] for name in self.by_row if name in given}
        if "weight" in taken:
            taken["weight"] = taken["weight"] / (taken["weight"].mean() or 1)
        for name in {"group", "decision"} & set(given):
            taken[name] = pd.factorize(given[name][rows])[0]
        return self._with(n=len(rows), **taken)

    def contexts(self, index: Index) -> np.ndarray | pd.DataFrame:
        """Return some of the contexts, in the form in which they were given."""
        context = self._context
        return context.iloc[index] if isinstance(context, pd.DataFrame) else context[index]

    def table(self, field: str, probs: Any) -> Table:
        """Check a whole (contexts, actions) array of probabilities and serve it by block."""
        return checks.distribution_table(field, probs, (self.n_contexts, self.n_actions))

    def context_blocks(self) -> Iterator[Index]:
        """Yield the contexts in blocks whose tables are small."""
        return blocks(self.n_contexts, self.n_actions)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield a block of contexts, the rows that have them, and each row's place in the block."""
        order, starts = self._by_context
        for block in blocks(self.n_contexts, self.n_actions):
            rows = order[starts[block.start] : starts[block.stop]]
            yield block, rows, self.context_index[rows] - block.start

    def at_logged(self, table: ActionFn) -> np.ndarray:
        """Read a function of contexts and actions at each row's own."""
        values = np.empty(self.n)
        for block, rows, place in self.blocks():
            if np.array_equal(place, np.arange(block.stop - block.start)):
                values[rows] = table(block, self.action[rows, None])[:, 0]
            else:  # the rows of one context share its work
                values[rows] = table(block)[place, self.action[rows]]
        return values

    @cached_property
    def pairs(self) -> Pairs:
        keys = self.context_index * self.n_actions + self.action
        if np.all(np.diff(keys) > 0):
            return Pairs(self.context_index, self.action, read_only(np.arange(self.n)))
        distinct, of_row = np.unique(keys, return_inverse=True)
        return Pairs(*map(read_only, (*np.divmod(distinct, self.n_actions), of_row)))

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name != "_frozen" and not isinstance(getattr(type(self), name, 0), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        self._frozen = True

    def _with(self, **changes: Any) -> Self:
        log = object.__new__(type(self))
        log.__setstate__(self.__getstate__() | changes)
        return log

    def _on_contexts(self, contexts: np.ndarray, index: np.ndarray) -> Self:
        """Keep only ``contexts``, to which ``index`` points each row."""
        probs = self.logging_probs
        return self._with(
            _context=self.contexts(contexts),
            context_index=index,
            candidates=self.space.offered(contexts),
            logging_probs=None if probs is None else lambda some: probs(contexts[some]),
        )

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
