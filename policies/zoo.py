"""The policy zoo: fixed policies, which follow from a log, and networks, which a learner trains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import numpy as np

from opebench.core.registry import Registry, parse_request
from opebench.core.settings import Between, read_settings, settings_of
from opebench.estimators.weights import Fraction, NonNegative
from opebench.models.logistic import Cells, fit_logistic
from opebench.policies.ranker import Linear, Ranker
from opebench.policies.task import Space, Task
lazy from opebench.policies.networks import Perceptron, TwoTower

F = TypeVar("F", bound=Callable[..., Any])

Width = Annotated[int, Between(1, 4096)]


STAND_IN = "a stand-in of ours"
"""The source of a method whose published formula is not available."""


@dataclass(frozen=True)
class Design:
    """A registered policy."""

    build: Callable[..., Any]
    trainable: bool
    graph: bool = False
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    source: str = ""


POLICIES: Registry[Design] = Registry("policy")


def policy(name: str, *, graph: bool = False) -> Callable[[F], F]:
    """Register a function from a `Space` to a torch module, which any learner can train.

    The module takes (contexts, features) floats and (contexts,) user indices, and returns
    (contexts, actions) scores. With ``graph``, a task that has none is refused.
    """
    return _registration(name, trainable=True, graph=graph)


def fixed_policy(
    name: str,
    *,
    graph: bool = False,
    grid: Mapping[str, Sequence[Any]] | None = None,
    source: str = "",
) -> Callable[[F], F]:
    """Register a function from a `Task` to a `Ranker`. It is a target, and a learner too.

    As a learner, it has its parameters chosen from ``grid`` on validation data.
    """
    return _registration(name, trainable=False, graph=graph, grid=grid or {}, source=source)


def _registration(name: str, **facts: Any) -> Callable[[F], F]:
    def register(build: F) -> F:
        POLICIES.add({name: Design(build, **facts)}, build.__module__)
        return build

    return register


@dataclass(frozen=True)
class PolicySpec:
    """A policy as it was asked for: ``mlp`` or ``mlp:hidden=32``."""

    name: str
    design: Design
    params: Mapping[str, Any]

    @classmethod
    def parse(cls, request: str) -> PolicySpec:
        return cls.of(*parse_request(request))

    @classmethod
    def of(cls, name: str, given: Mapping[str, Any]) -> PolicySpec:
        design = POLICIES[name]
        declared = settings_of(design.build, skip=1)
        defaults = {key: each.default for key, each in declared.items() if not each.required}
        return cls(name, design, defaults | read_settings(declared, given, f"parameter of {name}"))

    def __str__(self) -> str:
        given = (f"{key}={value}" for key, value in self.params.items() if value is not None)
        return ":".join([self.name, *given])

    def __call__(self, basis: Task | Space) -> Any:
        return self.design.build(basis, **self.params)


@fixed_policy("uniform")
def uniform(task: Task) -> Ranker:
    """Every action alike."""
    return Ranker(Linear(np.zeros((task.log.n_actions, 1), np.float32)))


@fixed_policy("popularity")
def popularity(task: Task, tau: NonNegative = 1) -> Ranker:
    """In proportion to each action's count of positives: rewards above the log's mean."""
    log = task.log
    counts = np.bincount(log.action[log.reward > log.reward.mean()], minlength=log.n_actions)
    return Ranker(Linear(np.log(counts[:, None] + 1e-6, dtype=np.float32)), tau)


@fixed_policy("eps-greedy")
def eps_greedy(task: Task, epsilon: Fraction = 0.05) -> Ranker:
    """ε-greedy on a logistic reward model."""
    return Ranker(_reward_model(task), epsilon=epsilon)


@fixed_policy("softmax")
def softmax(task: Task, tau: NonNegative = 1) -> Ranker:
    """A softmax of that model's log-odds."""
    return Ranker(_reward_model(task), tau)


def _reward_model(task: Task) -> Linear:
    log = task.log
    cells = Cells.merge(log, task.fraction, np.ones(log.n))
    every = np.ones(len(cells.action), bool)
    return Linear(fit_logistic(task.inputs.features, cells, every, log.n_actions).weights)


@policy("linear")
def linear(space: Space) -> Any:
    """One weight for each feature and action."""
    return Perceptron(space, hidden=0)


@policy("mlp")
def mlp(space: Space, hidden: Width = 64) -> Any:
    """The linear policy, plus a hidden layer of rectifiers."""
    return Perceptron(space, hidden)


@policy("two-tower")
def two_tower(space: Space, dim: Width = 32) -> Any:
    """A user's vector (id, features and history) times an action's (id and features)."""
    return TwoTower(space, dim)
