"""Folders that a release wrote must open whole in every later one. Never regenerate these."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opebench as ob
from opebench.report.reproduce import recipe

FORMATS = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize("command", ["run", "evaluate", "learn"])
@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_run_gives_the_rows_that_it_printed(folder, command):
    printed = pd.DataFrame(json.loads((folder / f"{command}.json").read_text())["rows"])
    printed = printed[printed.filter(["segment", "period"]).isna().all(axis=1)]
    loaded = ob.load(folder / command).table
    numbers = [name for name in printed.select_dtypes("number") if name in loaded]
    assert len(numbers) >= 2
    pd.testing.assert_frame_equal(loaded[numbers], printed[numbers], check_dtype=False)


@pytest.mark.parametrize("command", ["run", "evaluate", "learn"])
@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_run_is_reported_whole_and_left_as_it_was(folder, command, tmp_path):
    printed = json.loads((folder / f"{command}.json").read_text())
    ob.report(copy := shutil.copytree(folder / command, tmp_path / command))
    assert (copy / "run.sqlite").read_bytes() == (folder / command / "run.sqlite").read_bytes()
    tables = {"rows", "targets", "intervals", "selection", "periods", "sequence"}
    for name in tables & printed.keys():
        written = pd.read_csv(copy / f"{'results' if name == 'rows' else name}.csv")
        before = pd.DataFrame(printed[name]).drop(columns="warnings", errors="ignore")
        before = before.dropna(axis=1, how="all").fillna(np.nan)
        pd.testing.assert_frame_equal(written[before.columns], before, check_dtype=False)


@pytest.mark.parametrize("command", ["run", "evaluate", "learn"])
@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_runs_command_repeats_it(folder, command, tmp_path, monkeypatch, opebench):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    before = ob.load(command).stored
    line = recipe(before, "x").commands.replace("\\\n", "").splitlines()[0]
    assert opebench(*shlex.split(line)[1:], "--jobs", 1).code == 0
    assert ob.load("x-again").stored.outcomes.keys() == before.outcomes.keys()


def test_a_run_of_format_1_is_resumed_in_its_own_folder(tmp_path):
    copy = shutil.copytree(FORMATS[0] / "run", tmp_path / "run")
    before = ob.load(copy).table.query("estimator == 'ips'")
    settings = {"n": 200, "contexts": 500, "tau": 1, "target": ["uniform", "eps-greedy"]}
    with pytest.raises(ob.InputError, match="holds another run"):
        ob.run("ips", "synthetic", 2, seed=1, jobs=1, out=copy, **settings)
    assert (copy / "run.sqlite").read_bytes() == (FORMATS[0] / "run/run.sqlite").read_bytes()
    ob.run("ips", "synthetic", 2, jobs=1, out=copy, **settings)
    assert ob.load(copy).table["mse"].tolist() == pytest.approx(before["mse"].tolist(), rel=1e-4)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_stored_policies_still_recommend(folder):
    people = pd.DataFrame({"age": [2.0, -2.0], "town": ["north", "south"]})
    policies = {path.name: ob.load_policy(path) for path in (folder / "learn/policies").iterdir()}
    assert policies.pop("popularity").probs(people).shape == (2, 2)
    assert len(policies) >= 2
    for name, policy in policies.items():
        assert policy.recommend(people).ravel().tolist() == ["tea", "ski"], name


@pytest.mark.parametrize("folder", FORMATS[1:], ids=lambda folder: folder.name)
def test_stored_policies_for_candidates_lists_and_revenue_score_as_they_did(folder):
    expected = json.loads((folder / "kinds.json").read_text())
    assert {path.name for path in (folder / "kinds").iterdir()} == set(expected["scores"])
    for name, scores in expected["scores"].items():
        found = ob.load_policy(folder / "kinds" / name).scores(pd.DataFrame(expected["rows"]))
        np.testing.assert_allclose(found, scores, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_stored_graph_policies_score_as_they_did(folder):
    users = pd.DataFrame({"user": ["0", "7", "a stranger"]})
    expected = json.loads((folder / "graph.json").read_text())
    assert {path.name for path in (folder / "graph").iterdir()} == set(expected)
    for name, scores in expected.items():
        found = ob.load_policy(folder / "graph" / name).scores(users)
        np.testing.assert_allclose(found, scores, atol=1e-3, err_msg=name)


def test_a_noise_of_0_in_format_1_is_repeated_as_rewards_of_0_or_1(tmp_path):
    copy = shutil.copytree(FORMATS[0] / "run", tmp_path / "run")
    with closing(sqlite3.connect(copy / "run.sqlite")) as db, db:
        noise = "json_set(value, '$[0].arguments.settings.noise', json_array('0', '0.5'))"
        db.execute(f"UPDATE meta SET value = {noise} WHERE key = 'calls'")
    assert "--set noise=None,0.5" in recipe(ob.load(copy).stored, "x").commands
