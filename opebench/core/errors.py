"""What opebench raises and warns of."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """This is raised for input that cannot be used. The message names the cause."""


class RowError(InputError):
    """One row of a field is bad. A file's reader restates it with the column and the line."""

    def __init__(self, field: str, row: int, problem: str) -> None:
        super().__init__(field, row, problem)
        self.field, self.row, self.problem = field, row, problem

    def __str__(self) -> str:
        return f"{self.field}, row {self.row} (counting from 0): {self.problem}"


class RunError(RuntimeError):
    """The machine or the cluster failed a run. What had finished is kept."""


class FitWarning(UserWarning):
    """A model was fitted, with a flaw that its results must be read with."""


class StoreWarning(UserWarning):
    """A part of a stored run is damaged, and was left out."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Build the error for a name that does not exist, with the nearest ones that do."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=3, cutoff=0.5):
        return InputError(f"unknown {kind} {name!r}. Did you mean {', '.join(nearest)}?")
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return InputError(f"unknown {kind} {name!r}. Known: {listed or 'none'}")
