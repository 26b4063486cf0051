"""Logs of several logging policies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problem, value

import opebench as ob
from opebench.core.blocks import quantile_actions
from opebench.core.errors import FitWarning
from opebench.core.mixture import Mixture
from opebench.estimators.apply import able_estimators, estimate, parse_estimator
from opebench.synthetic import SCENARIOS

MEANS = np.array([0.2, 0.4, 0.6, 0.8])
UNIFORM, LOW, HIGH = [0.25] * 4, [0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]
COLUMNS = {"action": "action", "reward": "reward", "propensity": "p", "logger": "logger"}


def pooled(policies, sizes, seed=0, added=(0, 0)):
    """Loggers a and b, one after the other. ``added`` raises each one's rewards."""
    rng, policies = np.random.default_rng(seed), np.array(policies)
    logger = np.repeat([0, 1], sizes)
    action = quantile_actions(policies, logger, rng.random(len(logger)))
    return pd.DataFrame(
        {
            "logger": np.array(["a", "b"])[logger],
            "action": action,
            "reward": 1.0 * (rng.random(len(logger)) < MEANS[action] + np.array(added)[logger]),
            "p": policies[logger, action],
            "p_a": policies[0, action],
            "p_b": policies[1, action],
        }
    )


@pytest.mark.filterwarnings("ignore::opebench.core.errors.FitWarning")
def test_equal_to_obp():
    ope, dataset = pytest.importorskip("obp.ope"), pytest.importorskip("obp.dataset")
    feedback = dataset.SyntheticMultiLoggersBanditDataset(
        n_actions=5, dim_context=3, betas=[-2, 0, 3], rhos=[1, 2, 3]
    ).obtain_batch_bandit_feedback(900)
    rng = np.random.default_rng(0)
    target, predictions = rng.dirichlet(np.ones(5), 900)[:, :, None], rng.random((900, 5, 1))
    given = feedback | {"action_dist": target, "estimated_rewards_by_reg_model": predictions}
    theirs = {
        f"{way.lower()}-{form}": getattr(ope, f"MultiLoggers{way}{name}")()
        for way in ("Naive", "Balanced", "Weighted")
        for form, name in [("ips", "InverseProbabilityWeighting"), ("dr", "DoublyRobust")]
    }
    ours = ob.evaluate(feedback, target, list(theirs), reward_model=predictions).table["value"]
    expected = [each.estimate_policy_value(**given) for each in theirs.values()]
    assert ours.tolist() == pytest.approx(expected, abs=1e-9)


def test_balanced_ipw_finds_the_weights_and_uses_them_as_obp_does():
    case = problem(n=3000)
    found = estimate(parse_estimator("b-ipw"), case.sample(propensity=None, logging_probs=None))
    assert np.corrcoef(np.log(found.weight), np.log(case.sample().ratio))[0, 1] > 0.98
    assert found.value == pytest.approx(case.truth, abs=3 * found.standard_error())
    theirs = pytest.importorskip("obp.ope").BalancedInverseProbabilityWeighting()
    expected = theirs.estimate_policy_value(
        case.reward, case.action, case.target[:, :, None], found.weight
    )
    assert found.value == pytest.approx(expected, abs=1e-9)


@given(st.integers(0, 2**32), st.sampled_from([0, 0.2, 0.6]))
def test_any_model_of_the_loggers_leaves_the_weights_unbiased(seed, cutoff):
    rng = np.random.default_rng(seed)
    true, modelled = rng.dirichlet(np.ones(4), (2, 3))
    shares, (logger, action) = rng.dirichlet(np.ones(3)), np.divmod(np.arange(12), 4)
    # Each pair of a logger and an action is one row, weighted by its probability.
    weight = shares[logger] * true[logger, action]
    log = ob.PooledLog(action=action, reward=MEANS[action], logger=logger, weight=weight)
    mixture = Mixture(log, logger, true[logger, action], modelled[:, action].T, is_modelled=True)
    ratio = 0.25 / mixture.propensity(cutoff)
    assert log.mean(ratio * log.reward) == pytest.approx(MEANS.mean())


