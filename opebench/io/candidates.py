"""Reading a log with a row for each candidate."""

from dataclasses import replace
from typing import Any

import numpy as np

from opebench.core.candidates import MISSING, CandidateLog, flags
from opebench.core.errors import InputError
from opebench.io.builder import LogBuilder, LoggedData
from opebench.io.candidate_targets import from_choices, from_probabilities
from opebench.io.columns import Columns, Layout
from opebench.io.numbers import parse_probability
from opebench.io.tables import RawTable
from opebench.io.values import Values


class CandidateBuilder(LogBuilder):
    """Builds a `CandidateLog`. The items need no labels if they have features."""

    def __init__(self, table: RawTable, columns: Columns, layout: Layout) -> None:
        self.has_items = bool(columns.action)
        if columns.action_features and not self.has_items:
            columns = replace(columns, action=columns.chosen)
        super().__init__(table, columns, layout)
        unserved = {
            "--target-probs": (columns.target_probs, "Give the one column as --target-prob"),
            "--position": (columns.position, "Give the slot as --context"),
            "--logger": (columns.logger, "Give the column as --context"),
        }
        for flag, (given, advice) in unserved.items():
            if given:
                raise InputError(f"{flag} does not go with a row for each candidate. {advice}")
        [self.chosen], self.features = (
            self.places(columns.chosen),
            self.places(*columns.action_features),
        )
        outcomes = {self.chosen: "choice"} | dict.fromkeys(self.places(*columns.rewards), "reward")
        for place in outcomes.keys() & {*self.features, *self.context}:
            raise InputError(
                f"{table.describe(place)} is the {outcomes[place]}, so it cannot be context or an "
                "action feature, which are what was known before the choice was made"
            )

    def build(self) -> LoggedData:
        columns, values = self.columns, self.read()
        [decision] = self.places(columns.decision)
        arguments: dict[str, Any] = self.row_arguments(values) | {
            "decision": values.identifiers(decision),
            "chosen": values.columns[self.chosen],
            "reward": self.reward_of(values, self.reward),
            "action": values.identifiers(self.action) if self.has_items else None,
            "context": self.context_of(values),
            "propensity": self.propensity_of(values),
        }
        features = {self.table.names[k]: self.feature(values, k) for k in self.features}
        spread = [x for x in columns.target_action if self._is_spread_baseline(values, x)]
        certain = [x for x in columns.target_action if x not in spread]
        choices = {x: values.identifiers(self.place[x]) for x in certain}
        probs = {
            x: values.probabilities(self.place[x], gaps=True)
            for x in [*columns.target_prob, *spread]
        }
        rewards, notes = self.several_rewards(values), [*self.notes, *values.notes]
        del values  # The log sorts the features one at a time, so they are never in memory twice.
        log = CandidateLog(**arguments, action_features=((x, features.pop(x)) for x in [*features]))

        title = self.column_title
        targets = {name: from_choices(log, title(name), each) for name, each in choices.items()}
        targets |= {
            name: from_probabilities(log, title(name), each) for name, each in probs.items()
        }
        rewards = {name: self._of_chosen(log, name, each) for name, each in rewards.items()}
        return LoggedData(log, targets, notes, rewards)

    def reward_of(self, values: Values, place: int) -> np.ndarray:
        """Return one reward for each row of the table, with NaN where it is empty."""
        return self.signed(values.numbers(place, gaps=True), place)

    def propensity_of(self, values: Values) -> np.ndarray | None:
        if name := self.columns.propensity:
            return values.probabilities(self.place[name], gaps=True)
        if (fixed := super().propensity_of(values)) is None:
            return None
        chosen = flags("chosen", values.columns[self.chosen], len(fixed))
        return np.where(chosen, fixed, np.nan)

    def _is_spread_baseline(self, values: Values, name: str) -> bool:
        """Say whether a column is the baseline, and holds probabilities and not labels."""
        if name != self.columns.baseline:
            return False
        texts = values.labels(self.place[name]).categories[:1000]
        return any(0 < parse_probability(text) < 1 for text in texts)

    def _of_chosen(self, log: CandidateLog, name: str, by_row: np.ndarray) -> np.ndarray:
        reward = by_row[log.sets.source_row]
        log.refuse(self.column_title(name), np.isnan(reward) & log.was_chosen, MISSING)
        return np.asarray(reward[log.chosen])
