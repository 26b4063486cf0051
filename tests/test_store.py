import runpy
import sqlite3
import sys
from contextlib import closing

import pandas as pd
import pytest

import opebench as ob
from opebench.core.errors import StoreWarning
from opebench.experiments.fingerprint import code_version
from opebench.experiments.store import FILE

SMALL = {"scenario": "synthetic", "n": 200, "contexts": 500, "tau": 1, "jobs": 1}

COUNTING = """
import opebench as ob

def scale():
    return {}

@ob.estimator("counted")
def counted(sample):
    with open(__file__ + ".calls", "a") as calls:
        calls.write(".")
    return scale() * float(sample.reward.mean())
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_what_is_missing_is_computed(tmp_path, scratch_registry):
    plugin, out = tmp_path / "mine.py", tmp_path / "run"

    def calls(estimators, trials, source):
        plugin.write_text(source)
        (counter := tmp_path / "mine.py.calls").write_text("")
        table = ob.run(estimators, trials=trials, out=out, plugins=[plugin], **SMALL).table
        count = len(counter.read_text())
        fresh = ob.run(estimators, trials=trials, plugins=[plugin], **SMALL).table
        pd.testing.assert_frame_equal(table, fresh, check_exact=True)
        return count

    source = COUNTING.format(1)
    assert calls("counted", 3, source) == 3
    assert calls("counted", 3, source) == 0
    assert calls("counted", 5, source) == 2
    assert calls("ips,counted", 2, source) == 0
    assert calls("counted", 5, COUNTING.format(2)) == 5
    loaded = ob.load(out).table
    assert loaded[["estimator", "trials"]].to_numpy().tolist() == [["counted", 5], ["ips", 2]]


SCRIPT = """
import os
from functools import partial
lazy import late_helper
LIMIT = [os.environ["LIMIT"]]
def make(cap):
    def rule(sample, k=1):
        from late_package import inner
        return LIMIT, cap, late_helper.CAP, inner.CAP
    return rule
