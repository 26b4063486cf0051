"""Text and tables as LaTeX that needs no package but booktabs."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from opebench.report.document import Table, one_line

PAGE_LINES = 45
"""A float cannot break across pages, so a longer table is continued in another."""

PAGE_LETTERS = 60
"""A table with more letters across than this may be wider than the text."""

LONG, LONG_COLUMN = 36, "p{16em}"
"""A column of words with a cell of more letters than this wraps, and a longer word can break."""

FLOATS = 12
"""LaTeX fails when too many floats wait for a place, so the page is cleared after this many."""

_GREEK = {
    char: unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
    for char in "αβγδεζηθικλμνξπρστυφχψω"
}
_SYMBOLS = {**_GREEK, "±": "pm", "×": "times", "≤": "leq", "≥": "geq", "→": "to", "µ": "mu"}
_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[*"},  # after \\ these would be its options
    **{char: f"${char}$" for char in "<>|"},
    **{char: f"$\\{name}$" for char, name in _SYMBOLS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\`{}",
    "\0": r"\hfil\penalty0\hfilneg{}",  # a place to break, after which the line may end short
}
_LONG_WORD = rf"\S{{{LONG + 1},}}"
_SHRINK = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
)


def escape(text: str) -> str:
    def breakable(word: re.Match[str]) -> str:
        return "\0".join(re.findall(r"[^:/]{1,12}[:/]?|[:/]", word[0]))

    marked = re.sub(_LONG_WORD, breakable, one_line(text))
    return "".join(_ESCAPES.get(char) or _letter(char) for char in marked).replace("--", "-{}-")


def _letter(char: str) -> str:
    """pdfLaTeX stops at a letter that its fonts lack. There, such a one is shown by its number."""
    parts = unicodedata.normalize("NFD", char)
    accented = parts[0].isascii() and char < "\u0180" and "\N{COMBINING OGONEK}" not in parts
    if accented or char in "ßæÆøØœŒłŁ–—‘’“”…°²³£€":
        return char
    return rf"{{\ifdefined\Umathcode {char}\else[U+{ord(char):04X}]\fi}}"


def blocks(parts: Sequence[Table | str]) -> Iterator[str]:
    floats = 0
    for part in parts:
        if isinstance(part, str):
            yield escape(part)
            continue
        for rows in _pages(part):
            yield _float(part, rows)
            if (floats := floats + 1) % FLOATS == 0:
                yield r"\clearpage"


def _pages(table: Table) -> Iterator[slice]:
    """Parts of about equal height, so that no last row or two stand alone."""
    longest = [max(map(len, row)) for row in table.rows]
    heights = [1 + 3 * x // (2 * LONG) if x > LONG else 1 for x in longest]  # lines are seldom full
    share = sum(heights) / (math.ceil(sum(heights) / PAGE_LINES) or 1)
    start = lines = 0
    for k, height in enumerate(heights):
        if lines >= share or (lines and lines + height > PAGE_LINES):
            yield slice(start, k)
            start, lines = k, 0
        lines += height
    yield slice(start, None)


def _float(table: Table, part: slice) -> str:
    widths = [max(map(len, cells)) for cells in zip(table.header, *table.rows, strict=True)]
    columns = "".join(
        "r" if k not in table.left else LONG_COLUMN if width > LONG else "l"
        for k, width in enumerate(widths)
    )
    rows = table.marked(escape, r"\textbf{{{}}}", part)
    header, *body = (" & ".join(row) + r" \\" for row in [map(escape, table.header), *rows])
    tabular = "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
        ]
    )
    if sum(widths) + 3 * len(widths) > PAGE_LETTERS:
        tabular = f"\\sbox0{{%\n{tabular}}}\n{_SHRINK}\n\\usebox0"
    caption = escape(table.title + (" (continued)" if part.start else ""))
    lines = [r"\centering\small", rf"\caption{{{caption}}}", tabular]
    return "\n".join([r"\begin{table}[htp]", *lines, r"\end{table}"])
