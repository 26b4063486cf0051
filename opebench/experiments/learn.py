"""``learn``: train policies on logs, and score them on what the learners never saw."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.method import Request
from opebench.core.plugins import load_plugins
from opebench.core.registry import Registry
from opebench.datasets.downloads import data_folder
from opebench.experiments.cells import SEED, TRIALS, Cell, expand
from opebench.experiments.fingerprint import code_of, fingerprint
from opebench.experiments.isolation import collected_warnings, isolated
from opebench.experiments.learn_log import Logged, OwnLog
from opebench.experiments.learn_result import LearnResult
from opebench.experiments.learn_trial import LearningTrial, Lesson, draw_problem
from opebench.experiments.parallel import Pool
from opebench.experiments.store import Key, Stored, check_folder, open_store
from opebench.policies.devices import DEVICE, choose_device, gpu_workers, require
from opebench.policies.learners import check_learner, parse_learners, trains
from opebench.policies.saved import write_policy
from opebench.policies.training import Training
from opebench.policies.zoo import parse_network
from opebench.synthetic import LEARNING, SCENARIOS, Simulated
from opebench.synthetic.interactive import Interactive
from opebench.synthetic.learning import Drawn

DEFAULT_LEARNERS = "random,popularity,ce,bips-cap,uips,dr,best"
DEFAULT_TRIALS = 5
COLUMNS = ("action", "reward", "propensity", "context", "group", "position")


def learn(
    learners: str | Iterable[str] = DEFAULT_LEARNERS,
    scenario: str | Sequence[str] | None = None,
    trials: int | None = None,
    *,
    log: Log | Mapping[str, Any] | pd.DataFrame | str | Path | None = None,
    reward_range: str | Sequence[float] | None = None,
    min_propensity: float | None = None,
    settings: Mapping[str, Any] | None = None,
    cells: Sequence[Mapping[str, Any]] = (),
    seed: int = SEED.default,
    jobs: int | None = None,
    backend: str | None = None,
    scheduler: str | None = None,
    device: str = DEVICE.default,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    plugins: Iterable[str | Path] = (),
    **more_settings: Any,
) -> LearnResult:
    """Train each learner with the same budget, and score its policy.

    Args:
        learners: Names, each with any parameters after colons: ``uips:lam=10:lr=0.01``.
        scenario: The scenario's name, or several. ``digits`` by default.
        trials: The number of tasks for each cell. 5 by default, and 1 on your own log.
        log: Your own log, in place of a scenario: in any form that `evaluate` takes, with the
            same keywords for its columns, and the same ``reward_range`` and ``min_propensity``.
        settings: Those of the scenario and of training. They may be keywords. A list is a sweep.
        device: ``auto``, ``cpu`` or ``cuda``.
        out: A folder in which to keep the run and the first trial's policies, or to resume from.

    The other arguments are `run`'s.
    """
    arguments = {**locals(), "more_settings": dict(more_settings)}
    with isolated():
        load_plugins(plugins)
        asked, seed = parse_learners(learners), SEED.read(seed)
        pool = Pool.read(jobs, backend, scheduler)
        needs_torch = any(map(trains, asked)) or DEVICE.read(device) == "cuda"
        device = choose_device(device) if needs_torch else "cpu"
        if out is not None:
            check_folder(out)
            require("safetensors", "saving policies")
        if log is None:
            if reward_range is not None or min_propensity is not None:
                raise InputError("a reward range or a minimum propensity needs a log of your own")
            kinds, names = scenario_kinds(), scenario or "digits"
            trials = TRIALS.read(DEFAULT_TRIALS if trials is None else trials)
        elif scenario is not None or TRIALS.read(trials or 1) != 1:
            raise InputError("a log is one trial of its own: leave out the scenario and the trials")
        else:
            kinds, names, trials = _with_training({"log": (Logged,)}), "log", 1
            columns = {key: more_settings.pop(key, None) for key in COLUMNS}
        common = {"scenario": names, **(settings or {}), **more_settings}
        grid = expand(kinds, [{**common, **cell} for cell in cells or [{}]], {})
        for cell in grid:
            _check_settings(cell)
            if isinstance(cell.settings, Simulated):
                pool = pool.for_memory(cell.settings.memory(), f"a trial of {cell.key()}")
        if log is None:
            worlds = _build_worlds(grid, data_folder(data_dir))
        else:
            worlds = dict.fromkeys(grid, OwnLog.read(log, columns, reward_range, min_propensity))
        described = {cell.key(): _describe(cell, worlds[cell], asked, seed) for cell in grid}

    meta = {
        "command": "learn",
        "arguments": arguments,
        "identity": {
            "scenario and settings": sorted(described),
            "seed": seed,
            "data": sorted({world.data for world in worlds.values()}),
        },
        "basis": _basis(grid),
        "cells": described,
    }
    codes = {
        learner.label: fingerprint(
            *code_of(learner),
            "policy" in learner.options
            and parse_network(learner.options["policy"]).method.function,
        )
        for learner in asked
    }
    with open_store(out, meta, codes, trials) as store:
        missing, share = _missing(store.read(), grid, asked, trials, pool.workers), 1.0
        if device == "cuda" and missing and not pool.scheduler:
            workers, share = gpu_workers(min(pool.workers, len(missing)), chosen=jobs is not None)
            pool = replace(pool, workers=workers)
        todo = [
            LearningTrial(cell, worlds[cell], some, seed, k, device, bool(out) and k == 0, share)
            for cell, k, some in missing
        ]

        def keep(lessons: Sequence[Lesson]) -> None:
            for key, outcome, files in lessons:
                if out is not None and files:
                    outcome["folder"] = _folder(key, sorted(described))
                    write_policy(Path(out).expanduser() / outcome["folder"], files)
            store.save((key, outcome) for key, outcome, _ in lessons)

        pool.execute(todo, keep)
        return LearnResult(store.read(), None if out is None else Path(out).expanduser())


def scenario_kinds() -> Registry[Any]:
    """Every scenario that can be learned on, each with the settings of training added."""
    simulated = {name: (SCENARIOS[name], Drawn) for name in SCENARIOS}
    return _with_training(simulated | {name: (LEARNING[name],) for name in LEARNING})


def _with_training(bases: Mapping[str, tuple[type, ...]]) -> Registry[Any]:
    kinds: Registry[Any] = Registry("scenario")
    for name, own in bases.items():
        kind = type(own[0].__name__, (*own, Training), {"__doc__": own[0].__doc__})
        kinds.add({name: dataclass(frozen=True, kw_only=True)(kind)}, __name__)
    return kinds


def _check_settings(cell: Cell) -> None:
    if isinstance(cell.settings, Simulated) and {"target", "epsilon"} & set(cell.named):
        raise InputError(
            "target and epsilon are settings of `opebench run`. Learning has no target"
        )
    if cell.settings.policy is not None:
        parse_network(cell.settings.policy)


def _build_worlds(grid: Sequence[Cell], data_dir: Path | None) -> dict[Cell, Any]:
    """Build each distinct world once."""
    built: dict[str, Any] = {}
    worlds = {}
    for cell in grid:
        later = [Training, Simulated, Drawn] if isinstance(cell.settings, Drawn) else [Training]
        key = cell.key(without=[each.name for kind in later for each in fields(kind)])
        if key not in built:
            built[key] = cell.settings.world(data_dir)
        worlds[cell] = built[key]
    return worlds


def _describe(cell: Cell, world: Any, learners: Sequence[Request], seed: int) -> dict[str, Any]:
    """Say what a cell's task is like, and refuse learners whose needs it does not meet."""
    with collected_warnings():  # the trial will give them again
        problem, _ = draw_problem(cell, world, seed, 0)
    for learner in learners:
        check_learner(
            learner,
            problem.task,
            cell.settings,
            "this log" if cell.scenario == "log" else cell.scenario,
        )
    notes, budget = list(problem.notes), cell.settings.budget
    if cell.settings.is_tuned(problem.task):
        notes.append(
            "Learners keep the settings that were tuned for them on ML-100K, unless tuned=false. "
            f"For any others they chose among at most {budget} configurations."
        )
        budget = None
    return {
        "shown": cell.shown,
        "rows": problem.task.log.n,
        "actions": problem.task.log.n_actions,
        "budget": budget,
        "validation": problem.validation,
        "notes": notes,
    }


