"""The actions that a log's policies choose among, and functions of a context and an action."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from opebench.core.blocks import Index, Table, read_only, row_sums

type Actions = np.ndarray
"""A (contexts, m) array of each context's own few actions, as indices padded with -1."""


class ActionFn(Protocol):
    """A number for each context and action, such as a probability or an expected reward."""

    def __call__(self, contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        """Return the (contexts, m) values at ``actions``, with 0 for the padding.

        Without ``actions``, return the (contexts, actions) values of the whole catalogue.
        """


@dataclass(frozen=True, eq=False)
class ActionSpace:
    """A catalogue of actions, of which each context may offer only some."""

    labels: pd.Index
    candidates: Actions | None = None
    """The actions that each context offers. None means that every context offers them all."""
    features: np.ndarray | None = None
    """An (actions, features) array that describes the actions."""

    def __len__(self) -> int:
        return len(self.labels)

    def offered(self, contexts: Index) -> Actions | None:
        """Return the candidates of some contexts."""
        return None if self.candidates is None else self.candidates[contexts]

    def restrict(self, probs: Table) -> Table:
        """Condition a policy over the whole catalogue on each context's offer.

        Where the policy gives the offer no probability, the offered actions are equally likely.
        """
        if (candidates := self.candidates) is None:
            return probs

        def restricted(contexts: Index) -> np.ndarray:
            offered = offer_mask(candidates[contexts], len(self))
            mass = probs(contexts) * offered
            mass = np.where(mass.any(axis=1, keepdims=True), mass, offered)
            conditional: np.ndarray = mass / row_sums(mass)[:, None]
            return conditional

        return restricted


def from_table(table: Table) -> ActionFn:
    """Serve any actions from a function that always computes the whole catalogue."""

    def values(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        return read_only(pick(table(contexts), actions))

    return values


def pick(block: np.ndarray, actions: Actions | None) -> np.ndarray:
    """Read a (contexts, actions) block at each context's own actions."""
    if actions is None:
        return block
    return np.where(actions < 0, 0, np.take_along_axis(block, actions, axis=1))


def offer_rates(candidates: Actions, n_actions: int) -> np.ndarray:
    """Return how often each action is offered, relative to the average action."""
    offers = np.bincount(candidates[candidates >= 0], minlength=n_actions) + 1
    rates: np.ndarray = offers / offers.mean()
    return rates


def offer_mask(actions: Actions, n_actions: int) -> np.ndarray:
    """Return a (contexts, actions) array that is True at each context's own actions."""
    mask = np.zeros((len(actions), n_actions + 1), bool)  # the last column takes the padding
    np.put_along_axis(mask, actions, True, axis=1)
    return mask[:, :-1]
