"""Baselines, segments, periods, row weights, several rewards, and targets that are code."""

import json
import os
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import opebench as ob
from opebench.core.amounts import amount
from opebench.verdicts.breakdown import MAX_PERIODS, MAX_SEGMENTS, divide

MAILS = np.array(["No Mail", "Coupon", "News"])
COLUMNS = {"action": "mail", "reward": "bought", "propensity": 1 / 3}
FLAGS = ["--action", "mail", "--reward", "bought", "--propensity", "1/3"]


def mail_test(n=6000, seed=0):
    """A coupon gains 0.3 in the north and loses 0.1 in the south. News does nothing."""
    rng = np.random.default_rng(seed)
    mail, region = rng.choice(MAILS, n), rng.choice(["north", "south"], n)
    bought = rng.random(n) < 0.2 + (mail == "Coupon") * np.where(region == "north", 0.3, -0.1)
    return pd.DataFrame(
        {
            "sent": pd.Timestamp("2026-03-02") + pd.to_timedelta(rng.uniform(0, 28, n), "D"),
            "region": region,
            "age": rng.integers(18, 80, n),
            "mail": mail,
            "bought": bought.astype(int),
            "spend": bought * rng.lognormal(14, 0.5, n).round(2),
            "smart": np.where(region == "north", "Coupon", "No Mail"),
        }
    )


LOG = mail_test()


@pytest.fixture
def file(tmp_path):
    LOG.to_csv(path := tmp_path / "mails.csv", index=False)
    return path


def two_sample(log, action, reward, first, second):
    a, b = (log.loc[log[action] == each, reward] for each in (first, second))
    return a.mean() - b.mean(), np.hypot(a.sem(), b.sem())


def test_two_arms_compare_as_in_a_two_sample_test():
    [row] = ob.evaluate(
        LOG, "always:Coupon", baseline="always:No Mail", **COLUMNS
    ).targets.itertuples()
    lift, error = two_sample(LOG, "mail", "bought", "Coupon", "No Mail")
    assert row.lift == pytest.approx(lift, abs=error / 10)
    assert (row.lift_upper - row.lift_lower) / 2 == pytest.approx(1.96 * error, rel=0.03)
    assert row.lift_percent == pytest.approx(100 * row.lift / row.baseline_value)


def test_hillstroms_two_mails_compare_by_segment_in_one_command(opebench):
    folder = Path(os.environ.get("OPEBENCH_DATA", "absent")) / "hillstrom"
    if not folder.exists():
        pytest.skip("it needs the Hillstrom data set")
    done = opebench(
        *("evaluate", folder, "--action", "segment", "--reward", "visit,conversion,spend"),
        *("--target", "always:Mens E-Mail", "--baseline", "always:Womens E-Mail"),
        *("--propensity", "1/3", "--by", "channel", "--format", "json"),
    )
    rows, log = json.loads(done.out)["targets"], pd.read_csv(next(folder.glob("*.gz")))
    assert len(rows) == 3 * 4
    for row in rows[:3]:
        lift, error = two_sample(log, "segment", row["reward"], "Mens E-Mail", "Womens E-Mail")
        assert row["segment"] is None
        assert row["lift"] == pytest.approx(lift, abs=error / 10)
        assert (row["lift_upper"] - row["lift_lower"]) / 2 < 1.05 * 1.96 * error


def test_rows_on_which_two_policies_agree_cancel():
    log = LOG.assign(nearly=LOG["smart"].where(LOG["age"] > 20, "News"))
    [row] = ob.evaluate(
        log, target_action="nearly", baseline="smart", **COLUMNS
    ).targets.itertuples()
    assert row.lift_upper - row.lift_lower < (row.upper - row.lower) / 2
    assert row.lift_lower < -0.15 * (LOG["age"] <= 20).mean() < row.lift_upper


