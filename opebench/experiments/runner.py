"""The runner of every command: it scores methods in each trial of each cell, and keeps the results.

It knows nothing of estimators, learners or logs. A command hands it `Scenario` objects.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from opebench.core.method import Request
from opebench.experiments.config import Config
from opebench.experiments.isolation import collected_warnings
from opebench.experiments.outcomes import Key, MethodId, Outcome, Stored
from opebench.experiments.parallel import Pool
lazy from opebench.experiments.calls import Call
lazy from opebench.experiments.fingerprint import code_version, method_code
lazy from opebench.experiments.store import open_store


class Scenario[Drawn](Protocol):
    """One cell of a run, with its data loaded and its methods checked. It is sent to workers."""

    @property
    def key(self) -> str:
        """The cell's name in the store."""

    @property
    def methods(self) -> Sequence[Request]:
        """The methods to score in it."""

    @property
    def about(self) -> Mapping[str, Any]:
        """What a report says of the cell, as JSON can hold it."""

    @property
    def draw_key(self) -> Hashable:
        """Cells with the same key get the same result from `draw`, so one draw serves them all."""

    def identity(self) -> Mapping[str, Any]:
        """Return what must be the same for a stored run to be resumed, such as a digest of data."""

    def code(self) -> Mapping[str, Any]:
        """Return by name the functions, classes and models on which all methods' results rest."""

    def batches(self, methods: Sequence[Request], workers: int) -> Iterable[Sequence[Request]]:
        """Divide one trial's methods into tasks, given that ``workers`` are free for them."""

    def draw(self, seed: int, trial: int) -> Drawn:
        """Make what a trial's methods share, such as a log, from these two numbers alone."""

    def score(self, drawn: Drawn, methods: Sequence[Request]) -> Mapping[MethodId, Outcome]:
        """Return each method's outcome, which must not depend on the other methods."""


def method_id(request: Request) -> MethodId:
    """Return the name under which a method's outcomes are kept."""
    kind = request.method.kind
    return MethodId("learner" if kind in ("network", "fixed policy") else kind, request.label)


def run_scenarios(
    config: Config, scenarios: Sequence[Scenario[Any]], trials: int, pool: Pool
) -> Stored:
    """Compute the outcomes that ``config.out`` does not hold yet, and return them all."""
    methods = {method_id(method): method for each in scenarios for method in each.methods}
    meta = {"command": config.command, "cells": {each.key: each.about for each in scenarios}}
    if config.out is None:
        outcomes: dict[Key, Outcome] = {}
        run = Stored(meta, dict.fromkeys(methods, trials), outcomes)
        pool.execute(_tasks(run, scenarios, config.seed, trials, pool.workers), outcomes.update)
        return run

    shared = {name: code for each in scenarios for name, code in each.code().items()}
    own = {name: method_code(method) for name, method in methods.items()}
    used = shared | {name: code for each in own.values() for name, code in each.items()}
    meta |= {"identity": _identity(scenarios, config.seed), "basis": code_version(shared)}
    versions = {name: code_version(code) for name, code in own.items()}
    with open_store(config.out, meta, versions, Call.of(config, methods, trials, used)) as store:
        pool.execute(_tasks(store.read(), scenarios, config.seed, trials, pool.workers), store.save)
        return store.read()


@dataclass(frozen=True)
class _Task:
    """Some methods in one trial of cells that share a draw. It is a pure function of its fields."""

    work: Sequence[tuple[Scenario[Any], Sequence[Request]]]
    seed: int
    trial: int

    def __call__(self) -> dict[Key, Outcome]:
        with collected_warnings() as warned:
            drawn = self.work[0][0].draw(self.seed, self.trial)
            outcomes = {
                Key(scenario.key, self.trial, method): outcome
                for scenario, methods in self.work
                for method, outcome in scenario.score(drawn, methods).items()
            }
        if not warned:
            return outcomes
        return {key: each.model_copy(update={"warnings": warned}) for key, each in outcomes.items()}


def _tasks(
    stored: Stored, scenarios: Sequence[Scenario[Any]], seed: int, trials: int, workers: int
) -> list[_Task]:
    """Plan what is missing by trial, so that a run that is cut short has some of every cell."""
    missing = [
        (trial, each, methods)
        for trial in range(trials)
        for each in scenarios
        if (
            methods := [
                method
                for method in each.methods
                if not stored.done(Key(each.key, trial, method_id(method)))
            ]
        )
    ]
    workers_each = -(-workers // max(len(missing), 1))
    work = defaultdict(list)
    for trial, scenario, methods in missing:
        for number, batch in enumerate(scenario.batches(methods, workers_each)):
            work[trial, scenario.draw_key, number].append((scenario, batch))
    return [_Task(parts, seed, trial) for (trial, _, _), parts in work.items()]


def _identity(scenarios: Sequence[Scenario[Any]], seed: int) -> dict[str, Any]:
    """Gather the distinct values of each part of the cells' identities, in any order of cells."""
    values = defaultdict(set)
    for scenario in scenarios:
        for name, value in {**scenario.identity(), "seed": seed}.items():
            values[name].add(str(value))
    return {name: sorted(each) for name, each in values.items()}
