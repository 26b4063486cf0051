"""``opebench evaluate`` on files: 10 context columns, 3 of them categorical, and 50 actions."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import opebench, python, table

COLUMNS = "--action item --reward click --target-action new --context " + ",".join(
    f"x{k}" for k in range(10)
)
JOBS = {
    "weighting, logged propensities": "--propensity p --estimators ips,snips,sn-shrinkage",
    "the defaults, logged propensities": "--propensity p",
    "the defaults, both models fitted": "",
}


def write(folder: str, rows: int) -> None:
    import duckdb
    import pandas as pd

    from opebench.synthetic import SCENARIOS

    settings = SCENARIOS["synthetic"](n=rows, contexts=rows, actions=50, target="model-greedy")
    world = settings.world(None)
    log = settings.sample(world).log
    frame = pd.DataFrame(log.context.round(4)).add_prefix("x")
    for name in ("x0", "x1", "x2"):
        frame[name] = pd.qcut(frame[name], 8, labels=list("abcdefgh"))
    new = world.model_scores(world.test).argmax(axis=1)
    frame = frame.assign(item=log.action, click=log.reward.astype(int), p=log.propensity, new=new)
    for suffix in ("csv", "parquet", "jsonl"):
        duckdb.sql(f"COPY frame TO '{Path(folder, f'log.{suffix}')}'")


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