def _basis(grid: Sequence[Cell]) -> str:
    requests = {cell.settings.policy for cell in grid}
    networks = [parse_network(each).method.function for each in sorted(filter(None, requests))]
    scenarios = {cell.scenario: type(cell.settings).__bases__[0] for cell in grid}
    return fingerprint(*networks, *(scenarios[name] for name in sorted(scenarios)))


def _missing(
    stored: Stored, grid: Sequence[Cell], learners: Sequence[Request], trials: int, workers: int
) -> list[tuple[Cell, int, list[Request]]]:
    """What is not stored yet. Learners share a trial's models, unless that would idle a worker.

    On a graph they take long and share little, so each is run, and stored, by itself.
    """
    todo = [
        (cell, trial, left)
        for trial in range(trials)
        for cell in grid
        if (left := [x for x in learners if not stored.done(Key(cell.key(), trial, x.label))])
    ]
    ways = -(-workers // max(len(todo), 1))
    return [
        (cell, trial, left[k::count])
        for cell, trial, left in todo
        for count in [len(left) if isinstance(cell.settings, Interactive) else ways]
        for k in range(min(count, len(left)))
    ]


def _folder(key: Key, cells: Sequence[str]) -> str:
    """Where a policy is saved in the run's folder, by a name that any system allows."""
    name = re.sub(r"[^\w=+.-]", "_", key.label)
    if name != key.label.replace(":", "_") or "_" in key.label or name.startswith("."):
        name = f"{name.lstrip('.')[:80]}-{fingerprint(key.label)[:6]}"
    cell = f"cell-{cells.index(key.cell) + 1}/" if len(cells) > 1 else ""
    return f"policies/{cell}{name}"
