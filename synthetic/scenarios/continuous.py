"""The ``continuous`` scenario, whose action is a number from 0 to 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Interval
from scipy.special import betaln, expit, ndtr, ndtri, xlog1py, xlogy

from opebench.core import checks
from opebench.core.blocks import read_only
from opebench.core.continuous import ContinuousLog, Point
from opebench.core.errors import InputError, unknown
from opebench.core.method import Method, Request, split_request
from opebench.core.policy import Target
from opebench.core.sample import Source
from opebench.core.settings import Positive
from opebench.estimators.continuous.sample import ContinuousSample
from opebench.models.continuous import ContinuousModels
from opebench.synthetic.scenario import Estimation, Propensities, scenario
from opebench.targets.continuous import always_number

ROWS = 5000

type Reward = Literal["dose", "price", "kink", "jump", "waves", "clicks"]
type Logging = Literal["normal", "uniform", "heteroscedastic", "skewed", "bimodal"]


@dataclass(frozen=True, eq=False)
class ContinuousWorld:
    """A finite population of contexts, in which the reward of every number is known."""

    context: np.ndarray
    reward: Reward
    best: np.ndarray
    """Each context's own number, such as its best dose or the price that it would just pay."""
    base: np.ndarray
    """What each context earns whatever the action."""
    logged: np.ndarray
    """The centre of the logging policy."""
    guessed: np.ndarray
    """An imperfect model's guess at ``best``."""

    rows: int = ROWS
    n_actions: int = 0
    data: str = ""
    notes: Sequence[str] = ()
    is_labelled: bool = False

    def expected(self, ids: np.ndarray | slice, action: np.ndarray) -> np.ndarray:
        """Return the expected reward of one action in each of some contexts."""
        gap, base = action - self.best[ids], self.base[ids]
        match self.reward:
            case "dose":
                mean = base + np.exp(-((gap / 0.25) ** 2))
            case "price":
                mean = action * expit(1 + 2 * base - 8 * gap)
            case "kink":
                mean = base + 1 - 2.5 * np.abs(gap)
            case "jump":
                mean = base + (gap > -0.05) - action
            case "waves":
                mean = base * (1 + 2 * action) + np.cos(14 * gap) / 2
            case "clicks":
                mean = expit(-2.5 + 2 * base - (gap / 0.25) ** 2)
        return np.asarray(mean)

    def value(self, policy: np.ndarray) -> float:
        """Return the exact value of the policy that takes one given number in each context."""
        return float(self.expected(slice(None), policy).mean())


@dataclass(frozen=True)
class DrawnNumbers:
    """One trial's log, with the models that all its targets share."""

    models: ContinuousModels
    ids: np.ndarray

    def sample(self, policy: np.ndarray, source: Source) -> ContinuousSample:
        target = Target(Point(policy[self.ids]))
        return ContinuousSample(self.models.log, target, self.models, source)


