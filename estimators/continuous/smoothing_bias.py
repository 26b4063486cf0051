"""Inferring a kernel's smoothing bias, from how its estimate moves as it narrows.

A wide kernel gives a steady estimate and a narrow one an unbiased estimate. Between them lies a
curve that is seen through noise, and whose limit is wanted. Its prior is a mixture of Gaussians
that allows smooth rewards, kinks and cusps, of many sizes. The posterior then says how much bias
each bandwidth has, with no threshold to cross and no derivative to estimate.
"""

from typing import NamedTuple

import numpy as np

from opebench.core.blocks import softmax

SHAPES = np.array([(0.5, 3), (1, 3), (1, 0.8), (2, 3), (2, 0.8)])
"""The bias grows with some power of the bandwidth, up to some bandwidth at which it levels off."""
ROUGHNESS = 0.2
"""This share of the bias's variance follows no shape, and is a random walk."""
SIZES = np.geomspace(0.08, 3, 7)
"""The widest kernel's possible biases, in standard deviations of what is smoothed."""
KINK_SPREAD = 0.5
"""A kink's height is known up to this share of it."""
WIDEST_VARIANCE = 0.1
"""Models are fitted to the whole log, so the widest estimate of a residual is near 0. Its variance
is this share of its bias's."""


class Posterior(NamedTuple):
    """What is known of the estimates' limit, and of each one's distance from it."""

    blend: np.ndarray
    offset: float
    """The limit's posterior mean is ``blend`` times the estimates, plus ``offset``."""
    bias: np.ndarray
    """Each estimate's root mean squared bias."""


def infer_bias(
    widths: np.ndarray,
    values: np.ndarray,
    noise: np.ndarray,
    scale: float,
    modelled: np.ndarray | None = None,
) -> Posterior:
    """Average over the prior's components, by how well each explains the estimates.

    Args:
        widths: The bandwidths, from the widest, in standard deviations of the logged action.
        values, noise: The estimates of a residual's mean, and their covariance.
        scale: The residual's standard deviation.
        modelled: The bias that the reward model predicts for each kernel, if there is a model.
    """
    scale = scale or 1.0
    values, noise = values / scale, noise / scale**2
    bias = _power_laws(widths)
    mean, mass = np.zeros(bias.shape[:2]), np.full(len(bias), 1 / len(bias))
    if modelled is not None and len(widths) > 2:
        kinks = _rounded_kinks(widths, modelled / scale)
        slight = bias[len(SHAPES) // 2]
        bias = np.concatenate([bias, slight + KINK_SPREAD**2 * kinks[:, :, None] * kinks[:, None]])
        mean, mass = np.vstack([mean, kinks]), np.append(mass, np.full(len(kinks), 1 / len(kinks)))

    # These are the estimates' covariances with their limit, their biases and each other.
    with_limit = (1 + WIDEST_VARIANCE) * bias[:, :1, 0] - bias[:, 0]
    with_bias = bias - bias[:, :, :1]
    prior = bias + with_limit[:, :, None] - bias[:, :1]
    inverse = np.linalg.inv(prior + noise + 1e-12 * np.eye(len(values)))
    expected = mean - mean[:, :1]
    solved = np.matvec(inverse, values - expected)
    likelihood = (np.linalg.slogdet(inverse)[1] - np.vecdot(solved, values - expected)) / 2
    weight = softmax((likelihood + np.log(mass))[None])[0]

    variance = bias.diagonal(0, 1, 2) - np.vecdot(with_bias @ inverse, with_bias)
    squares = weight @ ((mean + np.matvec(with_bias, solved)) ** 2 + variance.clip(0))
    blends = np.matvec(inverse, with_limit)
    offset = -weight @ (mean[:, 0] + np.vecdot(blends, expected))
    return Posterior(weight @ blends, scale * float(offset), scale * np.sqrt(squares))


def _power_laws(widths: np.ndarray) -> np.ndarray:
    """Return the (components, widths, widths) covariances of the biases, from the smallest."""
    power, level = SHAPES.T[:, :, None]
    shapes = widths**power / (1 + (widths / level) ** power)
    first = (SIZES[:, None, None] * shapes / shapes[:, :1]).reshape(-1, len(widths), 1)
    second = first.swapaxes(1, 2)
    return np.asarray((1 - ROUGHNESS) * first * second + ROUGHNESS * np.minimum(first, second) ** 2)


def _rounded_kinks(widths: np.ndarray, modelled: np.ndarray) -> np.ndarray:
    """Return the (components, widths) biases if the model has rounded off a kink at the target.

    Such a model leaves a narrow spike in its residuals, which no wide kernel shows. But at a kink
    the mean reward is linear in the bandwidth. So each component takes the model to be right down
    to one bandwidth, and the truth to go on from there in a straight line.
    """
    slopes = (np.diff(modelled) / np.diff(widths))[:-1, None]
    steps = np.maximum(np.arange(len(widths)), np.arange(len(slopes))[:, None])
    return np.asarray(slopes * widths[steps] - modelled[steps])