@pytest.mark.parametrize(
    "baseline", ["always:No Mail", "no mail", "none", np.full(6000, "No Mail")]
)
def test_every_way_to_name_a_baseline_gives_one_answer(baseline):
    log, options = LOG.assign(none="No Mail"), {"estimators": "snips", **COLUMNS}
    found = ob.evaluate(log, target_action="smart", baseline=baseline, **options)
    assert found.targets["target"].tolist() == ["smart"]
    assert found.targets["baseline_value"][0] == LOG.query("mail == 'No Mail'")["bought"].mean()
    assert found.verdict == "better"


def test_a_target_has_no_lift_over_itself():
    found = ob.evaluate(LOG, "always:News", baseline="News", **COLUMNS)
    assert found.targets.loc[0, ["lift", "lift_lower", "lift_upper"]].tolist() == [0, 0, 0]
    assert "is the baseline" in found.reason


def test_segments_and_periods_get_verdicts_of_their_own():
    found = ob.evaluate(
        LOG, "always:Coupon", baseline="No Mail", by="region", time="sent", **COLUMNS
    )
    assert found.targets["segment"].tolist() == [None, "north", "south"]
    assert found.targets["verdict"].tolist() == ["better", "better", "worse"]
    for row, truth in zip(found.targets.itertuples(), [0.1, 0.3, -0.1], strict=True):
        assert row.joint_lower < row.lift_lower < row.lift < row.lift_upper < row.joint_upper
        assert row.joint_lower < truth < row.joint_upper
    assert found.periods["period"].tolist() == [f"week of 2026-03-{d:02}" for d in (2, 9, 16, 23)]
    assert found.periods["rows"].sum() == len(LOG)


def test_among_many_segments_chance_gives_no_verdict():
    alone = together = 0
    for seed in range(10):
        log = mail_test(4000, seed).assign(shop=lambda x: "shop " + (x["age"] % 30).astype(str))
        rows = ob.evaluate(
            log, "always:News", "snips", baseline="No Mail", by="shop", **COLUMNS
        ).targets
        alone += ((rows["lift_lower"] > 0) | (rows["lift_upper"] < 0)).any()
        together += rows["verdict"].isin(["better", "worse"]).any()
    assert together <= 1 < 4 <= alone


def test_a_segment_that_swayed_logging_is_adjusted_for():
    rng = np.random.default_rng(0)
    loyal = rng.random(6000) < 0.5
    log = pd.DataFrame(
        {
            "loyal": loyal,
            "mail": np.where(rng.random(6000) < np.where(loyal, 0.8, 0.2), "yes", "no"),
            "bought": rng.random(6000) < np.where(loyal, 0.5, 0.1),
        }
    )
    rows = ob.evaluate(log, "always:yes", action="mail", reward="bought", by="loyal").targets
    assert (rows["joint_lower"] < 0).all()
    assert (rows["joint_upper"] > 0).all()


def test_several_rewards_give_what_each_does_alone():
    together = ob.evaluate(
        LOG, "always:Coupon", **COLUMNS | {"reward": ["bought", "spend"]}
    ).targets
    assert together["reward"].tolist() == ["bought", "spend"]
    for row in together.itertuples():
        alone = ob.evaluate(LOG, "always:Coupon", **COLUMNS | {"reward": row.reward})
        assert (row.value, row.lower, row.upper) == pytest.approx((alone.value, *alone.interval))


def test_a_column_wins_over_a_list_or_a_number():
    log = LOG.assign(**{"a,b": LOG["bought"], "0.5": 1 / 3})
    found = ob.evaluate(log, "always:News", "ips", action="mail", reward="a,b", propensity="0.5")
    assert found.value == pytest.approx(ob.evaluate(LOG, "always:News", "ips", **COLUMNS).value)


def test_minimizing_turns_the_verdict_and_keeps_the_units():
    plain, turned = (
        ob.evaluate(LOG, target_action="smart", minimize=x, **COLUMNS) for x in (False, True)
    )
    assert (plain.verdict, turned.verdict) == ("better", "worse")
    assert (plain.value, plain.interval) == (turned.value, turned.interval)


