"""Policies on a log's contexts, and the target whose value is wanted."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from opebench.core.actions import Actions, ActionSpace, pick
from opebench.core.blocks import Index, Table, read_only


class Policy(Protocol):
    """A distribution over actions in each context."""

    def prob(self, contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        """Return the probabilities of the given actions, or of the whole catalogue."""

    def support(self, contexts: Index, /) -> tuple[Actions | None, np.ndarray]:
        """Return the actions that an expectation under this policy sums over, and their weights.

        None stands for the whole catalogue.
        """


@dataclass(frozen=True, eq=False)
class Stochastic:
    """A policy that is given by its probability of every action, and keeps to each offer."""

    table: Table
    space: ActionSpace

    def prob(self, contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        return read_only(pick(self.space.restrict(self.table)(contexts), actions))

    def support(self, contexts: Index, /) -> tuple[Actions | None, np.ndarray]:
        offered = self.space.offered(contexts)
        return offered, self.prob(contexts, offered)


@dataclass(frozen=True, eq=False)
class Deterministic:
    """The policy that takes the action with index ``choice[i]`` in context ``i``."""

    choice: np.ndarray
    n_actions: int

    def prob(self, contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        asked = np.arange(self.n_actions) if actions is None else actions
        probs: np.ndarray = (self.choice[contexts, None] == asked).astype(np.float32)
        return probs

    def support(self, contexts: Index, /) -> tuple[Actions | None, np.ndarray]:
        chosen = read_only(self.choice[contexts, None])
        return chosen, np.ones(chosen.shape, np.float32)


@dataclass(frozen=True, eq=False)
class Target:
    """A target policy, as far as it is known on one log. One of the two fields is enough."""

    policy: Policy | None = None
    prob: np.ndarray | None = None
    """The probability of each row's logged action, which is all that weighting needs."""

    @classmethod
    def of(cls, table: Table, space: ActionSpace, prob: np.ndarray | None = None) -> Target:
        """Make a target from a function that gives its probability of every action."""
        return cls(Stochastic(table, space), prob)
