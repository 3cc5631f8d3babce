"""The errors and the warning that elinfer raises."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

_MOST_NAMED = 8


class InputError(ValueError):
    """The data or an argument cannot be used. The message names the cause.

    Examples
    --------
    >>> import elinfer
    >>> elinfer.mean([1.0])
    Traceback (most recent call last):
    elinfer.errors.InputError: x has 1 row; at least 2 are needed
    """


class TooLargeError(InputError):
    """The request is past a size limit, or would not fit in memory."""


class ConvergenceError(RuntimeError, ValueError):
    """No solver could certify an answer for these data, so none is given."""


class ElinferWarning(UserWarning):
    """The result stands, but the data suggest reading it with care."""


def listed(items: Iterable[Any]) -> str:
    """Name a few things in a message."""
    items = [repr(each.item() if hasattr(each, "dtype") else each) for each in items]
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return a whole number within its limits, or say why it is none."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number {limits}, got {value!r}")
    return int(value)
