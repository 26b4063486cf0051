import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problem
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import opebench as ob
from opebench.core.blocks import quantile_actions, softmax
from opebench.core.errors import FitWarning
from opebench.models import ridge
from opebench.models.features import Encoder
from opebench.models.fitted import FittedModels
from opebench.models.softmax import action_counts, fit_softmax

ALL = slice(None)


def test_softmax_fit_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr("opebench.models.softmax.TOLERANCE", 1e-6)
    case = problem(n=3000, sharpness=2)
    features = FittedModels(case.log()).features
    ours = fit_softmax(features, action_counts(case.log()), penalty=0.01)
    theirs = LogisticRegression(alpha=0.01, tol=1e-9, max_iter=2000).fit(
        features[:, 1:], case.action
    )
    assert ours.converged
    assert softmax(features @ ours.weights.T) == pytest.approx(
        theirs.predict_proba(features[:, 1:]), abs=2e-3
    )


@pytest.mark.parametrize("sharpness", [0, 1, 8])
def test_the_evidence_finds_a_good_penalty(sharpness):
    case = problem(n=500, actions=10, features=10, sharpness=sharpness)
    features, counts = FittedModels(case.log()).features, action_counts(case.log())

    def divergence(penalty):
        fitted = softmax(features @ fit_softmax(features, counts, penalty).weights.T)
        return (case.logging * np.log(case.logging / fitted)).sum(axis=1).mean()

    assert divergence(None) < min(map(divergence, np.logspace(-2, 4, 7))) + 0.02


def test_distinct_contexts_give_the_fit_of_their_rows():
    case, index = problem(), np.arange(600) // 10
    merged = case.log(context=case.context[:60], context_index=index)
    propensities = [
        FittedModels(log).logging("estimated").logged for log in (merged, merged.per_row())
    ]
    assert propensities[0] == pytest.approx(propensities[1], rel=1e-3)


def test_a_fit_that_did_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(ridge, "MAX_PASSES", 2)
    result = ob.run("bips", trials=2, tau=0.5, jobs=1)
    assert "did not converge" in result.warnings[0]
    assert "did not converge" in result.table["warnings"][0]
    case = problem(sharpness=5)
    with pytest.warns(FitWarning, match="did not converge"):
        _ = ob.evaluate(case.log(), case.target, "bips").value


def test_reward_model_learns_interactions():
    case = problem(n=5000)
    error = FittedModels(case.log()).reward().table(ALL) - case.mean
    assert (error**2).mean() < 0.03 * case.mean.var()


def test_kernel_model_learns_curves():
    case = problem(n=3000)
    mean = (case.context[:, :1] * case.context[:, 1:2] > 0) * 0.8 + 0.1
    reward = np.random.default_rng(0).random(3000) < mean[:, 0]
    models = FittedModels(case.log(reward=reward)).reward_models()
    errors = {name: ((each.table(ALL) - mean) ** 2).mean() for name, each in models.items()}
    assert errors["kernel"] < errors["linear"] / 2


