"""What a ``learn`` found."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr

from opebench.core.errors import InputError, unknown
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.learn_estimates import ASSESSED, evaluation_of
from opebench.experiments.outcomes import LearnerOutcome
from opebench.experiments.result import Result, failure, typical
from opebench.policies.saved import TrainedPolicy, load_policy
from opebench.synthetic.metrics import VALUE, Metric, Scores

UNTESTED = dict.fromkeys(["gap", "gap_se", "p_value"], math.nan)
ESTIMATED = (
    *("lower", "upper", "lift", "lift_lower", "lift_upper", "lift_percent", "baseline_value"),
    *("verdict", "reason", "ess"),
)
"""The columns of `Evaluation.targets` that a learner's row has too, on a user's log."""
KNOWN_VALUES = {"logging_value": "logging policy", "optimum": "optimum"}
"""The true values that a simulation knows: their columns, and their names in tables."""


@dataclass(frozen=True, repr=False)
class LearnResult(Result):
    """The learners' scores and policies, as `learn` returns them. Each table is a DataFrame.

    Attributes:
        table: A row for each cell, learner and metric, with its ``mean`` and ``se`` over trials.
        scores: Every single score.
        curves: The validation score after each round of training.
        folder: Where the run is stored, if it is.
    """

    folder: Path | None = None

    def _summarise(self, cell: str) -> list[dict[str, Any]]:
        """A row for each learner and metric: its mean, and a test against the strongest rival."""
        summaries = {metric: _summary(scores) for metric, scores in self._scores[cell].items()}
        known = {key: x for key, x in self.cells[cell].items() if key in KNOWN_VALUES}
        rows = []
        for label in self.learners:
            outcomes = list(self._outcomes(cell, label).values())
            facts = _facts(outcomes, self.folder is not None)
            for metric, summary in summaries.items():
                row = {"learner": label, "metric": metric, **summary[label]}
                if row["trials"] == 1:
                    row |= self._estimates[cell, label]
                rows.append(row | facts | (known if metric == VALUE.label else {}))
        return rows

    def evaluation(self, learner: str | None = None) -> Evaluation:
        """Return what `evaluate` does, with the policies learned from your own log as its targets.

        Its ``targets``, ``segments`` and ``periods`` have a row for each policy and reward. The
        chance that any verdict of the run is wrong is at most 1 − the level.

        Args:
            learner: Only this one's policy. By default, every learner's.
        """
        wanted = self.learners if learner is None else [self._label(learner)]
        policies = {
            self._policy_name(cell, label): (scores, self._share(label))
            for (cell, label), scores in self._assessed.items()
            if label in wanted
        }
        if not policies:
            raise InputError("this run has no policy whose value was estimated from your own log")
        return evaluation_of(policies)

    @property
    def is_evaluated(self) -> bool:
        """Whether there is an `evaluation`."""
        return bool(self._assessed)

    @cached_property
    def _assessed(self) -> dict[tuple[str, str], Scores]:
        first = {x: self._outcomes(*x).get(0) for x in product(self.cells, self.learners)}
        return {key: x.scores for key, x in first.items() if x and ASSESSED in x.scores.estimate}

    def _share(self, label: str) -> float:
        """Return a policy's share of the error rate. best is chosen in advance, and gets half."""
        sizes = Counter(each == "best" for _, each in self._assessed)
        return 1 / len(sizes) / sizes[label == "best"]

    def _policy_name(self, cell: str, label: str) -> str:
        return label if len(self.cells) == 1 else f"{label} ({cell})"

    @cached_property
    def _estimates(self) -> dict[tuple[str, str], dict[str, Any]]:
        """By cell and learner, the columns that a value has if it was estimated from a log."""
        first = {x: self._outcomes(*x).get(0) for x in product(self.cells, self.learners)}
        found = {key: x.scores.estimate if x else {} for key, x in first.items()}  # as in format 1
        if self.is_evaluated:
            evaluation = self.evaluation()
            table = evaluation.overall.assign(se=evaluation.table["se"].to_numpy())
            records = table.drop_duplicates("target").to_dict("records")
            for (key, scores), record in zip(self._assessed.items(), records, strict=True):
                found[key] = {column: record[column] for column in ESTIMATED} | {
                    "se": record["se"] * scores.estimate["widening"],
                    "warnings": " ".join(record["warnings"]),
                }
        return found

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each cell, metric, learner and trial."""
        return self._frame(
            {
                cell: [
                    {"learner": label, "metric": metric, "trial": trial, "score": score}
                    for metric, scores in by_metric.items()
                    for label in scores
                    for trial, score in scores[label].dropna().items()
                ]
                for cell, by_metric in self._scores.items()
            }
        )

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The validation score after each round, of the configuration that each trial chose."""
        return self._frame({cell: self.curve_rows(cell) for cell in self.cells})

    def curve_rows(self, cell: str) -> list[dict[str, Any]]:
        """One cell's part of `curves`."""
        return [
            {"learner": label, "trial": trial, "round": k + 1, "validation": score}
            for label in self.learners
            for trial, outcome in self._outcomes(cell, label).items()
            for k, score in enumerate(outcome.curve)
        ]

    @property
    def warnings(self) -> list[str]:
        """What the models warned of, and on a user's log what each estimate must be read with."""
        estimates = {label: each for (_, label), each in self._estimates.items()}
        own = [f"{label}: {x['warnings']}" for label, x in estimates.items() if x.get("warnings")]
        return [*super().warnings, *sorted(own)]

    def versus(self, learner: str, cell: str) -> list[dict[str, Any]]:
        """How far one learner is ahead of each other one in a cell, for each metric."""
        return [
            {
                "rival": rival,
                "metric": metric,
                **paired(scores[self._label(learner)], scores[rival]),
            }
            for rival in self.learners
            for metric, scores in self._scores[cell].items()
            if rival != self._label(learner)
        ]

    def policy(self, learner: str | None = None) -> TrainedPolicy:
        """Return the policy that a learner trained in the first trial of the only cell.

        Args:
            learner: Its label, as in the table. By default, `recommended`.
        """
        learner = self.recommended if learner is None else learner
        first = (self._outcomes(cell, self._label(learner)).get(0) for cell in self.cells)
        saved = {outcome.folder: outcome.files for outcome in first if outcome and outcome.folder}
        if len(saved) != 1:
            found = ", ".join(saved) or "none"
            raise InputError(f"{learner} needs to have one saved policy, and has {found}")
        [(folder, files)] = saved.items()
        if self.folder is not None:
            return load_policy(self.folder / folder)
        with TemporaryDirectory() as scratch:
            for name, content in files.items():
                Path(scratch, Path(name).name).write_bytes(content)
            return load_policy(scratch)

    @property
    def recommended(self) -> str:
        """The learner to use: ``best`` if it was trained, or else the one that validated best."""
        validation = self.table.groupby("learner", sort=False)["validation"].mean().dropna()
        if validation.empty:
            raise InputError("no learner of this run has trained a policy")
        if any(about.get("minimize") for about in self.cells.values()):
            validation = -validation
        return "best" if "best" in validation else str(validation.idxmax())

    def rules(self, cell: str) -> dict[str, str]:
        """Return the rules of each policy tree that a cell's first trial learned, by its label."""
        first = {label: self._outcomes(cell, label).get(0) for label in self.learners}
        return {label: each.rules for label, each in first.items() if each and each.rules}

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The record of each metric, by the label that the tables have for it."""
        outcomes = (x for x in self.stored.outcomes.values() if isinstance(x, LearnerOutcome))
        found = (metric for outcome in outcomes for metric, _ in outcome.scores.metrics)
        return {metric.label: metric for metric in (VALUE, *found)}

    @cached_property
    def learners(self) -> list[str]:
        """The learners' labels, in the order in which they were asked for."""
        return self.stored.labels("learner")

    def _outcomes(self, cell: str, learner: str) -> dict[int, LearnerOutcome]:
        return self.stored.by_trial(cell, learner, LearnerOutcome)

    def _label(self, learner: str) -> str:
        if (label := learner.strip().lower()) not in self.learners:
            raise unknown("learner of this run", label, self.learners)
        return label

    @cached_property
    def _scores(self) -> dict[str, dict[str, pd.DataFrame]]:
        """By cell and metric, (trials, learners) scores. One that failed in any trial has none."""

        def by_metric(cell: str) -> dict[str, pd.DataFrame]:
            found: dict[str, dict[str, dict[int, float]]] = {}
            for label in self.learners:
                outcomes = self._outcomes(cell, label)
                if not any(outcome.error for outcome in outcomes.values()):
                    for trial, outcome in outcomes.items():
                        for metric, score in outcome.scores.by_label.items():
                            found.setdefault(metric, {}).setdefault(label, {})[trial] = score
            return {
                metric: pd.DataFrame(scores, columns=self.learners, dtype=float)
                for metric, scores in (found or {"value": {}}).items()
            }

        return {cell: by_metric(cell) for cell in self.cells}


