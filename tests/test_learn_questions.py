"""The questions that ``learn LOG`` and ``run LOG`` answer, beyond a policy's value."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from learning_data import QUICK, best_offer, shop_log

import opebench as ob
from opebench.core.policy import Deterministic, Target
from opebench.synthetic.own_log.simulation import Simulation
from opebench.verdicts.audit import Audit

COLUMNS = {"action": "offer", "reward": "paid", "propensity": "1/3", "context": ["age", "town"]}


def learn(rows, learners="dm", **options):
    return ob.learn(learners, log=rows, **{**COLUMNS, **QUICK, "test": 0.4, **options})


def agreement(policy, rows):
    return np.mean(policy.recommend(rows)[:, 0] == best_offer(rows["age"], rows["town"]))


def thinned(rows, reward, odds, seed=0):
    """Keep every row with a reward, and one in ``odds`` of the others."""
    weight = np.where(rows[reward] != 0, 1, odds)
    return rows.assign(w=weight)[np.random.default_rng(seed).random(len(rows)) * weight < 1]


def test_minimize_lowers_a_cost_and_keeps_its_unit():
    rows = shop_log().assign(cost=lambda x: 500_000 - 400_000 * x["paid"])
    result = learn(rows, "random,dm", reward="cost", minimize=True)
    row = result.table.set_index("learner").loc["dm"]
    assert result.recommended == "dm"
    assert agreement(result.policy(), rows) > 0.9
    assert row["verdict"] == "better"
    assert row["lower"] < 190_000 < row["upper"]
    assert row["validation"] == pytest.approx(190_000, rel=0.15)
    assert row["lift_percent"] == pytest.approx(-48, abs=8)


def test_a_table_of_counts_is_learned_from_as_the_log_that_it_stands_for():
    rows = shop_log(900).assign(age=lambda x: x["age"] > x["age"].median())
    counts = rows.groupby(["age", "offer", "paid"]).size().reset_index(name="n")
    result = learn(counts, context="age", weight="n")
    assert len(counts) < 24
    assert result.table["ess"][0] > 80


def test_csv_says_that_it_lacks_the_segments(opebench, tmp_path):
    shop_log(200).to_csv(path := tmp_path / "shop.csv", index=False)
    asked = ["learn", path, "--action", "offer", "--reward", "paid", "--propensity", "1/3"]
    asked += ["--learners", "random", "--jobs", "1", "--format", "csv"]
    assert "use --format json" not in opebench(*asked).err
    assert "use --format json" in opebench(*asked, "--by", "town").err


def test_the_columns_of_a_polars_frame_are_found_by_name():
    rows = shop_log(300)
    foreign = pl.DataFrame(rows[["town", "age"]].to_dict("list"))
    policy = learn(rows).policy()
    assert np.array_equal(policy.scores(foreign), policy.scores(rows))
    log = ob.Log(action=rows["offer"], reward=rows["paid"], context=foreign)
    assert list(log.context) == ["town", "age"]
    assert list(ob.PlackettLuce(pl.DataFrame({"b": [1.0], "a": [0.0]})).labels) == ["b", "a"]


def test_a_learned_target_of_evaluate_minimises_too():
    rows = shop_log(900).assign(cost=lambda x: 1 - x["paid"])
    found = ob.evaluate(rows, "eps-greedy", **COLUMNS | {"reward": "cost"}, minimize=True)
    assert found.value < 0.45
    assert found.verdict == "better"


@pytest.mark.parametrize("learner", ["dm", "tree", "ips"])
def test_weights_decide_the_policy_and_its_value(learner):
    rng = np.random.default_rng(0)
    offer, weight = rng.choice(["a", "b"], 1500), rng.choice([1, 9], 1500, p=[0.7, 0.3])
    paid = rng.random(1500) < np.where((offer == "b") == (weight == 9), 0.8, 0.2)
    rows = pd.DataFrame({"offer": offer, "paid": paid, "w": weight, "x": rng.normal(size=1500)})
    result = learn(rows, learner, context="x", propensity=0.5, weight="w")
    assert np.mean(result.policy().recommend(rows) == "b") > 0.9
    assert (
        result.table["lower"].item() < (2.7 * 0.8 + 0.7 * 0.2) / 3.4 < result.table["upper"].item()
    )


def test_a_held_out_policy_gets_what_evaluate_says_of_it():
    rows = shop_log().assign(spent=lambda x: 30 * x["paid"] + x["age"], day=np.arange(2400) // 800)
    asked = {"reward": "paid,spent", "baseline": "always:tea", "by": "town", "time": "day"}
    result = learn(rows, **asked)
    found = result.evaluation()
    assert found.overall["reward"].tolist() == ["paid", "spent"]
    assert (len(found.segments), len(found.periods)) == (4, 6)
    assert set(found.overall["verdict"]) == {"better"}
    assert result.table["lift"].item() == found.overall["lift"][0]
    # evaluate keeps a saved policy to the rows that did not train it, which are the same rows.
    again = ob.evaluate(rows, {"dm": result.policy()}, "auto", **COLUMNS | asked)
    for column in ("rows", "lift", "lift_lower", "lift_upper"):
        assert found.targets[column].tolist() == pytest.approx(again.targets[column], rel=0.1)


def test_verdicts_share_the_error_rate_and_best_gets_half():
    rows = shop_log(600)
    alone = learn(rows).evaluation().overall.iloc[0]
    table = learn(rows, "dm,tree,popularity,best").evaluation().overall.set_index("target")
    stretch = (table["joint_upper"] - table["joint_lower"]) / (
        table["lift_upper"] - table["lift_lower"]
    )
    assert alone["joint_lower"] == alone["lift_lower"] == table.loc["dm", "lift_lower"]
    assert stretch["best"] == pytest.approx(2.241 / 1.96, rel=0.01)
    assert stretch["dm"] == pytest.approx(2.638 / 1.96, rel=0.01)


def test_a_baseline_is_not_scored_on_rows_that_trained_it(tmp_path):
    rows = shop_log(900)
    learn(rows[:600], test=None, out=tmp_path / "old")
    baseline = str(tmp_path / "old")
    assert learn(rows, test=None, baseline=baseline).evaluation().overall["rows"].item() == 300
    row = learn(rows[:600], "random", baseline=baseline).table.iloc[0]
    assert row["verdict"] == "this log cannot tell"
    assert "was trained on this log" in row["reason"]


def test_the_command_opens_with_the_verdict_in_plain_numbers(tmp_path, opebench):
    shop_log(900).assign(paid=lambda x: x["paid"] * 2e6).to_csv(log := tmp_path / "a.csv")
    command = ["learn", str(log), "--action", "offer", "--reward", "paid", "--propensity", "1/3"]
    command += ["--context", "age,town", "--learners", "dm,random", "--set", "test=0.4"]
    command += ["--by", "town", "--baseline", "tea", "--jobs", "1", "--out", str(tmp_path / "run")]
    text = " ".join(opebench(*command).out.split())
    assert text.startswith("Verdict: dm is better than always:tea. Its value is 1,")
    assert "dm, by segment" in text
    assert "%" in text.partition("a lift of")[2][:30]
    assert "e+0" not in text
    assert len(json.loads(opebench(*command, "--format", "json").out)["targets"]) == 6
    assert opebench(*command, "--baseline", "ski").code == 2  # the stored verdicts are against tea


def test_an_adaptive_log_is_scored_on_its_latest_rows():
    rows = shop_log(900)
    rows.loc[450:, "paid"] = 1 - rows["paid"][450:]
    assert learn(rows, test=None, adaptive=True).table["verdict"].item() == "worse"


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (ob.learn, {"continuous": True, "action": "x"}, "no learner for continuous"),
        (ob.run, {"continuous": True, "action": "x", "target_action": "age"}, "cannot simulate"),
        (ob.run, {"adaptive": True, "target": "uniform"}, "cannot simulate"),
        (ob.run, {"by": "town", "target": "uniform"}, "--by has no meaning"),
        (ob.run, {"time": "age", "target": "uniform"}, "--time has no meaning"),
        (ob.run, {"baseline": "tea", "target": "uniform", "intervals": "el"}, "Leave out"),
    ],
)
def test_what_has_no_meaning_is_refused(command, options, message):
    rows = shop_log(200).assign(x=np.linspace(10, 80, 200))
    with pytest.raises(ob.InputError, match=message):
        command(log=rows, **COLUMNS | options)


def test_run_ranks_estimators_of_each_rewards_lift():
    rows = shop_log(600).assign(spent=lambda x: 50 * x["paid"])
    rows["new"] = best_offer(rows["age"], rows["town"])
    asked = {"reward": "paid,spent", "target_action": "new", "baseline": "tea", "trials": 16}
    table = ob.run(log=rows, estimators="ips,snips", jobs=1, **COLUMNS | asked).table
    truth = table.groupby("reward")["truth"].first()
    assert truth["paid"] == pytest.approx(0.5, abs=0.15)
    assert truth["spent"] == pytest.approx(50 * truth["paid"], rel=0.05)
    assert (table["bias"].abs() < np.sqrt(table["variance"])).all()


def test_a_log_without_most_of_its_zeros_is_simulated_as_one():
    rng = np.random.default_rng(0)
    arm, x = rng.integers(2, size=20_000), rng.normal(size=20_000)
    click = 1.0 * (rng.random(20_000) < 0.01 + 0.02 * arm)
    rows = thinned(pd.DataFrame({"arm": arm, "x": x, "click": click}), "click", 20)
    given = {"propensity": np.full(len(rows), 0.5), "context": rows[["x"]], "weight": rows["w"]}
    audit = Audit.of(ob.Log(action=rows["arm"], reward=rows["click"], **given), "logged")
    simulated = Simulation.of(
        audit, audit.sample(Target(Deterministic(np.ones(len(rows), int), 2)))
    )
    samples = [simulated.draw(0, trial).sample for trial in range(20)]
    assert simulated.value == pytest.approx(0.03, abs=0.005)
    assert np.mean([x.reward.mean() for x in samples]) == pytest.approx(rows["click"].mean(), 0.1)
    values = [x.mean(x.ratio * x.reward) / x.mean(x.ratio) for x in samples]
    assert np.mean(values) == pytest.approx(simulated.value, rel=0.05)
