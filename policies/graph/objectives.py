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
from opebench.policies.batch import Tensor
from opebench.policies.device_rules import batch_weights
from opebench.policies.graph.rows import RowBatch
from opebench.policies.graph.tasks import SelfSelected
from opebench.policies.learners import FAMILIES, LEARNERS, learner
from opebench.policies.objectives import RULE_GRIDS, bandit_mle, base_log_odds
lazy from opebench.policies.graph.choices import choice_loss

RISK_ROWS = 1024
"""A step estimates the counterfactual risk on at least this many of its rows, if it has them."""

PASSED = 4
"""KGQR sets this many random items against each self-selected rating."""

PAPER = "Wang et al. 2022"
_SHARED: Grid = {"share": (0.01, 0.03, 0.1, 0.3), "discount": (0.995, 1)}
_CRM: Grid = {**_SHARED, "cap": (1, 2, 5, 10), "centre": (0.5, 1)}

_WIDE: Grid = {"lam": (1, 10, 100, 1e3, 1e4, 1e6)}
"""No weight of UIPS or of shrinkage exceeds √λ/2, so undoing a skewed log takes a large λ."""


def likelihood(batch: RowBatch) -> Tensor:
    """Fit the network's scores to the rewards, with each step's own likes hidden from it."""
    return choice_loss(batch) if isinstance(batch.data.task, SelfSelected) else bandit_mle(batch)


for _name, _source in [
    ("lightgcn", "He et al. 2020"),
    ("hgt", "Hu et al. 2020"),
    ("han", "Wang et al. 2019"),
    ("mcrec", "Hu et al. 2018"),
]:
    _doc = f"The network {_name}, fitted to rewards, or to the likes among self-selected ratings."
    _plain = replace(LEARNERS["bandit-mle"], name=_name, function=likelihood, network=_name)
    _plain = replace(_plain, source=_source, doc=_doc)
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

    def capped(rows: RowBatch, log_prob: Tensor) -> Tensor:
        return (log_prob.exp() / rows.propensity).clamp(max=cap)

    return _risk(batch, capped, share, discount, centre, kappa, alpha)


for _name, _network, _doc in [
    (
        "no-mg",
        "layers=0:passes=0:counts=false:memory=8",
        "with id embeddings, and no attention, passes or counts",
    ),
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
    return _risk(batch, lambda _, log_prob: log_prob.new_ones(()), share, discount, 0, 0, alpha)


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
    if not isinstance(batch.data.task, SelfSelected):
        errors = batch.fraction - _base_rate(batch) + discount * later - batch.scores
        return batch.mean(errors.square())
    # An item that the user passed over earns nothing.
    passed = batch.action.new_empty(len(later), PASSED).random_(batch.data.log.n_actions)
    q: Tensor = batch.network.value(batch.encoding, batch.state, batch.user, passed)
    errors = (batch.fraction + discount * later - batch.scores).square()
    return (errors + (discount * later[:, None] - q).square().sum(1)).mean()


def with_rule(rule: Method) -> Method:
    """mgpolicy with a weight rule's ω in place of min(ρ, cap)."""
    plain = LEARNERS["mgpolicy"]
    params, grid = dict(plain.params), dict(plain.grid)
    del params["cap"], grid["cap"]
    own = RULE_GRIDS.get(rule.name, rule.grid)
    wide = _WIDE if rule.name in RULE_GRIDS and "lam" in own else {}
    return replace(
        plain,
        name=f"mgpolicy-{rule.name}",
        function=partial(_weighted_by_rule, rule),
        # Where a rule has a parameter of the same name, it is the rule's.
        params={**params, **rule.params},
        grid={**grid, **own, **wide},
        propensities=rule.propensities,
        needs=rule.needs,
    )


FAMILIES["mgpolicy-"] = with_rule


def _weighted_by_rule(rule: Method, batch: RowBatch, **given: Any) -> Tensor:
    params = {key: given.pop(key) for key in rule.params if key in given}

    def weights(rows: RowBatch, log_prob: Tensor) -> Tensor:
        def table(contexts: Any) -> np.ndarray:
            user = rows.tensor(rows.data.task.inputs.user[contexts])
            scores: Tensor = rows.network.ranking_scores(rows.encoding, user, None)
            return scores.softmax(1).numpy(force=True)

        def on_host() -> Sample:
            target = Target.of(
                table, rows.data.log.space, log_prob.double().exp().numpy(force=True)
            )
            return Sample(rows.data.log, target, rows.data, rows.source)

        return batch_weights(rule, rows, log_prob, on_host, params)

    return _risk(batch, weights, **given)


def _risk(
    batch: RowBatch,
    weigh: Callable[[RowBatch, Tensor], Tensor],
    share: float = 0.1,
    discount: float = 1,
    centre: float = 1,
    kappa: float = 0,
    alpha: float = 0.01,
) -> Tensor:
    fitted, batch = likelihood(batch), batch.thinned(RISK_ROWS)
    log_prob: Tensor = batch.network.log_prob(
        batch.encoding, batch.state, batch.user, batch.step, batch.action, alpha
    )
    weight = weigh(batch, log_prob.detach()) * discount**batch.time
    gain = batch.fraction - centre * _base_rate(batch) - batch.baseline
    # The value of weight × gain, with the gradient of that times log π.
    terms = weight / (batch.mean(weight) + 1e-30) * gain * (log_prob - log_prob.detach()).exp()
    mean = batch.mean(terms)
    variance = (batch.weight * (terms - mean)).square().mean() / batch.data.task.log.n
    return fitted + share * (kappa * (variance + 1e-30).sqrt() - mean)


def _base_rate(batch: RowBatch) -> Tensor:
    return base_log_odds(batch).sigmoid()
