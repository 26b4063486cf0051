"""``auto``: stack the reward models, then correct the stack as far as the weights can be trusted.

Weights have little bias and much variance, and a model the reverse. So the model is made as good
as the log allows, above all where the target acts, and the weights are left a small job.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from typing import Self

import numpy as np

from opebench.core.actions import Actions, from_table
from opebench.core.blocks import Floats, Index, sigmoid
from opebench.core.sample import Prediction, Sample
from opebench.estimators.apply import parse_estimator, tuned_terms
from opebench.estimators.diagnostics import is_on_policy
from opebench.estimators.estimate import Estimate, normalised
from opebench.estimators.registry import estimator

CAP_POWER = 0.25
"""Weights are capped at n to this power, so the cap lifts as the log grows."""

PRECISION = 4.0
"""The precision of the Gaussian prior on each stacking coefficient."""

RARE = 5
"""An action is rare if it has fewer rows than this."""

TOLERANCE = 2.0
"""How many standard errors the result may lie from that of a higher cap."""


@dataclass(frozen=True)
class StackFeature:
    """A feature of the stack is a prediction for every action, such as a reward model's."""

    known: Prediction
    scale: Callable[[np.ndarray], np.ndarray]
    prior: float
    """The slope that it has unless the log shows otherwise."""


@estimator("auto", source="ours; its correction is that of van der Laan and Rubin 2006")
def auto(sample: Sample) -> Estimate:
    """A stack of reward models, corrected by capped weights and held near the uncapped answer.

    1. A logistic regression combines the cross-fitted reward models with log π and log β̂, since
       both policies often know something of the reward.
    2. Its log-odds are shifted until the residuals average 0 under the capped weights.
    3. A logged propensity may know more than β̂ does, but only of its own row. What it adds to the
       regression is averaged under looser weights, which it can bear as it is not a noisy reward.
    4. If a higher cap would change the result by more than chance, the result follows it.

    Given only the target's probabilities of the logged actions, it is sn-shrinkage. If the
    target is the logging policy, it is the mean reward. For lists it also chooses how much of the
    list to trust, and for continuous actions the bandwidth.
    """
    return best_estimate(sample)


@singledispatch
def best_estimate(sample: Sample) -> Estimate:
    """Return what ``auto`` estimates. The sample of another kind of log may register its own."""
    if is_on_policy(sample.ratio):
        return Estimate.of_terms(sample.reward)
    if sample.target.policy is None:
        fallback = tuned_terms(parse_estimator("sn-shrinkage"), sample)
        return replace(fallback, chosen={"estimator": "sn-shrinkage", **fallback.chosen})
    low, span = float(sample.reward.min()), float(np.ptp(sample.reward))
    if span == 0:
        return Estimate.of_terms(sample.reward)
    fraction = (sample.reward - low) / span
    features, cap = dict(_features(sample, low, span)), sample.n**CAP_POWER
    own = np.ones(sample.n) if sample.log.weight is None else sample.log.weight
    shares = partial(_shares, sample.ratio, own)
    weight = shares(cap)
    stack = _Stack.fit(list(features.values()), fraction, own, weight)
    expected = sample.under_target(stack.table)
    value = sample.mean(expected)
    chosen = dict(zip(features, stack.slopes.round(2).tolist(), strict=False))

    if sample.source == "logged":
        logged = replace(features["logging"], known=sample.models.logging("logged"))
        wider = _Stack.fit([*stack.features, logged], fraction, own, weight)
        value += shares(cap**2) @ (wider.logged - stack.logged)
        stack, chosen["propensity"] = wider, round(wider.slopes.item(-2), 2)

    residual = fraction - stack.logged
    variance = (residual**2 + stack.dispersion * stack.logged * (1 - stack.logged)) / 2
    highest = min(sample.ratio.max(), sample.n)
    shift, cap = _follow_higher_caps(shares, cap, highest, residual, variance)
    value = float(np.clip(value + shift, 0, 1))

    correction = normalised(sample, residual, np.minimum(sample.ratio, cap))[1]
    noise = expected + correction - sample.mean(expected + correction)
    chosen["cap"] = round(cap, 1)
    return Estimate(low + span * value, low + span * (value + noise), chosen=chosen)


