"""Users' names stay text in every format."""

import csv
import io
import json
import shutil
import subprocess

import pytest

from opebench.report.document import Document, Table
from opebench.report.formats import show, to_csv, to_json, to_latex, to_markdown

NAME = r"=[bold]a_b|<i>&50%$#{\}~^*"
DOCUMENT = Document(
    [Table(NAME, ["name", "score"], [[NAME, "1 ± 2"], ["[x]\nnext\x1b[2J", "3"]], best=[0]), NAME],
    [{"name": NAME, "score": -1.5, "missing": float("nan")}],
)


def test_terminal(capsys):
    show(DOCUMENT, "table")
    out = capsys.readouterr().out
    assert out.count(NAME) == 3
    assert "\x1b" not in out


def test_a_narrow_terminal_cuts_nothing(capsys, monkeypatch):
    monkeypatch.setattr("opebench.report.formats.terminal.PIPED_WIDTH", 10)
    show(DOCUMENT, "table")
    out = capsys.readouterr().out
    assert out.count(NAME) == 3
    assert "1 ± 2" in out


def test_json_is_strict():
    [row] = json.loads(to_json(DOCUMENT), parse_constant=pytest.fail)["rows"]
    assert row == {"name": NAME, "score": -1.5, "missing": None}


def test_csv_runs_no_formula():
    [row] = csv.DictReader(io.StringIO(to_csv(DOCUMENT)))
    assert row == {"name": f"'{NAME}", "score": "-1.5", "missing": ""}


def test_csv_keeps_integers_and_full_precision_beside_missing_values():
    rows = [{"n": 2**60 + 1, "x": 0.1 + 0.2}, {"x": float("inf"), "name": "a,b"}]
    assert to_csv(Document([], rows)) == f'n,x,name\n{2**60 + 1},0.30000000000000004,\n,,"a,b"'


def test_markdown_renders_as_the_text():
    from markdown_it import MarkdownIt

    html = MarkdownIt().enable("table").render(to_markdown(DOCUMENT))
    text = NAME.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert html.count(text) == 3
    assert html.count("<td") == 4
    assert f"<strong>{text}</strong>" in html


@pytest.mark.parametrize("start", ["# a", "- a", "+ a", "1. a", "2) a", "    a", "> a"])
def test_a_name_starts_no_heading_or_list_in_markdown(start):
    from markdown_it import MarkdownIt

    html = MarkdownIt().render(to_markdown(Document([start], [])))
    assert html == f"<p>{start.strip().replace('>', '&gt;')}</p>\n"


def test_latex_is_escaped():
    assert r"a\_b$|$$<$i$>$\&50\%\$\#\{\textbackslash{}\}" in to_latex(DOCUMENT)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{to_latex(DOCUMENT)}\n\\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "t.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
