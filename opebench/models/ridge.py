"""Fit one weight vector per action, with a ridge penalty that the data chooses.

The logging model and the reward model are both of this shape, and a pass over the log is their
whole cost. So the fit is L-BFGS started from a close guess at the Hessian, which takes about ten
passes, and the penalty is set by the evidence (MacKay 1992) on the way, which takes none.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from opebench.models.design import Design
from opebench.models.threads import in_threads

MAX_PASSES = 1000
WIDE = 2**16, 2**20
"""The numbers of weights from which threads pay, and up to which several searches fit in memory."""


class Pass(NamedTuple):
    """What one pass over the data learns about a weight matrix."""

    loss: float
    gradient: np.ndarray
    curvature: np.ndarray
    """For each action, about the loss's second derivative in its intercept."""

    dispersion: float | None = None
    """The residuals' variance over that for which the loss is a log-likelihood, unless that is
    known to be 1."""


@dataclass(frozen=True)
class Fit:
    weights: np.ndarray
    """(actions, features), with the intercepts first."""

    converged: bool


class Geometry:
    """Where each action's rows lie: a mean for each, and one covariance for all.

    Action a's Hessian is taken to be its curvature times (covariance + mean_a mean_aᵀ). On the
    covariance's own axes that is diagonal plus rank one, which inverts in linear time.
    """

    def __init__(
        self,
        design: Design,
        counts: sparse.csr_array,
        shared: bool = False,
        like: Geometry | None = None,
    ) -> None:
        """Measure the rows that (contexts, actions) ``counts`` hold.

        Args:
            shared: Whether a last weight vector serves all actions.
            like: The geometry of similar rows, whose covariance is taken over.
        """
        self.totals = counts @ np.ones(counts.shape[1], np.float32)
        """The rows of each context."""
        self.sums, self.rows = design.sums(counts), max(float(self.totals.sum(dtype=float)), 1)
        # One imaginary row at the origin keeps a rare action's mean from explaining everything.
        means = self.sums / (self.sums[:, :1] + 1)
        self.spread: np.ndarray
        self.axes: np.ndarray
        if like is None:
            within = (design.gram(self.totals) - self.sums.T @ means) / self.rows
            self.spread = np.zeros(design.width, np.float32)
            self.axes = np.eye(design.width, dtype=np.float32)
            spread, self.axes[1:, 1:] = np.linalg.eigh(within[1:, 1:])
            self.spread[1:] = np.maximum(spread, 0)
        else:
            self.spread, self.axes = like.spread, like.axes
        means[:, 0] = 1
        each = slice(0, len(means))
        self.parts = [(each, slice(1, None))]
        """The groups of weights for which the evidence picks a penalty each. Without a shared
        vector to fall back on, intercepts keep the first, weak one."""
        if shared:
            self.parts += [(each, slice(0, 1)), (slice(len(means), None), slice(None))]
            means = np.vstack([means, self.sums.sum(axis=0) / self.rows])
        self.means = means.astype(np.float32) @ self.axes


def fit_ridge(
    one_pass: Callable[[np.ndarray], Pass],
    geometry: Geometry,
    tolerance: float,
    penalty: float | None = None,
    share: float = 1.0,
    centred: bool = False,
) -> Fit:
    """Minimise the loss plus a ridge penalty.

    Unless the penalty is given, it is ``share`` of the one that the evidence asks for.
    It stops when the loss can fall by no more than ``tolerance`` nats a fitted degree of freedom.
    Sampling noise alone costs half a nat each.

    ``centred`` is for a loss that sees only the differences between actions. The penalty is then
    least where their weights sum to 0, so the search keeps to those and need not find them.
    """

    def measure(weights: np.ndarray) -> Pass:
        found = one_pass(weights @ geometry.axes.T)
        return found._replace(gradient=found.gradient.astype(np.float32) @ geometry.axes)

    search = _Search(geometry, measure, 1.0 if penalty is None else penalty, centred)
    revisions = 40 if penalty is None else 0  # bounded, so that the objective settles
    while search.passes < MAX_PASSES:
        step, gain, freedom = search.propose()
        if revisions and search.revise_penalty(step, freedom, share):
            revisions -= 1
        elif gain < tolerance * (1 + freedom.sum()) * search.noise(freedom):
            return Fit(search.result(step), converged=True)
        elif not search.move(step, gain):
            break
    return Fit(search.result(0), converged=False)


def fit_folds(fit: Callable[[int], Fit], folds: int, n_weights: int) -> list[Fit]:
    """Fit each fold. With many weights the search itself is slow, so the folds run side by side."""
    is_wide = WIDE[0] <= n_weights <= WIDE[1]
    return list(in_threads(fit, range(folds), least=2 if is_wide else np.inf))


