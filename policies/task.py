"""What a learner sees: a training log, its fitted models, and a way to validate a policy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from opebench.core.blocks import Index
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.sample import Models, Sample, Source
from opebench.datasets.graphs.graph import Graph


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some contexts, in the form in which policies read them."""

    features: np.ndarray
    """(contexts, features), centred, with a constant 1 first."""

    user: np.ndarray
    """Each context's user. One who is not known has the index ``Space.n_users``."""

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, index: Index) -> Inputs:
        return Inputs(self.features[index], self.user[index])


@dataclass(frozen=True, eq=False)
class Space:
    """All that a policy is built from, apart from its weights."""

    n_features: int
    action_features: np.ndarray
    """(actions, features), with no columns where the actions have only their ids."""

    history: np.ndarray
    """(users, length): some of the actions that each user liked, padded with ``n_actions``.
    With a graph they are the first ones, in order. Otherwise they are the last."""

    graph: Graph | None = None
    """Its users and items are the users and actions, and its likes are training positives."""

    @property
    def n_actions(self) -> int:
        return len(self.action_features)

    @property
    def n_users(self) -> int:
        return len(self.history)

    def graph_needed(self) -> Graph:
        if self.graph is None:
            raise InputError("this policy needs a graph")
        return self.graph


class Policy(Protocol):
    def scores(self, inputs: Inputs, /) -> np.ndarray:
        """(contexts, actions): what the actions are ranked by."""

    def scores_at(self, inputs: Inputs, actions: np.ndarray, /) -> np.ndarray:
        """What each context ranks its own few (contexts, m) ``actions`` by."""

    def probs(self, inputs: Inputs, /) -> np.ndarray:
        """(contexts, actions): the probability with which each action is taken."""


@dataclass(frozen=True, eq=False)
class Task:
    """One learning problem. It holds no test label and no true value."""

    log: Log
    inputs: Inputs
    """The log's contexts."""

    space: Space
    models: Models
    source: Source
    """Where propensities come from, unless a learner pins another source."""

    validate: Callable[[Policy], float]
    """Scores a policy on data that is neither trained nor tested on. Higher is better."""

    @cached_property
    def fraction(self) -> np.ndarray:
        """Each reward as a fraction of the rewards' range."""
        reward = self.log.reward
        fraction: np.ndarray = (reward - reward.min()) / (np.ptp(reward) or 1)
        return fraction

    def sample(self, source: Source | None = None) -> Sample:
        """The log under the uniform policy, from which training starts."""
        shape = (self.log.n_contexts, self.log.n_actions)
        target = Target.of(np.broadcast_to(1 / shape[1], shape).__getitem__, self.log.space)
        return Sample(self.log, target, self.models, source or self.source)