@pytest.mark.parametrize("name", ["ips", "snips", "beta-ips", "el", "sn-cap:cap=2"])
def test_a_whole_weight_counts_as_that_many_rows(name):
    log = LOG.head(500).assign(w=lambda x: x["age"] % 4)
    options = {"target_action": "smart", "estimators": name, **COLUMNS}
    repeated = ob.evaluate(log.loc[log.index.repeat(log["w"])], **options)
    assert ob.evaluate(log, weight="w", **options).value == pytest.approx(repeated.value)


@pytest.mark.parametrize("propensity", [1 / 3, None])
def test_a_log_with_most_failures_dropped_gives_the_whole_logs_answer(propensity):
    whole = mail_test(30_000)
    kept = whole[(whole["bought"] == 1) | (np.random.default_rng(1).random(len(whole)) < 0.1)]
    options = COLUMNS | {"propensity": propensity, "target_action": "smart", "context": "region"}
    found = ob.evaluate(kept.assign(w=10 - 9 * kept["bought"]), weight="w", **options)
    assert found.interval[0] < 0.35 < found.interval[1] < found.interval[0] + 0.06
    assert found.table["value"].to_numpy() == pytest.approx(0.35, abs=0.03)
    assert found.verdict == "better"


def test_auto_weights_the_rows_once_where_it_knows_only_the_logged_actions():
    log = LOG.assign(w=1.5 + 3 * LOG["bought"], prob=LOG["mail"] == "Coupon")
    table = ob.evaluate(
        log, None, "auto,sn-shrinkage", target_prob="prob", weight="w", **COLUMNS
    ).table
    assert table.loc[0, ["value", "se"]].tolist() == table.loc[1, ["value", "se"]].tolist()


def test_a_table_of_counts_is_the_log_that_it_stands_for():
    counts = LOG.value_counts(["region", "mail", "bought"]).reset_index()
    options = {"estimators": "snips", "baseline": "No Mail", "by": "region", **COLUMNS}
    merged = ob.evaluate(counts, "always:Coupon", weight="count", **options).targets
    whole = ob.evaluate(LOG, "always:Coupon", **options).targets
    figures = ["value", "lift_lower", "lift_upper", "rows"]
    assert merged[figures].to_numpy() == pytest.approx(whole[figures].to_numpy())


def test_sampling_weights_count_by_their_ratios_alone():
    log = LOG.assign(small=LOG["age"] / 7, large=LOG["age"] * 10)
    small, large = (
        ob.evaluate(log, "always:Coupon", "snips", weight=x, **COLUMNS) for x in ("small", "large")
    )
    assert small.interval == pytest.approx(large.interval)


def test_models_and_functions_of_the_frame_are_targets():
    encoder = make_column_transformer((OneHotEncoder(), ["region"]))
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(
        LOG[["region", "age"]], LOG["smart"]
    )
    tree = DecisionTreeClassifier().fit(
        np.c_[LOG["age"]], np.where(LOG["age"] > 40, "News", "Coupon")
    )
    targets = {
        "pipeline": pipeline,
        "function": lambda frame: np.where(frame["region"] == "north", "Coupon", "No Mail"),
        "sorted": lambda frame: frame.sort_values("age")["smart"],
        "soft": pipeline.predict_proba,
        "unnamed": tree,
    }
    log = LOG.assign(by_age=tree.predict(np.c_[LOG["age"]])).set_axis(LOG.index[::-1])
    found = ob.evaluate(
        log, targets, "ips", target_action=["smart", "by_age"], context="age", **COLUMNS
    )
    value = found.targets.set_index("target")["value"]
    assert value["pipeline"] == value["function"] == value["sorted"] == value["smart"]
    assert value["soft"] == pytest.approx(value["smart"], abs=0.002)
    assert value["unnamed"] == value["by_age"]


