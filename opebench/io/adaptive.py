"""Reading a log whose logging policy learned as it went."""

from typing import Any

from opebench.core.adaptive import AdaptiveLog
from opebench.io.builder import LogBuilder
from opebench.io.values import Values


class AdaptiveBuilder(LogBuilder):
    def make_log(self, values: Values, **arguments: Any) -> AdaptiveLog:
        return AdaptiveLog(**arguments)
