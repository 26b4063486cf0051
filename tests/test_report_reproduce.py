"""The command at the end of the page, pasted into a shell in another folder, repeats the run."""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report_cases import NASTY, user_log
from sklearn.linear_model import LogisticRegression

import opebench as ob
from opebench.report.reproduce import recipe

SMALL = {"scenario": "synthetic", "n": 100, "contexts": 100, "jobs": 1}
COLUMNS = {"action": "offer", "reward": "paid", "context": ["x", "town"]}
PLUGIN = """
import opebench as ob

@ob.estimator("mine")
def mine(sample):
    return float(sample.reward.mean()) * {}
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, scratch_registry):
    """Runs are made here, with relative paths and a name that needs quoting."""
    (folder := tmp_path / "it's $HOME").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr("opebench.report.write.plots_of", lambda result: [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    user_log().to_csv("my log.csv", index=False)
    return folder


def commands(folder):
    page = ob.report(folder)[0].read_text("utf-8")
    found = re.search(r"<pre><code>(.*)</code></pre>\s*</body>", page, re.DOTALL)
    return found and html.unescape(found[1])


def assert_repeats(folder, elsewhere=None, report=False):
    script, last = commands(folder).rsplit("\n", 1)
    assert last == f"opebench report {folder}-again"
    elsewhere = elsewhere or Path.cwd().parent
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-e"],
        input=f"{script}\n{last * report}\n",
        cwd=elsewhere,
        env=os.environ | {"PATH": path, "LOKY_MAX_CPU_COUNT": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    first, again = ob.load(folder), ob.load(elsewhere / f"{folder}-again")
    assert again.stored.outcomes.keys() == first.stored.outcomes.keys()
    names = [x for x in ("target", "estimator", "learner") if x in first.table]
    tables = (x.table.sort_values(names, kind="stable", ignore_index=True) for x in (first, again))
    pd.testing.assert_frame_equal(*tables, check_like=True)
    return script


def test_a_run_from_python_that_several_calls_added_to(home):
    (home / "mine.py").write_text(PLUGIN.format(1))
    common = {**SMALL, "tau": np.array([0.5, 1 / 3]), "seed": 7, "out": "runs"}
    ob.run({"ips"}, trials=1, **common)
    ob.run("ips,mine", trials=3, intervals="normal", plugins=["mine.py"], **common)
    ob.run(["mine", "cap:cap=2"], trials=2, **common)
    assert assert_repeats("runs", report=True).count("opebench run") == 2
    assert (home.parent / "runs-again/report.html").exists()


def test_a_config_with_cells_and_a_plugin(home, opebench):
    (home / "mine.py").write_text(PLUGIN.format(2))
    (home / "suite.toml").write_text(
        'estimators = ["ips", "mine"]\nplugin = "mine.py"\ntrials = 2\nscenario = "synthetic"\n'
        "[set]\ntau = 1\nn = 100\n"
        "[[cells]]\ncontexts = 100\nn = [50, 80]\n"
        '[[cells]]\nscenario = "digits"\ntau = 0.5\n'
    )
    assert opebench("run", "--config", "suite.toml", "--jobs", 1, "--out", "runs").code == 0
    (home / "suite.toml").unlink()
    assert_repeats("runs")


def test_an_evaluation_that_was_added_to():
    options = {**COLUMNS, "target_action": [NASTY], "propensity": "p", "out": "runs"}
    options |= {"reward_range": (-1, 2), "level": 0.9, "reward_model": LogisticRegression}
    ob.evaluate("my log.csv", "uniform", "ips,dr", **options)
    ob.evaluate("my log.csv", "uniform", "snips", **options)
    assert_repeats("runs")


def test_a_column_with_a_comma_in_its_name():
    user_log().rename(columns={"x": "x, scaled"}).to_csv("my log.csv", index=False)
    options = {**COLUMNS, "context": ["x, scaled"], "propensity": "p", "propensities": "estimated"}
    ob.evaluate("my log.csv", "uniform", "snips,ips", **options, out="runs")
    assert_repeats("runs")


def test_a_sweep_that_leaves_a_setting_unset():
    ob.run("ips", trials=1, tau=1, clusters=[None, 3], out="runs", **SMALL)
    assert_repeats("runs")


def test_learning_from_a_log():
    ob.learn("random,popularity", log="my log.csv", **COLUMNS, test=0.4, jobs=1, out="runs")
    assert_repeats("runs")


def uniform(contexts):
    return np.full((len(contexts), 2), 0.5)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"log": user_log()}, "log (DataFrame)"),
        ({"target": None, "target_prob": [0.5] * 400}, "target_prob (list)"),
        ({"reward_model": LogisticRegression(alpha=0.5)}, "reward_model (LogisticRegression)"),
        ({"log": ob.Log(action=[0, 1], reward=[0, 1]), "target": uniform}, "target (function)"),
    ],
)
def test_objects_from_python_are_named_and_no_command_is_shown(given, named):
    columns = {} if isinstance(given.get("log"), ob.Log) else COLUMNS
    options = {"log": "my log.csv", "target": "uniform", **columns, **given}
    ob.evaluate(**options, estimators="snips", out="runs")
    assert commands("runs") is None
    assert named in Path("runs/report.html").read_text("utf-8")


def test_a_method_from_a_notebook_is_pointed_out():
    exec(PLUGIN.format(1), {"__name__": "__main__"})
    for name, estimators in [("used", "ips,mine"), ("unused", "ips")]:
        ob.run(estimators, trials=1, tau=1, out=name, **SMALL)
        notes = " ".join(recipe(ob.load(name).stored, name).notes)
        assert ("registered mine" in notes) == (name == "used")
