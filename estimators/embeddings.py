"""Estimators for many actions, which weight by what an action is like and not by which it is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from opebench.core.blocks import blocks
from opebench.core.candidates import CandidateSample
from opebench.core.log import Log
from opebench.core.sample import Prediction, Sample
from opebench.core.settings import Positive
from opebench.estimators import action_regression
from opebench.estimators.estimate import Estimate, doubly_robust, weighted
from opebench.estimators.registry import estimator
from opebench.estimators.tuning import slope

BANDWIDTHS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
"""The kernel's widths for real embeddings, as shares of the embedding's standard deviation."""

_MIPS_NEEDS = ("embedding", "all-propensities", "all-target-probs")
_MIPS, _OFFCEM = "Saito and Joachims 2022", "Saito, Ren and Joachims 2023"

type Likelihoods = Callable[[slice], Iterable[np.ndarray]]
"""For some rows, one or more (rows, actions) arrays of how likely each action makes a row's z."""


@estimator("mips", needs=_MIPS_NEEDS, source=_MIPS)
def mips(sample: Sample, estimated: bool = False, bandwidth: Positive | None = None) -> Estimate:
    """mean[ω r], with ω = Σ_a π(a|x) p(z|a) / Σ_a β(a|x) p(z|a) for the logged embedding z.

    It is unbiased if the action affects the reward only through z. Categories use the log's
    embedding_probs, or with estimated=true or without them, smoothed frequencies. For real vectors,
    p is a Gaussian around the action's mean, widened by a bandwidth that SLOPE chooses. With
    a row for each candidate, z is the candidate's features.
    """
    embedding = _embedding(sample.log)
    if embedding.dtype.kind == "f":
        return _with_kernel(sample, BANDWIDTHS if bandwidth is None else [bandwidth])
    probs = _category_probs(sample.log, estimated)

    def joint(rows: slice) -> list[np.ndarray]:
        return list(_products(probs, embedding[rows], range(len(probs))))[-1:]

    return weighted(sample, _marginal_ratios(sample, joint)[0])


@estimator("mips-slope", needs=_MIPS_NEEDS, source=_MIPS)
def mips_slope(sample: Sample, estimated: bool = False) -> Estimate:
    """MIPS on as few dimensions of the embedding as SLOPE allows, which trades bias for variance.

    The dimensions that alone move the estimate least are dropped first, where the paper searches
    anew after each one. For real vectors it is the same as mips.
    """
    embedding = _embedding(sample.log)
    if embedding.dtype.kind == "f":
        return _with_kernel(sample, BANDWIDTHS)
    probs = _category_probs(sample.log, estimated)
    alone = _marginal_ratios(
        sample, lambda rows: (p[z] for p, z in zip(probs, embedding[rows].T, strict=True))
    )
    order = np.argsort(-np.abs(alone @ (sample.reward - sample.reward.mean())), kind="stable")
    nested = _marginal_ratios(sample, lambda rows: _products(probs, embedding[rows], order))
    return _by_slope(sample, nested, "dimensions", range(1, len(probs) + 1))


@estimator("offcem", needs=["clusters", "all-propensities", "reward-model"], source=_OFFCEM)
def offcem(sample: Sample, model: Literal["shared", "one-step", "two-step"] = "shared") -> Estimate:
    """mean[q̂(x,π) + ω (r − q̂)], with ω = π(c|x) / β(c|x) for the logged action's cluster c.

    It is unbiased if q̂'s error is constant within each context and cluster. By default q̂ is the
    model that all estimators share. The paper's is model=two-step, which first fits differences
    within a cluster, and model=one-step is that of dm-features.
    """
    clusters, logged = sample.log.clusters, sample.cluster
    assert clusters is not None
    assert logged is not None
    [weight] = sample.cached(
        ("cluster weights", sample.source),
        lambda: _marginal_ratios(sample, lambda rows: [logged[rows, None] == clusters]),
    )
    if model == "shared":
        return doubly_robust(sample, weight)
    fit = action_regression.two_step if model == "two-step" else action_regression.one_step
    return _corrected(sample, fit(sample), weight)


@estimator("dm-features", propensities="none", needs=["catalogue", "all-target-probs"])
def dm_features(sample: Sample) -> Estimate:
    """DM, on a linear reward model that also reads the actions' features and clusters."""
    return _corrected(sample, action_regression.one_step(sample), np.zeros(sample.n))


@estimator("dr-features", needs=["catalogue", "all-target-probs"])
def dr_features(sample: Sample) -> Estimate:
    """DR, on the reward model of dm-features."""
    return _corrected(sample, action_regression.one_step(sample), sample.ratio)


def _corrected(sample: Sample, model: Prediction, weight: np.ndarray) -> Estimate:
    expected = sample.cached(("expected", id(model)), lambda: sample.under_target(model.table))
    return Estimate.of_terms(expected + weight * (sample.reward - model.logged))


