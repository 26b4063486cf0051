"""A document as LaTeX that needs no package but booktabs."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

from opebench.report.document import Document, Table, one_line
lazy from opebench.report.formats.templating import render

PAGE_LINES = 45
"""A float cannot break across pages, so a longer table is continued in another."""

PAGE_LETTERS = 60
"""A table with more letters across than this may be wider than the text."""

LONG, LONG_COLUMN = 36, "p{16em}"
"""A column of words wraps if an entry has more letters than this, and a longer word can break."""

FLOATS = 12
"""LaTeX fails when too many floats wait for a place, so the page is cleared after this many."""

_GREEK = {
    char: unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
    for char in "αβγδεζηθικλμνξπρστυφχψω"
}
_SYMBOLS = {**_GREEK, "±": "pm", "×": "times", "≤": "leq", "≥": "geq", "→": "to", "µ": "mu"}
_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[*"},  # After \\, these would be read as its options.
    **{char: f"${char}$" for char in "<>|"},
    **{char: f"$\\{name}$" for char, name in _SYMBOLS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\`{}",
    "\0": r"\hfil\penalty0\hfilneg{}",  # This marks a place where a long word may break.
}


def to_latex(document: Document) -> str:
    blocks, floats, labels = [], 0, Counter[str]()
    for part in document.parts:
        if isinstance(part, str):
            blocks.append(escape(part))
            continue
        words = re.findall(r"[a-z0-9.]+", (part.label or part.title.partition(":")[0]).lower())
        label = "-".join(words[:8]) or "table"
        labels[label] += 1
        for table in _floats(part, label if labels[label] == 1 else f"{label}--{labels[label]}"):
            floats += 1
            blocks += [table, r"\clearpage"] if floats % FLOATS == 0 else [table]
    return "\n\n".join(blocks)


def escape(text: str) -> str:
    def breakable(word: re.Match[str]) -> str:
        return "\0".join(re.findall(r"[^:/]{1,12}[:/]?|[:/]", word[0]))

    marked = re.sub(rf"\S{{{LONG + 1},}}", breakable, one_line(text))
    return "".join(_ESCAPES.get(char) or _letter(char) for char in marked).replace("--", "-{}-")


def _letter(char: str) -> str:
    """pdfLaTeX stops at a letter that its fonts lack, so it gets the letter's code instead."""
    parts = unicodedata.normalize("NFD", char)
    accented = parts[0].isascii() and char < "\u0180" and "\N{COMBINING OGONEK}" not in parts
    if accented or char in "ßæÆøØœŒłŁ–—‘’“”…°²³£€":
        return char
    return rf"{{\ifdefined\Umathcode {char}\else[U+{ord(char):04X}]\fi}}"


def _floats(table: Table, label: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    alignment = "".join(
        "r" if k not in table.left else LONG_COLUMN if width > LONG else "l"
        for k, width in enumerate(widths)
    )
    rows = table.escaped_rows(escape, r"\textbf{{{}}}")
    for page in _pages(table):
        yield render(
            "table.tex",
            caption=escape(table.title),
            label=label,
            continued=page.start > 0,
            wide=sum(widths) + 3 * len(widths) > PAGE_LETTERS,
            alignment=alignment,
            header=map(escape, table.header),
            rows=rows[page],
        )


def _pages(table: Table) -> Iterator[slice]:
    """Divide the rows into pages of about equal height, so that the last is not nearly empty."""
    longest = [max(map(len, row)) for row in table.rows]
    heights = [
        1 + 3 * x // (2 * LONG) if x > LONG else 1 for x in longest
    ]  # Lines are seldom full.
    share = sum(heights) / (math.ceil(sum(heights) / PAGE_LINES) or 1)
    start = lines = 0
    for k, height in enumerate(heights):
        if lines >= share or (lines and lines + height > PAGE_LINES):
            yield slice(start, k)
            start, lines = k, 0
        lines += height
    yield slice(start, None)
