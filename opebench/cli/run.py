"""``opebench run``"""

import sys
from typing import Annotated

import typer

from opebench.cli import options
from opebench.cli.options import text


def run(
    estimators: Annotated[
        str | None, text("As in uips,shrinkage:lam=10. See `opebench list`.")
    ] = None,
    scenario: Annotated[str | None, text("Where logs come from.  [default: digits]")] = None,
    sets: options.Sets = None,
    trials: Annotated[int | None, text("Logs for each cell.  [default: 20]", metavar="N")] = None,
    seed: options.Seed = None,
    jobs: options.Jobs = None,
    config: options.Config = None,
    plugin: options.Plugins = None,
    out: options.Out = None,
    data_dir: options.DataDir = None,
    format: options.Format = None,
) -> None:
    """Measure the error of estimators where the true value is known."""
    arguments, form = options.gather(
        config,
        estimators=estimators,
        scenario=scenario,
        set=sets,
        cells=None,
        trials=trials,
        seed=seed,
        jobs=jobs,
        plugin=plugin,
        out=out,
        data_dir=data_dir,
        format=format,
    )
    from opebench.experiments.run import run
    from opebench.report.formats import show
    from opebench.report.run import run_document

    result = run(**arguments)
    show(run_document(result), form)
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for label, error in result.failures.items():
        print(f"error: {label} failed: {error}", file=sys.stderr)
    raise typer.Exit(1 if result.failures else 0)
