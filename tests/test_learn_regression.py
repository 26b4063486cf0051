"""The parts of the learners' reward regression, against plain computations of the same things."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from opebench.models import boosting
from opebench.policies.regression import rules
from opebench.policies.regression.additive import fit_additive, mean_log_odds
from opebench.policies.regression.hierarchy import Hierarchy
from opebench.policies.regression.screening import quadrant_sums
from opebench.policies.regression.stacking import Bounds
from opebench.policies.regression.terms import Dictionary
from opebench.policies.regression.users import _effects
from opebench.policies.task import Inputs


def features(rng, n, width):
    return np.column_stack([np.ones(n), rng.normal(size=(n, width))]).astype(np.float32)


def test_the_hierarchy_solves_the_ridge_problem_of_shared_and_own_weights():
    rng = np.random.default_rng(0)
    x, action = features(rng, 200, 3), rng.integers(4, size=200)
    outcome, precision = rng.normal(size=200) + action * x[:, 1], rng.uniform(0.5, 2, 200)
    model = Hierarchy(x, action, 5)
    model.add(Dictionary(x).plain, 10)
    shared, own = model.variances[:, model.term_of]
    dense = np.hstack([model.x, *(model.x * (action == a)[:, None] for a in range(5))])
    penalty = np.diag(1 / np.r_[shared, np.tile(own, 5)])
    weights = np.linalg.solve(
        (dense.T * precision) @ dense + penalty, dense.T @ (precision * outcome)
    )
    np.testing.assert_allclose(model.fit(outcome, precision, 1), dense @ weights, atol=1e-5)


def test_rules_score_every_action_as_lightgbm_does(monkeypatch):
    fitted = []
    monkeypatch.setattr(
        rules, "fit_trees", lambda *x, **y: fitted.append(boosting.fit_trees(*x, **y)) or fitted[0]
    )
    rng = np.random.default_rng(0)
    x, action, price = features(rng, 3000, 3), rng.integers(7, size=3000), rng.normal(size=(8, 1))
    fraction = 1.0 * (x[:, 1] * (action % 3 - 1) + price[action, 0] * x[:, 2] > 0.3)
    scores = rules.fit_boosted(x, action, fraction, price)(Inputs(x, np.zeros(3000)))
    for a in range(8):  # the last was never logged
        pairs = np.hstack([np.tile(np.float32([a, price[a, 0]]), (3000, 1)), x])
        np.testing.assert_allclose(
            scores[:, a], mean_log_odds(fraction) + fitted[0](pairs), atol=1e-4
        )
    assert fitted[0].gain > 0.3


@pytest.mark.parametrize(
    ("kind", "effect"),
    [
        ("curve", lambda x: np.sin(2.5 * x[:, 1])),
        ("product", lambda x: np.tanh(x[:, 1] * x[:, 2])),
        ("rule", lambda x: 2.0 * ((x[:, 1] > 0.3) & (x[:, 2] < 0)) - 0.5),
        ("codes", lambda x: x[:, 4] * 7 % 3 - 1),
    ],
)
def test_the_additive_model_finds_each_kind_of_effect(kind, effect):
    rng = np.random.default_rng(0)
    x, action = features(rng, 4000, 4), rng.integers(2, size=4000)
    x[:, 4] = rng.integers(30, size=4000)
    fraction = 1.0 * (rng.logistic(size=4000) < (2 * action - 1) * effect(x))
    model = fit_additive(x, action, fraction, 2, Dictionary(x))
    assert kind in {term.kind for term in model.terms}
    scores = model(Inputs(x, np.zeros(4000)))
    assert np.corrcoef(scores[:, 1] - scores[:, 0], effect(x))[0, 1] > 0.85


@given(st.integers(0, 2**32))
def test_quadrant_sums_are_those_of_each_pair_of_sides(seed):
    rng = np.random.default_rng(seed)
    above, weight = 1.0 * (rng.random((20, 3)) < 0.5), rng.normal(size=20)
    sides = [above, 1 - above]
    wanted = [
        np.einsum("r,ri,rj->ij", weight, first, second) for first in sides for second in sides
    ]
    np.testing.assert_allclose(quadrant_sums(above, weight), wanted, atol=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
def test_heavy_tailed_rewards_are_clipped_to_their_bulk_on_either_side(sign):
    rng = np.random.default_rng(0)
    amount = rng.lognormal(0, 1, 5000) * np.where(rng.random(5000) < 0.02, -20, 1)
    zero, one, heavy = Bounds.of(sign * amount * (rng.random(5000) < 0.1))
    assert heavy
    assert zero == 0
    assert 1 < sign * one < 3


def test_user_effects_are_the_posterior_means_of_their_gaussian_process():
    rng = np.random.default_rng(0)
    user, action, y = rng.integers(3, size=40), rng.integers(6, size=40), rng.normal(size=40)
    described = rng.normal(size=(6, 2))
    counts, sums = (sparse.csr_array((x, (user, action)), (4, 6)) for x in (np.ones(40), y))
    theta, delta = _effects(counts, sums, described, (0.3, 0.5, 0.7))
    kernel = 0.3 * described @ described.T + 0.5 * np.eye(6)
    for u, found in enumerate(theta @ described.T + delta.toarray()):
        own = action[user == u]
        covariance = kernel[np.ix_(own, own)] + 0.7 * np.eye(len(own))
        np.testing.assert_allclose(found, np.linalg.solve(covariance, y[user == u]) @ kernel[own])
