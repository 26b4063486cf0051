"""Sharing the blocks of a pass among the cores. Results never depend on the number of threads."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

MAX_THREADS = 8
MIN_PARTS = 6
"""Fewer blocks than this take less time than starting the threads."""

_is_worker = ContextVar("is_worker", default=False)


def thread_count() -> int:
    """Return the usable cores, or OMP_NUM_THREADS, which joblib and Dask set in their workers."""
    if _is_worker.get():
        return 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(MAX_THREADS, int(asked) if asked.isdigit() else os.process_cpu_count() or 1))


def in_threads[T, R](
    work: Callable[[T], R], parts: Iterable[T], least: float = MIN_PARTS
) -> Iterator[R]:
    """Yield ``work(part)`` for each part, in order. With under ``least`` parts, use no threads."""
    parts, count = list(parts), thread_count()
    if count == 1 or len(parts) < least:
        yield from map(work, parts)
        return
    context = copy_context()  # it holds NumPy's handling of floating-point errors
    context.run(_is_worker.set, True)
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(lambda x: context.copy().run(work, x), parts, buffersize=2 * count)


def for_each[T](work: Callable[[T], object], parts: Iterable[T], least: float = MIN_PARTS) -> None:
    """Do work that writes each part's results to a place of its own."""
    for _ in in_threads(work, parts, least):
        pass
