"""Ranked lists, against the real Open Bandit Pipeline and Vowpal Wabbit's estimators."""

import json
import subprocess
import sys
from importlib.metadata import distributions

import numpy as np
import pytest

import opebench as ob
from opebench.core.policy import Target
from opebench.core.ranking_sample import RankingSample
from opebench.estimators.apply import estimate, parse_estimator
from opebench.io.obp_slates import from_obp_slates
from opebench.models.rankings import RankingModels

LISTS, ITEMS, SLOTS = 60, 5, 3


def value(name, sample):
    return estimate(parse_estimator(name), sample).value


@pytest.fixture(scope="module")
def slates():
    dataset = pytest.importorskip("obp.dataset")
    generator = dataset.SyntheticSlateBanditDataset(
        n_unique_action=ITEMS,
        len_list=SLOTS,
        dim_context=2,
        base_reward_function=dataset.logistic_reward_function,
        behavior_policy_function=dataset.linear_behavior_policy_logit,
    )
    feedback = generator.obtain_batch_bandit_feedback(LISTS)
    logits = np.random.default_rng(0).normal(size=(LISTS, ITEMS))
    log = from_obp_slates(feedback)
    sample = RankingSample(log, ob.PlackettLuce(logits).on(log), RankingModels(log), "logged")
    probs = generator.obtain_pscore_given_evaluation_policy_logit(feedback["action"], logits)
    arguments = {key: feedback[key] for key in ("slate_id", "reward", "position", "action")}
    for suffix, each in zip(("", "_item_position", "_cascade"), probs, strict=True):
        arguments |= {f"pscore{suffix}": feedback[f"pscore{suffix}"]}
        arguments |= {f"evaluation_policy_pscore{suffix}": each}
    return generator, feedback, logits, sample, arguments


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("sips", "Standard"), ("iips", "Independent"), ("rips", "RewardInteraction")],
)
def test_obps_weightings(slates, ours, theirs, normalised):
    from obp import ope

    *_, sample, arguments = slates
    peer = getattr(ope, f"{'SelfNormalized' if normalised else ''}Slate{theirs}IPS")(SLOTS)
    found = value(f"sn-{ours}" if normalised else ours, sample)
    assert found == pytest.approx(peer.estimate_policy_value(**arguments), abs=1e-9)


def test_obps_cascade_dr_given_the_same_model(slates):
    from obp.ope import SlateCascadeDoublyRobust

    generator, feedback, logits, sample, arguments = slates
    q = np.random.default_rng(1).random((LISTS * SLOTS, ITEMS))
    probs = generator.calc_evaluation_policy_action_dist(feedback["action"], logits)
    expected = SlateCascadeDoublyRobust(SLOTS, ITEMS).estimate_policy_value(
        **arguments, q_hat=q.ravel(), evaluation_policy_action_dist=probs
    )
    found = ob.evaluate(sample.log, ob.PlackettLuce(logits), "cascade-dr:q=given", reward_model=q)
    assert found.value == pytest.approx(expected, abs=1e-9)


def test_obps_slate_dict_is_a_log(slates):
    _, feedback, logits, sample, _ = slates
    assert ob.evaluate(feedback, ob.PlackettLuce(logits), "rips").value == value("rips", sample)
    without = {**feedback, "pscore_item_position": None}
    assert ob.evaluate(without, ob.PlackettLuce(logits), "ips").value == value("rips", sample)


VOWPAL_WABBIT = """
import json, sys
from estimators.bandits import ips
from estimators.ccb import multislot, pdis_cressieread
from estimators.slates import gaussian, pseudo_inverse
pi, interval = pseudo_inverse.Estimator(), gaussian.Interval()
by_slot = [ips.Estimator() for _ in range(3)]
pdis, multi = pdis_cressieread.Estimator(), multislot.Estimator()
for logged, rewards, target in zip(*json.load(sys.stdin)):
    pi.add_example(logged, sum(rewards), target)
    interval.add_example(logged, sum(rewards), target)
    pdis.add_example(logged, rewards, target)
    multi.add_example(list("abc"), logged, rewards, target)
    for slot, *example in zip(by_slot, logged, rewards, target):
        slot.add_example(*example)
totals = [x.get() for x in by_slot], pdis.get(), multi.get_r().values()
print(json.dumps([pi.get(), interval.get(), *map(sum, totals)]))
"""


@pytest.mark.skipif(not any(distributions(name="vw-estimators")), reason="needs vw-estimators")
def test_vowpal_wabbits_estimators(tmp_path):
    rng = np.random.default_rng(0)
    logged, rewards, target = inputs = rng.uniform(0.2, 1, (3, LISTS, SLOTS))
    target[:, 2] /= 3  # the mean weight is then above 1 in the top slots, and below it here
    # It runs outside the checkout, whose folder `estimators` would hide its package.
    done = subprocess.run(
        [sys.executable, "-c", VOWPAL_WABBIT],
        input=json.dumps(inputs.tolist()),
        capture_output=True,
        text=True,
        cwd=tmp_path,
        check=True,
    )
    pi, interval, by_slot, pdis, multislot = json.loads(done.stdout)
    log = ob.RankingLog(
        decision=np.repeat(np.arange(LISTS), SLOTS),
        position=np.tile(np.arange(SLOTS), LISTS),
        action=rng.integers(2, size=LISTS * SLOTS),
        reward=rewards.ravel(),
        propensity=logged.ravel(),
    )
    sample = RankingSample(log, Target(prob=target.ravel()), RankingModels(log), "logged")
    found = estimate(parse_estimator("pi"), sample)
    assert (found.value, value("iips", sample)) == pytest.approx((pi, by_slot), abs=1e-9)
    half = 1.959963984540054 * found.standard_error(sample.group)
    assert interval == pytest.approx([found.value - half, found.value + half], abs=1e-9)
    assert [value("cressie-read", sample.assuming("cascade"))] * 2 == pytest.approx(
        [pdis, multislot], abs=1e-9
    )
