"""Online policies, replay, and the estimators and confidence sequences of adaptive logs."""

import json
import subprocess
import sys
from importlib.metadata import distributions
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problem, value

import opebench as ob
from opebench.core.blocks import quantile_actions
from opebench.core.policy import Target
from opebench.estimators.apply import able_estimators, estimate, parse_estimator
from opebench.estimators.sequences import exact_sequence
from opebench.policies.online import ONLINE, Sizes, chance_of_highest, parse_online
from opebench.policies.posteriors import Means, Ridge
from opebench.synthetic import SCENARIOS
from opebench.targets.replay import replay
from opebench.verdicts.audit import audit_log

SMALL = {"n": 1500, "actions": 3, "features": 2, "contexts": 2000}
COLUMNS = {"action": "arm", "reward": "reward", "propensity": "p"}


def fading(n=3000, means=(0.3, 0.5), seed=0, trend=0.0):
    """Two arms, of which the first is played less and less."""
    rng, step = np.random.default_rng(seed), np.arange(n)
    first = 0.5 * (1 + step / 20) ** -0.6
    arm = (rng.random(n) > first).astype(int)
    reward = 1.0 * (rng.random(n) < np.array(means)[arm] + trend * step / n)
    return pd.DataFrame(
        {"arm": arm, "reward": reward, "p": np.where(arm, 1 - first, first), "step": step}
    )


def sample_of(log, target, **models):
    return audit_log(log, "logged", **models).sample(Target.of(target.__getitem__, log.space))


@given(st.integers(0, 2**32))
def test_thompsons_probabilities_are_those_of_its_draws(seed):
    rng = np.random.default_rng(seed)
    mean, spread = rng.normal(size=(1, 5)), np.exp(rng.uniform(-3, 1, (1, 5)))
    drawn = np.bincount(rng.normal(mean, spread, (20_000, 5)).argmax(axis=1), minlength=5)
    assert chance_of_highest(mean, spread)[0] == pytest.approx(drawn / 20_000, abs=0.025)


def test_the_posteriors_are_the_textbook_ones_however_the_rows_are_batched():
    case = problem(n=200)
    x = np.column_stack([np.ones(200), case.context])
    means, ridge = Means(4), Ridge(4, 4)
    for rows in np.array_split(np.arange(200), 7):
        for each in (means, ridge):
            each.update(x[rows], case.action[rows], case.reward[rows])
    own, reward = x[case.action == 2], case.reward[case.action == 2]
    a, b = 1 + reward.sum(), 1 + (1 - reward).sum()
    assert means.mean(x)[0, 2] == pytest.approx(a / (a + b))
    assert means.spread(x)[0, 2] == pytest.approx(np.sqrt(a * b / (a + b + 1)) / (a + b))
    centre, inverse = (case.reward.sum() + 1) / 202, np.linalg.inv(np.eye(4) + own.T @ own)
    assert ridge.mean(x)[:, 2] == pytest.approx(x @ inverse @ own.T @ (reward - centre))
    variance = centre * (1 - centre) * np.diag(x @ inverse @ x.T)
    assert ridge.spread(x)[:, 2] == pytest.approx(np.sqrt(variance))


@pytest.mark.parametrize("name", list(ONLINE))
def test_an_online_policy_learns_and_records_its_propensities(name):
    settings = SCENARIOS["synthetic"](**SMALL, logging=name)
    world = settings.world(None)
    drawn = settings.draw(world, 0, 0)
    log, mean = drawn.models.log, world.reward(drawn.ids)
    probs = log.logging_probs(slice(None))
    assert log.propensity == pytest.approx(probs[np.arange(log.n), log.action], rel=1e-6)
    assert np.bincount(log.action) == pytest.approx(probs.sum(axis=0), abs=3 * (log.n / 4) ** 0.5)
    for start, policy in log.past_policies.items():
        assert policy(slice(start, start + 1))[0] == pytest.approx(probs[start], abs=1e-6)
    best = mean.max(axis=1).mean() if name.startswith("l") else mean.mean(axis=0).max()
    expected = mean.mean() if name == "online-random" else best
    assert (probs * mean).sum(axis=1)[-500:].mean() == pytest.approx(expected, abs=0.04)


def test_online_policies_log_any_scenario_and_keep_to_the_supported_actions():
    settings = SCENARIOS["mips"](n=200, actions=10, logging="lin-ts", unsupported=0.5)
    log = settings.sample(settings.world(None)).log
    assert log.embedding.shape[0] == 200
    assert ((log.logging_probs(slice(None)) > 0).sum(axis=1) <= 5).all()
    found = ob.run(scenario="digits", trials=1, n=200, logging="TS:batch=50", tau=1, jobs=1)
    assert not found.failures
    assert found.table.set_index("estimator")["propensity_source"]["zhan"] == "logged"
    with pytest.raises(ob.InputError, match=r"logging must be one of softmax, .*lin-ucb"):
        ob.run(scenario="synthetic", logging="linucb")


