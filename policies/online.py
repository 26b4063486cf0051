"""Online policies, which learn from their own rows as they go, and know their propensities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from annotated_types import Ge, Interval
from scipy.special import ndtr

from opebench.core import checks
from opebench.core.blocks import blocks, row_sums
from opebench.core.errors import InputError
from opebench.core.method import Method, Request
from opebench.core.registry import Registry
from opebench.core.settings import Fraction, Setting
from opebench.policies.posteriors import Logistic, Means, Posterior, Ridge

GROWTH = 0.1
"""By default a policy learns whenever its rows have grown by this share."""
MIN_BATCH = 2

REACH = 4.0
"""Thompson sampling's grid covers the highest draw within this many standard deviations."""
_NODES = np.linspace(0, 1, 25)[:, None, None] ** 2

type Width = Annotated[float, Interval(gt=0, le=1e6)]


class Sizes(NamedTuple):
    """The numbers of actions and of features. The first feature is the constant 1."""

    actions: int
    features: int


class OnlinePolicy(Protocol):
    """A policy that learns. Its features are standardised numbers and indicators of categories."""

    def probs(self, features: np.ndarray, offered: np.ndarray | None) -> np.ndarray:
        """Return the (rows, actions) probabilities, or one row of them that serves all rows.

        ``offered`` is a (rows, actions) mask of the actions that it may take, or None for all.
        """

    def update(self, features: np.ndarray, action: np.ndarray, reward: np.ndarray) -> None:
        """Learn from a batch of rows. A higher reward is better."""


ONLINE: Registry[Method] = Registry("policy")
_OPTIONS = {"batch": Setting("batch", Annotated[int, Ge(1)], None)}


def online_policy[F: Callable[..., OnlinePolicy]](
    name: str, *, source: str = ""
) -> Callable[[F], F]:
    """Register an online policy. It can then log any simulated scenario, and be replayed on a log.

    The decorated function takes the `Sizes` and its own parameters, and returns a new
    `OnlinePolicy`. A request may also give ``batch``, the number of rows between its updates.

    Args:
        name: What to call it. Case is ignored.
        source: The paper that the method comes from.
    """
    record = partial(Method.of, "online policy", name, source=source)
    return ONLINE.register(name, record, '@online_policy("mine")')


def parse_online(text: str) -> Request:
    """Resolve a request such as ``lin-ucb`` or ``ts:epsilon=0.05:batch=100``."""
    return Request.parse(text, ONLINE.__getitem__, _OPTIONS)


def batch_sizes(request: Request) -> Iterator[int]:
    """Yield the number of rows before each of a policy's updates, without end."""
    seen = 0
    while True:
        yield (size := request.options.get("batch") or max(MIN_BATCH, int(GROWTH * seen)))
        seen += size


def highest(scores: np.ndarray) -> np.ndarray:
    """Return the probabilities that share each row among its highest scores."""
    is_best = (scores == scores.max(axis=1, keepdims=True)).astype(float)
    return np.asarray(is_best / row_sums(is_best)[:, None])


