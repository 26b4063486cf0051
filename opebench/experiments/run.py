"""``run``: the error of estimators, on scenarios whose true values are known."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opebench.core.blocks import Table
from opebench.core.errors import InputError
from opebench.core.method import Request
from opebench.core.plugins import load_plugins
from opebench.datasets.downloads import data_folder
from opebench.estimators.apply import parse_estimators
from opebench.estimators.intervals import parse_interval
from opebench.experiments.cells import Cell, build_worlds, expand
from opebench.experiments.config import RunConfig
from opebench.experiments.estimation import estimator_outcome, interval_outcome
from opebench.experiments.isolation import isolated
from opebench.experiments.options import documents
from opebench.experiments.outcomes import MethodId, Outcome
from opebench.experiments.parallel import Pool
from opebench.experiments.run_result import RunResult
from opebench.experiments.runner import method_id, run_scenarios
from opebench.synthetic import LEARNING, SCENARIOS, Simulated, World
from opebench.synthetic.scenario import DrawnLog
from opebench.synthetic.targets import target_code
lazy from opebench.experiments.store import check_folder

DEFAULT_SWEEP = {"tau": [0.5, 1, 2]}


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

    Args:
        estimators: Their names, each with any parameters after colons, as in ``uips:lam=10``. A
            list may also hold obp's estimator objects. By default, those of the UIPS poster.
        scenario: The name of a scenario, or several. The default is ``digits``.
        trials: The number of logs for each cell, which is one combination of settings. The
            default is 20.
        options: The keywords below. Any other is a setting of the scenario, such as ``n=1000``.
            A list of values is a sweep.

    Returns:
        The result, whose ``table`` has a row for each cell and estimator.

    Raises:
        InputError: Some input cannot be used. It is raised before any trial runs.
    """
    positional = {"estimators": estimators, "scenario": scenario, "trials": trials}
    config = RunConfig.from_keywords(positional | options)
    with isolated():
        load_plugins(config.plugins)
        methods = parse_estimators(config.estimators) + list(map(parse_interval, config.intervals))
        cells = expand(find_scenario, [DEFAULT_SWEEP | sweep for sweep in config.sweeps])
        pool = Pool.of(config).for_memory({cell.key(): cell.settings.memory() for cell in cells})
        if config.out is not None:
            check_folder(config.out)
        scenarios = list(_scenarios(build_worlds(cells, data_folder(config.data_dir)), methods))
    return RunResult(run_scenarios(config, scenarios, config.trials, pool))


def find_scenario(name: str) -> type[Simulated]:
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

    cell: Cell[Simulated]
    world: World
    target: Table
    truth: float
    methods: Sequence[Request]

    @property
    def key(self) -> str:
        return self.cell.key()

    @property
    def about(self) -> dict[str, Any]:
        settings, coordinates = self.cell.settings, self.cell.coordinates
        rows = settings.n or self.world.rows
        return {
            "shown": self.cell.shown,
            "settings": coordinates | {"n": rows} if "n" in coordinates else coordinates,
            "rows": rows,
            "actions": self.world.n_actions,
            "truth": self.truth,
            "target": settings.target,
            "logging_fit": settings.logging_fit,
            "contest": self.cell.key(without=["target", "epsilon"]),
        }

    @property
    def draw_key(self) -> str:
        return self.cell.key(without=["target", "epsilon", "propensities"])

    def identity(self) -> dict[str, str]:
        return {"scenario and settings": self.key, "data": self.world.data}

    def code(self) -> dict[str, Any]:
        scenario = {self.cell.scenario: type(self.cell.settings)}
        return scenario | target_code(self.cell.settings.target) | self.cell.models

    def batches(self, methods: Sequence[Request], workers: int) -> list[Sequence[Request]]:
        return [methods]  # they share the fitted models, which take most of the time

    def draw(self, seed: int, trial: int) -> DrawnLog:
        return self.cell.settings.draw(self.world, seed, trial)

    def score(self, drawn: DrawnLog, methods: Sequence[Request]) -> dict[MethodId, Outcome]:
        sample = drawn.sample(self.target, self.cell.settings.propensities)
        return {
            method_id(method): interval_outcome(method, sample)
            if method.method.kind == "interval"
            else estimator_outcome(method, sample)
            for method in methods
        }


def _scenarios(
    worlds: dict[Cell[Simulated], World], methods: Sequence[Request]
) -> Iterator[EstimationScenario]:
    """Refuse methods whose needs a cell does not meet, and find each target's true value once."""
    for cell, world in worlds.items():
        probe = replace(cell.settings, n=10).sample(world)
        for method in methods:
            method.check(probe, cell.scenario, cell.settings.n or world.rows)
    targets: dict[tuple[World, str, float], tuple[Table, float]] = {}
    for cell, world in worlds.items():
        key = world, cell.settings.target, cell.settings.epsilon
        if key not in targets:
            target = cell.settings.target_policy(world)
            targets[key] = target, world.value(target)
        yield EstimationScenario(cell, world, *targets[key], methods)
