"""A document as a fragment of HTML, for a notebook or the report's page."""

from collections.abc import Iterable
from html import escape

from opebench.report.document import Document, Table, one_line

TABLE_STYLE = """
.opebench { overflow-wrap: anywhere; }
.opebench .scroll { overflow-x: auto; margin: 0.4em 0 1.4em; }
.opebench table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 0;
  table-layout: auto; border-block: 1.5px solid; }
.opebench thead { border-bottom: 1px solid; }
.opebench th, .opebench td { padding: 0.2em 0.7em; text-align: right; white-space: nowrap; }
.opebench .words { text-align: left; }
.opebench .long { white-space: normal; min-width: 16em; }
.opebench tbody tr:nth-child(even) { background: #8881; }
.opebench .title, .opebench [open] summary { font-weight: 600; font-size: 1em; margin: 0.4em 0; }
.opebench summary { cursor: pointer; margin: 0.4em 0; }
"""

LONG_CELL = 32
"""A cell with more letters than this may wrap."""


def to_html(document: Document) -> str:
    # The last two classes stop a notebook from reading $ as the start of a formula.
    start = '<div class="opebench tex2jax_ignore mathjax_ignore">'
    return f"{start}<style>{TABLE_STYLE}</style>\n{parts_html(document.parts)}\n</div>"


def parts_html(parts: Iterable[Table | str]) -> str:
    return "\n".join(f"<p>{text(p)}</p>" if isinstance(p, str) else _table(p) for p in parts)


def text(words: str) -> str:
    return escape(one_line(words))


def _table(table: Table) -> str:
    def cell(tag: str, words: str, column: int, bold: bool = False) -> str:
        kind = ("words " * (column in table.left) + "long" * (len(words) > LONG_CELL)).strip()
        inner = f"<strong>{text(words)}</strong>" if bold else text(words)
        return f'<{tag} class="{kind}">{inner}</{tag}>' if kind else f"<{tag}>{inner}</{tag}>"

    head = "".join(cell("th", name, j) for j, name in enumerate(table.header))
    body = "\n".join(
        f"<tr>{''.join(cell('td', x, j, table.is_bold(k, j)) for j, x in enumerate(row))}</tr>"
        for k, row in enumerate(table.rows)
    )
    grid = (
        f'<div class="scroll" tabindex="0"><table><thead><tr>{head}</tr></thead>\n'
        f"<tbody>{body}</tbody></table></div>"
    )
    if table.detail:
        return f"<details><summary>{text(table.title)}</summary>{grid}</details>"
    return f'<h3 class="title">{text(table.title)}</h3>{grid}'