def chance_of_highest(mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return the chance that each of a row's independent Gaussians is the highest.

    The distribution of the highest is cut into cells, each of which goes to the actions in
    proportion to their hazards in it. Actions are drawn from the result, so it is their exact
    propensity, whatever the grid's own error.
    """
    low, high = ((mean + sign * REACH * spread).max(axis=1, keepdims=True) for sign in (-1, 1))
    below = np.log(ndtr((low + _NODES * (high - low) - mean) / spread))
    hazard = below[1:] - below[:-1]
    total = below.sum(axis=2)
    cells = np.exp(total)
    rates = (cells[1:] - cells[:-1]) / (total[1:] - total[:-1] + 1e-300)
    chance: np.ndarray = np.einsum("gr,gra->ra", rates, hazard)
    return np.asarray(chance / chance.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Bandit:
    """A posterior, and a rule that turns it into probabilities."""

    posterior: Posterior
    epsilon: float
    """The share of rows in which it takes any offered action at random."""
    width: float = 0.0
    """What multiplies the posterior's standard deviation."""
    samples: bool = False
    """Whether it takes the highest draw from the posterior, or else the highest upper bound."""

    def probs(self, features: np.ndarray, offered: np.ndarray | None) -> np.ndarray:
        mean = self.posterior.mean(features)
        if offered is not None:
            mean = np.where(offered, mean, -np.inf)
        if not self.width:
            probs = highest(mean)
        else:
            spread = self.width * self.posterior.spread(features) + 1e-300
            probs = chance_of_highest(mean, spread) if self.samples else highest(mean + spread)
        uniform = 1 / probs.shape[1] if offered is None else highest(offered)
        return np.asarray((1 - self.epsilon) * probs + self.epsilon * uniform)

    def update(self, features: np.ndarray, action: np.ndarray, reward: np.ndarray) -> None:
        self.posterior.update(features, action, reward)


def probs_of(
    policy: OnlinePolicy, features: np.ndarray, offered: np.ndarray | None, sizes: Sizes
) -> np.ndarray:
    """Return a policy's probabilities. Those of a user's policy are checked."""
    probs = policy.probs(features, offered)
    if isinstance(policy, Bandit):
        return probs
    rows = 1 if np.shape(probs)[:1] == (1,) else len(features)
    probs = checks.distributions("an online policy's probs", probs, (rows, sizes.actions))
    if offered is not None and (probs * ~offered).any():
        raise InputError("an online policy's probs must be 0 for the actions that are not offered")
    return probs


def row_blocks(start: int, stop: int, sizes: Sizes) -> Iterator[slice]:
    """Cut a range of rows into slices whose probabilities take little memory to work out."""
    for block in blocks(stop - start, sizes.actions * max(sizes.features, len(_NODES)) // 8):
        yield slice(start + block.start, start + block.stop)


def _register(
    names: tuple[str, str, str], posterior: Callable[[Sizes], Posterior], of: str, papers: list[str]
) -> None:
    """Register the three ways to explore with one kind of posterior."""

    def greedy(sizes: Sizes, epsilon: Fraction = 0.1) -> Bandit:
        return Bandit(posterior(sizes), epsilon)

    def ucb(sizes: Sizes, width: Width = 2, epsilon: Fraction = 0) -> Bandit:
        return Bandit(posterior(sizes), epsilon, width)

    def thompson(sizes: Sizes, width: Width = 1, epsilon: Fraction = 0) -> Bandit:
        return Bandit(posterior(sizes), epsilon, width, samples=True)

    rules: list[tuple[Any, str]] = [
        (greedy, "ε-greedy"),
        (ucb, "The highest upper confidence bound, which is deterministic without ε,"),
        (thompson, "Thompson sampling"),
    ]
    for name, (function, rule), paper in zip(names, rules, papers, strict=True):
        function.__doc__ = f"{rule} on {of}."
        online_policy(name, source=paper)(function)


@online_policy("online-random")
def online_random(sizes: Sizes) -> Bandit:
    """Every action alike, whatever it has seen."""
    return Bandit(Means(sizes.actions), epsilon=1)


_register(
    ("online-greedy", "ucb", "ts"),
    lambda sizes: Means(sizes.actions),
    "each action's mean reward",
    ["Sutton and Barto 1998", "Auer, Cesa-Bianchi and Fischer 2002", "Thompson 1933"],
)
_register(
    ("lin-greedy", "lin-ucb", "lin-ts"),
    lambda sizes: Ridge(*sizes),
    "a ridge regression for each action",
    ["Langford and Zhang 2007", "Li et al. 2010", "Agrawal and Goyal 2013"],
)
_register(
    ("logistic-greedy", "logistic-ucb", "logistic-ts"),
    lambda sizes: Logistic(*sizes),
    "a logistic regression for each action",
    ["Chapelle and Li 2011"] * 3,
)
