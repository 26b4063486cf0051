"""What a report writes, and what it leaves alone."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from report_cases import (
    CASES,
    CROWD,
    GRID,
    NASTY,
    cut_short,
    evaluation,
    made_up_run,
    user_log,
)

import opebench as ob
from opebench.report.display import document_of
from opebench.report.files import RECORD, replace_files
from opebench.report.formats import to_latex, to_markdown

STORED = Path(__file__).parent / "stored/format-1"
TABLES = {"report.html", "tables.md", "tables.tex", "results.csv"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("opebench.report.write.plots_of", lambda result: [])


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("run", {"mse", "mse-target", "bias-variance-target", "bias-variance", "error-cdf"}),
        ("learn", {"scores", "curves"}),
        ("evaluate", {"lifts", "values", "estimates", "weights"}),
    ],
)
def test_each_kind_of_run_is_reported(command, figures, opebench, tmp_path):
    folder = shutil.copytree(STORED / command, tmp_path / command)
    done = opebench("report", folder)
    assert (done.code, done.err) == (0, "")
    files = {Path(line).name: Path(line).read_bytes() for line in done.out.splitlines()}
    assert set(files) >= TABLES
    for form, start in [(".png", b"\x89PNG"), (".pdf", b"%PDF")]:
        assert {x.removesuffix(form) for x in files if files[x].startswith(start)} == figures
    assert files["report.html"].count(b"<img") == len(figures)
    assert (folder / "run.sqlite").read_bytes() == (STORED / command / "run.sqlite").read_bytes()
    table, written = ob.load(folder).table, pd.read_csv(folder / "results.csv")
    numbers = table.select_dtypes("number")
    pd.testing.assert_frame_equal(written[list(numbers)], numbers, check_dtype=False)


def test_a_second_report_is_the_same(tmp_path):
    assert ob.report(CASES["two"](tmp_path))[0] == tmp_path / "report.html"
    first = contents(tmp_path)
    ob.report(tmp_path)
    assert contents(tmp_path) == first


def test_stale_files_go_and_the_users_stay(tmp_path):
    (tmp_path / "mine.png").write_bytes(b"mine")
    replace_files(tmp_path, {"a.png": b"1", "b.png": b"1", "edited.png": b"1"})
    (tmp_path / "edited.png").write_bytes(b"edited")
    replace_files(tmp_path, {"a.png": b"2"})
    (tmp_path / RECORD).unlink()
    assert contents(tmp_path) == {"a.png": b"2", "mine.png": b"mine", "edited.png": b"edited"}


@pytest.mark.parametrize("how", ["there before", "edited", "linked", "record damaged"])
def test_a_users_file_in_the_way_stops_the_whole_report(how, tmp_path, opebench, no_figures):
    folder = CASES["two"](tmp_path / "run")
    if how != "there before":
        ob.report(folder)
    if how == "linked":
        (folder / "tables.md").rename(tmp_path / "mine.md")
        (folder / "tables.md").symlink_to(tmp_path / "mine.md")
    else:
        (folder / "tables.md").write_text("mine")
    if how == "record damaged":
        (folder / RECORD).write_text("[1")
    before = contents(folder)
    done = opebench("report", folder)
    assert (done.code, done.out) == (2, "")
    assert "tables.md" in done.err
    assert contents(folder) == before


def test_a_report_that_was_cut_short_does_not_block_the_next(tmp_path, monkeypatch):
    replace_files(tmp_path, {"a": b"1", "b": b"1"})
    replace = Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda x, to: 1 / 0 if to.name == "b" else replace(x, to))
        with pytest.raises(ZeroDivisionError):
            replace_files(tmp_path, {"a": b"2", "c": b"2", "b": b"2"})
    replace_files(tmp_path, {"a": b"3"})
    assert set(contents(tmp_path)) == {"a", RECORD}


@pytest.mark.parametrize("what", ["missing", "empty", "file", "damaged"])
def test_what_is_not_a_run_is_refused(what, tmp_path, opebench):
    for name in ("empty", "damaged"):
        (tmp_path / name).mkdir()
    for name in ("file", "damaged/run.sqlite"):
        (tmp_path / name).write_text("not a database, but long enough to be read as one" * 9)
    before = sorted(tmp_path.rglob("*"))
    done = opebench("report", tmp_path / what)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert what in done.err
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("case", "lost"),
    [
        ("two", "trial > 0"),
        ("two", "1"),
        ("halves", "cell LIKE '%400%' OR label = 'ce'"),
        ("halves", "1"),
        ("logged", "label = 'snips'"),
        ("logged", "kind = 'assessment'"),
    ],
)
def test_a_half_finished_run_is_reported_as_one(case, lost, tmp_path):
    folder = cut_short(CASES[case](tmp_path / "run"), lost)
    ob.report(folder)
    for name in ("report.html", "tables.md", "tables.tex"):
        assert "not finished" in (folder / name).read_text("utf-8")
    if list(folder.glob("*.png")):
        assert "not finished" in ob.load(folder).plot().get_suptitle()


def test_names_stay_text(tmp_path, no_figures):
    folder = made_up_run(tmp_path / "<b>&", [*CROWD[:5], "broken"])
    ob.report(folder)
    for page in [(folder / "report.html").read_text("utf-8"), ob.load(folder)._repr_html_()]:
        assert not re.search("<script|<b>", page)
        assert "&lt;script&gt;alert(1)" in page
    with (folder / "results.csv").open(encoding="utf-8") as file:
        assert [row["estimator"] for row in csv.DictReader(file)][:2] == [NASTY, "'=1+1"]


def test_no_row_of_a_log_is_written(tmp_path, no_figures):
    log = user_log(150)
    columns = {"action": "offer", "reward": "paid", "context": "x,town"}
    ob.evaluate(log, target_action=list(log["=1+1"]), **columns, out=tmp_path / "frame")
    for folder in (tmp_path / "frame", evaluation(tmp_path / "file", target_action=NASTY)):
        ob.report(folder)
        for content in contents(folder).values():
            assert b"secret" not in content
            assert f"{log['x'][0]:.8f}"[:-1].encode() not in content


def test_groups_of_users_get_a_table_with_each_columns_best_in_bold(tmp_path):
    result = ob.load(CASES["groups"](tmp_path))
    scores, groups, *notes = document_of(result).parts
    assert scores.header[1:3] == ["NDCG@10", "NDCG@5"]
    assert groups.header[1::2] == ["group 1", "group 2", "group 3", "group 4"]
    for table, columns in [(scores, range(1, 9)), (groups, range(1, 9, 2))]:
        for j in columns:
            means = {k: row[j][:6] for k, row in enumerate(table.rows) if "±" in row[j]}
            assert [means[k] for k in means if table.is_bold(k, j)] == [max(means.values())]
    assert "Training stopped by NDCG@10 on each user's held-out positives." in notes
    assert "configurations" not in " ".join(notes)


def test_versus_adds_the_paired_tests(tmp_path, opebench, no_figures):
    assert opebench("report", CASES["halves"](tmp_path / "a"), "--versus", "uips").code == 0
    assert set(pd.read_csv(tmp_path / "a/versus.csv")["rival"]) == {"ce"}
    assert opebench("report", tmp_path / "a", "--versus", "nobody").code == 2
    assert opebench("report", CASES["two"](tmp_path / "b"), "--versus", "uips").code == 2


def test_an_oracle_is_never_the_bold_one(tmp_path):
    result = ob.load(made_up_run(tmp_path, ["x:tune=oracle", "ips"], trials=200))
    assert result.table["mse"].idxmin() == 0
    assert re.findall(r"^\| \*\*(.*?)\*\*", to_markdown(document_of(result)), re.M) == ["ips"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_tables_compile_and_fit_the_page(packages, tmp_path):
    folders = [CASES[case](tmp_path / case) for case in ("groups", "estimated", "half")]
    folders.append(made_up_run(tmp_path / "tall", [f"m{k}" for k in range(70)], trials=1))
    folders.append(made_up_run(tmp_path / "many", CROWD[5:], GRID, trials=1))
    tables = "\n\n\\clearpage\n".join(to_latex(document_of(ob.load(x))) for x in folders)
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "t.tex").write_text(f"{start}\n{tables}\n\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout
    if "graphicx" in packages:
        assert not re.search(r"Overfull \\hbox.*\n *\[\] *\n", done.stdout)


def test_results_show_in_a_notebook_and_only_plots_load_matplotlib():
    code = """
import sys, opebench as ob, opebench.cli
log = ob.Log(action=[0, 1] * 9, reward=[0, 1] * 9, propensity=[0.5] * 18)
results = [ob.evaluate(log, "uniform", "snips"), ob.load("run"), ob.load("learn")]
assert all("<table" in result._repr_html_() for result in results)
assert "matplotlib" not in sys.modules
assert results[0].plot()._repr_png_().startswith(b"\\x89PNG")
import matplotlib.pyplot as plt
assert not plt.get_fignums()
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=STORED, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_table_in_the_terminal_loads_no_library_for_figures_or_templates():
    code = """
import sys, opebench as ob, opebench.cli
from opebench.report.formats import show
from opebench.report.tables.learn import learn_document
from opebench.report.tables.run import run_document
show(run_document(ob.load("run")), "table")
show(learn_document(ob.load("learn")), "table")
assert not {"matplotlib", "seaborn", "jinja2"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=STORED, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_manuals_example_runs(tmp_path, monkeypatch, no_figures):
    page = (Path(__file__).parent.parent / "docs/reports.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert list(tmp_path.glob("*.pdf"))
