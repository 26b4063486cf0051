"""The effect on the rewards that a fitted model may have missed.

Rewards that came straight from a fitted model would flatter every estimator that fits one. What
biases an estimator is an error that goes with the target's probability, the logging policy's, or
their ratio. So each trial adds such an effect, drawn from its posterior given the real log. It is
large where the log shows one, or has too few rows to rule one out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from opebench.core.blocks import sigmoid
from opebench.core.sample import Sample
from opebench.estimators.auto import dispersion_of, ridge_logistic
from opebench.synthetic.own_log.pairs import Pairs

KNOTS = np.array([[-6, -3, -1, 1, 3, 6], [-8, -4, -2, 0, 2, 6], [-1, 1, 2, 3, 4, 6]], np.float32)
"""The effect is a sum of three broken lines, which bend at these values of the three signals."""

SPREADS = (0.005, 0.03, 0.15)
"""Three equally likely priors, from a model that is right to one that is far off. Each is the
standard deviation of a line's slope, and of each piece's departure from it, in the log-odds of 0/1
rewards."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """A mixture of normal distributions, one for each prior, over the slopes of `design_of`."""

    shares: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    """The Cholesky factors of their covariances."""

    @classmethod
    def of(
        cls, design: np.ndarray, log_odds: np.ndarray, fraction: np.ndarray, weight: np.ndarray
    ) -> Self:
        """Regress rewards, as fractions of their scale, on top of a model's held-out log-odds.

        Each prior is weighted by Laplace's approximation to its evidence.

        Args:
            weight: How many independent rows each row is worth.
        """
        offset, parts = log_odds.astype(float), []
        dispersion = dispersion_of(fraction, sigmoid(offset.copy()))
        trust = weight / dispersion
        for spread in SPREADS:
            precision = np.append(0.01, np.full(design.shape[1] - 1, 1 / spread**2)) / dispersion
            slopes = ridge_logistic(design, offset, fraction, trust, precision)
            scores = offset + design @ slopes
            fit = trust @ (fraction * scores - np.logaddexp(0, scores)) - precision @ slopes**2 / 2
            mean = sigmoid(scores)
            information = (design.T * (trust * mean * (1 - mean))) @ design + np.diag(precision)
            root = np.linalg.cholesky(np.linalg.inv(information))
            parts.append((fit + np.log(np.diag(root) * np.sqrt(precision)).sum(), slopes, root))
        evidence, means, roots = map(np.array, zip(*parts, strict=True))
        return cls(softmax(evidence), means, roots)

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self.shares @ self.means)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        k = rng.choice(len(self.shares), p=self.shares)
        return np.asarray(self.means[k] + self.roots[k] @ rng.normal(size=self.means.shape[1]))


def signals_of(sample: Sample, pairs: Pairs) -> np.ndarray:
    """Return each pair's log π and log β̂, both over the uniform probability, and its log π/β̂."""
    log, policy = sample.log, sample.target.policy
    is_known = sample.source == "logged" and (log.logging_probs is not None or policy is None)
    model = sample.models.logging("logged" if is_known else "held-out")
    probs = (
        pairs.read(sample.target_prob, policy.prob if policy else None),
        pairs.read(model.logged, model.table),
    )
    target, logging = (np.log(np.maximum(each * log.n_offered, 1e-12)) for each in probs)
    return np.array([target, logging, target - logging], np.float32).T


def design_of(signals: np.ndarray) -> np.ndarray:
    """Return a constant, each broken line as a whole, and then each of their pieces."""
    starts, ends = KNOTS[:, :-1], KNOTS[:, 1:]
    pieces = signals[:, :, None].clip(starts, ends) - np.clip(0, starts, ends)
    return np.column_stack([np.ones(len(signals)), pieces.sum(2), pieces.reshape(len(signals), -1)])
