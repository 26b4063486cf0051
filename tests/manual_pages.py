"""Reading the blocks of a manual's page, and matching the output that it shows to the real one."""

import re
import textwrap
from decimal import Decimal
from difflib import SequenceMatcher
from typing import NamedTuple

GAP = "…"
"""A line of its own, where an ``output`` block leaves lines out."""
WIDTH = 100
NUMBER = re.compile(r"([-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?)")


class Block(NamedTuple):
    language: str
    text: str
    span: tuple[int, int]
    """Where its text lies in the page."""

    @property
    def file_name(self):
        found = re.match(r"[#%] ([\w/-]+\.\w+)\n", self.text)
        return found and found[1]


def examples(page):
    """Yield each block that is to be saved or run, or that shows output."""
    for found in re.finditer(r"^( *)```(\w*)\n(.*?)^\1```", page, re.M | re.S):
        block = Block(found[2], text := textwrap.dedent(found[3]), found.span(3))
        calls = re.search(r"^(\w+=\S* +)*opebench (run|evaluate|learn|report|list|--)", text, re.M)
        assert block.language == "sh" or not calls, f"mark this block as sh:\n{text}"
        is_run = block.language == "python" or calls or text.startswith("pdflatex")
        if is_run or block.file_name or block.language == "output":
            yield block


def excerpt(printed, shown):
    """Return the parts of what was printed that correspond to those that a page shows."""
    lines = [part for line in printed.strip("\n").splitlines() for part in wrapped(line)]
    parts = [part.strip("\n").splitlines() for part in re.split(f"(?m)^{GAP}$", shown)]
    kept, end = [], 0
    for place, part in enumerate(parts):
        if part or len(parts) == 1:
            start = nearest(part[0], lines, end, end) if place else 0
            is_last = place == len(parts) - 1
            end = (
                len(lines)
                if is_last
                else nearest(part[-1], lines, start, start + len(part) - 1) + 1
            )
            kept += lines[start:end]
        kept.append(GAP)
    return "\n".join(kept[:-1]) + "\n"


def wrapped(line):
    """Break a long sentence as a terminal would, and leave a table's row whole."""
    line = line.rstrip()
    if not line or "  " in line or "─" in line:
        return [line]
    return textwrap.wrap(line, WIDTH, break_on_hyphens=False)


def nearest(line, lines, start, expected):
    """Return the place, from ``start`` on, of the line that is most like this one."""

    def likeness(place):
        return SequenceMatcher(None, line, lines[place]).ratio() - abs(place - expected) / 1000

    return max(range(start, len(lines)), key=likeness, default=start)


def agrees(shown, real):
    """Words must match. A number may be off by 2% or in its last digit, as between processors."""
    one, other = (NUMBER.split(re.sub(r"[\s─]+", " ", text).strip()) for text in (shown, real))
    return one[::2] == other[::2] and all(map(is_close, one[1::2], other[1::2], strict=True))


def is_close(*texts):
    numbers = [Decimal(text.replace(",", "")) for text in texts]
    last_digit = min(number.as_tuple().exponent for number in numbers)
    slack = Decimal(10) ** last_digit if last_digit else 0
    return abs(numbers[0] - numbers[1]) <= max(slack, abs(numbers[0]) / 50)
