"""Continuous actions: kernels, densities, intervals, and what a user may give."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import norm

import opebench as ob
from opebench.core.continuous import ContinuousLog, Point
from opebench.core.policy import Target
from opebench.estimators.apply import estimate, parse_estimator
from opebench.estimators.continuous.kernels import KERNELS, Smoothed
from opebench.synthetic.scenarios.continuous import Continuous
from opebench.verdicts.audit import audit_log

UNCLEAR = "this log cannot tell"


def doses(n=1500, seed=0, reward=lambda x, dose: x - (dose - 5 - x) ** 2 / 10, noise=0.3):
    """Uniform doses from 0 to 10."""
    rng = np.random.default_rng(seed)
    x, dose = rng.normal(size=n), rng.uniform(0, 10, n)
    y = reward(x, dose) + noise * rng.normal(size=n)
    return pd.DataFrame({"x": x, "dose": dose, "y": y, "p": 0.1, "new": 5 + x.clip(-4, 4)})


def evaluate(frame, *arguments, **options):
    columns = {"action": "dose", "reward": "y", "context": "x", "propensity": "p"}
    return ob.evaluate(frame, *arguments, continuous=True, **columns | options)


def covers(result, truth):
    return result.interval[0] <= truth <= result.interval[1]


@cache
def even_log():
    return ContinuousLog(
        action=(np.arange(4000) + 0.5) / 4000, reward=np.ones(4000), propensity=np.ones(4000)
    )


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.sampled_from(list(KERNELS)), st.floats(0, 1), st.floats(0.05, 3))
def test_a_smoothed_target_is_a_density_on_the_logged_range(kernel, centre, bandwidth):
    log = even_log()
    policy = Smoothed(log, np.full(log.n, centre), np.full(log.n, bandwidth), kernel)
    density, (nodes, weights) = log.at_logged(policy.prob), policy.support(slice(None))
    assert density.mean() == pytest.approx(1, abs=1e-3)
    assert (nodes * weights).sum() / log.n == pytest.approx(density @ log.action / log.n, abs=1e-3)


def test_a_target_on_the_edge_loses_no_weight():
    rows = ["kernel-ips:bandwidth=0.2", "kernel-ips:bandwidth=0.2:boundary=false"]
    table = ob.evaluate(even_log(), "always:1", rows).table
    assert table["value"].tolist() == pytest.approx([1, 0.5], abs=1e-3)


@pytest.mark.parametrize("kernel", KERNELS)
def test_equal_to_obp(kernel):
    ope, data = pytest.importorskip("obp.ope"), pytest.importorskip("obp.dataset")
    feedback = data.SyntheticContinuousBanditDataset(
        dim_context=2, min_action_value=-2, max_action_value=2,
        behavior_policy_function=data.linear_behavior_policy_continuous,
    ).obtain_batch_bandit_feedback(300)  # fmt: skip
    action, predicted = np.sin(feedback["context"].mean(axis=1)), feedback["context"][:, 0]
    theirs = [
        ope.KernelizedInverseProbabilityWeighting(kernel, 0.7),
        ope.KernelizedSelfNormalizedInverseProbabilityWeighting(kernel, 0.7),
        ope.KernelizedDoublyRobust(kernel, 0.7),
    ]
    evaluation = ope.ContinuousOffPolicyEvaluation(feedback, theirs)
    expected = list(evaluation.estimate_policy_values(action, predicted).values())
    ours = [
        f"kernel-{x}:kernel={kernel}:bandwidth=0.7:boundary=false" for x in ("ips", "snips", "dr")
    ]
    table = ob.evaluate(feedback, action, [*ours, *theirs], reward_model=predicted).table
    assert table["value"].tolist() == pytest.approx(expected * 2, abs=1e-9)


def test_every_estimator_is_refused_or_gives_a_sane_value():
    frame = doses(800)
    log = ContinuousLog(
        action=frame["dose"], reward=frame["y"] + 10, context=frame[["x"]], propensity=frame["p"]
    )
    sample = audit_log(log, "estimated").sample(Target(Point(frame["new"].to_numpy())))
    requests = (parse_estimator(name) for name in ob.estimators.ESTIMATORS)
    values = {x.label: estimate(x, sample).value for x in requests if x.obstacle(sample) is None}
    assert set(ob.estimators.RULES) - set(values) <= {
        x for x in ob.estimators.RULES if ob.estimators.RULES[x].needs
    }
    assert {"uips", "sn-uips-wide", "sn-minvar", "cab", "mrdr", "approx-knn"} <= set(values)
    unnormalised = {"minvar", "stablevar"}  # as published, these are on no scale
    unnormalised |= {f"dr-{name}" for name in unnormalised}
    wrong = {x: value for x, value in values.items() if abs(value - 10) > 2}
    assert set(wrong) <= unnormalised, wrong


def test_a_method_of_single_actions_is_refused_with_those_that_serve():
    with pytest.raises(ob.InputError, match=r"dm-features .* continuous actions.*kernel-dr"):
        evaluate(doses(100), "always:5", "dm-features")
    with pytest.raises(ob.InputError, match=r"kernel-ips .* needs continuous actions"):
        ob.run("kernel-ips", "synthetic")


def test_a_file_gives_a_verdict_and_any_units_give_the_same(tmp_path):
    frame = doses()
    frame.to_csv(tmp_path / "doses.csv", index=False)
    result = evaluate(tmp_path / "doses.csv", target_action="new", baseline="always:5")
    [row] = result.targets.to_dict("records")
    assert (result.verdict, covers(result, 0)) == ("better", True)
    assert row["lift_lower"] < 0.1 < row["lift_upper"]
    scaled = frame.assign(dose=frame["dose"] / 1e4, new=frame["new"] / 1e4)
    again = evaluate(scaled, lambda rows: rows["new"], propensity=1000)
    assert again.value == pytest.approx(result.value, abs=0.01)


def test_a_target_may_be_a_density_or_uniform():
    frame = doses(3000)
    frame["density"] = norm.pdf(frame["dose"], 5 + frame["x"], 1)
    result = evaluate(frame, "uniform", target_prob="density")
    uniform, normal = result.targets.to_dict("records")
    assert uniform["value"] == pytest.approx(frame["y"].mean(), abs=0.01)
    assert normal["lower"] < -0.1 < normal["upper"]


def test_segments_weights_and_costs():
    frame = doses(reward=lambda x, dose: np.sign(x) * dose / 5)
    frame = frame.assign(side=frame["x"] > 0, w=np.where(frame["x"] > 0, 3, 1))
    table = evaluate(frame, "always:8", by="side", weight="w", minimize=True).targets
    assert table["verdict"].tolist() == ["worse", "better", "worse"]
    assert table["value"].tolist() == pytest.approx([0.8, -1.6, 1.6], abs=0.15)


@pytest.mark.parametrize(
    ("reward", "number", "truth", "width"),
    [
        (lambda x, dose: -np.abs(dose - 5), 5, 0, 0.3),
        (lambda x, dose: 1.0 * (dose >= 5), 5, 1, 1.6),
        (lambda x, dose: 1.0 * (dose > 5), 5, 0, 1.6),
        (lambda x, dose: 1.0 * (dose > 5), 5.5, 1, 0.6),
        (lambda x, dose: dose, 0, 0, 0.35),
    ],
    ids=["kink", "on a jump", "just off a jump", "near a jump", "edge"],
)
def test_the_interval_allows_for_smoothing(reward, number, truth, width):
    result = evaluate(doses(3000, reward=reward), f"always:{number}")
    assert covers(result, truth)
    assert np.ptp(result.interval) < width


def confounded(shape, n=3000):
    """The context sways the action and the reward, but the action has no effect."""
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, n))
    dose, reward = {
        "heteroscedastic": (np.exp(x / 2) * noise, x),
        "skewed": (np.exp(x / 3 + noise / 2), x),
        "clipped": ((x / 2 + noise).clip(-1, 1), x),
        "bimodal": (np.where(rng.random(n) < norm.cdf(x / 2), 1, -1) + 0.4 * noise, x),
        "rounded": ((x + 2 * noise).round(0) / 2, x),
    }[shape]
    return pd.DataFrame({"x": x, "dose": dose, "y": reward + rng.normal(size=n) / 2})


@pytest.mark.parametrize("shape", ["heteroscedastic", "skewed", "clipped", "bimodal", "rounded"])
def test_estimated_densities_undo_confounding(shape):
    frame = confounded(shape)
    number = {"heteroscedastic": 0, "skewed": 1.6}.get(shape, 1)
    assert abs(frame["y"][(frame["dose"] - number).abs() < 0.2].mean()) > 0.1
    rows = "auto,kernel-snips:bandwidth=0.6"
    result = evaluate(frame, f"always:{number}", rows, propensity=None)
    assert result.verdict == UNCLEAR
    assert result.table["value"].tolist() == pytest.approx([frame["y"].mean()] * 2, abs=0.12)
    assert np.ptp(result.interval) < 0.4


def test_an_atom_is_an_action_of_its_own():
    frame = doses(2000, reward=lambda x, dose: 1 + 0 * dose)
    untreated = np.arange(len(frame)) % 3 == 0
    frame.loc[untreated, "dose"], frame["p"] = 0, 0.1 * 2 / 3
    frame.loc[untreated, "y"] -= 1
    values = evaluate(frame, ["always:0", "always:0.5"], "kernel-ips:bandwidth=2").targets["value"]
    assert values.tolist() == pytest.approx([0, 1], abs=0.15)


def test_densities_that_contradict_the_log_give_no_verdict():
    result = evaluate(doses(), target_action="new", propensity=0.01)
    assert result.verdict == UNCLEAR
    assert "contradict the log" in result.targets["warnings"][0][0]


def test_a_target_that_is_partly_outside_the_range_is_not_extrapolated():
    frame = doses(reward=lambda x, dose: dose / 10)
    result = evaluate(frame, np.where(frame["x"] > 0, 15, 0.5))
    assert result.verdict == UNCLEAR
    assert "outside the logged range" in " ".join(result.targets["warnings"][0])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"p": 0.0}, {}, "row 3 .*column 'p': the density is 0"),
        ({"p": -1.0}, {}, "row 3 .*-1 is negative, so not a density"),
        ({"dose": np.nan}, {}, "row 3 .*column 'dose': the value is missing"),
        ({"new": np.inf}, {"target_action": "new"}, "row 3 .*column 'new'"),
        ({}, {"target": "always:12"}, "outside the logged range in every row.* from 0.0"),
        ({}, {"target": "always:high"}, "needs a number"),
        ({}, {"target": "eps-greedy"}, "does not serve continuous actions"),
        ({}, {"target_probs": "ne"}, "--target-probs needs a list of actions"),
        ({}, {"action": "p", "propensity": None}, "the actions are not continuous"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    frame = doses(100)
    for column, value in changes.items():
        frame.loc[3, column] = value
    with pytest.raises(ob.InputError, match=message):
        evaluate(frame, **{"target": "always:5"} | options)


@pytest.mark.parametrize("n", [3, 12, 60])
@pytest.mark.parametrize("propensity", ["p", None])
def test_a_tiny_log_gets_an_answer(n, propensity):
    frame = doses(n)
    result = evaluate(frame, f"always:{frame['dose'].median()}", propensity=propensity)
    assert not result.failures
    assert covers(result, result.value)


def test_a_users_own_models_serve():
    own = {
        "reward_model": "sklearn.linear_model.LinearRegression",
        "logging_model": "sklearn.linear_model.LogisticRegression",
    }
    frame = doses(600, reward=lambda x, dose: x + dose)
    table = evaluate(frame, "always:7", "dm,sndr", propensity=None, **own).table
    assert table["value"].tolist() == pytest.approx([7 + frame["x"].mean()] * 2, abs=0.15)


@pytest.mark.parametrize("logging", ["normal", "uniform", "heteroscedastic", "skewed", "bimodal"])
def test_the_scenarios_densities_and_true_values(logging):
    """With the right densities, weighting to the uniform one gives the mean over all numbers."""
    reward = {"uniform": "price", "skewed": "clicks"}.get(logging, "dose")
    settings = Continuous(logging=logging, reward=reward, n=100_000, contexts=50, tau=2)
    world = settings.world(None)
    log = settings.draw(world, 0, 0).models.log
    terms, truth = log.reward / log.propensity, quad(lambda a: world.value(np.full(50, a)), 0, 1)[0]
    assert terms.mean() == pytest.approx(truth, abs=4 * terms.std() / log.n**0.5)


def test_run_takes_every_kind_of_target_and_resumes(tmp_path):
    options = {"n": 300, "contexts": 1000, "jobs": 1, "out": tmp_path / "run"}
    options["target"] = ["best:shift=0.1", "always:0.4"]
    table = ob.run(None, "continuous", 2, **options).table
    assert table["error"].isna().all()
    assert table.query("estimator == 'auto'")["mse"].max() < 0.05
    assert ob.run(None, "continuous", 2, **options).table["mse"].equals(table["mse"])
    with pytest.raises(ob.InputError, match="outside the logged range"):
        ob.run("auto", "continuous", target=lambda context: context[:, 0], contexts=100)
