"""Each objective's gradient, against enumeration on a tiny problem."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import softmax

from opebench.core.actions import from_table
from opebench.core.log import Log
from opebench.core.sample import Prediction
from opebench.estimators import RULES, uips_phi
from opebench.policies import LEARNERS, Batch
from opebench.policies.batch import BatchData, split_by_context
from opebench.policies.holdout import guarded_snips
from opebench.policies.learners import Procedure, parse_learner, source_of
from opebench.policies.task import Inputs, Space, Task

RNG = np.random.default_rng(0)
COUNTS = np.array([[1, 2, 3, 4], [5, 2, 2, 1], [3, 1, 4, 2]])
BETA = COUNTS / 10
REWARD = np.array([[1, 0, 0.5, 0], [0, 1, 1, 0.25], [0.5, 0, 1, 0]])
SCORES, Q, U = RNG.normal(size=(3, 4)), RNG.random((3, 4)), RNG.random((3, 4))
WRONG = {
    name: softmax(RNG.normal(size=(3, 4)), 1) for name in ("estimated", "calibrated", "neighbours")
}

# Every pair is logged exactly as often as it is expected to be, so a mean is an expectation.
X, A = (np.repeat(each.ravel(), COUNTS.ravel()) for each in np.indices(COUNTS.shape))
R = REWARD[X, A]


@dataclass(frozen=True)
class KnownModels:
    rows: np.ndarray
    seed: int = 0

    def logging(self, source):
        return self._predict(WRONG.get(source, BETA))

    def uncertainty(self):
        return U[X, A][self.rows]

    def reward(self, weight=None):
        return self._predict(Q)

    def _predict(self, table):
        return Prediction(table[X, A][self.rows], from_table(table.__getitem__))


def tiny_task(rows=slice(None)) -> Task:
    log = Log(
        action=A[rows],
        reward=R[rows],
        context=np.eye(3),
        context_index=X[rows],
        actions=range(4),
        clusters=[0, 0, 1, 1],
        logging_probs=BETA,
    )
    space = Space(3, np.zeros((4, 0)), np.zeros((0, 1), int))
    return Task(log, Inputs(np.eye(3), np.zeros(3, int)), space, KnownModels(rows), "logged", float)


def gradient(request: str, rows=slice(None), in_batch=False, baseline=0.0) -> np.ndarray:
    """Of what a learner maximises, in the scores."""
    learner, task = parse_learner(request), tiny_task(rows)
    scores = torch.tensor(SCORES, requires_grad=True)
    part = BatchData(task, np.arange(3), in_batch)
    batch = Batch(part, scores, source_of(learner, task) or task.source, baseline)
    learner.method.function(batch, **learner.params).backward()
    return -scores.grad.numpy()


def differences(objective: Callable[[np.ndarray], float]) -> np.ndarray:
    found = np.empty(SCORES.shape)
    for cell in np.ndindex(SCORES.shape):
        step = np.zeros(SCORES.shape)
        step[cell] = 1e-6
        found[cell] = (objective(SCORES + step) - objective(SCORES - step)) / 2e-6
    return found


def expected(table: np.ndarray) -> float:
    """Under the logging policy, pair by pair."""
    return sum(BETA[x, a] / 3 * table[x, a] for x, a in product(range(3), range(4)))


PI = softmax(SCORES, 1)
RHO, RHO_HAT = PI / BETA, PI / WRONG["estimated"]


def share(h: np.ndarray) -> np.ndarray:
    return h / h.sum(axis=1, keepdims=True)


WEIGHTS = {
    "ce": np.ones_like(RHO),
    "ips": RHO,
    "bips": RHO_HAT,
    "cap:cap=1.2": np.minimum(RHO, 1.2),
    "bips-cap:cap=1.2": np.minimum(RHO_HAT, 1.2),
    "minvar": RHO * share(BETA / PI**2),
    "stablevar": RHO * share(np.sqrt(BETA) / PI),
    "shrinkage:lam=2": 2 * RHO / (2 + RHO**2),
    "approx-knn": PI / WRONG["neighbours"],
    "ips-c-ts": PI / WRONG["calibrated"],
    "uips-p:gamma=2": RHO_HAT * np.exp(-2 * U),
    "uips-o:gamma=2": RHO_HAT * np.exp(2 * U),
    "uips:lam=3:gamma=2:eta1=0.5:eta2=4": RHO_HAT * uips_phi(RHO_HAT, U, 3, 2, 0.5, 4),
}


@pytest.mark.parametrize("request_", WEIGHTS)
def test_a_weight_is_held_fixed_while_the_policy_improves(request_):
    weight = WEIGHTS[request_]
    wanted = differences(lambda s: expected(weight * REWARD * np.log(softmax(s, 1))))
    np.testing.assert_allclose(gradient(request_), wanted, atol=1e-8)


@pytest.mark.parametrize("request_", ["ips", "dr", "snips", "banditnet:b=0.4", "poxm:top=4:b=0.4"])
def test_unbiased_objectives_have_the_true_policy_gradient(request_):
    wanted = differences(lambda s: (softmax(s, 1) * REWARD).sum() / 3)
    np.testing.assert_allclose(gradient(request_), wanted, atol=1e-8)


SOME = np.array([0, 1, 3, 4, 10, 11, 15, 17, 20, 24, 25, 26, 29])
x, a, r = X[SOME], A[SOME], R[SOME]


def ratio(s):
    return (softmax(s, 1) / BETA)[x, a]


def likelihood(s):
    mean = (r.sum() + 0.5) / (len(r) + 1)
    q = 1 / (1 + np.exp(-s[x, a]) * (1 - mean) / mean)
    return r * np.log(q) + (1 - r) * np.log(1 - q)


def poem(s):
    u = r * np.minimum(ratio(s), 1.2)
    return u.mean() - 0.7 * np.sqrt(u.var() / len(u))


def poxm(s):
    likeliest = np.array([[0, 0, 1, 1], [1, 1, 1, 0], [1, 0, 1, 0]])  # a tie is kept whole
    return np.mean((share(np.exp(s) * likeliest) / BETA)[x, a] * (r - 0.4))


def adaptive(s):
    unlogged = s.copy()
    unlogged[x, a] = 0
    weight = np.minimum(ratio(SCORES), 1.2)
    return np.average(likelihood(s), weights=weight) - 0.3 * np.mean(unlogged**2)


def anchored(s):
    spread = (Q - Q.mean(axis=1, keepdims=True)).std()
    policy, guide = softmax(s, 1), softmax(Q / (0.3 * spread), 1)
    direct = (policy * Q + 0.7 * spread * guide * np.log(policy)).sum(axis=1)
    return np.mean(direct[x] + (policy * np.minimum(1 / BETA, 4))[x, a] * (r - Q[x, a]))


def potec(s):
    policy, logging = softmax(s.reshape(3, 2, 2).mean(2), 1), BETA.reshape(3, 2, 2).sum(2)
    direct = (policy * Q.reshape(3, 2, 2).max(2)).sum(axis=1)
    return np.mean(direct[x] + (policy / logging)[x, a // 2] * (r - Q[x, a]))


OBJECTIVES = {
    "snips": lambda s: ratio(s) @ r / ratio(s).sum(),
    "banditnet:b=0.4": lambda s: np.mean(ratio(s) * (r - 0.4)),
    "poem:kappa=0.7:cap=1.2": poem,
    "poxm:top=2:b=0.4": poxm,
    "adaptive:cap=1.2:pull=0.3": adaptive,
    "dr": lambda s: np.mean((softmax(s, 1) * Q).sum(1)[x] + ratio(s) * (r - Q[x, a])),
    "dr:anchor=0.7:cap=4": anchored,
    "log-smoothing:lam=0.3": lambda s: np.mean(
        softmax(s, 1)[x, a] * np.log1p(0.3 * r / BETA[x, a]) / 0.3
    ),
    "potec": potec,
    "bandit-mle": lambda s: likelihood(s).mean(),
    "blend:mu=0.3": lambda s: np.mean(0.7 * likelihood(s) + 0.3 * r * np.log(softmax(s, 1)[x, a])),
}


@pytest.mark.parametrize("request_", OBJECTIVES)
def test_an_objective_follows_its_formula_on_an_uneven_log(request_):
    np.testing.assert_allclose(
        gradient(request_, SOME), differences(OBJECTIVES[request_]), atol=1e-8
    )


def test_every_objective_is_checked():
    checked = {request.partition(":")[0] for request in [*WEIGHTS, *OBJECTIVES]}
    on_graphs = {name for name in LEARNERS if LEARNERS[name].network}  # in test_graph_learn.py
    procedures = {name for name in LEARNERS if isinstance(LEARNERS[name], Procedure)}
    assert {name for name in LEARNERS if name not in RULES} - on_graphs - procedures <= checked


def test_an_in_batch_softmax_runs_over_the_rows_actions_with_their_duplicates():
    def own(table):
        return np.diag(share(table[x][:, a]))

    weight = own(np.exp(SCORES)) / own(WRONG["estimated"])
    wanted = differences(lambda s: np.mean(weight * r * np.log(own(np.exp(s)))))
    np.testing.assert_allclose(gradient("bips", SOME, in_batch=True), wanted, atol=1e-8)


def test_the_baseline_is_taken_off_each_reward():
    shifted = gradient("ips", SOME, baseline=0.4)
    np.testing.assert_allclose(shifted, gradient("banditnet:b=0.4", SOME), atol=1e-12)
    np.testing.assert_allclose(gradient("dr", SOME, baseline=0.4), gradient("dr", SOME), atol=1e-12)


def test_parts_hold_each_row_once_with_its_own_model_values():
    task = tiny_task(RNG.permutation(len(X)))
    parts = split_by_context(task, 2, False, RNG)
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(len(X)))
    for part in parts:
        context, action = part.contexts[part.log.context_index], part.log.action
        np.testing.assert_array_equal(part.log.reward, REWARD[context, action])
        np.testing.assert_array_equal(part.uncertainty(), U[context, action])
        np.testing.assert_array_equal(part.logging("logged").logged, BETA[context, action])


def test_validation_is_near_snips_on_a_long_log_and_is_not_fooled_by_a_lucky_row():
    rng = np.random.default_rng(1)
    weight = 4.0 * (rng.random(20_000) < 0.25)
    reward = 5 + (rng.random(20_000) < 0.6)
    sound = guarded_snips(weight, reward)
    assert sound == pytest.approx(weight @ reward / weight.sum(), abs=0.01)
    for lucky_weight in (1, 20_000):
        lucky = lucky_weight * (np.arange(20_000) == reward.argmax())
        assert guarded_snips(lucky, reward) < sound
    assert guarded_snips(0 * weight, reward) == 5
