"""The command line. A command imports its work only when it is called, so that help is quick."""

import atexit
import gc
import os
import sys
import warnings
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from typing import Any

from opebench import __version__
from opebench.core.errors import FitWarning, InputError, RunError, StoreWarning, unknown
lazy from opebench.cli import commands

COMMANDS = {
    "run": "Measure the error of estimators, on scenarios or on simulations of your log.",
    "evaluate": "Estimate the value of target policies from your own log.",
    "learn": "Train policies on logs, and score them on what they never saw.",
    "verdicts": "Score the verdicts of evaluate on logs whose true values are known.",
    "report": "Write a stored run's tables, figures and HTML page in its folder.",
    "list": "Show the methods, the scenarios and their settings.",
}


def main() -> None:
    """Run the command in ``sys.argv``. Exit with 2 for bad input, and with 1 for a failure."""
    atexit.register(gc.freeze)  # a last collection of torch's objects would take a second
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # results show them
            warnings.simplefilter("always", StoreWarning)
            warnings.showwarning = _show_warning
            try:
                sys.exit(_dispatch(sys.argv[1:]))
            finally:
                sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except (InputError, RunError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has seen enough
            what = f"use {error.filename}" if error.filename else "write the output"
            print(f"error: cannot {what}: {error.strerror or error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        sys.exit(1)


def _dispatch(words: list[str]) -> int:
    listing = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    parser = ArgumentParser(
        "opebench",
        usage="opebench COMMAND [options]",
        description=f"A benchmark for off-policy evaluation and learning.\n\ncommands:\n{listing}",
        epilog="`opebench COMMAND --help` shows a command's options.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    if not words or words[0].startswith("-"):
        if parser.parse_args(words).version:
            print(f"opebench {__version__}")
            return 0
        parser.print_help(sys.stderr)
        return 2
    if words[0] not in COMMANDS:
        raise unknown("command", words[0], COMMANDS)
    return commands.execute(words[0], COMMANDS[words[0]], words[1:])


def _show_warning(message: Warning | str, *_where: Any, **_more: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
