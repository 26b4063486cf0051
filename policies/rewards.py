"""The one scale on which learners see rewards, whatever their origin and unit."""

from dataclasses import dataclass

import numpy as np

GRID = 2.0**-20
"""Rescaled rewards are rounded to multiples of this, which erases the rescaling's own rounding."""


@dataclass(frozen=True)
class RewardScale:
    """A learner sees (r − origin) / unit. Rewards of 0 and 1 stay as they are."""

    origin: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, reward: np.ndarray) -> RewardScale:
        """Put a low reward at 0 and a high one at 1, so that a few extreme ones move neither.

        The low one is the 10% quantile of the rewards below the maximum. The high one is the 90%
        quantile of those above the low one.
        """
        if not np.ptp(reward):
            return cls(float(reward[0]))
        low = np.quantile(reward[reward < reward.max()], 0.1, method="lower")
        high = np.quantile(reward[reward > low], 0.9, method="higher")
        return cls(float(low), float(high - low))

    def apply(self, reward: np.ndarray) -> np.ndarray:
        """Put rewards on this scale."""
        return np.asarray(np.rint((reward - self.origin) / self.unit / GRID) * GRID)

    def undo(self, value: float) -> float:
        """Put a policy's value back in the log's own unit."""
        return self.origin + self.unit * value
