"""The mixture of a pooled log's loggers, and the sample whose propensities it gives.

A row of logger j gets the importance weight π λ_j(x,a) / (s_j β_j), where s_j is the logger's share
of the rows. That is unbiased for any λ that sums to 1 over the loggers and is 0 wherever β_j is
(Veach and Guibas 1995). With λ_j = s_j β_j / β̄, it is π/β̄ for the mixture β̄ = Σ s_j β_j.

So where only a row's own β_j is logged, models of the loggers are needed for λ alone. A wrong model
then costs precision, and adds no bias unless it credits a logger with actions that it never takes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtri

from opebench.core.blocks import Floats
from opebench.core.loggers import PooledLog
from opebench.core.sample import Models, Sample, Source

CUTOFFS = (0, 0.003, 0.03, 0.15, 0.5, 0.8, 0.95, 0.99, np.inf)
"""A logger that may not cover the target counts only where its model is above one of these."""
FALSE_ALARMS = 0.002
"""The chance with which each of the two tests finds that like loggers differ."""
SHORTFALL = 0.05
"""A logger covers the target unless its mean weight is short of 1 by this, and beyond chance."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """What each logger would have done in each row of a pooled log."""

    log: PooledLog
    logger: np.ndarray
    """Each row's column of `each`. Past a limit, the smallest loggers share one."""
    own: np.ndarray
    """Each row's propensity under its own logger."""
    each: np.ndarray
    """Each logger's (rows, loggers) probability of the logged actions."""
    is_modelled: bool
    """Whether `own` is logged while `each` is estimated."""

    @cached_property
    def shares(self) -> np.ndarray:
        return np.bincount(self.logger, self.log.weight, self.each.shape[1]) / self.log.n

    def take(self, rows: np.ndarray) -> Mixture:
        """Return the mixture of some rows alone, in which the loggers have other shares."""
        present, logger = np.unique(self.logger[rows], return_inverse=True)
        each = self.each[np.ix_(rows, present)]
        return Mixture(self.log.take(rows), logger, self.own[rows], each, self.is_modelled)

    def propensity(self, cutoffs: np.ndarray | float = 0) -> np.ndarray:
        """Return s_j β_j / λ_j for each row, which is infinite where the row does not count."""
        return self._propensity(self._credit(cutoffs))

    def propensity_for(self, target_prob: np.ndarray) -> np.ndarray:
        """Return the propensities, with the cutoff that suits a target. No reward decides it.

        It weighs the bias from weight that is missing against the weights' variance.
        """
        log = self.log
        short = shortfalls(log, self.logger, target_prob / self.own, errors=2) > 0
        if not self.is_modelled or not short.any():
            return self.propensity()

        def loss(propensity: np.ndarray) -> float:
            ratio = target_prob / propensity
            return max(1 - log.mean(ratio), 0) ** 2 + log.mean(ratio**2) / log.n

        return min((self.propensity(np.where(short, x, 0)) for x in CUTOFFS), key=loss)

    def differs(self, residual: np.ndarray, predictions: np.ndarray) -> bool:
        """Say whether the loggers met other contexts, or other rewards for the same actions.

        Args:
            residual: Each row's reward, less the reward model's prediction.
            predictions: The model's (rows, m) predictions for a few actions.
        """
        log, count = self.log, int(np.count_nonzero(self.shares))
        if count < 2:
            return False
        least = np.zeros(len(self.shares))
        if self.is_modelled:  # a logger may never take what is less likely than all that it took
            np.minimum.at(least := least + 1, self.logger, 0.9 * self.own)
        credit = self._credit(least)
        # Under these weights, the rows are as if the models had logged them.
        modelled = self.each @ self.shares / self._propensity(credit)
        contexts = predictions - [log.mean(each) for each in predictions.T]
        matters = log.reward.std() / log.n**0.5
        for j in np.flatnonzero(self.shares):
            is_own = self.logger == j
            if self._goes_with(is_own, credit[:, j], modelled * residual, count):
                return True
            for each in contexts.T:
                if abs(log.mean((is_own - self.shares[j]) * each)) > matters and self._goes_with(
                    is_own, self.shares[j], each, count * contexts.shape[1]
                ):
                    return True
        return False

    def _credit(self, cutoffs: np.ndarray | float) -> np.ndarray:
        """Return λ. Where no logger passes its cutoff, they all count."""
        mass = self.each * self.shares + 1e-300
        passed = mass * (self.each >= cutoffs)
        mass = np.where(passed.max(axis=1, keepdims=True) > 1e-300, passed, mass)
        return np.asarray(mass / mass.sum(axis=1, keepdims=True))

    def _propensity(self, credit: np.ndarray) -> np.ndarray:
        own = credit[np.arange(self.log.n), self.logger]
        scaled = self.shares[self.logger] * self.own
        propensity = np.full(self.log.n, np.inf)
        return np.asarray(np.divide(scaled, own, out=propensity, where=own * scaled > 1e-200))

    def _goes_with(
        self, is_own: np.ndarray, chance: np.ndarray | float, values: np.ndarray, tests: int
    ) -> bool:
        """Test whether values say more of which rows are a logger's than its chance does."""
        log = self.log
        values = values if log.weight is None else values * log.weight
        terms = (is_own - chance) * values
        sums = terms if log.group is None else np.bincount(log.group, terms)
        variance = max(sums @ sums, (chance * (1 - chance) * values) @ values, values.var())
        return bool(abs(sums.sum()) > -ndtri(FALSE_ALARMS / 2 / tests) * variance**0.5)


