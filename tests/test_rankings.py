"""Ranked lists: the Plackett-Luce model, true values, and the estimators' expectations."""

import os
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opebench as ob
from opebench.core import plackett_luce
from opebench.core.policy import Target
from opebench.core.ranking_sample import RankingSample
from opebench.estimators import ESTIMATORS
from opebench.estimators.apply import estimate, parse_estimator
from opebench.estimators.intervals import score
from opebench.models.rankings import RankingModels
from opebench.synthetic.scenarios.mq2008 import MQ2008
from opebench.synthetic.scenarios.slates import Slates


def value(name, sample):
    return estimate(parse_estimator(name), sample).value


def chance(scores, shown):
    """A list's probability, by the definition."""
    left, total = list(range(len(scores))), 1.0
    for item in shown:
        total *= np.exp(scores[item] - np.logaddexp.reduce(scores[left]))
        left.remove(item)
    return total


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([0, 1, 5, 50]), st.booleans())
def test_probabilities_equal_enumeration(seed, slots, spread, one_absent):
    scores = spread * np.random.default_rng(seed).normal(size=5 + one_absent)
    scores[5:] = -np.inf
    every = np.array(list(permutations(range(5), slots)))
    probs = np.array([chance(scores, each) for each in every])
    marginals = [np.bincount(item, probs, len(scores)) for item in every.T]
    assert plackett_luce.marginals(scores[None], slots)[0] == pytest.approx(
        np.array(marginals), abs=1e-10
    )
    assert plackett_luce.joint(scores[None], every)[0] == pytest.approx(probs, abs=1e-12)
    conditionals = plackett_luce.conditionals(np.tile(scores, (len(every), 1)), every)
    assert conditionals.prod(axis=1) == pytest.approx(probs, abs=1e-12)


def test_marginals_of_long_and_of_short_offers():
    scores = 2 * np.random.default_rng(0).normal(size=(3, 60))
    scores[0, 4:] = -np.inf
    marginals = plackett_luce.marginals(scores, 30)
    assert marginals[1:].sum(axis=2) == pytest.approx(1, abs=1e-9)
    assert marginals[0].sum(axis=1) == pytest.approx(1.0 * (np.arange(30) < 4), abs=1e-9)


@pytest.mark.parametrize("clicks", ["position-based", "independent", "cascade"])
@pytest.mark.parametrize("order", ["sampled", "sorted"])
def test_true_values_equal_enumeration_and_the_sampler(clicks, order):
    scenario = Slates(items=5, contexts=10, clicks=clicks, persistence=0.3, target_order=order)
    world = scenario.world(None)
    target, total = scenario.target_policy(world), 0.0
    for scores, attraction in zip(target.logits, world.attraction, strict=True):
        for shown in permutations(range(5), 3):
            is_best = list(shown) == list(np.argsort(-scores)[:3])
            reached = is_best if order == "sorted" else chance(scores, shown)
            for slot, item in enumerate(shown):
                total += (
                    reached * attraction[item] / (slot + 1 if clicks == "position-based" else 1)
                )
                reached *= 1 - 0.7 * attraction[item] if clicks == "cascade" else 1
    assert world.value(target) == pytest.approx(total / 10, abs=1e-10)
    logging = world.logging(1)
    log = world.draw(logging, world.single.test, 20_000, np.random.default_rng(0))[0]
    assert log.reward.sum() / 20_000 == pytest.approx(world.value(logging), abs=0.02)


def whole_population(expected, lengths=(3,)):
    """Every list of 4 items as one log, weighted by its chance and with its expected rewards.

    An estimator's value on it is its expectation, so no Monte Carlo error is left.
    """
    logging, target = np.random.default_rng(1).normal(size=(2, 4))
    lists = [each for length in lengths for each in permutations(range(4), length)]
    sizes = [len(each) for each in lists]
    log = ob.RankingLog(
        decision=np.repeat(np.arange(len(lists)), sizes),
        position=np.concatenate([np.arange(size) for size in sizes]),
        action=np.concatenate(lists),
        reward=np.concatenate([expected(np.array(each)) for each in lists]),
        weight=np.repeat([chance(logging, each) for each in lists], sizes),
        logging=ob.PlackettLuce(logging),
    )
    truth = sum(chance(target, x) * expected(np.array(x)).sum() for x in lists) / len(lengths)
    models = RankingModels(
        log, reward_model=np.random.default_rng(2).random(4) * np.ones((log.n, 1))
    )
    return RankingSample(log, ob.PlackettLuce(target).on(log), models, "logged"), truth


