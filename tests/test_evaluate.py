import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import needs_data, problem
from sklearn.dummy import DummyClassifier

import opebench as ob

CASE = problem(n=1000)
LABELS = np.array(["007", "7", "NA", "b"])
COLUMNS = ["--action", "item", "--reward", "click", "--context", "x0,x1,x2"]


def frame(case=CASE):
    return pd.DataFrame(
        {
            "item": LABELS[case.action],
            "click": case.reward,
            "p": case.propensity,
            **{f"x{k}": case.context[:, k] for k in range(3)},
            **{f"new_{label}": case.target[:, k] for k, label in enumerate(LABELS)},
            "best": LABELS[case.mean.argmax(axis=1)],
            "worst": LABELS[case.mean.argmin(axis=1)],
            "same": case.propensity,
        }
    )


@pytest.fixture
def log_file(tmp_path):
    frame().to_csv(path := tmp_path / "log.csv", index=False)
    return path


def test_every_form_of_input_gives_one_answer(log_file):
    expected = ob.evaluate(CASE.log(), CASE.target)
    labelled = {"action": pd.Series(LABELS[CASE.action]), "reward": pd.Series(CASE.reward > 0)}
    by_label = pd.DataFrame(CASE.target, columns=LABELS).iloc[:, ::-1]
    named = {"action": "item", "reward": "click", "propensity": "p", "context": ["x0", "x1", "x2"]}

    def policy(block):
        return CASE.target[pd.Index(CASE.context[:, 0]).get_indexer(block[:, 0])]

    for result in [
        ob.evaluate(CASE.log(), policy),
        ob.evaluate(CASE.log(), CASE.target.tolist()),
        ob.evaluate(ob.to_obp(CASE.log()), CASE.target[:, :, None]),
        ob.evaluate(CASE.log(**labelled, actions=LABELS), CASE.target),
        ob.evaluate(CASE.log(**labelled), by_label),
        ob.evaluate(frame(), by_label, **named),
        ob.evaluate(log_file, target_probs="new_", **named),
    ]:
        assert result.value == pytest.approx(expected.value, abs=1e-5)
        assert result.interval == pytest.approx(expected.interval, abs=1e-6)
    assert expected.interval[0] < CASE.truth < expected.interval[1]


def test_a_table_and_an_array_meet_only_by_number():
    named = {"action": "item", "reward": "click", "propensity": "p", "estimators": "snips"}
    with pytest.raises(ob.InputError, match="which column of target is the action '007'"):
        ob.evaluate(frame(), CASE.target, **named)
    kept = CASE.action != 1
    numbered = ob.evaluate(frame().assign(item=CASE.action)[kept], CASE.target[kept], **named)
    weight = (CASE.target[np.arange(1000), CASE.action] / CASE.propensity)[kept]
    assert numbered.value == pytest.approx(np.average(CASE.reward[kept], weights=weight))


def test_a_result_keeps_the_target_that_it_was_given():
    result = ob.evaluate(CASE.log(), buffer := CASE.target.copy(), "snips")
    buffer.fill(0.25)
    assert result.value == ob.evaluate(CASE.log(), CASE.target, "snips").value


def test_targets_by_row():
    best = CASE.mean.argmax(axis=1)
    expected = ob.evaluate(CASE.log(), np.eye(4)[best], "snips").value
    assert ob.evaluate(CASE.log(), estimators="snips", target_action=best).value == expected
    assert (
        ob.evaluate(CASE.log(), estimators="snips", target_prob=best == CASE.action).value
        == expected
    )


def test_three_verdicts(opebench, log_file):
    targets = ["--target-action", "best", "--target-action", "worst", "--target-prob", "same"]
    done = opebench("evaluate", log_file, *COLUMNS, "--propensity", "p", *targets)
    best, worst, same = done.out.splitlines()[:3]
    assert best.startswith("Verdict: best is better than the logging policy. Its value is 0.")
    assert worst.startswith("Verdict: worst is worse than the logging policy.")
    assert same == (
        "Verdict: this log cannot tell how same compares with the logging policy. "
        "The target is the logging policy, so its lift is 0."
    )


