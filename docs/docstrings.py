"""Give the site the docstrings that opebench completes when it is imported."""

from inspect import getdoc
from typing import Any

import griffe

import opebench


class RunTimeDocstrings(griffe.Extension):
    """Three commands get their keywords from their configs, and `report` is a callable module."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name in ("run", "evaluate", "learn"):
            pkg[name].docstring.value = getattr(opebench, name).__doc__
        pkg["report.write.report"].docstring.value = getdoc(opebench.report.__call__)
