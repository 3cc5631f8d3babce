"""What commands print and save."""

import json
import math
import sys
from argparse import ArgumentTypeError
from collections.abc import Iterable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from elinfer.errors import InputError
from elinfer.files import atomic_path

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps")


def say(kind: str, message: str) -> None:
    """Print one line on standard error, with no control characters from a user's file."""
    print(f"elinfer: {kind}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def printable(text: Any) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def check_output(output: str, inputs: Iterable[str | None]) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is also read."""
    path = Path(output)
    if path.is_dir() or not path.resolve().parent.is_dir():
        problem = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise InputError(f"cannot write {output}: {problem}")
    if path.exists() and any(x and Path(x).exists() and path.samefile(x) for x in inputs):
        raise InputError(f"cannot write over {output}: it is also an input, and would be lost")


def print_json(result: Any) -> None:
    """Print strict JSON. Infinities become "Infinity" and "-Infinity", and NaN becomes null."""
    print(json.dumps(_strict(result), indent=2, allow_nan=False))


def _strict(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    for method in ("tolist", "to_dict"):
        if hasattr(value, method):
            return _strict(getattr(value, method)())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def figure_path(text: str) -> Path:
    """Check the name of a figure while the arguments are parsed, before any work is done."""
    path = Path(text)
    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise ArgumentTypeError(f"{text} must end in one of {', '.join(FIGURE_SUFFIXES)}")
    if not path.parent.is_dir():
        raise ArgumentTypeError(f"the folder of {text} does not exist")
    return path


def new_axes() -> Any:
    """Return axes that need no display."""
    from matplotlib.figure import Figure

    return Figure(layout="constrained").add_subplot()


def save_figure(ax: Any, path: str | Path) -> None:
    """Save the figure of some axes, in the format that the path's suffix names."""
    with atomic_path(path) as scratch:
        ax.figure.savefig(scratch, dpi=150, bbox_inches="tight")
