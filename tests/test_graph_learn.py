"""`learn` on graphs: the simulator, the protocol and the learners."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from graph_cases import ALL, FIXED, FORMS, NETWORKS, REAL, SMALL, make_trial, scenario, scores_after
from rich.text import Text
from scipy import sparse
from scipy.special import expit, logit

import opebench as ob
from opebench.datasets.graphs.graph import LIKED
from opebench.policies.graph.reserve import fitted_rows, is_reserved, train_pilot
from opebench.policies.graph.rows import split_by_row
from opebench.policies.graph.tasks import graph_space
from opebench.policies.learners import parse_learner
from opebench.policies.ranker import Linear, Ranker
from opebench.policies.search import Search
from opebench.policies.trainer import Diverged, Trainer
from opebench.policies.tuned import TUNED, TUNED_SELF_SELECTED
from opebench.policies.zoo import parse_network
from opebench.report.formats import show
from opebench.report.tables.learn import learn_document
from opebench.synthetic.simulator import Simulator


@pytest.fixture(scope="module")
def world():
    return scenario().world(None)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    return ob.learn(["random", *ALL], "graph", 1, jobs=1, out=folder, rounds=6, **SMALL)


def test_every_learner_beats_chance_and_has_every_metric(trained):
    table = trained.table.pivot(index="learner", columns="metric", values="mean")
    assert not trained.failures
    assert (table.loc[ALL, "ndcg@10"] > 1.5 * table.loc["random", "ndcg@10"]).all()
    wanted = {f"{name}@{k}" for name in ("map", "ndcg") for k in (5, 10, 20, 40)}
    groups = [f"ndcg@10:group{k}" for k in (1, 2, 3, 4)]
    assert set(table) == wanted | set(groups)
    np.testing.assert_allclose(table[groups].mean(axis=1), table["ndcg@10"])
    assert set(trained.curves["learner"]) == set(ALL) - set(FIXED)
    assert set(trained.table.query("stand_in")["learner"]) == {"hucb"}


@pytest.mark.parametrize("settings", [TUNED, TUNED_SELF_SELECTED])
def test_every_learner_was_tuned_within_its_own_grid(settings):
    assert set(ALL) - {*FORMS[2:], "item-knn", "ease"} <= set(settings)
    for name, tuned in settings.items():
        learner = parse_learner(name)
        grid = learner.method.grid
        shared = {"lr", "decay"} if learner.method.kind == "learner" else set()
        assert set(tuned) == set(grid) | shared
        assert all(callable(grid[x]) or tuned[x] in grid[x] for x in set(tuned) - shared)
    assert max(parse_learner("mgpolicy-uips").method.grid["lam"]) >= 1e4


@pytest.mark.parametrize("learner", [*NETWORKS, *FIXED, "poem"])
def test_a_saved_policy_scores_as_it_did(learner, trained, world):
    rng = np.random.default_rng([0, 0]).spawn(2)[0]
    problem, policy = scenario().make_trial(world, rng), trained.policy(learner)
    stored = trained.table.query("learner == @learner").set_index("metric")["mean"]
    assert problem.score(policy.ranker).by_label == pytest.approx(stored.to_dict())
    assert problem.task.validate(policy.ranker) == pytest.approx(
        trained.table.query("learner == @learner")["validation"].iloc[0]
    )
    stranger = policy.probs(pd.DataFrame({"user": ["nobody we know"]}))
    assert stranger.sum() == pytest.approx(1)


def test_training_ends_at_the_best_round(trained):
    best = trained.curves.groupby("learner")["validation"].max()
    best = best.drop(["mgpolicy", "mgpolicy-no-att", "mgpolicy-ce"])  # their ranker comes after
    final = trained.table.groupby("learner")["validation"].first()
    np.testing.assert_allclose(final[best.index], best)


def test_mgpolicy_is_a_target_of_any_estimator(trained, world, opebench, tmp_path):
    rng, policy = np.random.default_rng(1), trained.policy("mgpolicy")
    user, item = rng.integers(80, size=30_000), rng.integers(120, size=30_000)
    rows = {"user": user, "item": item, "r": world.simulator.likes(user, item), "p": 1 / 120}
    pd.DataFrame(rows).to_csv(tmp_path / "log.csv", index=False)
    columns = "--action item --reward r --propensity p --context user --estimators snips,dr,uips"
    folder = trained.folder / "policies/mgpolicy"
    done = opebench(
        "evaluate",
        tmp_path / "log.csv",
        *columns.split(),
        "--target-policy",
        folder,
        "--format",
        "json",
    )
    chosen = policy.recommend(pd.DataFrame({"user": range(80)}))[:, 0].astype(int)
    truth = world.simulator.likes(np.arange(80), chosen).mean()
    found = json.loads(done.out)
    assert found["targets"][0]["lower"] < truth < found["targets"][0]["upper"]
    assert [row["estimator"] for row in found["rows"]] == ["snips", "dr", "uips"]
    pd.DataFrame(rows | {"user": user + 40}).to_csv(tmp_path / "log.csv", index=False)
    done = opebench("evaluate", tmp_path / "log.csv", *columns.split(), "--target-policy", folder)
    assert f"{np.mean(user >= 40):.1%} of the rows are of users that" in done.out


@pytest.mark.parametrize("learner", [*NETWORKS, *FIXED])
def test_changing_the_test_labels_changes_no_policy(learner, world):
    problem = make_trial(world)
    logged = problem.score.left_out.toarray()

    class Contrary(Simulator):
        def likes(self, user, item):
            return super().likes(user, item) ^ ~logged[user, item]

    labels = sparse.csr_array(~world.labels.toarray())
    other = make_trial(replace(world, labels=labels, simulator=Contrary(**vars(world.simulator))))
    np.testing.assert_array_equal(scores_after(learner, problem), scores_after(learner, other))
    uniform = Ranker(Linear(np.zeros((120, 1), np.float32)))
    assert problem.score(uniform) != other.score(uniform)


def test_any_weight_rule_drives_mgpolicy(scratch_registry):
    @ob.weight_rule("clipped")
    def clipped(sample, most=2.0):
        return np.minimum(sample.ratio, most)

    settings = {"logging": "skewed", "propensities": "estimated"}
    problem = make_trial(scenario(**settings).world(None), **settings)
    part = split_by_row(problem.task, None)[0]

    def gradient(form):
        learner = parse_learner(f"mgpolicy{form}:share=1:centre=1:discount=0.9")
        torch.manual_seed(0)
        module = parse_network("mgpolicy")(problem.task.space)
        batch = part.batch(module, "estimated", 0, "cpu")
        loss = learner.method.function(batch, **learner.params)
        return torch.autograd.grad(loss, module.attention.output)[0]

    torch.testing.assert_close(gradient("-clipped"), gradient(":cap=2"))
    assert not torch.allclose(gradient("-clipped"), gradient("-uips:lam=1:gamma=2"))
    assert np.isfinite(scores_after("mgpolicy-minvar", problem)).all()


@pytest.mark.parametrize("learner", NETWORKS)
def test_the_gradient_of_each_loss_follows_its_formula(learner, world):
    task, torch_rng = make_trial(world).task, torch.Generator().manual_seed(0)
    part = split_by_row(task, None)[3]
    real = part.batch(parse_network("hgt")(task.space), "logged", 0, "cpu")
    score, log_prob, later = torch.randn(3, part.log.n, generator=torch_rng).unbind()
    score, log_prob = score.requires_grad_(), (log_prob - 5).requires_grad_()
    network = SimpleNamespace(log_prob=lambda *_: log_prob, bootstrap=lambda *_: later)
    objective = parse_learner(learner).method
    given = {"share": 0.5, "discount": 0.9, "cap": 2, "centre": 0.5}
    params = {key: given[key] for key in objective.grid}
    loss = objective.function(replace(real, scores=score, network=network), **params)
    found = torch.autograd.grad(loss, (score, log_prob), materialize_grads=True)

    every, user, n = task.log.reward.reshape(80, 30), part.rows // 30, part.log.n
    reward, s, ratio = (
        part.log.reward,
        score.detach().numpy(),
        120 * log_prob.detach().exp().numpy(),
    )
    usual = (every.sum(axis=1)[user] - reward + 2 * (every.sum() + 0.5) / (every.size + 1)) / 31
    weight, gain = 0.9 ** (part.rows % 30), reward
    if "cap" in params:
        weight, gain = weight * ratio.clip(max=2), reward - 0.5 * usual
    by_log_prob = -0.5 * weight * gain / weight.sum() * (learner in FORMS)
    by_score = (expit(s + logit(usual)) - reward) / n
    if learner == "kgqr":
        by_score = 2 * (s - (reward - usual + 0.9 * later.numpy())) / n
    np.testing.assert_allclose(found, [by_score, by_log_prob], atol=1e-6)


def test_the_pilot_never_sees_the_rows_that_the_count_ranker_learns_from():
    task = make_trial(scenario(**REAL).world(None), **REAL).task
    user, item = task.log.context_index, task.log.action
    reserved = is_reserved(user, item, 80)
    assert 0.1 < reserved.mean() < 0.15
    log = task.log.with_reward(np.where(reserved, 1 - task.log.reward, task.log.reward))
    space = graph_space(task.space.graph, user[log.reward > 0], item[log.reward > 0])
    pilots = (train_pilot(x, reserved, "cpu") for x in (task, replace(task, log=log, space=space)))
    torch.testing.assert_close(*(each.encode(None) for each in pilots))


def test_mgpolicy_recommends_no_known_like_whichever_learner_came_first():
    world = scenario(**REAL).world(None)
    alone, second = (make_trial(world, **REAL) for _ in range(2))
    scores_after("mgpolicy-ce:dim=8", second)
    np.testing.assert_array_equal(
        scores := scores_after("mgpolicy", alone), scores_after("mgpolicy", second)
    )
    likes = alone.task.space.graph.matrix(LIKED).toarray()
    assert not np.take_along_axis(likes, np.argsort(-scores)[:, :20], 1).any()


def test_the_users_that_the_count_ranker_keeps_stand_for_those_it_drops():
    task = make_trial(scenario(draws=16, users=600).world(None), draws=16, users=600).task
    reserved = is_reserved(task.log.context_index, task.log.action, 600)
    rows, weight = fitted_rows(task, reserved)
    assert len(rows) < 0.7 * reserved.sum()
    assert weight @ task.log.reward[rows] == task.log.reward[reserved].sum()
    assert weight.sum() == pytest.approx(reserved.sum(), rel=0.2)


def test_on_logged_rows_mgpolicy_keeps_up_with_lightgcn():
    settings = {"users": 200, "items": 240, "draws": 120, "rounds": 10}
    task = make_trial(scenario(**settings).world(None), **settings).task
    search = Search(task, scenario(**settings), 0)
    ours, rival = (search(parse_learner(name)).validation for name in ("mgpolicy", "lightgcn"))
    assert ours > 0.95 * rival


def test_on_real_feedback_every_graph_learner_beats_chance():
    settings = {"users": 150, "items": 400, "budget": 1, "rounds": 3, "feedback": "real"}
    learners = ["random", "mgpolicy", "hgt", "han", "mcrec", "lightgcn", "item-knn", "ease"]
    result = ob.learn(learners, "graph", 1, jobs=1, **settings)
    floor, *scores = result.table.query("metric == 'ndcg@40'")["mean"]
    assert min(scores) > floor


@pytest.mark.parametrize("learner", ["mgpolicy", "mgpolicy-uips"])
def test_a_diverging_mgpolicy_is_a_failed_configuration(learner, world):
    with pytest.raises(Diverged, match="diverged in every configuration"):
        scores_after(f"{learner}:lr=1e30", make_trial(world))


def test_any_objective_can_train_a_graph_network(world):
    scores = scores_after("ce:policy=hgt:dim=8", make_trial(world))
    assert np.ptp(scores, axis=0).max() > 0


def test_a_users_network_may_have_attributes_named_as_ours_are(world, scratch_registry):
    class Own(torch.nn.Linear):
        def forward(self, features, user):
            return super().forward(features)

    @ob.policy("own", graph=True)
    def own(space):
        module = Own(space.n_features, space.n_actions)
        module.graph, module.groups = space.graph, 1
        return module

    assert scores_after("ce:policy=own", make_trial(world)).shape == (80, 120)


def write_edges(folder, **more):
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((30, 40)) < 0.5)
    files = {
        "ratings.csv": "user,item,rating\n"
        + "".join(f"u{u},i{i},{5 if i < 12 else 1}\n" for u, i in zip(user, item, strict=True)),
        "users.csv": "user\n" + "".join(f"u{u}\n" for u in range(33)),
        "items.csv": "item\n" + "".join(f"i{i}\n" for i in range(44)),
    }
    for name, text in (files | {f"{name}.csv": text for name, text in more.items()}).items():
        (folder / name).write_text(text)
    return str(folder)


@pytest.mark.parametrize(
    "relations",
    [
        {},
        {"genre": "item,genre\n", "friend": "user,user\n", "town": "user,town\n"},
        {"genre": "item,genre\ni1,a\ni2,a\n", "sequel": "item,item\ni1,i2\n"},
    ],
)
def test_unrated_users_lone_items_and_empty_relations_all_work(relations, tmp_path):
    path = write_edges(tmp_path, **relations)
    result = ob.learn(ALL, "edges", 1, path=path, draws=12, rounds=2, budget=1, jobs=1)
    assert not result.failures
    assert result.table["mean"].between(0, 1).all()


@pytest.mark.parametrize("learner", [*NETWORKS, *FIXED])
def test_a_log_with_no_like_at_all_trains(learner, world):
    class Sour(Simulator):
        def likes(self, user, item):
            return np.zeros(len(user), bool)

    problem = make_trial(replace(world, simulator=Sour(**vars(world.simulator))))
    assert np.isfinite(scores_after(learner, problem)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--scenario graph --set metagraphs=item-gnere-item", "unknown node type 'gnere'"),
        ("--scenario graph --set metagraphs=item-[by]-maker-item", "unknown relation 'by'"),
        ("--scenario graph --set metagraphs=item-genre", "must lead from user or item to item"),
        ("--scenario graph --set metagraphs=;", "at least one meta graph"),
        ("--scenario graph --set users=20000 --set draws=10000", "past the limit"),
        ("--scenario graph --set users=40 --learners hgt:dim=30:heads=4", "multiple of heads"),
        ("--learners mgpolicy:dims=4", "Did you mean dim"),
        ("--learners mgpolicy", "it needs a graph"),
        ("--learners hucb", "it needs a graph"),
        ("--learners ce --set policy=han", "it needs a graph"),
    ],
)
def test_bad_input_is_named_before_training(arguments, message, opebench, monkeypatch):
    monkeypatch.setattr(Trainer, "fit", None)
    done = opebench("learn", *arguments.split())
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_ml_1m_runs_from_files_in_its_layout(tmp_path):
    (folder := tmp_path / "ml-1m").mkdir()
    rated = zip(*np.nonzero(np.random.default_rng(0).random((30, 40)) < 0.5), strict=True)
    files = {
        "ratings": [f"{u + 1}::{i + 1}::{5 if i < 12 else 2}::9783{i:05}" for u, i in rated],
        "users": [f"{u}::{'FM'[u % 2]}::{(18, 25)[u % 2]}::{u % 3}::48067" for u in range(1, 31)],
        "movies": [f"{i}::Café {i} ({1990 + i % 4})::Comedy|Drama" for i in range(1, 45)],
    }
    for name, lines in files.items():
        (folder / f"{name}.dat").write_text("\n".join(lines), "latin-1")
    result = ob.learn("random,mgpolicy", "ml-1m", 1, data_dir=tmp_path, rounds=3, jobs=1)
    floor, score = result.table.query("metric == 'ndcg@10'")["mean"]
    assert score > floor + 0.2


def test_a_narrow_terminal_gets_every_score_within_its_width(trained, monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    show(learn_document(trained), "table")
    printed = Text.from_ansi(capsys.readouterr().out).plain
    assert max(len(x) for x in printed.splitlines() if not x.startswith("graph,")) <= 80
    assert all(f"{mean:.4f}" in printed for mean in trained.table["mean"])
