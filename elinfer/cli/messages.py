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
# A message may open with an argument that stands for several options.
_ROLE = re.compile(r"^(?:y|denominator|rows|columns|condition|means|totals): ")
_SUBJECT = re.compile(r":| must | names ")


def with_own_options(run: Callable[[argparse.Namespace], Any]) -> Callable[..., Any]:
    """Wrap a command whose options are named after the library's arguments."""

    def wrapped(arguments: argparse.Namespace) -> Any:
        def option(found: re.Match[str]) -> str:
            name = found["name"]
            if not name or name not in arguments:
                return found[0]
            is_subject = found.start() == 0 and _SUBJECT.match(found.string, found.end())
            if not (found["sign"] or "_" in name or name == "fpc" or is_subject):
                return found[0]  # It may be a plain word here.
            value = found["value"] or found["number"]
            return " ".join(filter(None, [f"--{name.replace('_', '-')}", value]))

        try:
            return run(arguments)
        except (InputError, ConvergenceError) as error:
            error.args = (_WORDS.sub(option, _ROLE.sub("", str(error))),)
            raise

    return wrapped