@scenario("continuous")
@dataclass(frozen=True, kw_only=True)
class Continuous(Estimation[ContinuousWorld, np.ndarray]):
    """A number from 0 to 1 as the action, such as a price or a dose, with Gaussian contexts.

    Each context has a best number, which is not linear in it. The logging policy and the target's
    model follow scores that are correlated with that number's, by 0.5 and 0.8.
    """

    n: Annotated[int | None, Interval(ge=10, le=10**9), "Rows in a log, 5,000 if unset."] = None
    reward: Annotated[
        Reward,
        "A smooth peak, a price times a 0/1 sale, a sharp peak, a step, waves, or rare 0/1 clicks.",
    ] = "dose"
    logging: Annotated[
        Logging, "The logging policy's distribution, which is cut off at 0 and 1."
    ] = "normal"
    tau: Annotated[Positive, "The logging policy's spread. Lower is sharper."] = 1.0
    target: Annotated[
        Any, "model, best, always:NUMBER, or in Python a function from contexts to numbers."
    ] = "model"
    noise: Annotated[float, Interval(ge=0, le=1e6), "The spread of Gaussian rewards."] = 0.5
    features: Annotated[int, Interval(ge=1, le=1000), "The context's dimensions."] = 5
    contexts: Annotated[int, Interval(ge=10, le=10**9), "The size of the population."] = 100_000
    problem: Annotated[int, Ge(0), "Seeds the population, which --seed leaves alone."] = 0
    propensities: Propensities = "logged"
    logging_fit: Annotated[Literal["cross"], "The density is always fitted across folds."] = "cross"
    logging_model: Annotated[object, "A scikit-learn classifier, or its import path."] = None
    reward_model: Annotated[object, "A scikit-learn model, or its import path."] = None

    def default_estimators(self) -> Sequence[str]:
        return ["auto", "kernel-ips", "kernel-snips", "kernel-dr", "dm", "sn-uips"]

    def memory(self) -> float:
        return (
            3e8 + (600 + 30 * self.features) * (self.n or ROWS) + 8 * self.contexts * self.features
        )

    def trial_settings(self) -> list[str]:
        models = ["propensities", "logging_fit", "logging_model", "reward_model"]
        return ["n", "logging", "tau", "target", "noise", *models]

    def world(self, data_dir: Path | None) -> ContinuousWorld:
        rng = np.random.default_rng(self.problem)
        directions = rng.normal(size=(self.features, 5))
        context = rng.standard_normal((self.contexts, self.features), np.float32)
        own, bend, base, *errors = (context @ (directions / np.linalg.norm(directions, axis=0))).T
        logged, guessed = (
            0.2 + 0.6 * ndtr(correlation * own + (1 - correlation**2) ** 0.5 * error)
            for correlation, error in zip((0.5, 0.8), errors, strict=True)
        )
        best = 0.2 + 0.6 * ndtr(own + 0.5 * np.sin(2 * bend))
        return ContinuousWorld(
            context, self.reward, best, base / 4 + own * bend / 8, logged, guessed
        )

    def draw(self, world: ContinuousWorld, seed: int, trial: int) -> DrawnNumbers:
        rng = np.random.default_rng([seed, trial])
        ids = rng.integers(len(world.context), size=self.n or world.rows)
        action, density = self._log_actions(world, ids, rng)
        mean = world.expected(ids, action)
        if self.reward in ("price", "clicks"):
            size = action if self.reward == "price" else 1
            reward = size * (rng.random(len(ids)) * size < mean)
        else:
            reward = rng.normal(mean, self.noise)
        log = ContinuousLog(
            action=action, reward=reward, context=world.context[ids], propensity=density
        )
        own = self.reward_model, self.logging_model
        models = ContinuousModels.for_own_log(
            log, self.propensities, int(rng.integers(2**31)), *own
        )
        assert isinstance(models, ContinuousModels)
        return DrawnNumbers(models, ids)

    def _log_actions(
        self, world: ContinuousWorld, ids: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw an action for each of some contexts, and return it with its density."""
        centre, spread = world.logged[ids], 0.25 * self.tau
        if self.logging == "uniform":
            return rng.random(len(ids)), np.ones(len(ids))
        if self.logging == "skewed":  # a beta distribution, whose mode is half the centre
            first, second = (1 + 2.5 / self.tau**2 * x for x in (centre / 2, 1 - centre / 2))
            action = rng.beta(first, second)
            density = xlogy(first - 1, action) + xlog1py(second - 1, -action)
            return action, np.exp(density - betaln(first, second))
        means, spreads = centre[None], np.full(len(ids), spread)
        if self.logging == "heteroscedastic":
            spreads *= 2 ** np.tanh(4 * world.base[ids])
        if self.logging == "bimodal":
            means, spreads = centre + np.array([[-0.22], [0.22]]), 0.56 * spreads
        low, high = ndtr(-means / spreads), ndtr((1 - means) / spreads)
        mode = rng.integers(len(means), size=len(ids)), np.arange(len(ids))
        action = means[mode] + spreads * ndtri(rng.uniform(low[mode], high[mode]))
        normal = np.exp(-(((action - means) / spreads) ** 2) / 2) / spreads / (2 * np.pi) ** 0.5
        return action, (normal / (high - low)).mean(axis=0)

    def target_request(self, **parameters: Any) -> Request:
        if callable(given := self.target):
            name = getattr(given, "__name__", "target")
            return Request.of(name, Method.of("target", name, given), parameters)
        if (number := always_number(given)) is not None:
            if not 0 <= number <= 1:
                raise InputError(f"the target {given} is outside the logged range, from 0 to 1")
            request = Request.of("always", Method.of("target", "always", _always), parameters)
            return Request(given, request.method, {"number": number, **request.params})
        name, values = split_request(str(given))
        if name not in _TARGETS:
            raise unknown("target", name, [*_TARGETS, "always:NUMBER"])
        return Request.of(name, Method.of("target", name, _TARGETS[name]), values | parameters)

    def target_policy(self, world: ContinuousWorld, **parameters: Any) -> np.ndarray:
        """Return the target's number in each of the world's contexts."""
        request = self.target_request(**parameters)
        if not callable(self.target):
            return np.asarray(request(world)).clip(0, 1)
        name = f"the target {request.label}"
        action = checks.numbers(name, request(read_only(world.context)), len(world.context))
        if action.min() < 0 or action.max() > 1:
            raise InputError(f"{name} takes numbers outside the logged range, from 0 to 1")
        return action


type Shift = Annotated[float, Interval(ge=-1, le=1)]


def _model(world: ContinuousWorld, shift: Shift = 0) -> np.ndarray:
    return np.asarray(world.guessed + shift)


def _best(world: ContinuousWorld, shift: Shift = 0) -> np.ndarray:
    return np.asarray(world.best + shift)


def _always(world: ContinuousWorld, number: float = 0.5) -> np.ndarray:
    return np.full(len(world.context), number)


_TARGETS: dict[str, Callable[..., np.ndarray]] = {"model": _model, "best": _best}
