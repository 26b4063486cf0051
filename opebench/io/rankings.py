"""Reading a log with a row for each slot of a list."""

from opebench.core.errors import InputError
from opebench.io.builder import LogBuilder, LoggedData


class RankingBuilder(LogBuilder):
    def build(self) -> LoggedData:
        raise InputError("a log with a row for each slot of a list cannot be read yet")
