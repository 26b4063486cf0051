"""Target policies, from every form in which they are given, for each kind of log."""

from opebench.targets import candidates, continuous, rankings

__all__ = ["candidates", "continuous", "rankings"]
