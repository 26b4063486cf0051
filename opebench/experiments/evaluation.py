"""What ``evaluate`` found."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.estimators.limits import Bounds
from opebench.experiments.assessment import ASSESSMENT, Assessment
from opebench.experiments.outcomes import EstimatorOutcome, Stored
from opebench.experiments.result import Displayed, typical


@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """The values of target policies on one log, as `evaluate` returns them."""

    stored: Stored

    @cached_property
    def plan(self) -> dict[str, Any]:
        """What was asked, with each target's estimators: the latest call's, then earlier ones."""
        cells, every = self.stored.meta["cells"], self.stored.labels("estimator")
        estimators = {}
        for name, about in cells.items():
            earlier = [x for x in every if self.stored.by_trial(name, x, EstimatorOutcome)]
            estimators[name] = list(dict.fromkeys([*about["estimators"], *earlier]))
        whole: dict[str, Any] = max(cells.values(), key=lambda about: about["rows"], default={})
        notes = dict.fromkeys(note for about in cells.values() for note in about["notes"])
        return {**whole, "estimators": estimators, "notes": list(notes)}

    def so_far(self) -> Evaluation:
        """Return the targets and estimates that are there, if the evaluation was cut short."""
        cells = {}
        for name, about in self.stored.meta["cells"].items():
            asked = about["estimators"]
            done = [x for x in asked if self.stored.by_trial(name, x, EstimatorOutcome)]
            if asked[0] in done and self.stored.by_trial(name, ASSESSMENT.label, Assessment):
                cells[name] = about | {"estimators": done}
        return Evaluation(replace(self.stored, meta={**self.stored.meta, "cells": cells}))

    @property
    def finished(self) -> bool:
        """False only for a stored evaluation that was cut short."""
        return self.so_far().plan == self.plan

    def __repr__(self) -> str:
        return repr(self.targets[["target", "value", "lower", "upper", "lift", "verdict"]])

    @property
    def value(self) -> float:
        """The headline value: that of the first estimator."""
        label = self.plan["estimators"][self._only_target][0]
        outcome = self._outcome(self._only_target, label, EstimatorOutcome)
        if outcome.error:
            raise RuntimeError(f"{label} failed: {outcome.error}")
        return outcome.value

    @property
    def interval(self) -> Bounds:
        """The confidence interval (lower, upper) of the target's value."""
        return self._assessment(self._only_target).judgement.interval

    @property
    def verdict(self) -> str:
        """Against the logging policy: "better", "worse" or "this log cannot tell"."""
        return self._assessment(self._only_target).judgement.verdict

    @property
    def reason(self) -> str | None:
        """Why the log cannot tell, and what would help. None if there is a verdict."""
        return self._assessment(self._only_target).judgement.reason

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each target and estimator."""
        asked = self.plan["estimators"]
        return pd.DataFrame([self._row(name, label) for name in asked for label in asked[name]])

    @cached_property
    def targets(self) -> pd.DataFrame:
        """A row for each target: its value, its lift, the verdict and the diagnostics."""
        return pd.DataFrame([self._summary(name) for name in self.plan["estimators"]])

    @property
    def logging(self) -> dict[str, Any]:
        """The logging policy's own value and interval, and the calibration of any model of it."""
        first = self._assessment(next(iter(self.plan["estimators"])))
        lower, upper = first.logging_interval
        return {
            "value": first.logging_value,
            "lower": lower,
            "upper": upper,
            "calibration": first.calibration and asdict(first.calibration),
        }

    @property
    def warnings(self) -> list[str]:
        """Every target's warnings, once each."""
        return list(dict.fromkeys(text for each in self.targets["warnings"] for text in each))

    @property
    def failures(self) -> dict[str, str]:
        """The error of each estimator that had one."""
        failed = self.table.dropna(subset="error")
        return dict(zip(failed["estimator"], failed["error"], strict=True))

    def weight_histogram(self, target: str) -> pd.DataFrame:
        """Return the share of all rows whose weight is in each bin. A weight of 0 is in none."""
        weights = self._assessment(target).judgement.weights
        edges, counts = 10 ** np.array(weights.log10_edges), np.array(weights.counts)
        rows = self.stored.meta["cells"][target]["rows"]
        return pd.DataFrame({"lower": edges[:-1], "upper": edges[1:], "share": counts / rows})

    def _outcome[O: (EstimatorOutcome, Assessment)](
        self, name: str, label: str, record: type[O]
    ) -> O:
        if not (found := self.stored.by_trial(name, label, record)):
            raise InputError("this evaluation was cut short. The same command finishes it")
        return found[0]

    def _assessment(self, name: str) -> Assessment:
        return self._outcome(name, ASSESSMENT.label, Assessment)

    @property
    def _only_target(self) -> str:
        name, *others = self.plan["estimators"]
        if others:
            raise InputError("there are several targets: read each one's row in .targets")
        return str(name)

    def _row(self, name: str, label: str) -> dict[str, Any]:
        found = self._outcome(name, label, EstimatorOutcome)
        return {
            "target": name,
            "estimator": label,
            "value": found.value,
            "se": found.se,
            "propensity_source": found.propensities,
            "tuning": found.tuning,
            "chosen": typical([found.chosen]),
            "error": found.error,
        }

    def _summary(self, name: str) -> dict[str, Any]:
        assessment, labels = self._assessment(name), self.plan["estimators"][name]
        found = assessment.judgement
        values = pd.Series({x: self._outcome(name, x, EstimatorOutcome).value for x in labels})
        lower, upper = found.interval
        warnings = [*found.warnings, *assessment.warnings]
        if values.iloc[0] < lower or values.iloc[0] > upper:
            warnings.append(
                f"{labels[0]}'s value lies outside the interval. Go by the interval, as the "
                "verdict does."
            )
        disagreement = values.max() - values.min()
        # Unnormalised weights stray with the rewards' origin, which their standard errors show.
        errors = pd.Series({x: self._outcome(name, x, EstimatorOutcome).se for x in labels}).fillna(
            0
        )
        if (values - 2 * errors).max() - (values + 2 * errors).min() > upper - lower:
            warnings.append(
                "The estimators disagree by more than the interval's width, from "
                f"{values.min():.4g} ({values.idxmin()}) to {values.max():.4g} ({values.idxmax()})."
            )
        lift = values.iloc[0] - assessment.logging_value
        if labels[0] == "auto":  # near the logging policy, the lift is surer than either value
            lift = np.clip(lift, *found.lift_interval)
        diagnostics = ("ess", "mean_weight", "max_weight", "pareto_k", "unsupported")
        return {
            "target": name,
            "estimator": labels[0],
            "value": values.iloc[0],
            "lower": lower,
            "upper": upper,
            "lift": lift,
            "lift_lower": found.lift_interval[0],
            "lift_upper": found.lift_interval[1],
            "verdict": found.verdict,
            "reason": found.reason,
            "worst_lower": found.worst_case[0],
            "worst_upper": found.worst_case[1],
            **{key: getattr(found.weights, key) for key in diagnostics},
            "disagreement": disagreement,
            "warnings": list(dict.fromkeys(warnings)),
        }
