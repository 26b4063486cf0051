"""What ``evaluate`` found."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.amounts import amount
from opebench.core.errors import InputError
from opebench.estimators.limits import Bounds
from opebench.experiments.assessment import ASSESSMENT, Assessment
from opebench.experiments.outcomes import EstimatorOutcome, Stored
from opebench.experiments.result import Displayed, typical
from opebench.verdicts.verdict import Judgement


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
        shown = ["target", "reward", "segment", "value", "lower", "upper", "lift", "verdict"]
        return repr(self.targets.filter(shown))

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
        """Against the baseline: "better", "worse" or "this log cannot tell"."""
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
        """A row for each target and reward, with its value, lift, verdict and diagnostics.

        With ``by``, the rows of the segments follow, and ``segment`` is None for the whole log.
        """
        if self.segments.empty:
            return self.overall
        table = pd.concat([self.overall, self.segments], ignore_index=True)
        labels = [None] * len(self.overall) + self.segments["segment"].tolist()
        table = table.assign(segment=pd.Series(labels, dtype=object))
        return table[[*self.segments.columns, "disagreement"]]

    @cached_property
    def overall(self) -> pd.DataFrame:
        """The rows of `targets` that are about the whole log."""
        return pd.DataFrame([self._summary(name) for name in self.plan["estimators"]])

    @cached_property
    def segments(self) -> pd.DataFrame:
        """With ``by``, the rows of `targets` that are about one ``segment`` each."""
        return pd.DataFrame(list(self._parts("segment")))

    @cached_property
    def periods(self) -> pd.DataFrame:
        """With ``time``, a row for each target, reward and ``period``, like those of `targets`."""
        return pd.DataFrame(list(self._parts("period")))

    @cached_property
    def sequence(self) -> pd.DataFrame:
        """With ``adaptive`` or ``time``, the confidence sequences of each target at each look."""
        looks = (
            (x, look) for x in self.plan["estimators"] for look in self._assessment(x).sequence
        )
        return pd.DataFrame([self._names(name) | asdict(look) for name, look in looks])

    @property
    def logging(self) -> dict[str, Any]:
        """The logging policy's own value and interval, and the calibration of any model of it.

        With several rewards, they are those of the first. `references` has them all.
        """
        first = self._assessment(next(iter(self.plan["estimators"])))
        lower, upper = first.logging_interval
        return {
            "value": first.logging_value,
            "lower": lower,
            "upper": upper,
            "calibration": first.calibration and asdict(first.calibration),
        }

    @cached_property
    def references(self) -> pd.DataFrame:
        """The value and interval of the logging policy and of any baseline, for each reward."""
        rows: dict[tuple[Any, bool], dict[str, Any]] = {}
        for name in self.plan["estimators"]:
            found, about = self._assessment(name), self.stored.meta["cells"][name]
            own = (found.logging_value, *found.logging_interval)
            for is_baseline, numbers in enumerate([own, found.baseline]):
                if numbers is not None:
                    row = self._names(name) | {
                        "target": about["baseline"] if is_baseline else "logging"
                    }
                    row |= dict(zip(("value", "lower", "upper"), numbers, strict=True))
                    row["is_baseline"] = bool(is_baseline) or found.baseline is None
                    rows.setdefault((about.get("reward"), bool(is_baseline)), row)
        return pd.DataFrame(list(rows.values()))

    @property
    def warnings(self) -> list[str]:
        """Every target's warnings, once each."""
        return list(dict.fromkeys(text for each in self.overall["warnings"] for text in each))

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
            raise InputError(
                "there are several targets or rewards: read each one's row in .targets"
            )
        return str(name)

    def _names(self, cell: str) -> dict[str, Any]:
        """Return a cell's target, and its reward if there are several."""
        about = self.stored.meta["cells"][cell]
        reward = {"reward": about["reward"]} if about.get("reward") else {}
        return {"target": about.get("target", cell), **reward}

    def _parts(self, kind: str) -> Iterator[dict[str, Any]]:
        """Yield the record of each "segment" or each "period"."""
        for name in self.plan["estimators"]:
            assessment = self._assessment(name)
            parts = assessment.segments if kind == "segment" else assessment.periods
            for label, part in parts.items():
                figures = _record(
                    assessment, part.judgement, part.value, part.lift, part.baseline_value
                )
                yield {
                    **self._names(name),
                    kind: label,
                    "estimator": "sndr",
                    **figures,
                    "rows": part.rows,
                }

    def _row(self, name: str, label: str) -> dict[str, Any]:
        found = self._outcome(name, label, EstimatorOutcome)
        return {
            **self._names(name),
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
                f"{amount(values.min())} ({values.idxmin()}) to {amount(values.max())} "
                f"({values.idxmax()})."
            )
        reference = assessment.baseline[0] if assessment.baseline else assessment.logging_value
        lift = values.iloc[0] - reference
        if labels[0] == "auto":  # between like policies, the lift is surer than either value
            lift = np.clip(lift, *found.lift_interval)
        return {
            **self._names(name),
            "estimator": labels[0],
            **_record(assessment, found, values.iloc[0], lift, reference),
            "rows": self.stored.meta["cells"][name]["rows"],
            "disagreement": disagreement,
            "warnings": list(dict.fromkeys(warnings)),
        }


def _record(
    whole: Assessment, found: Judgement, value: float, lift: float, reference: float
) -> dict[str, Any]:
    """Lay out what is known of a target on some rows, where the baseline is worth ``reference``."""
    lower, upper = whole.baseline[1:] if whole.baseline else whole.logging_interval
    has_percent = reference and not lower < 0 < upper  # a share of what may be 0 says nothing
    joint = found.joint_interval or found.lift_interval
    diagnostics = ("ess", "mean_weight", "max_weight", "pareto_k", "unsupported")
    return {
        "value": value,
        "lower": found.interval[0],
        "upper": found.interval[1],
        "lift": lift,
        "lift_lower": found.lift_interval[0],
        "lift_upper": found.lift_interval[1],
        "lift_percent": 100 * lift / abs(reference) if has_percent else np.nan,
        "baseline_value": reference,
        "joint_lower": joint[0],
        "joint_upper": joint[1],
        "verdict": found.verdict,
        "reason": found.reason,
        "worst_lower": found.worst_case[0],
        "worst_upper": found.worst_case[1],
        **{key: getattr(found.weights, key) for key in diagnostics},
        "warnings": found.warnings,
    }
