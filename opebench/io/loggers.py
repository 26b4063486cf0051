"""Reading a log that several logging policies made."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from opebench.core.errors import InputError
from opebench.core.loggers import PooledLog
from opebench.io.builder import LogBuilder
from opebench.io.columns import fold, with_prefix
from opebench.io.labels import listed, plain
from opebench.io.values import Values


class LoggersBuilder(LogBuilder):
    def read(self, labels: Collection[int] = (), numbers: Collection[int] = ()) -> Values:
        return super().read(labels, [*numbers, *self._places.values()])

    def make_log(self, values: Values, **arguments: Any) -> PooledLog:
        if prefix := self.columns.logger_probs:
            places = {
                label: self._places.get(fold(plain(label)))
                for label in arguments["logger"].categories
            }
            if absent := [prefix + label for label, place in places.items() if place is None]:
                raise InputError(
                    "--logger-probs needs a column for each logger, with its probability of each "
                    f"row's logged action. Missing: {listed(absent)}"
                )
            arguments["logger_probs"] = {
                label: values.probabilities(place)
                for label, place in places.items()
                if place is not None
            }
        return PooledLog(**arguments)

    @cached_property
    def _places(self) -> dict[str, int]:
        """The place of each column that starts with the prefix, by the rest of its name."""
        prefix = self.columns.logger_probs
        found = with_prefix(self.table.names, prefix) if prefix else {}
        return {fold(plain(rest)): place for place, rest in found.items()}
