"""The five output formats. In each, users' names and labels stay text."""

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

from opebench.report.document import Document, Table, one_line
from opebench.report.formats import latex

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
        return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", one_line(text))

    def paragraph(text: str) -> str:
        # A name at its start could make it a heading or a list.
        return re.sub(r"^(#|[+-](?= ))|^(\d+)([.)] )", _unmarked, escape(text).lstrip())

    def table(part: Table) -> str:
        rule = [":--" if k in part.left else "--:" for k in range(len(part.header))]
        body = part.marked(escape, "**{}**")
        lines = ("| " + " | ".join(row) + " |" for row in [map(escape, part.header), rule, *body])
        return "\n".join([paragraph(part.title), "", *lines])

    return "\n\n".join(paragraph(p) if isinstance(p, str) else table(p) for p in document.parts)


def _unmarked(found: re.Match[str]) -> str:
    return f"{found[2] or ''}\\{found[1] or found[3]}"


def to_latex(document: Document) -> str:
    return "\n\n".join(latex.blocks(document.parts))


TEXT_FORMATS: dict[str, Callable[[Document], str]] = {
    "json": to_json,
    "csv": to_csv,
    "markdown": to_markdown,
    "latex": to_latex,
}


def _to_terminal(document: Document, console: Console) -> None:
    for part in document.parts:
        if isinstance(part, str):
            console.print(Text(one_line(part)), soft_wrap=not console.is_terminal)
            continue
        rows = [
            [one_line(cell) for cell in (f"{first} *" if k in part.best else first, *rest)]
            for k, (first, *rest) in enumerate(part.rows)
        ]
        header = [one_line(name) for name in part.header]
        widths = _widths(list(zip(header, *rows, strict=True)), part.left, console.width)
        console.print(Text(one_line(part.title), style="bold"), soft_wrap=True)
        for columns in _slices(widths, console.width if console.is_terminal else math.inf):
            table = RichTable(
                box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False
            )
            for j in columns:
                justify: Any = "left" if j in part.left else "right"
                table.add_column(Text(header[j]), justify=justify, width=widths[j])
            for k, row in enumerate(rows):
                table.add_row(*(Text(row[j], "bold" * part.is_bold(k, j)) for j in columns))
            Console(width=sum(widths[j] + 2 for j in columns)).print(table, "")


def _slices(widths: Sequence[int], room: float) -> list[list[int]]:
    """Cut a table that is still too wide into several, each with the first column."""
    slices = [[0]]
    for k in range(1, len(widths)):
        if len(slices[-1]) > 1 and sum(widths[j] + 2 for j in slices[-1]) + widths[k] > room:
            slices.append([0])
        slices[-1].append(k)
    return slices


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


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
