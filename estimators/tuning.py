"""Selectors: each picks one of an estimator's candidates from the log alone.

Candidates arrive one at a time, so that only one holds its terms in memory. A selector returns
the index of its choice, and none depends on the reward's units.
"""

from collections.abc import Callable, Iterable
from functools import singledispatch

import numpy as np

from opebench.core.sample import Prediction, Sample
from opebench.estimators.estimate import Estimate, doubly_robust, weighted

OCV_SPLITS = 10


def balance(sample: Sample, candidates: Iterable[Estimate]) -> int:
    """Minimise imbalance² + variance. Unbiased weights have mean 1, whether or not β is known."""
    scores = []
    for candidate in candidates:
        if candidate.imbalance is None:
            raise ValueError("balance tunes weightings only; use tune=slope or tune=ocv")
        scores.append(candidate.imbalance**2 + _error(candidate, sample) ** 2)
    return _lowest(np.array(scores))


def moments(sample: Sample, candidates: Iterable[Estimate]) -> int:
    """Like balance, but the weights must also give log π and log β̂ their means under the target.

    Weights that neglect rare actions miss the second mean, and weights that are too flat miss the
    first. A regression of the reward on both turns the gaps into a bias, which self-normalising
    cannot hide. It needs the target's probability of every action.
    """
    design = sample.cached("centred log probabilities", lambda: moment_design(sample))
    line, scores = None, []
    for candidate in candidates:
        if (weight := candidate.weight) is None:
            raise ValueError("moments tunes weightings only; use tune=slope or tune=ocv")
        if line is None:
            outcome = sample.reward - sample.q_logged if candidate.model_based else sample.reward
            line = np.linalg.lstsq(design, outcome)[0]
            noise = np.var(outcome - design @ line)
        weight = weight if sample.log.weight is None else weight * sample.log.weight
        if not (total := weight.sum() if candidate.normalised else sample.n):
            scores.append(np.inf)
            continue
        shares = weight / total
        scores.append((shares @ design @ line - line[0]) ** 2 + noise * (shares @ shares))
    return _lowest(np.array(scores))


def slope(sample: Sample, candidates: Iterable[Estimate]) -> int:
    """Go from the noisiest candidate towards the steadiest while each agrees with all before it.

    Su, Srinath and Krishnamurthy 2020. It takes the noisiest to be unbiased, which estimated
    propensities do not ensure.
    """
    value, width = np.array([(each.value, 2 * _error(each, sample)) for each in candidates]).T
    order = [int(i) for i in np.argsort(-_steady(width), kind="stable") if np.isfinite(value[i])]
    for rank, j in enumerate(order):
        before = order[:rank]
        if (np.abs(value[before] - value[j]) > width[j] + (np.sqrt(6) - 1) * width[before]).any():
            return before[-1]
    return order[-1] if order else 0


def ocv(sample: Sample, candidates: Iterable[Estimate]) -> int:
    """Cross-validate against an unbiased estimator, giving the noisier of the two more rows.

    Cief, Kveton and Kompan 2025. The validator is DR where the candidates use a reward
    model, and IPS otherwise. A part's estimate is the mean of its rows' terms.
    """
    unit = np.arange(sample.n) if sample.group is None else sample.group
    draws = np.random.default_rng(sample.models.seed).random((OCV_SPLITS, unit.max() + 1), "f")
    draws, scores, validator = draws[:, unit], [], None
    for candidate in candidates:
        if validator is None:
            form = doubly_robust if candidate.model_based else weighted
            validator = form(sample, sample.ratio).by_weight(sample.log.weight)
        own, other = _error(candidate, sample) ** 2, _error(validator, sample) ** 2
        share = np.clip(own / (own + other), 0.1, 0.9) if own + other > 0 else 0.5
        losses = [
            (_mean_of(candidate, part) - _mean_of(validator, ~part)) ** 2 for part in draws < share
        ]
        scores.append(np.mean(losses) + np.std(losses) / np.sqrt(OCV_SPLITS))
    return _lowest(np.array(scores))


SELECTORS: dict[str, Callable[[Sample, Iterable[Estimate]], int]] = {
    "balance": balance,
    "moments": moments,
    "slope": slope,
    "ocv": ocv,
}


@singledispatch
def moment_design(sample: Sample) -> np.ndarray:
    """Return a constant, log π and log β̂, so that a regression's intercept is the target's mean.

    The sample of another kind of log may register its own.
    """
    lowest = 1e-3 / sample.log.n_offered

    def centred(probs: Prediction) -> np.ndarray:
        mean = sample.mean(sample.under_target(lambda *at: np.log(probs.table(*at) + lowest)))
        return np.log(probs.logged + lowest) - mean

    policies = (
        Prediction(sample.target_prob, sample.policy.prob),
        sample.models.logging("estimated"),
    )
    return np.column_stack([np.ones(sample.n), *map(centred, policies)])


def _error(candidate: Estimate, sample: Sample) -> float:
    if candidate.terms is None:
        raise ValueError("to be tuned, an estimator must return one term a row")
    return float(np.nan_to_num(candidate.standard_error(sample.group)))


def _mean_of(estimate: Estimate, part: np.ndarray) -> float:
    assert estimate.terms is not None
    return float(estimate.terms @ part / max(np.count_nonzero(part), 1))


def _steady(scores: np.ndarray) -> np.ndarray:
    """Logarithms, rounded so that rounding error cannot reorder ties when the units change."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(scores)
        rounded: np.ndarray = np.round(logs - np.max(logs[np.isfinite(logs)], initial=-1e3), 6)
    return rounded


def _lowest(scores: np.ndarray) -> int:
    return int(np.argmin(np.where(np.isnan(scores), np.inf, _steady(scores))))
