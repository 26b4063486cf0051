"""What the logging policy knows about actions that it seldom takes.

A reward model can only extrapolate to such actions, and a greedy policy seeks out its errors. If
production avoids them for good reason, then the few that were logged fall short of the model's
predictions, by more the less likely they were. That trend is estimated, and taken off the log-odds.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from opebench.core.actions import from_table
from opebench.core.blocks import softmax
from opebench.models.softmax import action_counts, fit_softmax
from opebench.policies.ranker import Linear, Scorer, on_offer
from opebench.policies.task import Inputs, Shared, Task

MIN_Z = 2
"""The standard errors by which the trend must exceed 0, if it is to be used."""
NEWTON_STEPS = 12
EDGE = 1e-5


@dataclass(frozen=True, eq=False)
class Preference(Shared):
    """These scores are log β̂(a|x), less its mean under β̂.

    Attributes:
        floor: Added to each probability, since the log says nothing of smaller ones.
    """

    saved_as: ClassVar[str] = "preference"
    logging: Linear
    floor: float

    @classmethod
    def fit(cls, task: Task) -> Preference:
        log = task.log
        fit = fit_softmax(task.inputs.features, action_counts(log), candidates=log.candidates)
        return cls(Linear(fit.weights), 1 / log.n)

    def __call__(self, inputs: Inputs) -> np.ndarray:
        probs = softmax(on_offer(self.logging(inputs), inputs))
        logs = np.log(probs + self.floor)
        return np.asarray(logs - np.einsum("ca,ca->c", probs, logs)[:, None])

    def at_logged(self, task: Task) -> np.ndarray:
        return task.log.at_logged(from_table(lambda some: self(task.inputs[some])))


@dataclass(frozen=True, eq=False)
class Correction:
    """A logistic regression of rewards on a constant, predicted log-odds, and `Preference`."""

    saved_as: ClassVar[str] = "correction"
    preference: Preference
    weights: tuple[float, ...]

    @classmethod
    def fit(
        cls,
        preference: Preference,
        logged: np.ndarray,
        predicted: np.ndarray,
        fraction: np.ndarray,
        counts: np.ndarray,
    ) -> Correction | None:
        """Fit it to held-out predictions. Return None unless the log shows a rising trend.

        Args:
            logged: The preference at each row's own action.
            counts: How much each row counts.
        """
        x = np.column_stack([np.ones(len(logged)), _log_odds(predicted), logged])
        weights = start = np.array([0.0, 1.0, 0.0])
        for _ in range(NEWTON_STEPS):  # with a standard normal prior around no correction
            mean = expit(x @ weights)
            covariance = np.linalg.inv((x.T * (counts * mean * (1 - mean))) @ x + np.eye(3))
            step = covariance @ ((counts * (fraction - mean)) @ x - (weights - start))
            weights = weights + step / max(1, np.abs(step).max())
        dispersion = counts @ (fraction - mean) ** 2 / (counts @ (mean * (1 - mean)))
        if weights[1] <= 0 or weights[2] <= MIN_Z * np.sqrt(dispersion * covariance[2, 2]):
            return None
        return cls(preference, tuple(weights.tolist()))

    def apply(self, predicted: np.ndarray, preference: np.ndarray) -> np.ndarray:
        """Correct predictions from 0 to 1, given the preference at the same actions."""
        intercept, slope, trend = self.weights
        return np.asarray(expit(intercept + slope * _log_odds(predicted) + trend * preference))


@dataclass(frozen=True, eq=False)
class Supported:
    """These are a model's scores, with the actions that logging avoids put after the others.

    Attributes:
        least: The estimated propensity below which an action counts as avoided.
    """

    saved_as: ClassVar[str] = "supported"
    model: Scorer
    logging: Linear
    least: float

    def __call__(self, inputs: Inputs) -> np.ndarray:
        scores, probs = self.model(inputs), softmax(on_offer(self.logging(inputs), inputs))
        avoided = probs < np.minimum(self.least, probs.max(axis=1, keepdims=True))
        return np.asarray(scores - avoided * (np.ptp(scores, axis=1, keepdims=True) + 1))


def _log_odds(predicted: np.ndarray) -> np.ndarray:
    return np.asarray(logit(EDGE + (1 - 2 * EDGE) * np.minimum(predicted, 1)))
