"""A user's own log, from a file or a DataFrame."""

from dataclasses import replace
from typing import Any

from opebench.core.errors import InputError, RowError
from opebench.io import open_bandit
from opebench.io.builder import LogBuilder, LoggedData
from opebench.io.columns import Columns, Layout
from opebench.io.formats import open_log
lazy from opebench.io.adaptive import AdaptiveBuilder
lazy from opebench.io.candidates import CandidateBuilder
lazy from opebench.io.continuous import ContinuousBuilder
lazy from opebench.io.loggers import LoggersBuilder
lazy from opebench.io.rankings import RankingBuilder


def read_log(source: Any, columns: Columns) -> LoggedData:
    """Read a log, and the targets that its columns describe. See ``docs/log-files.md``.

    Args:
        source: A file, a folder or a pattern of files, ``-`` for standard input, or a frame of
            pandas, polars, Arrow or DuckDB.
        columns: Which columns play which part.

    Raises:
        InputError: The log cannot be used. The message names the file, the line and the column.
    """
    table = open_log(source, columns)
    layout = table.layout or open_bandit.layout(table) or Layout()
    columns = columns.over(layout.columns).as_in(table.names)
    builder = _builder_of(columns)(table, columns, layout)
    try:
        return replace(builder.build(), aliases=layout.aliases)
    except RowError as error:
        raise InputError(f"{builder.locate(error)}: {error.problem}") from None


def _builder_of(columns: Columns) -> type[LogBuilder]:
    """Tell the kind of log from the options, and refuse any that describe two kinds or none."""
    if columns.chosen and not columns.decision:
        raise InputError("--chosen needs --decision, the column that a request's candidates share")
    if columns.decision and not (columns.chosen or columns.position):
        raise InputError(
            "--decision needs --chosen if each row is a candidate, or --position if each row is a "
            "slot of a list. For rows that are merely related, use --group"
        )
    is_ranking = bool(columns.decision and columns.position and not columns.chosen)
    kinds = {
        "--chosen": columns.chosen,
        "a row for each slot (--decision, --position)": is_ranking,
        "--continuous": columns.continuous,
        "--adaptive": columns.adaptive,
    }
    if len(asked := [flag for flag, given in kinds.items() if given]) > 1:
        raise InputError(f"{asked[0]} and {asked[1]} describe different kinds of log. Give one")
    if columns.logger and asked:
        raise InputError(
            f"--logger does not go with {asked[0]}. Leave it out: with each row's own propensity, "
            "the answer is right if every logger covers the target"
        )
    if columns.logger_probs and not columns.logger:
        raise InputError("--logger-probs needs --logger, the column of each row's logger")
    if columns.action_features and not columns.decision:
        raise InputError(
            "--action-features needs a row for each candidate (--decision and --chosen), since a "
            "target may take an action other than the logged one"
        )
    for name in ("click_model", "target_scores", "logging_scores"):
        if getattr(columns, name) and not is_ranking:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} needs a row for each slot (--decision and --position)")
    if columns.chosen:
        return CandidateBuilder
    if is_ranking:
        return RankingBuilder
    if columns.continuous:
        return ContinuousBuilder
    if columns.adaptive:
        return AdaptiveBuilder
    return LoggersBuilder if columns.logger else LogBuilder
