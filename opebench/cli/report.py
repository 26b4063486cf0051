"""``opebench report``"""

from pathlib import Path
from typing import Annotated

import typer

from opebench.cli.options import text
lazy from opebench.report.write import report as write_report


def report(
    folder: Annotated[
        Path, typer.Argument(help="What --out named in run, learn or evaluate.", metavar="DIR")
    ],
    versus: Annotated[
        str | None, text("Also test this learner against each other one.", metavar="NAME")
    ] = None,
) -> None:
    """Write a stored run's tables, figures and HTML page in its folder."""
    print(*write_report(folder, versus), sep="\n")
