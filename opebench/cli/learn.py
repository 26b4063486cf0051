"""``opebench learn``"""

from pathlib import Path
from typing import Annotated

import typer

import opebench
from opebench.cli import options
from opebench.cli.options import text
from opebench.core.errors import InputError, unknown
lazy from opebench.experiments.learn import COLUMNS, DEFAULT_LEARNERS
lazy from opebench.report.formats import show
lazy from opebench.report.tables.learn import learn_document


def learn(
    log: Annotated[
        Path | None, typer.Argument(help="Your own log, in place of a scenario. As for evaluate.")
    ] = None,
    learners: Annotated[str | None, text("As in ce,uips:lam=10,best. See `opebench list`.")] = None,
    scenario: Annotated[str | None, text("Where tasks come from.  [default: digits]")] = None,
    set: options.Sets = None,
    trials: Annotated[int | None, text("Tasks for each cell.  [default: 5]", metavar="N")] = None,
    versus: Annotated[
        str | None, text("Also test this learner against each other one.", metavar="NAME")
    ] = None,
    device: Annotated[str | None, text("[default: auto]", metavar="auto|cpu|cuda")] = None,
    action: options.Action = None,
    reward: options.Reward = None,
    propensity: options.Propensity = None,
    context: options.Context = None,
    group: options.Group = None,
    position: options.Position = None,
    reward_range: options.RewardRange = None,
    min_propensity: options.MinPropensity = None,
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
    """Train policies on logs, and score them on what they never saw."""
    arguments, form = options.gather(**locals(), cells=None)
    if "log" not in arguments and (named := [name for name in COLUMNS if name in arguments]):
        raise InputError(f"--{named[0]} names a column, so name the log: opebench learn LOG ...")
    if (versus := arguments.pop("versus", None)) is not None:
        asked = arguments.get("learners", DEFAULT_LEARNERS)
        labels = [
            x.strip().lower() for x in (asked.split(",") if isinstance(asked, str) else asked)
        ]
        if str(versus).lower() not in labels:
            raise unknown("learner of this run", versus, labels)
    result = opebench.learn(**arguments)
    show(learn_document(result, versus), form)
    options.finish(result.warnings, result.failures, form)
