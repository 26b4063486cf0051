"""The work behind ``evaluate``, in parts that are each done when first asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from opebench.core.errors import InputError
from opebench.core.method import Request
from opebench.core.sample import Sample
from opebench.estimators import apply, diagnostics
from opebench.estimators.intervals import Bounds, EmpiricalLikelihood
from opebench.experiments.fingerprint import code_of
from opebench.experiments.isolation import collected_warnings, isolated
from opebench.experiments.store import Key, Outcome
from opebench.models.fitted import FittedModels

# No estimator's label starts with a colon.
INTERVAL, LIFT, WEIGHTS, LOGGING = ":interval", ":lift", ":weights", ":logging"


@dataclass(frozen=True)
class Assessment:
    """One log under several targets. An outcome's cell is its target's name, or "" for the log."""

    samples: Mapping[str, Sample]
    methods: Mapping[str, Sequence[Request]]
    reward_range: Bounds
    level: float
    min_propensity: float
    notes: Sequence[str]
    known: dict[Key, Outcome] = field(default_factory=dict)

    @property
    def plan(self) -> dict[str, Any]:
        """What was asked, and what is known without any work."""
        log = self._first.log
        return {
            "estimators": {name: [m.label for m in each] for name, each in self.methods.items()},
            "rows": log.n,
            "actions": log.n_actions,
            "groups": None if log.group is None else int(log.group.max()) + 1,
            "propensities": self._first.source,
            "logging_fit": self._models.logging_fit,
            "reward_range": list(self.reward_range),
            "level": self.level,
            "notes": list(self.notes),
        }

    @property
    def code(self) -> dict[str, tuple[Any, ...]]:
        """What decides each part's outcome, besides the data."""
        own = {method.label: code_of(method) for each in self.methods.values() for method in each}
        return {
            **own,
            **dict.fromkeys([INTERVAL, LIFT], (self._has_model,)),
            WEIGHTS: (),
            LOGGING: (),
        }

    def parts(self) -> Iterator[Key]:
        yield Key("", 0, LOGGING)
        for name, methods in self.methods.items():
            for label in (WEIGHTS, INTERVAL, LIFT, *(method.label for method in methods)):
                yield Key(name, 0, label)

    def outcome(self, key: Key) -> Outcome:
        if key not in self.known:
            with isolated(), collected_warnings() as warned:
                found = self._compute(key.cell, key.label)
            self.known[key] = {**found, "fit_warnings": warned}
        return self.known[key]

    @cached_property
    def _first(self) -> Sample:
        return next(iter(self.samples.values()))

    @property
    def _models(self) -> FittedModels:
        assert isinstance(self._first.models, FittedModels)
        return self._first.models

    @cached_property
    def _has_model(self) -> bool:
        """Whether an estimator fits a reward model, which the interval may then use."""
        return any(
            "reward-model" in method.method.needs or method.label == "auto"
            for each in self.methods.values()
            for method in each
        )

    def _compute(self, name: str, label: str) -> Outcome:
        if label == LOGGING:
            return self._logging()
        sample = self.samples[name]
        if label == WEIGHTS:
            return diagnostics.weight_diagnostics(sample)
        if label in (INTERVAL, LIFT):
            limits = (self.reward_range, self.level, self.min_propensity)
            likelihood = sample.cached(
                INTERVAL, lambda: EmpiricalLikelihood.of(sample, *limits, model=self._has_model)
            )
            return {"interval": likelihood.value() if label == INTERVAL else likelihood.lift()}
        method = next(method for method in self.methods[name] if method.label == label)
        facts = {"source": method.propensities(sample.source), "tuning": apply.selector_of(method)}
        try:
            estimate = apply.estimate(method, sample)
        except InputError:
            raise
        except Exception as error:  # one estimator's fault must not cost the others their rows
            return {**facts, "error": f"{type(error).__name__}: {error}"}
        spread = estimate.standard_error(sample.group)
        return {**facts, "value": estimate.value, "se": spread, "chosen": dict(estimate.chosen)}

    def _logging(self) -> Outcome:
        """The logging policy's own value, and how well its propensities fit the log."""
        sample, log = self._first, self._first.log
        own = EmpiricalLikelihood(
            np.ones(log.n), log.reward, self.reward_range, self.level, log.group
        )
        found = {"value": float(log.reward.mean()), "interval": own.value(), "caveat": None}
        if sample.source == "logged":
            return {**found, "calibration": None, "doubt": diagnostics.contradiction(log)}
        calibration = diagnostics.calibration(log, self._models.logging("estimated"))
        doubt = None
        if calibration["poor"] or self._models.logging_misfits:
            doubt = (
                "The logging model does not fit the log: actions were taken at other rates than "
                "it predicts. Log the propensities, or give a more flexible logging model."
            )
        elif np.median(sample.propensity) < self.min_propensity:
            doubt = "Most estimated propensities are below the minimum propensity that was given."
        if self._models.features.shape[1] == 1:
            found["caveat"] = (
                "With no propensities and no context, this takes logging to have treated every "
                "row alike. If it did not, the value and the verdict can be wrong."
            )
        return {**found, "calibration": calibration, "doubt": doubt}
