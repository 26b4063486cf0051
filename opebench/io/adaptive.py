"""Reading a log whose logging policy learned as it went."""

from opebench.core.errors import InputError
from opebench.io.builder import LogBuilder, LoggedData


class AdaptiveBuilder(LogBuilder):
    def build(self) -> LoggedData:
        raise InputError("a log whose logging policy learned as it went cannot be read yet")
