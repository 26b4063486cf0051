import csv
import importlib
import io
import json
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import cli, rows_of

import opebench as ob
from opebench.core.method import split_request
from opebench.experiments import scores

SMALL = {"scenario": "synthetic", "n": 300, "contexts": 1000, "tau": 1, "jobs": 1}
QUICK = "run --scenario synthetic --set n=300 --set contexts=1000 --trials 3 --jobs 1".split()  # noqa: SIM905

PLUGIN = """
import numpy as np
import opebench as ob

@ob.weight_rule("Soft_Cap", grid={"cap": [1, 10, 100]})
def soft_cap(sample, cap=10.0):
    print("noise on standard output")
    return cap * np.tanh(sample.ratio / cap)

@ob.estimator("raises")
def raises(sample):
    raise KeyError("no luck")

@ob.estimator("gives-nan")
def gives_nan(sample):
    return float("nan")
"""


@pytest.fixture
def plugin(tmp_path, scratch_registry):
    (path := tmp_path / "estimators.py").write_text(PLUGIN)
    return path


def test_the_table_adds_up():
    result = ob.run(["IPS", "snips"], trials=8, **SMALL)
    table, estimates = result.table, result.estimates
    squared = ((estimates["value"] - estimates["truth"]) ** 2).groupby(estimates["estimator"])
    assert table["estimator"].tolist() == ["ips", "snips"]
    assert table["mse"].tolist() == pytest.approx(squared.mean().tolist())
    assert table["mse_se"].tolist() == pytest.approx(squared.sem().tolist())
    assert table["mse"].tolist() == pytest.approx((table["bias"] ** 2 + table["variance"]).tolist())
    assert table["best"].tolist() == (table["mse"] == table["mse"].min()).tolist()
    assert table["gap"].tolist() == pytest.approx((table["mse"] - table["mse"].min()).tolist())
    assert table["propensity_source"].tolist() == ["logged", "estimated"]


def test_numbers_depend_on_the_seed_alone():
    names = ["uips-shuffled", "auto", "dros:tune=ocv", "power-mean"]
    together = ob.run(names, trials=3, **SMALL | {"jobs": 2, "tau": [2, 1]}).table
    for name in names:
        alone = ob.run(name, trials=3, **SMALL).table["mse"].item()
        assert together.query("estimator == @name and tau == 1")["mse"].item() == alone
    assert ob.run(names[-1], trials=3, seed=1, **SMALL).table["mse"].item() != alone


def test_pins_hold_whatever_the_setting():
    table = ob.run(
        "ips,bips,sn-bips,snips", trials=2, propensities=["logged", "estimated"], **SMALL
    ).table
    changed = table.groupby("estimator", sort=False)["mse"].nunique()
    assert changed.tolist() == [1, 1, 1, 2]


def test_each_way_of_fitting_the_logging_model_is_stated(opebench):
    done = opebench(
        *QUICK,
        "--estimators",
        "uips",
        "--set",
        "logging_fit=same,cross,separate",
        "--set",
        "uncertainty=shared",
    )
    assert done.code == 0
    assert "fitted on the rows it scores or across folds or on a separate log" in done.out


def test_the_oracle_is_labelled_and_does_not_compete():
    fixed = [f"uips:lam={lam}:gamma=1" for lam in np.logspace(0, 9, 10)]
    table = ob.run(["uips:gamma=1:tune=oracle", *fixed], trials=4, **SMALL).table
    assert table["mse"][0] == pytest.approx(table["mse"][1:].min())
    assert (table["tuning"][0], table["best"][0]) == ("oracle", False)


def test_formats_agree(opebench):
    arguments = [*QUICK, "--estimators", "uips,bips", "--format"]
    rows = json.loads(opebench(*arguments, "json").out)["rows"]
    fields = {
        "scenario",
        "tau",
        "estimator",
        "mse",
        "mse_se",
        "bias",
        "variance",
        "trials",
        "truth",
    }
    assert fields <= set(rows[0])
    assert [(row["tau"], row["estimator"]) for row in rows][:3] == [
        (0.5, "uips"),
        (0.5, "bips"),
        (1, "uips"),
    ]
    listed = list(csv.DictReader(io.StringIO(opebench(*arguments, "csv").out)))
    assert [float(row["mse"]) for row in listed] == [row["mse"] for row in rows]
    for form in ("table", "markdown", "latex"):
        text = opebench(*arguments, form).out
        assert all(f"{row['mse']:.2e}" in text for row in rows)
        assert f"{rows[0]['truth']:.4g}" in text
        assert "estimated for uips, bips" in text


