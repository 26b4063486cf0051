"""The table of the verdict suite."""

import pandas as pd

from opebench.report.document import Document, Table, number

_COLUMNS = {
    "logs": ("logs", ",.0f"),
    "value covered": ("value_coverage", ".0%"),
    "lift covered": ("lift_coverage", ".0%"),
    "width": ("width", ".2f"),
    "wrong": ("wrong", ".0%"),
    "power": ("power", ".0%"),
    "CPU s": ("seconds", ".2f"),
}
_LEGEND = (
    "The intervals are nominally 95%. Width is the lift interval's, over the textbook's. Wrong is "
    "the share of verdicts where there is no effect, and power that of right ones where there is. "
    "The textbook test is always given the true propensities."
)


def verdicts_document(table: pd.DataFrame) -> Document:
    """Lay out what `verdict_suite` returns."""
    records = table.to_dict("records")
    rows = [
        [
            row["scenario"],
            row["method"],
            *(number(row[key], spec) for key, spec in _COLUMNS.values()),
        ]
        for row in records
    ]
    header = ["scenario", "method", *_COLUMNS]
    return Document([Table("Verdicts", header, rows, left=(0, 1)), _LEGEND], records)
