"""``run``: the error of estimators, on scenarios whose true values are known."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opebench.core.errors import InputError
from opebench.core.method import Request, parse_requests, split_request, with_parameters
from opebench.core.plugins import load_plugins
from opebench.datasets.downloads import data_folder
from opebench.estimators.apply import check_methods, parse_estimator, parse_estimators
from opebench.estimators.intervals import parse_interval
from opebench.experiments.cells import Cell, build_worlds, expand
from opebench.experiments.config import RunConfig
from opebench.experiments.estimation import outcomes_of
from opebench.experiments.isolation import isolated
from opebench.experiments.options import documents
from opebench.experiments.outcomes import MethodId, Outcome
from opebench.experiments.parallel import Pool
from opebench.experiments.run_result import RunResult
from opebench.experiments.runner import run_scenarios
from opebench.synthetic import LEARNING, SCENARIOS
from opebench.synthetic.scenario import Drawn, Estimation, KnownWorld
lazy from opebench.experiments.run_log import run_log
lazy from opebench.experiments.store import check_folder

type RunCell = Cell[Estimation[Any, Any]]

_OF_THE_TARGET = ("target", "epsilon")
"""How the names of the settings that decide the target begin."""


@documents(RunConfig)
def run(
    estimators: str | Iterable[Any] | None = None,
    scenario: str | Sequence[str] | None = None,
    trials: int | None = None,
    **options: Any,
) -> RunResult:
    """Measure each estimator's error over repeated logs, where the true value is known.

    Every estimator sees the same logs. The numbers depend on the settings and the seed alone.

        run(["uips", "bips"], "digits", trials=50, tau=[0.5, 1]).table

    Given a ``log`` and a target, as `evaluate` takes them, it ranks the estimators on simulations
    of that log. The default estimators and number of trials then suit the log.

        run(log="log.csv", action="arm", reward="click", target_action="new").table

    Args:
        estimators: Their names, each with any parameters after colons, as in ``uips:lam=10``. A
            list may also hold obp's estimator objects. By default, those of the UIPS poster.
        scenario: The name of a scenario, or several. The default is ``digits``.
        trials: The number of logs for each cell, which is one combination of settings. The
            default is 20.
        options: The keywords below. Any other is a setting of the scenario, such as ``n=1000``.
            A list of values is a sweep. A parameter of an estimator or of the target is a setting
            too, as in ``settings={"dros.lam": [1, 10], "target.tau": [1, 2]}``.

    Returns:
        The result, whose ``table`` has a row for each cell and estimator.

    Raises:
        InputError: Some input cannot be used. It is raised before any trial runs.
    """
    positional = {"estimators": estimators, "scenario": scenario, "trials": trials}
    config = RunConfig.from_keywords(positional | options)
    if config.log is not None:
        return run_log(config)
    with isolated():
        load_plugins(config.plugins)
        cells = expand(find_scenario, config.sweeps, lambda kind: kind.default_sweep)
        methods = {cell: _methods(cell, config) for cell in cells}
        for cell in cells:  # a mistyped name is refused before any data is read
            cell.settings.target_request(**cell.parameters_of(target=True))
        pool = Pool.of(config).for_memory({cell.key(): cell.settings.memory() for cell in cells})
        if config.out is not None:
            check_folder(config.out)
        scenarios = list(_scenarios(build_worlds(cells, data_folder(config.data_dir)), methods))
    return RunResult(run_scenarios(config, scenarios, config.trials, pool))


def find_scenario(name: str) -> type[Estimation[Any, Any]]:
    """Return the class of a scenario of ``run``."""
    if name in LEARNING:
        raise InputError(
            f"{name} is a scenario for learning, where no target's true value is known. "
            f"Use: opebench learn --scenario {name}"
        )
    return SCENARIOS[name]


@dataclass(frozen=True, eq=False)
class EstimationScenario:
    """A cell of ``run``: each trial draws a log from the world, and applies the estimators."""

    cell: RunCell
    world: KnownWorld[Any]
    target: Any
    truth: float
    methods: Sequence[Request]

    @property
    def key(self) -> str:
        return self.cell.key()

    @property
    def about(self) -> dict[str, Any]:
        settings, coordinates = self.cell.settings, self.cell.coordinates
        rows, names = settings.n or self.world.rows, self.cell.values
        return {
            "shown": self.cell.shown,
            "settings": coordinates | {"n": rows} if "n" in coordinates else coordinates,
            "rows": rows,
            "actions": self.world.n_actions,
            "truth": self.truth,
            "target": self.cell.values["target"],
            "target_shows_rewards": "reward" in self._target.method.needs
            and self.world.is_labelled,
            "propensities": settings.propensities,
            "notes": list(self.world.notes),
            "logging_fit": settings.logging_fit,
            "contest": self.cell.key(without=[x for x in names if x.startswith(_OF_THE_TARGET)]),
        }

    @property
    def _target(self) -> Request:
        return self.cell.settings.target_request(**self.cell.parameters_of(target=True))

    @property
    def draw_key(self) -> str:
        return self.cell.key(without=[*_OF_THE_TARGET, "propensities", *self.cell.parameters])

    def identity(self) -> dict[str, str]:
        return {"scenario and settings": self.key, "data": self.world.data}

    def code(self) -> dict[str, Any]:
        target = {self.cell.values["target"].partition(":")[0]: self._target.method.function}
        online = getattr(self.cell.settings, "online", None)
        logger = {} if online is None else {online.method.name: online.method.function}
        return {
            self.cell.scenario: type(self.cell.settings),
            **target,
            **logger,
            **self.cell.models,
        }

    def batches(self, methods: Sequence[Request], workers: int) -> list[Sequence[Request]]:
        return [methods]  # they share the fitted models, which take most of the time

    def draw(self, seed: int, trial: int) -> Drawn[Any]:
        return self.cell.settings.draw(self.world, seed, trial)

    def score(self, drawn: Drawn[Any], methods: Sequence[Request]) -> dict[MethodId, Outcome]:
        sample = drawn.sample(self.target, self.cell.settings.propensities)
        return outcomes_of(methods, sample)


def _methods(cell: RunCell, config: RunConfig) -> list[Request]:
    """Resolve the estimators and intervals, with any parameters that a cell sets for them."""
    is_named = "estimators" in config.model_fields_set
    own = None if is_named else cell.settings.default_estimators()
    methods = parse_estimators(own or config.estimators)
    if config.intervals:
        methods += parse_requests(config.intervals, parse_interval, "interval")
    estimators = {split_request(x.label)[0] for x in methods if x.method.kind == "estimator"}

    def parse(text: str) -> Request:
        return (parse_estimator if split_request(text)[0] in estimators else parse_interval)(text)

    return with_parameters(methods, cell.parameters_of(target=False), parse)


def _scenarios(
    worlds: dict[RunCell, KnownWorld[Any]], methods: dict[RunCell, list[Request]]
) -> Iterator[EstimationScenario]:
    """Refuse methods whose needs a cell does not meet, and find each target's true value once."""
    tables = {}
    for cell, world in worlds.items():
        settings = cell.settings
        tables[cell] = settings.target_policy(world, **cell.parameters_of(target=True))
        small = replace(settings, n=10)  # type: ignore[call-arg]  # each subclass declares n
        probe = small.draw(world, 0, 0).sample(tables[cell], settings.propensities)
        check_methods(methods[cell], probe, cell.scenario, settings.n or world.rows)
    truths: dict[tuple[KnownWorld[Any], str], float] = {}
    for cell, world in worlds.items():
        target = {name: x for name, x in cell.values.items() if name.startswith(_OF_THE_TARGET)}
        if (key := (world, repr(target))) not in truths:
            truths[key] = world.value(tables[cell])
        yield EstimationScenario(cell, world, tables[cell], truths[key], methods[cell])
