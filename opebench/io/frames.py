"""Frames of polars, Arrow, DuckDB and the other libraries that Narwhals supports."""

from collections.abc import Set
from typing import Any

import pandas as pd
lazy import narwhals as nw

from opebench.core.frames import collected
from opebench.io.tables import RawTable, TypedColumns


class ForeignFrame(RawTable):
    """A frame of another library than pandas. Only the columns that are needed are converted."""

    def __init__(self, source: Any) -> None:
        self.frame = nw.from_native(source)
        self.schema = self.frame.collect_schema()
        rows = collected(self.frame.select(nw.len())).item()
        super().__init__("the DataFrame", self.schema.names(), int(rows))
        kinds = dict(enumerate(self.schema.dtypes()))
        self.nested = {place for place, kind in kinds.items() if kind.is_nested()}
        self.categorical = {
            place for place, kind in kinds.items() if kind in (nw.Categorical, nw.Enum)
        }

    def _read(self, labels: Set[int], others: Set[int]) -> TypedColumns:
        expressions = {str(k): self._converted(k, k in labels) for k in labels | others}
        frame = collected(self.frame.select(**expressions))
        return {int(name): pd.Series(frame[name].to_numpy()) for name in expressions}

    def locate(self, row: int) -> str:
        return f"{self.title}, row {row} (counting from 0)"

    def _converted(self, place: int, is_label: bool) -> nw.Expr:
        """Cast a column to a type that NumPy can hold together with its missing values."""
        column, kind = nw.nth(place), self.schema.dtypes()[place]
        if kind.is_float() or (kind == nw.Datetime) or (kind == nw.Duration):
            return column
        if not is_label and (kind.is_numeric() or kind == nw.Boolean):
            return column.cast(nw.Float64)
        return column.cast(nw.String)