@pytest.mark.parametrize("model", [None, RandomForestClassifier(5)])
@pytest.mark.parametrize("group", [None, np.arange(600) // 6])
def test_a_prediction_never_saw_its_own_row_or_group(model, group):
    case = problem()
    own = slice(0, 1 if group is None else 6)
    flipped = case.reward.copy()
    flipped[own] = 1 - flipped[own]
    before, after = (
        FittedModels(case.log(reward=reward, group=group), reward_model=model).reward().logged
        for reward in (case.reward, flipped)
    )
    assert np.array_equal(before[own], after[own])
    assert not np.array_equal(before, after)


@pytest.mark.parametrize(
    "model", [None, LogisticRegression(), Ridge(), "sklearn.linear_model.Ridge"]
)
def test_ratings_stay_ratings(model):
    case = problem()
    ratings = np.random.default_rng(0).integers(1, 6, 600)
    result = ob.evaluate(case.log(reward=ratings), case.target, "dm", reward_model=model)
    assert result.value == pytest.approx(3, abs=0.15)


def test_a_classifier_is_refused_real_rewards():
    case = problem()
    log = case.log(reward=case.context[:, 0])
    with pytest.raises(ob.InputError, match="LogisticRegression is a classifier"):
        _ = ob.evaluate(log, case.target, "dm", reward_model=LogisticRegression()).value


def test_mrdr_needs_a_model_that_takes_weights():
    case = problem()
    models = [make_pipeline(StandardScaler(), Ridge()), KNeighborsRegressor(), case.mean]
    results = [ob.evaluate(case.log(), case.target, "dr,mrdr", reward_model=m) for m in models]
    assert [list(result.failures) for result in results] == [[], ["mrdr"], ["mrdr"]]


class Broken(BaseEstimator):
    def __init__(self, fault):
        self.fault = fault

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, x):
        return np.full((len(x), len(self.classes_)), np.nan) if self.fault == "NaN" else np.ones(3)


@pytest.mark.parametrize("fault", ["NaN", "shape"])
@pytest.mark.parametrize(("role", "name"), [("reward", "dr"), ("logging", "bips")])
def test_a_broken_model_is_named(role, name, fault):
    case = problem()
    with pytest.raises(ob.InputError, match=f"the {role} model Broken returned {fault}"):
        _ = ob.evaluate(case.log(), case.target, name, **{f"{role}_model": Broken(fault)}).table


def test_a_users_logging_model_is_cross_fitted():
    case = problem(n=2000)
    forest = RandomForestClassifier(30, min_samples_leaf=10)
    result = ob.evaluate(case.log(propensity=None), case.target, "snips", logging_model=forest)
    assert result.plan["logging_fit"] == "cross"
    assert result.value == pytest.approx(case.truth, abs=0.05)


def test_temperature_scaling_tames_an_overconfident_model():
    class Overconfident(LogisticRegression):
        def predict_proba(self, x):
            return softmax(3 * self.decision_function(x))

    case = problem(n=3000)
    models = FittedModels(case.log(), logging_fit="cross", logging_model=Overconfident())
    raw, scaled = (
        np.abs(models.logging(s).table(ALL) - case.logging).mean()
        for s in ("estimated", "calibrated")
    )
    assert scaled < raw / 4


def test_neighbours_find_what_a_linear_model_cannot():
    rng = np.random.default_rng(0)
    context = rng.normal(size=(3000, 2))
    chance = np.where(context[:, 0] * context[:, 1] > 0, 0.9, 0.1)
    models = FittedModels(ob.Log(action=rng.random(3000) < chance, reward=chance, context=context))
    near, linear = (
        np.abs(models.logging(s).table(ALL)[:, 1] - chance).mean()
        for s in ("neighbours", "estimated")
    )
    assert near < linear / 3


def test_a_row_is_not_its_own_neighbour():
    log = ob.Log(action=np.arange(40), reward=np.zeros(40), context=np.arange(40.0))
    table = FittedModels(log).logging("neighbours").table(ALL)
    assert np.diag(table) == pytest.approx(table.min(axis=1))


@given(st.floats(1e-6, 1e9), st.floats(-1e3, 1e3))
def test_features_ignore_a_columns_units(scale, shift):
    context = problem(n=50).context
    moved = (context + shift) * scale
    expected = Encoder.fit(context).transform(context)
    assert Encoder.fit(moved).transform(moved) == pytest.approx(expected, abs=1e-4)


def test_gaps_and_categories():
    frame = pd.DataFrame(
        {"age": [20, 40, None] * 10, "city": ["NA", None, "Oslo"] * 10, "empty": np.nan, "one": 1}
    )
    features = Encoder.fit(frame).transform(frame)
    assert features[:3, 1] == pytest.approx([-1, 1, 0])
    assert features[:, 1:].mean(axis=0) == pytest.approx(0, abs=1e-6)
    assert len(np.unique(features, axis=0)) == 3


def test_times_are_numbers():
    frame = pd.DataFrame({"at": pd.to_datetime(["2024-01-01", None, "2024-01-03"], utc=True)})
    assert Encoder.fit(frame).transform(frame)[:, 1] == pytest.approx([-1, 0, 1])


def test_a_different_category_in_each_row_adds_no_features():
    frame = pd.DataFrame({"id": [f"u{k}" for k in range(5000)]})
    with pytest.warns(FitWarning, match="id has 5,000 categories"):
        assert Encoder.fit(frame).width == 1


@given(
    st.lists(st.sampled_from([0, 0, 1e-9, 1, 5]), min_size=2, max_size=8).filter(any),
    st.floats(0, 1, exclude_max=True),
)
def test_draws_never_take_an_impossible_action(masses, level):
    probs = np.tile(masses / np.sum(masses), (3, 1))
    assert (probs[0, quantile_actions(probs, np.arange(3), np.full(3, level))] > 0).all()


def test_neighbours_serve_a_log_whose_models_have_further_terms():
    rng = np.random.default_rng(0)
    context = rng.normal(size=(2000, 2))
    action = rng.random(2000) < np.where(context[:, 0] > 0.5, 0.9, 0.2)
    log = ob.Log(action=action, reward=action, context=context)
    flexible, linear = FittedModels.for_own_log(log, "estimated", 0), FittedModels(log)
    assert np.array_equal(
        flexible.logging("neighbours").logged, linear.logging("neighbours").logged
    )
