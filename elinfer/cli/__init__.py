"""The command line.

Each module here that defines ``add_parser(subparsers)`` is a command. All are imported at every
start, so they import NumPy and the library only inside their functions.
"""

import argparse
import importlib
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence

from elinfer import __version__
from elinfer.cli.output import say
from elinfer.cli.parsing import Parser
from elinfer.errors import ConvergenceError, InputError

NO_ANSWER, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command."""
    parser = Parser(
        prog="elinfer",
        description="Generalized empirical likelihood: tests, intervals and regions that assume "
        "no distribution.",
        epilog="Try: elinfer mean statsmodels:engel --null 950 600 --plot region.png",
    )
    parser.add_argument("--version", action="version", version=f"elinfer {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(__path__):
        if not module.ispkg:
            command = importlib.import_module(f"{__name__}.{module.name}")
            if hasattr(command, "add_parser"):
                command.add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 for bad input, 1 if no solver converged."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Its encoding may lack letters such as χ.
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = build_parser().parse_args(argv)
        # Held back until the end, so that a refusal is the only line on standard error.
        with warnings.catch_warnings(record=True) as caught:
            status = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        say("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return BAD_INPUT
    except (InputError, ConvergenceError) as error:
        say("error", str(error))
        return NO_ANSWER if isinstance(error, ConvergenceError) else BAD_INPUT
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        say("warning", message)
    return status or 0
