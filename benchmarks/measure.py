"""Time and peak memory of work that is done in a fresh process."""

import compileall
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

RELEASE = "fe7b21d"
ROOT = Path(__file__).resolve().parent.parent
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu: float
    megabytes: float
    """The peak of the largest process."""

    output: str


def python(
    *arguments: object, one_thread: bool = False, environment: dict[str, str] | None = None
) -> Usage:
    """Run Python with ``arguments``, outside the checkout, and measure it."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | (environment or {}) | (ONE_THREAD if one_thread else {})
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


@contextmanager
def released() -> Iterator[dict[str, str]]:
    """Unpack release 0.1.0, and give the environment in which Python imports it.

    Both versions are compiled first, as an installation would compile them.
    """
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(source := Path(folder, "source"))
        Path(folder, "opebench").symlink_to("source/opebench")
        for package in ("opebench", "estimators", "policies", "synthetic"):
            for root in (source, ROOT):
                compileall.compile_dir(root / package, quiet=1)
        yield os.environ | {"PYTHONPATH": folder}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
