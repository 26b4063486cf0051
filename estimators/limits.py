"""What the intervals assume of a log, and their confidence level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opebench.core import checks
from opebench.core.amounts import amount
from opebench.core.log import Log

type Bounds = tuple[float, float]


@dataclass(frozen=True)
class Limits:
    reward_range: Bounds
    is_bounded: bool
    """Whether no reward can lie outside the range, which a heavy tail's largest does not show."""
    level: float = 0.95
    min_propensity: float = 0.0
    notes: Sequence[str] = ()
    widening: float = 1.0
    """What multiplies the intervals' width, as where the target was learned from these rows."""

    @classmethod
    def of(
        cls,
        log: Log,
        stated: Bounds | None = None,
        floor: float | None = None,
        level: float = 0.95,
        logged: bool = False,
    ) -> Limits:
        """Check a log against the stated reward range and, if ``logged``, minimum propensity."""
        reward, propensity = log.reward, log.propensity
        low, high = stated or assumed_range(reward)
        checks.refuse(
            "reward",
            (reward < low) | (reward > high),
            lambda row: f"{reward[row]:g} is outside the reward range {low:g},{high:g}",
        )
        if logged and floor is not None and propensity is not None:
            checks.refuse(
                "propensity",
                propensity < floor * 0.99,  # allowing for rounding
                lambda row: f"{propensity[row]:g} is below the minimum propensity {floor:g}",
            )
        if stated is not None or np.isin(reward, (0, 1)).all():
            return cls((low, high), True, level, floor or 0)
        note = (
            f"Rewards were assumed to lie between {amount(low, 6)} and {amount(high, 6)}. "
            "If others are possible, give --reward-range."
        )
        ends_recur = all(np.count_nonzero(reward == end) > 2 for end in (low, high))
        return cls((low, high), ends_recur, level, floor or 0, [note])


def assumed_range(reward: np.ndarray) -> Bounds:
    """Return 0 to 1 for 0/1 rewards. Otherwise what was seen, and from 0 if that is one value."""
    low, high = float(reward.min()), float(reward.max())
    if {low, high} <= {0, 1}:
        return 0.0, 1.0
    return (low, high) if low < high else (min(low, 0.0), max(high, 0.0))