class _Search:
    """The state of L-BFGS. Its history leaves the penalty out, so the penalty is free to change."""

    def __init__(
        self,
        geometry: Geometry,
        measure: Callable[[np.ndarray], Pass],
        penalty: float,
        centred: bool,
    ) -> None:
        self.geometry, self.measure, self.centred = geometry, measure, centred
        self.weights = np.zeros_like(geometry.means)
        self.penalty = np.full(self.weights.shape, penalty, np.float32)
        self.here, self.passes = measure(self.weights), 1
        self.history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=8)

    def result(self, step: np.ndarray | float) -> np.ndarray:
        return np.asarray((self.weights + step) @ self.geometry.axes.T)

    def propose(self) -> tuple[np.ndarray, float, np.ndarray]:
        """Return the next step, its expected gain, and each weight's degree of freedom."""
        solve, freedom = self._guess()
        gradient = self.here.gradient + self.penalty * self.weights
        pairs = [(s, y + self.penalty * s) for s, y in self.history]
        curved = [(s, y, along) for s, y in pairs if (along := np.vdot(s, y)) > 0]
        step, amounts = -gradient, []
        for s, y, along in reversed(curved):
            amounts.append(np.vdot(s, step) / along)
            step -= amounts[-1] * y
        step = solve(step)
        if curved:
            _, y, along = curved[-1]
            step *= along / np.vdot(y, solve(y))
        for (s, y, along), amount in zip(curved, reversed(amounts), strict=True):
            step += (amount - np.vdot(y, step) / along) * s
        return step, -float(np.vdot(gradient, step)) / 2, freedom

    def _guess(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """Return a solver for the geometry's Hessian, and the degrees of freedom that it implies.

        The intercepts are eliminated first, since their curvature would swamp the rest in float32.
        """
        curvature, means = self.here.curvature[:, None].astype(np.float32), self.geometry.means
        pivot = curvature + self.penalty[:, :1]
        reach = curvature / pivot
        left = reach * self.penalty[:, :1]
        inverse = 1 / (curvature * self.geometry.spread + self.penalty)
        inverse[:, 0] = 0
        lean = means * inverse
        length = _row_dots(means, lean)
        share = left / (1 + left * length)
        freedom = 1 - self.penalty * (inverse - share * lean**2)
        freedom[:, :1] = reach / (1 + left * length)

        def solve(vector: np.ndarray) -> np.ndarray:
            first = reach * vector[:, :1]
            along = _row_dots(lean, vector) - first * length
            solution: np.ndarray = inverse * vector - lean * (first + share * along)
            solution[:, :1] = vector[:, :1] / pivot - reach * along / (1 + left * length)
            return solution - solution.mean(axis=0) if self.centred else solution

        return solve, freedom

    def noise(self, freedom: np.ndarray) -> float:
        """The dispersion, corrected for the part of the noise that the fit has absorbed."""
        if self.here.dispersion is None:
            return 1.0
        left = max(1 - float(freedom.sum()) / self.geometry.rows, 0.05)
        return min(max(self.here.dispersion / left, 1e-3), 1.0)

    def revise_penalty(self, step: np.ndarray, freedom: np.ndarray, share: float) -> bool:
        """Take MacKay's update, degrees of freedom over squared length, if it changes much."""
        lengths, noise = (self.weights + step) ** 2, self.noise(freedom)
        revised = False
        for part in self.geometry.parts:
            if (fitted := float(freedom[part].sum())) > 0.05:
                wanted = share * noise * fitted / (float(lengths[part].sum()) + 1e-12)
                change = min(max(max(wanted, 1e-3) / float(self.penalty[part][0, 0]), 0.1), 10)
                if not 1 / 1.3 < change < 1.3:
                    self.penalty[part] *= change
                    revised = True
        return revised

    def move(self, step: np.ndarray, gain: float) -> bool:
        """Go along ``step``, backing off until the objective falls."""
        before = self.here.loss + self._cost(self.weights)
        rounding = 3e-7 * abs(before)  # passes run in float32
        for length in (0.3**k for k in range(12)):
            weights = self.weights + length * step
            there = self.measure(weights)
            self.passes += 1
            after = there.loss + self._cost(weights)
            if after <= before - 1e-3 * length * gain + rounding:
                self.history.append((length * step, there.gradient - self.here.gradient))
                self.weights, self.here = weights, there
                return True
        return False

    def _cost(self, weights: np.ndarray) -> float:
        return float(_row_dots(self.penalty * weights, weights).sum(dtype=float)) / 2


def _row_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    dots: np.ndarray = np.einsum("af,af->a", left, right)
    return dots[:, None]
