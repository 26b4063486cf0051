"""One MGPolicy training on the CPU and, if there is one, on the GPU: the whole command."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch
from measure import opebench, table

PAPER = "mgpolicy:dim=128:layers=3:heads=8:candidates=20"
JOBS = [
    ("graph", "mgpolicy"),
    ("graph", PAPER),
    ("ml-100k", "mgpolicy"),
    ("douban-book", "mgpolicy"),
]


def timings() -> Iterator[list[str]]:
    folder = Path(os.environ.get("OPEBENCH_DATA", "."))
    for scenario, learner in JOBS:
        if scenario != "graph" and not (folder / scenario).is_dir():
            yield [scenario, learner, "not in OPEBENCH_DATA", "", "", ""]
            continue
        command = f"learn --scenario {scenario} --learners {learner} --trials 1 --device"
        cpu, gpu = opebench(f"{command} cpu"), ["no GPU", ""]
        if torch.cuda.is_available():
            seconds = opebench(f"{command} cuda").seconds
            gpu = [f"{seconds:.0f}", f"{cpu.seconds / seconds:.1f}"]
        yield [scenario, learner, f"{cpu.seconds:.0f}", f"{cpu.megabytes:,.0f}", *gpu]


def main() -> None:
    table(["scenario", "learner", "CPU: seconds", "MB", "GPU: seconds", "ratio"], timings())
