"""Estimators for continuous actions. Importing this registers them."""

from opebench.estimators.continuous import estimators, evidence

__all__ = ["estimators", "evidence"]
