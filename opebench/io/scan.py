"""Reading the wanted columns of a table into arrays, a chunk of rows at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from opebench.core.checks import refuse
from opebench.io import cells
from opebench.io.cells import Form
from opebench.io.columns import tidy
from opebench.io.tables import RawTable, check_limit, no_rows

MAX_LABELS = 10_000_000


@dataclass(frozen=True)
class Wanted:
    """Columns by what they must hold. One column may be read in several ways."""

    labels: Collection[int] = ()
    quantities: Collection[int] = ()
    probabilities: Collection[int] = ()

    features: Collection[int] = ()
    """Numbers or categories, as their cells show, with gaps."""

    matrices: Sequence[Sequence[int]] = ()
    """Sets of probability columns, each read into one array."""


@dataclass(frozen=True)
class Found:
    labels: dict[int, pd.Categorical]
    """The label columns, and the features that hold categories."""

    numbers: dict[int, np.ndarray]
    """The quantities, the probabilities and the other features."""

    matrices: list[np.ndarray]
    notes: list[str]


def read(table: RawTable, wanted: Wanted) -> Found:
    """Read the columns, and raise a ``RowError`` for a cell that is not what it must be."""
    features = set(wanted.features)
    declared = features & set(table.categorical)
    required = [*wanted.quantities, *wanted.probabilities]
    first = Pass(
        table,
        labels={*wanted.labels, *declared},
        numbers={*required, *(features - declared)},
        matrices=wanted.matrices,
        probabilities={*wanted.probabilities, *(c for m in wanted.matrices for c in m)},
    )
    counts = {column: cells.tally(forms) for column, forms in first.forms.items()}
    categorical = sorted(c for c in features & set(counts) if cells.is_categorical(counts[c]))
    numeric = [*required, *sorted(features - declared - set(categorical))]

    for column in required:
        _require(table, column, first.numbers[column])
    for columns, matrix in zip(wanted.matrices, first.matrices, strict=True):
        if (unread := np.isnan(matrix.sum(axis=1))).any():
            place = int(np.isnan(matrix[unread.argmax()]).argmax())
            _require(table, columns[place], matrix[:, place])
    marks = {mark for c in numeric if c in counts for mark in cells.decimal_marks(counts[c])}
    for column in dict.fromkeys(numeric):
        if column in counts:
            _settle(table, column, first.numbers[column], first.forms[column], marks)
        _refuse_cells(table, column, np.isinf(first.numbers[column]), "is not a finite number")

    numbers = {column: first.numbers[column] for column in numeric}
    labels, matrices = first.labels, first.matrices
    del first  # the categorical features' numbers can go before their text comes in
    if unread_text := set(categorical) - set(labels):
        labels |= Pass(table, labels=unread_text).labels
    notes = [
        f"Context column {table.names[c]!r} is read as categories, because beside numbers it has "
        f"{'words' if counts[c][Form.WORD] else 'codes with leading zeros'}."
        for c in categorical
        if counts[c][Form.WHOLE] + counts[c][Form.POINT :].sum() > counts[c][Form.WORD]
    ]
    return Found(labels, numbers, matrices, notes)


def field(table: RawTable, column: int) -> str:
    """How a message names a column."""
    return f"column {table.names[column]!r}"


class Pass:
    """One run through a table. Only a chunk of its text is ever in memory."""

    def __init__(
        self,
        table: RawTable,
        *,
        labels: Collection[int],
        numbers: Collection[int] = (),
        matrices: Sequence[Sequence[int]] = (),
        probabilities: Collection[int] = (),
    ) -> None:
        parsed = [column for column in numbers if column not in table.typed]
        values = {*numbers, *(column for matrix in matrices for column in matrix)}
        inner = ["*", *(f"{_value_sql(table, c, c in probabilities)} AS n{c}" for c in values)]
        outer = [
            *(f"n{c}" for c in values),
            *(f"{cells.form_sql(f'c{c}::VARCHAR', f'n{c}')} AS f{c}" for c in parsed),
            *(f"c{c}::VARCHAR AS t{c}" for c in labels),
            *table.extras,
        ]
        select = f"SELECT {', '.join(outer)} FROM (SELECT {', '.join(inner)} FROM source)"

        size, rows = table.max_rows, 0
        arrays = {f"n{c}": np.empty(size) for c in numbers}
        arrays |= {f"f{c}": np.empty(size, np.uint8) for c in parsed}
        blocks = [np.empty((size, len(matrix)), order="F") for matrix in matrices]
        slots = list(arrays.items())
        for block, matrix in zip(blocks, matrices, strict=True):
            slots += [(f"n{column}", block[:, place]) for place, column in enumerate(matrix)]
        coders = {column: Coder(size) for column in labels}
        for chunk in table.scan(sorted({*values, *labels}), select):
            span, rows = slice(rows, rows + len(chunk)), rows + len(chunk)
            for name, array in slots:
                array[span] = chunk[name].to_numpy()
            for column, coder in coders.items():
                coder.add(span, chunk[f"t{column}"])
            distinct = sum(len(coder.known) for coder in coders.values())
            check_limit(table.title, "distinct labels", distinct, MAX_LABELS)
        if rows == 0:
            raise no_rows(table.title)

        self.numbers = {column: arrays[f"n{column}"][:rows] for column in numbers}
        self.forms = {column: arrays[f"f{column}"][:rows] for column in parsed}
        self.matrices = [block[:rows] for block in blocks]
        self.labels = {column: coder.labels(rows) for column, coder in coders.items()}


class Coder:
    """Numbers a column's labels as they come, and keeps each text once."""

    def __init__(self, size: int) -> None:
        self.codes = np.empty(size, np.int32)
        self.known = {"": -1}

    def add(self, span: slice, texts: pd.Series[str]) -> None:
        codes, distinct = pd.factorize(np.asarray(texts, dtype=object))
        known = self.known
        places = [known.setdefault(tidy(text), len(known) - 1) for text in distinct]
        self.codes[span] = np.array([*places, -1])[codes]

    def labels(self, rows: int) -> pd.Categorical:
        texts = pd.CategoricalDtype(list(self.known)[1:])
        return pd.Categorical.from_codes(self.codes[:rows], dtype=texts)


