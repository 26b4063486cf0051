"""Folders that a release wrote must open whole in every later one. Never regenerate these."""

import json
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
    loaded = ob.load(folder / command).table
    numbers = [name for name in printed.select_dtypes("number") if name in loaded]
    assert len(numbers) >= 2
    pd.testing.assert_frame_equal(loaded[numbers], printed[numbers], check_dtype=False)
    assert recipe(ob.load(folder / command).stored, "x").commands.startswith(f"opebench {command} ")


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_stored_policies_still_recommend(folder):
    people = pd.DataFrame({"age": [2.0, -2.0], "town": ["north", "south"]})
    policies = {path.name: ob.load_policy(path) for path in (folder / "learn/policies").iterdir()}
    assert policies.pop("popularity").probs(people).shape == (2, 2)
    assert [p.recommend(people).ravel().tolist() for p in policies.values()] == [["tea", "ski"]] * 2


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_stored_graph_policies_score_as_they_did(folder):
    users = pd.DataFrame({"user": ["0", "7", "a stranger"]})
    expected = json.loads((folder / "graph.json").read_text())
    assert {path.name for path in (folder / "graph").iterdir()} == set(expected)
    for name, scores in expected.items():
        found = ob.load_policy(folder / "graph" / name).scores(users)
        np.testing.assert_allclose(found, scores, atol=1e-3, err_msg=name)
