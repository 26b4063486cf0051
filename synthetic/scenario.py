"""What every simulated scenario has: its settings, and how they make a log and a target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from annotated_types import Interval

from opebench.core.blocks import Index, Table
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.registry import Registry
from opebench.core.settings import Positive
from opebench.models.fitted import FittedModels, LoggingFit
from opebench.models.logging import UncertaintyForm
from opebench.policies import fixed
from opebench.synthetic.targets import find_target
from opebench.synthetic.world import World

S = TypeVar("S", bound=type)

Uncertainty = Annotated[UncertaintyForm, "UIPS's matrix M: one an action, or one."]


@dataclass(frozen=True, kw_only=True)
class Simulated(ABC):
    """A scenario's settings. These decide what is drawn from its world; a subclass adds those that
    decide the world itself."""

    n: Annotated[
        int | None, Interval(ge=10, le=10**12), "Rows in a log. Each scenario has a default."
    ] = None
    tau: Annotated[Positive, "The logging policy's temperature. Lower is sharper."] = 1.0
    logging: Annotated[
        Literal["softmax", "eps-greedy"],
        "The logging policy. eps-greedy has ε = τ/5, and the logging model is then misspecified.",
    ] = "softmax"
    unsupported: Annotated[
        float, Interval(ge=0, le=0.9), "The share of actions that are never logged."
    ] = 0
    target: Annotated[str, "The policy to evaluate."] = "eps-greedy"
    epsilon: Annotated[float, Interval(ge=0, le=1), "How often a greedy target explores."] = 0.05
    propensities: Annotated[
        Literal["estimated", "logged"], "What estimators use, unless they pin a source."
    ] = "estimated"
    logging_fit: Annotated[
        LoggingFit, "Fit the logging model on a separate log, across folds, or on the same rows."
    ] = "separate"
    uncertainty: Uncertainty = "per-action"
    logging_model: Annotated[object, "A scikit-learn classifier, or its import path."] = None
    reward_model: Annotated[object, "A scikit-learn model, or its import path."] = None

    def __post_init__(self) -> None:
        find_target(self.target)

    @abstractmethod
    def world(self, data_dir: Path | None) -> World:
        """Load or generate the population."""

    def memory(self) -> float:
        """About the bytes that a trial takes at its peak, known before anything is built."""
        return 2e8 + 170 * (self.n or 0)

    def logging_policy(self, world: World) -> Table:
        supported = max(1, round(world.n_actions * (1 - self.unsupported)))

        def scores(contexts: Index) -> np.ndarray:
            return world.logging_scores(contexts)[:, :supported]

        policy = fixed.softmax(scores, self.tau)
        if self.logging == "eps-greedy":
            policy = fixed.eps_greedy(scores, min(self.tau / 5, 1))
        if supported == world.n_actions:
            return policy
        return lambda contexts: np.pad(policy(contexts), [(0, 0), (0, world.n_actions - supported)])

    def target_policy(self, world: World) -> Table:
        return find_target(self.target)(world, self.epsilon)

    def models(self, log: Log, seed: int, separate: Callable[[], Log]) -> FittedModels:
        """The models of a log. ``separate`` draws another, if the logging model is to need one."""
        return FittedModels(
            log,
            seed,
            logging_fit=self.logging_fit,
            separate=separate,
            uncertainty_form=self.uncertainty,
            logging_model=self.logging_model,
            reward_model=self.reward_model,
        )


SCENARIOS: Registry[type[Simulated]] = Registry("scenario")


def scenario(name: str) -> Callable[[S], S]:
    """Register a class that extends `Simulated`. Its annotated attributes are its own settings."""
    return registrar(SCENARIOS, name, Simulated)


def registrar(registry: Registry[Any], name: str, base: type) -> Callable[[S], S]:
    """The decorator that adds a scenario, as a frozen dataclass if it is not one yet."""
    if not isinstance(name, str):
        raise InputError('give the scenario a name, as in @scenario("nearest")')

    def register(settings: S) -> S:
        if not (isinstance(settings, type) and issubclass(settings, base)):
            raise InputError(f"the scenario {name} must be a class that extends {base.__name__}")
        if missing := sorted(getattr(settings, "__abstractmethods__", ())):
            raise InputError(f"the scenario {name} must define {' and '.join(missing)}")
        if "__dataclass_fields__" not in vars(settings):
            dataclass(frozen=True, kw_only=True)(settings)
        registry.add({name: settings}, settings.__module__)
        return settings

    return register
