"""Kernel estimates at a row of bandwidths, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opebench.core.continuous import ContinuousLog
from opebench.estimators.continuous.kernels import Smoothed
from opebench.estimators.continuous.smoothing_bias import Posterior, infer_bias

MULTIPLES = 2.5 / 1.6 ** np.arange(16)
"""Bandwidths are these multiples of the logging policy's standard deviation in each context."""
MIN_ROWS = 30
"""The narrowest kernel must still hold this many rows."""
MIN_SPACINGS = 2.5
"""It must also reach this many steps of any rounding."""


@dataclass(frozen=True, eq=False)
class Bandwidths:
    """The self-normalised kernel estimates of a residual's mean, from the widest to the narrowest.

    Args:
        centre: The target's number in each context.
        spread: The unit of each context's bandwidth.
        propensity, residual: Each row's logging density, and what is to be smoothed.
        modelled: It returns the bias that the residual's model predicts for a smoothed target.
    """

    log: ContinuousLog
    centre: np.ndarray
    spread: np.ndarray
    propensity: np.ndarray
    residual: np.ndarray
    modelled: Callable[[Smoothed], float] | None = None

    def smoothed(self, step: int) -> Smoothed:
        """Return the target under the kernel of one of `MULTIPLES`."""
        bandwidth = np.maximum(MULTIPLES[step] * self.spread, MIN_SPACINGS * self.log.spacing)
        return Smoothed(self.log, self.centre, bandwidth)

    def ratio(self, step: int) -> np.ndarray:
        """Return each row's importance weight."""
        return np.asarray(self.log.at_logged(self.smoothed(step).prob) / self.propensity)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of one value a row under each kernel."""
        near, ratios = self._ratios
        return np.asarray(
            ratios @ (values if self.log.weight is None else values * self.log.weight)[near]
        )

    def blended_terms(self) -> np.ndarray:
        """Return one term a row, whose mean is the best guess at the estimates' limit."""
        (near, ratios), terms = self._ratios, np.full(self.log.n, self.posterior.offset)
        terms[near] += self.log.n * self.posterior.blend @ ratios * self.residual[near]
        return terms

    @cached_property
    def most_accurate(self) -> int:
        """The step with the least expected squared error."""
        return int(np.argmin(self.posterior.bias**2 + self.errors**2))

    @cached_property
    def errors(self) -> np.ndarray:
        """Each estimate's standard error."""
        return np.sqrt(self._moments[1].diagonal())

    @cached_property
    def posterior(self) -> Posterior:
        """What the estimates show of their own bias."""
        values, noise = self._moments
        if self.log.is_atom(self.centre).all():  # nothing is smoothed
            return Posterior(np.ones(1), 0.0, np.zeros(1))
        steps = range(len(values))
        modelled = self.modelled and np.array([self.modelled(self.smoothed(k)) for k in steps])
        return infer_bias(MULTIPLES[steps], values, noise, float(self.residual.std()), modelled)

    @cached_property
    def _ratios(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows under the widest kernel, and their (steps, rows) self-normalised weights."""
        near, ratios = np.flatnonzero(self.ratio(0)), list[np.ndarray]()
        own = 1 if self.log.weight is None else self.log.weight[near]
        for step in range(len(MULTIPLES)):
            ratio = self.ratio(step)[near]
            ratio /= (own * ratio).sum() or 1
            if step and (np.count_nonzero(ratio) < MIN_ROWS or np.array_equal(ratio, ratios[-1])):
                break
            ratios.append(ratio)
        return near, np.array(ratios)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The estimates and their covariance.

        A few heavy rows may have small residuals by luck, so half of each row's variance is the
        average one.
        """
        near, shares = self._ratios
        shares = shares if self.log.weight is None else shares * self.log.weight[near]
        values = self.means(self.residual)
        centred = self.residual[near] - values[0]
        usual = np.mean(centred**2) if centred.any() else self.residual.var()
        covariance = (shares * (centred**2 + usual) / 2) @ shares.T
        if (group := self.log.group) is not None and len(near):
            terms = shares * centred
            sums = np.array([np.bincount(group[near], each) for each in terms])
            excess, axes = np.linalg.eigh(sums @ sums.T - terms @ terms.T)
            covariance += axes * excess.clip(0) @ axes.T
        return values, covariance