@dataclass(frozen=True)
class _Stack:
    """A logistic model of the reward, as a fraction of its range, from the features."""

    features: Sequence[StackFeature]
    slopes: np.ndarray
    """One for each feature, and then the intercept."""

    logged: np.ndarray
    dispersion: float

    @classmethod
    def fit(
        cls,
        features: Sequence[StackFeature],
        fraction: np.ndarray,
        own: np.ndarray,
        weight: np.ndarray,
    ) -> Self:
        """Fit the slopes by the rows' ``own`` weights, and then the intercept by ``weight``."""
        ones = np.ones(len(fraction))
        design = np.array([*(feature.scale(feature.known.logged) for feature in features), ones]).T
        prior = np.array([*(feature.prior for feature in features), 0])
        precision = np.append(np.full(len(features), PRECISION), 0.1)
        dispersion = dispersion_of(fraction, sigmoid(design @ prior))
        slopes = prior + ridge_logistic(
            design, design @ prior, fraction, own / dispersion, precision
        )
        trust = weight / (weight @ weight) / dispersion  # by their effective number of rows
        slopes[-1] += ridge_logistic(
            design[:, -1:], design @ slopes, fraction, trust, precision[-1:]
        )[0]
        return cls(features, slopes, sigmoid(design @ slopes), dispersion)

    def table(self, contexts: Index, actions: Actions | None = None) -> np.ndarray:
        *slopes, intercept = self.slopes.tolist()
        pairs = zip(slopes, self.features, strict=True)
        return sigmoid(
            sum(
                (s * feature.scale(feature.known.table(contexts, actions)) for s, feature in pairs),
                intercept,
            )
        )


def _features(sample: Sample, low: float, span: float) -> Iterator[tuple[str, StackFeature]]:
    n_offered = sample.log.n_offered

    def log_odds(reward: np.ndarray) -> np.ndarray:
        fraction = np.clip((reward - low) / span, 1e-6, 1 - 1e-6)
        odds: np.ndarray = np.log(fraction / (1 - fraction))
        return odds

    def log_preference(probs: np.ndarray) -> np.ndarray:
        """The log of a probability over the uniform one, with a floor for those near 0."""
        preference: np.ndarray = np.log(np.maximum(probs * n_offered, 0.007))
        return preference

    models = sample.models.reward_models()
    for name, model in models.items():
        yield name, StackFeature(model, log_odds, prior=1 / len(models))
    target = Prediction(sample.target_prob, sample.policy.prob)
    yield "target", StackFeature(target, log_preference, prior=0)
    yield "logging", StackFeature(logging_feature(sample), log_preference, prior=0)


@singledispatch
def logging_feature(sample: Sample) -> Prediction:
    """β̂, but uniform for actions that were not on offer, since that says nothing of their reward.

    An unlogged action was not on offer, and not merely unlikely, if no other action is rare.
    """
    model, n_actions = sample.models.logging("held-out"), sample.log.n_actions
    counts = np.bincount(sample.action, minlength=n_actions)
    if counts.all() or counts[counts > 0].min() < RARE:
        return model
    return replace(
        model, table=from_table(lambda ids: np.where(counts > 0, model.table(ids), 1 / n_actions))
    )


def dispersion_of(fraction: np.ndarray, predicted: np.ndarray) -> float:
    """The rewards' variance over that of 0/1 rewards with the same means."""
    if not (fraction % 1).any():
        return 1.0
    return float(
        np.clip(((fraction - predicted) ** 2).sum() / (predicted @ (1 - predicted)), 1e-3, 1)
    )


def ridge_logistic(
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


def _shares(ratio: np.ndarray, own: np.ndarray, cap: float) -> np.ndarray:
    """Capped weights times the rows' own, which sum to 1. Without any, the rows' own serve."""
    weight: np.ndarray = own * (np.minimum(ratio, cap) if own @ ratio else 1)
    weight /= weight.sum()
    return weight


def _follow_higher_caps(
    shares: Callable[[float], np.ndarray],
    cap: float,
    highest: float,
    residual: np.ndarray,
    variance: np.ndarray,
) -> tuple[float, float]:
    """The least shift that agrees with every higher cap, and the cap that forced it."""
    base, shift, binding = shares(cap), 0.0, cap
    while cap < highest:
        cap *= 3
        change = shares(cap) - base
        difference, slack = change @ residual, TOLERANCE * np.sqrt(change**2 @ variance)
        if abs(difference - shift) > slack:
            shift, binding = float(np.clip(shift, difference - slack, difference + slack)), cap
    return shift, binding
