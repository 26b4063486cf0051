"""Policies keep to each row's offer, and learners cannot change what they share."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import opebench as ob
from opebench.core.actions import offer_mask
from opebench.policies.holdout import logged_task
from opebench.policies.learners import parse_learner
from opebench.policies.search import Search
from opebench.policies.training import Training
from opebench.targets.learned import cross_fitted, fit_target, parse_target

QUALITY = np.linspace(0.1, 0.8, 8)


def offers_log(n=1500):
    """Each row offers two or three of eight actions. The best is seldom among them."""
    rng = np.random.default_rng(0)
    offers = (rng.gumbel(size=(n, 8)) + 3 * QUALITY).argsort(axis=1)[:, :3]
    offers[::2, 2] = -1
    size = (offers >= 0).sum(axis=1)
    action = offers[np.arange(n), rng.integers(size)]
    return ob.Log(
        action=np.array(list("abcdefgh"))[action],
        actions=list("abcdefgh"),
        reward=rng.random(n) < QUALITY[action],
        context=rng.normal(size=(n, 2)),
        propensity=1 / size,
        candidates=offers,
    )


@pytest.mark.parametrize("name", ["uniform", "popularity", "softmax", "eps-greedy", "ips"])
def test_a_cross_fitted_target_keeps_to_the_offer(name):
    log = offers_log(600)
    probs = cross_fitted(parse_target(name), log, 0).policy.prob(slice(None))
    offered = offer_mask(log.candidates, 8)
    assert not probs[~offered].any()
    assert name == "ips" or probs[offered].all()
    np.testing.assert_allclose(probs.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("name", ["ce", "ips", "dr", "best"])
def test_an_action_that_is_seldom_offered_is_learned_to_be_good(name):
    log = offers_log()
    policy = fit_target(parse_target(name), log, 0)
    value = (policy.on(log.context, log.candidates)(slice(None)) @ QUALITY).mean()
    assert value > QUALITY[log.candidates.max(axis=1)].mean() - 0.03


def test_a_trained_policy_takes_offers_by_label():
    policy, context = fit_target(parse_target("eps-greedy"), offers_log(), 0), np.zeros((2, 2))
    offers = [["a", "g", "d"], ["b"]]
    assert policy.recommend(context, 2, offers).tolist() == [["g", "d"], ["b", None]]
    assert policy.probs(context, offers)[:, [0, 1, 2]].round(4).tolist() == [
        pytest.approx([0.05 / 3, 0, 0], abs=1e-4),
        [0, 1, 0],
    ]
    assert np.isfinite(policy.scores(context, offers)).sum() == 4
    for bad, message in [
        ([["a"], ["z"]], "does not know the offered actions z"),
        ([["a"], []], "context 1 .* offers no action"),
        ([["a"]], "2 contexts, but candidates for 1"),
        (["a", "b"], "a list of actions for each context"),
    ]:
        with pytest.raises(ob.InputError, match=message):
            policy.recommend(context, offers=bad)


def test_in_place_edits_of_tensors_do_not_reach_other_learners(scratch_registry):
    @ob.learner("test-vandal")
    def vandal(batch):
        for name in ("reward", "propensity", "q", "context", "offered"):
            getattr(batch, name).numpy()[:] = 0
        return -batch.log_prob.mean()

    class Eraser(torch.nn.Linear):
        def forward(self, features, user):
            return super().forward(features.zero_())

    ob.policy("test-eraser")(lambda space: Eraser(space.n_features, space.n_actions))
    task, _ = logged_task(offers_log(400), "logged", np.random.default_rng(0))
    shared = Search(task, Training(budget=1, rounds=2), 0)
    shared(parse_learner("test-vandal:policy=test-eraser"))
    after, alone = (search(parse_learner("dr")).policy for search in (shared, replace(shared)))
    np.testing.assert_array_equal(after.scores(task.inputs), alone.scores(task.inputs))


def test_a_tasks_arrays_are_read_only_in_a_worker_too():
    task, _ = logged_task(offers_log(100), "logged", np.random.default_rng(0))
    for inputs, space in [
        (task.inputs, task.space),
        pickle.loads(pickle.dumps((task.inputs, task.space), 4)),
    ]:
        arrays = [*vars(inputs).values(), space.history, space.action_features, task.log.reward]
        assert not any(each.flags.writeable for each in arrays if each is not None)
