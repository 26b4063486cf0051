"""Opening a stored run."""

from pathlib import Path
from typing import Any

from opebench.experiments.evaluation import Evaluation
from opebench.experiments.learn_result import LearnResult
from opebench.experiments.run_result import RunResult
from opebench.experiments.store import read_store


def load(folder: str | Path) -> Any:
    """Read a run that was stored with ``out``, by this release or an earlier one.

    The folder is not changed, and its run need not be finished. A damaged result is named in a
    warning and left out.

    Args:
        folder: What ``out`` named in `run`, `learn` or `evaluate`.

    Returns:
        The result that the command returns. It holds every method that was asked of the folder
        since the code that all methods share, such as the scenario's, last changed.
    """
    stored = read_store(folder)
    if stored.meta["command"] == "learn":
        return LearnResult(stored, Path(folder).expanduser())
    return Evaluation(stored) if stored.meta["command"] == "evaluate" else RunResult(stored)