def test_a_config_equals_its_options_and_yields_to_them(opebench, tmp_path):
    config = tmp_path / "run.toml"
    text = 'scenario = "synthetic"\nEstimators = ["ips"]\ntrials = 3\njobs = 1\n'
    text += "[set]\nn = 300\ncontexts = 1e3\n"
    config.write_text(text, "utf-8-sig", newline="\r\n")
    assert opebench("run", "--config", config).out == opebench(*QUICK, "--estimators", "ips").out
    changed = opebench(
        "run", "--config", config, "--set", "n=50", "--trials", "2", "--format", "json"
    )
    assert {(row["n"], row["trials"]) for row in json.loads(changed.out)["rows"]} == {(50, 2)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trials = ", "is not TOML"),
        ("trails = 3", "Did you mean trials"),
        ("tau = 1", "under [set]"),
        ("set = 3", "write set as [set]"),
        ("trials = 2.5", "whole number"),
        ("trials = true", "whole number"),
        ("estimators = 3", "unknown estimator '3'"),
        ("intervals = 3", "unknown interval"),
        ("format = 'xml'", "format must be one of table, json"),
        ("out = ['a', 'b']", "one value"),
        ("[set]\ntau = []", "tau has no values"),
    ],
)
def test_a_bad_config(opebench, tmp_path, text, message):
    (config := tmp_path / "run.toml").write_text(text)
    done = opebench("run", "--config", config)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--estimators upis", "Did you mean uips"),
        ("--estimators uips:lamda=3", "Did you mean lam"),
        ("--estimators uips:lam=-1", "lam must be greater than 0"),
        ("--estimators uips:lam", "KEY=VALUE"),
        ("--estimators ips:tune=slope", "no parameter left to tune"),
        ("--estimators ips,IPS", "asked for twice"),
        ("--estimators mips", "mips cannot run on digits: it needs action embeddings"),
        ("--scenario digit", "Did you mean digits"),
        ("--scenario multilabel", "needs --set path="),
        ("--set tua=1", "Did you mean tau"),
        ("--set tau=0", "tau must be greater than 0"),
        ("--set tau", "KEY=VALUE"),
        ("--set n=many", "n must be a whole number"),
        ("--set target=unifrom", "uniform"),
        ("--set propensities=true", "one of estimated, logged"),
        ("--set reward_model=sklearn.Nothing", "cannot import the reward model"),
        ("--set reward_model=sklearn.svm.LinearSVC", "without predict_proba"),
        ("--set n=1e11", "GB of memory"),
        ("--trials 2 --trials 3", "--trials takes one value, but is given as 2 and as 3"),
        ("--trails 2", "Did you mean --trials"),
        ("--trials", "expected one argument"),
        ("a.csv b.csv", "one argument too many"),
        ("--scenario coat", "opebench learn --scenario coat"),
        ("--trials 0", "trials must be greater than or equal to 1"),
        ("--jobs 0", "jobs must be greater than or equal to 1"),
        ("--backend spark", "one of joblib, dask"),
        ("--plugin absent.py", "does not exist"),
        ("--config absent.toml", "cannot read the config"),
    ],
)
def test_bad_input_exits_with_2(opebench, arguments, message):
    done = opebench("run", *arguments.split())
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert done.err.count("\n") == 1


WORD = st.text("abcxyz019-_.", min_size=1, max_size=6)


@given(WORD, st.dictionaries(WORD, WORD, max_size=3))
def test_requests_round_trip(name, params):
    text = " : ".join([name, *(f"{key} = {value}" for key, value in params.items())])
    assert split_request(text.upper()) == (name, params)


def test_a_plugin_runs_in_workers_from_a_folder_with_its_own_estimators_py(plugin):
    arguments = [
        *QUICK[:-2],
        "--plugin",
        "estimators.py",
        "--estimators",
        "sn-soft_cap,dr-soft_cap:cap=2",
    ]
    parallel, serial = (rows_of(*arguments, "--jobs", jobs, cwd=plugin.parent) for jobs in (2, 1))
    assert parallel == serial
    assert parallel[0]["chosen"].startswith("cap=")


def test_a_failure_costs_only_its_own_row(opebench, plugin):
    done = opebench(
        *QUICK, "--plugin", plugin, "--estimators", "raises,ips,gives-nan", "--format", "json"
    )
    raises, ips, nan = json.loads(done.out)["rows"][:3]
    assert done.code == 1
    assert ips["mse"] > 0
    assert (raises["mse"], nan["mse"]) == (None, None)
    assert "no luck" in raises["error"]
    assert "returned nan" in done.err


