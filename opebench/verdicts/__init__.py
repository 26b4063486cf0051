"""The checks of a user's log, and the verdict. Importing this registers each kind's audit."""

from opebench.verdicts import adaptive, candidates, continuous, loggers, rankings

__all__ = ["adaptive", "candidates", "continuous", "loggers", "rankings"]
