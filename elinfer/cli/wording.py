"""The library's messages name its arguments. A command's must name its options."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from elinfer.errors import ConvergenceError, InputError

# Quoted text comes first, so that a user's column is never taken for an argument.
_WORDS = re.compile(
    r"""(?<![\w=])('[^']*'|"[^"]*")"""
    r"|(?<![\w./\\-])(?P<name>[a-z_]+)(?:(?P<sign>=)(?:True|'(?P<value>[^']*)'|(?P<number>\d))?)?"
    r"(?(sign)|(?![\w/\\]|\.\w))"
)


def with_own_options(run: Callable[[argparse.Namespace], Any]) -> Callable[..., Any]:
    """Wrap a command whose options are named after the library's arguments."""

    def wrapped(arguments: argparse.Namespace) -> Any:
        def option(found: re.Match[str]) -> str:
            name = found["name"]
            if not name or name not in arguments or not (found["sign"] or "_" in name):
                return found[0]
            value = found["value"] or found["number"]
            return " ".join(filter(None, [f"--{name.replace('_', '-')}", value]))

        try:
            return run(arguments)
        except (InputError, ConvergenceError) as error:
            error.args = (_WORDS.sub(option, str(error)),)
            raise

    return wrapped
