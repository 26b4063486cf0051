"""``run LOG``: the error of estimators, on simulations of a user's own log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opebench.core.errors import InputError
from opebench.core.method import Request, parse_requests
from opebench.core.plugins import load_plugins
from opebench.core.sample import Sample, Source
from opebench.estimators.apply import parse_estimators
from opebench.estimators.intervals import parse_interval
from opebench.experiments.config import RunConfig
from opebench.experiments.estimation import outcomes_of
from opebench.experiments.evaluate import audit_of, read_own_log
from opebench.experiments.isolation import collected_warnings, isolated
from opebench.experiments.outcomes import MethodId, Outcome
from opebench.experiments.parallel import Pool
from opebench.experiments.run_result import RunResult
from opebench.experiments.runner import run_scenarios
from opebench.experiments.store import check_folder
from opebench.experiments.target_scenario import sample_identity
from opebench.models.fitted import FittedModels
from opebench.models.refitted import fit_size
from opebench.synthetic.own_log.simulation import Simulation

MIN_TRIALS, MAX_TRIALS, BUDGET = 12, 60, 36
"""By default, as many trials are run as fit in about ``BUDGET`` seconds on one core."""


def run_log(config: RunConfig) -> RunResult:
    """Simulate the log under each target, and score the estimators as `evaluate` applies them."""
    with isolated():
        load_plugins(config.plugins)
        is_named = "estimators" in config.model_fields_set
        named = parse_estimators(config.estimators) if is_named else None
        intervals = config.intervals and parse_requests(
            config.intervals, parse_interval, "interval"
        )
        if isinstance(config.reward_model, np.ndarray):
            raise InputError(
                "reward_model is finished predictions, which cannot be fitted to simulated "
                "rewards. Give a scikit-learn model"
            )
        if config.out is not None:
            check_folder(config.out)
        own = read_own_log(config)
        data, source = own.data, own.source
        with collected_warnings() as warned:
            audit = audit_of(data.log, source, config)
            samples = {name: audit.sample(each) for name, each in data.targets.items()}
            knows_targets = all(each.policy for each in data.targets.values())
            methods = [*(named or default_estimators(source, knows_targets)), *intervals]
            for name, sample in samples.items():
                for method in methods:
                    method.check(sample, f"this log with {name}")
            simulations = {name: Simulation.of(audit, each) for name, each in samples.items()}
            _fit_logging(audit.models, source, methods)
    notes = [*audit.notes, *(f"Warning: {text}" for text in warned)]
    scenarios = [LogScenario(name, each, methods, notes) for name, each in simulations.items()]
    is_set = "trials" in config.model_fields_set
    trials = config.trials if is_set else default_trials(audit.models)
    pool = Pool.of(config).for_memory({"this log": _memory(audit.models)})
    return RunResult(run_scenarios(config, scenarios, trials, pool))


def default_estimators(source: Source, knows_targets: bool) -> list[Request]:
    """Return one estimator of each family that a log with such propensities and targets allows."""
    weighting = ["ips"] if source == "logged" else ["bips", "uips", "sn-uips"]
    with_model = ["dm", "dr", "sndr", "dros", "switch-dr"] if knows_targets else []
    return parse_estimators(["auto", *weighting, "snips", "shrinkage", "sn-shrinkage", *with_model])


def default_trials(models: FittedModels) -> int:
    """Return the number of trials from the size of a fit, so that no clock changes the results."""
    (width, has_trees), log = fit_size(models), models.log
    microseconds_a_row = 25 + 40 * has_trees + 0.1 * width + 0.15 * log.n_actions
    trials = BUDGET / (log.n * microseconds_a_row / 1e6)
    return int(np.clip(trials // 4 * 4, MIN_TRIALS, MAX_TRIALS))  # each shape has as many


@dataclass(frozen=True, eq=False)
class LogScenario:
    """A cell of ``run LOG``: one target, with new rewards for the log's rows in each trial."""

    key: str
    simulation: Simulation
    methods: Sequence[Request]
    notes: Sequence[str]

    @property
    def about(self) -> dict[str, Any]:
        simulation, real = self.simulation, self.simulation.real
        shown = {"scenario": "simulations of your log", "target": self.key}
        return {
            "shown": shown,
            "settings": shown | {"scenario": "log"},
            "rows": real.n,
            "actions": real.log.n_actions,
            "truth": simulation.value * real.log.rows_per_decision,
            "target": self.key,
            "target_shows_rewards": False,
            "propensities": real.source,
            "logging_fit": simulation.audit.models.logging_fit,
            "contest": self.key,  # each target has rewards of its own, so none are compared
            "best_first": True,
            "notes": [*self._explanation(), *self.notes],
        }

    @property
    def draw_key(self) -> str:
        return self.key

    def identity(self) -> dict[str, Any]:
        return {"targets": self.key, **sample_identity(self.simulation.real)}

    def code(self) -> dict[str, Any]:
        models = self.simulation.audit.models
        return {"": [models.reward_model, models.logging_model]}

    def batches(self, methods: Sequence[Request], workers: int) -> list[Sequence[Request]]:
        return [methods]  # they share the fitted models, which take most of the time

    def draw(self, seed: int, trial: int) -> Sample:
        return self.simulation.draw(seed, trial)

    def score(self, drawn: Sample, methods: Sequence[Request]) -> dict[MethodId, Outcome]:
        return outcomes_of(methods, drawn)

    def _explanation(self) -> list[str]:
        *others, last = (shape.name for shape in self.simulation.shapes)
        notes = [
            "Each trial has your log's contexts, actions and propensities, with new rewards. "
            f"These follow in turn {', '.join(others)} and {last}, each fitted to your log, plus "
            "a random effect that the fit may have missed. The true value is that of the "
            "simulations. For the real one, use opebench evaluate with --estimators and your pick.",
            "One log says only so much: unless another estimator is far ahead of auto, keep auto.",
        ]
        if self.simulation.real.target.policy is None:
            notes.append(
                f"{self.key} is known only on the logged actions, so its true value here is their "
                "weighted mean. That hides any bias of snips. For a fair ranking, give the "
                "target's action or all of its probabilities."
            )
        return notes


def _fit_logging(models: FittedModels, source: Source, methods: Sequence[Request]) -> None:
    """Fit what all trials share before they are sent to workers, or each would fit it again."""
    for each in {method.propensities(source) for method in methods}:
        if each != "none":
            models.logging(each)


def _memory(models: FittedModels) -> float:
    return 2e8 + models.log.n * (2000 + 16 * fit_size(models)[0])
