"""The training loop's short cuts give what torch's plain ways give."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from problems import problem

from opebench.policies import networks, trainer
from opebench.policies.holdout import own_log_task, regression_of
from opebench.policies.learners import parse_learner
from opebench.policies.optimizer import Optimizer
from opebench.policies.search import Search
from opebench.policies.task import Space
from opebench.policies.training import Training


@pytest.fixture(scope="module")
def task():
    return own_log_task(problem(n=1000).log(), "logged", np.random.default_rng(0))[0]


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
def test_the_optimizer_takes_torchs_steps(kind):
    ours = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(3))
    theirs, x = deepcopy(ours), torch.randn(5, 3)

    def groups(layers):
        first, unused, last = (list(each.parameters()) for each in layers)
        return [{"params": first}, {"params": unused + last, "lr": 0.01, "weight_decay": 0}]

    optimizer = Optimizer(kind.__name__.lower(), groups(ours), 0.1, 0.5)
    reference = kind(groups(theirs), 0.1, weight_decay=0.5, fused=True)
    for _ in range(4):
        optimizer.step(ours[2](ours[0](x)).square().sum())
        reference.zero_grad()
        theirs[2](theirs[0](x)).square().sum().backward()
        reference.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters(), strict=True))


@pytest.mark.parametrize("learner", ["uips", "dr", "adaptive"])
def test_the_layout_of_few_actions_changes_no_score(task, monkeypatch, learner):
    def scores():
        search = Search(task, Training(budget=1, rounds=1, policy="mlp"), 0)
        return search(parse_learner(learner)).policy.scores(task.inputs)

    found = scores()
    monkeypatch.setattr(networks, "FEW_ACTIONS", 0)
    np.testing.assert_allclose(found, scores(), atol=1e-3)


def test_a_small_catalogue_averages_the_same_history(monkeypatch):
    space = Space(2, np.zeros((5, 0)), np.array([[0, 0, 3], [4, 5, 5], [5, 5, 5]]))
    inputs, dense = (torch.ones(4, 2), torch.arange(4)), networks.TwoTower(space, 4)
    monkeypatch.setattr(networks, "MAX_DENSE_ACTIONS", 0)
    bagged = networks.TwoTower(space, 4)
    bagged.load_state_dict(dense.state_dict())
    assert (dense.liked is None, bagged.liked is None) == (False, True)
    torch.testing.assert_close(dense(*inputs), bagged(*inputs))


@pytest.mark.parametrize(
    ("curve", "is_beaten"),
    [([0, 0], False), ([0.1, 0.3, 0.5], False), ([0.5, 0.55, 0.6], True), ([1.1, 0, 0], False)],
)
def test_a_race_drops_only_what_cannot_catch_up(curve, is_beaten):
    assert trainer._is_beaten(curve, 1.0) == is_beaten


def test_a_race_saves_rounds_and_keeps_the_winner(task, monkeypatch):
    rounds, is_beaten = [], trainer._is_beaten
    monkeypatch.setattr(trainer, "_is_beaten", lambda *x: rounds.append(1) or is_beaten(*x))
    found = []
    for race in (False, True):
        rounds.clear()
        learned = Search(task, Training(budget=4, race=race), 0)(parse_learner("ce"))
        found.append((learned.chosen, len(rounds)))
    assert found[1][0] == found[0][0]
    assert found[1][1] < 0.85 * found[0][1]


def test_the_regression_scores_given_actions_as_it_scores_all(task, monkeypatch):
    monkeypatch.setattr("opebench.models.logistic.FEW_ACTIONS", 0)
    scorer, inputs = regression_of(task).scorer(), task.inputs[:50]
    actions = np.random.default_rng(0).integers(task.log.n_actions, size=(50, 2))
    wanted = np.take_along_axis(scorer(inputs), actions, axis=1)
    np.testing.assert_allclose(scorer.at(inputs, actions), wanted, atol=1e-5)
