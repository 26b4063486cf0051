"""The fixed target policies of simulated scenarios, from high value to low."""

from collections.abc import Callable

import numpy as np

from opebench.core.blocks import Index, Table
from opebench.core.registry import Registry
from opebench.policies import fixed
from opebench.synthetic.world import World


def eps_greedy(world: World, epsilon: float) -> Table:
    """ε-greedy on the true rewards: the UIPS poster's target."""
    return fixed.eps_greedy(world.reward, epsilon)


def model_greedy(world: World, epsilon: float) -> Table:
    """ε-greedy on an imperfect model."""
    return fixed.eps_greedy(world.model_scores, epsilon)


def model_softmax(world: World, epsilon: float) -> Table:
    """A softmax of that model's scores."""
    return fixed.softmax(world.model_scores, 1)


def runner_up(world: World, epsilon: float) -> Table:
    """ε-greedy on that model's second choice."""

    def scores(contexts: Index) -> np.ndarray:
        block = world.model_scores(contexts)
        return np.where(block == block.max(axis=1, keepdims=True), -np.inf, block)

    return fixed.eps_greedy(scores, epsilon)


def uniform(world: World, epsilon: float) -> Table:
    """Every action alike."""
    return fixed.uniform(len(world.context), world.n_actions)


TARGETS: Registry[Callable[[World, float], Table]] = Registry("target")
TARGETS.add(
    {
        target.__name__.replace("_", "-"): target
        for target in (eps_greedy, model_greedy, model_softmax, runner_up, uniform)
    },
    __name__,
)