def logger_means(log: PooledLog, logger: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean of each logger's values, by the rows' weights."""
    own = np.ones(log.n) if log.weight is None else log.weight
    return np.bincount(logger, own * values) / np.maximum(np.bincount(logger, own), 1e-300)


def shortfalls(log: PooledLog, logger: np.ndarray, ratio: np.ndarray, errors: float) -> np.ndarray:
    """Return 1 less each logger's mean weight, or 0 if that is within so many standard errors."""
    mean, rows = logger_means(log, logger, ratio), np.bincount(logger)
    variance = logger_means(log, logger, (ratio - mean[logger]) ** 2) + (1 - mean) ** 2
    is_short = (1 - mean) * np.sqrt(rows) > errors * np.sqrt(variance)
    return np.where(is_short & (mean < 0.999), 1 - mean, 0)


class Mixtures(Models, Protocol):
    """The models of a pooled log."""

    def mixture(self, source: Source) -> Mixture:
        """Return the loggers' probabilities, with each row's own either logged or estimated."""

    def loggers_differ(self, source: Source) -> bool:
        """Say whether the loggers met other contexts or rewards, so that they cannot be mixed."""


@dataclass(frozen=True, eq=False)
class PooledSample(Sample):
    """A sample of a pooled log. Its propensities are the mixture's, unless the loggers differ."""

    log: PooledLog
    models: Mixtures

    @property
    def propensity(self) -> Floats:
        if self.source != "logged" or self.models.loggers_differ(self.source):
            return super().propensity
        return self.mixture_propensity

    @property
    def mixture_propensity(self) -> Floats:
        """This is β̄(a|x), the mixture's probability of the logged action."""
        if self.source == "logged" and self.log.mixture is not None:
            return self.log.mixture
        return self.cached(
            ("mixture", self.source),
            lambda: self.models.mixture(self.source).propensity_for(self.target_prob),
        )

    @property
    def own_ratio(self) -> Floats:
        """This is π/β_j, the importance weight by the row's own logger."""
        own = self.log.propensity if self.source == "logged" else None
        own = self.models.mixture(self.source).own if own is None else own
        return np.asarray(self.target_prob / own)

    def uncovered(self) -> str | None:
        """Name the loggers that leave out some of what the target does, if any do."""
        labels, logger = self.log.logger.categories, self.log.logger.codes
        short = shortfalls(self.log, logger, self.own_ratio, errors=3.5)
        found = [
            f"The logger {labels[j]} does not cover the target: it never, or almost never, takes "
            "some of the target's actions."
            for j in np.flatnonzero(short > SHORTFALL)[:3]
        ]
        return " ".join(found) or None
