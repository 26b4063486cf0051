"""Results, laid out for people."""

import sys
from pathlib import Path
from types import ModuleType


class _Callable(ModuleType):
    """``opebench.report`` names this package once it is imported, so calling it writes a report."""

    def __call__(self, folder: str | Path, versus: str | None = None) -> list[Path]:
        """Write a stored run's tables, figures and page in its folder, and return the files."""
        from opebench.report.write import report

        return report(folder, versus)


sys.modules[__name__].__class__ = _Callable
