"""The models, the estimators and the checks of a log with a row for each candidate."""

import numpy as np
import pytest
from candidate_data import COLUMNS, candidate_log, requests, value
from sklearn.linear_model import LogisticRegression

import opebench as ob
from opebench.core.candidate_sets import Runs
from opebench.estimators import ESTIMATORS
from opebench.estimators.apply import estimate, parse_estimator
from opebench.models.candidates.choice_network import fit_network
from opebench.models.candidates.pair_fits import fit_choice
from opebench.models.candidates.pairs import Design, PairEncoder
from opebench.verdicts.audit import audit_log

FRAME = requests(2000)
CANNOT_TELL = "this log cannot tell"


def number(frame):
    return frame["item"].str[1:].astype(int)


def test_the_conditional_logit_finds_its_weights_and_its_exploration():
    rng, sets = np.random.default_rng(0), Runs(np.arange(0, 40_001, 8))
    features, weights = rng.standard_normal((sets.n_rows, 3), np.float32), np.array([2, -1, 0])
    probs = 0.8 * sets.softmax(features @ weights) + 0.2 * sets.uniform()
    chosen = np.flatnonzero(sets.greedy(np.log(probs) + rng.gumbel(size=len(probs))))
    scorer = fit_choice(Design(features), sets, chosen, explores=True)
    assert scorer.shared == pytest.approx(weights, abs=0.15)
    assert scorer.exploration == pytest.approx(0.2, abs=0.03)


def test_the_network_learns_a_score_that_bends_along_no_column():
    rng, sets = np.random.default_rng(0), Runs(np.arange(0, 12_001, 6))
    inputs = np.insert(rng.standard_normal((sets.n_rows, 6), np.float32), 0, 1, axis=1)
    score = -2 * np.abs(inputs[:, 1:].sum(axis=1) / 6**0.5)
    chosen = np.flatnonzero(sets.greedy(score + rng.gumbel(size=len(score))))
    network = fit_network(inputs, sets, chosen, np.arange(sets.n) % 5 == 0, 0, seed=0)
    assert np.corrcoef(network(inputs), score)[0, 1] > 0.9


@pytest.mark.parametrize(
    "logging",
    [
        {"score": lambda f: f["rating"] * f["x"]},
        {"score": lambda f: -(f["rating"] ** 2).clip(upper=3)},
        {"score": lambda f: 2 * np.where(f["x"] > 0, f["brand"] == "b", f["price"] > 1)},
        {"score": lambda f: f["x"] * (number(f) % 3 - 1) + number(f) % 2, "items": 12},
        {"exploration": 0.3},
    ],
    ids=["product", "curve", "rule", "items", "greedy"],
)
def test_the_logging_model_follows_what_is_not_linear(logging):
    frame = requests(2000, **logging)
    audit = audit_log(log := candidate_log(frame, propensity=None), "estimated")
    divergence = frame["p"] @ np.log(frame["p"] / audit.models.candidate_probs("estimated"))
    assert divergence / log.n < 0.02
    target = log.target(frame["new"].to_numpy())
    assert audit.doubts(target) == []
    found = estimate(parse_estimator("auto"), audit.sample(target))
    assert abs(found.value - value(frame, "new")) < 3 * found.standard_error()


def test_an_items_hidden_quality_does_not_confound_when_it_has_few_offers():
    quality = 1.3 * np.random.default_rng(0).normal(size=1500)
    frame = requests(4000, score=lambda f: quality[number(f)], items=1500)
    audit = audit_log(log := candidate_log(frame, propensity=None), "estimated")
    sample = audit.sample(log.target(frame["new"].to_numpy()))
    assert sample.ratio.mean() == pytest.approx(1, abs=0.08)
    assert log.reward.mean() - value(frame, "new") > 0.1
    assert estimate(parse_estimator("auto"), sample).value == pytest.approx(
        value(frame, "new"), abs=0.025
    )


def test_the_reward_model_reaches_candidates_that_logging_avoids():
    log = candidate_log(FRAME)
    sample = audit_log(log, "logged").sample(log.target(FRAME["new"].to_numpy()))
    assert sample.q_target.mean() == pytest.approx(value(FRAME, "new"), abs=0.02)


