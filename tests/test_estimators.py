from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import for_single_actions, problem, value, weighted_sample

import opebench as ob
from opebench.core.blocks import quantile_actions, softmax
from opebench.core.policy import Target
from opebench.core.sample import Prediction
from opebench.estimators import ESTIMATORS, RULES
from opebench.estimators.apply import (
    estimate,
    parse_estimator,
    rule_weights,
)
from opebench.estimators.diagnostics import effective_size
from opebench.estimators.estimate import Estimate
from opebench.estimators.tuning import SELECTORS, ocv, slope
from opebench.models.fitted import FittedModels

OURS = for_single_actions()
TUNABLE = [name for name in OURS if ESTIMATORS[name].grid]


def rich_sample(case, **changes):
    halves = np.arange(case.target.shape[1]) % 2
    return case.sample(clusters=halves, embedding=halves[case.action], **changes)


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("ips", 1.9),
        ("snips", 0.791667),
        ("beta-ips", 0.542609),
        ("log-smoothing:lam=0.5", 0.895219),
        ("power-mean:lam=0.2", 0.977778),
        ("shrinkage:lam=4", 0.348235),
        ("el:w_max=10", 0.611328),
        ("cap:cap=2", 0.7),
        ("switch:tau=2", 0.3),
    ],
)
def test_worked_examples(request_, expected):
    sample = weighted_sample([0.5, 0.5, 1, 2, 8], [1, 0, 1, 0, 1])
    assert value(request_, sample) == pytest.approx(expected, abs=1e-6)
    assert effective_size(sample.ratio) == pytest.approx(2.071942)


@pytest.mark.parametrize(
    ("limit", "plain"),
    [
        ("cap:cap=inf", "ips"),
        ("shrinkage:lam=inf", "ips"),
        ("log-smoothing:lam=0", "ips"),
        ("implicit-exploration:gamma=0", "ips"),
        ("power-mean:lam=0", "ips"),
        ("exp-smoothing:alpha=1", "ips"),
        ("sn-ips", "snips"),
        ("dr-ips", "dr"),
        ("sndr-ips", "sndr"),
        ("dros:lam=0", "dm"),
        ("dros:lam=inf", "dr"),
        ("switch-dr:tau=0", "dm"),
        ("switch-dr:tau=inf", "dr"),
        ("cab:cap=0", "dm"),
        ("cab:cap=inf", "ips"),
        ("uips-p:gamma=0", "bips"),
        ("uips-o:gamma=0", "bips"),
    ],
)
def test_limits(limit, plain):
    sample = problem().sample()
    assert value(limit, sample) == pytest.approx(value(plain, sample), rel=1e-6)


@given(st.integers(0, 1000), st.floats(0, 3))
@settings(max_examples=3)
def test_every_estimator_is_finite_and_scales_with_the_reward(seed, sharpness):
    case = problem(seed, n=150, sharpness=sharpness)
    small, large = rich_sample(case), rich_sample(case, reward=case.reward * 1000)
    for name in OURS:
        assert value(name, large) == pytest.approx(1000 * value(name, small), rel=1e-5), name


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize("name", ["dros", "switch-dr", "cab", "sn-uips", "cap"])
def test_choice_ignores_the_reward_units(name, selector):
    case, method = problem(sharpness=2), parse_estimator(f"{name}:tune={selector}")
    choices = [
        estimate(method, case.sample(reward=case.reward * unit)).chosen for unit in (1, 1000, 0.001)
    ]
    assert choices[0] == choices[1] == choices[2]


def test_tuning_starts_afresh_for_each_target():
    case, method = problem(sharpness=2), parse_estimator("shrinkage")
    first = estimate(method, case.sample())
    case.target = case.logging
    assert estimate(method, case.sample()).chosen != first.chosen
    assert estimate(method, case.sample()).value == value("shrinkage", case.sample())


@pytest.mark.parametrize("name", ["dros", "switch-dr"])
def test_defaults_are_neither_dm_nor_dr(name):
    samples = [problem(seed, sharpness=3).sample() for seed in range(5)]
    for other in ("dm", "dr"):
        assert max(abs(value(name, each) - value(other, each)) for each in samples) > 1e-3


@given(st.lists(st.tuples(st.floats(0, 1e6), st.floats(-5, 5)), min_size=1, max_size=30))
def test_self_normalised_estimates_stay_among_the_rewards(rows):
    ratio, reward = np.array(rows).T
    for name in ("snips", "sn-shrinkage", "sn-cap", "el", "auto"):
        estimate = value(name, weighted_sample(ratio, reward))
        assert reward.min() - 1e-6 <= estimate <= reward.max() + 1e-6, name


