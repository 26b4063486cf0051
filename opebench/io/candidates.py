"""Reading a log with a row for each candidate."""

from opebench.core.errors import InputError
from opebench.io.builder import LogBuilder, LoggedData


class CandidateBuilder(LogBuilder):
    def build(self) -> LoggedData:
        raise InputError("a log with a row for each candidate cannot be read yet")