rule = partial(make(os.environ["CLOSED"]), k=os.environ["BOUND"])
"""


@pytest.mark.parametrize(
    "change", ["LIMIT", "CLOSED", "BOUND", "script.py", "late_helper.py", "late_package/inner.py"]
)
def test_a_version_follows_source_files_and_the_values_that_a_script_was_given(
    tmp_path, monkeypatch, change
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "late_package").mkdir()
    for name in ("late_helper.py", "late_package/__init__.py", "late_package/inner.py"):
        (tmp_path / name).write_text("CAP = 1")
    (tmp_path / "script.py").write_text(SCRIPT)
    for name in ("LIMIT", "CLOSED", "BOUND"):
        monkeypatch.setenv(name, "1")

    def version_in_a_new_process():
        found = code_version({"rule": runpy.run_path(str(tmp_path / "script.py"))["rule"]})
        for name in ("late_helper", "late_package", "late_package.inner"):
            del sys.modules[name]
        return found

    before = version_in_a_new_process()
    assert version_in_a_new_process() == before
    if change.endswith(".py"):
        (tmp_path / change).write_text((tmp_path / change).read_text() + "\ndef more(): pass")
    else:
        monkeypatch.setenv(change, "2")
    assert version_in_a_new_process() != before


def test_a_method_without_a_source_file_is_always_recomputed(tmp_path, scratch_registry):
    source = "import opebench as ob\n@ob.estimator('mine')\ndef mine(sample): return calls.pop()"
    exec(source, {"__name__": "__main__", "calls": [2.0, 1.0]})
    values = [ob.run("mine", trials=1, out=tmp_path, **SMALL).estimates["value"][0] for _ in "ab"]
    assert values == [1, 2]


@pytest.mark.parametrize(
    "damage",
    ["'{not json'", "'[]'", "NULL", "x'ff00'", "replace(outcome, '\"value\": 0', '\"value\": 7')"],
)
def test_a_damaged_row_is_named_and_recomputed(tmp_path, damage):
    whole = ob.run("ips,snips", trials=2, out=tmp_path, **SMALL).table
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        db.execute(f"UPDATE results SET outcome = {damage} WHERE label = 'snips' AND trial = 1")
    named = "snips's result in trial 1 of synthetic .* is damaged"
    with pytest.warns(StoreWarning, match=named):
        assert not ob.load(tmp_path).finished
    with pytest.warns(StoreWarning, match=named):
        ob.run("ips,snips", trials=2, out=tmp_path, **SMALL)
    pd.testing.assert_frame_equal(ob.load(tmp_path).table, whole)


def test_a_damaged_description_is_named_and_repaired(tmp_path):
    ob.run("ips", trials=1, out=tmp_path, **SMALL)
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        db.execute("UPDATE meta SET value = '{' WHERE key IN ('cells', 'calls')")
    with pytest.raises(ob.InputError, match=r"the entry 'cells' of .* is damaged"):
        ob.load(tmp_path)
    ob.run("ips", trials=1, out=tmp_path, **SMALL)
    assert ob.load(tmp_path).finished


@pytest.mark.parametrize("name", ["policy.json", "weights.safetensors"])
def test_a_damaged_policy_is_named_and_trained_again(tmp_path, opebench, name):
    arguments = ["learn", "--learners", "popularity", "--trials", 1, "--out", tmp_path]
    assert opebench(*arguments).err == ""
    whole = (file := tmp_path / "policies/popularity" / name).read_bytes()
    file.write_bytes(whole[:-9])
    assert opebench(*arguments).err.startswith(f"warning: {file} is missing or damaged")
    assert file.read_bytes() == whole


def test_a_change_to_opebench_itself_is_recomputed(tmp_path, monkeypatch):
    ob.run("ips,snips", trials=1, out=tmp_path, **SMALL)
    monkeypatch.setattr("opebench.experiments.store.own_digest", lambda: "another version")
    assert len(ob.load(tmp_path).table) == 2
    ob.run("ips", trials=1, out=tmp_path, **SMALL)
    assert ob.load(tmp_path).table["estimator"].tolist() == ["ips"]


def test_jobs_and_the_order_of_a_sweep_are_not_the_runs_identity(tmp_path):
    first = ob.run("ips", trials=2, out=tmp_path, **SMALL | {"tau": [1, 2]})
    second = ob.run(
        "ips", trials=2, out=tmp_path, **SMALL | {"tau": ["2.0", 1], "jobs": 2, "actions": 10}
    )
    assert first.table["mse"].tolist() == second.table["mse"].tolist()[::-1]


@pytest.mark.parametrize(("change", "message"), [({"seed": 1}, "seed 0"), ({"n": 300}, "n=200")])
def test_another_run_is_refused_and_left_alone(tmp_path, change, message):
    ob.run("ips", trials=1, out=tmp_path, **SMALL)
    before = contents(tmp_path)
    with pytest.raises(ob.InputError, match=f"holds another run: .*{message}"):
        ob.run("ips", trials=1, out=tmp_path, **SMALL | change)
    assert contents(tmp_path) == before


def test_changed_data_is_another_run(tmp_path):
    rows = [f"{k % 3} 1:{k % 3} 2:{k}\n" for k in range(30)]
    (path := tmp_path / "own.txt").write_text("".join(rows))
    ob.run("ips", "multilabel", 1, path=path, out=tmp_path / "run", jobs=1)
    path.write_text("".join(rows[1:]))
    with pytest.raises(ob.InputError, match="other data"):
        ob.run("ips", "multilabel", 1, path=path, out=tmp_path / "run", jobs=1)


def newer(folder):
    ob.run("ips", trials=1, out=folder, **SMALL)
    with closing(sqlite3.connect(folder / FILE)) as db:
        db.execute("PRAGMA user_version = 99")


def foreign_database(folder):
    with closing(sqlite3.connect(folder / FILE)) as db:
        db.execute("CREATE TABLE mine (x)")


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (newer, "format 99"),
        (foreign_database, "did not write"),
        (lambda folder: (folder / "notes.txt").write_text("mine"), "did not write"),
        (lambda folder: (folder / FILE).write_text("not a database" * 50), "damaged"),
    ],
)
def test_a_folder_that_is_not_ours_is_refused_and_left_alone(tmp_path, prepare, message):
    prepare(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ob.InputError, match=message):
        ob.run("ips", trials=1, out=tmp_path, **SMALL)
    with pytest.raises(ob.InputError):
        ob.load(tmp_path)
    assert contents(tmp_path) == before


def test_the_empty_file_of_a_crash_is_a_new_run(tmp_path):
    (tmp_path / FILE).touch()
    assert ob.run("ips", trials=1, out=tmp_path, **SMALL).finished


def test_the_call_and_the_versions_are_kept(tmp_path):
    ob.run("ips", trials=1, out=tmp_path, **SMALL)
    meta = ob.load(tmp_path).stored.meta
    [options] = (call["options"] for call in meta["calls"])
    assert (options["estimators"], options["settings"]["n"]) == (["ips"], 200)
    assert meta["versions"]["pandas"] == pd.__version__


def test_a_half_finished_run_opens(tmp_path):
    ob.run("ips,snips", trials=3, out=tmp_path, **SMALL | {"tau": [1, 2]})
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        db.execute("DELETE FROM results WHERE trial = 2 OR cell LIKE '%tau%'")
    result = ob.load(tmp_path)
    assert not result.finished
    assert result.table["trials"].tolist() == [2, 2, 0, 0]
    assert result.leaderboard.empty
