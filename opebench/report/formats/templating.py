"""Jinja, set up for the files in ``report/templates``. HTML templates escape what they print."""

import re
from typing import Any

from jinja2 import Environment, PackageLoader, select_autoescape

from opebench.report.document import Table, one_line

PAGE_WIDTH, DENSE_PAGE_WIDTH = 122, 132
"""This many characters fit across a desktop's page, in an ordinary table and in a dense one."""

LONG_ENTRY = 26
"""A table's entry may wrap if it has more characters than this."""


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def fit_to_page(table: Table) -> tuple[bool, list[list[int]]]:
    """Return whether an HTML table must be dense, and the columns of each part that it is cut into.

    A dense table has smaller type, wraps its header, and puts each error below its value.
    """

    def width(texts: list[str]) -> int:
        return min(max(map(len, texts), default=0), LONG_ENTRY)

    columns = [list(column) for column in zip(table.header, *table.rows, strict=True)]
    if len(whole := table.split_columns(list(map(width, columns)), PAGE_WIDTH)) == 1:
        return False, whole
    widths = []
    for j, (name, *entries) in enumerate(columns):
        if j not in table.left:
            entries = [line for entry in entries for line in re.split(" (?=± )", entry)]
        widths.append(width([*entries, *([name] if len(name) > LONG_ENTRY else name.split())]))
    return True, table.split_columns(widths, DENSE_PAGE_WIDTH)


_ENVIRONMENT = Environment(
    loader=PackageLoader("opebench.report"), autoescape=select_autoescape(), trim_blocks=True
)
_ENVIRONMENT.filters["one_line"] = one_line
_ENVIRONMENT.globals.update(fit_to_page=fit_to_page, LONG_ENTRY=LONG_ENTRY)
