"""MGPolicy and its rivals: policies that read a graph. Importing this registers them."""

from opebench.policies.graph import designs, objectives

__all__ = ["designs", "objectives"]