def test_a_function_cannot_read_the_outcome():
    with pytest.raises(
        ob.InputError, match="reads 'bought', which the log lacks, or which was not"
    ):
        ob.evaluate(LOG, lambda frame: MAILS[frame["bought"]], **COLUMNS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "always:Cupon"], "no action 'Cupon'. It has 'Coupon'"),
        (["--baseline", "always:Post"], "no action 'Post'"),
        (["--baseline", "smrat"], "baseline 'smrat'"),
        (["--baseline", "age"], "never takes a logged action"),
        (["--weight", "debt"], "line 4 (data row 3), column 'debt': -1 is a negative weight"),
        (["--time", "region"], "neither a time nor a number"),
        (["--by", "bought"], "'bought' is the reward"),
        (["--chosen", "bought"], "--chosen needs --decision"),
    ],
)
def test_bad_questions_are_refused(opebench, file, options, message):
    LOG.assign(debt=np.where(LOG.index == 2, -1, 1)).to_csv(file, index=False)
    done = opebench("evaluate", file, *FLAGS, "--target", "uniform", *options)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_the_page_opens_with_the_verdict_and_the_lifts_in_plain_numbers(opebench, file, tmp_path):
    LOG.replace({"region": {"south": "=<b>south</b>"}}).to_csv(file, index=False)
    flags = [*FLAGS[:3], "spend", *FLAGS[4:], "--target", "always:Coupon", "--baseline", "No Mail"]
    flags += ["--by", "region", "--time", "sent", "--out", out := tmp_path / "run"]
    text = opebench("evaluate", file, *flags, "--format", "markdown").out
    assert "e+0" not in text
    assert "% (95% interval +" in text
    assert "over all of them together" in text
    assert opebench("evaluate", file, *flags, "--format", "markdown").out == text
    assert {"lifts.png", "lifts-over-time.png", "periods.csv"} <= {x.name for x in ob.report(out)}
    page = (out / "report.html").read_text()
    opening = page[: page.index("<h2>Tables")]
    assert opening.index("Verdict: always:Coupon is better than") < opening.index("<figure>")
    assert opening.count("<figure>") == 3  # the lifts, the periods and the confidence sequence
    assert "<b>south" not in page
    assert "'=<b>south" in (out / "targets.csv").read_text()


NUMBERS = st.floats(-1e9, 1e9) | st.sampled_from([0.0, 1.0, np.nan])
TIMES = st.integers(0, 10**9).map(lambda seconds: np.datetime64(seconds, "s"))


@given(
    st.lists(NUMBERS, min_size=1, max_size=200).map(np.array)
    | st.lists(TIMES, min_size=1, max_size=50).map(lambda x: np.array(x, "datetime64[us]"))
    | st.lists(
        st.text(max_size=2) | st.sampled_from([None, "(missing)"]), min_size=1, max_size=200
    ).map(pd.Categorical)
)
def test_each_row_is_in_one_of_a_few_parts(values):
    parts = divide(values)
    assert sorted(np.concatenate(list(parts.values()))) == list(range(len(values)))
    assert len(parts) <= (MAX_PERIODS if values.dtype.kind == "M" else MAX_SEGMENTS + 1)


def test_a_common_number_gets_a_range_of_its_own():
    assert list(divide(np.r_[np.zeros(70), np.arange(1.0, 31)])) == ["0", "1 to 9", "10 to 30"]


@given(st.floats(1e-8, 1e15), st.integers(2, 6))
def test_an_amount_has_its_digits_and_no_exponent(value, digits):
    if value > 1e-6:
        assert "e" not in amount(value, digits)
    assert float(amount(-value, digits).replace(",", "")) == pytest.approx(
        -value, 10 ** (1 - digits)
    )


SMALL = LOG.head(400)


def quick(log=SMALL, target=None, **options):
    return ob.evaluate(log, target, "snips", **COLUMNS | options)


def test_a_baseline_may_be_a_number_or_a_list():
    coded = SMALL.assign(mail=pd.factorize(SMALL["mail"])[0])
    assert quick(coded, "always:1", baseline=0).plan["baseline"] == "always:0"
    prices = SMALL.assign(mail=np.random.default_rng(0).uniform(10, 13, 400))
    for given_as in (11.5, "11.50"):
        found = quick(prices, "always:12", baseline=given_as, continuous=True)
        assert found.plan["baseline"] == "always:11.5"
    below = SMALL["mail"].map(dict(zip(MAILS, np.roll(MAILS, 1), strict=True)))
    lists = pd.concat([SMALL.assign(slot=1), SMALL.assign(slot=2, mail=below)]).reset_index()
    found = quick(lists, "uniform", baseline="coupon+news", decision="index", position="slot")
    assert found.plan["baseline"] == "always:Coupon+News"


