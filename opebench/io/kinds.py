"""The kind of a log that was made in Python."""

from opebench.core.adaptive import AdaptiveLog
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.loggers import PooledLog


def as_kind(log: Log, adaptive: bool) -> Log:
    """Return a log as adaptive if it is said to be, and as pooled if it has a logger."""
    if adaptive and not isinstance(log, AdaptiveLog):
        if type(log) not in (Log, PooledLog):
            raise InputError(f"adaptive serves logs of single actions, and not of {log.kind}")
        return AdaptiveLog.of(log)
    if log.logger is None or isinstance(log, PooledLog):
        return log
    if type(log) is not Log:
        raise InputError(
            f"logger serves logs of single actions, and not of {log.kind}. Leave it out: with "
            "each row's own propensity, the answer is right if every logger covers the target"
        )
    return PooledLog.of(log)