def _marginal_ratios(sample: Sample, likelihoods: Likelihoods) -> np.ndarray:
    """Return Σ_a π L / Σ_a β L for each likelihood L, as a (likelihoods, rows) array."""
    tables, parts = (sample.policy.prob, sample.models.logging(sample.source).table), []
    for rows in blocks(sample.n, sample.log.n_actions):
        contexts, place = np.unique(sample.log.context_index[rows], return_inverse=True)
        policies = np.stack([table(contexts)[place] for table in tables], axis=1, dtype=float)
        sums = np.array([np.matvec(policies, each) for each in likelihoods(rows)])
        parts.append(sums[..., 0] / sums[..., 1])
    return np.concatenate(parts, axis=1)


def _by_slope(sample: Sample, weights: np.ndarray, name: str, values: Sequence[float]) -> Estimate:
    candidates = [weighted(sample, each) for each in weights]
    best = slope(sample, candidates)
    return replace(candidates[best], chosen={name: values[best]})


def _products(
    probs: Sequence[np.ndarray], embedding: np.ndarray, dimensions: Iterable[int]
) -> Iterator[np.ndarray]:
    """Yield p(z|a) of the first dimension, then of the first two, and so on, in one array."""
    first, *others = dimensions
    joint = probs[first][embedding[:, first]]
    yield joint
    for k in others:
        joint *= probs[k][embedding[:, k]]
        yield joint


def _category_probs(log: Log, estimated: bool) -> list[np.ndarray]:
    """Return p(z|a) as (categories, actions), for each dimension."""
    if log.embedding_probs is not None and not estimated:
        return list(np.ascontiguousarray(log.embedding_probs.transpose(1, 2, 0)))
    return [_frequencies(category, log) for category in _embedding(log).T]


def _frequencies(category: np.ndarray, log: Log) -> np.ndarray:
    """Estimate p(z|a) under a Dirichlet prior, which is as strong as the actions are alike.

    Where an action always has the same category, nothing is smoothed.
    """
    counts = np.zeros((category.max() + 1, log.n_actions))
    np.add.at(counts, (category, log.action), 1)
    rows, overall = counts.sum(axis=0), counts.sum(axis=1, keepdims=True) / log.n
    pairs, by_chance = rows @ (rows - 1), np.square(overall).sum()
    agreement = (counts * (counts - 1)).sum() / pairs if pairs else 1
    strength = max((1 - agreement) / max(agreement - by_chance, 1e-6), 1e-12)
    return np.asarray((counts + strength * overall) / (rows + strength))


def _with_kernel(sample: Sample, bandwidths: Sequence[float]) -> Estimate:
    """Return MIPS for real vectors, at the bandwidth that SLOPE chooses."""
    if isinstance(sample, CandidateSample):
        return _by_slope(sample, _ratios_within_sets(sample, bandwidths), "bandwidth", bandwidths)
    log, z = sample.log, _embedding(sample.log)
    centres = pd.DataFrame(z).groupby(log.action).mean().reindex(range(log.n_actions)).to_numpy()
    logged = np.count_nonzero(~np.isnan(centres[:, 0]))
    within = np.square(z - centres[log.action]).sum(axis=0) / max(log.n - logged, 1)
    if log.action_features is not None and np.array_equal(log.action_features[log.action], z):
        centres = log.action_features  # so the actions that were never logged are placed too
    placed, mean, spread = ~np.isnan(centres[:, 0]), z.mean(axis=0), z.var(axis=0)
    z, centres = z - mean, np.nan_to_num(centres - mean)

    def likelihoods(rows: slice) -> Iterator[np.ndarray]:
        for bandwidth in bandwidths:
            precision = 1 / np.where(spread > 0, within + bandwidth**2 * spread, 1)
            scores = z[rows] * precision @ centres.T - centres**2 @ precision / 2
            scores -= np.take_along_axis(scores, log.action[rows, None], axis=1)
            likelihood = np.exp(scores.clip(-300, 300))
            if not placed.all():  # nothing is known of these, so they count as the average action
                likelihood[:, ~placed] = likelihood[:, placed].mean(axis=1, keepdims=True)
            yield likelihood

    return _by_slope(sample, _marginal_ratios(sample, likelihoods), "bandwidth", bandwidths)


def _ratios_within_sets(sample: CandidateSample, bandwidths: Sequence[float]) -> np.ndarray:
    """Return Σ π k / Σ β k over each decision's candidates, for a kernel k around the chosen one.

    Two categories, or a gap and a number, are as far apart as two numbers drawn at random.
    """
    sets, chosen = sample.log.sets, sample.log.chosen
    distance = np.zeros(sets.n_rows)
    for _, column in sets.features.items():
        if pd.api.types.is_numeric_dtype(column) or column.dtype.kind in "Mm":
            z = ((column - column.min()) / (column.std() or 1)).to_numpy(float, na_value=np.nan)
            own = sets.spread(z[chosen])
            distance += np.nan_to_num((z - own) ** 2) + 2 * (np.isnan(z) != np.isnan(own))
        else:
            codes = pd.factorize(column)[0]
            distance += 2 * (codes != sets.spread(codes[chosen]))
    target = sets.flat(sample.policy.prob)
    logging = sets.flat(sample.models.logging(sample.source).table)
    kernels = (np.exp(distance / (-2 * bandwidth**2)) for bandwidth in bandwidths)
    return np.array([sets.sum(target * k) / sets.sum(logging * k) for k in kernels])


def _embedding(log: Log) -> np.ndarray:
    assert log.embedding is not None
    return log.embedding