def test_on_policy_weighting_gives_the_mean_reward():
    case = problem()
    case.target = case.logging
    for name in ("ips", "snips", "beta-ips", "el", "power-mean"):
        assert value(name, case.sample()) == pytest.approx(case.reward.mean())


def enumerated(name, logging, target, mean, predicted, **described):
    """An estimator's exact expectation in one context: a log with the actions in proportion."""
    action = np.repeat(np.arange(len(logging)), (logging * 100).round().astype(int))
    if "embedding" in described:
        described["embedding"] = described["embedding"][action]
    log = ob.Log(
        action=action,
        reward=mean[action],
        context=np.zeros((1, 1)),
        context_index=np.zeros(len(action)),
        logging_probs=logging[None],
        **described,
    )
    models = FittedModels(log, reward_model=predicted[None])
    return value(
        name, ob.Sample(log, Target.of(target[None].__getitem__, log.space), models, "logged")
    )


LOGGING, TARGET = np.array([0.6, 0.3, 0.1, 0]), np.array([0.1, 0.2, 0.3, 0.4])
PAIRS = np.array([0, 0, 1, 1])


def test_mips_is_unbiased_without_support_if_the_embedding_explains_the_reward():
    mean = np.array([0.2, 0.7])[PAIRS]
    known = {"embedding": PAIRS, "embedding_probs": np.eye(2)[PAIRS][:, None]}
    assert enumerated("mips", LOGGING, TARGET, mean, mean, **known) == pytest.approx(TARGET @ mean)
    assert enumerated("ips", LOGGING, TARGET, mean, mean) < TARGET @ mean - 0.1


def test_mips_is_ips_when_the_embedding_identifies_the_action():
    case = problem()
    sample = case.sample(embedding=case.action)
    assert value("mips", sample) == pytest.approx(value("ips", sample))


def test_offcem_is_unbiased_if_the_model_errs_by_cluster():
    mean = np.array([0.2, 0.4, 0.5, 0.8])
    wrong = mean + np.array([0.3, -0.2])[PAIRS]
    found = enumerated("offcem", LOGGING, TARGET, mean, wrong, clusters=PAIRS)
    assert found == pytest.approx(TARGET @ mean)


@pytest.mark.parametrize("cap", [0, 0.5, 2, 100])
def test_cab_is_unbiased_with_a_true_model(cap):
    mean = np.array([0.2, 0.4, 0.5, 0.8])
    assert enumerated(f"cab:cap={cap}", LOGGING, TARGET, mean, mean) == pytest.approx(TARGET @ mean)


def test_dr_is_unbiased_with_a_wrong_model():
    logging, mean = np.array([0.6, 0.3, 0.08, 0.02]), np.array([0.2, 0.4, 0.5, 0.8])
    assert enumerated("dr", logging, TARGET, mean, mean[::-1]) == pytest.approx(TARGET @ mean)


def test_mrdr_weights_minimise_the_variance_for_a_deterministic_target():
    case, seen = problem(n=20_000, sharpness=1.5), {}
    case.target = np.eye(4)[case.target.argmax(axis=1)]
    sample = case.sample()

    class Constant:
        def reward(self, weight):
            seen["best"] = best = np.average(case.reward, weights=weight)
            return Prediction(
                np.full(sample.n, best), lambda rows, _: np.full((sample.n, 4), best)[rows]
            )

        logging = sample.models.logging

    ESTIMATORS["mrdr"].function(ob.Sample(sample.log, sample.target, Constant(), "logged"))
    # With a constant q, DR's terms are ρr − q(ρ − 1), whose variance is least at this slope.
    slope = np.polyfit(sample.ratio, sample.ratio * case.reward, 1)[0]
    assert seen["best"] == pytest.approx(slope, abs=0.01)


@pytest.mark.parametrize(("name", "power"), [("minvar", 1), ("stablevar", 0.5)])
def test_variance_weights_equal_their_definition(name, power):
    case = problem(n=50)
    case.target[:, 0] = 0
    case.target /= case.target.sum(axis=1, keepdims=True)
    h = np.zeros_like(case.target)
    h[:, 1:] = (case.logging[:, 1:] / case.target[:, 1:] ** 2) ** power
    weight = case.target / case.logging * h / h.sum(axis=1, keepdims=True)
    assert rule_weights(RULES[name], case.sample()) == pytest.approx(
        weight[np.arange(50), case.action]
    )


