"""Running trials side by side: in this machine's processes, or on a Dask cluster."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from pickle import PicklingError
from typing import Annotated, Literal, TypeVar

import joblib
import psutil
from annotated_types import Interval
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from opebench.core.errors import InputError, RunError
from opebench.core.plugins import code_by_value, user_modules
from opebench.core.settings import Setting
from opebench.experiments.isolation import isolated
lazy from opebench.experiments.cluster import on_cluster

T = TypeVar("T")

JOBS = Setting("jobs", Annotated[int, Interval(ge=1, le=10_000)], None)
BACKEND = Setting("backend", Literal["joblib", "dask"], None)

RESTARTS = 2
"""How often in a row workers may die, with no trial finished between, before a run gives up."""


@dataclass(frozen=True)
class Pool:
    """Where trials run. It never changes their results."""

    workers: int
    dask: bool = False
    scheduler: str | None = None

    @classmethod
    def read(cls, jobs: int | None, backend: str | None, scheduler: str | None) -> Pool:
        workers = JOBS.read(None if jobs == -1 else jobs) or joblib.cpu_count()
        backend = BACKEND.read(backend) or ("dask" if scheduler else "joblib")
        if scheduler and backend != "dask":
            raise InputError("a scheduler is for --backend dask")
        if backend == "dask" and find_spec("distributed") is None:
            raise InputError("the dask backend needs Dask: pip install 'dask[distributed]'")
        return cls(workers, backend == "dask", scheduler)

    def for_memory(self, needed: float, what: str) -> Pool:
        """Refuse trials of ``needed`` bytes that cannot fit, and run no more at once than can."""
        memory = psutil.virtual_memory()
        if self.scheduler:
            return self
        if needed > memory.total:
            raise InputError(
                f"{what} needs about {needed / 1e9:,.0f} GB of memory, and this machine has "
                f"{memory.total / 1e9:.0f} GB. Make it smaller"
            )
        return replace(self, workers=max(1, min(self.workers, int(memory.available // needed))))

    def execute(self, tasks: Sequence[Callable[[], T]], keep: Callable[[T], object]) -> None:
        """Hand each task's result to ``keep`` as it finishes, with a progress bar on a terminal."""
        if not tasks:
            return
        workers, console = min(self.workers, len(tasks)), Console(stderr=True)
        if self.dask:
            results = on_cluster(tasks, workers, self.scheduler)
        else:
            results = _on_processes(tasks, workers)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        with code_by_value(), closing(results), bar:
            for result in bar.track(results, total=len(tasks), description="Trials"):
                keep(result)


def _on_processes[T](tasks: Sequence[Callable[[], T]], workers: int) -> Generator[T]:
    left, deaths = dict(enumerate(tasks)), 0
    # Workers live on between calls while these arguments stay the same. They must not outlive the
    # user's modules that they have imported for themselves.
    files = (Path(str(module.__file__)) for module in user_modules())
    edited = max((file.stat().st_mtime_ns for file in files if file.exists()), default=0)
    # joblib replaces a worker whose memory has grown, which loses nothing.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
    while left:
        results = joblib.Parallel(
            workers,
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,  # no temporary files, which a full disk or a crash would make a fault
            initializer=_start_worker,
            initargs=(os.getpid(), (edited, list(sys.path))),
        )([joblib.delayed(_perform)(number, task) for number, task in left.items()])
        try:
            for number, result in results:
                deaths = 0
                del left[number]
                yield result
        except BrokenExecutor as error:
            if (deaths := deaths + 1) > RESTARTS:
                raise RunError(
                    "workers keep dying, for lack of memory or in a plug-in. Try --jobs 1. "
                    f"({' '.join(str(error).split())})"
                ) from error
        except PicklingError as error:
            cause = str(error.__cause__ or error).strip(' "\n').splitlines()[-1]
            raise InputError(
                f"a plug-in cannot be sent to workers ({cause}). Use --jobs 1"
            ) from None
        finally:
            with warnings.catch_warnings(action="ignore"):  # that tasks were cancelled
                results.close()


def _perform[T](number: int, task: Callable[[], T]) -> tuple[int, T]:
    with isolated():
        return number, task()


def _start_worker(parent: int, _imports: object) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
