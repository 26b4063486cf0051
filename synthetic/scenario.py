"""What every simulated scenario has: its settings, and how they make a log and a target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol

import numpy as np
from annotated_types import Interval
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import AfterValidator

from opebench.core.adaptive import AdaptiveLog
from opebench.core.blocks import Index, Table
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.loggers import PooledLog
from opebench.core.method import Request
from opebench.core.mixture import PooledSample
from opebench.core.policy import Target
from opebench.core.registry import Registry
from opebench.core.sample import Sample, Source
from opebench.core.settings import Positive
from opebench.models.fitted import FittedModels, LoggingFit
from opebench.models.loggers import PooledModels
from opebench.models.logging import UncertaintyForm
from opebench.models.sequential import SequentialModels
from opebench.policies import fixed
from opebench.policies.online import ONLINE, parse_online
from opebench.synthetic.online import OnlineLogging
from opebench.synthetic.world import World
from opebench.targets.simulated import find_target, target_table
from opebench.verdicts.adaptive import adaptive_sample

type Propensities = Annotated[
    Literal["estimated", "logged"],
    "What estimators use, unless they pin a source. Under an online policy, the default is logged.",
]
type Support = Annotated[
    Literal["shared", "per-context"],
    "Whether all contexts lack the same unsupported actions, or each its own.",
]
type Drawing = Callable[[np.ndarray, int, np.random.Generator], tuple[Log, np.ndarray]]
Uncertainty = Annotated[UncertaintyForm, "UIPS's matrix M: one an action, or one."]

FIXED_LOGGING = ("softmax", "eps-greedy")
_FOR_ADAPTIVE_LOGS = ("auto", "ips", "snips", "dm", "aipw", "hadad", "zhan")
_KINDS: dict[type[Log], tuple[type[FittedModels], Callable[..., Sample]]] = {
    AdaptiveLog: (SequentialModels, adaptive_sample),
    PooledLog: (PooledModels, PooledSample),
}
"""The models and the sample of each log that is not a plain one."""


def _logging_request(text: str) -> str:
    if (text := text.lower()) not in FIXED_LOGGING and text.partition(":")[0] not in ONLINE:
        raise ValueError(f"must be one of {', '.join([*FIXED_LOGGING, *ONLINE])}")
    return text


class _Default(str):
    """A setting's default, which can be told from the same text when a user gives it."""


_UNLESS_ONLINE: Any = _Default("estimated")


class HasData(Protocol):
    """What the trials of a scenario share, such as a `World` or a data set."""

    @property
    def data(self) -> str:
        """A digest of the files that it was built from."""


@dataclass(frozen=True, kw_only=True)
class ScenarioSettings[W: HasData](ABC):
    """The base of every scenario. Its fields are the scenario's settings."""

    @abstractmethod
    def world(self, data_dir: Path | None) -> W:
        """Load or generate what all trials share. ``data_dir`` is where data sets lie."""

    def memory(self) -> float:
        """Return about how many bytes a trial takes at its peak, before anything is built."""
        return 0

    def trial_settings(self) -> list[str]:
        """List the settings that `world` does not read. Cells that differ in these share it."""
        return []


class KnownWorld[P](HasData, Protocol):
    """What `run` needs of a world, whose policies are given as ``P``. `World` describes each."""

    @property
    def rows(self) -> int: ...
    @property
    def n_actions(self) -> int: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def is_labelled(self) -> bool: ...
    def value(self, policy: P) -> float: ...


class Drawn[P](Protocol):
    """One trial's log, on which any target of its world can be evaluated."""

    def sample(self, policy: P, source: Source) -> Sample: ...


class Estimation[W: KnownWorld[Any], P](ScenarioSettings[W]):
    """The base of every scenario of `run`, whatever its kind of action.

    A subclass is a dataclass with at least the settings ``n``, ``target``, ``propensities`` and
    ``logging_fit``, as `Simulated` has them.
    """

    default_sweep: ClassVar[Mapping[str, Any]] = {}
    """The values that `run` sweeps for settings that are not given."""

    if TYPE_CHECKING:
        n: int | None
        propensities: Literal["estimated", "logged"]
        logging_fit: LoggingFit

    def default_estimators(self) -> Sequence[str] | None:
        """Name the estimators to run if none are asked for. None means the UIPS poster's."""
        return None

    @abstractmethod
    def draw(self, world: W, seed: int, trial: int) -> Drawn[P]:
        """Draw one trial's log. No model is fitted yet."""

    @abstractmethod
    def target_request(self, **parameters: Any) -> Request:
        """Resolve the setting ``target``, with any further values for its parameters."""

    @abstractmethod
    def target_policy(self, world: W, **parameters: Any) -> P:
        """Return the target, in the form that the world and the drawn log take."""

    def sample(self, world: W, seed: int = 0, trial: int = 0) -> Sample:
        """Return what estimators see in one trial."""
        return self.draw(world, seed, trial).sample(self.target_policy(world), self.propensities)


