"""Learning from logs with a row for each candidate, and from logs of ranked lists."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from learning_data import QUICK
from scipy.special import expit

import opebench as ob
from opebench.core import plackett_luce
from opebench.core.candidate_sets import Runs
from opebench.policies import list_batch
from opebench.policies.log_tasks import log_task
from opebench.targets.learned import fit_target, parse_target

CANDIDATES = {"decision": "request", "chosen": "shown", "action": "item", "reward": "click"}
CANDIDATES |= {"propensity": "p", "context": "age", "action_features": "price,kind"}
LISTS = {"decision": "list", "position": "slot", "action": "item", "reward": "click"}
LISTS |= {"propensity": "p", "context": "x"}


def candidates(n=1200, seed=0, sizes=None):
    """The old like a high price and the young a low one, and all like tea. No item recurs."""
    rng = np.random.default_rng(seed)
    sets = Runs(np.append(0, np.cumsum(rng.integers(1, 7, n) if sizes is None else sizes)))
    age, price = sets.spread(rng.normal(size=sets.n)), rng.normal(size=sets.n_rows)
    kind = rng.choice(["tea", "ski"], sets.n_rows)
    mean, p = expit(1.5 * age * price + (kind == "tea") - 1), sets.softmax(-price / 2)
    shown = sets.greedy(np.log(p) + rng.gumbel(size=len(p))) > 0
    frame = pd.DataFrame({"request": sets.owner, "age": 40 + 10 * age, "price": price})
    frame = frame.assign(kind=kind, p=p, shown=shown, mean=mean, click=rng.random(len(p)) < mean)
    return frame.assign(item=[f"{seed}-{k}" for k in frame.index]).sample(frac=1, random_state=0)


def share_of_gain(policy, rows):
    logging, best = rows["p"] @ rows["mean"], rows.groupby("request")["mean"].max().sum()
    return (policy.probs(rows) @ rows["mean"] - logging) / (best - logging)


def learn(learners, rows, columns, **options):
    return ob.learn(learners, log=rows, **{**columns, **QUICK, "test": 0.3, **options})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    out = tmp_path_factory.mktemp("shop")
    return learn("random,eps-greedy,dm,ips,dr", candidates(), CANDIDATES, out=out)


@pytest.mark.parametrize(
    ("learner", "least"), [("dm", 0.9), ("eps-greedy", 0.85), ("dr", 0.85), ("ips", 0.7)]
)
def test_a_saved_policy_ranks_candidates_that_it_never_saw(shop, learner, least):
    policy = ob.load_policy(shop.folder / "policies" / learner)
    assert share_of_gain(policy, candidates(400, seed=1)) > least


def test_scores_probs_and_recommend_agree_in_the_frames_order(shop):
    policy, rows = shop.policy("dm"), candidates(30, seed=2)
    rows = rows.assign(score=policy.scores(rows), prob=policy.probs(rows))
    ranked = rows.sort_values("score", ascending=False).groupby("request")["item"].agg(list)
    expected = [[*ranked[each], None, None][:3] for each in rows["request"].unique()]
    assert policy.recommend(rows, k=3).tolist() == expected
    assert set(rows.loc[rows["prob"] == 1, "item"]) == {each[0] for each in expected}
    one = rows[rows["request"] == rows["request"].mode()[0]]
    assert policy.recommend(one[["age", "price", "kind"]]).item() == one["score"].idxmax()
    assert shop.policy("random").probs(one) == pytest.approx(np.full(len(one), 1 / len(one)))
    with pytest.raises(ob.InputError, match="Add the column 'request'"):
        policy.probs(rows.drop(columns="request"))
    with pytest.raises(ob.InputError, match="candidates' columns price"):
        policy.probs(rows.drop(columns="price"))


def test_it_is_a_target_and_a_baseline_on_decisions_that_did_not_train_it(shop):
    rows, folder = candidates(), shop.folder / "policies"
    policies = {"target_policy": folder / "dm", "baseline": str(folder / "random")}
    [found] = ob.evaluate(rows, None, "auto", **CANDIDATES, **policies).targets.to_dict("records")
    truth = shop.policy("dm").probs(rows) @ rows["mean"] / 1200
    assert (found["rows"], found["verdict"]) == (360, "better")
    assert found["lower"] < truth < found["upper"]
    chosen = rows[rows["shown"]]
    with pytest.raises(ob.InputError, match="needs a row for each"):
        ob.evaluate(chosen, shop.policy("dm"), action="kind", reward="click", context="age")


def test_items_without_features_and_revenue_with_estimated_propensities():
    rng, item = np.random.default_rng(0), np.tile([3, 5, 8], 900)
    shown = Runs(np.arange(0, 2701, 3)).greedy(rng.random(2700))
    spent = (rng.random(2700) < np.where(item == 5, 0.4, 0.1)) * rng.lognormal(3, 1, 2700)
    log = ob.CandidateLog(decision=np.arange(2700) // 3, chosen=shown, action=item, reward=spent)
    offer = pd.DataFrame({"action": ["8", "5", "new"]})
    for learner in ("dm", "popularity"):
        assert fit_target(parse_target(learner), log, 0).recommend(offer).item() == "5"


def test_one_huge_set_does_not_pad_the_others():
    rows = candidates(sizes=[3] * 400 + [20_000])
    given = {"decision": "request", "chosen": "shown", "reward": "click", "propensity": "p"}
    log = ob.CandidateLog(**{k: rows[x] for k, x in given.items()}, action_features=rows[["price"]])
    whole = log_task(log, "logged", np.random.default_rng(0))[0].holdout.whole
    assert whole.inputs.rows.size <= 2**20
    table = whole.models.logging("logged").table(slice(None))
    assert table.sum(axis=1) == pytest.approx(1)
    assert whole.log.propensity[:400] == pytest.approx(log.propensity[:400])


def test_a_users_learner_and_network_train_on_candidates(scratch_registry):
    class Wide(torch.nn.Linear):
        def forward(self, features, user):
            return super().forward(features)

    ob.policy("wide")(lambda space: Wide(space.n_features, space.n_actions))
    ob.learner("mine")(lambda batch: -batch.mean(batch.ratio * (batch.reward - 0.4)))
    policy = learn("mine:policy=wide", candidates(3000), CANDIDATES).policy()
    assert share_of_gain(policy, candidates(400, seed=1)) > 0.7


def test_run_ranks_estimators_on_simulations_of_candidates():
    rows = candidates(500)
    rows["new"] = rows["mean"] / rows.groupby("request")["mean"].transform("sum")
    table = ob.run(log=rows, target_prob="new", trials=12, jobs=1, **CANDIDATES).table
    table = table.set_index("estimator")
    assert table["truth"].iloc[0] == pytest.approx(rows["new"] @ rows["mean"] / 500, abs=0.05)
    assert table["error"].isna().all()
    assert (table.loc[["snips", "dr"], "bias"].abs() < 0.03).all()


def lists(n=900, seed=0):
    """Uniform lists of 2 or 3 of 5 items. The later letters are liked just where x > 0."""
    rng = np.random.default_rng(seed)
    shown, x = rng.random((n, 5)).argsort(axis=1)[:, :3], rng.normal(size=n)
    owner, slot = np.nonzero(np.arange(3) < rng.integers(2, 4, (n, 1)))
    item = shown[owner, slot]
    mean = expit(np.sign(x[owner]) * (item - 2)) / (1 + slot / 2)
    columns = {"list": owner, "slot": slot + 1, "item": np.array([*"abcde"])[item], "x": x[owner]}
    return pd.DataFrame(columns).assign(click=rng.random(len(item)) < mean, p=0.2)


@pytest.mark.parametrize(("learner", "model"), [("dm", None), ("ips", None), ("cap", "cascade")])
def test_a_ranker_is_learned_saved_and_evaluated_on_new_lists(tmp_path, learner, model):
    rows, columns = lists(2500), LISTS | {"click_model": model}
    if model:
        rows["p"] = 1 / (6 - rows["slot"])
    row = learn(learner, rows, columns, out=tmp_path, rounds=8).table.iloc[0]
    policy = ob.load_policy(tmp_path)
    best = policy.recommend(pd.DataFrame({"x": [-1.5, 1.5]}))
    assert [len(set(each)) for each in best] == [3, 3]
    assert [set(each[:2]) for each in best] == [set("ab"), set("de")]
    assert row["verdict"] == "better"
    found = ob.evaluate(rows, None, "auto", target_policy=tmp_path, **columns).targets.iloc[0]
    assert found["value"] == pytest.approx(row["mean"], rel=0.03)
    assert found["rows"] == pytest.approx(0.3 * len(rows), rel=0.05)


def test_a_random_ranker_is_worth_what_uniform_logging_is():
    rows = lists(200)
    row = learn("random", rows, LISTS, test=None).table.iloc[0]
    assert row["mean"] == pytest.approx(rows["click"].sum() / 200)


@pytest.mark.parametrize("model", ["independent", "cascade", "whole"])
def test_a_batch_has_the_rankers_probabilities_and_their_gradients(monkeypatch, model):
    monkeypatch.setattr(list_batch, "DRAWS", 20_000)
    rows = lists(30)
    given = {"decision": "list", "position": "slot", "action": "item", "reward": "click"}
    log = ob.RankingLog(**{k: rows[x] for k, x in given.items()}, click_model=model)
    task = log_task(log, "estimated", np.random.default_rng(0))[0].holdout.whole
    scores = np.array([0.3, -1, 1.2, 0, 0.5])

    def exact(scores):
        orders = np.array(list(permutations(range(5), 3)))
        chance = plackett_luce.joint(scores[None], orders)[0]
        same = (orders == log.items[:, None]) | (log.items[:, None] < 0)
        same = same if model == "independent" else same.cumprod(axis=2)
        return log.to_rows(
            np.einsum("lok,o->lk", same[..., [-1] * 3] if model == "whole" else same, chance)
        )

    torch.manual_seed(0)
    weights = torch.tensor(scores, requires_grad=True)
    data = list_batch.ListData(task, np.arange(log.n))
    batch = data.batch(lambda features, _: weights.expand(len(features), -1), "estimated", 0, "cpu")
    probs = batch.log_prob.exp()
    assert probs.tolist() == pytest.approx(exact(scores), abs=0.01)
    assert batch.log_probs.exp().sum(dim=1).tolist() == pytest.approx(np.ones(log.n), abs=1e-3)
    slopes = [
        (exact(scores + step) - exact(scores)) @ log.reward / 1e-6 for step in np.eye(5) / 1e6
    ]
    (probs @ torch.tensor(log.reward)).backward()
    assert weights.grad.tolist() == pytest.approx(slopes, abs=0.03)


def test_rankers_are_scored_by_their_true_value_on_slates():
    table = ob.learn("random,dm,uips", "slates", 1, n=1500, contexts=1000, **QUICK).table
    value, known = table.set_index("learner")["mean"], table.iloc[0]
    assert value["random"] < known["logging_value"] < value["uips"] < known["optimum"]
    assert value["dm"] > (known["logging_value"] + 3 * known["optimum"]) / 4


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        ("tree", {}, "fixed catalogue"),
        ("potec", {}, "fixed catalogue"),
        ("ips", {"softmax": "batch"}, "needs single actions"),
        ("dm", {"user": "x"}, "serves logs of single actions"),
    ],
)
def test_what_needs_single_actions_is_refused(learner, options, message):
    for rows, columns in [(candidates(100), CANDIDATES), (lists(100), LISTS)]:
        with pytest.raises(ob.InputError, match=message):
            learn(learner, rows, columns, **options)
