"""Logs with a row for each candidate: reading them, their targets, and their bad input."""

import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pytest
from candidate_data import COLUMNS, FLAGS, candidate_log, requests, value
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression

import opebench as ob
from opebench.core.candidate_sets import Runs
from opebench.io.columns import Columns
from opebench.io.logs import read_log

FRAME = requests(300)


def ips(frame, target=None, **options):
    options = COLUMNS | {"propensity": "p"} | options
    return ob.evaluate(frame, target, estimators="ips", **options).value


def by_hand(frame, probs):
    return (probs / frame["p"] * frame["click"])[frame["shown"] == 1].mean()


def best(frame, column):
    return 1.0 * (frame[column] == frame.groupby("request")[column].transform("max"))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=30), st.integers(0, 99))
def test_runs_agree_with_grouping(sizes, seed):
    runs = Runs(np.cumsum([0, *sizes]))
    scores = np.random.default_rng(seed).integers(3, size=runs.n_rows) * 1.0
    grouped = pd.Series(scores).groupby(runs.owner)
    assert np.array_equal(runs.sum(scores), grouped.sum())
    assert np.allclose(runs.softmax(scores), grouped.transform(lambda x: np.e**x / sum(np.e**x)))
    assert np.allclose(runs.sum(runs.greedy(scores) * scores), grouped.max())
    blocks = [runs.padded(each) for each in runs.by_size()]
    assert sorted(np.concatenate([each.ravel() for each in blocks])) == list(range(runs.n_rows))
    assert np.array_equal(runs.flat(runs.table(scores)), scores)


def test_every_order_and_container_gives_the_same_numbers(tmp_path):
    shuffled = FRAME.sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "log.csv", index=False)
    duckdb.from_df(shuffled).write_parquet(str(tmp_path / "log.parquet"))
    found = [
        ob.evaluate(each, target_prob="new", **COLUMNS).targets[["value", "lower", "upper"]]
        for each in (FRAME, tmp_path / "log.csv", tmp_path / "log.parquet")
    ]
    assert np.allclose(found[1:], found[0], atol=1e-4)
    assert ips(shuffled, target_prob="new") == pytest.approx(by_hand(FRAME, FRAME["new"]))


def test_whole_number_ids_keep_their_digits_and_their_gaps(tmp_path):
    ids = FRAME["request"].astype("Int64") + 2**60
    duckdb.from_df(FRAME.assign(request=ids)).write_parquet(path := str(tmp_path / "log.parquet"))
    assert read_log(path, Columns(**COLUMNS)).log.n == 300
    duckdb.from_df(FRAME.assign(request=ids.mask(ids.index == 7))).write_parquet(path)
    with pytest.raises(ob.InputError, match=r"row 8 .*'request': the value is missing"):
        read_log(path, Columns(**COLUMNS))


