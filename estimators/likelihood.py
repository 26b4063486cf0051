"""Empirical likelihood, solved in its dual (Owen 2001; Karampatziakis et al. 2020).

A distribution is admitted if it gives the known moments their mean of 0. It may put mass on rows
that could occur and did not. It is enough to list the extreme ones: the corners.

Rows and corners are alike vectors (1, moments...). An infinite weight is a direction, which is
written with 0 in place of the 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Shape = Callable[[float], tuple[float, float, float]]
"""A rising function of the mean log, with its first two derivatives."""


@dataclass(frozen=True)
class Likelihood:
    """The first moment is ρ − 1. ``counts`` says how many of the log's rows each row stands for."""

    rows: np.ndarray
    counts: np.ndarray
    corners: np.ndarray

    @cached_property
    def best(self) -> np.ndarray:
        """θ of the likeliest admitted distribution, which gives a row the mass 1 / (n θ·row)."""
        zeros = np.zeros(len(self.rows)), np.zeros(len(self.corners))
        return self._maximise(*zeros, lambda mean_log: (mean_log, 1, 0))[0]

    def lowest_mean(
        self, values: np.ndarray, at_corners: np.ndarray, drop: float
    ) -> tuple[np.ndarray, float]:
        """The least mean of ``values`` among distributions whose log-likelihood is within ``drop``
        of the best, and the θ that proves it. No value may be below −1."""
        loss = self.counts @ np.log(self.rows @ self.best) - self.counts.sum() * (self.best[0] - 1)
        allowance = (loss + drop) / self.counts.sum()

        def shape(mean_log: float) -> tuple[float, float, float]:
            return (geometric := float(np.exp(mean_log - allowance))), geometric, geometric

        return self._maximise(values, at_corners, shape)

    def _maximise(
        self, values: np.ndarray, at_corners: np.ndarray, shape: Shape
    ) -> tuple[np.ndarray, float]:
        """Maximise shape(mean log(value + θ·row)) − θ₀, keeping value + θ·corner ≥ 0.

        The problem is concave, so Newton's method follows a shrinking logarithmic barrier.
        """
        share = self.counts / self.counts.sum()
        first = np.eye(self.rows.shape[1])[0]

        def objective(theta: np.ndarray, barrier: float) -> float:
            inside, slack = values + self.rows @ theta, at_corners + self.corners @ theta
            if min(inside.min(), slack.min()) <= 0:
                return -np.inf
            return float(
                shape(share @ np.log(inside))[0] - theta[0] + barrier * np.log(slack).sum()
            )

        theta = np.concatenate([[2.5, 0.5], np.zeros(len(first) - 2)])
        stiffness = 0.0
        for barrier in np.logspace(-3, -11, 4) / len(self.corners):
            for _ in range(100):
                inside = values + self.rows @ theta
                rows = self.rows / inside[:, None]
                corners = self.corners / (at_corners + self.corners @ theta)[:, None]
                _, slope, bend = shape(share @ np.log(inside))
                mean = share @ rows
                gradient = slope * mean - first + barrier * corners.sum(axis=0)
                rows -= mean
                curvature = slope * (rows.T * share) @ rows + (slope - bend) * np.outer(mean, mean)
                # With the last barrier's curvature, a first step lands where the new one wants.
                step = _solve(curvature + max(stiffness, barrier) * corners.T @ corners, gradient)
                gain, settled, stiffness = gradient @ step, stiffness <= barrier, barrier
                if settled and gain < barrier / 10:
                    break
                here = objective(theta, barrier)
                lengths = (
                    t for t in 0.5 ** np.arange(60)
                    if objective(theta + t * step, barrier) > here + t * gain / 10
                )  # fmt: skip
                if (length := next(lengths, None)) is None:  # rounding hides what is left to gain
                    break
                theta = theta + length * step
        return theta, objective(theta, 0)


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve a system whose columns differ in scale, and of which some may repeat others."""
    scale = 1 / np.sqrt(np.diag(matrix) + 1e-300)
    scaled = matrix * np.outer(scale, scale) + 1e-14 * np.eye(len(scale))
    solution: np.ndarray = scale * np.linalg.solve(scaled, scale * vector)
    return solution
