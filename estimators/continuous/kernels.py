"""Kernels, which turn a target's one number into a density that a log can be weighted to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from opebench.core.actions import Actions
from opebench.core.blocks import Index
from opebench.core.continuous import ContinuousLog, node_levels

type KernelName = Literal["epanechnikov", "gaussian", "triangular", "cosine"]
type Curve = Callable[[np.ndarray], np.ndarray]


class Kernel(NamedTuple):
    """A distribution around 0. The first two functions are given numbers within ``reach``."""

    density: Curve
    cumulative: Curve
    quantile: Curve
    reach: float = 1.0
    stretch: float = 1.0
    """Its bandwidth smooths as much as Epanechnikov's if it is this many times as large."""


KERNELS: dict[KernelName, Kernel] = {
    "epanechnikov": Kernel(
        lambda u: 0.75 * (1 - u**2),
        lambda u: 0.5 + 0.75 * u - u**3 / 4,
        lambda p: 2 * np.sin(np.arcsin(2 * p - 1) / 3),
    ),
    "gaussian": Kernel(
        lambda u: np.exp(-(u**2) / 2) / np.sqrt(2 * np.pi), ndtr, ndtri, np.inf, 0.452
    ),
    "triangular": Kernel(
        lambda u: 1 - np.abs(u),
        lambda u: 0.5 + u - u * np.abs(u) / 2,
        lambda p: np.sign(p - 0.5) * (1 - np.sqrt(1 - np.abs(2 * p - 1))),
        stretch=1.099,
    ),
    "cosine": Kernel(
        lambda u: np.pi / 4 * np.cos(u * np.pi / 2),
        lambda u: (1 + np.sin(u * np.pi / 2)) / 2,
        lambda p: np.arcsin(2 * p - 1) * 2 / np.pi,
        stretch=1.028,
    ),
}


@dataclass(frozen=True, eq=False)
class Smoothed:
    """The policy that draws each context's action from a kernel around the target's number.

    The kernel is cut off at the logged range, and scaled up to make up for that (Kallus and Zhou
    2018). A number that is one of the log's atoms is not smoothed.
    """

    log: ContinuousLog
    centre: np.ndarray
    bandwidth: np.ndarray
    """These two have an entry for each context."""
    kernel: KernelName = "epanechnikov"
    boundary: bool = True
    """Without this, the density is the bare kernel's."""

    def prob(self, contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        assert actions is not None
        log, kernel = self.log, KERNELS[self.kernel]
        centre, width = self.centre[contexts, None], self.bandwidth[contexts, None]
        gap = (actions - centre) / width
        density = np.where(np.abs(gap) < kernel.reach, kernel.density(gap) / width, 0)
        if not self.boundary:
            return density
        density *= ~log.is_outside(centre) / np.maximum(self._inside(contexts)[1], 1e-300)
        if not len(log.atoms):
            return np.asarray(density)
        return np.asarray(
            np.where(log.is_atom(centre), actions == centre, density * ~log.is_atom(actions))
        )

    def support(self, contexts: Index, /) -> tuple[Actions, np.ndarray]:
        below, inside = self._inside(contexts)
        levels = node_levels(contexts, self.log.n_contexts)
        gaps = KERNELS[self.kernel].quantile((below + inside * levels).clip(1e-12, 1 - 1e-12))
        centre, width = self.centre[contexts, None], self.bandwidth[contexts, None]
        stays = self.log.is_atom(centre) | self.log.is_outside(centre)
        return centre + width * gaps * ~stays, np.full(levels.shape, 1 / levels.shape[1])

    def _inside(self, contexts: Index) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel's mass below the logged range, and within it."""
        kernel = KERNELS[self.kernel]
        ends = (self.log.bounds - self.centre[contexts, None]) / self.bandwidth[contexts, None]
        below, within = np.hsplit(kernel.cumulative(ends.clip(-kernel.reach, kernel.reach)), 2)
        return below, within - below
