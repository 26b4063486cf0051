"""The two protocols on a graph: simulated feedback, and real ratings."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from graph_cases import REAL, make_trial, scenario, scores_after
from sklearn.metrics import ndcg_score

import opebench as ob
from opebench.datasets.graphs.graph import LIKED
from opebench.experiments.learn import with_training
from opebench.policies.ranker import Ranker
from opebench.synthetic.catalogue import pair_table
from opebench.synthetic.real_feedback import split_ratings

SEED = int(np.random.default_rng(0).integers(2**31))
"""The seed with which `make_trial` splits real ratings."""


@pytest.fixture(scope="module")
def world():
    return scenario().world(None)


@pytest.fixture(scope="module")
def real():
    return scenario(**REAL).world(None)


def table(ratings):
    return pair_table(ratings.user, ratings.item, (80, 120)).toarray()


def test_the_graphs_likes_are_the_training_positives(world):
    task = make_trial(world).task
    expected = np.zeros((80, 120))
    expected[task.log.context_index[task.log.reward > 0], task.log.action[task.log.reward > 0]] = 1
    np.testing.assert_array_equal(task.space.graph.matrix(LIKED).toarray(), expected)
    assert world.graph.matrix(LIKED).nnz == 0
    assert task.log.n == 80 * 30


def test_skewed_logs_follow_their_propensities():
    settings = {"logging": "skewed", "tau": 0.5, "draws": 400}
    log = make_trial(scenario(**settings).world(None), **settings).task.log
    probs = log.logging_probs(slice(None))
    np.testing.assert_allclose(log.propensity, probs[log.context_index, log.action], rtol=1e-5)
    assert np.corrcoef(np.bincount(log.action, minlength=120), probs.sum(axis=0))[0, 1] > 0.97
    assert probs.max() > 5 / 120


def test_the_truth_scores_1_even_if_it_puts_logged_items_first(world):
    problem = make_trial(world)
    scores = world.labels.toarray() + 5.0 * problem.score.left_out.toarray()
    metrics = problem.score(Ranker(lambda inputs: scores[inputs.user])).by_label
    assert metrics["ndcg@40"] == metrics["map@5"] == pytest.approx(1)


def test_the_simulator_keeps_real_ratings_and_is_the_same_everywhere(world):
    user, item, liked = scenario().read(None).ratings
    np.testing.assert_array_equal(world.simulator.likes(user, item), liked)
    every = world.simulator.likes(*np.indices((80, 120)).reshape(2, -1))
    np.testing.assert_array_equal(world.labels.toarray().ravel(), every)
    assert (scenario(logging="skewed").world(None).labels != world.labels).nnz == 0
    assert world.simulator.precision > liked.mean() + 0.2
    assert (scenario(simulator="attributes").world(None).labels != world.labels).nnz > 0
    assert scenario(precision=0.7).world(None).labels.nnz > world.labels.nnz


@pytest.mark.parametrize("name", ["graph", "ml-100k", "yelp", "douban-book"])
def test_likes_are_rare_and_no_single_order_suits_everyone(name):
    folder = Path(os.environ.get("OPEBENCH_DATA", "missing"))
    if name != "graph" and not (folder / name).is_dir():
        pytest.skip(f"needs {name} in OPEBENCH_DATA")
    settings = with_training(name)(draws=20, scored_users=300)
    trial = settings.make_trial(world := settings.world(folder), np.random.default_rng(0))
    best = trial.score(trial.score.best_single_order()).by_label["ndcg@10"]
    assert world.labels.mean() < 0.11
    assert 2 * world.labels.mean() < best < 0.75
    assert any(f"NDCG@10 of {best:.3f}" in note for note in trial.notes)


def test_by_default_the_median_user_has_ten_training_positives():
    log = make_trial(scenario(draws=None, users=200, items=400).world(None)).task.log
    assert 8 <= np.median(np.bincount(log.context_index, log.reward)) <= 14


def test_real_ratings_are_split_into_three_parts(real):
    parts = split_ratings(real, SEED)
    np.testing.assert_array_equal(sum(map(table, parts)), table(real.ratings))
    shares = [len(part.user) / len(real.ratings.user) for part in parts]
    np.testing.assert_allclose(shares, [0.7, 0.1, 0.2], atol=0.02)
    assert (table(split_ratings(real, SEED + 1)[2]) & table(parts[2])).sum() < len(
        parts[2].user
    ) / 3
    graph = make_trial(real, **REAL).task.space.graph
    np.testing.assert_array_equal(
        graph.matrix(LIKED).toarray(), table(parts[0].where(parts[0].liked))
    )


def test_real_scores_are_scikit_learns_over_the_users_who_have_a_like(real):
    (train, validation, test), trial = split_ratings(real, SEED), make_trial(real, **REAL)
    scores = np.random.default_rng(0).random((80, 120))
    policy = Ranker(lambda inputs: scores[inputs.user])

    def expected(held, rated):
        positives = table(held.where(held.liked))
        some = positives.any(axis=1)
        return ndcg_score(positives[some], np.where(rated, -1, scores)[some], k=20)

    found = trial.score(policy).by_label["ndcg@20"]
    assert found == pytest.approx(expected(test, table(train) | table(validation)))
    assert trial.task.validate(policy) == pytest.approx(expected(validation, table(train)))


@pytest.mark.parametrize("learner", ["mgpolicy", "mgpolicy-uips", "hgt", "hucb", "ease", "poem"])
def test_changing_the_test_ratings_changes_no_policy_propensity_or_neighbour(learner, real):
    user, item, liked = real.ratings
    tested = table(split_ratings(real, SEED)[2])[user, item]
    changed = real.ratings._replace(liked=liked ^ tested).where(~tested | (item % 2 == 0))
    trials = [make_trial(replace(real, ratings=each), **REAL) for each in (real.ratings, changed)]
    for read in [
        lambda trial: scores_after(learner, trial),
        lambda trial: trial.task.models.logging("estimated").logged,
        lambda trial: trial.task.space.graph.neighbours(real.graph.metagraphs[1], 16),
    ]:
        np.testing.assert_array_equal(*map(read, trials))
    assert (trials[0].score.positives[:10] != trials[1].score.positives[:10]).nnz


def test_exposure_propensities_are_a_distribution_that_follows_what_was_rated(real):
    task = make_trial(real, **REAL).task
    found = task.models.logging(task.source)
    probs = found.table(slice(None))
    np.testing.assert_allclose(probs.sum(axis=1), 1, rtol=1e-4)
    np.testing.assert_allclose(found.logged, probs[task.log.context_index, task.log.action], 1e-5)
    assert np.corrcoef(probs.sum(axis=0), np.bincount(task.log.action, minlength=120))[0, 1] > 0.95


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"draws": 20}, "draws is a setting of the simulator"),
        ({"logging": "skewed"}, "logging is a setting of the simulator"),
        ({"propensities": "logged"}, "no propensities were logged"),
    ],
)
def test_real_feedback_refuses_the_simulators_settings(setting, message):
    with pytest.raises(ob.InputError, match=message):
        ob.learn("popularity", "graph", 1, feedback="real", **setting)