def test_json_without_propensities(opebench, log_file):
    done = opebench("evaluate", log_file, *COLUMNS, "--target-probs", "new_", "--format", "json")
    found = json.loads(done.out)
    [target] = found["targets"]
    assert {"target", "value", "lower", "upper", "ess", "warnings"} <= set(target)
    assert {row["estimator"] for row in found["rows"]} >= {"auto", "uips"}
    assert target["value"] == found["rows"][0]["value"] == pytest.approx(CASE.truth, abs=0.04)
    assert target["lift"] == pytest.approx(target["value"] - CASE.reward.mean())
    assert found["propensities"] == "estimated"
    assert found["logging"]["calibration"]["error"] < 0.05


def test_the_first_estimator_is_the_headline():
    result = ob.evaluate(CASE.log(), CASE.target, ["snips", "auto"])
    assert result.value == result.table["value"][0] != result.table["value"][1]


def test_weighting_fits_no_model(monkeypatch):
    monkeypatch.setattr("opebench.models.ridge._Search", None)
    result = ob.evaluate(CASE.log(), CASE.target, "ips,snips", min_propensity=1e-3)
    assert result.targets["verdict"].item() == "better"


@pytest.mark.parametrize("logged", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_auto_lies_in_its_interval(seed, logged):
    case = problem(seed, n=25, sharpness=3)
    result = ob.evaluate(
        case.log() if logged else case.log(propensity=None), case.target, level=0.5
    )
    assert result.interval[0] <= result.value <= result.interval[1]


def changed(array, row, value):
    array = np.array(array, dtype=object if isinstance(value, str) else float)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"propensity": CASE.propensity * 100}, "propensity, row 0 .* not percentages or 1/p"),
        ({"propensity": 1 / CASE.propensity}, "propensity, row 0 .* not percentages or 1/p"),
        ({"propensity": changed(CASE.propensity, 5, 0)}, "propensity, row 5 .* it is 0"),
        ({"propensity": changed(CASE.propensity, 5, np.nan)}, "propensity, row 5 .* missing"),
        ({"reward": changed(CASE.reward, 7, np.nan)}, "reward, row 7 .* missing"),
        ({"reward": changed(CASE.reward, 7, "yes")}, "reward, row 7 .* 'yes' is not a finite"),
        ({"reward": CASE.reward[1:]}, "reward has 999 rows, but the log has 1,000"),
        ({"action": changed(CASE.action, 2, np.nan)}, "action, row 2 .* missing"),
        ({"action": CASE.action + 1}, "'4' is not among the 4 actions"),
        ({"action": LABELS[CASE.action]}, r"Pass Log\(actions="),
        ({"context": [[1, 2], [1]]}, "differ in length"),
        ({"context": pd.Series(list(CASE.context))}, "one number or label"),
        ({"action": [], "reward": []}, "no rows"),
        ({"context": changed(CASE.context, 3, np.inf)}, "context column 0, row 3"),
    ],
)
def test_a_bad_log(changes, message):
    with pytest.raises(ob.InputError, match=message):
        _ = ob.evaluate(CASE.log(**changes), CASE.target).value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": changed(CASE.target, 4, [2, -1, 0, 0])}, "row 4 .* -1 is negative"),
        ({"target": changed(CASE.target, 4, [0.5, 0.4, 0, 0])}, "row 4 .* sum to 0.9"),
        ({"target": CASE.target[1:]}, r"shape \(999, 4\)"),
        ({"target": CASE.propensity}, "target_prob="),
        ({"target": lambda block: np.ones((len(block), 4))}, "sum to 4"),
        ({"target": [[1, 0], [1]]}, "all of one length"),
        ({"target": None}, "name a target"),
        ({"reward_range": (0, 0.5)}, "outside the reward range"),
        ({"reward_range": "5,1"}, "two rising numbers"),
        ({"min_propensity": 0.2}, "below the minimum propensity"),
        ({"estimators": "uips:tune=oracle"}, "needs the true value"),
        ({"estimators": "ips,mips"}, "mips cannot run .* embeddings"),
        ({"estimators": "cab"}, "cab cannot run .* propensities of all actions"),
        ({"target": None, "target_prob": CASE.propensity, "estimators": "dr"}, "dr cannot run"),
    ],
)
def test_a_bad_request_is_refused_at_once(options, message):
    with pytest.raises(ob.InputError, match=message):
        ob.evaluate(CASE.log(), **{"target": CASE.target} | options)


def test_needs_of_the_log():
    for name, log in [("ips", CASE.log(propensity=None)), ("approx-knn", CASE.log(context=None))]:
        with pytest.raises(ob.InputError, match=f"{name} cannot run on this log"):
            ob.evaluate(log, CASE.target, name)