def test_every_weight_rule_sees_the_mixture():
    frame = pooled([[0.94, 0.02, 0.02, 0.02], UNIFORM], [1500, 500])
    ratio = 0.25 / (0.75 * frame["p_a"] + 0.25 * frame["p_b"])
    expected = [ratio, np.minimum(ratio, 2), 0.25 / frame["p"]]
    expected = [(each * frame["reward"]).mean() for each in expected]
    names = "ips,cap:cap=2,naive-ips"
    found = ob.evaluate(frame, "uniform", names, **COLUMNS, logger_probs="p_")
    assert found.table["value"].tolist() == pytest.approx(expected)
    log = ob.PooledLog(
        **frame[["action", "reward", "logger"]], logger_probs={"b": frame.p_b, "a": frame.p_a}
    )
    assert ob.evaluate(log, "uniform", names).table["value"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("known", [{"logger_probs": "p_"}, {}, {"propensities": "estimated"}])
def test_loggers_that_cover_the_target_only_together_give_its_value(known):
    found = ob.evaluate(pooled([LOW, HIGH], [2000, 1000]), "uniform", **COLUMNS, **known)
    assert found.interval[0] < MEANS.mean() < found.interval[1] < found.interval[0] + 0.05
    assert found.verdict == "better"
    assert not any("logger" in text for text in found.warnings)


@pytest.mark.parametrize("known", [{"logger_probs": "p_"}, {}, {"propensities": "estimated"}])
def test_loggers_that_ran_in_turn_give_each_period_and_segment_its_verdict(known):
    frame = pooled([[0.55, 0.15, 0.15, 0.15], [0.1, 0.1, 0.1, 0.7]], [1500, 1500])
    frame["day"] = frame.index // 1000
    options = {"by": "logger", "time": "day", "baseline": "always:0", **COLUMNS, **known}
    found = ob.evaluate(frame, "always:3", "sndr", **options)
    parts = pd.concat([found.segments, found.periods])
    assert parts["mean_weight"].tolist() == pytest.approx([1] * 5, abs=0.15)
    assert set(parts["verdict"]) == {"better"}
    assert (found.sequence["verdict"] == "better").iloc[-8:].all()
    assert found.sequence["lift"].iloc[-1] == pytest.approx(found.overall["lift"][0], abs=0.005)


def test_the_naive_estimator_names_a_logger_that_does_not_cover_the_target():
    with pytest.warns(FitWarning, match="logger a does not cover the target"):
        ob.evaluate(pooled([LOW, UNIFORM], [500, 500]), "uniform", "naive-ips", **COLUMNS)


def test_a_log_with_a_logger_gains_from_the_better_one():
    frame = pooled([[0.985, 0.005, 0.005, 0.005], UNIFORM], [3000, 1000])
    rows = {"action": frame.action, "reward": frame.reward, "propensity": frame.p}
    alone, mixed = (ob.evaluate(ob.Log(**rows, logger=x), "always:3") for x in (None, frame.logger))
    assert mixed.interval[0] < MEANS[3] < mixed.interval[1]
    assert np.ptp(mixed.interval) < np.ptp(alone.interval) / 2


def test_a_deterministic_logger_that_no_model_can_follow_adds_no_bias():
    rng, rows = np.random.default_rng(0), np.arange(8000)
    hidden, explores = rng.integers(2, size=8000), rows % 4 == 0
    action = np.where(explores, rng.integers(2, size=8000), hidden)
    reward = rng.random(8000) < 0.1 + 0.8 * hidden
    log = ob.Log(action=action, reward=reward, propensity=1 - explores / 2, logger=explores)
    found = ob.evaluate(log, "always:1")
    assert found.interval[0] < 0.5 < found.interval[1]
    assert found.verdict == "this log cannot tell"


def test_loggers_that_met_different_rewards_are_not_mixed():
    frame = pooled([[0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]], [4000, 4000], added=(-0.15, 0.15))
    found = ob.evaluate(frame, "always:3", **COLUMNS, logger_probs="p_")
    assert found.interval[0] < MEANS[3] < found.interval[1]
    assert "met different contexts or rewards" in found.warnings[0]

    frame = pooled([LOW, UNIFORM], [2000, 2000], added=(-0.15, 0.15))
    assert "logger a does not cover" in ob.evaluate(frame, "always:3", **COLUMNS).reason


def test_a_logger_that_earned_nothing_does_not_take_all_the_weight():
    frame = pooled([UNIFORM, UNIFORM], [3, 2000])
    frame.loc[:2, "reward"] = 0
    found = ob.evaluate(frame, "uniform", "weighted-ips", **COLUMNS)
    assert found.value == pytest.approx(MEANS.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"logger_probs": "q_"}, "Missing: 'q_a', 'q_b'"),
        ({"p_a": 0.9}, {"logger_probs": "p_"}, "own logger, a, gives the action the probability"),
        ({"p_b": 7}, {"logger_probs": "p_"}, "above 1"),
        ({"logger": None}, {}, "'logger'.* missing"),
        ({}, {"continuous": True}, "--logger does not go with --continuous"),
        ({}, {"adaptive": True}, "--logger does not go with --adaptive"),
        ({}, {"logger": None, "estimators": "balanced-ips"}, "needs several loggers"),
    ],
)
def test_bad_input_is_named(change, options, message):
    frame = pooled([LOW, UNIFORM], [20, 20]).assign(**change)
    with pytest.raises(ob.InputError, match=message):
        ob.evaluate(frame, "uniform", **COLUMNS | options)


@pytest.mark.filterwarnings("ignore::opebench.core.errors.FitWarning")
@pytest.mark.parametrize("mixture", ["logged", "estimated"])
def test_every_estimator_that_is_not_refused_is_near_the_truth(mixture):
    settings = SCENARIOS["loggers"](
        n=1500, actions=3, features=2, contexts=2000, tau=2, mixture=mixture, target="model-softmax"
    )
    world = settings.world(None)
    sample, truth = settings.sample(world), world.value(settings.target_policy(world))
    names = [
        x for x in able_estimators(sample) if not x.startswith(("obp-", "sn-", "dr-", "sndr-"))
    ]
    assert {"naive-dr", "balanced-ips", "b-ipw", "uips"} <= set(names)
    for name in set(names) - {"minvar", "stablevar"}:  # these two scale towards 0
        assert value(name, sample) == pytest.approx(truth, abs=0.08), name


def test_the_balanced_estimator_is_unbiased_where_the_naive_one_is_not():
    settings = SCENARIOS["loggers"](n=200, actions=4, features=2, contexts=500, unsupported=0.5)
    world = settings.world(None)
    errors, truth = [], world.value(settings.target_policy(world))
    for trial in range(100):
        log = (sample := settings.sample(world, trial=trial)).log
        ratios = [sample.target_prob / sample.mixture_propensity, sample.own_ratio]
        errors.append(np.mean(ratios * log.reward, axis=1) - truth)
    balanced, naive = np.mean(errors, axis=0) / np.std(errors, axis=0) * 10
    assert abs(balanced) < 3 < -naive
