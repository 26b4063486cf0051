"""The five output formats of a `Document`. In each of them, users' names stay text."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

lazy import pandas as pd

from opebench.report.document import Document, Table, one_line
from opebench.report.formats.latex import to_latex
from opebench.report.formats.terminal import print_tables

__all__ = ["show", "to_csv", "to_json", "to_latex", "to_markdown"]


def show(document: Document, form: str) -> None:
    """Print a document in the format "table", "json", "csv", "markdown" or "latex"."""
    writers = {"json": to_json, "csv": to_csv, "markdown": to_markdown, "latex": to_latex}
    if form == "table":
        print_tables(document)
    else:
        print(writers[form](document))


def to_json(document: Document) -> str:
    return json.dumps(_finite({"rows": document.rows, **document.extras}), indent=2)


def to_csv(document: Document) -> str:
    def defuse(value: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value

    rows = [{key: defuse(value) for key, value in row.items()} for row in _finite(document.rows)]
    table = pd.DataFrame(rows, dtype=object)  # Integers stay integers beside a missing value.
    return table.to_csv(index=False, lineterminator="\n").removesuffix("\n")


def to_markdown(document: Document) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", one_line(text))

    def paragraph(text: str) -> str:
        # A name at the start of a paragraph could turn it into a heading or a list.
        return re.sub(r"^(?=#|[+-] )|^\d+(?=[.)] )", r"\g<0>\\", escape(text).lstrip())

    def table(part: Table) -> str:
        rule = [":--" if k in part.left else "--:" for k in range(len(part.header))]
        rows = [map(escape, part.header), rule, *part.escaped_rows(escape, "**{}**")]
        return "\n".join([paragraph(part.title), "", *(f"| {' | '.join(row)} |" for row in rows)])

    return "\n\n".join(paragraph(p) if isinstance(p, str) else table(p) for p in document.parts)


def _finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON cannot hold, with None."""
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