def test_list_shows_formulas_and_plugins(opebench, plugin):
    assert "soft_cap (weight rule)" in " ".join(opebench("list", "--plugin", plugin).out.split())
    done = opebench("list", "--plugin", plugin, "--format", "markdown")
    for text in (
        "soft_cap",
        "ω = λρ / (λ + ρ²)",
        "Su et al. 2020",
        "lam (tuned)",
        "embedding",
        "wiki10",
    ):
        assert text in " ".join(done.out.split())


def test_an_entry_point_is_found(tmp_path):
    (tmp_path / "extra.py").write_text(PLUGIN)
    (info := tmp_path / "extra-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[opebench.plugins]\nextra = extra\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert rows_of(*QUICK[:-1], 2, "--estimators", "soft_cap", env=environment)[0]["mse"] > 0


def test_a_notebook_cell_replaces_its_own_and_no_other(scratch_registry):
    cell = "import opebench as ob\n@ob.estimator('{}')\ndef mine(sample): return {}"
    for answer in (1.0, 2.0):
        exec(cell.format("mine", answer), {"__name__": "__main__"})
        assert (
            ob.run("mine", trials=2, **SMALL | {"jobs": 2}).estimates["value"].tolist()
            == [answer] * 2
        )
    for name, module in [("mine", "other"), ("UIPS", "__main__"), ("sn-ips", "__main__")]:
        with pytest.raises(ob.InputError, match="already registered by"):
            exec(cell.format(name, 0), {"__name__": module})


def test_workers_see_a_module_as_it_stands(tmp_path, monkeypatch, scratch_registry):
    source = "import opebench as ob\nX = 1.0\n@ob.estimator('mine')\ndef mine(sample): return X"
    (tmp_path / "my_rules.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(importlib.import_module("my_rules"), "X", 2.0)
    assert set(ob.run("mine", trials=2, **SMALL | {"jobs": 2}).estimates["value"]) == {2}


def test_a_name_twice_in_one_file_is_refused(plugin):
    plugin.write_text(PLUGIN.replace("gives-nan", "raises"))
    with pytest.raises(ob.InputError, match="'raises' is defined twice"):
        ob.run("ips", plugins=plugin)


def test_parameters_that_are_not_floats(scratch_registry):
    @ob.weight_rule("bent", grid={"bend": [np.tanh, np.log1p]})
    def bent(sample, bend, k=3):
        return np.roll(bend(sample.ratio), len(range(k)))

    @ob.estimator("never", grid={"k": [1, 2]})
    def never(sample, k):
        return np.nan

    result = ob.run("bent:k=5,never:tune=oracle", trials=1, **SMALL)
    assert result.table["chosen"][0] in ("bend=tanh", "bend=log1p")
    assert list(result.failures) == ["never:tune=oracle"]


def test_help_imports_nothing_heavy():
    done = cli("run", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--estimators" in done.stdout
    assert "argparse" in imported
    assert not imported & {"numpy", "pandas", "rich", "torch"}


def test_leaderboard_by_hand():
    cells = [
        pd.DataFrame({"a": [1, 1, 1, 1], "b": [2, 2, 2, 2]}),
        pd.DataFrame({"a": [3.0] * 4, "b": [3, 3, 3, 3]}),
    ]
    board = scores.leaderboard([cell / 100 for cell in cells], [1, 1]).set_index("estimator")
    assert board.loc["b", ["relative_mse", "worst", "cvar"]].tolist() == pytest.approx([2, 4, 2])
    assert board.loc["a", ["relative_mse", "within_1", "within_5"]].tolist() == [1, 0.5, 1]
    assert board.loc["b", "versus_leader_se"] == pytest.approx(0)


def test_selection_by_hand():
    truths = np.array([0.1, 0.5, 0.9])
    estimates = [pd.DataFrame({"right": [t, t], "wrong": [-t, -t], "flat": [0, 0]}) for t in truths]
    found = {row["estimator"]: row for row in scores.selection(estimates, truths)}
    assert [row["rank_correlation"] for row in found.values()] == pytest.approx([1, -1, 0])
    assert [row["regret"] for row in found.values()] == pytest.approx([0, 0.8, 0.4])


def test_several_targets_and_intervals_get_their_tables(opebench):
    done = opebench(
        *QUICK,
        "--estimators",
        "snips,dm",
        "--set",
        "target=uniform,eps-greedy",
        "--set",
        "propensities=logged",
        "--intervals",
        "el,bootstrap,normal",
        "--format",
        "json",
    )
    found = json.loads(done.out)
    assert [row["regret"] for row in found["selection"] if row["tau"] == 2] == [0, 0]
    assert {row["estimator"] for row in found["leaderboard"]} == {"snips", "dm"}
    assert len(found["intervals"]) == 18
    assert all(row["coverage"] > 0.6 for row in found["intervals"] if row["interval"] == "el")
