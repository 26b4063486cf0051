"""The jobs that users wait for, each beside release 0.1.0, DoubleML or obp, as ratios from one run.

``make bench ONLY=speed:long,knn`` runs the rows with those names. Each side of a row runs in a
process of its own, on the same input. ``speed_jobs.py`` makes the inputs, and times the calls.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from measure import Usage, python, released, table

HERE = Path(__file__).resolve().parent
JOBS = HERE / "speed_jobs.py"
COLUMNS = "--action item --reward click --target-action new --context " + ",".join(
    f"x{k}" for k in range(10)
)

type Environment = dict[str, str]
type Sides = tuple[Usage, Usage]
"""The rival's usage, and this checkout's."""


class Row(NamedTuple):
    job: str
    rival: str
    goal: float
    measure: Callable[[Environment], Sides]
    """It gets the environment in which Python imports the release."""


def command(line: str, release: Environment, repeats: int = 1) -> Sides:
    """Time a whole command in both versions, in turns, and keep each one's fastest run."""
    arguments = "-m", "opebench", *line.split()
    runs = [[python(*arguments, environment=x) for x in (release, {})] for _ in range(repeats)]
    old, new = (min(side, key=lambda usage: usage.seconds) for side in zip(*runs, strict=True))
    return old, new


def evaluate_file(shape: str, release: Environment) -> Sides:
    with tempfile.TemporaryDirectory() as folder:
        python(JOBS, "write", shape, path := Path(folder, "log.csv"))
        return command(f"evaluate {path} {COLUMNS} --format json", release)


def call(*arguments: object, environment: Environment | None = None) -> Usage:
    """Measure a job that times its own call, without its imports and the making of its log."""
    usage = python(JOBS, *arguments, environment=environment)
    seconds, cpu = json.loads(usage.output)
    return replace(usage, seconds=seconds, cpu=cpu)


def beside_doubleml(rows: int, _: Environment) -> Sides:
    return call("doubleml", rows), call("treatment", rows)


def beside_obp(rows: int, actions: int, logs: int, _: Environment) -> Sides:
    def side(name: str) -> Usage:
        usage = python(HERE / "peer.py", name, rows, actions, logs, one_thread=True)
        cpu = json.loads(usage.output)[0]
        return replace(usage, seconds=cpu, cpu=cpu)

    return side("theirs"), side("ours")


def knn(release: Environment) -> Sides:
    return call("knn", environment=release), call("knn")


ROWS = {
    "long": Row(
        "`evaluate`, 1,000,000 rows, 50 actions, both models fitted",
        "0.1.0",
        2,
        partial(evaluate_file, "long"),
    ),
    "wide": Row(
        "`evaluate`, 20,000 rows, 1,000 actions, a column of 500 categories",
        "0.1.0",
        5,
        partial(evaluate_file, "wide"),
    ),
    **{
        f"doubleml-{name}": Row(
            f"`evaluate` without propensities, {rows:,} rows",
            "DoubleML",
            3,
            partial(beside_doubleml, rows),
        )
        for name, rows in {"small": 5000, "medium": 100_000, "large": 1_000_000}.items()
    },
    **{
        name: Row(
            f"`learn` on {title}, the default learners, 2 trials",
            "0.1.0",
            2,
            partial(command, f"learn --scenario {name} --trials 2"),
        )
        for name, title in {"coat": "Coat", "digits": "`digits`"}.items()
    },
    "knn": Row("`approx-knn`, 200,000 rows", "0.1.0", 4, knn),
    **{
        f"obp-{actions}": Row(
            f"Seven estimators and their models, {rows:,} rows × {actions:,} actions",
            "obp",
            goal,
            partial(beside_obp, rows, actions, logs),
        )
        for rows, actions, logs, goal in [
            (10_000, 10, 5, 4),
            (100_000, 100, 1, 30),
            (100_000, 1000, 1, 100),
        ]
    },
    "table": Row("`run`, the default table", "0.1.0", 1, partial(command, "run", repeats=2)),
    "help": Row("`--help`", "0.1.0", 1, partial(command, "--help", repeats=10)),
}


def lines(names: tuple[str, ...], release: Environment) -> Iterator[list[object]]:
    for name in names:
        row = ROWS[name]
        theirs, ours = row.measure(release)
        ratio = theirs.seconds / ours.seconds
        yield [
            f"`{name}`",
            row.job,
            row.rival,
            f"{theirs.seconds:.3g} / {ours.seconds:.3g}",
            f"**{ratio:.1f}**",
            f"{row.goal}" if round(ratio, 1) >= row.goal else f"{row.goal}, missed",
            f"{theirs.cpu / ours.cpu:.1f}",
            f"{theirs.megabytes:,.0f} / {ours.megabytes:,.0f}",
        ]


def main(*names: str) -> None:
    if unknown := set(names) - set(ROWS):
        raise SystemExit(f"unknown row {unknown.pop()}. Known: {', '.join(ROWS)}")
    print(f"Cores: {os.process_cpu_count()}\n")
    header = ["name", "job", "beside", "seconds, theirs / ours", "speed-up", "goal"]
    with released() as release:
        table(
            [*header, "speed-up in CPU time", "MB, theirs / ours"],
            lines(names or (*ROWS,), release),
        )
