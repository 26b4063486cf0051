"""The records of how well a learned policy did."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Metric:
    """A measure of a policy, such as its value, or its NDCG@10 on one group of users."""

    name: str
    cutoff: int | None = None
    """The K of a ranking metric."""
    users: str | None = None
    """The part of the users that it is taken over, such as ``high`` or ``group1``."""

    @property
    def label(self) -> str:
        """Its name in every output, such as ``ndcg@10:group1``."""
        cutoff = "" if self.cutoff is None else f"@{self.cutoff}"
        return self.name + cutoff + (f":{self.users}" if self.users else "")


VALUE = Metric("value")


@dataclass(frozen=True)
class Scores:
    """A policy's test results in one trial."""

    metrics: Sequence[tuple[Metric, float]]
    estimate: dict[str, Any] = field(default_factory=dict)
    """Where the value is estimated from a log, further columns of its row, such as its interval."""

    @property
    def by_label(self) -> dict[str, float]:
        """Each metric's value, by its label."""
        return {metric.label: value for metric, value in self.metrics}
