"""Frames of polars, Arrow, DuckDB and the other libraries that Narwhals supports."""

from collections.abc import Set
from typing import Any

import pandas as pd
lazy import narwhals as nw

from opebench.io.tables import RawTable, TypedColumns


def is_frame(source: object) -> bool:
    """Tell whether an object is a DataFrame, of pandas or of another library."""
    if isinstance(source, pd.DataFrame):
        return True
    if type(source).__module__.partition(".")[0] in ("builtins", "pathlib", "numpy", "opebench"):
        return False  # This spares the import of Narwhals.
    return isinstance(nw.from_native(source, pass_through=True), nw.DataFrame | nw.LazyFrame)


def as_pandas(value: Any) -> Any:
    """Convert another library's frame to pandas, and return any other value as it is."""
    if isinstance(value, pd.DataFrame) or not is_frame(value):
        return value
    whole = _collected(nw.from_native(value))
    return pd.DataFrame({name: whole[name].to_numpy() for name in whole.columns})


class ForeignFrame(RawTable):
    """A frame of another library than pandas. Only the columns that are needed are converted."""

    def __init__(self, source: Any) -> None:
        self.frame = nw.from_native(source)
        self.schema = self.frame.collect_schema()
        rows = _collected(self.frame.select(nw.len())).item()
        super().__init__("the DataFrame", self.schema.names(), int(rows))
        kinds = dict(enumerate(self.schema.dtypes()))
        self.nested = {place for place, kind in kinds.items() if kind.is_nested()}
        self.categorical = {
            place for place, kind in kinds.items() if kind in (nw.Categorical, nw.Enum)
        }

    def _read(self, labels: Set[int], others: Set[int]) -> TypedColumns:
        expressions = {str(k): self._converted(k, k in labels) for k in labels | others}
        frame = _collected(self.frame.select(**expressions))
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


def _collected(frame: nw.DataFrame[Any] | nw.LazyFrame[Any]) -> nw.DataFrame[Any]:
    if isinstance(frame, nw.DataFrame):
        return frame
    # DuckDB would otherwise need PyArrow, which is not a dependency.
    return frame.collect("pandas" if frame.implementation.is_duckdb() else None)
