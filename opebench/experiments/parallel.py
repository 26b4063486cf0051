"""Running trials side by side."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TypeVar

import joblib
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from threadpoolctl import threadpool_limits

from opebench.core.settings import Between, Setting

T = TypeVar("T")


def count_workers(jobs: int | None) -> int:
    """The number of workers that ``--jobs`` asks for: by default, one a core."""
    if jobs is None or jobs == -1:
        return int(joblib.cpu_count())
    return int(Setting("jobs", int, None, bounds=Between(1)).read(jobs))


def execute(tasks: Sequence[Callable[[], T]], workers: int) -> Iterator[T]:
    """Yield each task's result as it finishes, with a progress bar on a terminal."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    pool = joblib.Parallel(
        max(1, min(workers, len(tasks))), return_as="generator_unordered", batch_size=1
    )
    with progress:
        results = pool(joblib.delayed(_perform)(task) for task in tasks)
        yield from progress.track(results, total=len(tasks), description="Trials")


@contextmanager
def isolated() -> Iterator[None]:
    """One BLAS thread, so that sums come out the same anywhere, and no stray output."""
    with threadpool_limits(1), redirect_stdout(sys.stderr):
        yield


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather what the models warn of, to be shown with the results. The list fills on exit."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        yield messages
    messages += dict.fromkeys(" ".join(str(each.message).split()) for each in caught)


def _perform(task: Callable[[], T]) -> T:
    with isolated():
        return task()