@dataclass(frozen=True)
class DrawnLog:
    """One trial's log, with the models that all its targets share."""

    models: FittedModels
    ids: np.ndarray
    """The world's indices of the log's contexts."""
    make_sample: Callable[..., Sample] = Sample

    def sample(self, policy: Table, source: Source) -> Sample:
        """Return what estimators see, given a target's probabilities in the world's contexts."""
        target = Target.of(lambda contexts: policy(self.ids[contexts]), self.models.log.space)
        return self.make_sample(self.models.log, target, self.models, source)


@dataclass(frozen=True, kw_only=True)
class Simulated(Estimation[World, Table]):
    """The base of a scenario whose true values are known, which serves `run` and `learn`.

    A subclass defines `world`, and adds its own settings as annotated attributes with defaults.
    The settings here, which every such scenario has, decide what is drawn from that world: the
    size of a log, the logging policy, the target and how models are fitted. A scenario of another
    kind may also override `logging_policy`, `target_policy` or `draw`.
    """

    default_sweep: ClassVar[Mapping[str, Any]] = {"tau": (0.5, 1, 2)}

    n: Annotated[
        int | None, Interval(ge=10, le=10**12), "Rows in a log. Each scenario has a default."
    ] = None
    tau: Annotated[Positive, "The logging policy's temperature. Lower is sharper."] = 1.0
    logging: Annotated[
        str,
        AfterValidator(_logging_request),
        "The logging policy: softmax, eps-greedy or an online policy such as lin-ts:batch=100. "
        "eps-greedy has ε = τ/5, and the logging model is then misspecified. An online policy's "
        "epsilon and width are multiplied by τ.",
    ] = "softmax"
    unsupported: Annotated[
        float, Interval(ge=0, le=0.9), "The share of actions that are never logged."
    ] = 0
    support: Support = "shared"
    target: Annotated[
        Any, "The policy to evaluate: a name with any parameters, or in Python a function."
    ] = "eps-greedy"
    epsilon: Annotated[float, Interval(ge=0, le=1), "How often a greedy target explores."] = 0.05
    propensities: Propensities = _UNLESS_ONLINE
    logging_fit: Annotated[
        LoggingFit, "Fit the logging model on a separate log, across folds, or on the same rows."
    ] = "separate"
    uncertainty: Uncertainty = "per-action"
    logging_model: Annotated[object, "A scikit-learn classifier, or its import path."] = None
    reward_model: Annotated[object, "A scikit-learn model, or its import path."] = None

    def __post_init__(self) -> None:
        if self.online is not None and isinstance(self.propensities, _Default):
            object.__setattr__(self, "propensities", "logged")

    @cached_property
    def online(self) -> Request | None:
        """The logging policy, if it learns. It is kept, as workers do not load the plug-ins."""
        if self.logging.partition(":")[0] not in ONLINE:
            return None
        request = parse_online(self.logging)
        limits = {"epsilon": 1, "width": np.inf}
        given = request.arguments.items()
        scaled = {key: min(self.tau * x, limits[key]) for key, x in given if key in limits}
        return replace(request, params={**request.params, **scaled})

    def default_estimators(self) -> Sequence[str] | None:
        return None if self.online is None else _FOR_ADAPTIVE_LOGS

    def memory(self) -> float:
        return 2e8 + 170 * (self.n or 0)

    def trial_settings(self) -> list[str]:
        return [each.name for each in fields(Simulated)]

    def draw(self, world: World, seed: int, trial: int) -> DrawnLog:
        """Draw one trial's log on the world's test contexts. No model is fitted yet."""
        for_log, for_separate, for_models = np.random.default_rng([seed, trial]).spawn(3)
        draw, n = self.drawing(world), self.n or world.rows
        log, ids = draw(world.test, n, for_log)
        separate_rows = max(1, round(n * len(world.train) / len(world.test)))
        models = self.models(
            log,
            seed=int(for_models.integers(2**31)),
            separate=lambda: draw(world.train, separate_rows, for_separate)[0],
        )
        if type(log) not in _KINDS:
            return DrawnLog(models, ids)
        models_class, make_sample = _KINDS[type(log)]
        settings = {x.name: getattr(models, x.name) for x in fields(FittedModels) if x.init}
        return DrawnLog(models_class(**settings), ids, make_sample)

    def drawing(self, world: World) -> Drawing:
        """Return the function that draws a log, as `World.draw` does for a given policy."""
        if (online := self._online_logging(world)) is not None:
            return online.draw
        return partial(world.draw, self.logging_policy(world))

    def logging_policy(self, world: World) -> Table:
        """Return the function from indices of contexts to the logging policy's probabilities.

        For an online policy, it is the one that a run on the training contexts ends with.
        """
        if (online := self._online_logging(world)) is not None:
            return online.final_policy(self.n or world.rows)
        if (offered := self._supported(world)) is None:
            return self._logging_on(world.logging_scores)

        def probs(contexts: Index) -> np.ndarray:
            is_supported = offered(contexts)
            scores = world.logging_scores(contexts)[is_supported].reshape(len(is_supported), -1)
            own = self._logging_on(scores.__getitem__)(slice(None))
            block = np.zeros(is_supported.shape, own.dtype)
            block[is_supported] = own.ravel()
            return block

        return probs

    def _online_logging(self, world: World) -> OnlineLogging | None:
        if self.online is None:
            return None
        return OnlineLogging(self.online, world, self._supported(world))

    def _supported(self, world: World) -> Table | None:
        """Return the mask of the actions that logging may take in each context, if not all."""
        count = world.n_actions
        if (supported := max(1, round(count * (1 - self.unsupported)))) == count:
            return None
        if self.support == "shared":
            is_supported = np.arange(count) < supported
            return np.broadcast_to(is_supported, (len(world.context), count)).__getitem__
        # Each context's set is one random set, rotated by its own amount. That takes no memory.
        rng = np.random.default_rng(0)
        chosen = np.tile(rng.permutation(count) < supported, 2)
        rotation = rng.integers(count, size=len(world.context))
        return lambda contexts: sliding_window_view(chosen, count)[rotation[contexts]]

    def _logging_on(self, scores: Table) -> Table:
        if self.logging == "eps-greedy":
            return fixed.eps_greedy(scores, min(self.tau / 5, 1))
        return fixed.softmax(scores, self.tau)

    def target_request(self, **parameters: Any) -> Request:
        """Resolve the setting ``target``, with any further values for its parameters."""
        return find_target(self.target, self.epsilon, parameters)

    def target_policy(self, world: World, **parameters: Any) -> Table:
        """Return the function from indices of contexts to the target's probabilities."""
        return target_table(self.target_request(**parameters), world, self.epsilon)

    def models(self, log: Log, seed: int, separate: Callable[[], Log]) -> FittedModels:
        """Return a log's models. ``separate`` draws another log, if the logging model needs one."""
        return FittedModels(
            log,
            seed,
            logging_fit=self.logging_fit,
            separate=separate,
            uncertainty_form=self.uncertainty,
            logging_model=self.logging_model,
            reward_model=self.reward_model,
        )


