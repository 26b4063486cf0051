"""The learners that are more than a weight rule. Each is a function from a `Batch` to its loss.

ρ = π/β, and sg stops the gradient.
"""

from typing import Annotated

import numpy as np
from annotated_types import Ge
from scipy.special import logit

from opebench.core.method import Grid
from opebench.core.sample import Sample
from opebench.core.settings import Fraction, NonNegative
from opebench.estimators import RULES
from opebench.estimators.weights import UIPS_POSTER
from opebench.models.row_weights import row_weights
from opebench.policies.batch import EXCLUDED, Batch, BatchData, Tensor
from opebench.policies.learners import LEARNERS, from_rule, learner, objective
from opebench.policies.zoo import STAND_IN

LIMITS = (0.1, 0.5, 1, 2, 5, 10, 20, 50)
GAMMAS = (0.25, 0.5, 1, 2, 4)
ANCHOR_TEMPERATURE = 0.3
"""That of dr's anchor, as a share of the spread of q̂ among a context's actions."""

# A rule's own grid reaches as far as evaluation on millions of rows needs. Most of it would leave
# these weights untouched, so learning searches where the UIPS paper does.
_UIPS: Grid = {"lam": LIMITS, "gamma": GAMMAS, "eta1": (0.5, 1, 2), "eta2": (1, 10, 100)}
RULE_GRIDS: dict[str, Grid] = {
    "shrinkage": {"lam": LIMITS},
    **{name: {"cap": LIMITS} for name in ("cap", "bips-cap")},
    **{name: {"gamma": GAMMAS} for name in ("uips-p", "uips-o")},
    **dict.fromkeys(["uips", "uips-constant", "uips-shuffled"], _UIPS),
}
LEARNERS.add({name: from_rule(RULES[name], grid) for name, grid in RULE_GRIDS.items()}, __name__)


def _translations(sample: Sample) -> list[float]:
    """Around the logging policy's value and above it, where a better policy's lies."""
    low, mean, high = sample.reward.min(), sample.log.mean(sample.reward), sample.reward.max()
    below = [mean - share * min(mean - low, abs(mean)) for share in (0.75, 0.5, 0.25, 0)]
    return [*below, *(mean + share * min(mean - low, high - mean) for share in (0.25, 0.5, 0.9))]


def _tops(sample: Sample) -> list[int]:
    return [max(2, round(share * sample.log.n_actions)) for share in (0.05, 0.15, 0.4, 0.8)]


@learner("ce", propensities="none", source=UIPS_POSTER)
def cross_entropy(batch: Batch) -> Tensor:
    """Maximise mean[r log π]: imitate the rewarded rows."""
    return -batch.mean(batch.reward * batch.log_prob)


@learner("bandit-mle", propensities="none")
def bandit_mle(batch: Batch) -> Tensor:
    """Fit the scores as the log-odds of the reward, with no weights."""
    return batch.mean(_logistic(batch))


@learner("blend", grid={"mu": (0.1, 0.25, 0.5, 0.8)}, propensities="none", source="ours")
def blend(batch: Batch, mu: Fraction) -> Tensor:
    """μ of ce's loss and 1 − μ of bandit-mle's: unrewarded rows count against an action, and
    an action that was seldom logged stays unlikely."""
    return batch.mean((1 - mu) * _logistic(batch) - mu * batch.fraction * batch.log_prob)


@learner("snips", source="Swaminathan and Joachims 2015")
def snips(batch: Batch) -> Tensor:
    """Maximise Σ ρ r / Σ ρ over each batch, differentiating the denominator too."""
    log_ratio = batch.log_prob + (batch.weight / batch.propensity).log()
    return -(log_ratio.softmax(dim=0) * batch.reward).sum()


@learner("banditnet", grid={"b": _translations}, source="Joachims, Swaminathan and de Rijke 2018")
def banditnet(batch: Batch, b: float) -> Tensor:
    """Maximise mean[ρ (r − b)]."""
    return -batch.mean(batch.ratio * (batch.reward - b))


@learner(
    "poem",
    grid={"kappa": (0.1, 0.3, 1, 3), "cap": LIMITS[2:]},
    source="Swaminathan and Joachims 2015",
)
def poem(batch: Batch, kappa: NonNegative, cap: NonNegative) -> Tensor:
    """Maximise mean[u] − κ √(Var u / n), with u = r min(ρ, cap)."""
    terms = batch.reward * batch.ratio.clamp(max=cap)
    mean = batch.mean(terms)
    variance = (batch.weight * (terms - mean)).square().mean() / batch.data.task.log.n
    return kappa * (variance + 1e-30).sqrt() - mean


