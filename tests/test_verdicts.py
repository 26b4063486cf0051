"""Verdicts on the logs that practitioners have, sound and unsound."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import needs_data, problem, weighted_sample
from sklearn.ensemble import HistGradientBoostingClassifier

import opebench as ob
from opebench.estimators.evidence import evidence_of
from opebench.estimators.limits import Limits
from opebench.estimators.score_interval import ScoreInterval
from opebench.synthetic.verdicts import LOGGING, Logging, VerdictScenario, random_levels, textbook

UNCLEAR = "this log cannot tell"
COLUMNS = {"action": "arm", "reward": "y", "target_action": "new", "estimators": "sndr"}


def experiment(n=6000, share=0.5, mean=0.3, effect=0.0, seed=0, **columns):
    """Two arms. ``share`` and ``mean`` may be arrays, and the target always takes B."""
    rng = np.random.default_rng(seed)
    treated = rng.random(n) < share
    return pd.DataFrame(
        {
            "arm": np.where(treated, "B", "A"),
            "y": (rng.random(n) < mean + effect * treated).astype(int),
            "p": np.where(treated, share, 1 - np.asarray(share)),
            "x": rng.normal(size=n),
            "new": "B",
            **columns,
        }
    )


def judged(rows, **options):
    return ob.evaluate(rows, **COLUMNS | options).targets.iloc[0]


@pytest.mark.parametrize("reward", ["rare clicks", "gaussian", "revenue", "costs"])
def test_a_randomised_log_gets_about_the_textbooks_interval(reward):
    scenario = VerdictScenario("", LOGGING["randomised"], reward, signal=-5, rows=10_000)
    rows = scenario.draw(np.random.default_rng(0))
    found = ob.evaluate(rows, estimators="snips", **scenario.columns).targets.iloc[0]
    width = (found.lift_upper - found.lift_lower) / (2 * 1.96 * textbook(rows)[1].error)
    assert 0.95 < width < 1.2
    assert found.verdict == "worse"
    assert (
        found.worst_lower <= found.lower < scenario.truth.value < found.upper <= found.worst_upper
    )


def test_the_interval_covers_for_skewed_rewards_where_the_normal_one_does_not():
    covered = []
    for rng in np.random.default_rng(0).spawn(300):
        ratio, reward = 2.0 * rng.integers(2, size=600), rng.lognormal(-(1.5**2) / 2, 1.5, 600)
        sample = weighted_sample(ratio, reward)
        lower, upper = (
            ScoreInterval(evidence_of(sample, model=False), Limits.of(sample.log)).value().bounds
        )
        own = reward[ratio > 0]
        covered.append(
            [lower < 1 < upper, abs(own.mean() - 1) < 1.96 * own.std() / len(own) ** 0.5]
        )
    ours, normal = np.mean(covered, axis=0)
    assert ours >= 0.93 > normal


@given(st.floats(0.01, 1000), st.floats(-100, 100), st.sampled_from([1, -1]))
def test_the_intervals_follow_the_rewards_units_and_sign(scale, shift, sign):
    rng = np.random.default_rng(0)
    ratio, reward = rng.exponential(size=200), rng.lognormal(size=200)
    plain, moved = (
        ScoreInterval(evidence_of(sample, model=False), Limits.of(sample.log))
        for sample in (weighted_sample(ratio, x) for x in (reward, shift + sign * scale * reward))
    )
    restored = (np.array(moved.value().bounds) - shift) / scale * sign
    assert restored[::sign] == pytest.approx(plain.value().bounds, abs=1e-6)
    assert (np.array(moved.lift().bounds) / scale * sign)[::sign] == pytest.approx(
        plain.lift().bounds, abs=1e-6
    )


def test_the_context_narrows_the_interval():
    rows = experiment()
    rows["y"] = (
        10 * rows["x"] + np.random.default_rng(1).normal(size=len(rows)) + rows["arm"].eq("B") / 5
    )
    plain, adjusted = (judged(rows, propensity="p", context=each) for each in (None, "x"))
    assert adjusted.lift_upper - adjusted.lift_lower < (plain.lift_upper - plain.lift_lower) / 7
    assert adjusted.verdict == "better"


def test_the_logging_policy_has_no_lift_over_itself():
    case = problem(n=1000)
    found = ob.evaluate(case.log(), case.logging)
    assert found.targets[["lift", "lift_lower", "lift_upper"]].iloc[0].tolist() == [0, 0, 0]
    assert (found.value, found.interval[0]) == pytest.approx(
        (case.reward.mean(), found.logging["lower"])
    )
    near = ob.evaluate(case.log(), 0.98 * case.logging + 0.02 * np.eye(4)[case.mean.argmax(1)])
    assert near.verdict == "better"


SHAPES = {name: each for name, each in LOGGING.items() if not each.logged} | {
    "score cut-off": Logging(lambda rows: np.sign(rows["x0"] + rows["x1"] - rows["x3"] - 0.3)),
    "three columns": Logging(lambda rows: np.sign(rows["x0"] * rows["x1"] * rows["x3"])),
    "step by code": Logging(
        lambda rows: np.sign(rows["spend"] - 3) * random_levels(60, 3)[rows["store"] - 101]
    ),
    "office hours": Logging(
        lambda rows: 2.0 * rows["time"].dt.hour.between(9, 17) - 1, columns=("x0", "time")
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_confounding_of_any_shape_is_adjusted_for(shape):
    """The plain difference of means is over ten standard errors too high in each."""
    scenario = VerdictScenario(shape, SHAPES[shape], "gaussian", signal=-6)
    rows = scenario.draw(np.random.default_rng(1))
    assert rows.groupby("action")["reward"].mean().idxmax() == "new"
    found = ob.evaluate(rows, estimators="sndr", **scenario.columns).targets.iloc[0]
    assert found.verdict == "worse"
    assert found.lift == pytest.approx(
        scenario.truth.lift, abs=0.75 * (found.lift_upper - found.lift_lower)
    )


def test_a_users_own_boosted_logging_model_passes():
    scenario = VerdictScenario("", LOGGING["threshold"], "clicks", signal=-6, rows=3000)
    model, rows = (
        HistGradientBoostingClassifier(max_iter=40),
        scenario.draw(np.random.default_rng(0)),
    )
    found = ob.evaluate(rows, estimators="sndr", logging_model=model, **scenario.columns)
    assert found.verdict == "worse"


def mistakes():
    rng = np.random.default_rng(0)
    hard, u, v = rng.integers(2, size=6000), rng.normal(size=6000), rng.normal(size=6000)
    routed = experiment(share=0.2 + 0.6 * hard, task=np.where(hard, "hard", "easy"), u=u, v=v)
    yield "one over k", routed.assign(p=0.5), "where task is '"
    yield "of the treatment", routed.assign(p=0.2 + 0.6 * hard), "contradict the log"
    yield "of another row", routed.assign(p=np.roll(routed["p"], 1)), "contradict the log"
    yield "planned", routed.assign(arm=experiment(share=0.6)["arm"], p=0.5), "'B' was taken 1.2"
    crossed = experiment(share=0.5 + 0.3 * np.sign(u * v), task="a", u=u, v=v)
    yield "within a pair", crossed.assign(p=0.5), "where u is .* and v is"
    yield "always 1", experiment(task="a", u=u, v=v).assign(p=1), "mean weight is 0.5.* too high"


@pytest.mark.parametrize(
    ("rows", "message"), [x[1:] for x in mistakes()], ids=[x[0] for x in mistakes()]
)
def test_propensities_that_the_log_disproves(rows, message):
    found = judged(rows, propensity="p", context="task,u,v")
    assert found.verdict == UNCLEAR
    assert pd.Series(found.reason).str.contains(message).item(), found.reason


def test_a_target_that_was_filled_in_from_the_logged_actions():
    rows = experiment(effect=0.1)
    found = judged(rows.assign(new=rows["arm"].where(rows["y"] == 1, "B")), propensity="p")
    assert found.verdict == UNCLEAR
    assert "propensities" in found.reason


@pytest.mark.parametrize("propensity", ["p", None])
@pytest.mark.parametrize("leak", ["spend", "order", "status", "visit"])
def test_a_column_that_gives_the_reward_away(leak, propensity):
    rows, rng = experiment(mean=0.1, effect=0.15), np.random.default_rng(1)
    rows["spend"] = rows["y"] * rng.lognormal(size=len(rows))
    rows["order"] = rows["x"].where(rows["y"] == 1)
    rows["status"] = np.where(rows["y"], "paid", rng.choice(["open", "lost"], len(rows)))
    rows["visit"] = rows["y"] | (rng.random(len(rows)) < 0.1 + 0.2 * rows["arm"].eq("B"))
    found = judged(rows, propensity=propensity, context=["x", leak])
    assert found.verdict == UNCLEAR
    assert leak in found.reason
    assert judged(rows, propensity=propensity, context="x").verdict == "better"


def test_a_strong_predictor_that_was_known_before_is_no_leak():
    x = np.random.default_rng(5).normal(size=6000)
    rows = experiment(mean=0.02 + 0.85 / (1 + np.exp(-5 * x)), effect=0.08, x=x)
    assert judged(rows, context="x").verdict == "better"


@pytest.mark.parametrize("grouped", [True, False])
def test_returning_users_neither_contradict_a_log_nor_fool_it(grouped):
    scenario = VerdictScenario("", LOGGING["randomised"], "clicks", rows=4000, rows_per_user=40)
    columns = replace(scenario, grouped=grouped).columns | {"estimators": "snips"}
    results = [
        ob.evaluate(scenario.draw(rng), **columns) for rng in np.random.default_rng(0).spawn(12)
    ]
    assert sum(each.verdict != UNCLEAR for each in results) <= 2
    assert {each.plan["groups"] for each in results} == {100}
    assert not any("contradict" in str(each.reason) for each in results)


def test_ids_that_fix_the_action_without_propensities_are_not_guessed_at():
    scenario = VerdictScenario("", LOGGING["threshold"], "clicks", rows_per_user=5, grouped=False)
    found = ob.evaluate(
        scenario.draw(np.random.default_rng(0)), estimators="snips", **scenario.columns
    )
    assert "Each user always got one action" in found.reason


@pytest.mark.parametrize("propensity", ["p", None])
@pytest.mark.parametrize(
    "order", [["arm"], ["y"], ["arm", "y"], ["y", "arm"], ["x"], ["town", "arm"]], ids="-".join
)
def test_a_sorted_file_keeps_its_verdict(order, propensity):
    town = np.random.default_rng(1).integers(4, size=6000)
    rows = experiment(mean=0.2 + town / 10, effect=0.08, town=town)
    found = judged(rows.sort_values(order), propensity=propensity, context="x,town")
    assert found.verdict == "better"
    assert found.lift == pytest.approx(0.04, abs=0.015)


def test_drift_that_cannot_be_adjusted_for_gets_no_verdict():
    time = np.linspace(0, 1, 6000)
    switched = experiment(share=time > 0.5, mean=0.2 + 0.3 * time)
    assert "from that of time" in judged(switched, context="x").reason
    ramped = experiment(share=0.1 + 0.8 * time, mean=0.2 + 0.3 * time)
    assert "where the row number is" in judged(ramped.assign(p=0.5), propensity="p").reason
    assert abs(judged(ramped, propensity="p").lift) < 0.02


def test_no_overlap_gets_no_verdict():
    x = np.random.default_rng(1).normal(size=6000)
    found = judged(experiment(share=x > 0, mean=0.3 + 0.2 * (x > 0), x=x), context="x")
    assert found.verdict == UNCLEAR
    assert "almost never do what the target does" in found.reason
    assert found.lower < 0.4 < found.upper


def test_cannot_tell_says_why():
    small = judged(experiment(400, effect=0.02), propensity="p")
    assert "too few rows" in small.reason
    assert "would take about" in small.reason
    assert "weights are heavy" in judged(experiment(share=0.01), propensity="p").reason
    unknown = experiment().assign(new=["B", "C"] * 3000)
    assert "never took: 'C'" in judged(unknown, propensity="p").reason


@pytest.mark.parametrize("change", ["same", "cut", "reordered", "grown a little", "grown"])
def test_rows_that_trained_the_target_give_no_verdict(change, trained):
    policy, rows, later, columns = trained
    changed = {
        "same": rows,
        "cut": rows[:1500],
        "reordered": rows.sample(frac=1, random_state=0),
        "grown a little": pd.concat([rows, later[:30]]),
        "grown": pd.concat([later, rows]),
    }[change]
    found = ob.evaluate(changed, policy, "snips", **columns)
    if change == "grown":
        assert found.value == pytest.approx(ob.evaluate(later, policy, "snips", **columns).value)
        assert "2,000 rows that did not train it" in " ".join(found.plan["notes"])
    else:
        assert (found.verdict, "was trained on this log" in found.reason) == (UNCLEAR, True)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    rows, later = experiment(2000), experiment(2000, seed=1)
    columns, out = (
        {"action": "arm", "reward": "y", "propensity": "p", "context": "x"},
        tmp_path_factory.mktemp("run"),
    )
    ob.learn("eps-greedy", log=rows, out=out, **columns)
    return ob.load_policy(out), rows, later, columns


def test_arms_that_count_from_1_gain_no_phantom():
    rng = np.random.default_rng(0)
    log = ob.Log(
        action=rng.integers(1, 4, 900), reward=rng.integers(2, size=900), propensity=[1 / 3] * 900
    )
    found = ob.evaluate(log, "uniform", "ips")
    assert (found.plan["actions"], found.value) == (3, pytest.approx(log.reward.mean()))


def test_the_suite_reports_each_method(opebench):
    done = opebench("verdicts", "--only", "skewed", "--logs", 4, "--jobs", 1, "--format", "json")
    ours, plain = json.loads(done.out)["rows"]
    assert (ours["method"], ours["logs"], plain["width"]) == ("opebench", 4, 1)
    assert 0.7 < ours["width"] < 1.3
    assert opebench("verdicts", "--only", "nothing").code == 2


@needs_data
@pytest.mark.parametrize("reward", ["visit", "conversion", "spend"])
def test_hillstroms_emails_work(reward):
    rows = pd.read_csv(Path(os.environ["OPEBENCH_DATA"]) / "hillstrom/hillstrom.csv.gz")
    columns = {"action": "segment", "reward": reward, "target_action": "none"}
    assert ob.evaluate(rows.assign(none="No E-Mail"), **columns).verdict == "worse"