def test_targets_may_be_frames_of_other_libraries():
    own = pd.DataFrame({"News": np.full(400, 0.1), "No Mail": 0.2, "Coupon": 0.7})
    foreign, expected = pl.DataFrame(own.to_dict("list")), quick(SMALL, own).value
    assert quick(SMALL, foreign).value == expected
    assert quick(SMALL, lambda rows: foreign.head(len(rows))).value == expected
    log = ob.Log(
        action=SMALL["mail"], reward=SMALL["bought"], propensity=np.full(400, 1 / 3), actions=MAILS
    )
    assert ob.evaluate(log, foreign, "snips").value == pytest.approx(expected)

    expected = quick(target_action="smart").value
    polars = pl.DataFrame(SMALL.drop(columns="sent").to_dict("list"))
    assert quick(polars, target_action=SMALL["smart"].tolist()).value == expected
    assert quick(duckdb.from_df(SMALL), lambda rows: rows["smart"]).value == expected


def test_a_pipeline_fitted_on_the_whole_log_needs_only_the_columns_that_it_reads():
    def fitted(column):
        encoder = make_column_transformer((OneHotEncoder(), [column]))
        return make_pipeline(encoder, DecisionTreeClassifier()).fit(SMALL, SMALL["smart"])

    assert quick(target=fitted("region")).value == quick(target_action="smart").value
    with pytest.raises(ob.InputError, match=r"^the target reads 'bought'"):
        quick(target=fitted("bought"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "smart"}, "For a column of the log, use --target-action"),
        ({"target": "News"}, "give always:LABEL"),
        ({"target": lambda rows: rows.town}, "^the target reads the column 'town'"),
        ({"weight": SMALL["age"]}, "^weight must be one name, not an array. Add the values"),
        ({"by": ["age", "region"]}, "^by must be one name"),
    ],
)
def test_a_newcomers_slip_gets_the_form_that_was_meant(options, message):
    with pytest.raises(ob.InputError, match=message):
        quick(**{"target": "uniform"} | options)


def test_the_reason_for_no_verdict_is_the_real_one():
    assert quick(SMALL.assign(bought=0), "always:News").reason.startswith("Every reward is 0,")
    assert "only 2 groups" in quick(SMALL, "always:News", group="region").reason


def test_a_breakdown_by_an_outcome_is_named_by_its_option():
    found = quick(SMALL.assign(paid=SMALL["spend"] > 0), "always:News", by="paid")
    assert found.reason.startswith("The column of --by gives the reward away")
    with pytest.raises(ob.InputError, match="'bought' is the reward, so it cannot be"):
        quick(SMALL, "always:News", time="bought")


def test_a_verdict_says_when_lower_is_better(opebench, file):
    asked = ["--target-action", "smart", "--estimators", "snips", "--minimize"]
    verdict = opebench("evaluate", file, *FLAGS, *asked).out.split("\n\n")[0]
    assert " ".join(verdict.split()).endswith("Lower values are better.")


@pytest.mark.parametrize("pair", [("Coupon", None), ("News", "Coupon")])
def test_a_segment_that_lacks_a_policys_action_shows_a_lift_that_fits_its_values(pair):
    log = SMALL[(SMALL["mail"] != "Coupon") | (SMALL["region"] == "north")]
    found = ob.evaluate(log, f"always:{pair[0]}", "sndr", baseline=pair[1], by="region", **COLUMNS)
    south = found.segments.iloc[1]
    assert south["verdict"] == "this log cannot tell"
    assert south["lift"] == pytest.approx(south["value"] - south["baseline_value"])
    assert south["lift"] != 0
