"""``auto`` and the intervals for lists, which choose how much of each list to trust.

A slot's own weight is steady, but ignores the other slots. The weight of the list down to the slot
or of the whole list is unbiased under more click models, but grows heavy with every slot. So a
model of whole lists carries the estimate, the steadiest weights correct it, and the correction
moves towards that of heavier weights only where they differ by more than chance.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opebench.core.ranking_sample import RankingSample
from opebench.core.rankings import ClickModel
from opebench.core.sample import Sample
from opebench.estimators.auto import CAP_POWER, best_estimate
from opebench.estimators.diagnostics import is_on_policy
from opebench.estimators.estimate import Estimate
from opebench.estimators.evidence import Evidence, Unsupported, evidence_of
from opebench.estimators.rankings.reward_model import (
    Predicted,
    can_draw,
    drawn_lists,
    list_predictions,
)

CLICK_MODELS: tuple[ClickModel, ...] = ("independent", "cascade", "whole")
TRUST = 0.6
"""The share of the steadiest correction that is made, unless all of it differs beyond chance."""
TOLERANCE, CERTAIN = 2.2, 3.5
"""The standard errors by which a heavier correction must differ to count, and to show a click
model. One that is far noisier than the first needs more."""
FEW_ROWS = 30
"""Below this effective sample size, a slot's interval does not rest on the heavier weights."""
MODEL_DOUBT = 0.5
"""The interval then allows the model's effect of the other slots to be wrong by this share."""


class _Correction(NamedTuple):
    """A mean of the residuals under capped weights, which are normalised slot by slot."""

    click_model: ClickModel
    cap: float
    share: np.ndarray


class _Choice(NamedTuple):
    value: float
    terms: np.ndarray
    click_model: ClickModel
    """The click model that the log gives evidence of."""
    cap: float


@best_estimate.register
def _best_for_lists(sample: RankingSample) -> Estimate:
    if is_on_policy(sample.ratio) or np.ptp(sample.reward) == 0:
        return Estimate.of_terms(sample.reward)
    if sample.target.policy is not None and not sample.serves("cascade"):
        found = best_estimate.dispatch(Sample)(sample)
        return replace(found, chosen={"click_model": "independent", **found.chosen})
    choice = _choose(sample)
    chosen = {"click_model": choice.click_model, "cap": round(choice.cap, 1)}
    return Estimate(choice.value, choice.terms, chosen=chosen)


@evidence_of.register
def _evidence_of_lists(sample: RankingSample, model: bool = True) -> Evidence:
    return sample.cached(("evidence", sample.source, model), lambda: _evidence(sample, model))


def _evidence(sample: RankingSample, model: bool) -> Evidence:
    """Use the log's own click model, or a wider one if the log gives evidence of it."""
    changes: dict[str, object] = {}
    if sample.source == "logged" and sample.log.ranker is not None and can_draw(sample):
        changes["unsupported"] = _unsupported(sample)
    elif sample.source != "logged" and sample.log.action_features is not None:
        changes["unsupported"] = Unsupported(np.zeros(sample.n))  # features stand for unseen items
    click_model = sample.click_model
    if model and _has_list_model(sample) and not is_on_policy(sample.ratio):
        alone, together, _ = list_predictions(sample)
        changes |= {"q_logged": together.logged, "q_target": together.target}
        click_model = max(click_model, _choose(sample).click_model, key=CLICK_MODELS.index)
        if click_model != sample.click_model:
            heavier = sample.assuming(click_model).ratio
            total, squares = (np.bincount(sample.strata, heavier**k) for k in (1, 2))
            is_thin = (total**2 <= FEW_ROWS * squares)[sample.strata]
            changes["ratio"] = np.where(is_thin, sample.ratio, heavier)
            if is_thin.any():
                logged, target = np.subtract(together, alone)
                changes["bias"] = MODEL_DOUBT * is_thin * (target - sample.ratio * logged)
    if click_model != "independent":  # no one propensity then bounds the weights
        changes["top_prob"] = lambda: np.inf
    return Evidence.of(sample, model, **changes)


def _has_list_model(sample: RankingSample) -> bool:
    return can_draw(sample) and sample.serves("cascade") and bool(np.ptp(sample.reward))


def _choose(sample: RankingSample) -> _Choice:
    return sample.cached(("list choice", sample.source), lambda: _follow_heavier_weights(sample))