@pytest.mark.parametrize("decimals", [2, 4])
def test_rounded_probabilities(decimals):
    rounded = ob.evaluate(CASE.log(), CASE.target.round(decimals), "snips").value
    assert rounded == pytest.approx(ob.evaluate(CASE.log(), CASE.target, "snips").value, abs=2e-3)


def test_one_tiny_propensity():
    row = int(CASE.reward.argmax())
    result = ob.evaluate(CASE.log(propensity=changed(CASE.propensity, row, 1e-12)), CASE.target)
    assert result.value == pytest.approx(CASE.truth, abs=0.05)
    assert result.interval[0] < CASE.truth < result.interval[1]
    assert "One row, of weight" in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("log", "target", "width"),
    [
        (ob.Log(action=[0], reward=[1], propensity=[0.5]), [[0.5, 0.5]], 1),
        (ob.Log(action=[0] * 50, reward=[0, 1] * 25, propensity=[1] * 50), [[0, 1]] * 50, 0.99),
        (CASE.log(reward=np.zeros(1000)), CASE.target, 0.002),
        (CASE.log(reward=np.full(1000, 5)), CASE.target, 0.01),
    ],
    ids=["one row", "no overlap", "all zero", "all five"],
)
def test_no_interval_of_zero_width(log, target, width):
    result = ob.evaluate(log, target)
    assert np.ptp(result.interval) >= width
    assert result.verdict == "this log cannot tell"


@pytest.mark.parametrize("floor", [None, 0.4])
@pytest.mark.parametrize("logged", [True, False])
def test_missing_support_widens_the_interval(logged, floor):
    rng, mean = np.random.default_rng(0), np.array([0.3, 0.4, 0.9, 0.9, 0.9])
    action = rng.integers(2, size=5000)
    propensity = np.full(5000, 0.5) if logged else None
    log = ob.Log(action=action, reward=rng.random(5000) < mean[action], propensity=propensity)
    result = ob.evaluate(log, np.full((5000, 5), 0.2), min_propensity=floor)
    assert result.interval[0] < 0.15 < mean.mean() < 0.73 < result.interval[1]
    assert result.targets["unsupported"].item() == pytest.approx(0.6)
    assert "60.0% of its probability" in " ".join(result.warnings)


def test_wrong_propensities_are_noticed():
    case = problem(n=4000, sharpness=0.3)
    assert not ob.evaluate(case.log(), case.target, "snips").warnings
    low = ob.evaluate(case.log(propensity=case.propensity / (1 + (case.action == 2))), case.target)
    assert "contradict the log: action '2'" in low.warnings[0]
    assert low.verdict == "this log cannot tell"
    high = ob.evaluate(case.log(propensity=np.ones(4000)), case.target, "snips")
    assert "propensities may be too high" in " ".join(high.warnings)


def confounded(seed, chance):
    """Logging gives action 1, which is a little worse, where rewards are high anyway."""
    rng = np.random.default_rng(seed)
    context = rng.normal(size=(5000, 3))
    share = chance(context)
    action = rng.random(5000) < 0.2 + 0.6 * share
    reward = rng.random(5000) < 0.2 + 0.4 * share - 0.05 * action
    log = ob.Log(action=action, reward=reward, context=context)
    return ob.evaluate(log, target_action=np.ones(5000)), 0.15 + 0.4 * share.mean()


@pytest.mark.parametrize(
    "chance",
    [
        lambda x: np.abs(x[:, 0]) < 0.67,
        lambda x: np.exp(-(x[:, 1] ** 2)),
        lambda x: x[:, 0] * x[:, 1] > 0,
    ],
    ids=["band", "bump", "sign"],
)
def test_logging_that_is_not_linear_gives_no_false_verdict(chance):
    result, truth = confounded(0, chance)
    assert result.verdict != "better"
    assert result.interval[0] < truth < result.interval[1]
    assert result.table.query("estimator == 'snips'")["value"].item() == pytest.approx(
        truth, abs=0.04
    )


def test_a_logging_model_that_does_not_fit_is_noticed():
    result = ob.evaluate(
        problem(n=5000, sharpness=2).log(propensity=None),
        "uniform",
        "snips",
        logging_model=DummyClassifier(),
    )
    assert "logging model does not fit" in result.warnings[0]
    assert result.verdict == "this log cannot tell"


