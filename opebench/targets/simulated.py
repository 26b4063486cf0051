"""The target policies of simulated scenarios: the built-in ones, users' functions and the zoo's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from opebench.core import blocks, checks
from opebench.core.blocks import Index, Table, read_only
from opebench.core.errors import InputError, RowError
from opebench.core.method import Method, Request, split_request
from opebench.core.registry import Registry, module_of
from opebench.core.settings import Fraction, Positive
from opebench.policies import fixed
from opebench.policies.learners import trains
from opebench.targets.learned import fit_target, parse_target
lazy from opebench.synthetic.world import World  # for annotations alone

TARGETS: Registry[Method] = Registry("target")

_TABLES = ("reward", "logging_scores", "model_scores")
_FROM_THE_WORLD = (*_TABLES, "n_actions")
"""A target's function gets these from the world, if it has parameters of these names."""


def target[F: Callable[..., Any]](name: str) -> Callable[[F], F]:
    """Register a target policy for `run`, which ``--set target=NAME`` then evaluates.

    The decorated function takes a (contexts, features) block of contexts, and returns the
    (contexts, actions) probabilities. Some names of further parameters are filled in for it:

    - ``reward``, ``logging_scores`` and ``model_scores`` get the same block of the `World`'s
      arrays of those names, and ``n_actions`` gets the number of actions.
    - ``epsilon`` gets the setting of that name.

    Any other parameter is the target's own. It is given as ``NAME:tau=2``, or swept by
    ``--set target.tau=1,2``.

    Args:
        name: What to call it. Case is ignored.

    Returns:
        A decorator, which leaves the function as it is.
    """
    return TARGETS.register(name, partial(_record, name), '@target("mine")')


def _record(name: str, function: Callable[..., Any]) -> Method:
    method = Method.of("target", name, function)
    own = {key: each for key, each in method.params.items() if key not in _FROM_THE_WORLD}
    return replace(method, params=own, needs=tuple(key for key in method.params if key not in own))


@target("eps-greedy")
def eps_greedy(context: np.ndarray, reward: np.ndarray, epsilon: Fraction) -> np.ndarray:
    """ε-greedy on the true rewards: the target of the UIPS, MIPS and OffCEM papers."""
    return fixed.eps_greedy(reward.__getitem__, epsilon)(slice(None))


@target("reward-softmax")
def reward_softmax(
    context: np.ndarray, reward: np.ndarray, beta: Annotated[float, Interval(ge=-1e6, le=1e6)] = 1.0
) -> np.ndarray:
    """A softmax of the true rewards, at an inverse temperature that may be 0 or negative."""
    return blocks.softmax(beta * reward)


@target("model-greedy")
def model_greedy(context: np.ndarray, model_scores: np.ndarray, epsilon: Fraction) -> np.ndarray:
    """ε-greedy on an imperfect model."""
    return eps_greedy(context, model_scores, epsilon)


@target("model-softmax")
def model_softmax(context: np.ndarray, model_scores: np.ndarray, tau: Positive = 1.0) -> np.ndarray:
    """A softmax of that model's scores."""
    return blocks.softmax(model_scores / tau)


@target("runner-up")
def runner_up(context: np.ndarray, model_scores: np.ndarray, epsilon: Fraction) -> np.ndarray:
    """ε-greedy on that model's second choice."""
    is_first = model_scores == model_scores.max(axis=1, keepdims=True)
    return eps_greedy(context, np.where(is_first, -np.inf, model_scores), epsilon)


@target("uniform")
def uniform(context: np.ndarray, n_actions: int) -> np.ndarray:
    """Every action alike."""
    return np.broadcast_to(1 / n_actions, (len(context), n_actions))


def find_target(given: Any, epsilon: float, parameters: Mapping[str, Any]) -> Request:
    """Resolve a function, one of `TARGETS`, or else a policy of the zoo or a learner's.

    Args:
        given: The value of the setting ``target``.
        epsilon: The value of the setting ``epsilon``.
        parameters: Values for the target's parameters, besides any that its name has.
    """
    if callable(given):
        method, values = _record(getattr(given, "__name__", "target"), given), dict(parameters)
    else:
        text = ":".join([str(given), *(f"{key}={value}" for key, value in parameters.items())])
        name, values = split_request(text)
        if name not in TARGETS:
            return parse_target(text, tuple(TARGETS))
        method = TARGETS[name]
    if "epsilon" in method.params:
        values = {"epsilon": epsilon, **values}
    return Request.of(method.name, method, values)


def target_table(request: Request, world: World, epsilon: float) -> Table:
    """Return the function from indices of a world's contexts to a target's probabilities."""
    if request.method.kind != "target":
        return _trained(request, world, epsilon)
    needs, is_built_in = request.method.needs, module_of(request.method.function) == __name__

    def probs(contexts: Index) -> np.ndarray:
        context = read_only(world.context[contexts])
        given: dict[str, Any] = {
            name: read_only(getattr(world, name)(contexts)) if name in _TABLES else world.n_actions
            for name in needs
        }
        if is_built_in:
            return np.asarray(request(context, **given))
        name, shape = f"the target {request.label}", (len(context), world.n_actions)
        try:
            found = request(context, **given)
        except Exception as error:
            raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error
        try:
            return checks.distribution_table(name, found, shape)(slice(None))
        except RowError as error:
            raise InputError(f"{name} is no policy: in some context, {error.problem}") from None

    return probs


def _trained(learner: Request, world: World, epsilon: float) -> Table:
    """Train a target once, on a log of its own from the training contexts."""
    key = f"{learner.label} {learner.options}"
    if key not in world.trained:
        logging = fixed.softmax(world.logging_scores, 1)
        log, _ = world.draw(logging, world.train, world.rows, np.random.default_rng(2**32))
        policy = fit_target(learner, log, seed=0)
        world.trained[key] = policy.ranker, policy.schema.inputs(world.context)
    ranker, inputs = world.trained[key]
    ranker = replace(ranker, epsilon=epsilon) if trains(learner) else ranker
    return lambda contexts: ranker.probs(inputs[contexts])
