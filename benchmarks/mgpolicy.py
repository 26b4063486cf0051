"""One MGPolicy training on the CPU and, if there is one, on the GPU: the whole command."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch
from measure import opebench, table

PAPER = "mgpolicy:dim=128:layers=3:heads=8:candidates=20"
JOBS = [
    ("graph", "mgpolicy", "feedback=simulated"),
    ("graph", PAPER, "feedback=simulated"),
    ("ml-100k", "mgpolicy", "feedback=real"),
    ("douban-book", "mgpolicy", "draws=20"),
    ("douban-book", "mgpolicy", "feedback=real"),
]


def timings() -> Iterator[list[str]]:
    folder = Path(os.environ.get("OPEBENCH_DATA", "."))
    for scenario, learner, setting in JOBS:
        if scenario != "graph" and not (folder / scenario).is_dir():
            yield [scenario, learner, setting, "not in OPEBENCH_DATA", "", "", ""]
            continue
        command = f"learn --scenario {scenario} --learners {learner} --set {setting} --trials 1"
        cpu, gpu = opebench(f"{command} --device cpu"), ["no GPU", ""]
        if torch.cuda.is_available():
            seconds = opebench(f"{command} --device cuda").seconds
            gpu = [f"{seconds:.0f}", f"{cpu.seconds / seconds:.1f}"]
        yield [scenario, learner, setting, f"{cpu.cpu:.0f}", f"{cpu.megabytes:,.0f}", *gpu]


def main() -> None:
    table(
        ["scenario", "learner", "setting", "CPU seconds", "MB", "GPU: seconds", "ratio"], timings()
    )
