"""The tables and notes of each kind of result, as a `Document` that has no format yet."""
