"""The built-in scenarios. Importing this package registers them."""

from opebench.synthetic.scenarios import (
    classification,
    generated,
    graphs,
    long_tail,
    many_actions,
    tables,
    tabular,
)

__all__ = [
    "classification",
    "generated",
    "graphs",
    "long_tail",
    "many_actions",
    "tables",
    "tabular",
]