@pytest.mark.parametrize(
    "change",
    [
        {"p": FRAME["p"].where(FRAME["shown"] == 1)},
        {"p": FRAME["p"] * FRAME["shown"]},
        {"click": FRAME["click"].fillna(0)},
        {"click": FRAME.groupby("request")["click"].transform("max")},
        {"shown": FRAME["shown"] == 1},
        {"shown": np.where(FRAME["shown"], "Yes", None)},
        {"new": FRAME["new"].where(FRAME["shown"] == 1)},
        {"request": FRAME["request"].astype(str) + np.where(FRAME["shown"], " ", "")},
        {"item": [f"once-{k}" for k in range(len(FRAME))]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_other_rows_may_be_filled_in_any_usual_way(change):
    assert ips(FRAME.assign(**change), target_prob="new") == pytest.approx(
        by_hand(FRAME, FRAME["new"])
    )


def test_items_need_no_labels_and_a_propensity_may_be_a_number():
    assert ips(FRAME, "uniform", action=None) == ips(FRAME, "uniform")
    expected = by_hand(FRAME.assign(p=0.25), FRAME["new"])
    assert ips(FRAME, target_prob="new", propensity="1/4") == pytest.approx(expected)


def test_every_form_of_a_deterministic_target_agrees():
    flag = best(FRAME, "rating")
    label = FRAME["item"].where(flag == 1)
    everywhere = label.groupby(FRAME["request"]).transform("first")
    model = LinearRegression().fit(FRAME[["rating"]], FRAME["rating"])
    classifier = LogisticRegression().fit(FRAME[["rating"]], FRAME["rating"] > 0)
    found = [ips(FRAME.assign(pick=x), target_action="pick") for x in (flag, label, everywhere)]
    found += [ips(FRAME, target_action=flag == 1), ips(FRAME, flag.to_numpy())]
    found += [ips(FRAME, x) for x in (model, classifier, lambda rows: rows["rating"])]
    found.append(ob.evaluate(candidate_log(FRAME), lambda rows: rows["rating"], "ips").value)
    assert found == pytest.approx([by_hand(FRAME, flag)] * 9)


def test_a_function_may_give_probabilities_and_ties_share_them():
    assert ips(FRAME, lambda rows: rows["new"]) == pytest.approx(by_hand(FRAME, FRAME["new"]))
    assert ips(FRAME, lambda rows: 7 + 0 * rows["rating"]) == pytest.approx(ips(FRAME, "uniform"))


def test_always_needs_its_item_in_every_decision():
    frame = FRAME.assign(item=FRAME.groupby("request").cumcount())
    assert ips(frame, "always:1") == pytest.approx(by_hand(frame, frame["item"] == 1))
    with pytest.raises(ob.InputError, match=r"lack it, such as decision '\d+'"):
        ips(frame, "always:4")
    with pytest.raises(ob.InputError, match="no action 'tea'"):
        ips(frame, "always:tea")


def test_a_learner_is_a_target_and_an_online_policy_is_refused():
    assert ips(FRAME, "best") > ips(FRAME, "uniform")
    with pytest.raises(ob.InputError, match="cannot rank candidates"):
        ips(FRAME, "ts")


def test_the_questions_of_other_logs_serve_this_one():
    frame = FRAME.assign(cost=1 - FRAME["click"], side=FRAME["x"] > 0, w=1 + (FRAME["x"] > 0))
    options = COLUMNS | {"reward": "click,cost", "propensity": "p", "target_prob": "new"}
    table = ob.evaluate(frame, None, "ips", baseline="uniform", by="side", **options).targets
    assert len(table) == 6
    shown = frame[frame["shown"] == 1]
    expected = np.average(shown["new"] / shown["p"] * shown["click"], weights=shown["w"])
    assert ips(frame, target_prob="new", weight="w") == pytest.approx(expected)


@pytest.mark.parametrize("old", [best(FRAME, "rating"), FRAME["p"]], ids=["flag", "probability"])
def test_a_baseline_may_be_any_column_that_a_target_may(old):
    options = COLUMNS | {"propensity": "p", "target_prob": "new", "baseline": "old"}
    [lift] = ob.evaluate(FRAME.assign(old=old), None, "ips", **options).targets["lift"]
    assert lift == pytest.approx(by_hand(FRAME, FRAME["new"] - old))


REQUEST = FRAME["request"].value_counts().idxmax()
ROWS = FRAME.index[FRAME["request"] == REQUEST]
CHOSEN, OTHER = (ROWS[FRAME["shown"][ROWS] == flag][0] for flag in (1, 0))


@pytest.mark.parametrize(
    ("column", "row", "cell", "message"),
    [
        ("shown", CHOSEN, 0, "no candidate is marked"),
        ("shown", OTHER, 1, "2 candidates are marked"),
        ("item", ROWS[1], FRAME["item"][ROWS[0]], "is listed twice"),
        ("p", OTHER, FRAME["p"][OTHER] + 0.1, "sum to 1.1"),
        ("p", CHOSEN, np.nan, "missing"),
        ("new", OTHER, 0.99, "not to 1"),
        ("new", OTHER, np.nan, "not to 1"),
        ("x", ROWS[1], 9.0, "differs between the candidates"),
        ("click", CHOSEN, np.nan, "missing"),
        ("pick", OTHER, "i-none", "two items"),
        ("pick", ROWS, "i-none", "'i-none' is not among the candidates"),
        ("w", ROWS, -1, "negative weight"),
    ],
)
def test_bad_input_names_the_decision_and_the_line(opebench, tmp_path, column, row, cell, message):
    frame = FRAME.assign(pick=FRAME.groupby("request")["item"].transform("first"), w=1)
    frame.loc[row, column] = cell
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    more = "--propensity p --target-prob new --target-action pick --weight w"
    done = opebench("evaluate", path, *FLAGS, *more.split())
    error = " ".join(done.err.split())
    assert done.code == 2
    assert all(part in error for part in (f"decision '{REQUEST}'", f"column '{column}'", message))
    assert any(f"line {each + 2} " in error for each in ROWS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_features": ["click"]}, "is the reward"),
        ({"context": ["shown"]}, "is the choice"),
        ({"chosen": "rating", "action_features": ["brand"]}, "neither true"),
        ({"target_probs": "ne"}, "--target-probs does not go with"),
    ],
)
def test_columns_in_the_wrong_part_are_refused(options, message):
    with pytest.raises(ob.InputError, match=message):
        ips(FRAME, "uniform", **options)


def test_one_huge_set_is_not_padded():
    frame = pd.concat([requests(1500), requests(1, sizes=(30_000, 30_000)).assign(request=-1)])
    ob.evaluate(FRAME, target_prob="new", **COLUMNS)  # so that imports do not count
    tracemalloc.start()
    found = ob.evaluate(frame, target_prob="new", **COLUMNS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1501 * 30_000 * 8 / 5
    assert found.interval[0] < value(frame, "new") < found.interval[1]


@pytest.mark.parametrize("frame", [requests(1), requests(2), requests(20, sizes=(1, 1))])
def test_a_tiny_log_cannot_tell(frame):
    assert ob.evaluate(frame, "uniform", **COLUMNS).verdict == "this log cannot tell"


def test_counts_are_of_decisions_and_say_so(opebench, tmp_path):
    frame = requests(100).assign(side=lambda x: x["x"] > 0, click=lambda x: x["request"] % 2)
    frame["like"] = (frame["p"] + frame["new"]) / 2
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    asked = ["--propensity", "p", "--target-prob", "like", "--by", "side", "--estimators", "snips"]
    words = " ".join(opebench("evaluate", path, *FLAGS, *asked).out.split())
    assert "too few decisions" in words
    assert "segment decisions logging" in words