def test_no_propensities_and_no_context_is_pointed_out():
    result = ob.evaluate(CASE.log(context=None, propensity=None), "uniform")
    assert "treated every row alike" in result.warnings[0]


def test_a_headline_outside_the_interval_is_pointed_out():
    result = ob.evaluate(CASE.log(reward=CASE.reward + 100), CASE.target, "ips")
    assert "ips's value lies outside the interval" in " ".join(result.warnings)


def test_a_function_made_in_a_loop():
    policies = (lambda x: np.eye(4)[(sign * x).argmax(1)] for sign in (1, -1))  # noqa: B023
    first, second = [ob.evaluate(CASE.log(), policy, "snips") for policy in policies]
    assert first.value != second.value


def test_a_target_in_another_order_is_refused():
    named = {"action": "item", "reward": "click", "propensity": "p"}
    with pytest.raises(ob.InputError, match="index in another order"):
        ob.evaluate(frame().sort_values("x0"), pd.DataFrame(CASE.target, columns=LABELS), **named)


def test_choices_match_labels_of_any_type():
    table, best = frame().assign(item=CASE.action), CASE.mean.argmax(axis=1)
    named = {"action": "item", "reward": "click", "propensity": "p", "estimators": "snips"}
    forms = [best, best * 1.0, best.astype(str).tolist()]
    assert len({ob.evaluate(table, target_action=each, **named).value for each in forms}) == 1


def test_the_assumed_range_is_stated(opebench, tmp_path):
    frame().assign(click=1 + 4 * CASE.reward).to_csv(path := tmp_path / "log.csv", index=False)
    arguments = ["evaluate", path, *COLUMNS, "--target", "uniform", "--estimators", "snips"]
    assert "assumed to lie between 1 and 5" in opebench(*arguments).out
    assert "assumed to lie between 1 and 5" in opebench(*arguments, "--format", "csv").err
    assert "assumed" not in opebench(*arguments, "--reward-range", "0,10").out


def test_a_bad_file_exits_with_2(opebench, tmp_path):
    frame().assign(p=changed(CASE.propensity, 3, 0)).to_csv(
        path := tmp_path / "log.csv", index=False
    )
    done = opebench("evaluate", path, *COLUMNS, "--propensity", "p", "--target", "uniform")
    assert (done.code, done.out) == (2, "")
    assert "line 5 (data row 4), column 'p'" in done.err


def test_a_stored_evaluation(tmp_path):
    targets = {"new": CASE.target, "flat": "uniform"}
    live = ob.evaluate(CASE.log(), targets, "auto,snips", out=tmp_path)
    pd.testing.assert_frame_equal(ob.load(tmp_path).targets, live.targets)
    ob.evaluate(CASE.log(), targets, "ips", out=tmp_path)
    assert set(ob.load(tmp_path).table["estimator"]) == {"ips", "auto", "snips"}
    with pytest.raises(ob.InputError, match="holds another run"):
        ob.evaluate(CASE.log(), targets | {"new": CASE.logging}, "ips", out=tmp_path)
    with pytest.raises(ob.InputError, match="other data"):
        ob.evaluate(CASE.log(reward=1 - CASE.reward), targets, "ips", out=tmp_path)
    with pytest.raises(ob.InputError, match="other data"):
        ob.evaluate(CASE.log(clusters=[0, 0, 1, 1]), targets, "ips", out=tmp_path)
    ob.evaluate(CASE.log(), targets, "dm", reward_model=CASE.mean, out=tmp_path)
    assert set(ob.load(tmp_path).table["estimator"]) == {"dm"}


@needs_data
def test_open_bandit_agrees_with_its_own_experiment():
    folder = Path(os.environ["OPEBENCH_DATA"]) / "obd"
    seen = ob.evaluate(folder / "random/men", "uniform", "ips")
    lower, upper = ob.evaluate(folder / "bts/men", "uniform").interval
    assert seen.value == pytest.approx(46 / 10_000)
    assert lower < seen.value < upper < 0.015


@needs_data
def test_vowpal_wabbit(opebench):
    done = opebench("evaluate", "vw/dsjson_cb.json", "--target", "uniform", "--format", "json")
    assert json.loads(done.out)["logging"]["value"] == pytest.approx(12 / 23)
