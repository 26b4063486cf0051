"""Time and peak memory of work that is done in a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu: float
    megabytes: float
    """The peak of the largest process."""

    output: str


def python(*arguments: object, one_thread: bool = False) -> Usage:
    """Run Python with ``arguments``, outside the checkout, and measure it."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | (ONE_THREAD if one_thread else {})
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, cwd=tempfile.gettempdir()
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    cpu = usage.ru_utime + usage.ru_stime
    return Usage(time.perf_counter() - start, cpu, usage.ru_maxrss / unit, output)


def opebench(command: str) -> Usage:
    """Measure ``opebench COMMAND``."""
    return python("-m", "opebench", *command.split())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
