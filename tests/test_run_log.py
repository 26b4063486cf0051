"""``run LOG``: ranking estimators on simulations of a user's own log."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opebench as ob
from opebench.core.blocks import quantile_actions, sigmoid, softmax
from opebench.core.policy import Target
from opebench.estimators.apply import estimate, parse_estimator
from opebench.estimators.diagnostics import design_effect
from opebench.synthetic.own_log import pairs
from opebench.synthetic.own_log.noise import Noise
from opebench.synthetic.own_log.simulation import Simulation
from opebench.verdicts.audit import Audit

COLUMNS = {"action": "arm", "reward": "click", "propensity": "p", "context": "x,y"}
FLAGS = [word for name, column in COLUMNS.items() for word in (f"--{name}", column)]


def frame(n=600, actions=3, hidden=0.0):
    """A log whose target, the column ``new``, earns ``hidden`` more log-odds than x and y show."""
    rng = np.random.default_rng(0)
    context, new = rng.normal(size=(n, 2)), rng.integers(actions, size=n)
    logging = softmax(context @ rng.normal(size=(2, actions)) / 2)
    arm = quantile_actions(logging, np.arange(n), rng.random(n))
    mean = sigmoid(context[:, 0] - 1 + hidden * (arm == new))
    columns = {"arm": arm, "click": rng.random(n) < mean, "p": logging[np.arange(n), arm]}
    return pd.DataFrame({**columns, "x": context[:, 0], "y": context[:, 1], "new": new})


def simulation(rows, probs=None, source="logged"):
    count = rows["arm"].max() + 1
    log = ob.Log(
        action=rows["arm"], reward=rows["click"], propensity=rows["p"], context=rows[["x", "y"]]
    )
    probs = np.eye(count)[rows["new"]] if probs is None else probs
    audit = Audit.of(log, source)
    return Simulation.of(audit, audit.sample(Target.of(probs.__getitem__, log.space)))


def run(rows, estimators=None, trials=4, **options):
    options = COLUMNS | {"target_action": "new", "jobs": 1} | options
    return ob.run(estimators, trials=trials, log=rows, **options)


REWARDS = {
    "clicks": lambda rng, z: (rng.random(len(z)) < sigmoid(z - 2)).astype(float),
    "ratings": lambda rng, z: np.rint(3 + z + rng.normal(size=len(z))).clip(1, 5),
    "spending": lambda rng, z: (z + rng.normal(size=len(z)) > 2) * rng.lognormal(3, 1, len(z)),
    "costs": lambda rng, z: -1e6 + z + rng.normal(size=len(z)) / 10,
}


@settings(max_examples=30)
@given(st.sampled_from(list(REWARDS)), st.floats(0, 1), st.integers(0, 99))
def test_drawn_rewards_are_the_logs_own_and_have_the_mean_asked_for(kind, place, seed):
    rng = np.random.default_rng(seed)
    predicted = rng.normal(size=1000)
    reward = REWARDS[kind](rng, predicted)
    mean = reward.min() + place * np.ptp(reward)
    drawn = Noise.of(reward, predicted, None).draw(np.full(20_000, mean), rng)
    assert np.isin(drawn, reward).all()
    allowed = 5 * drawn.std() / np.sqrt(len(drawn)) + 5e-4 * np.ptp(reward)
    assert drawn.mean() == pytest.approx(mean, abs=allowed)


def test_drawn_rewards_keep_the_logs_noise_and_its_correlation_within_groups():
    rng = np.random.default_rng(0)
    group, mean = np.arange(8000) // 10, 2 * rng.normal(size=8000)
    reward = mean + rng.normal(size=800)[group] + rng.normal(size=8000)
    residual = Noise.of(reward, mean, group).draw(mean, rng) - mean
    assert residual.var() == pytest.approx(2, rel=0.15)
    assert design_effect(residual, group) == pytest.approx(5.5, rel=0.2)


def test_every_trial_has_the_true_value_and_rewards_of_its_own():
    rows = frame()
    simulated, rng = simulation(rows), np.random.default_rng(0)
    expected = np.array([simulated.expected_rewards(trial, rng) for trial in range(4)])
    of_target = expected[:, len(rows) :].reshape(4, -1, 3)[:, rows.index, rows["new"]]
    assert of_target.mean(axis=1) == pytest.approx([simulated.value] * 4)
    assert len({each.name for each in simulated.shapes}) == 4
    assert np.corrcoef(expected)[np.triu_indices(4, 1)].max() < 0.995
    assert all(np.corrcoef(each[: len(rows)], rows["x"])[0, 1] > 0.5 for each in expected)


def test_a_sample_of_the_targets_actions_stands_for_all_of_them(monkeypatch):
    rows, probs = frame(actions=12), softmax(np.random.default_rng(1).normal(size=(600, 12)))
    whole = simulation(rows, probs)
    monkeypatch.setattr(pairs, "MAX_TARGET_PAIRS", 1)
    sampled = simulation(rows, probs)
    assert sampled.pairs.actions.shape == (600, 4)
    assert sampled.value == pytest.approx(whole.value, abs=0.003)


@pytest.mark.parametrize("source", ["logged", "estimated"])
def test_a_trial_keeps_the_real_weights_and_fits_rewards_as_evaluate_would(source):
    simulated = simulation(frame(), source=source)
    drawn = simulated.draw(0, 0).sample
    rows = drawn.log.context_index
    assert (len(set(rows)) == drawn.n) == (source == "estimated")
    assert np.array_equal(drawn.ratio, simulated.real.ratio[rows])
    assert 0.2 < (drawn.reward != simulated.real.reward[rows]).mean() < 0.6
    afresh = Audit.of(drawn.log, source, drawn.models.seed).sample(drawn.target)
    assert estimate(parse_estimator("dm"), drawn).value == pytest.approx(
        estimate(parse_estimator("dm"), afresh).value
    )


def test_the_reward_model_does_not_win_where_the_log_shows_that_it_is_wrong():
    table = run(frame(2000, hidden=1.5), "dm,sndr", trials=8).table.set_index("estimator")
    assert list(table.index) == ["sndr", "dm"]
    assert table.loc["dm", "mse"] > 10 * table.loc["sndr", "mse"]
    assert table.loc["dm", "bias"] < -0.1
    assert table.loc["dm", "truth"] == pytest.approx(0.6, abs=0.06)


def test_plain_weighting_loses_where_weights_are_wild():
    rows = frame(1000, actions=40)
    mse = run(rows, "ips,auto", trials=8).table.set_index("estimator")["mse"]
    assert mse["ips"] > 1.5 * mse["auto"]


def test_the_command_prints_one_row_for_each_estimator_and_can_be_stored(tmp_path, opebench):
    frame().to_csv(path := tmp_path / "log.csv", index=False)
    words = ["run", str(path), *FLAGS, "--target-action", "new", "--trials", "4", "--jobs", "1"]
    rows = json.loads(opebench(*words, "--out", tmp_path / "run", "--format", "json").out)["rows"]
    assert {"auto", "ips", "snips", "dm", "dr"} < {row["estimator"] for row in rows}
    assert len({row["estimator"] for row in rows}) == len(rows)
    assert rows[0]["best"]
    assert [x["mse"] for x in rows] == sorted(x["mse"] for x in rows)
    stored = ob.load(tmp_path / "run")
    assert stored.table["mse"].tolist() == pytest.approx([row["mse"] for row in rows])
    assert stored.leaderboard["estimator"][0] == rows[0]["estimator"]
    assert "simulations of your log" in opebench(*words).out
    assert opebench("report", tmp_path / "run").code == 0


def test_workers_and_the_rewards_units_do_not_change_the_ranking():
    rows, estimators = frame(), "dm,snips,sndr"
    plain = run(rows, estimators).table
    other = run(rows.assign(click=100 * rows["click"] + 5), estimators, jobs=2).table
    assert other["estimator"].tolist() == plain["estimator"].tolist()
    assert other["mse"].tolist() == pytest.approx((1e4 * plain["mse"]).tolist(), rel=1e-3)


def test_it_takes_several_targets_estimated_propensities_and_no_context():
    result = run(frame(), target="uniform", propensity=None, context=None)
    assert not result.failures
    assert set(result.table["target"]) == {"uniform", "new"}
    assert {"bips", "uips"} < set(result.table["estimator"])


def test_a_target_that_is_known_only_on_the_logged_actions_ranks_weightings():
    rows = frame().eval("chance = (arm == new) * 1.0")
    result = run(rows, target_action=None, target_prob="chance")
    assert not result.failures
    assert "dm" not in set(result.table["estimator"])
    assert any("hides any bias" in note for note in result.cells["chance"]["notes"])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (frame(20), {}, "needs 50 rows"),
        (frame().assign(click=0), {}, "every reward is 0"),
        (frame(), {"scenario": "digits"}, "leave out the scenario"),
        (frame(), {"tau": 1}, "leave out the scenario"),
        (frame(), {"target_action": None}, "name a target"),
        (frame(), {"estimators": "mips"}, "needs action embeddings"),
        (frame(), {"reward_model": np.zeros((600, 3))}, "finished predictions"),
    ],
)
def test_what_cannot_be_simulated_is_refused(rows, options, message):
    with pytest.raises(ob.InputError, match=message):
        run(rows, **options)


def test_without_a_log_its_options_are_refused_or_are_the_scenarios_settings(opebench):
    assert "opebench run LOG" in opebench("run", "--target-action", "new").err
    table = ob.run("snips", trials=1, tau=1, target="uniform", propensities="logged", jobs=1).table
    assert table["truth"].item() == pytest.approx(0.1)