ATTRACTION, THETA = np.array([0.8, 0.5, 0.2, 0.1]), np.array([1, 0.6, 0.3, 0.2])
FORMS = ("", "sn-", "dr-", "sndr-")
USERS = {
    "whole": lambda x: ATTRACTION[x] * (1 - ATTRACTION[x].mean()),
    "cascade": lambda x: ATTRACTION[x] * np.append(1, np.cumprod(1 - ATTRACTION[x])[:-1]),
    "position-based": lambda x: ATTRACTION[x] * THETA[: len(x)],
}
UNBIASED = {"whole": [f"{form}sips" for form in FORMS]}
UNBIASED["cascade"] = [*UNBIASED["whole"], *(f"{form}rips" for form in FORMS)]
UNBIASED["position-based"] = [
    *UNBIASED["cascade"],
    *(f"{form}iips" for form in FORMS),
    *("pi", "sn-pi", "pi-cv", "policy-aware", "interpol:window=0", "interpol:window=1"),
]


@pytest.mark.parametrize("users", USERS)
@pytest.mark.parametrize("lengths", [(3,), (1, 2, 3)])
def test_estimators_are_unbiased_just_where_their_click_model_holds(users, lengths):
    sample, truth = whole_population(USERS[users], lengths)
    for name in UNBIASED["position-based"]:
        error = abs(value(name, sample) - truth)
        if name in UNBIASED[users]:
            assert error < 1e-9, name
        elif name.endswith("ps"):
            assert error > 1e-4, name


def test_pbm_is_unbiased_if_every_item_is_shown_and_else_says_what_is_not():
    sample, truth = whole_population(USERS["position-based"], (4,))
    assert value("pbm", sample) == pytest.approx(truth, abs=1e-9)
    assert value("pbm:examination=1/0.6/0.3/0.2", sample) == pytest.approx(truth, abs=1e-9)
    with pytest.raises(ob.InputError, match="each of 4 slots"):
        value("pbm:examination=1/0.6", sample)
    partial = whole_population(USERS["position-based"])[0]
    assert estimate(parse_estimator("pbm"), partial).chosen["unshown"] > 0.1


def test_pseudo_inverse_with_independent_slots():
    rng = np.random.default_rng(0)
    logging, target, effect = rng.dirichlet([3] * 3, (3, 2))
    lists = np.array(list(product(range(3), repeat=2)))
    action, slot = lists.ravel(), np.tile([0, 1], 9)
    log = ob.RankingLog(
        decision=np.repeat(np.arange(9), 2),
        position=slot,
        action=action,
        reward=np.repeat(effect[[0, 1], lists].sum(axis=1), 2) * slot,  # only the total is known
        propensity=logging[slot, action],
        weight=np.repeat(logging[[0, 1], lists].prod(axis=1), 2),
    )
    sample = RankingSample(log, Target(prob=target[slot, action]), RankingModels(log), "logged")
    for name in ("pi", "sn-pi", "pi-cv", "pi-plus", "pi-plus:prior=3"):
        assert value(name, sample) == pytest.approx((target * effect).sum(), abs=1e-12)


def test_cascade_dr_is_unbiased_and_steadier_than_rips():
    scenario = Slates(n=20_000, items=5, contexts=200, clicks="cascade", tau=3, offset=0)
    world = scenario.world(None)
    sample, truth = scenario.sample(world), world.value(scenario.target_policy(world))
    plain, robust = (estimate(parse_estimator(x), sample) for x in ("rips", "cascade-dr"))
    assert abs(robust.value - truth) < 3 * robust.standard_error(sample.group)
    assert robust.standard_error(sample.group) < 0.6 * plain.standard_error(sample.group)


@pytest.mark.parametrize(("clicks", "found"), [("independent",) * 2, ("cascade",) * 2])
def test_auto_finds_the_click_model(clicks, found):
    scenario = Slates(n=4000, items=8, contexts=500, clicks=clicks, offset=0, tau=2)
    world = scenario.world(None)
    sample, truth = scenario.sample(world), world.value(scenario.target_policy(world))
    result, (lower, upper) = estimate(parse_estimator("auto"), sample), score(sample)
    assert result.chosen["click_model"] == found
    assert result.value == pytest.approx(truth, rel=0.025)
    assert lower < truth < upper
    assert clicks != "cascade" or not lower < value("sn-iips", sample) < upper


