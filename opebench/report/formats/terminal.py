"""A document as tables in a terminal. No name or number is ever cut short."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from opebench.report.document import Document, one_line

PIPED_WIDTH = 180


def print_tables(document: Document) -> None:
    console = Console(width=None if sys.stdout.isatty() else PIPED_WIDTH)
    for place, part in enumerate(document.parts):
        if isinstance(part, str):
            console.print(Text(one_line(part)), soft_wrap=not console.is_terminal)
            continue
        if place and isinstance(document.parts[place - 1], str):
            console.print()
        rows = [
            [one_line(entry) for entry in (f"{first} *" if k in part.best else first, *rest)]
            for k, (first, *rest) in enumerate(part.rows)
        ]
        for k, j in part.peaks if part.starred else ():
            rows[k][j] = f"* {rows[k][j]}"
        header = [one_line(name) for name in part.header]
        widths = _widths(list(zip(header, *rows, strict=True)), part.left, console.width)
        console.print(Text(one_line(part.title), style="bold"), soft_wrap=True)
        for columns in part.split_columns(
            widths, console.width if console.is_terminal else math.inf
        ):
            table = RichTable(
                box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False
            )
            for j in columns:
                justify: Any = "left" if j in part.left else "right"
                table.add_column(Text(header[j]), justify=justify, width=widths[j])
            for k, row in enumerate(rows):
                table.add_row(
                    *(Text(row[j], "bold" if part.is_bold(k, j) else "") for j in columns)
                )
            wide = Console(width=sum(widths[j] + 2 for j in columns))
            with wide.capture() as drawn:
                wide.print(table)
            print(*(line.rstrip() for line in drawn.get().split("\n")), sep="\n")


def _widths(columns: Sequence[Sequence[str]], prose: Sequence[int], room: int) -> list[int]:
    """Narrow the columns of prose, down to their longest words, until the table fits."""
    widths = [max(1, *map(cell_len, column)) for column in columns]
    least = {
        k: max(1, *(cell_len(word) for entry in columns[k] for word in ["", *entry.split()]))
        for k in prose
        if 0 < k < len(columns)
    }
    while sum(widths) + 2 * (len(widths) - 1) > room:
        if not (loose := [k for k in least if widths[k] > least[k]]):
            break
        widths[max(loose, key=lambda k: widths[k] - least[k])] -= 1
    return widths
