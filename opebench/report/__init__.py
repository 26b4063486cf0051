"""Results as tables, figures and a page.

``tables`` lays a result out as a `Document`, ``formats`` and ``templates`` turn that into text,
``figures`` draws the result, and ``write`` puts all of these in the run's folder.
"""

import sys
from pathlib import Path
from types import ModuleType

lazy from opebench.report.write import report


class _Callable(ModuleType):
    """``opebench.report`` names this package once it is imported, so calling it writes a report."""

    def __call__(self, folder: str | Path, versus: str | None = None) -> list[Path]:
        """Write a stored run's tables, figures and page in its folder, in place of earlier ones.

        Args:
            folder: The folder that was given as ``out`` to `run`, `learn` or `evaluate`.
            versus: A learner to compare with each of the others, by paired t-tests.

        Returns:
            The paths of the files, starting with ``report.html``.
        """
        return report(folder, versus)


sys.modules[__name__].__class__ = _Callable
