"""What each command does with its options: call the Python function, and print its result."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import opebench
from opebench.cli.arguments import read_arguments
from opebench.core.errors import InputError, unknown
from opebench.experiments.config import (
    EvaluateConfig,
    LearnConfig,
    Plugins,
    RunConfig,
    VerdictsConfig,
)
from opebench.experiments.options import Option, Options, any_case
lazy from opebench.core.method import list_requests
lazy from opebench.core.plugins import load_plugins
lazy from opebench.experiments.verdict_suite import verdict_suite
lazy from opebench.report.catalogue import catalogue, overview
lazy from opebench.report.formats import show
lazy from opebench.report.tables.evaluate import evaluate_document
lazy from opebench.report.tables.learn import learn_document
lazy from opebench.report.tables.run import run_document
lazy from opebench.report.tables.verdicts import verdicts_document
lazy from opebench.report.write import report


class _Format(Options):
    format: Annotated[
        Literal["table", "json", "csv", "markdown", "latex"],
        any_case,
        Option("How to print the result.", "table|json|csv|markdown|latex"),
    ] = "table"


class _File(Options):
    config: Annotated[Path | None, Option("Read options from this file.", "FILE.toml")] = None


class _Versus(Options):
    versus: Annotated[str | None, Option("Also test this learner against each other one.")] = None


class _Report(_Versus):
    folder: Annotated[
        Path | None, Option("What --out named in run, learn or evaluate.", "DIR", "argument")
    ] = None


class _List(_Format):
    name: Annotated[
        str | None,
        Option(
            "A name, such as uips, or a kind, such as scenarios, to show in detail.",
            form="argument",
        ),
    ] = None
    plugins: Plugins = []


def execute(command: str, summary: str, words: Sequence[str]) -> int:
    """Run a command on the words that follow its name, and return the exit code."""
    action, models = _COMMANDS[command]
    return action(read_arguments(command, summary, models, words))


def _run(given: dict[str, Any]) -> int:
    form = _taken(_Format, given).format
    RunConfig.read(given)  # as keywords, a log's options would pass for a scenario's settings
    result = opebench.run(**given)
    show(run_document(result), form)
    notes = []
    if form == "csv" and len(result.intervals):
        notes.append("CSV holds the MSE table alone. For the intervals, use --format json.")
    return _finish([*notes, *result.warnings], result.failures, form)


def _evaluate(given: dict[str, Any]) -> int:
    form = _taken(_Format, given).format
    result = opebench.evaluate(given.pop("log", None), **given)
    show(evaluate_document(result), form)
    notes = result.plan["notes"] if form == "csv" else []
    return _finish([*notes, *result.warnings], result.failures, form)


def _learn(given: dict[str, Any]) -> int:
    form, versus = _taken(_Format, given).format, _taken(_Versus, given).versus
    labels = [x.strip().lower() for x in list_requests(",".join(LearnConfig.read(given).learners))]
    if versus is not None and versus.lower() not in labels:
        raise unknown("learner of this run", versus, labels)
    result = opebench.learn(**given)
    show(document := learn_document(result, versus), form)
    notes, records = [], document.extras.get("targets", [])
    if form == "csv" and (len(records) > len(result.table) or "periods" in document.extras):
        notes.append(
            "CSV holds the first reward on the whole log. For other rewards, segments and "
            "periods, use --format json."
        )
    return _finish([*notes, *result.warnings], result.failures, form)


def _verdicts(given: dict[str, Any]) -> int:
    form = _taken(_Format, given).format
    show(verdicts_document(verdict_suite(**given)), form)
    return 0


def _report(given: dict[str, Any]) -> int:
    options = _Report.read(given)
    if options.folder is None:
        raise InputError("name the run's folder: opebench report DIR")
    print(*report(options.folder, options.versus), sep="\n")
    return 0


def _list(given: dict[str, Any]) -> int:
    options = _List.read(given)
    load_plugins(options.plugins)
    is_overview = options.name is None and options.format == "table"
    show(overview() if is_overview else catalogue(options.name), options.format)
    return 0


def _taken[O: Options](model: type[O], given: dict[str, Any]) -> O:
    """Take the options that only the command line has out of those that were given."""
    return model.read({name: given.pop(name, None) for name in model.model_fields})


def _finish(warnings: Iterable[str], failures: Mapping[str, str], form: str) -> int:
    """Say on standard error what the printed result does not show to a reader."""
    if form in ("csv", "json"):
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
    if not (form == "table" and sys.stdout.isatty()):
        for label, error in failures.items():
            print(f"error: {label} failed: {error}", file=sys.stderr)
    return 1 if failures else 0


_COMMANDS: dict[str, tuple[Callable[[dict[str, Any]], int], Sequence[type[Options]]]] = {
    "run": (_run, [RunConfig, _File, _Format]),
    "evaluate": (_evaluate, [EvaluateConfig, _File, _Format]),
    "learn": (_learn, [LearnConfig, _Versus, _File, _Format]),
    "verdicts": (_verdicts, [VerdictsConfig, _File, _Format]),
    "report": (_report, [_Report]),
    "list": (_list, [_List]),
}
