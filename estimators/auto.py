"""``auto``: stack the reward models, then correct the stack as far as the weights can be trusted.

Weights have little bias and much variance, and a model the reverse. So the model is made as good
as the log allows, above all where the target acts, and the weights are left a small job.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from opebench.core.blocks import Floats, Index, sigmoid
from opebench.core.sample import Prediction, Sample
from opebench.estimators.estimate import Estimate, weighted_mean
from opebench.estimators.method import Method
from opebench.estimators.registry import estimator

CAP_POWER = 0.25
"""Weights are capped at n to this power, so the cap lifts as the log grows."""

TOLERANCE = 2.0
"""How many standard errors the result may lie from that of a higher cap."""


@dataclass(frozen=True)
class Clue:
    """Something known of every action that may predict its reward, and what to expect of it."""

    known: Prediction
    scale: Callable[[np.ndarray], np.ndarray]
    prior: float
    precision: float


@estimator("auto", source="ours; its correction is that of van der Laan and Rubin 2006")
def auto(sample: Sample) -> Estimate:
    """A stack of reward models, corrected by capped weights and held near the uncapped answer.

    1. A logistic regression combines the cross-fitted reward models with log π and log β̂, since
       both policies often know something of the reward.
    2. Its log-odds are shifted until the residuals average 0 under the capped weights.
    3. If a higher cap would change the result by more than chance, the result follows it.

    Given only the target's probabilities of the logged actions, it is sn-shrinkage.
    """
    if sample.target.table is None:
        fallback = Method.parse("sn-shrinkage")(sample)
        return replace(fallback, chosen={"estimator": "sn-shrinkage", **fallback.chosen})
    low, span = float(sample.reward.min()), float(np.ptp(sample.reward))
    if span == 0:
        return Estimate.of_terms(sample.reward)
    fraction = (sample.reward - low) / span
    clues = dict(_clues(sample, low, span))

    design = np.column_stack(
        [*(c.scale(c.known.logged) for c in clues.values()), np.ones(sample.n)]
    )
    prior, precision = np.array([*((c.prior, c.precision) for c in clues.values()), (0, 0.1)]).T
    dispersion = _dispersion(fraction, sigmoid(design @ prior))
    trust = np.full(sample.n, 1 / dispersion)
    slopes = prior + _logistic(design, design @ prior, fraction, trust, precision)

    cap = sample.n**CAP_POWER
    weight = _shares(sample.ratio, cap)
    trust = weight / (weight @ weight) / dispersion  # they sum to the effective number of rows
    slopes[-1] += _logistic(design[:, -1:], design @ slopes, fraction, trust, precision[-1:])[0]

    def stacked(contexts: Index) -> np.ndarray:
        parts = zip(slopes.tolist(), clues.values(), strict=False)
        return sigmoid(
            sum((s * c.scale(c.known.table(contexts)) for s, c in parts), slopes.item(-1))
        )

    predicted, expected = sigmoid(design @ slopes), sample.under_target(stacked)
    residual = fraction - predicted
    variance = (residual**2 + dispersion * predicted * (1 - predicted)) / 2
    shift, cap = _follow_higher_caps(sample.ratio, cap, residual, variance)
    value = float(np.clip(expected.mean() + shift, 0, 1))

    weight = _shares(sample.ratio, cap)
    noise = (
        expected
        - expected.mean()
        + sample.n * weight * (residual - weighted_mean(residual, weight))
    )
    chosen = {**dict(zip(clues, slopes.round(2).tolist(), strict=False)), "cap": round(cap, 1)}
    return Estimate(low + span * value, low + span * (value + noise), chosen=chosen)


def _clues(sample: Sample, low: float, span: float) -> Iterator[tuple[str, Clue]]:
    n_actions = sample.log.n_actions

    def log_odds(reward: np.ndarray) -> np.ndarray:
        fraction = np.clip((reward - low) / span, 1e-6, 1 - 1e-6)
        odds: np.ndarray = np.log(fraction / (1 - fraction))
        return odds

    def log_preference(probs: np.ndarray) -> np.ndarray:
        """The log of a probability over the uniform one, with a floor for those near 0."""
        preference: np.ndarray = np.log(np.maximum(probs * n_actions, 0.007))
        return preference

    models = sample.models.reward_models()
    for name, model in models.items():
        yield name, Clue(model, log_odds, prior=1 / len(models), precision=4)
    target = Prediction(sample.target_prob, sample.target_table)
    yield "target", Clue(target, log_preference, prior=0, precision=4)
    yield "logging", Clue(sample.models.logging("held-out"), log_preference, prior=0, precision=4)


def _dispersion(fraction: np.ndarray, predicted: np.ndarray) -> float:
    """The rewards' variance over that of 0/1 rewards with the same means."""
    if not (fraction % 1).any():
        return 1.0
    return float(
        np.clip(((fraction - predicted) ** 2).sum() / (predicted @ (1 - predicted)), 1e-3, 1)
    )


def _logistic(
    design: np.ndarray, offset: np.ndarray, y: np.ndarray, weight: np.ndarray, precision: np.ndarray
) -> Floats:
    """A weighted ridge logistic regression with a few columns, by damped Newton steps."""
    slopes = np.zeros(design.shape[1])
    for _ in range(100):
        predicted = sigmoid(offset + design @ slopes)
        gradient = (weight * (y - predicted)) @ design - precision * slopes
        hessian = (design.T * (weight * predicted * (1 - predicted))) @ design + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        slopes += step / max(1, np.abs(design @ step).max() / 2)
        if gradient @ step < 1e-6:
            break
    return slopes


def _shares(ratio: np.ndarray, cap: float) -> np.ndarray:
    """Capped weights that sum to 1. Where no row has weight, all count alike."""
    weight: np.ndarray = np.minimum(ratio, cap) if ratio.any() else np.ones(len(ratio))
    weight /= weight.sum()
    return weight


def _follow_higher_caps(
    ratio: np.ndarray, cap: float, residual: np.ndarray, variance: np.ndarray
) -> tuple[float, float]:
    """The least shift that agrees with every higher cap, and the cap that forced it."""
    base, shift, binding = _shares(ratio, cap), 0.0, cap
    while cap < min(ratio.max(), len(ratio)):
        cap *= 3
        change = _shares(ratio, cap) - base
        difference, slack = change @ residual, TOLERANCE * np.sqrt(change**2 @ variance)
        if abs(difference - shift) > slack:
            shift, binding = float(np.clip(shift, difference - slack, difference + slack)), cap
    return shift, binding
