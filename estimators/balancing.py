"""Balanced IPW: importance weights from a classifier, and not from propensities."""

from typing import Any, cast

import numpy as np
from scipy import sparse
lazy from sklearn.linear_model import LogisticRegression

from opebench.core.blocks import quantile_actions
from opebench.core.sample import Sample
from opebench.core.settings import Positive
from opebench.estimators.estimate import Estimate, self_normalised
from opebench.estimators.registry import estimator

RATIO_SCALE = 10
"""The feature log π/β̂ is multiplied by this, which spares its slope most of the penalty."""


@estimator(
    "b-ipw",
    propensities="none",
    needs=["all-target-probs", "catalogue"],
    source="Sondhi, Arbour and Dimmery 2020",
)
def balanced_ipw(sample: Sample, penalty: Positive = 30) -> Estimate:
    """Σ ω r / Σ ω, where ω is the odds that a pair (x,a) is the target's and not the log's.

    A logistic classifier tells the logged pairs from pairs drawn from the target. Its features are
    log π/β̂ and the context once for each action, which the weights thereby balance. It needs no
    logged propensities.
    """
    log, models = sample.log, sample.models
    rng, logging = np.random.default_rng(models.seed), models.logging("held-out")
    drawn, ratio = np.empty(log.n, np.intp), np.empty(log.n)
    for block, rows, place in log.blocks():
        target = sample.policy.prob(block)
        drawn[rows] = taken = quantile_actions(target, place, rng.random(len(rows)))
        ratio[rows] = target[place, taken] / logging.table(block)[place, taken]

    # Where the target never takes the logged action, the odds are 0 without any fit.
    if not len(shared := np.flatnonzero(sample.target_prob)):
        return self_normalised(sample, np.zeros(log.n))
    rows = np.append(shared, np.arange(log.n))
    ratio = np.append(sample.target_prob[shared] / logging.logged[shared], ratio)
    features = cast(Any, models).features[log.context_index[rows]]
    columns = np.append(log.action[shared], drawn)[:, None] * (width := features.shape[1])
    entries = (
        features.ravel(),
        (columns + np.arange(width)).ravel(),
        width * np.arange(len(rows) + 1),
    )
    by_action = sparse.csr_array(entries, (len(rows), log.n_actions * width))
    log_ratio = sparse.csr_array(RATIO_SCALE * np.log(ratio)[:, None])
    design = sparse.hstack([by_action, log_ratio], format="csr")

    classifier = LogisticRegression(alpha=penalty, tol=1e-5, max_iter=500)
    is_drawn = np.arange(len(rows)) >= len(shared)
    classifier.fit(design, is_drawn, None if log.weight is None else log.weight[rows])
    weight = np.zeros(log.n)
    weight[shared] = np.exp(classifier.decision_function(design[: len(shared)]))
    return self_normalised(sample, weight)