def _follow_heavier_weights(sample: RankingSample) -> _Choice:
    log, (predicted, found) = sample.log, _predictions(sample)
    own = np.ones(log.n) if log.weight is None else log.weight
    residual, (low, high) = sample.reward - predicted.logged, (log.reward.min(), log.reward.max())
    # A few heavy rows may have small residuals by luck, so each row also gets its expected square.
    room = ((predicted.logged - low) * (high - predicted.logged)).clip(0)
    variance = (residual**2 + room * (residual @ residual) / (room.sum() + 1e-300)) / 2

    corrections = _corrections(sample, own)
    first, cap = corrections[0].share, corrections[0].cap
    start = first * (TRUST if _has_list_model(sample) else 1)
    error, shift = np.sqrt(start**2 @ variance) + 1e-300, 0.0
    for other in corrections:
        change = other.share - start
        difference, noise = change @ residual, np.sqrt(change**2 @ variance)
        slack = noise * np.sqrt(TOLERANCE**2 + 2 * np.log(max(noise / error, 1)))
        if abs(difference - shift) > slack:
            shift, cap = float(np.clip(shift, difference - slack, difference + slack)), other.cap
        change = other.share - first
        if abs(change @ residual) > CERTAIN * np.sqrt(change**2 @ variance):
            found = max(found, other.click_model, key=CLICK_MODELS.index)
    value = float(np.clip(sample.mean(predicted.target) + start @ residual + shift, low, high))

    centred = residual - _slot_means(sample, residual, first)
    terms = predicted.target + log.n * first / (own + 1e-300) * centred
    return _Choice(value, value + terms - sample.mean(terms), found, cap)


def _predictions(sample: RankingSample) -> tuple[Predicted, ClickModel]:
    """Return the best predictions that the target allows, and the click model that they show."""
    if _has_list_model(sample):
        return list_predictions(sample)[1:]
    own = np.ones(sample.n) if sample.log.weight is None else sample.log.weight
    means = _slot_means(sample, sample.reward, own)
    return Predicted(means, means), _weights(sample)[0][0]


def _slot_means(sample: RankingSample, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Give each row the weighted mean of its slot."""
    sums, totals = (np.bincount(sample.strata, each) for each in (weight * values, weight))
    return np.asarray((sums / (totals + 1e-300))[sample.strata])


def _weights(sample: RankingSample) -> list[tuple[ClickModel, np.ndarray]]:
    """List the weights that both policies allow, from the steadiest to the heaviest."""
    found = [(x, sample.assuming(x).ratio) for x in CLICK_MODELS if sample.serves(x)]
    if found[0][0] != "independent" and _has_list_model(sample):
        # This lacks only the items that logging had shown higher up, for which the model answers.
        logging = sample.models.logging_in("conditional", sample.source).logged
        found.insert(0, ("independent", sample.slots("marginal").target_prob / logging))
    return found


def _corrections(sample: RankingSample, own: np.ndarray) -> list[_Correction]:
    """Return each kind of weights under ever higher caps."""
    slot, log = sample.strata, sample.log
    sizes, found = np.bincount(slot, own) / log.n, []
    # Without a model to answer for what a cap cuts off, the cap starts higher.
    lowest = log.n_lists ** (CAP_POWER if _has_list_model(sample) else 2 * CAP_POWER)
    for click_model, ratio in _weights(sample):
        reach = max(min(ratio.max(), log.n_lists) / lowest, 1)
        for cap in lowest * 4.0 ** np.arange(np.ceil(np.log2(reach) / 2) + 1):
            weight = own * np.minimum(ratio, cap)
            totals = np.bincount(slot, weight)
            # The model counts as one more typical row, so that a slot's few rows cannot undo it.
            totals += np.bincount(slot, weight**2) / (totals + 1e-300) + 1e-300
            found.append(_Correction(click_model, float(cap), weight * (sizes / totals)[slot]))
    return found


def _unsupported(sample: RankingSample) -> Unsupported:
    """Find how often the target shows an item that the logging ranker has no score for."""
    log, logging = sample.log, sample.log.logging
    assert logging is not None
    assert sample.target.policy is not None
    unscored, lacking = np.isneginf(logging.ranker.logits), np.zeros(log.n)
    if log.offers is None and unscored.any():
        draws = drawn_lists(log, sample.target.policy, sample.models.seed)
        lacking = np.mean([unscored[logging.index[log.decision], x] for x in draws], axis=0)
    return Unsupported(lacking, "items that the logging policy has no score for", is_certain=True)
