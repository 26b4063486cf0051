"""How tables and figures name the learning metrics, and their groups of users."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from opebench.synthetic.metrics import VALUE, Metric
from opebench.synthetic.ranking import METRICS


class Split(NamedTuple):
    """A way of dividing the test users into groups, each of which gets a score of its own."""

    name: str
    description: str
    axis: str

    def shows(self, metric: Metric) -> bool:
        """Say whether a metric belongs in this split's table and figure, which are of NDCG."""
        return metric.name == "ndcg" and split_of(metric) is self


BY_UNCERTAINTY = Split("uncertainty", "the logging model's uncertainty", "uncertainty")
BY_POSITIVES = Split(
    "group", "users' training positives, group 1 having the fewest", "users, from sparse to dense"
)
SPLITS = (BY_UNCERTAINTY, BY_POSITIVES)


def title_of(metric: Metric) -> str:
    """Return a metric's title without its group in a split, such as "NDCG@10"."""
    name = metric.name.upper() if metric.name in METRICS else metric.name
    return replace(metric, name=name, users=None if split_of(metric) else metric.users).label


def split_of(metric: Metric) -> Split | None:
    """Return the split of the users to which a metric's group belongs, if there is one."""
    if metric.users in ("high", "low"):
        return BY_UNCERTAINTY
    return BY_POSITIVES if metric.users and metric.users.startswith("group") else None


def group_of(metric: Metric) -> str:
    """Return the title of a metric's group, such as "high U" or "group 1"."""
    if split_of(metric) is BY_UNCERTAINTY:
        return f"{metric.users} U"
    return str(metric.users).replace("group", "group ")


def main_metric(metrics: Iterable[Metric]) -> Metric:
    """Return the metric that ranks the learners: the true value, or else the first NDCG."""
    return min(metrics, key=lambda metric: (metric != VALUE, metric.name != "ndcg"))