def test_standard_errors_match_the_spread_over_logs():
    for name in ("ips", "snips", "sndr", "beta-ips", "el"):
        estimates = [
            estimate(parse_estimator(name), problem(seed, 400, 3, 0.5).sample())
            for seed in range(60)
        ]
        spread = np.std([each.value for each in estimates])
        assert np.mean([each.standard_error() for each in estimates]) == pytest.approx(
            spread, rel=0.3
        )


def noisy(mean, spread, seed):
    noise = np.random.default_rng(seed).normal(size=2000)
    return Estimate.of_terms(mean + spread * (noise - noise.mean()))


def test_slope_stops_before_the_bias_shows():
    sample = weighted_sample(np.ones(2000), np.zeros(2000))
    family = [noisy(0.5, 4, 0), noisy(0.52, 1, 1), noisy(0.53, 0.5, 2), noisy(0.9, 0.1, 3)]
    assert slope(sample, family) == 2
    assert slope(sample, family[::-1]) == 1


def test_ocv_prefers_the_steady_and_unbiased():
    sample = weighted_sample(np.ones(2000), noisy(0.5, 1, 9).terms)
    assert ocv(sample, [noisy(0.5, 20, 0), noisy(0.5, 0.3, 1), noisy(0.9, 0.01, 2)]) == 1


@pytest.mark.parametrize(("name", "fits"), [("ips", 0), ("minvar", 0), ("bips", 1), ("dr", 3)])
def test_only_the_models_that_are_read_are_fitted(name, fits, monkeypatch):
    from opebench.models import logistic, ridge, softmax

    calls = []
    for module in (logistic, softmax):
        monkeypatch.setattr(module, "fit_ridge", lambda *a: calls.append(1) or ridge.fit_ridge(*a))
    value(name, problem().sample())
    assert len(calls) == fits


def test_sum_over_actions_serves_arrays():
    case = problem()
    sample = case.sample()
    found = sample.sum_over_actions(
        lambda target, logging, q: np.where(q > 2, 0, target**2 / logging)
    )
    assert found == pytest.approx((case.target**2 / case.logging).sum(axis=1))
    assert sample.sum_over_actions(lambda t, _, q: t * q.clip(0, 1)) == pytest.approx(
        sample.q_target
    )


def test_an_estimator_cannot_alter_what_others_see():
    sample = problem().sample()
    for name in ("reward", "ratio", "propensity", "q_logged", "q_target", "uncertainty"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(sample, name)[0] = 0


@pytest.mark.parametrize(("n", "reward"), list(product([1, 2, 5], [0, 1])))
def test_tiny_logs(n, reward):
    case = problem(n=n)
    case.reward[0] = reward
    sample = rich_sample(case)
    assert all(np.isfinite(value(name, sample)) for name in OURS if "-" not in name)


def test_auto_beats_sndr_and_snips():
    cases = [problem(seed, n=1000, actions=10, sharpness=2) for seed in range(12)]
    mse = {
        name: np.mean([(value(name, case.sample()) - case.truth) ** 2 for case in cases])
        for name in ("auto", "sndr", "snips")
    }
    assert mse["auto"] < min(mse["sndr"], mse["snips"] / 2)


def test_auto_holds_no_grudge_against_an_action_that_was_not_on_offer():
    """Logging favours good actions, so an unlikely one is poor. A new one need not be."""
    rng, n = np.random.default_rng(0), 20_000
    context = rng.normal(size=(n, 4))
    logging = softmax(2 * context)
    action = quantile_actions(logging, np.arange(n), rng.random(n))
    reward = rng.random(n) < logging[np.arange(n), action] ** 0.5
    log = ob.Log(action=action, reward=reward, context=context)
    new, offered = (ob.evaluate(log, np.tile(np.eye(5)[k], (n, 1)), "auto").value for k in (4, 0))
    assert new > offered


def test_auto_follows_the_weights_where_no_model_can_be_right():
    """The reward depends on what logging knew and the context does not show."""
    rng, n = np.random.default_rng(0), 60_000
    hidden = rng.random(n) < 0.5
    chance = np.where(hidden, 0.01, 0.5)
    action = rng.random(n) < chance
    log = ob.Log(action=action, reward=hidden, propensity=np.where(action, chance, 1 - chance))
    result = ob.evaluate(log, np.tile([0.0, 1.0], (n, 1)), ["dm", "auto"])
    dm, auto = result.table["value"]
    assert dm < 0.05
    assert auto == pytest.approx(0.5, abs=0.04)
    assert "cap=" in result.table["chosen"][1]
