"""Time ``opebench report`` on stored runs from small to large. Making the runs is not timed."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import opebench, table

from opebench.estimators import RULES

LOG = Path(__file__).resolve().parent.parent / "tests/stored/format-1/log.csv"
TINY = "--scenario synthetic --set contexts=200"
MANY = ",".join([form + rule for rule in RULES for form in ("", "sn-", "dr-")][:45])

JOBS = {
    "An evaluation": f"evaluate {LOG} --action offer --reward paid --context age --target uniform",
    "3 cells × 9 estimators × 20 trials": f"run {TINY} --set n=200",
    "30 cells × 45 estimators × 20 trials, over three swept settings": (
        f"run {TINY} --estimators {MANY} --set n=100,200 --set tau=0.5,0.7,1,1.5,2"
        " --set target=uniform,model-greedy,model-softmax"
    ),
    "2 cells × 7 learners × 5 trials": f"learn {TINY} --set n=300,500 --set budget=1",
}


def rows() -> Iterator[list[str]]:
    for name, command in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            opebench(f"{command} --out {folder}")
            usage = opebench(f"report {folder}")
            page = (Path(folder) / "report.html").stat().st_size / 2**20
        figures = str(usage.output.count(".png"))
        yield [name, figures, f"{usage.cpu:.1f}", f"{usage.megabytes:.0f}", f"{page:.1f}"]


def main() -> None:
    table(["stored run", "figures", "CPU seconds", "MB", "the page's MB"], rows())
