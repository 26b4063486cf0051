"""UIPS: weights that allow for how unsure the logging model is, with its variants and controls."""

import math
from functools import partial

import numpy as np
from array_api_compat import array_namespace, is_torch_array
from numpy.typing import ArrayLike

from opebench.core.blocks import Floats
from opebench.core.errors import InputError
from opebench.core.method import Grid
from opebench.core.sample import Sample
from opebench.core.settings import NonNegative, Positive
from opebench.estimators.registry import weight_rule
from opebench.estimators.weights import GRID_SIZE, UIPS_POSTER

GRID: Grid = {"lam": np.logspace(0, 9, 10), "gamma": (0, 0.5, 1, 2, 4)}
GAMMAS = {"gamma": np.linspace(0, 9.8, GRID_SIZE)}
CONTROL = "a control of ours"

WIDE_GRID: Grid = {
    "lam": lambda sample: sample.n * np.logspace(-2, 4, 7),
    "gamma": lambda sample: np.array([0, 1, 2, 3, 4, 5.5, 7]) / sample.uncertainty.max(),
}
"""γU reaches 7, as with the authors' settings, whatever the scale of U on a log."""
WIDE_ETA2 = 10_000
"""The authors' highest η₂. With η₂ = 1, a large γU leaves no row any weight."""

_wide_rule = partial(
    weight_rule,
    grid=WIDE_GRID,
    tune="moments",
    propensities="estimated",
    needs=["all-target-probs"],
)


def uips_phi(
    ratio: ArrayLike,
    uncertainty: ArrayLike,
    lam: float = 10,
    gamma: float = 1,
    eta1: float = 1,
    eta2: float = 1,
) -> Floats:
    """The factor φ that minimises the worst error over the logging policy's confidence interval.

        φ = argmin_φ max_b λ (φ b/β̂ − 1)² + ρ²φ²,   for b/β̂ within [e^−γU, e^γU] / η
          = min( λ / (λ/η₁ e^−γU + η₁ρ² e^γU),  η₂ / cosh γU )

    Args:
        ratio: ρ = π/β̂, of any shape.
        uncertainty: U, of a shape that broadcasts with it.
        lam: λ, the price of bias against variance. No weight ρφ exceeds √λ/2.
        gamma: γ, the width of the interval in units of U.
        eta1, eta2: The ratio of the true softmax's normaliser to the model's, in each branch.
    """
    if not (min(lam, eta1, eta2) > 0 and gamma >= 0):
        raise InputError("lam, eta1 and eta2 must be above 0, and gamma at least 0")
    xp = array_namespace(ratio) if is_torch_array(ratio) else np
    # Each term is put together in log space, so it overflows only where φ is 0 to all decimals.
    with np.errstate(over="ignore", divide="ignore"):
        width = xp.clip(gamma * xp.asarray(uncertainty, dtype=xp.float64), max=1e4)
        reach = width + math.log(eta1)
        log_ratio = xp.log(xp.asarray(ratio, dtype=xp.float64))
        shrunk = 1 / (xp.exp(-reach) + xp.exp(reach + 2 * log_ratio - math.log(lam)))
        phi: Floats = xp.minimum(shrunk, eta2 / xp.cosh(width))
    return phi


@weight_rule("uips", grid=GRID, propensities="estimated", source=UIPS_POSTER)
def uips(
    sample: Sample, lam: Positive, gamma: NonNegative, eta1: Positive = 1, eta2: Positive = 1
) -> np.ndarray:
    """ω = ρ · min(λ / (λ/η₁ e^−γU + η₁ρ² e^γU), η₂ / cosh γU)."""
    ratio, uncertainty = sample.ratio, sample.uncertainty
    if is_torch_array(ratio) or ratio.all():
        return ratio * uips_phi(ratio, uncertainty, lam, gamma, eta1, eta2)
    rows, weight = np.flatnonzero(ratio), np.zeros(len(ratio))  # few, if the target is greedy
    weight[rows] = ratio[rows] * uips_phi(ratio[rows], uncertainty[rows], lam, gamma, eta1, eta2)
    return weight


@weight_rule("uips-constant", grid=GRID, propensities="estimated", source=CONTROL)
def uips_constant(
    sample: Sample, lam: Positive, gamma: NonNegative, eta1: Positive = 1, eta2: Positive = 1
) -> np.ndarray:
    """UIPS with the mean U in every row: what its parameters are worth without U."""
    return sample.ratio * uips_phi(sample.ratio, sample.uncertainty.mean(), lam, gamma, eta1, eta2)


@weight_rule("uips-shuffled", grid=GRID, propensities="estimated", source=CONTROL)
def uips_shuffled(
    sample: Sample, lam: Positive, gamma: NonNegative, eta1: Positive = 1, eta2: Positive = 1
) -> np.ndarray:
    """UIPS with each row given another row's U: the same spread, and no information."""
    shuffled = sample.cached(
        "shuffled uncertainty",
        lambda: np.random.default_rng(sample.models.seed).permutation(sample.uncertainty),
    )
    return sample.ratio * uips_phi(sample.ratio, shuffled, lam, gamma, eta1, eta2)


@_wide_rule("uips-wide", source=UIPS_POSTER)
def uips_wide(sample: Sample, lam: Positive, gamma: NonNegative) -> np.ndarray:
    """UIPS over the authors' range of γU and η₂, tuned by moments. Use sn-uips-wide.

    U can then move weight to rare actions, which pays where a few actions fill the log.
    """
    return uips(sample, lam, gamma, eta2=WIDE_ETA2)


@_wide_rule("uips-wide-constant", source=CONTROL)
def uips_wide_constant(sample: Sample, lam: Positive, gamma: NonNegative) -> np.ndarray:
    """uips-wide with the mean U in every row."""
    return uips_constant(sample, lam, gamma, eta2=WIDE_ETA2)


@_wide_rule("uips-wide-shuffled", source=CONTROL)
def uips_wide_shuffled(sample: Sample, lam: Positive, gamma: NonNegative) -> np.ndarray:
    """uips-wide with each row given another row's U."""
    return uips_shuffled(sample, lam, gamma, eta2=WIDE_ETA2)


@weight_rule("uips-p", grid=GAMMAS, propensities="estimated", source=UIPS_POSTER)
def uips_pessimistic(sample: Sample, gamma: NonNegative) -> np.ndarray:
    """ω = ρ e^−γU: always less weight where the model is unsure."""
    return sample.ratio * math.e ** (-gamma * sample.uncertainty)


@weight_rule("uips-o", grid=GAMMAS, propensities="estimated", source=UIPS_POSTER)
def uips_optimistic(sample: Sample, gamma: NonNegative) -> np.ndarray:
    """ω = ρ e^γU: always more weight where the model is unsure."""
    return sample.ratio * math.e ** (gamma * sample.uncertainty)
