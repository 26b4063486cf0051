"""Estimators for ranked lists. Importing this registers them."""

from opebench.estimators import (
    cascade_dr,
    cressie_read,
    list_auto,
    list_weights,
    position_based,
    pseudo_inverse,
)

__all__ = [
    "cascade_dr",
    "cressie_read",
    "list_auto",
    "list_weights",
    "position_based",
    "pseudo_inverse",
]
