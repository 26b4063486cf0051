"""``learn``: train policies on logs, and score them on what the learners never saw."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from opebench.core.errors import InputError, unknown
from opebench.core.method import with_parameters
from opebench.core.plugins import load_plugins
from opebench.datasets.downloads import data_folder
from opebench.experiments.cells import Cell, build_worlds, expand
from opebench.experiments.config import LearnConfig
from opebench.experiments.isolation import isolated
from opebench.experiments.learn_graph import GraphLog, LoggedOnGraph
from opebench.experiments.learn_log import Logged, OwnLog
from opebench.experiments.learn_result import LearnResult
from opebench.experiments.learn_scenario import LearningScenario
from opebench.experiments.options import documents
from opebench.experiments.parallel import Pool
from opebench.experiments.runner import run_scenarios
from opebench.experiments.store import check_folder
from opebench.policies.devices import choose_device, gpu_workers, require
from opebench.policies.learners import parse_learner, parse_learners, trains
from opebench.policies.training import Training
from opebench.policies.zoo import parse_network
from opebench.synthetic import LEARNING, SCENARIOS, Simulated
from opebench.synthetic.learning import SimulatedLearning
from opebench.synthetic.list_learning import ListLearning
from opebench.synthetic.scenario import Estimation
from opebench.synthetic.scenarios.slates import SimulatedLists

_NOT_FOR_RANKERS = {"target_order", "logging_fit", "uncertainty", "logging_model", "reward_model"}


@documents(LearnConfig)
def learn(
    learners: str | Iterable[str] | None = None,
    scenario: str | Sequence[str] | None = None,
    trials: int | None = None,
    **options: Any,
) -> LearnResult:
    """Train each learner with the same budget, and score its policy on what it never saw.

        learn("dr,best", log="log.csv", action="offer", reward="paid").policy("best")

    Args:
        learners: Their names, each with any parameters after colons, as in ``uips:lam=10``.
        scenario: The name of a scenario, or several. The default is ``digits``.
        trials: The number of logs for each cell, which is one combination of settings. The
            default is 5.
        log: Your own log, in place of a scenario and its trials. It may have any form that
            `evaluate` takes, with the same keywords for its columns.
        options: The keywords below. Any other is a setting of the scenario or of training, such
            as ``budget=4``. A list of values is a sweep.

    Returns:
        The result, whose ``table`` has a row for each cell, learner and metric, and whose
        ``policy`` returns what a learner trained in the first trial.

    Raises:
        InputError: Some input cannot be used. It is raised before any training.
    """
    positional = {"learners": learners, "scenario": scenario, "trials": trials}
    config = LearnConfig.from_keywords(positional | options)
    with isolated():
        load_plugins(config.plugins)
        methods = parse_learners(config.learners)
        needs_torch = any(map(trains, methods)) or config.device == "cuda"
        device: str = config.device if needs_torch else "cpu"
        if needs_torch and config.scheduler is None:
            require("torch", "training a policy")
            device = device if device == "auto" else choose_device(device)
        if config.out is not None:
            check_folder(config.out)
            require("safetensors", "saving policies")
        if config.log is None:
            cells, trials = expand(with_training, config.sweeps), config.trials
        else:
            kind = Logged if config.graph is None else LoggedOnGraph
            sweeps = [sweep | {"scenario": "log"} for sweep in config.sweeps]
            cells, trials = expand(lambda _: _combined(kind), sweeps), 1
        for cell in cells:
            _check_settings(cell)
        pool = Pool.of(config).for_memory({cell.key(): cell.settings.memory() for cell in cells})
        if config.log is None:
            worlds = build_worlds(cells, data_folder(config.data_dir))
        else:
            worlds = dict.fromkeys(
                cells, (OwnLog if config.graph is None else GraphLog).read(config)
            )
        gpu_share, wanted = 1.0, min(pool.workers, len(cells) * trials * len(methods))
        if device == "auto" and not pool.scheduler:  # a cluster's workers choose their own
            device = _found_device(replace(pool, workers=wanted))
        if device == "cuda" and not pool.scheduler:
            workers, gpu_share = gpu_workers(wanted, chosen=config.jobs is not None)
            pool = replace(pool, workers=workers)
        keys = sorted(cell.key() for cell in cells)
        scenarios = [
            LearningScenario(
                cell,
                world,
                with_parameters(methods, cell.parameters, parse_learner),
                device,
                gpu_share,
                f"policies/cell-{keys.index(cell.key()) + 1}" if len(cells) > 1 else "policies",
                must_save=config.out is not None,
                about={"file": Path(config.log).name} if isinstance(config.log, str | Path) else {},
            ).checked(config.seed)
            for cell, world in worlds.items()
        ]
    stored = run_scenarios(config, scenarios, trials, pool)
    return LearnResult(stored, config.out and config.out.expanduser())


def _found_device(pool: Pool) -> str:
    """Look for a GPU in the workers. They import torch anyway, and this process need not."""
    found: list[str] = []
    asked = Pool(workers=1) if pool.dask or "torch" in sys.modules else pool
    asked.execute([partial(choose_device, "auto")] * asked.workers, found.append, "Starting")
    return found[0]


def with_training(name: str) -> type[Any]:
    """Return the class of a scenario of ``learn``, which has the settings of training too."""
    if name in SCENARIOS:
        if issubclass(kind := SCENARIOS[name], SimulatedLists):
            return _combined(kind, ListLearning)
        if not issubclass(kind, Simulated):
            raise InputError(f"{name} serves only estimators. Use: opebench run --scenario {name}")
        return _combined(kind, SimulatedLearning)
    if name in LEARNING:
        return _combined(LEARNING[name])
    raise unknown("scenario", name, [*SCENARIOS, *LEARNING])


@cache
def _combined(*bases: type[Any]) -> type[Any]:
    def trial_settings(self: Any) -> list[str]:
        own = [name for base in bases for name in base.trial_settings(self)]
        return [*own, *(each.name for each in fields(Training))]

    members = {"__doc__": bases[0].__doc__, "trial_settings": trial_settings}
    return dataclass(frozen=True, kw_only=True)(
        type(bases[0].__name__, (*bases, Training), members)
    )


def _check_settings(cell: Cell[Any]) -> None:
    if isinstance(cell.settings, Estimation) and {"target", "epsilon"} & set(cell.named):
        raise InputError(
            "target and epsilon are settings of `opebench run`. Learning has no target"
        )
    if isinstance(cell.settings, SimulatedLists) and (unused := _NOT_FOR_RANKERS & {*cell.named}):
        raise InputError(f"{min(unused)} is a setting of `opebench run`, which rankers do not use")
    if cell.settings.policy is not None:
        parse_network(cell.settings.policy)
