"""The command line. Each command imports its work when it is called, so that help is instant."""

import sys
import warnings
from typing import Annotated

import typer

from opebench import __version__
from opebench.cli.evaluate import evaluate
from opebench.cli.learn import learn
from opebench.cli.list import list_
from opebench.cli.report import report
from opebench.cli.run import run
from opebench.core.errors import FitWarning, InputError, RunError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(run)
app.command()(evaluate)
app.command()(learn)
app.command()(report)
app.command("list")(list_)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"opebench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """A benchmark for off-policy evaluation and learning."""


def main() -> None:
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # the results show them
            app(prog_name="opebench")
    except (InputError, RunError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
