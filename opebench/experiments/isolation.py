"""The surroundings in which work is done, so that it comes out the same anywhere."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache

from threadpoolctl import ThreadpoolController


@contextmanager
def isolated() -> Iterator[None]:
    """Use one BLAS thread, which fixes the order of sums, and keep prints out of the results."""
    with _thread_pools(len(sys.modules)).limit(limits=1), redirect_stdout(sys.stderr):
        yield


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather what the models warn of, to be shown with the results. The list fills on exit."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.simplefilter("always", UserWarning)
        yield messages
    meant = (each for each in caught if issubclass(each.category, UserWarning))
    messages += dict.fromkeys(" ".join(str(each.message).split()) for each in meant)


@lru_cache(1)
def _thread_pools(_imports: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, and only an import can add one."""
    return ThreadpoolController()