def _value_sql(table: RawTable, column: int, is_probability: bool) -> str:
    if column in table.typed:
        return f"c{column}::DOUBLE"
    parse = cells.probability_sql if is_probability else cells.number_sql
    return parse(f"c{column}::VARCHAR")


def _require(table: RawTable, column: int, numbers: np.ndarray) -> None:
    def problem(row: int) -> str:
        text = table.text(column, row)
        advice = ". Give probabilities, not percentages" if text.endswith("%") else ""
        return f"{_shown(text)} is not a number{advice}" if text else "the value is missing"

    refuse(field(table, column), np.isnan(numbers), problem)


def _settle(
    table: RawTable, column: int, numbers: np.ndarray, forms: np.ndarray, marks: set[Form]
) -> None:
    """Refuse words among numbers, and give cells like 1,234 their one reading, in place."""
    _refuse_cells(
        table,
        column,
        forms == Form.WORD,
        "is not a number, unlike most of the column. Correct the cell, or empty it",
    )
    large, doubtful = cells.thousands(cells.tally(forms), marks)
    _refuse_cells(
        table,
        column,
        np.isin(forms, doubtful),
        "may be a fraction or a number of thousands. Save the file without thousands separators, "
        "or with decimal points",
    )
    grouped = np.isin(forms, large)
    numbers[grouped] = np.rint(numbers[grouped] * 1000)


def _refuse_cells(table: RawTable, column: int, bad: np.ndarray, problem: str) -> None:
    refuse(field(table, column), bad, lambda row: f"{_shown(table.text(column, row))} {problem}")


def _shown(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")
