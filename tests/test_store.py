import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import opebench as ob
from opebench.experiments.fingerprint import fingerprint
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
    assert calls("ips,counted", 2, f"# a comment\n{source}\nunrelated = 1") == 0
    assert calls("counted", 5, COUNTING.format(2)) == 5
    loaded = ob.load(out).table
    assert loaded[["estimator", "trials"]].to_numpy().tolist() == [["counted", 5], ["ips", 2]]


@pytest.mark.parametrize(
    "change",
    [
        ("return LIMIT", "return -LIMIT"),
        ("LIMIT = [1]", "LIMIT = [2]"),
        ("k=1", "k=2"),
        ("return 3", "return 4"),
        ("np.zeros(2)", "np.ones(2)"),
        ("_hidden = 5", "_hidden = 6"),
        ("return 7", "return 8"),
        ("DEFAULT = limit", "DEFAULT = rule"),
    ],
)
def test_a_fingerprint_sees_what_the_code_refers_to(change):
    source = """
import numpy as np
from functools import cached_property
LIMIT = [1]
TABLE = np.zeros(2)
class Helper:
    _hidden = 5
    def get(self): return 3
    @cached_property
    def kept(self): return 7
get = Helper().get
def limit(): return LIMIT
def rule(sample, k=1): return [limit() for _ in TABLE], get(), DEFAULT
DEFAULT = limit
"""

    def of(text):
        exec(text, space := {"__name__": "__main__"})
        return fingerprint(space["rule"])

    assert of(source) == of("\n\n" + source)
    assert of(source) != of(source.replace(*change))


def test_a_fingerprint_sees_a_module_that_a_function_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    exec("def rule(sample):\n    import late_helper", space := {"__name__": "__main__"})
    found = set()
    for text in ("CAP = 1", "CAP = 2"):
        (tmp_path / "late_helper.py").write_text(text)
        found.add(fingerprint(space["rule"]))
    assert len(found) == 2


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
    [arguments] = (call["arguments"] for call in meta["calls"])
    assert (arguments["estimators"], arguments["out"]) == ("ips", str(tmp_path))
    assert meta["versions"]["pandas"] == pd.__version__


def test_a_half_finished_run_opens(tmp_path):
    ob.run("ips,snips", trials=3, out=tmp_path, **SMALL | {"tau": [1, 2]})
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        db.execute("DELETE FROM results WHERE trial = 2 OR cell LIKE '%tau%'")
    result = ob.load(tmp_path)
    assert not result.finished
    assert result.table["trials"].tolist() == [2, 2, 0, 0]
    assert result.leaderboard.empty