def test_a_rows_prediction_rests_on_earlier_rows_only():
    case, time = problem(n=1500), np.random.default_rng(0).permutation(1500)
    rows = {"action": case.action, "context": case.context, "propensity": case.propensity}
    flipped = np.where(time >= 700, 1 - case.reward, case.reward)
    one, other = (
        sample_of(ob.AdaptiveLog(**rows, reward=reward, time=time), case.target).q_logged
        for reward in (case.reward, flipped)
    )
    assert np.array_equal(one[time <= 700], other[time <= 700])
    assert np.abs(one - other)[time > 1200].mean() > 0.05


def test_the_adaptive_weights_are_the_papers():
    frame, n = fading(300), 300
    e, t = np.where(frame.arm, 1 - frame.p, frame.p), np.arange(1, n + 1)
    log = ob.AdaptiveLog(
        action=frame.arm, reward=frame.reward, logging_probs=np.column_stack([e, 1 - e])
    )
    sample = sample_of(log, np.tile([1.0, 0], (n, 1)), reward_model=np.full((n, 2), 0.4))
    terms, used = 0.4 + (frame.arm == 0) * (frame.reward - 0.4) / e, []
    for rate in e / (n - t + 1) + (1 - e) * 0.3 / (0.3 + n * (t / n) ** 0.7 - t):
        used.append(rate * (1 - sum(used)))
    weights = {
        "aipw": np.ones(n),
        "hadad": np.sqrt(used * e),
        "hadad:allocation=constant": np.sqrt(e),
        "zhan": np.sqrt(e),
        "zhan:rule=minvar": e,
    }
    for name, h in weights.items():
        found, mean = estimate(parse_estimator(name), sample), h @ terms / h.sum()
        assert found.value == pytest.approx(mean, abs=1e-9)
        error = np.linalg.norm(h * (terms - mean)) / h.sum()
        assert found.standard_error() == pytest.approx(error * (n / (n - 1)) ** 0.5)


