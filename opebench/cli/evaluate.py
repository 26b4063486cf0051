"""``opebench evaluate``"""

from pathlib import Path
from typing import Annotated

import typer

import opebench
from opebench.cli import options
from opebench.cli.options import text
from opebench.core.errors import InputError
lazy from opebench.datasets.downloads import data_folder
lazy from opebench.report.evaluate import evaluate_document
lazy from opebench.report.formats import show

Several = list[str] | None
Model = Annotated[str | None, text("A scikit-learn model's import path.", metavar="CLASS")]


def evaluate(
    log: Annotated[
        Path | None, typer.Argument(help="CSV, TSV, Parquet, JSON Lines, Open Bandit or dsjson.")
    ] = None,
    action: options.Action = None,
    reward: options.Reward = None,
    propensity: options.Propensity = None,
    context: options.Context = None,
    group: options.Group = None,
    position: options.Position = None,
    target: Annotated[Several, text("A zoo policy, such as uniform.", metavar="NAME")] = None,
    target_action: Annotated[
        Several, text("The action that a target takes.", metavar="COL")
    ] = None,
    target_prob: Annotated[
        Several, text("A target's probability of the logged action.", metavar="COL")
    ] = None,
    target_probs: Annotated[
        Several, text("A target's probabilities, in columns PREFIX + action.", metavar="PREFIX")
    ] = None,
    target_policy: Annotated[
        list[Path] | None, text("A policy that `learn --out` saved.", metavar="DIR")
    ] = None,
    estimators: Annotated[
        str | None, text("The first is the headline.  [default: auto, ...]")
    ] = None,
    reward_range: options.RewardRange = None,
    min_propensity: options.MinPropensity = None,
    level: Annotated[float | None, text("Of the intervals.  [default: 0.95]", metavar="P")] = None,
    reward_model: Model = None,
    logging_model: Model = None,
    seed: options.Seed = None,
    jobs: Annotated[int | None, text("Has no effect: one log is one job.", metavar="N")] = None,
    config: options.Config = None,
    plugin: options.Plugins = None,
    out: options.Out = None,
    data_dir: Annotated[Path | None, text("Where to look for LOG as well.", metavar="DIR")] = None,
    format: options.Format = None,
) -> None:
    """Estimate the value of target policies from your own log."""
    arguments, form = options.gather(**locals())
    if "log" not in arguments:
        raise InputError("name the log: opebench evaluate LOG --action COL --reward COL ...")
    arguments.pop("jobs", None)
    folder, path = data_folder(arguments.pop("data_dir", None)), Path(arguments.pop("log"))
    if folder and not path.exists() and (folder / path).exists():
        path = folder / path
    result = opebench.evaluate(path, **arguments)
    show(evaluate_document(result), form)
    notes = result.plan["notes"] if form == "csv" else []
    options.finish([*notes, *result.warnings], result.failures, form)