def test_every_estimator_is_refused_or_sane():
    log = candidate_log(frame := requests(600))
    sample, served = audit_log(log, "logged").sample(log.target(frame["new"].to_numpy())), {}
    for name in ESTIMATORS:
        if (request := parse_estimator(name)).obstacle(sample) is None:
            served[name] = estimate(request, sample).value
    assert {"auto", "uips", "mips", "mips-slope", "cab", "mrdr", "ips-c-ts"} <= set(served)
    assert not {"dm-features", "offcem", "approx-knn"} & set(served)
    shrinks_by_design = {"minvar", "stablevar"}
    errors = {x: abs(served[x] - value(frame, "new")) for x in served.keys() - shrinks_by_design}
    assert {name: error for name, error in errors.items() if error > 0.12} == {}


def test_mips_weights_by_the_features_alone():
    found = ob.evaluate(
        FRAME,
        estimators="mips:bandwidth=0.05",
        propensity="p",
        target_prob="new",
        **COLUMNS | {"action_features": ["brand"]},
    )
    sums = FRAME.groupby(["request", "brand"])[["new", "p"]].transform("sum")
    assert found.value == pytest.approx((sums["new"] / sums["p"] * FRAME["click"]).mean())


def test_uncertainty_is_highest_for_unusual_features():
    log = candidate_log(FRAME)
    width, unusual = audit_log(log, "logged").models.uncertainty(), log.embedding[:, 1] > 8
    assert 0 < width.min() <= width.max() <= 1
    assert width[unusual].mean() > 1.2 * np.median(width)


def test_uncertainty_is_highest_for_items_that_are_seldom_chosen():
    frame = requests(500, items=8, score=lambda f: -3.0 * (f["item"] == "i0"))
    log = candidate_log(frame, action_features=None)
    width, rare = audit_log(log, "logged").models.uncertainty(), log.actions[log.action] == "i0"
    assert width[rare].min() > width[~rare].max()


def test_an_encoder_serves_candidates_that_it_has_not_seen():
    old, new = (candidate_log(requests(100, seed, items=10 + seed)) for seed in (0, 1))
    design = PairEncoder.fit(old.context, old.sets).on(new.context, new.sets).design()
    is_new = new.sets.labels[new.sets.item] == "i10"
    assert np.array_equal(design.item == design.n_items - 1, is_new)


def test_users_models_and_predictions_replace_ours():
    models = {"reward_model": LogisticRegression(), "logging_model": LogisticRegression()}
    found = ob.evaluate(FRAME, estimators="dr", target_prob="new", **models, **COLUMNS)
    assert found.value == pytest.approx(value(FRAME, "new"), abs=0.04)
    frame = FRAME.sample(frac=1, random_state=0)
    given = {"reward_model": frame["mean"].to_numpy(), "propensity": "p", "target_prob": "new"}
    found = ob.evaluate(frame, estimators="dm", **given, **COLUMNS)
    assert found.value == pytest.approx(value(FRAME, "new"))


def verdict_on(frame, **options):
    [row] = ob.evaluate(frame, target_prob="new", **COLUMNS | options).targets.to_dict("records")
    return row["verdict"], " ".join(row["warnings"])


def test_propensities_that_the_choices_disprove_stop_the_verdict():
    assert verdict_on(FRAME, propensity="p") == ("worse", "")
    uniform = 1 / FRAME.groupby("request")["p"].transform("size")
    verdict, warnings = verdict_on(FRAME.assign(p=uniform), propensity="p")
    assert verdict == CANNOT_TELL
    assert "a candidate with the highest rating was chosen" in warnings


def test_a_feature_that_was_recorded_after_the_choice_stops_the_verdict():
    frame = FRAME.assign(dwell=FRAME["click"].fillna(0) * (1 + FRAME["new"]))
    verdict, warnings = verdict_on(frame, propensity="p", action_features=["rating", "dwell"])
    assert verdict == CANNOT_TELL
    assert "dwell gives the reward away" in warnings


def test_candidates_that_logging_never_takes_widen_the_interval():
    frame = requests(1000, exploration=1e-300)
    found = ob.evaluate(frame.round({"p": 9}), "uniform", propensity="p", **COLUMNS)
    assert found.verdict == CANNOT_TELL
    assert "candidates whose propensity is 0" in " ".join(found.targets["warnings"].iloc[0])


def test_logging_that_changes_along_the_rows_is_adjusted_for():
    frame = requests(3000, score=lambda f: np.where(f["request"] < 1500, 1, -1) * f["rating"])
    names = np.random.default_rng(0).permutation(3000)  # so only the rows' order tells the time
    frame = frame.assign(request=names[frame["request"]])
    found = ob.evaluate(frame, target_prob="new", **COLUMNS)
    assert found.verdict == "worse"
    assert found.interval[0] < value(frame, "new") < found.interval[1]
