"""Opening a stored run."""

from pathlib import Path
from typing import Any

from opebench.experiments.evaluation import Evaluation
from opebench.experiments.learn_result import LearnResult
from opebench.experiments.run_result import RunResult
from opebench.experiments.store import read_store


def load(folder: str | Path) -> Any:
    """Read what ``--out`` stored, as the result that its command returns.

    It holds every method that was asked of that folder since the code that they share changed.
    """
    stored = read_store(folder)
    if stored.meta["command"] == "learn":
        return LearnResult(stored, Path(folder).expanduser())
    if stored.meta["command"] == "evaluate":
        return Evaluation.from_store(stored)
    return RunResult(stored)
