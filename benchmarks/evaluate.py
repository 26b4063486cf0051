"""``opebench evaluate`` on files: 10 context columns, 3 of them categorical, and 50 actions."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import opebench, python, table
from speed import COLUMNS
lazy import duckdb
lazy from speed_jobs import SHAPES, draw

JOBS = {
    "weighting, logged propensities": "--propensity p --estimators ips,snips,sn-shrinkage",
    "the defaults, logged propensities": "--propensity p",
    "the defaults, both models fitted": "",
}


def write(folder: str, rows: int) -> None:
    log = duckdb.from_df(draw(rows, *SHAPES["long"][1:]))
    for suffix in ("csv", "parquet", "jsonl"):
        log.query("log", f"COPY log TO '{Path(folder, f'log.{suffix}')}'")


def rows() -> Iterator[list[str]]:
    for size in (1000, 100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            python(__file__, folder, size)  # apart, or its memory would count as theirs
            cases = [("csv", name) for name in JOBS]
            for suffix, name in [*cases, ("parquet", cases[0][1]), ("jsonl", cases[0][1])]:
                command = f"evaluate {folder}/log.{suffix} {COLUMNS} {JOBS[name]} --format json"
                usage = opebench(command)
                yield [f"{size:,}", suffix, name, f"{usage.seconds:.1f}", f"{usage.megabytes:.0f}"]


def main() -> None:
    table(["rows", "file", "estimators", "seconds", "MB"], rows())


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]))
