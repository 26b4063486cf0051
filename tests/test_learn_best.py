"""``best`` and its candidates, on the kinds of log that break simpler learners."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_data import QUICK, best_offer, shop_log
from scipy.special import expit, softmax

import opebench as ob
from opebench.core.blocks import quantile_actions
from opebench.policies import POLICIES
from opebench.policies.direct import greedy_scorer
from opebench.policies.holdout import logged_task
from opebench.policies.learners import LEARNERS, learner_names, parse_learner
from opebench.policies.regression.support import Supported
from opebench.policies.rewards import RewardScale
from opebench.policies.saved import write_policy
from opebench.policies.search import Search
from opebench.policies.training import Training
from opebench.report.figures.learn import learn_plots
from opebench.report.tables.learn import learn_document
from opebench.synthetic.scenarios.tabular import Tabular
from opebench.targets.learned import fit_target, parse_target

COLUMNS = {"action": "offer", "reward": "paid", "propensity": "p", "context": ["age", "town"]}


def trained(learner, log):
    return fit_target(parse_target(learner), log, 0, whole=True)


def share_of_gain(learner, **settings):
    scenario = Tabular(**settings)
    world = scenario.world()
    policy = trained(learner, scenario.draw(world, np.random.default_rng(0)))
    gain = world.value(policy.probs(world.test)) - world.logging_value
    return gain / (world.optimum - world.logging_value)


@pytest.mark.parametrize(
    ("learner", "settings", "least"),
    [
        ("best", {"logging": "incumbent", "actions": 3}, 0.75),
        ("best", {"reward": "revenue", "logging": "uniform", "actions": 3}, 0.65),
        ("best", {"effect": "smooth", "propensities": "estimated", "reward": "cost"}, 0.7),
        ("best:policy=linear", {"logging": "incumbent", "actions": 3}, 0.55),
        ("dr", {"actions": 50, "columns": "gaussian"}, 0.7),
        ("potec", {"actions": 50, "columns": "gaussian"}, 0.6),
    ],
    ids=str,
)
def test_most_of_the_possible_gain_is_learned(learner, settings, least):
    assert share_of_gain(learner, **settings) > least


def test_a_rarer_but_larger_purchase_is_preferred():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=6000)
    bought = rng.random(6000) < np.where(action, 0.1, 0.15)
    revenue = bought * rng.lognormal(0, 1, 6000) * np.where(action, 40, 10)
    log = ob.Log(action=action, reward=revenue, context=rng.normal(size=(6000, 2)))
    assert trained("dm", log).recommend(log.context).mean() > 0.95


def test_actions_that_a_good_logging_policy_avoids_are_not_extrapolated_to():
    rng = np.random.default_rng(0)
    label = rng.integers(10, size=1500)
    centres = rng.normal(size=(10, 12))
    context = centres[label] + rng.normal(size=(1500, 12))
    probs = softmax(2 * (context @ centres.T - (centres**2).sum(axis=1) / 2), axis=1)
    action = quantile_actions(probs, np.arange(1500), rng.random(1500))
    log = ob.Log(action=action, reward=action == label, context=context)
    assert (trained("dm", log).recommend(context)[:, 0] == label).mean() > log.reward.mean() - 0.03


def test_a_rare_action_that_chance_logged_too_seldom_is_still_taken():
    counts = [1700, *[11] * 27, 4]
    action = np.repeat(np.arange(29), counts)
    reward = np.random.default_rng(0).uniform(size=len(action)) + 0.9 * (action == 28)
    log = ob.Log(action=action, reward=reward, propensity=np.where(action, 0.15 / 28, 0.85))
    task, _ = logged_task(log, "logged", np.random.default_rng(0))
    models = SimpleNamespace(seed=0, logging=lambda _: task.holdout.whole.models.logging("logged"))
    assert not isinstance(greedy_scorer(replace(task.holdout.whole, models=models)), Supported)


def test_wrong_propensities_do_not_tie_the_policy_to_an_incumbent():
    rng = np.random.default_rng(0)
    action = rng.choice(3, 2000, p=[0.9, 0.05, 0.05])
    reward, claimed = rng.random(2000) < np.where(action == 2, 0.7, 0.4), np.full(2000, 1 / 3)
    log = ob.Log(action=action, reward=reward, propensity=claimed)
    assert trained("dm", log).recommend(np.empty((1, 0))).item() == 2


def test_best_takes_a_network_where_only_user_ids_tell_the_actions_apart():
    rng = np.random.default_rng(0)
    user, item = rng.integers(40, size=3000), rng.integers(4, size=3000)
    context = pd.DataFrame({"id": user})
    log = ob.Log(action=item, reward=item == user % 4, context=context, propensity=[0.25] * 3000)
    result = ob.learn("best", log=log, user="id", test=0.2, **QUICK)
    assert not result.table["chose"].item().startswith("dm")
    assert (result.policy().recommend(context)[:, 0] == user % 4).mean() > 0.95


@pytest.mark.parametrize("how", [{"policy": "linear"}, {"learners": "best:policy=linear"}])
def test_with_a_fixed_policy_best_trains_that_network(how):
    result = ob.learn(
        **{"learners": "best", **how}, log=shop_log(400), test=0.2, **COLUMNS, **QUICK
    )
    assert set(result.policy().ranker.scorer.specs) == {"linear"}


SCENARIO = Tabular(n=300, actions=3, contexts=400, reward="revenue")
ON_LOGS = [
    name
    for name in learner_names()
    if not name.startswith("mgpolicy") and not (name in POLICIES and POLICIES[name].graph)
    if name not in LEARNERS or LEARNERS[name].network is None
]


def every_policy(log):
    task, _ = logged_task(log, "estimated", np.random.default_rng(0))
    search = Search(task, Training(budget=1, rounds=1, baseline=0.2), 0)
    return {name: search(parse_learner(name)).policy.scores(task.inputs) for name in ON_LOGS}


@pytest.fixture(scope="module")
def original():
    log = SCENARIO.draw(SCENARIO.world(), np.random.default_rng(0))
    return log, every_policy(log)


@settings(max_examples=3)
@given(st.floats(-1e4, 1e4).filter(bool), st.floats(1e-3, 1e3))
def test_a_rewards_origin_and_unit_change_no_learners_policy(original, shift, factor):
    log, before = original
    after = every_policy(log.with_reward(shift + factor * log.reward))
    assert [name for name in ON_LOGS if not np.array_equal(before[name], after[name])] == []


@given(st.lists(st.booleans(), min_size=2).filter(lambda x: len(set(x)) == 2))
def test_rewards_of_0_and_1_are_not_rescaled(rewards):
    assert RewardScale.of(np.array(rewards, float)) == RewardScale(0, 1)


def test_a_tree_prints_the_rules_by_which_it_acts(opebench, tmp_path):
    (frame := shop_log()).to_csv(path := tmp_path / "log.csv", index=False)
    options = "--action offer --reward paid --propensity p --context age,town --learners tree"
    done = opebench("learn", path, *options.split(), "--jobs", 1, "--out", tmp_path / "run")
    policy = ob.load_policy(tmp_path / "run")
    advice = policy.recommend(frame)[:, 0]
    assert (advice == best_offer(frame["age"], frame["town"])).mean() > 0.95
    covered = 0
    for rule in policy.rules.splitlines():
        assert rule in done.out
        condition, action = rule.removeprefix("If ").removesuffix(".").split(", choose ")
        for words, code in {
            "≤": "<=",
            "is not": "!=",
            " is ": "==",
            "Oslo": "'Oslo'",
            "Rome": "'Rome'",
        }.items():
            condition = condition.replace(words, code)
        rows = frame.eval(condition)
        assert set(advice[rows]) == {action}
        covered += rows
    assert (covered == 1).all()


def test_a_tree_finds_an_interaction_that_no_single_split_shows():
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(3000, 6)), rng.integers(2, size=3000)
    right = (x[:, 1] > 0) ^ (x[:, 4] > 0)
    log = ob.Log(action=action, reward=rng.random(3000) < expit(2.0 * (action == right)), context=x)
    assert (trained("tree:depth=2", log).recommend(x)[:, 0] == right).mean() > 0.9


@pytest.mark.parametrize("learner", ["dm", "dm:model=boosted", "tree", "potec:policy=linear"])
def test_a_saved_policy_scores_as_it_did(learner, tmp_path):
    scenario = Tabular(n=800, reward="revenue", effect="rules")
    world = scenario.world()
    policy = trained(learner, scenario.draw(world, np.random.default_rng(0)))
    write_policy(tmp_path, policy.files())
    loaded = ob.load_policy(tmp_path)
    np.testing.assert_array_equal(loaded.scores(world.test[:500]), policy.scores(world.test[:500]))
    assert loaded.rules == policy.rules


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.assign(offer=["once", *log["offer"][1:]]),
        lambda log: log.assign(paid=[1] + [0] * (len(log) - 1)),
        lambda log: log.assign(paid=[1e9, *log["paid"][1:]]),
        lambda log: log.assign(age=40, town="Oslo"),
        lambda log: log[:24],
    ],
    ids=["an action seen once", "one reward", "an outlier", "constant contexts", "24 rows"],
)
def test_an_awkward_log_gets_a_policy(change):
    frame = change(shop_log(200))
    result = ob.learn("best,tree,potec", log=frame, **COLUMNS, **QUICK | {"budget": 1, "rounds": 1})
    assert not result.failures
    for learner in result.learners:
        assert np.isfinite(result.policy(learner).scores(frame)).all()


def test_a_simulation_shows_its_known_values_and_a_sweep_over_n_is_drawn():
    result = ob.learn("random,dm", "tabular", 1, n=[200, 2000], logging="uniform", jobs=1)
    table = result.table.set_index(["learner", "n"])
    assert table["mean"]["random"].tolist() == pytest.approx(
        table["logging_value"]["random"].tolist()
    )
    assert table["mean"]["dm", 200] < table["mean"]["dm", 2000] < table["optimum"]["dm", 2000]
    assert "(optimum)" in str(learn_document(result).parts)
    [plot] = (each for each in learn_plots(result) if each.name == "value-n")
    assert len(plot.draw().axes[0].lines) >= 4
