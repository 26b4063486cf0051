"""Learning metrics. This is the only place that parses labels such as ``ndcg@10:group1``."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Split(NamedTuple):
    """A way of dividing the test users into groups, each of which gets a score of its own."""

    name: str
    description: str
    axis: str


BY_UNCERTAINTY = Split("uncertainty", "the logging model's uncertainty", "uncertainty")
BY_POSITIVES = Split(
    "group", "users' training positives, group 1 having the fewest", "users, from sparse to dense"
)
SPLITS = (BY_UNCERTAINTY, BY_POSITIVES)


class Metric(NamedTuple):
    """A metric as it is shown: a title such as "NDCG@10", and the group of users, if it has one."""

    title: str
    split: Split | None = None
    group: str = ""


def parse_metric(label: str) -> Metric:
    whole, _, group = label.partition(":")
    title = re.sub(r"^(p|r|ndcg|map)(?=@|$)", lambda name: name[0].upper(), whole)
    if group in ("high", "low"):
        return Metric(title, BY_UNCERTAINTY, f"{group} U")
    if number := re.fullmatch(r"group(\d+)", group):
        return Metric(title, BY_POSITIVES, f"group {number[1]}")
    return Metric(title, None, group)


def main_metric(labels: Iterable[str]) -> str:
    """Return the label that ranks the learners: the true value, or else the first NDCG."""
    return min(labels, key=lambda label: (label != "value", not label.startswith("ndcg")))
