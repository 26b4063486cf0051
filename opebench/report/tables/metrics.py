"""How learners and metrics are named, and the ways in which a metric is split among users."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_NAMES = {"p": "P", "r": "R", "ndcg": "NDCG", "map": "MAP"}


@dataclass(frozen=True)
class Split:
    """NDCG on parts of the users, as in ``ndcg@5:high`` or ``ndcg@10:group1``."""

    name: str
    pattern: str
    """What follows the colon, with the part in brackets."""

    label: str
    by: str
    axis: str

    def part(self, metric: str) -> str | None:
        """The name of the part that a metric measures, if it is one of this split's."""
        found = re.fullmatch(f"ndcg[^:]*:{self.pattern}", metric)
        return self.label.format(found[1]) if found else None


SPLITS = (
    Split("uncertainty", "(high|low)", "{} U", "the logging model's uncertainty", "uncertainty"),
    Split(
        "group",
        r"group(\d+)",
        "group {}",
        "users' training positives, group 1 having the fewest",
        "users, from sparse to dense",
    ),
)


def headline(metrics: Sequence[str]) -> str:
    """The metric that ranks the learners: the true value if it is known, or else the first NDCG."""
    if "value" in metrics:
        return "value"
    return next((metric for metric in metrics if metric.startswith("ndcg")), metrics[0])


def learner_name(row: Mapping[Any, Any]) -> str:
    return f"{row['learner']}{' (stand-in)' if row['stand_in'] else ''}"


def metric_name(metric: str) -> str:
    name, at, cutoff = metric.partition("@")
    return _NAMES.get(name, name) + at + cutoff
