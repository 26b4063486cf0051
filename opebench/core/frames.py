"""Recognising the frames of polars, Arrow, DuckDB and others, and converting them to pandas."""

from typing import Any

import pandas as pd
lazy import narwhals as nw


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
    whole = collected(nw.from_native(value))
    return pd.DataFrame({name: whole[name].to_numpy() for name in whole.columns})


def collected(frame: nw.DataFrame[Any] | nw.LazyFrame[Any]) -> nw.DataFrame[Any]:
    """Return a frame's rows in memory, running its query if it is lazy."""
    if isinstance(frame, nw.DataFrame):
        return frame
    # DuckDB would otherwise need PyArrow, which is not a dependency.
    return frame.collect("pandas" if frame.implementation.is_duckdb() else None)
