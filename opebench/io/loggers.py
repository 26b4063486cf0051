"""Reading a log that several logging policies made."""

from opebench.core.errors import InputError
from opebench.io.builder import LogBuilder, LoggedData


class LoggersBuilder(LogBuilder):
    def build(self) -> LoggedData:
        raise InputError("a log that several logging policies made cannot be read yet")