def _summary(scores: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """By learner, from one metric's (trials, learners) scores."""
    means, errors, counts = scores.mean(), scores.sem(), scores.count()
    ranked = list(means.dropna().sort_values(ascending=False, kind="stable").index)
    columns, found = dict(zip(scores.columns, scores.to_numpy().T, strict=True)), {}
    for label, mean, error, count in zip(scores.columns, means, errors, counts, strict=True):
        rival = next((each for each in ranked if each != label), None) if count else None
        test = paired(columns[label], columns[rival]) if rival else UNTESTED
        found[label] = {"mean": mean, "se": error, "trials": count, "rival": rival, **test}
    return found


def paired(own: ArrayLike, rival: ArrayLike) -> dict[str, float]:
    """The mean lead over a rival, with the two-sided paired t-test. A missing trial is NaN."""
    lead = np.asarray(own, float) - np.asarray(rival, float)
    if len(lead := lead[~np.isnan(lead)]) < 2:
        return UNTESTED | ({"gap": float(lead[0])} if len(lead) else {})
    gap, error = float(lead.mean()), float(lead.std(ddof=1)) / math.sqrt(len(lead))
    t = abs(gap) / error if error else math.inf if gap else 0.0
    return {"gap": gap, "gap_se": error, "p_value": float(2 * stdtr(len(lead) - 1, -t))}


def _chosen_learners(outcomes: list[LearnerOutcome]) -> str | None:
    """Name what a learner that chooses among others chose, with counts if the trials differ."""
    counts = Counter(each.chosen["learner"] for each in outcomes if "learner" in each.chosen)
    names = (f"{name} ({k})" if len(counts) > 1 else str(name) for name, k in counts.most_common())
    return ", ".join(names) or None


def _facts(outcomes: list[LearnerOutcome], has_folder: bool) -> dict[str, Any]:
    first, error = outcomes[0] if outcomes else LearnerOutcome(), failure(outcomes)
    sound = [] if error else outcomes
    return {
        "validation": sum(x.validation for x in sound) / len(sound) if sound else math.nan,
        "propensity_source": first.propensities,
        "stand_in": first.stand_in,
        "chosen": typical([outcome.chosen for outcome in sound]),
        "chose": _chosen_learners(sound),
        "saved": first.folder if has_folder else None,
        "error": error,
    }