def test_the_contextual_weights_are_the_papers():
    case, rng, rows = problem(n=60), np.random.default_rng(0), np.arange(60)
    past = rng.dirichlet(np.ones(4), (3, 60))
    action = quantile_actions(own := past[rows // 20, rows], rows, rng.random(60))
    log = ob.AdaptiveLog(
        action=action,
        reward=case.reward,
        logging_probs=own,
        past_policies=dict(zip([0, 20, 40], past, strict=True)),
    )
    sample = sample_of(log, case.target, reward_model=np.zeros((60, 4)))
    h = ((case.target**2 / past).sum(axis=2) ** -0.5)[rows // 20]  # by time, and then context
    parts = np.diag(h) * sample.ratio * case.reward / h.sum(axis=0)
    found = estimate(parse_estimator("zhan-contextual"), sample)
    assert found.value == pytest.approx(parts.sum())
    error = np.linalg.norm(parts - (h / h.sum(axis=0)) @ parts)
    assert found.standard_error() == pytest.approx(error * (60 / 59) ** 0.5)


def test_the_exact_sequence_is_vowpal_wabbits(tmp_path):
    if not any(distributions(name="vw-estimators")):
        pytest.skip("it needs vw-estimators")
    sample = problem(sharpness=2).sample()
    rows = np.column_stack([sample.propensity, sample.reward, sample.target_prob]).tolist()
    script = (
        "import json, sys; from estimators.bandits.cs import Interval; found = Interval()\n"
        "for row in json.load(sys.stdin): found.add_example(*row)\n"
        "print(json.dumps(found.get(0.05)))"
    )
    # Its package has the name of one of the checkout's folders.
    theirs = subprocess.check_output(
        [sys.executable, "-I", "-c", script], input=json.dumps(rows), text=True, cwd=tmp_path
    )
    assert exact_sequence(sample) == pytest.approx(json.loads(theirs), abs=1e-9)


@pytest.mark.filterwarnings("ignore::opebench.core.errors.FitWarning")
def test_every_estimator_that_is_not_refused_is_near_the_truth():
    settings = SCENARIOS["synthetic"](**SMALL, logging="lin-ts:epsilon=0.5", target="model-softmax")
    world = settings.world(None)
    sample, truth = settings.sample(world), world.value(settings.target_policy(world))
    names = [
        x for x in able_estimators(sample) if not x.startswith(("obp-", "sn-", "dr-", "sndr-"))
    ]
    assert {"hadad", "zhan-contextual", "mrdr", "uips"} <= set(names)
    for name in set(names) - {"minvar", "stablevar"}:  # these two scale towards 0
        assert value(name, sample) == pytest.approx(truth, abs=0.08), name


def test_the_time_gives_the_order_and_the_sequence_follows_it():
    frame = fading()
    ordered, shuffled = (
        ob.evaluate(rows, "always:0", **COLUMNS, adaptive=True, time="step")
        for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    assert shuffled.interval == pytest.approx(ordered.interval, abs=1e-4)
    assert ordered.interval[0] < 0.3 < ordered.interval[1]
    looks = ordered.sequence
    assert ((looks["lower"] < 0.3) & (looks["upper"] > 0.3)).all()
    assert looks["verdict"].iloc[[0, -1]].tolist() == ["this log cannot tell", "worse"]
    assert 1.2 < (looks["upper"] - looks["lower"]).iloc[-1] / np.ptp(ordered.interval) < 1.7
    assert ordered.plot("lift-sequence").axes[0].lines[0].get_xdata()[-1] == len(frame)

    # What an earlier look showed is what the shorter log gave at the time.
    look = ob.evaluate(frame, "always:0", **COLUMNS, adaptive=True).sequence.iloc[8]
    earlier = ob.evaluate(frame.head(look["rows"]), "always:0", **COLUMNS, adaptive=True).sequence
    ends = ["lower", "upper", "lift_lower", "lift_upper"]
    assert earlier[ends].iloc[-1].tolist() == pytest.approx(look[ends].tolist(), abs=1e-6)


def test_rewards_that_drift_do_not_pass_for_a_lift():
    frame = fading(20_000, means=(0.1, 0.1), trend=0.7)
    log = ob.Log(action=frame.arm, reward=frame.reward, propensity=frame.p)
    found = ob.evaluate(log, "always:0", adaptive=True)
    assert found.interval[0] < 0.45 < found.interval[1]
    assert found.verdict == "this log cannot tell"
    assert any("rewards change over time" in text for text in found.warnings)


def test_a_bandit_that_never_explored_gives_no_verdict():
    found = ob.evaluate(fading().assign(p=1), "always:0", **COLUMNS, adaptive=True)
    assert "Every propensity is 1" in found.reason


def test_replay_keeps_the_rows_that_the_policy_would_have_made():
    rng = np.random.default_rng(0)
    action = rng.choice(2, 20_000, p=[0.9, 0.1])
    log = ob.Log(action=action, reward=action, propensity=np.where(action, 0.1, 0.9))
    request = parse_online("online-greedy:epsilon=0.4:batch=50")
    prob, kept = replay(request, log, np.ones((log.n, 1)), 0.1 / log.propensity, rng)
    assert len(kept) == pytest.approx(2000, rel=0.1)
    assert action[kept[50:]].mean() == pytest.approx(0.8, abs=0.03)
    assert prob[kept[49] + 1 :] == pytest.approx(np.where(action, 0.8, 0.2)[kept[49] + 1 :])


def test_replay_gives_the_reward_of_a_live_run():
    settings = SCENARIOS["synthetic"](**SMALL | {"n": 9000}, tau=1e9)
    world = settings.world(None)
    log = settings.draw(world, 0, 0).models.log
    log = log.take(np.random.default_rng(0).permutation(log.n))
    found = ob.evaluate(log, ["lin-ucb", "ucb"], baseline="online-random").targets
    assert found["verdict"][:2].tolist() == ["better", "better"]
    for name, replayed in zip(["lin-ucb", "ucb"], found["value"], strict=False):
        live = SCENARIOS["synthetic"](**SMALL | {"n": 3000}, logging=name).draw(world, 0, 0)
        assert replayed == pytest.approx(live.models.log.reward.mean(), abs=0.035)
    lowest = ob.evaluate(log.minimized(), "ucb")
    assert lowest.value < log.reward.mean()
    assert lowest.verdict == "better"


@pytest.mark.usefixtures("scratch_registry")
def test_a_users_online_policy_is_replayed():
    class Last:
        def __init__(self, sizes: Sizes):
            self.row = np.eye(sizes.actions)[-1:]

        def probs(self, features, offered):
            return self.row

        def update(self, features, action, reward):
            assert (action == 1).all()

    ob.online_policy("last")(Last)
    found = ob.evaluate(fading(), ["last", "always:1"], "ips", **COLUMNS).table["value"]
    assert found[0] == pytest.approx(found[1])


def test_a_log_that_looks_adaptive_gets_wider_intervals_without_being_told():
    frame = fading()
    ordered, shuffled, by_arm = (
        ob.evaluate(rows, "always:0", "snips", **COLUMNS)
        for rows in (frame, frame.sample(frac=1, random_state=0), frame.sort_values("arm"))
    )
    assert by_arm.interval == pytest.approx(shuffled.interval)
    assert np.ptp(ordered.interval) / np.ptp(shuffled.interval) == pytest.approx(1.14, abs=0.02)
    assert "give --adaptive" in ordered.plan["notes"][-1]


@pytest.mark.usefixtures("scratch_registry")
def test_a_users_online_policy_travels_with_the_scenario_and_is_checked():
    ob.online_policy("halves")(lambda sizes: SimpleNamespace(probs=lambda *_: [[0.5] * 3]))
    sent = cloudpickle.dumps(SCENARIOS["synthetic"](**SMALL, logging="halves"))
    del ONLINE._items["halves"]  # as in a worker
    settings = cloudpickle.loads(sent)
    with pytest.raises(ob.InputError, match=r"online policy's probs.* sum to 1\.5"):
        settings.draw(settings.world(None), 0, 0)
