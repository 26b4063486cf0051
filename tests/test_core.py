"""The core's types: offers, decisions of several rows, and what methods may not change."""

import pickle
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from problems import problem, value

import opebench as ob
from opebench.core.actions import offer_mask
from opebench.core.blocks import quantile_actions, softmax
from opebench.core.policy import Deterministic, Target
from opebench.core.sample import Prediction
from opebench.core.settings import Positive, settings_of
from opebench.estimators.apply import estimate, parse_estimator
from opebench.models.fitted import FittedModels
from opebench.synthetic import Simulated, World, scenario

ALL = slice(None)


def offers(n=4000, seed=0):
    """Each row offers 2 or 3 of 6 actions, and logging is a softmax over those."""
    rng = np.random.default_rng(seed)
    context, candidates = rng.normal(size=(n, 2)), rng.random((n, 6)).argsort(axis=1)[:, :3]
    candidates[::2, 2] = -1
    offered = offer_mask(candidates, 6)
    logging = softmax(np.where(offered, context @ rng.normal(size=(2, 6)) / 2, -np.inf))
    action, mean = quantile_actions(logging, np.arange(n), rng.random(n)), np.linspace(0.1, 0.9, 6)
    log = ob.Log(
        action=action,
        reward=rng.random(n) < mean[action],
        context=context,
        candidates=candidates,
        logging_probs=logging,
    )
    return log, offered, logging, mean


@pytest.mark.parametrize("source", ["logged", "estimated"])
@pytest.mark.parametrize("name", ["snips", "dm", "dr", "cab", "auto", "sn-stablevar", "sn-uips"])
def test_a_target_keeps_to_each_offer(name, source):
    log, offered, _, mean = offers()
    uniform = Target.of(np.full(offered.shape, 1 / 6).__getitem__, log.space)
    truth = (offered @ mean / offered.sum(axis=1)).mean()
    sample = ob.Sample(log, uniform, FittedModels(log), source)
    assert value(name, sample) == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("source", ["estimated", "held-out", "calibrated", "neighbours"])
def test_logging_models_keep_to_each_offer(source):
    log, offered, logging, _ = offers()
    probs = FittedModels(log).logging(source).table(ALL)
    assert probs[~offered].max() < 1e-9
    assert np.abs(probs - logging)[offered].mean() < (0.08 if source == "neighbours" else 0.025)


def test_a_function_gives_the_same_values_at_given_actions_as_in_the_catalogue():
    log, *_ = offers(300)
    models, asked = FittedModels(log), log.candidates
    choice = Deterministic(log.action, 6)
    for table in (models.reward().table, models.logging("estimated").table, choice.prob):
        expected = np.where(asked < 0, 0, np.take_along_axis(table(ALL), asked, axis=1))
        np.testing.assert_allclose(table(ALL, asked), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ([[0, 1], [0, 2]], "row 1 .*not among the row's candidates"),
        ([[0, 0], [1, 2]], "offered twice"),
        ([[0, -2], [1, 2]], "not from -1 to 2"),
        ([[0, 1]], "for each of 2 contexts"),
    ],
)
def test_bad_candidates(candidates, message):
    with pytest.raises(ob.InputError, match=message):
        ob.Log(action=[0, 1], reward=[0, 1], actions=3, candidates=candidates)


def test_a_decisions_value_is_the_sum_of_its_rows():
    case = problem(n=900)
    decision = np.sort(np.random.default_rng(0).integers(300, size=900))
    sample = case.sample(decision=decision)
    found = estimate(parse_estimator("ips"), sample)
    totals = pd.Series(sample.ratio * sample.reward).groupby(decision).sum()
    assert found.value == pytest.approx(totals.mean())
    assert found.standard_error(sample.group) == pytest.approx(totals.sem())
    with pytest.raises(ob.InputError, match="varies within a decision"):
        case.log(decision=decision, group=np.arange(900))