def test_auto_finds_the_effects_of_pairs_of_items():
    scenario = Slates(n=5000, items=6, slots=2, contexts=50, tau=100)
    log, rng = scenario.sample(scenario.world(None)).log, np.random.default_rng(0)
    is_twin = (log.items[:, 0] // 2 == log.items[:, 1] // 2)[log.decision]
    log = log.with_reward(1.0 * (rng.random(log.n) < np.where(is_twin, 0.1, 0.4)))
    result = ob.evaluate(log, "always:0+1", "auto,sn-iips")
    assert result.interval[0] < 0.2 < result.interval[1]
    assert result.table["value"].tolist() == pytest.approx([0.2, 0.68], abs=0.09)


@pytest.mark.parametrize("logging_fit", ["same", "separate"])
def test_the_fitted_ranker_recovers_both_kinds_of_propensity(logging_fit):
    scenario = Slates(n=3000, items=6, contexts=300, features=2, logging_fit=logging_fit)
    models = scenario.sample(scenario.world(None)).models
    for view in ("marginal", "conditional"):
        true, fitted = (models.logging_in(view, x).logged for x in ("logged", "estimated"))
        assert np.abs(np.log(fitted / true)).mean() < 0.05
    counts = np.bincount(models.log.action)[models.log.action]
    assert np.corrcoef(models.uncertainty(), counts)[0, 1] < -0.5


@pytest.mark.parametrize(
    ("click_model", "order"), [("independent", "sampled"), ("cascade", "sorted")]
)
def test_every_estimator_is_refused_or_sane(click_model, order):
    scenario = Slates(n=700, items=4, slots=2, contexts=50, features=2, tau=4, offset=0)
    scenario = replace(scenario, click_model=click_model, target_order=order)
    world = scenario.world(None)
    sample, truth = scenario.sample(world), world.value(scenario.target_policy(world))
    able = [x for x in ESTIMATORS if parse_estimator(x).obstacle(sample) is None]
    assert {"uips", "sn-cap", "mrdr", "pi", "interpol"} <= set(able)
    assert not {"mips", "obp-dr", "pi-plus"} & set(able)
    for name in able:
        is_biased = name in ("minvar", "stablevar", "pbm")  # as their docstrings say
        assert value(name, sample) == pytest.approx(truth, rel=1 if is_biased else 0.4), name


def test_a_users_weight_rule_gets_the_click_models_weights():
    sample = Slates(n=200, contexts=20, click_model="cascade").sample(
        Slates(contexts=20).world(None)
    )
    assert value("ips", sample) == value("rips", sample) != value("iips", sample)
    assert sample.ratio == pytest.approx(sample.target_prob / sample.propensity)


def test_list_estimators_are_refused_on_single_actions():
    with pytest.raises(ob.InputError, match=r"rips cannot run.*needs lists"):
        ob.run("rips", "synthetic", 1, n=100, contexts=100)


@pytest.fixture
def letor(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "mq2008").mkdir()
    for part in range(5):
        queries = np.repeat(10 * part + np.arange(6), [2, 4, 5, 6, 7, 8])
        lines = [
            f"{int(x[0] + x[30] > 1) + int(x[30] > 0.8)} qid:{query} "
            + " ".join(f"{k + 1}:{each:.3f}" for k, each in enumerate(x))
            + " #docid = d"
            for query, x in zip(queries, rng.random((len(queries), 46)), strict=True)
        ]
        (tmp_path / f"mq2008/S{part + 1}.txt").write_text("\n".join(lines))
    return tmp_path


@pytest.mark.parametrize("propensities", ["logged", "estimated"])
def test_mq2008_with_offers_of_unequal_size(letor, propensities):
    scenario = MQ2008(n=1500, items=5, tau=2, propensities=propensities)
    world = scenario.world(letor)
    sample, truth = scenario.sample(world), world.value(scenario.target_policy(world))
    assert sample.log.size.startswith("1,500 lists of 2–3 slots")
    for name in ("auto", "sn-iips", "dr-iips", "cascade-dr", "sn-pi", "sn-uips", "policy-aware"):
        assert value(name, sample) == pytest.approx(truth, rel=0.1), name


def test_mq2008_names_what_is_wrong_with_its_files(letor):
    (letor / "mq2008/S2.txt").write_text("7 qid:1 1:0.5")
    with pytest.raises(ob.InputError, match=r"S2\.txt needs a grade"):
        MQ2008().world(letor)
    with pytest.raises(ob.InputError, match=r"needs S1\.txt"):
        MQ2008().world(None)


@pytest.mark.skipif("OPEBENCH_DATA" not in os.environ, reason="needs the real MQ2008")
def test_the_real_mq2008():
    world = MQ2008(items=121).world(Path(os.environ["OPEBENCH_DATA"]))
    assert (len(world.offers), world.n_actions) == (784, 15_211)