@learner(
    "poxm",
    grid={"top": _tops, "b": _translations},
    needs=["all-propensities"],
    source="Lopez, Dhillon and Jordan 2021",
)
def poxm(batch: Batch, top: Annotated[int, Ge(1)], b: float) -> Tensor:
    """BanditNet, with π renormalised on the logging policy's `top` likeliest actions."""

    def mask() -> np.ndarray:
        probs = batch.data.logging(batch.source).table(slice(None))
        rank = max(0, probs.shape[1] - top)
        return np.where(probs >= np.partition(probs, rank, axis=1)[:, [rank]], 0, EXCLUDED)

    restricted = batch.log_probs + batch.constant(("top", top, batch.source), mask, table=True)
    ratio = batch.at_logged(restricted.softmax(dim=1)) / batch.propensity
    return -batch.mean(ratio * (batch.reward - b))


@learner("adaptive", grid={"cap": LIMITS[1:6], "pull": (0.003, 0.01, 0.03, 0.1)}, source=STAND_IN)
def adaptive(batch: Batch, cap: NonNegative, pull: NonNegative) -> Tensor:
    """A stand-in for Liu et al. 2022, whose formula is not available: a logistic loss weighted by
    sg(min(ρ, cap)), normalised, plus `pull` times the mean squared score of unlogged actions."""
    weight = batch.weight * batch.ratio.detach().clamp(1e-30, cap + 1e-30)
    unlogged = batch.scores.reshape(-1).index_fill(0, batch.flat_index, 0)
    return (weight * _logistic(batch)).sum() / weight.sum() + pull * unlogged.square().mean()


@objective(
    "dr", grid={"anchor": (0.3, 1, 3), "cap": (3, 10, 30)}, source="Dudík, Langford and Li 2011"
)
def doubly_robust(batch: Batch, anchor: NonNegative = 0, cap: NonNegative = np.inf) -> Tensor:
    """Maximise mean[q̂(x,π) + ρ (r − q̂)], less `anchor` times π's cross-entropy from a softmax of
    q̂, with 1/β at most `cap`. Without the anchor, a softmax over many actions stalls on the first
    good ones that it finds."""
    q = batch.q
    by_action = batch.log_probs.exp() * q
    if anchor:
        guide = batch.data.cached(("anchor", batch.baseline), lambda: _anchor(q, batch), table=True)
        by_action = by_action.addcmul(batch.log_probs, guide, value=anchor)
    direct = by_action.sum(dim=1)
    weight = batch.log_prob.exp() * batch.propensity.reciprocal().clamp(max=cap)
    correction = weight * (batch.reward - batch.at_logged(q))
    return -batch.mean(direct.index_select(0, batch.context) + correction)


def _anchor(q: Tensor, batch: Batch) -> Tensor:
    """Return a softmax of q̂, times the spread of q̂ among a context's actions."""
    offered = batch.offered
    mean = (q * offered).sum(dim=1, keepdim=True) / offered.sum(dim=1, keepdim=True)
    spread = (((q - mean) * offered).square().sum() / offered.sum()).sqrt() + 1e-12
    scores = (q / (ANCHOR_TEMPERATURE * spread)).masked_fill(~offered, -np.inf)
    return spread * scores.softmax(dim=1)


def _smoothings(sample: Sample) -> list[float]:
    """Spread λ over its paper's range, from 1/√n to 1."""
    return [float(f"{lam:.2g}") for lam in np.geomspace(sample.n**-0.5, 1, 4)]


@learner("log-smoothing", grid={"lam": _smoothings}, source="Sakhi et al. 2024")
def log_smoothing(batch: Batch, lam: NonNegative) -> Tensor:
    """Maximise mean[π log(1 + λ r/β)] / λ, which is linear in π. The L2 penalty stands for the
    paper's KL term. A negative reward is smoothed as its size is."""
    smoothed = batch.reward / batch.propensity
    if lam:
        smoothed = smoothed.sign() * (lam * smoothed.abs()).log1p() / lam
    return -batch.mean(batch.log_prob.exp() * smoothed)


def _logistic(batch: Batch) -> Tensor:
    """Each row's cross-entropy, with its score as what the action adds to the usual log-odds."""
    score = batch.at_logged(batch.scores) + base_log_odds(batch)
    return score.logaddexp(score.new_zeros(())) - batch.fraction * score


def base_log_odds(batch: Batch) -> Tensor:
    """The log-odds of the mean reward: that of the user's other rows, if users are known.

    They change no ranking, and spare the penalised weights from learning how generous a user is.
    """
    return batch.constant("odds", lambda: _odds(batch.data))


def _odds(data: BatchData) -> np.ndarray:
    task = data.task
    weight = row_weights(task.log, task.log.reward)
    earned = weight * task.log.reward
    mean = np.full(len(data.rows), (earned.sum() + 0.5) / (weight.sum() + 1))
    if task.space.n_users:
        user = task.inputs.user[task.log.context_index]
        own = user[data.rows]
        others, count = (np.bincount(user, x)[own] - x[data.rows] for x in (earned, weight))
        mean = (others + 2 * mean) / (count + 2)
    return np.asarray(logit(mean.clip(1e-6, 1 - 1e-6)))
