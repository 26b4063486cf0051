"""``run``: the error of estimators, on scenarios whose true values are known."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from opebench.core.blocks import Table
from opebench.core.method import Request
from opebench.core.plugins import load_plugins
from opebench.datasets.downloads import data_folder
from opebench.estimators.apply import parse_estimators
from opebench.estimators.intervals import parse_interval
from opebench.experiments.cells import SEED, TRIALS, Cell, expand
from opebench.experiments.fingerprint import code_of, fingerprint
from opebench.experiments.isolation import isolated
from opebench.experiments.parallel import Pool
from opebench.experiments.run_result import RunResult
from opebench.experiments.store import Key, Stored, check_folder, open_store
from opebench.experiments.trial import Question, Trial, draw_sample
from opebench.synthetic import SCENARIOS, Simulated, World
from opebench.synthetic.targets import target_code

DEFAULT_ESTIMATORS = "ips,bips,minvar,stablevar,shrinkage,snips,uips,uips-constant,uips-shuffled"
DEFAULT_SWEEP = {"tau": [0.5, 1, 2]}


_AFTER_THE_LOG = ("target", "epsilon", "propensities")
"""Cells that differ only in these share each trial's log and models."""


def run(
    estimators: str | Iterable[Any] = DEFAULT_ESTIMATORS,
    scenario: str | Sequence[str] = "digits",
    trials: int = TRIALS.default,
    *,
    settings: Mapping[str, Any] | None = None,
    cells: Sequence[Mapping[str, Any]] = (),
    intervals: str | Iterable[str] = (),
    seed: int = SEED.default,
    jobs: int | None = None,
    backend: str | None = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    plugins: Iterable[str | Path] = (),
    **more_settings: Any,
) -> RunResult:
    """Measure each estimator's error over repeated logs.

    Args:
        estimators: Names, each with any parameters after colons: ``uips:lam=10``.
        scenario: The scenario's name, or several.
        trials: The number of logs for each cell.
        settings: The scenario's settings, which may also be keywords. A list is a sweep.
        cells: A suite: several sweeps, each of which may override the scenario and the settings.
        intervals: Interval methods whose coverage and width to measure as well.
        seed: With the settings, it decides every number.
        jobs: The number of worker processes. By default, one a core.
        backend: "joblib", the default, or "dask".
        scheduler: The address of a Dask scheduler. Without it, Dask starts a local cluster.
        out: A folder in which to keep the run, or from which to resume it.
        data_dir: Where data sets lie. By default ``OPEBENCH_DATA``, or else they are downloaded.
        plugins: Python files that register methods.
    """
    arguments = dict(locals())
    with isolated():
        load_plugins(plugins)
        methods = parse_estimators(estimators)
        listed = intervals.split(",") if isinstance(intervals, str) else intervals
        measured = methods + [replace(x, label=f":{x.label}") for x in map(parse_interval, listed)]
        trials, seed = TRIALS.read(trials), SEED.read(seed)
        pool = Pool.read(jobs, backend, scheduler)
        common = {"scenario": scenario, **(settings or {}), **more_settings}
        grid = expand(SCENARIOS, [{**common, **cell} for cell in cells or [{}]], DEFAULT_SWEEP)
        if out is not None:
            check_folder(out)
        for cell in grid:
            pool = pool.for_memory(cell.settings.memory(), f"a trial of {cell.key()}")
        worlds = _build_worlds(grid, methods, data_folder(data_dir))

    meta = {
        "command": "run",
        "arguments": arguments,
        "identity": {
            "scenario and settings": sorted(cell.key() for cell in grid),
            "seed": seed,
            "data": sorted({world.data for world in worlds.values()}),
        },
        "cells": {cell.key(): _describe(cell, worlds[cell]) for cell in grid},
    }
    scenarios = [SCENARIOS[name] for name in sorted({cell.scenario for cell in grid})]
    targets = [c for name in sorted({x.settings.target for x in grid}) for c in target_code(name)]
    meta["basis"] = fingerprint(*scenarios, *targets)
    codes = {method.label: fingerprint(*code_of(method)) for method in measured}
    with open_store(out, meta, codes, trials) as store:
        pool.execute(_missing(store.read(), worlds, measured, trials, seed), store.save)
        return RunResult(store.read())


def _build_worlds(
    grid: Sequence[Cell], methods: Sequence[Request], data_dir: Path | None
) -> dict[Cell, World]:
    """Build each distinct world once, and refuse estimators whose needs its logs do not meet."""
    built: dict[str, World] = {}
    worlds = {}
    for cell in grid:
        key = cell.key(without=[each.name for each in fields(Simulated)])
        if key not in built:
            built[key] = cell.settings.world(data_dir)
        worlds[cell] = built[key]
        probe = draw_sample(worlds[cell], replace(cell.settings, n=10))
        for method in methods:
            method.check(probe, cell.scenario, cell.settings.n or worlds[cell].rows)
    return worlds


def _describe(cell: Cell, world: World) -> dict[str, Any]:
    return {
        "shown": cell.shown,
        "rows": cell.settings.n or world.rows,
        "actions": world.n_actions,
        "target": cell.settings.target,
        "logging_fit": cell.settings.logging_fit,
        "contest": cell.key(without=["target", "epsilon"]),
    }


def _missing(
    stored: Stored,
    worlds: Mapping[Cell, World],
    methods: Sequence[Request],
    trials: int,
    seed: int,
) -> list[Trial]:
    """The trials that compute whatever is not stored yet."""
    targets: dict[tuple[World, str, float], tuple[Table, float]] = {}
    questions: dict[tuple[int, str, World], list[Question]] = defaultdict(list)
    for cell, world in worlds.items():
        key, log, settings = cell.key(), cell.key(without=_AFTER_THE_LOG), cell.settings
        for trial in range(trials):
            if todo := [m for m in methods if not stored.done(Key(key, trial, m.label))]:
                if (policy := (world, settings.target, settings.epsilon)) not in targets:
                    with isolated():
                        table = settings.target_policy(world)
                        targets[policy] = table, world.value(table)
                questions[trial, log, world].append(Question(key, settings, *targets[policy], todo))
    # By trial, so that a run that is cut short has something of every cell.
    order = sorted(questions, key=lambda each: each[0])
    return [Trial(each[2], questions[each], seed, each[0]) for each in order]
