"""`learn LOG --graph DIR`: a user's own impressions and edge lists."""

import numpy as np
import pandas as pd
import pytest

import opebench as ob

USERS, SHOWN, ITEMS, ROWS = 150, 36, 42, 6000
"""Users and items beyond those that are shown are only in the graph."""
COLUMNS = {"action": "item", "reward": "click", "jobs": 1, "rounds": 6}


def chance(user, item):
    """People click on the genre of their town. Genre 0 does a little better with everyone."""
    return 0.03 + 0.5 * (user % 3 == item % 3) + 0.05 * (item % 3 == 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("own"), np.random.default_rng(0)
    probs = np.linspace(1, 3, SHOWN) / (2 * SHOWN)
    user, item = rng.integers(USERS, size=ROWS), rng.choice(SHOWN, ROWS, p=probs)
    click = (rng.random(ROWS) < chance(user, item)).astype(int)
    log = {"user": user, "item": item, "click": click, "p": probs[item]}
    pd.DataFrame(log).to_csv(folder / "log.csv", index=False)
    (graph := folder / "graph").mkdir()
    users, items = np.arange(2, USERS + 6), np.arange(1, ITEMS)
    pd.DataFrame({"user": users, "town": users % 3}).to_csv(graph / "town.csv", index=False)
    pd.DataFrame({"item": items, "genre": items % 3}).to_csv(graph / "genre.csv", index=False)
    return folder


def learn(folder, learners, **options):
    given = {"log": folder / "log.csv", "graph": folder / "graph", **COLUMNS, **options}
    return ob.learn(learners, **given)


@pytest.fixture(scope="module")
def result(folder):
    return learn(folder, "popularity,ease,mgpolicy", propensity="p", out=folder / "run")


def true_value(policy, users):
    best = policy.recommend(pd.DataFrame({"user": users}))[:, 0].astype(int)
    return chance(users, best).mean()


def test_mgpolicy_learns_the_tastes_and_its_interval_holds_its_value(result):
    assert not result.failures
    users, row = np.arange(USERS), result.table.set_index("learner").loc["mgpolicy"]
    value = true_value(result.policy("mgpolicy"), users)
    assert value > 0.5 > 0.3 > true_value(result.policy("popularity"), users)
    assert row["lower"] < value < row["upper"]
    assert row["verdict"] == "better"


def test_the_saved_policy_serves_new_users_and_new_items(result, folder):
    policy = ob.load_policy(folder / "run/policies/mgpolicy")
    assert true_value(policy, np.arange(USERS, USERS + 6)) > 0.5
    assert policy.recommend(pd.DataFrame({"user": ["a stranger"]}), k=3).shape == (1, 3)
    users = np.arange(2, USERS)
    best = policy.recommend(
        pd.DataFrame({"user": users}), offers=[range(SHOWN, ITEMS)] * len(users)
    )
    assert np.mean(best[:, 0].astype(int) % 3 == users % 3) > 0.9
    top = policy.recommend(pd.DataFrame({"user": users}), k=14).astype(int)
    assert (top >= SHOWN).any(axis=1).mean() > 0.5


def test_ids_that_the_graph_lacks_are_counted(result):
    notes = " ".join(next(iter(result.cells.values()))["notes"])
    assert "lacks 2 of the log's 150 users" in notes
    assert "lacks 1 of the log's 36 items" in notes
    assert "6 of the graph's items are not in the log" in notes
    assert "item-genre-item" in notes


def test_a_log_needs_no_propensities_and_may_name_its_users_otherwise(folder):
    log = pd.read_csv(folder / "log.csv").rename(columns={"user": "member"})
    found = learn(folder, "item-knn,mgpolicy", log=log, user="member", test=0.4)
    row = found.table.set_index("learner").loc["mgpolicy"]
    assert row["propensity_source"] == "estimated"
    assert row["lift"] > 0.15
    assert found.policy("item-knn").recommend(pd.DataFrame({"member": [4]})).shape == (1, 1)


def test_the_command_runs_mgpolicy_and_its_rivals_by_default(folder, opebench):
    options = "--action item --reward click --propensity p --set rounds=1 --set test=0.3 --jobs 1"
    done = opebench("learn", folder / "log.csv", "--graph", folder / "graph", *options.split())
    assert done.code == 0
    assert all(name in done.out for name in ("mgpolicy", "lightgcn", "ease"))
    assert "failed" not in done.out


def test_bad_input_is_named(folder, tmp_path):
    log = pd.read_csv(folder / "log.csv")
    for options, message in [
        ({"log": log.rename(columns={"user": "who"})}, "--set user=COL"),
        ({"log": log.assign(user="u", item="i" + log["item"].astype(str))}, "no user or item of"),
        ({"log": log.assign(user=log["user"].where(log.index > 2))}, "3 rows have no user"),
        ({"graph": tmp_path}, "has no edge list"),
        ({"graph": tmp_path / "nowhere"}, "cannot read"),
    ]:
        with pytest.raises(ob.InputError, match=message):
            learn(folder, "popularity", **options)
    with pytest.raises(ob.InputError, match="--graph needs a log of your own"):
        ob.learn("popularity", "graph", graph=folder / "graph")
