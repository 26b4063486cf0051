"""``opebench run``"""

from typing import Annotated

import opebench
from opebench.cli import options
from opebench.cli.options import text
lazy from opebench.report.formats import show
lazy from opebench.report.tables.run import run_document


def run(
    estimators: Annotated[
        str | None, text("As in uips,shrinkage:lam=10. See `opebench list`.")
    ] = None,
    scenario: Annotated[str | None, text("Where logs come from.  [default: digits]")] = None,
    set: options.Sets = None,
    trials: Annotated[int | None, text("Logs for each cell.  [default: 20]", metavar="N")] = None,
    intervals: Annotated[
        str | None, text("Also measure the coverage and width of these, as in el,bootstrap.")
    ] = None,
    seed: options.Seed = None,
    jobs: options.Jobs = None,
    backend: options.Backend = None,
    scheduler: options.Scheduler = None,
    config: options.Config = None,
    plugin: options.Plugins = None,
    out: options.Out = None,
    data_dir: options.DataDir = None,
    format: options.Format = None,
) -> None:
    """Measure the error of estimators where the true value is known."""
    arguments, form = options.gather(**locals(), cells=None)
    result = opebench.run(**arguments)
    show(run_document(result), form)
    left_out = ["CSV holds the MSE table alone. For the intervals, use --format json."]
    options.finish(
        left_out * (form == "csv" and len(result.intervals) > 0) + result.warnings,
        result.failures,
        form,
    )
