"""What ``evaluate`` found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.estimators.intervals import Bounds
from opebench.experiments.assessment import INTERVAL, LIFT, LOGGING, WEIGHTS
from opebench.experiments.result import Displayed, typical
from opebench.experiments.store import Key, Outcome, Stored

BETTER, WORSE, UNCLEAR = "better", "worse", "this log cannot tell"


@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """Targets' values on one log. Each result is computed when it is first read."""

    plan: Mapping[str, Any]
    outcome: Callable[[Key], Outcome]
    stored: Stored | None = None
    """The store that it was read from, if any."""

    @classmethod
    def from_store(cls, stored: Stored) -> Evaluation:
        """With the latest request's estimators first, and then any that were stored before."""
        asked = {
            name: list(
                dict.fromkeys([*labels, *(k.label for k in stored.outcomes if k.cell == name)])
            )
            for name, labels in stored.meta["plan"]["estimators"].items()
        }
        estimators = {name: [x for x in labels if x[0] != ":"] for name, labels in asked.items()}

        def outcome(key: Key) -> Outcome:
            if key not in stored.outcomes:
                raise InputError("this evaluation was cut short. The same command finishes it")
            return stored.outcomes[key]

        return cls({**stored.meta["plan"], "estimators": estimators}, outcome, stored)

    def so_far(self) -> Evaluation:
        """Of one that was cut short: the targets that have their headline, and their estimates."""
        if self.stored is None:
            return self
        done, kept = self.stored.outcomes, {}
        for name, labels in self.plan["estimators"].items():
            needed = (Key(name, 0, label) for label in (WEIGHTS, INTERVAL, LIFT, labels[0]))
            if all(key in done for key in (Key("", 0, LOGGING), *needed)):
                kept[name] = [label for label in labels if Key(name, 0, label) in done]
        return replace(self, plan={**self.plan, "estimators": kept})

    @property
    def finished(self) -> bool:
        """False only for a stored evaluation that was cut short."""
        return bool(self.so_far().plan == self.plan)

    def __repr__(self) -> str:
        return repr(self.targets[["target", "value", "lower", "upper", "lift", "verdict"]])

    @property
    def value(self) -> float:
        """The headline value: that of the first estimator."""
        row = self._estimate(self._only_target, self._headline(self._only_target))
        if row["error"]:
            raise RuntimeError(f"{row['estimator']} failed: {row['error']}")
        return float(row["value"])

    @property
    def interval(self) -> Bounds:
        """(lower, upper), by empirical likelihood."""
        return self._interval(self._only_target, INTERVAL)

    @property
    def verdict(self) -> str:
        """Against the logging policy: "better", "worse" or "this log cannot tell"."""
        return self._verdict(self._only_target)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each target and estimator."""
        asked = self.plan["estimators"]
        return pd.DataFrame(
            [self._estimate(name, label) for name in asked for label in asked[name]]
        )

    @cached_property
    def targets(self) -> pd.DataFrame:
        """A row for each target: its value, its lift, the verdict and the diagnostics."""
        return pd.DataFrame([self._summary(name) for name in self.plan["estimators"]])

    @property
    def logging(self) -> dict[str, Any]:
        """The logging policy's own value and interval, and the calibration of any model of it."""
        own = self._get("", LOGGING)
        lower, upper = own["interval"]
        return {
            "value": own["value"],
            "lower": lower,
            "upper": upper,
            "calibration": own["calibration"],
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
        """The share of all rows whose weight is in each bin. A weight of 0 is in none."""
        histogram = self._get(target, WEIGHTS)["histogram"]
        edges, counts = 10 ** np.array(histogram["log10_edges"]), np.array(histogram["counts"])
        return pd.DataFrame(
            {"lower": edges[:-1], "upper": edges[1:], "share": counts / self.plan["rows"]}
        )

    def _get(self, name: str, label: str) -> Outcome:
        return self.outcome(Key(name, 0, label))

    def _headline(self, name: str) -> str:
        return str(self.plan["estimators"][name][0])

    @property
    def _only_target(self) -> str:
        name, *others = self.plan["estimators"]
        if others:
            raise InputError("there are several targets: read each one's row in .targets")
        return str(name)

    # auto's value lies in the interval. With logged propensities the interval is the surer of the
    # two, and the value gives way. With estimated ones it rests on a model too, and gives way.

    def _estimate(self, name: str, label: str) -> dict[str, Any]:
        found = self._get(name, label)
        value = found.get("value", np.nan)
        if label == "auto" and self.plan["propensities"] == "logged":
            value = float(np.clip(value, *self._get(name, INTERVAL)["interval"]))
        return {
            "target": name,
            "estimator": label,
            "value": value,
            "se": found.get("se", np.nan),
            "propensity_source": found["source"],
            "tuning": found["tuning"],
            "chosen": typical([found.get("chosen", {})]),
            "error": found.get("error"),
        }

    def _interval(self, name: str, of: str) -> Bounds:
        lower, upper = self._get(name, of)["interval"]
        stretches = self.plan["propensities"] == "estimated" or of == LIFT
        if not stretches or "auto" not in self.plan["estimators"][name]:
            return lower, upper
        point = self._estimate(name, "auto")["value"] - (self.logging["value"] if of == LIFT else 0)
        return float(np.fmin(lower, point)), float(np.fmax(upper, point))

    def _verdict(self, name: str) -> str:
        lower, upper = self._interval(name, LIFT)
        if self._get("", LOGGING)["doubt"] or lower <= 0 <= upper:
            return UNCLEAR
        return BETTER if lower > 0 else WORSE

    def _summary(self, name: str) -> dict[str, Any]:
        weights, own = self._get(name, WEIGHTS), self._get("", LOGGING)
        labels = self.plan["estimators"][name]
        values = pd.Series({label: self._estimate(name, label)["value"] for label in labels})
        (lower, upper), lift = self._interval(name, INTERVAL), self._interval(name, LIFT)
        parts = [own, *(self._get(name, label) for label in (WEIGHTS, INTERVAL, *labels))]
        warnings = [
            own["doubt"],
            own["caveat"],
            *weights["warnings"],
            *(w for p in parts for w in p["fit_warnings"]),
        ]
        if values.iloc[0] < lower or values.iloc[0] > upper:
            warnings.append(
                f"{labels[0]}'s value lies outside the interval. Go by the interval, as the "
                "verdict does."
            )
        disagreement = values.max() - values.min()
        if disagreement > np.ptp(self._get(name, INTERVAL)["interval"]):
            warnings.append(
                "The estimators disagree by more than the interval's width, from "
                f"{values.min():.4g} ({values.idxmin()}) to {values.max():.4g} ({values.idxmax()})."
            )
        return {
            "target": name,
            "estimator": labels[0],
            "value": values.iloc[0],
            "lower": lower,
            "upper": upper,
            "lift": values.iloc[0] - own["value"],
            "lift_lower": lift[0],
            "lift_upper": lift[1],
            "verdict": self._verdict(name),
            **{
                k: weights[k]
                for k in ("ess", "mean_weight", "max_weight", "pareto_k", "unsupported")
            },
            "disagreement": disagreement,
            "warnings": list(dict.fromkeys(filter(None, warnings))),
        }