def test_a_policy_may_supply_quadrature_nodes_as_its_support():
    """So DR needs no new code for a continuous action: here a dose, with E[r] = dose²."""
    rng, n = np.random.default_rng(0), 4000
    dose = rng.uniform(-4, 4, n)
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)

    class Normal:
        def support(self, contexts):
            shape = len(dose[contexts]), len(nodes)
            return np.broadcast_to(nodes, shape), np.broadcast_to(weights / weights.sum(), shape)

    @dataclass
    class Models:
        def logging(self, source):
            return Prediction(np.full(n, 1 / 8), None)

        def reward(self):
            return Prediction(dose**2, lambda contexts, actions: actions**2)

    log = ob.Log(action=np.zeros(n, int), reward=dose**2 + rng.normal(size=n))
    density = np.exp(-(dose**2) / 2) / np.sqrt(2 * np.pi)
    sample = ob.Sample(log, Target(Normal(), density), Models(), "logged")
    assert value("dr", sample) == pytest.approx(1, abs=0.08)


WRITES = {
    "context": lambda sample: np.negative(sample.log.context, out=sample.log.context),
    "row contexts": lambda sample: sample.context.fill(0),
    "reward": lambda sample: sample.log.reward.fill(0),
    "attribute": lambda sample: setattr(sample.log, "reward", sample.reward * 2),
    "index": lambda sample: sample.log.context_index.fill(0),
    "features": lambda sample: sample.models.features.fill(0),
    "prediction": lambda sample: sample.models.reward().logged.fill(0),
    "target": lambda sample: sample.policy.prob(ALL).fill(0),
    "logging": lambda sample: sample.models.logging("logged").table(ALL).fill(0),
    "cache": lambda sample: sample.cached("mine", lambda: np.ones(3)).fill(0),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_nothing_that_estimators_share_can_be_written_to(write):
    with pytest.raises((ValueError, AttributeError), match=r"read-only|cannot be changed"):
        write(problem(n=50).sample())


def test_a_frame_of_contexts_and_a_pickled_log_are_safe_too():
    case = problem(n=50)
    sample = case.sample(context=pd.DataFrame(case.context), logging_probs=None)
    for frame in (sample.log.context, sample.context):
        frame.iloc[:, 0] = 0
    assert sample.log.context.equals(pd.DataFrame(case.context))
    assert sample.context.equals(sample.log.context)
    assert not pickle.loads(pickle.dumps(sample.log)).reward.flags.writeable


def test_a_sample_describes_each_rows_action():
    case = problem(n=50)
    sample = case.sample(clusters=[0, 0, 1, 1], action_features=np.arange(8).reshape(4, 2))
    np.testing.assert_array_equal(sample.cluster, case.action // 2)
    np.testing.assert_array_equal(sample.action_features[:, 0], 2 * case.action)
    np.testing.assert_array_equal(sample.context, case.context)


def test_a_world_takes_numpys_numbers(scratch_registry):
    @scenario("toy")
    class Toy(Simulated):
        def world(self, data_dir):
            x, ids = np.random.default_rng(0).random((50, 3)), np.arange(50)
            tables = [x.__getitem__] * 3
            return World(x, np.int64(3), *tables, ids, ids, np.int32(60), noise=np.float32(1))

    assert ob.run("ips", "toy", trials=2, tau=1, jobs=1).table["trials"].item() == 2


def test_settings_keep_the_bounds_behind_an_alias():
    def method(sample, rate: Annotated[Positive | None, "The rate."] = None, k=5): ...

    rate, k = settings_of(method, skip=1).values()
    assert (rate.doc, rate.read("2"), k.read("3"), k.read("2.5")) == ("The rate.", 2, 3, 2.5)
    for bad in ("0", "inf", "nan", "fast"):
        with pytest.raises(ob.InputError, match=f"rate must be .*, not '{bad}'"):
            rate.read(bad)


def test_the_first_rows_of_a_log_keep_only_their_own_contexts():
    log = ob.Log(action=[0, 1, 0], reward=[1, 0, 1], context=[[5], [6], [7]])
    assert log.take(np.arange(2)).per_row().context.tolist() == [[5], [6]]
