"""The built-in scenarios. Importing this package registers them."""

from opebench.synthetic.scenarios import (
    classification,
    continuous,
    generated,
    graphs,
    loggers,
    long_tail,
    many_actions,
    mq2008,
    slates,
    tables,
    tabular,
)

__all__ = [
    "classification",
    "continuous",
    "generated",
    "graphs",
    "loggers",
    "long_tail",
    "many_actions",
    "mq2008",
    "slates",
    "tables",
    "tabular",
]
