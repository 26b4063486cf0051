"""Running trials side by side: in this machine's processes, or on a Dask cluster."""

import atexit
import gc
import math
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from pickle import PicklingError

import joblib
import psutil
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from opebench.core.errors import InputError, RunError
from opebench.core.plugins import code_by_value, user_modules
from opebench.experiments.config import SweepConfig
from opebench.experiments.isolation import isolated
lazy from opebench.experiments.cluster import on_cluster

RESTARTS = 2
"""How often in a row workers may die, with no trial finished between, before a run gives up."""


@dataclass(frozen=True)
class Pool:
    """Where trials run. It never changes their results."""

    workers: int
    dask: bool = False
    scheduler: str | None = None

    @classmethod
    def of(cls, config: SweepConfig) -> Pool:
        """Return the pool that a config asks for."""
        backend = config.backend or ("dask" if config.scheduler else "joblib")
        if config.scheduler and backend != "dask":
            raise InputError("a scheduler is for --backend dask")
        if backend == "dask" and find_spec("distributed") is None:
            raise InputError("the dask backend needs Dask: pip install 'dask[distributed]'")
        return cls(config.jobs or joblib.cpu_count(), backend == "dask", config.scheduler)

    def for_memory(self, needs: Mapping[str, float]) -> Pool:
        """Refuse trials that cannot fit in memory, and run no more at once than can.

        Args:
            needs: The bytes that one trial takes, by the name of its cell.
        """
        cell = max(needs, key=needs.__getitem__)
        if self.scheduler or not needs[cell]:
            return self
        memory, limit = psutil.virtual_memory(), container_memory()
        if needs[cell] > (total := min(memory.total, limit)):
            raise InputError(
                f"a trial of {cell} needs about {needs[cell] / 1e9:,.1f} GB of memory, and this "
                f"{'container' if limit < memory.total else 'machine'} has {total / 1e9:.1f} GB. "
                "Make it smaller"
            )
        free = min(memory.available, limit - psutil.Process().memory_info().rss)
        return replace(self, workers=max(1, min(self.workers, int(free // needs[cell]))))

    def execute[T](
        self, tasks: Sequence[Callable[[], T]], keep: Callable[[T], object], title: str = "Trials"
    ) -> None:
        """Hand each task's result to ``keep`` as it finishes, with a progress bar on a terminal."""
        if not tasks:
            return
        workers = min(self.workers, len(tasks))
        with ExitStack() as stack:
            if self.dask or workers > 1:
                stack.enter_context(code_by_value())
            if self.dask:
                results = on_cluster(tasks, workers, self.scheduler)
            elif workers > 1:
                results = _on_processes(tasks, workers)
            else:
                results = (_perform(0, task)[1] for task in tasks)
            finished: Iterable[T] = stack.enter_context(closing(results))
            if len(tasks) > 1 and sys.stderr.isatty():
                columns = (*Progress.get_default_columns(), MofNCompleteColumn())
                bar = Progress(*columns, console=Console(stderr=True), transient=True)
                finished = stack.enter_context(bar).track(results, len(tasks), description=title)
            for result in finished:
                keep(result)


def container_memory(root: Path = Path("/")) -> float:
    """Return the bytes that Linux's control groups allow this process, or else infinity."""
    limits, listing = [math.inf], root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in ("", "memory"):  # versions 2 and 1
            name = "memory.limit_in_bytes" if controller else "memory.max"
            for each in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # it is not mounted, or its limit is "max"
                    limits.append(
                        int((root / "sys/fs/cgroup" / controller / each / name).read_text())
                    )
    return min(limits)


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
    atexit.register(gc.freeze)  # the parent waits for its exit, which a last collection would slow
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
