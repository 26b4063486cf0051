"""Reading a log of continuous actions."""

from opebench.core.errors import InputError
from opebench.io.builder import LogBuilder, LoggedData


class ContinuousBuilder(LogBuilder):
    def build(self) -> LoggedData:
        raise InputError("a log of continuous actions cannot be read yet")
