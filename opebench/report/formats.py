"""The five output formats. In each, users' names and labels stay text."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from opebench.report.document import Document, Table

PIPED_WIDTH = 180


def show(document: Document, form: str) -> None:
    """Write a document to standard output."""
    if form == "table":
        _to_terminal(document, Console(width=None if sys.stdout.isatty() else PIPED_WIDTH))
    else:
        print(TEXT_FORMATS[form](document))


def to_json(document: Document) -> str:
    return json.dumps(_finite({"rows": document.rows, **document.extras}), indent=2)


def to_csv(document: Document) -> str:
    def cell(value: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value

    text = io.StringIO()
    columns = dict.fromkeys(key for row in document.rows for key in row)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({k: cell(v) for k, v in row.items()} for row in _finite(document.rows))
    return text.getvalue().removesuffix("\n")


def to_markdown(document: Document) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", _one_line(text))

    def table(part: Table) -> str:
        rule = [":--" if k in part.left else "--:" for k in range(len(part.header))]
        body = _marked(part, escape, "**{}**")
        lines = ("| " + " | ".join(row) + " |" for row in [map(escape, part.header), rule, *body])
        return "\n".join([escape(part.title), "", *lines])

    return "\n\n".join(escape(p) if isinstance(p, str) else table(p) for p in document.parts)


_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        **{char: f"{{{char}}}" for char in "[*"},  # after \\ these would be its options
        **{char: f"${char}$" for char in "<>|"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
    }
)


def to_latex(document: Document) -> str:
    def escape(text: str) -> str:
        return _one_line(text).translate(_LATEX)

    def table(part: Table) -> str:
        columns = "".join("l" if k in part.left else "r" for k in range(len(part.header)))
        header, *body = (
            " & ".join(row) + r" \\"
            for row in [map(escape, part.header), *_marked(part, escape, r"\textbf{{{}}}")]
        )
        return "\n".join(
            [
                r"\begin{table}[ht]",
                r"\centering\small",
                rf"\caption{{{escape(part.title)}}}",
                rf"\begin{{tabular}}{{{columns}}}",
                *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
            ]
        )

    return "\n\n".join(escape(p) if isinstance(p, str) else table(p) for p in document.parts)


TEXT_FORMATS: dict[str, Callable[[Document], str]] = {
    "json": to_json,
    "csv": to_csv,
    "markdown": to_markdown,
    "latex": to_latex,
}


def _to_terminal(document: Document, console: Console) -> None:
    for part in document.parts:
        if isinstance(part, str):
            console.print(Text(_one_line(part)), soft_wrap=not console.is_terminal)
            continue
        rows = [
            [_one_line(cell) for cell in (f"{first} *" if k in part.best else first, *rest)]
            for k, (first, *rest) in enumerate(part.rows)
        ]
        header = [_one_line(name) for name in part.header]
        table = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False
        )
        widths = _widths(list(zip(header, *rows, strict=True)), part.left, console.width)
        for k, (name, width) in enumerate(zip(header, widths, strict=True)):
            table.add_column(Text(name), justify="left" if k in part.left else "right", width=width)
        for k, row in enumerate(rows):
            table.add_row(*map(Text, row), style="bold" if k in part.best else "")
        console.print(Text(_one_line(part.title), style="bold"), soft_wrap=True)
        Console(width=sum(widths) + 2 * len(widths)).print(table, "")


def _widths(columns: Sequence[Sequence[str]], prose: Sequence[int], room: int) -> list[int]:
    """Wrap the widest prose until the table fits. A name or a number is never cut."""
    widths = [max(1, *map(cell_len, cells)) for cells in columns]
    least = {
        k: max(1, *(cell_len(word) for cell in columns[k] for word in ["", *cell.split()]))
        for k in prose
        if 0 < k < len(columns)
    }
    while sum(widths) + 2 * (len(widths) - 1) > room:
        if not (loose := [k for k in least if widths[k] > least[k]]):
            break
        widths[max(loose, key=lambda k: widths[k] - least[k])] -= 1
    return widths


def _marked(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The rows, escaped, with the name and the score of the best ones in bold."""
    return [
        [
            bold.format(escape(c)) if k in table.best and j < 2 else escape(c)
            for j, c in enumerate(row)
        ]
        for k, row in enumerate(table.rows)
    ]


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
