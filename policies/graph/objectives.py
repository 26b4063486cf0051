"""The learners that come with a graph network. Each is a function from a `RowBatch` to its loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from opebench.core.method import Grid, Method
from opebench.core.policy import Target
from opebench.core.sample import Sample
from opebench.core.settings import Fraction, NonNegative, Positive
from opebench.estimators.apply import rule_weights
from opebench.policies.batch import Tensor
from opebench.policies.graph.rows import RowBatch
from opebench.policies.learners import FAMILIES, LEARNERS, learner
from opebench.policies.objectives import RULE_GRIDS, bandit_mle, base_log_odds

PAPER = "Wang et al. 2022"
_SHARED: Grid = {"share": (0.01, 0.03, 0.1, 0.3), "discount": (0.995, 1)}
_CRM: Grid = {**_SHARED, "cap": (1, 2, 5, 10), "centre": (0.5, 1)}

for _name, _source in [
    ("hgt", "Hu et al. 2020"),
    ("han", "Wang et al. 2019"),
    ("mcrec", "Hu et al. 2018"),
]:
    _doc = f"bandit-mle's loss on the network {_name}, from which a step's own likes are hidden."
    _plain = replace(LEARNERS["bandit-mle"], name=_name, network=_name, source=_source, doc=_doc)
    LEARNERS.add({_name: _plain}, __name__)


@learner("mgpolicy", network="mgpolicy", grid=_CRM, source=PAPER)
def counterfactual_risk(
    batch: RowBatch,
    share: NonNegative,
    discount: Fraction,
    cap: Positive,
    centre: Fraction,
    kappa: NonNegative = 0,
    alpha: Fraction = 0.01,
) -> Tensor:
    """Fit the ranker to rewards, and with the weight `share` maximise mean[u] − κ √(Var u / n),
    where u = discount^t min(ρ, cap) (r − centre × the user's mean) and π is the two-stage policy.
    `alpha` scales the gradient through the other candidates."""

    def capped(log_prob: Tensor) -> Tensor:
        return (log_prob.exp() / batch.propensity).clamp(max=cap)

    return _risk(batch, capped, share, discount, centre, kappa, alpha)


for _name, _network, _doc in [
    ("no-mg", "layers=0", "with id embeddings in place of meta-graph attention"),
    (
        "no-att",
        "attentive=false:guided=false:strict=true",
        "whose candidates are neighbours drawn uniformly",
    ),
]:
    _ablation = replace(LEARNERS["mgpolicy"], network=f"mgpolicy:{_network}")
    _ablation = replace(_ablation, name=f"mgpolicy-{_name}", doc=f"mgpolicy {_doc}.")
    LEARNERS.add({_ablation.name: _ablation}, __name__)


@learner("mgpolicy-ce", network="mgpolicy", grid=_SHARED, propensities="none", source=PAPER)
def cross_entropy(
    batch: RowBatch, share: NonNegative, discount: Fraction, alpha: Fraction = 0.01
) -> Tensor:
    """mgpolicy with mean[discount^t r log π] in place of the counterfactual risk."""
    return _risk(batch, lambda log_prob: log_prob.new_ones(()), share, discount, 0, 0, alpha)


@learner(
    "kgqr",
    network="kgqr",
    grid={"discount": (0.05, 0.2, 0.5, 0.8)},
    propensities="none",
    source="Zhou et al. 2020",
)
def double_q(
    batch: RowBatch, discount: Fraction, candidates: Annotated[int, Interval(ge=1, le=4096)] = 20
) -> Tensor:
    """Double Q-learning of r less the user's mean, over two-hop neighbours of their likes."""
    later: Tensor = batch.network.bootstrap(batch.encoding, batch.user, batch.next_step, candidates)
    return (batch.fraction - _base_rate(batch) + discount * later - batch.scores).square().mean()


def with_rule(rule: Method) -> Method:
    """mgpolicy with a weight rule's ω in place of min(ρ, cap)."""
    plain = LEARNERS["mgpolicy"]
    params, grid = dict(plain.params), dict(plain.grid)
    del params["cap"], grid["cap"]
    return replace(
        plain,
        name=f"mgpolicy-{rule.name}",
        function=partial(_weighted_by_rule, rule),
        # Where a rule has a parameter of the same name, it is the rule's.
        params={**params, **rule.params},
        grid={**grid, **RULE_GRIDS.get(rule.name, rule.grid)},
        propensities=rule.propensities,
        needs=rule.needs,
    )


FAMILIES["mgpolicy-"] = with_rule


def _weighted_by_rule(rule: Method, batch: RowBatch, **given: Any) -> Tensor:
    params = {key: given.pop(key) for key in rule.params if key in given}

    def table(contexts: Any) -> np.ndarray:
        user = batch.tensor(batch.data.task.inputs.user[contexts])
        probs: np.ndarray = (
            batch.network.ranking_scores(batch.encoding, user, None).softmax(1).numpy(force=True)
        )
        return probs

    def weights(log_prob: Tensor) -> Tensor:
        target = Target.of(table, batch.data.log.space, log_prob.double().exp().numpy(force=True))
        sample = Sample(batch.data.log, target, batch.data, batch.source)
        return batch.tensor(rule_weights(rule, sample, **params))

    return _risk(batch, weights, **given)


def _risk(
    batch: RowBatch,
    weigh: Callable[[Tensor], Tensor],
    share: float = 0.1,
    discount: float = 1,
    centre: float = 1,
    kappa: float = 0,
    alpha: float = 0.01,
) -> Tensor:
    log_prob: Tensor = batch.network.log_prob(
        batch.encoding, batch.state, batch.user, batch.step, batch.action, alpha
    )
    weight = weigh(log_prob.detach()) * discount**batch.time
    gain = batch.fraction - centre * _base_rate(batch) - batch.baseline
    # The value of weight × gain, with the gradient of that times log π.
    terms = weight / (weight.mean() + 1e-30) * gain * (log_prob - log_prob.detach()).exp()
    variance = (terms - terms.mean()).square().mean() / batch.data.task.log.n
    return bandit_mle(batch) + share * (kappa * (variance + 1e-30).sqrt() - terms.mean())


def _base_rate(batch: RowBatch) -> Tensor:
    return base_log_odds(batch).sigmoid()
