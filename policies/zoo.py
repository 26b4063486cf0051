"""The policy zoo: fixed policies, which follow from a log, and networks, which a learner trains."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from opebench.core.errors import InputError
from opebench.core.method import Grid, Method, Request
from opebench.core.registry import Registry
from opebench.core.settings import Fraction, NonNegative
from opebench.models.logistic import MergedRows, fit_logistic
from opebench.policies.ranker import Linear, Ranker
from opebench.policies.task import Space, Task
lazy from opebench.policies.networks import Perceptron, TwoTower

Width = Annotated[int, Interval(ge=1, le=4096)]


STAND_IN = "a stand-in of ours"
"""The source of a method whose published formula is not available."""


POLICIES: Registry[Method] = Registry("policy")


def policy[F: Callable[..., Any]](name: str, *, graph: bool = False) -> Callable[[F], F]:
    """Register a network, which any learner can then train.

    The decorated function takes a `Space` and its own parameters, and returns a torch module. The
    module takes (contexts, features) floats and (contexts,) user indices, and returns
    (contexts, actions) scores.

    Args:
        name: What to call it. Case is ignored.
        graph: Whether it reads ``space.graph``. A task that has none is then refused.
    """
    record = partial(Method.of, "network", name, graph=graph)
    return POLICIES.register(name, record, '@policy("wide")')


def fixed_policy[F: Callable[..., Any]](
    name: str, *, graph: bool = False, grid: Grid | None = None, source: str = ""
) -> Callable[[F], F]:
    """Register a policy that needs no gradient steps. It serves as a target and as a learner.

    The decorated function takes a `Task` and its own parameters, and returns a `Ranker`.

    Args:
        name: What to call it. Case is ignored.
        graph: Whether it reads ``task.space.graph``. A task that has none is then refused.
        grid: For each parameter, the values that a learner chooses from on validation data.
        source: The paper that the method comes from.
    """
    record = partial(Method.of, "fixed policy", name, graph=graph, grid=grid, source=source)
    return POLICIES.register(name, record, '@fixed_policy("mine")')


def parse_network(text: str) -> Request:
    """Resolve a network that is to be trained, such as ``mlp`` or ``mlp:hidden=32``."""
    request = Request.parse(text, POLICIES.__getitem__)
    if request.method.kind != "network":
        raise InputError(f"the policy {request.method.name} is fixed, so no learner can train it")
    return request


@fixed_policy("uniform")
def uniform(task: Task) -> Ranker:
    """Every action alike."""
    return Ranker(Linear(np.zeros((task.log.n_actions, 1), np.float32)))


@fixed_policy("popularity")
def popularity(task: Task, tau: NonNegative = 1) -> Ranker:
    """In proportion to each action's count of positives: rewards above the log's mean."""
    log = task.log
    positives = (log.reward > log.mean(log.reward)) * (1 if log.weight is None else log.weight)
    counts = np.bincount(log.action, positives, log.n_actions)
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
    cells = MergedRows.merge(log, task.fraction, np.ones(log.n))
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
