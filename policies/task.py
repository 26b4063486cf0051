"""What a learner sees: a training log, its fitted models, and a way to validate a policy."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from opebench.core.actions import Actions
from opebench.core.blocks import Index, read_only
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.sample import Models, Sample, Source
from opebench.datasets.graphs.graph import Graph

if TYPE_CHECKING:
    from opebench.policies.holdout import Holdout

SMALL_ENTRIES = 2**23


def compute_once[T](cache: dict[Hashable, Any], key: Hashable, compute: Callable[[], T]) -> T:
    """Look a result up, computing it the first time. An array is made read-only."""
    if key not in cache:
        result = compute()
        cache[key] = read_only(result) if isinstance(result, np.ndarray) else result
    value: T = cache[key]
    return value


@dataclass(frozen=True, eq=False)
class Shared:
    """A record that learners share. Its arrays are read-only, in a worker process too."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                object.__setattr__(self, name, read_only(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **{x.name: getattr(self, x.name) for x in fields(self)}), ()


@dataclass(frozen=True, eq=False)
class Inputs(Shared):
    """Inputs are some contexts, in the form in which policies read them.

    Attributes:
        features: (contexts, features) centred numbers, with a constant 1 first.
        user: Each context's user. An unknown user has the index ``Space.n_users``.
        candidates: The (contexts, m) actions on offer, padded with -1. None means all of them.
        slot: Where each context is a slot of a list, which one it is, from 0.
        top: Those same contexts in the top slot, where a ranker scores a list's items.
    """

    features: np.ndarray
    user: np.ndarray
    candidates: Actions | None = None
    slot: np.ndarray | None = None
    top: Inputs | None = None

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, index: Index) -> Self:
        own = ((name, getattr(self, name)) for name in Inputs.__match_args__)
        return replace(self, **{name: each[index] for name, each in own if each is not None})

    @property
    def for_policy(self) -> Inputs:
        """The inputs that a policy scores. All the slots of a list have the same."""
        return self if self.top is None else self.top

    def arrays(self) -> tuple[np.ndarray, ...]:
        """Return the arguments of a network's ``forward``."""
        return self.features, self.user


@dataclass(frozen=True, eq=False)
class Space(Shared):
    """A space holds all that a network is built from, apart from its weights.

    Attributes:
        n_features: The number of columns of ``Inputs.features``.
        action_features: (actions, features). It has no columns if actions have only their ids.
        history: (users, length) actions that each user liked, padded with ``n_actions``. With a
            graph they are the user's first ones, in order. Otherwise they are the latest.
        graph: A graph whose users and items are these users and actions, and whose likes are the
            training log's positives.
    """

    n_features: int
    action_features: np.ndarray
    history: np.ndarray
    graph: Graph | None = None

    @property
    def n_actions(self) -> int:
        """The number of actions in the catalogue."""
        return len(self.action_features)

    @property
    def n_users(self) -> int:
        """The number of known users, which is 0 if the contexts have no user ids."""
        return len(self.history)

    def build(self, network: Callable[[Space], Any]) -> Any:
        """Make the torch module that scores this space's `Inputs`, from a registered network."""
        return network(self)

    def require_graph(self) -> Graph:
        """Return the graph, or raise an `InputError` if there is none."""
        if self.graph is None:
            raise InputError("this policy needs a graph")
        return self.graph


class Policy(Protocol):
    """A policy that can act in any context. `Ranker` implements it."""

    def scores(self, inputs: Inputs, /) -> np.ndarray:
        """Return the (contexts, actions) scores by which the actions are ranked."""

    def scores_at(self, inputs: Inputs, actions: np.ndarray, /) -> np.ndarray:
        """Return the scores of each context's own (contexts, m) ``actions``."""

    def probs(self, inputs: Inputs, /) -> np.ndarray:
        """Return the (contexts, actions) probabilities with which the actions are taken."""


@dataclass(frozen=True, eq=False)
class Task:
    """A task is one learning problem. It holds no test label and no true value.

    Attributes:
        log: The training rows. Their rewards are rescaled so that a low one is 0 and a high one 1.
        inputs: The log's contexts, as policies read them.
        space: What a network for this task is built from.
        models: The log's logging and reward models, which are fitted on first use.
        source: Where propensities come from, unless a learner asks for another source.
        validate: Scores a policy on data that is neither trained nor tested on. Higher is better.
        holdout: How the validation rows were taken from the same log, if they were.
        split_log: Makes the minibatches, where they are not those of `split_by_context`.
    """

    log: Log
    inputs: Inputs
    space: Space
    models: Models
    source: Source
    validate: Callable[[Policy], float]
    holdout: Holdout | None = None
    split_log: Callable[..., list[Any]] | None = None
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_small(self) -> bool:
        """Whether a (contexts, actions) table is small enough to be kept whole."""
        return self.log.n_contexts * self.log.n_actions <= SMALL_ENTRIES

    def cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once for this task, however many learners ask for it by ``key``."""
        return compute_once(self._cache, key, compute)

    @cached_property
    def fraction(self) -> np.ndarray:
        """Each reward as a fraction of the rewards' range."""
        reward = self.log.reward
        return read_only((reward - reward.min()) / (np.ptp(reward) or 1))

    def sample(self, source: Source | None = None) -> Sample:
        """Return the log as a `Sample` whose target is the uniform policy, where training starts.

        Args:
            source: Where its propensities come from. By default, the task's own source.
        """
        shape = (self.log.n_contexts, self.log.n_actions)
        target = Target.of(np.broadcast_to(1 / shape[1], shape).__getitem__, self.log.space)
        return Sample(self.log, target, self.models, source or self.source)
