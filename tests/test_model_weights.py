"""A log that kept every click and a few weighted other rows gives the full log's models."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import opebench as ob
from opebench.core.method import Method, Request
from opebench.models.fitted import FittedModels
from opebench.models.row_weights import row_weights
from opebench.policies.holdout import own_log_task, regression_of
from opebench.policies.learners import parse_learner
from opebench.policies.search import Search
from opebench.policies.training import Training

ALL = slice(None)


@pytest.fixture(scope="module")
def thinned():
    """Return the log, and each row's true propensity of action 1 and true mean rewards."""
    rng, n = np.random.default_rng(0), 40_000
    x = rng.normal(size=(n, 3))
    second = expit(x[:, 0] - 1)
    mean = expit(np.column_stack([-3.5 + 1.5 * (x[:, 1] > 0.5), -1.5 + 0.5 * x[:, 2]]))
    action = (rng.random(n) < second).astype(int)
    click = rng.random(n) < mean[np.arange(n), action]
    kept = click | (rng.random(n) < 0.1)
    weight = np.where(click, 1, 10)[kept]
    log = ob.Log(action=action[kept], reward=click[kept], context=x[kept], weight=weight)
    return log, second[kept], mean[kept]


def test_rare_clicks_count_as_in_the_full_log(thinned):
    log = thinned[0]
    weights = row_weights(log, log.reward)
    assert 0.4 < weights[log.reward == 1].mean() < 1
    assert weights.max() == pytest.approx(10 * weights.min())


@pytest.mark.parametrize(
    ("source", "model"),
    [
        *((source, None) for source in ("estimated", "held-out", "calibrated", "neighbours")),
        ("estimated", LogisticRegression()),
    ],
)
def test_logging_models(thinned, source, model):
    log, second, _ = thinned
    found = FittedModels.for_own_log(log, "estimated", 0, None, model).logging(source).table(ALL)
    assert log.mean(found[:, 1]) == pytest.approx(log.mean(second), abs=0.025)
    assert log.action.mean() > log.mean(second) + 0.1


@pytest.mark.parametrize("model", [None, HistGradientBoostingClassifier(max_iter=30, max_depth=3)])
def test_reward_models(thinned, model):
    log, _, mean = thinned
    models = FittedModels.for_own_log(log, "estimated", 0, model).reward_models()
    for found in models.values():
        assert found.table(ALL).mean(axis=0) == pytest.approx(mean.mean(axis=0), rel=0.12)
    assert np.abs(models["flexible"].table(ALL) - mean).mean() < 0.01


@pytest.mark.parametrize("model", ["linear", "additive", "boosted", "stacked"])
def test_the_learners_regression(thinned, model):
    log, _, mean = thinned
    task, _ = own_log_task(log, "estimated", np.random.default_rng(0))
    found = regression_of(task).scorer(model)(task.holdout.whole.inputs)
    assert found.mean(axis=0) == pytest.approx(mean.mean(axis=0), rel=0.15)


def test_a_model_without_weights_is_refused(thinned):
    models = FittedModels(thinned[0], logging_model=KNeighborsClassifier())
    with pytest.raises(ob.InputError, match="KNeighborsClassifier takes no sample_weight"):
        models.logging("estimated")


def search_where_weights_decide():
    """Action 0 has more rewarded rows, but they weigh little beside its unrewarded ones."""
    action, reward, weight = np.tile([[0, 0, 0, 1, 1], [1, 1, 0, 1, 0], [1, 1, 20, 11, 11]], 200)
    log = ob.Log(action=action, reward=reward, weight=weight, propensity=np.full(1000, 0.5))
    task, _ = own_log_task(log, "logged", np.random.default_rng(0))
    return Search(task, Training(budget=1, rounds=3, policy="linear"), 0)


@pytest.mark.parametrize(
    "learner", ["ce", "bandit-mle", "blend", "snips", "banditnet:b=0", "poem", "log-smoothing"]
)
def test_losses(learner):
    search = search_where_weights_decide()
    assert search(parse_learner(learner)).policy.probs(search.task.inputs[:1])[0, 1] == 1


def test_a_loss_that_ignores_weights_is_refused():
    method = Method.of("learner", "mine", lambda batch: -(batch.reward * batch.log_prob).mean())
    with pytest.raises(ob.InputError, match=r"batch\.mean"):
        search_where_weights_decide()(Request("mine", method, {}))
