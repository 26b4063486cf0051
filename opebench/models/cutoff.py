"""A cut-off on a score, such as "call everyone whose risk is above 0.7".

No threshold on a single column can follow it, and a logistic curve runs to 0 and 1 where real
rules keep some exploration. So a step's direction is fitted, with free heights on both sides.
"""

import numpy as np

STEPS = 40


def fit_cutoff(features: np.ndarray, outcome: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Fit outcome ≈ a + b tanh(features · weights) by least squares, and return the weights.

    It takes Levenberg-Marquardt steps from the weights ``start``.
    """
    outcome = ((outcome - outcome.mean()) / outcome.std()).astype(np.float32)

    def profile(weights: np.ndarray) -> tuple[float, np.ndarray, float, np.ndarray]:
        step = np.tanh(features @ weights.astype(np.float32))
        centred = step - step.mean()
        height = float(centred @ outcome / (centred @ centred + 1e-9))
        residual = outcome - height * centred
        return float(residual @ residual), step, height, residual

    weights, damping = start, 1.0
    loss, step, height, residual = profile(weights)
    for _ in range(STEPS):
        slopes = features * (height * (1 - step**2))[:, None]
        design = np.column_stack([slopes, step, np.ones_like(step)])
        curvature = design.T @ design + damping * np.eye(design.shape[1])
        proposal = weights + np.linalg.solve(curvature, design.T @ residual)[:-2]
        # A sharp rule is only reached in the limit, so a steeper step is tried too.
        tried = min(((profile(x), x) for x in (proposal, 1.5 * proposal)), key=lambda x: x[0][0])
        if (gain := loss - tried[0][0]) > 0:
            (loss, step, height, residual), weights, damping = *tried, damping / 4
            if gain < 0.05:
                break
        else:
            damping = 8 * damping + 0.01
    return weights
