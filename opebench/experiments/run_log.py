"""``run LOG``: the error of estimators, on simulations of a user's own log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opebench.core.candidates import CandidateLog
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.method import Request, parse_requests
from opebench.core.plugins import load_plugins
from opebench.core.sample import Source
from opebench.estimators.apply import parse_estimators
from opebench.estimators.intervals import parse_interval
from opebench.experiments.config import RunConfig
from opebench.experiments.estimation import outcomes_of
from opebench.experiments.evaluate import OwnData, audit_of, read_own_log
from opebench.experiments.isolation import collected_warnings, isolated
from opebench.experiments.outcomes import EstimatorOutcome, MethodId, Outcome
from opebench.experiments.parallel import Pool
from opebench.experiments.run_result import RunResult
from opebench.experiments.runner import run_scenarios
from opebench.experiments.store import check_folder
from opebench.experiments.target_scenario import sample_identity
from opebench.models.fitted import FittedModels
from opebench.synthetic.own_log.kinds import kind_of
from opebench.synthetic.own_log.simulation import Simulation, Trial

MIN_TRIALS, MAX_TRIALS, BUDGET = 12, 60, 36
"""By default, as many trials are run as fit in about ``BUDGET`` seconds on one core."""

_WHOLE_LOG = (
    "run ranks estimators on the whole log, so --{} has no meaning for it. Give it to opebench "
    "evaluate, or run on the rows of one part"
)
_OTHER_KIND = (
    "run cannot simulate a log of {}. To rank estimators for one, use a scenario of that kind (see "
    "opebench list). For this log's values, use opebench evaluate"
)
_REFUSED = {name: _WHOLE_LOG.format(name) for name in ("by", "time")}
_REFUSED["continuous"] = _OTHER_KIND.format("continuous actions")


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
        for name, reason in _REFUSED.items():
            if getattr(config, name):
                raise InputError(reason)
        if intervals and config.baseline is not None:
            raise InputError("--intervals measures the intervals of a value. Leave out --baseline")
        own = read_own_log(config)
        _check_simulable(own.data.log)
        rewards: dict[Any, np.ndarray] = {**own.data.rewards} or {None: own.data.log.reward}
        scenarios = [
            each
            for name, reward in rewards.items()
            for each in _scenarios(config, own, name, reward, named, intervals)
        ]
    audit = scenarios[0].simulation.audit
    is_set = "trials" in config.model_fields_set
    trials = config.trials if is_set else default_trials(audit.models)
    pool = Pool.of(config).for_memory({"this log": _memory(audit.models)})
    return RunResult(run_scenarios(config, scenarios, trials, pool))


def _check_simulable(log: Log) -> None:
    if log.decision is not None or type(log) not in (Log, CandidateLog):
        raise InputError(_OTHER_KIND.format(log.kind))


def _scenarios(
    config: RunConfig,
    own: OwnData,
    name: str | None,
    reward: np.ndarray,
    named: Sequence[Request] | None,
    intervals: Sequence[Request],
) -> list[LogScenario]:
    """Return each target's scenario, for one reward. It has a ``name`` if there are several."""
    log, source, targets = own.data.log.with_reward(reward), own.source, own.data.targets
    if not (asked := [each for each in own.asked if each != own.baseline]):
        raise InputError(f"the only target is the baseline {own.baseline}. Name another")
    with collected_warnings() as warned:
        audit = audit_of(log, source, config)
        samples = {each: audit.sample(target) for each, target in targets.items()}
        knows_targets = all(each.policy for each in targets.values())
        methods = [*(named or default_estimators(source, knows_targets)), *intervals]
        for each, sample in samples.items():
            for method in methods:
                method.check(sample, f"this log with {each}")
        baseline = None if own.baseline is None else samples[own.baseline]
        simulations = {each: Simulation.of(audit, samples[each], baseline) for each in asked}
        _fit_logging(audit.models, source, methods)
    notes = [*audit.notes, *(f"Warning: {text}" for text in warned)]
    return [
        LogScenario(target, each, methods, notes, name, own.baseline)
        for target, each in simulations.items()
    ]


def default_estimators(source: Source, knows_targets: bool) -> list[Request]:
    """Return one estimator of each family that a log with such propensities and targets allows."""
    weighting = ["ips"] if source == "logged" else ["bips", "uips", "sn-uips"]
    with_model = ["dm", "dr", "sndr", "dros", "switch-dr"] if knows_targets else []
    return parse_estimators(["auto", *weighting, "snips", "shrinkage", "sn-shrinkage", *with_model])


