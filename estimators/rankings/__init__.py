"""Estimators for ranked lists. Importing this registers them."""

from opebench.estimators.rankings import auto, cascade_dr, position_based, pseudo_inverse, weights

__all__ = ["auto", "cascade_dr", "position_based", "pseudo_inverse", "weights"]
