"""The target policies of simulated scenarios: their own, from high value to low, and the zoo's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opebench.core.blocks import Index, Table
from opebench.core.registry import Registry
from opebench.policies import fixed
from opebench.policies.learners import trains
from opebench.policies.targets import fit_target, parse_target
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


def find_target(request: str) -> Callable[[World, float], Table]:
    """One of `TARGETS`, or else a policy of the zoo or a learner's."""
    if request in TARGETS:
        return TARGETS[request]
    parse_target(request, tuple(TARGETS))
    return partial(_trained, request)


def target_code(request: str) -> dict[str, Any]:
    """Return by name the function of a target, which may be a plug-in's."""
    if request in TARGETS:
        return {}
    method = parse_target(request).method
    return {method.name: method.function}


def _trained(request: str, world: World, epsilon: float) -> Table:
    """Made once, from a log of its own on the training contexts, whatever the other settings."""
    learner = parse_target(request)
    if request not in world.trained:
        logging = fixed.softmax(world.logging_scores, 1)
        log, _ = world.draw(logging, world.train, world.rows, np.random.default_rng(2**32))
        policy = fit_target(learner, log, seed=0)
        world.trained[request] = policy.ranker, policy.schema.inputs(world.context)
    ranker, inputs = world.trained[request]
    ranker = ranker if not trains(learner) else replace(ranker, epsilon=epsilon)
    return lambda contexts: ranker.probs(inputs[contexts])