def default_trials(models: FittedModels) -> int:
    """Return the number of trials from the size of a fit, so that no clock changes the results."""
    trials = BUDGET / (models.log.n * kind_of(models).cost()[0] / 1e6)
    return int(np.clip(trials // 4 * 4, MIN_TRIALS, MAX_TRIALS))  # each shape has as many


@dataclass(frozen=True, eq=False)
class LogScenario:
    """A cell of ``run LOG``: one target, with new rewards for the log's rows in each trial."""

    target: str
    simulation: Simulation
    methods: Sequence[Request]
    notes: Sequence[str]
    reward: str | None = None
    """The reward's name, where there are several."""
    baseline: str | None = None
    """With one, the estimators are scored on the target's lift over it."""

    @property
    def key(self) -> str:
        return self.target if self.reward is None else f"{self.target} on {self.reward}"

    @property
    def about(self) -> dict[str, Any]:
        simulation, real = self.simulation, self.simulation.real
        named = {"target": self.target, "baseline": self.baseline, "reward": self.reward}
        shown = {"scenario": "simulations of your log"} | {k: x for k, x in named.items() if x}
        return {
            "shown": shown,
            "settings": shown | {"scenario": "log"},
            "rows": real.n,
            "actions": round(real.log.n_offered),
            "size": real.log.size if "catalogue" in real.log.lacks else None,
            "truth": (simulation.value - simulation.baseline_value) * real.log.rows_per_decision,
            "target": self.target,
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
        identity = {"targets": self.key, **sample_identity(self.simulation.real)}
        if (baseline := self.simulation.baseline) is not None:
            identity["baseline"] = sample_identity(baseline)["target probabilities"]
        return identity

    def code(self) -> dict[str, Any]:
        models = self.simulation.audit.models
        return {"": [models.reward_model, models.logging_model]}

    def batches(self, methods: Sequence[Request], workers: int) -> list[Sequence[Request]]:
        return [methods]  # they share the fitted models, which take most of the time

    def draw(self, seed: int, trial: int) -> Trial:
        return self.simulation.draw(seed, trial)

    def score(self, drawn: Trial, methods: Sequence[Request]) -> dict[MethodId, Outcome]:
        outcomes = outcomes_of(methods, drawn.sample)
        if drawn.baseline is None:
            return outcomes
        less = outcomes_of(methods, drawn.baseline)
        return {key: _lift(x, less[key], drawn.baseline_excess) for key, x in outcomes.items()}

    def _explanation(self) -> list[str]:
        *others, last = (shape.name for shape in self.simulation.shapes)
        notes = [
            "Each trial has your log's contexts, actions and propensities, with new rewards. "
            f"These follow in turn {', '.join(others)} and {last}, each fitted to your log, plus "
            "a random effect that the fit may have missed. The true value is that of the "
            "simulations. For the real one, use opebench evaluate with --estimators and your pick.",
            "One log says only so much: unless another estimator is far ahead of auto, keep auto.",
        ]
        if self.baseline is not None:
            notes.append(f"Each estimate and true value is that of the lift over {self.baseline}.")
        if self.simulation.real.log.minimize:
            notes.append("A lower reward is better here, which changes no estimator's error.")
        if self.simulation.real.target.policy is None:
            notes.append(
                f"{self.target} is known only on the logged actions, so its true value is their "
                "weighted mean. That hides any bias of snips. For a fair ranking, give the "
                "target's action or all of its probabilities."
            )
        return notes


def _lift(target: Outcome, baseline: Outcome, excess: float) -> Outcome:
    """Subtract two estimates. With the ``excess``, all trials have the same true lift."""
    assert isinstance(target, EstimatorOutcome)
    assert isinstance(baseline, EstimatorOutcome)
    if target.error or baseline.error:
        return target if target.error else baseline
    if len(target.candidates) != len(baseline.candidates):
        return target.model_copy(update={"error": "the target and the baseline have other grids"})
    changes = {
        "value": target.value - baseline.value + excess,
        "se": math.nan,
        "candidates": (np.subtract(target.candidates, baseline.candidates) + excess).tolist(),
    }
    return target.model_copy(update=changes)


def _fit_logging(models: FittedModels, source: Source, methods: Sequence[Request]) -> None:
    """Fit what all trials share before they are sent to workers, or each would fit it again."""
    for each in {method.propensities(source) for method in methods}:
        if each != "none":
            models.logging(each)


def _memory(models: FittedModels) -> float:
    return 2e8 + models.log.n * kind_of(models).cost()[1]
