"""From a user's log to a saved policy, and policies as targets."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_data import QUICK, best_offer, shop_log
from scipy.spatial.distance import cdist

import opebench as ob
from opebench.core.overlap import row_fingerprints
from opebench.policies.holdout import split

COLUMNS = {"action": "offer", "reward": "paid", "propensity": "p", "context": ["age", "town"]}
OPTIONS = ["--action", "offer", "--reward", "paid", "--propensity", "p", "--context", "age,town"]


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return ob.learn("random,softmax,dr,best", log=shop_log(), out=out, **COLUMNS, **QUICK)


def true_value(policy, contexts) -> float:
    right = policy.actions.to_numpy() == best_offer(contexts["age"], contexts["town"])[:, None]
    return float((policy.probs(contexts) * np.where(right, 0.8, 0.1)).sum(axis=1).mean())


def test_held_out_estimates_are_near_the_true_values(learned):
    for row in learned.table.to_dict("records"):
        truth = true_value(learned.policy(row["learner"]), shop_log(seed=1))
        assert row["lower"] <= truth <= row["upper"]
        assert row["mean"] == pytest.approx(truth, abs=3 * row["se"])
        assert (row["verdict"] == "better") == (row["learner"] != "random")


def test_held_out_rows_train_nothing():
    frame, rng = shop_log(), np.random.default_rng([0, 0]).spawn(2)[0]
    _, unseen = split(ob.Log(action=frame["offer"], reward=frame["paid"]), [0.75, 0.25], rng)
    flipped = frame.copy()
    flipped.loc[unseen, "paid"] = 1 - frame.loc[unseen, "paid"]
    results = [ob.learn("best", log=x, test=0.25, **COLUMNS, **QUICK) for x in (frame, flipped)]
    np.testing.assert_array_equal(*(each.policy().scores(frame) for each in results))
    assert [each.table["verdict"].item() for each in results] == ["better", "worse"]
    assert len(results[0].policy().training_rows) == 1800


def test_every_row_trains_the_saved_policy_and_gives_the_value(learned):
    frame = shop_log()
    log = ob.Log(action=frame["offer"], reward=frame["paid"], context=frame[["age", "town"]])
    assert sorted(learned.policy().training_rows) == sorted(row_fingerprints(log))
    assert learned.table.set_index("learner")["ess"]["random"] == pytest.approx(2400)


def test_a_learner_that_memorises_noise_is_not_flattered(scratch_registry):
    @ob.fixed_policy("test-nearest")
    def nearest(task):
        won = task.log.reward > 0.5
        x, action = task.inputs.features[task.log.context_index[won]], task.log.action[won]
        return ob.Ranker(lambda some: np.eye(3)[action[cdist(some.features, x).argmin(axis=1)]])

    rng = np.random.default_rng(0)
    noise = {"action": rng.integers(3, size=900), "reward": rng.integers(2, size=900)}
    log = ob.Log(**noise, context=rng.normal(size=(900, 4)), propensity=np.full(900, 1 / 3))
    [row] = ob.learn("test-nearest", log=log, jobs=1).table.to_dict("records")
    assert row["lower"] < 0.5 < row["upper"] < 0.65
    assert row["verdict"] == "this log cannot tell"


def test_a_group_is_never_split():
    log = ob.Log(action=[0, 1] * 50, reward=np.ones(100), group=np.arange(100) % 17)
    parts = split(log, [0.7, 0.3], np.random.default_rng(0))
    assert sorted(np.concatenate(parts)) == list(range(100))
    assert not set(log.group[parts[0]]) & set(log.group[parts[1]])


def test_a_saved_policy_recommends_by_column_name(learned):
    folder = learned.folder / "policies" / "best"
    assert sorted(path.name for path in folder.iterdir()) == ["policy.json", "weights.safetensors"]
    people = pd.DataFrame(
        {"Town": ["Rome", "Oslo", "Oslo", "Lima"], "x": 0, "age": [25, 25, 69, None]}
    )
    advice = ob.load_policy(folder).recommend(people, k=3)
    assert advice[:3, 0].tolist() == ["gelato", "ski", "tea"]
    assert sorted(advice[3]) == ["gelato", "ski", "tea"]


def test_two_tower_learns_users_by_their_ids(tmp_path):
    rng = np.random.default_rng(0)
    user, item = rng.integers(30, size=3000), rng.integers(4, size=3000)
    log = ob.Log(action=item, reward=item == user % 4, context=pd.DataFrame({"id": 1000 + user}))
    policy = ob.learn("ce", log=log, user="id", out=tmp_path, **QUICK).policy("ce")
    for ids in ([1000, 1001, 1006], [1000.0, 1001.0, 1006.0], ["1000", "1001", "1006"]):
        assert policy.recommend(pd.DataFrame({"id": ids})).ravel().tolist() == [0, 1, 2]


def test_costs_without_context_or_propensities_are_learned(tmp_path):
    action = np.random.default_rng(0).integers(3, size=600)
    log = ob.Log(action=action, reward=-100.0 - 5 * (action != 1))
    result = ob.learn("dr,best", log=log, out=tmp_path, **QUICK)
    for name in ("dr", "best"):
        assert result.policy(name).recommend(np.empty((1, 0))).item() == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learners": "ips", "propensity": None}, "needs logged propensities"),
        ({"learners": "poxm"}, "propensities of all actions"),
        ({"learners": "approx-knn", "context": None}, "needs a context"),
        ({"propensity": None, "propensities": "logged"}, "the log has none"),
        ({"softmax": "batch"}, "propensities of all actions"),
        ({"user": "name"}, "unknown column 'name'"),
        ({"trials": 3}, "one trial"),
        ({"scenario": "coat"}, "one trial"),
        ({"log": shop_log(6)}, "too few to hold some out"),
        ({"log": shop_log(50).assign(offer="tea")}, "every row has the action tea"),
        ({"log": shop_log(50).assign(paid=0)}, "nothing to learn"),
        ({"reward_range": "0,0.5"}, "outside the reward range"),
    ],
)
def test_a_log_that_cannot_serve_is_refused(arguments, message):
    with pytest.raises(ob.InputError, match=message):
        ob.learn(**{"learners": "dr", "log": shop_log(200), **COLUMNS, **QUICK, **arguments})


def test_the_commands_go_from_a_file_to_an_evaluated_policy(tmp_path, opebench):
    old, new, out = (str(tmp_path / name) for name in ("old.csv", "new.csv", "run"))
    shop_log().to_csv(old, index=False)
    shop_log(seed=1).to_csv(new, index=False)
    quick = ["--set", "budget=2", "--jobs", "1", "--learners", "ce,random"]
    done = opebench("learn", old, *OPTIONS, *quick, "--out", out)
    assert done.code == 0
    assert "Values are cross-fitted" in done.out

    def evaluated(log):
        command = ["evaluate", log, *OPTIONS, "--target-policy", out, "--estimators", "ips"]
        return opebench(*command, "--format", "json").out

    found = {row["target"].rpartition("/")[2]: row for row in json.loads(evaluated(new))["rows"]}
    for name, row in found.items():
        truth = true_value(ob.load_policy(row["target"]), shop_log(seed=1))
        assert row["value"] == pytest.approx(truth, abs=3 * row["se"]), name
    assert set(found) == {"ce", "random"}
    assert "trained on this log" in evaluated(old)
    assert "trained on this log" not in evaluated(new)


def test_a_policy_may_take_actions_that_a_later_log_lacks(learned):
    frame, policy = shop_log(seed=1).query("offer != 'ski'"), learned.policy("best")
    found = ob.evaluate(frame, {"mine": policy, "u": "uniform"}, "ips", **COLUMNS).table["value"]
    taken = policy.recommend(frame).ravel() == frame["offer"]
    assert found.tolist() == pytest.approx(
        [3 * (taken * frame["paid"]).mean(), 1.5 * frame["paid"].mean()]
    )


@pytest.mark.parametrize(
    ("change", "context", "message"),
    [
        ({}, ["age"], "columns town, which are not among those given"),
        ({"age": "old"}, ["age", "town"], "trained on numbers in the column 'age'"),
        ({"town": 7}, ["age", "town"], "held Oslo, Rome, and here it holds 7"),
        ({"offer": "soup"}, ["age", "town"], "does not know: soup"),
    ],
)
def test_a_policy_that_does_not_match_the_log_names_the_mismatch(learned, change, context, message):
    columns, folder = COLUMNS | {"context": context}, learned.folder / "policies" / "dr"
    with pytest.raises(ob.InputError, match=message):
        ob.evaluate(shop_log(100).assign(**change), target_policy=folder, **columns)


def edited(key, value):
    return lambda content: json.dumps(json.loads(content) | {key: value}).encode()


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (
            "weights.safetensors",
            lambda content: content[:-9],
            "weights.safetensors is not as it was",
        ),
        (
            "weights.safetensors",
            lambda content: content[:-1] + b"x",
            "weights.safetensors is not as it was",
        ),
        ("policy.json", lambda content: content[:50], "is not JSON"),
        ("policy.json", lambda content: b"{}", "lacks 'format'"),
        ("policy.json", edited("format", 3), "has format 3"),
        ("policy.json", edited("actions", ["a", "b"]), "'actions' of policy.json is not"),
        ("policy.json", edited("columns", []), "'columns' of policy.json is not"),
    ],
)
def test_a_damaged_policy_names_the_damage(learned, tmp_path, file, damage, message):
    folder = shutil.copytree(learned.folder / "policies" / "dr", tmp_path / "dr")
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(ob.InputError, match=message):
        ob.load_policy(folder)


JSON = st.recursive(
    st.none() | st.integers(-2, 3) | st.text("ab", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("name"), inner),
    max_leaves=4,
)
KEYS = ["about", "scorer", "tau", "epsilon", "actions", "columns", "user_column", "sha256"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["dr", "softmax", "best"]), st.sampled_from(KEYS), JSON)
def test_any_description_gives_the_same_policy_or_an_input_error(
    learned, tmp_path_factory, name, key, value
):
    folder = shutil.copytree(learned.folder / "policies" / name, tmp_path_factory.mktemp("p") / "p")
    (folder / "policy.json").write_bytes(edited(key, value)((folder / "policy.json").read_bytes()))
    try:
        probs = ob.load_policy(folder).probs(shop_log(3))
    except ob.InputError:
        return
    np.testing.assert_array_equal(probs, learned.policy(name).probs(shop_log(3)))


def test_a_folder_that_is_not_one_policy_says_so(learned, tmp_path):
    with pytest.raises(ob.InputError, match="not a saved policy"):
        ob.load_policy(tmp_path)
    with pytest.raises(ob.InputError, match="several policies"):
        ob.load_policy(learned.folder)


def test_zoo_targets_are_not_flattered_by_the_log_that_made_them():
    rng = np.random.default_rng(0)
    action, noise = rng.integers(200, size=3000), rng.random(3000) < 0.5
    log = ob.Log(action=action, reward=noise, propensity=np.full(3000, 1 / 200))
    [row] = ob.evaluate(log, "popularity", "snips").table.to_dict("records")
    assert row["value"] == pytest.approx(0.5, abs=3 * row["se"])


def test_zoo_policies_are_targets_in_evaluate():
    names = ["uniform", "softmax", "eps-greedy:epsilon=0.1", "dr:policy=linear:lr=0.05:decay=5"]
    values = ob.evaluate(shop_log(), names, "snips", **COLUMNS).table["value"].tolist()
    assert values == sorted(values)
    assert values[-1] > 0.7


def test_zoo_policies_are_targets_in_run():
    targets = ["uniform", "popularity", "softmax", "eps-greedy:epsilon=0.2", "two-tower:dim=4"]
    small = {"contexts": 500, "n": 4000, "tau": 2, "actions": 4, "jobs": 1}
    table = ob.run("ips", "synthetic", 5, target=targets, **small).table
    assert table["truth"].is_monotonic_increasing
    assert (table["bias"].abs() < 0.03).all()