SCENARIOS: Registry[type[Estimation[Any, Any]]] = Registry("scenario")


def scenario[S: type](name: str) -> Callable[[S], S]:
    """Return a decorator that registers a scenario for `run` and `learn`.

    Args:
        name: What ``--scenario`` calls it. No other scenario may have this name.

    The decorated class extends `Simulated` and defines ``world``. Each annotated attribute becomes
    a setting, whose help is any text in its ``Annotated``, and the docstring describes it in
    ``opebench list``.
    """
    return registrar(SCENARIOS, name, Estimation)


def registrar[S: type](registry: Registry[Any], name: str, base: type) -> Callable[[S], S]:
    """Return the decorator that adds a scenario, as a frozen dataclass if it is not one yet."""
    if not isinstance(name, str):
        raise InputError('give the scenario a name, as in @scenario("nearest")')

    def register(settings: S) -> S:
        if not (isinstance(settings, type) and issubclass(settings, base)):
            usual = Simulated if base is Estimation else base
            raise InputError(f"the scenario {name} must be a class that extends {usual.__name__}")
        if missing := sorted(getattr(settings, "__abstractmethods__", ())):
            raise InputError(f"the scenario {name} must define {' and '.join(missing)}")
        if "__dataclass_fields__" not in vars(settings):
            dataclass(frozen=True, kw_only=True)(settings)
        registry.add({name: settings}, settings.__module__)
        return settings

    return register
