"""Features in which a linear model is a smooth non-linear one (Nyström's method)."""

import numpy as np

from opebench.core.blocks import blocks
from opebench.models.design import centred
from opebench.models.threads import for_each

MAX_LANDMARKS = 200
MAX_CELLS = 2**25
MAX_WEIGHTS = 2**21


def kernel_features(features: np.ndarray, n_actions: int, seed: int) -> np.ndarray:
    """Map ``features`` so that a ridge penalty is a Gaussian process's prior.

    The kernel is exp(−distance² / median distance²). Large logs and large action sets get fewer
    landmarks, which bounds the memory.
    """
    count = max(8, min(MAX_LANDMARKS, MAX_CELLS // len(features), MAX_WEIGHTS // n_actions))
    chosen = np.random.default_rng(seed).choice(len(features), min(count, len(features)), False)
    landmarks = features[chosen]

    def squared_distances(x: np.ndarray) -> np.ndarray:
        distances: np.ndarray = x @ (-2 * landmarks.T)
        distances += np.einsum("rf,rf->r", x, x)[:, None]
        distances += np.einsum("lf,lf->l", landmarks, landmarks)
        return distances.clip(0, out=distances)

    among = squared_distances(landmarks)
    if not (apart := among[among > 1e-3]).size:
        return features
    rate = -1 / float(np.median(apart))
    strength, axes = np.linalg.eigh(np.exp(rate * among.astype(np.float64)))
    kept = strength > 1e-4 * strength.max()
    whiten = np.array(axes[:, kept] / np.sqrt(strength[kept]), np.float32)

    whiten *= 4  # the kernel's variance is below 1; this suits the search's first penalty
    mapped = np.empty((len(features), 1 + whiten.shape[1]), np.float32)

    def fill(block: slice) -> None:
        mapped[block, 0] = 1
        mapped[block, 1:] = np.exp(rate * squared_distances(features[block])) @ whiten

    for_each(fill, blocks(len(features), count))
    return centred(mapped)
