"""Running trials on Dask. Workers need opebench, and none of our files."""

import io
import logging
import pickle
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import cloudpickle
import distributed
import numpy as np
from dask import config

from opebench import __version__
from opebench.core.errors import InputError, RunError
from opebench.experiments.isolation import isolated

CONNECT_SECONDS = 5
WORKER_SECONDS = 30
SHARED_BYTES = 2**16
"""An array of this size goes to the cluster once, and not with each trial that uses it."""

_LEAVE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
"""Run in each local worker. The parent stops it, where Ctrl-C would make it print a traceback."""

_ONE_AT_A_TIME = threading.Lock()  # trials set thread counts and seeds for their whole process


def on_cluster[T](
    tasks: Sequence[Callable[[], T]], workers: int, scheduler: str | None
) -> Generator[T]:
    """Yield each task's result. Without a scheduler, start ``workers`` on this machine."""
    with _connect(workers, scheduler) as client:
        shared: dict[int, tuple[np.ndarray, Any]] = {}
        waiting = (_submit(client, task, shared) for task in tasks)
        running: Any = distributed.as_completed(loop=client.loop)  # type: ignore[no-untyped-call]
        try:
            while True:
                # Two a worker, counted anew, keeps a growing cluster busy and the scheduler light.
                room = 2 * max(1, len(client.nthreads())) - running.count()
                running.update(list(islice(waiting, max(room, 0))))
                if running.is_empty():
                    return
                yield next(running).result()
        except distributed.KilledWorker as error:
            raise RunError(
                f"workers keep dying, for lack of memory or in a plug-in: {error}"
            ) from None
        except (OSError, distributed.CancelledError) as error:
            raise RunError(f"lost the connection to the cluster: {error}") from None
        except ImportError as error:
            raise RunError(f"a worker lacks a package: {error}. Install it there") from None


@contextmanager
def _connect(workers: int, scheduler: str | None) -> Iterator[Any]:
    dask: Any = distributed
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")
        # Dask's default returns each freed array to the system, which doubles a trial's time.
        stack.enter_context(
            config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
        )
        address = scheduler or stack.enter_context(
            dask.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                memory_limit=None,
                silence_logs=logging.CRITICAL,
                preload=[_LEAVE_CTRL_C],
            )
        )
        try:
            client = stack.enter_context(dask.Client(address, timeout=CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {scheduler}: {error}. Start one with "
                "`dask scheduler`, and give its address as tcp://HOST:PORT"
            ) from None
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise InputError(
                f"no worker has joined {scheduler}. Start one with `dask worker {scheduler}`"
            ) from None
        # A lambda is sent whole, so a worker without opebench can still answer.
        found = client.run(lambda: __import__("opebench").__version__, on_error="return")
        for worker, version in found.items():
            if version != __version__:
                raise InputError(
                    f"the worker {worker} needs opebench {__version__}, not: {version}"
                )
        yield client


def _submit[T](
    client: Any, task: Callable[[], T], shared: dict[int, tuple[np.ndarray, Any]]
) -> Any:
    arrays: dict[int, Any] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, thing: Any) -> int | None:
            if type(thing) is not np.ndarray or thing.nbytes < SHARED_BYTES:
                return None
            if id(thing) not in shared:
                # As a task's result, and not scattered, it survives the worker that holds it.
                future = client.submit(pickle.loads, pickle.dumps(thing), pure=False)
                shared[id(thing)] = thing, future
            arrays[id(thing)] = shared[id(thing)][1]
            return id(thing)

    Pickler(payload := io.BytesIO()).dump(task)
    return client.submit(_perform, payload.getvalue(), list(arrays), *arrays.values(), pure=False)


def _perform(payload: bytes, ids: list[int], *arrays: np.ndarray) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> np.ndarray:
            return arrays[ids.index(number)]

    with _ONE_AT_A_TIME:
        task = Unpickler(io.BytesIO(payload)).load()
        with isolated():
            return task()
