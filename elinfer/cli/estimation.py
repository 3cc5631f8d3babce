"""The library's options as arguments, with the same names and defaults."""

import argparse
import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import elinfer
from elinfer.cli.options import count
from elinfer.errors import InputError

if TYPE_CHECKING:
    from elinfer.table_files.datafile import DataFile

#: Each penalty's class, and how many numbers it may take.
_PENALTIES = {
    "ridge": ("Ridge", (0, 1)),
    "margin": ("Margin", (1,)),
    "lasso": ("Lasso", (1,)),
    "elasticnet": ("ElasticNet", (2,)),
    "linf": ("LInf", (1,)),
    "bartolucci": ("Bartolucci", (1,)),
    "lahirimukhopadhyay": ("LahiriMukhopadhyay", (1,)),
}
_PENALTY_FORMS = (
    "auto, none, ridge, ridge:RHO, margin:DELTA, lasso:TAU, elastic-net:TAU,RHO, linf:TAU, "
    "bartolucci:H or lahiri-mukhopadhyay:K"
)
_RESAMPLING = {"bootstrap": "Bootstrap", "subsampling": "Subsampling", "sign-flip": "SignFlip"}
_PASSED_ON = "divergence calibration augment solver freq_weights clusters blocks rng"


def add_estimation_arguments(parser: argparse.ArgumentParser, is_two_way: bool = False) -> Any:
    """Add the options that every fit takes, and return their group."""
    group = parser.add_argument_group("method")
    add = group.add_argument
    add(
        "--divergence", type=number_or_name, help="el (default), et, hellinger, chi2, or a number α"
    )
    add(
        "--calibration",
        metavar="NAME",
        help="auto (default), influence, chi2, f, binomial, bartlett, bootstrap, studentized, "
        "subsampling, sign-flip or bound; with a ridge also leave-two-out or normal",
    )
    add("--n-resamples", type=count, metavar="B", help=f"for {', '.join(_RESAMPLING)}")
    add("--penalty", metavar="NAME", help=_PENALTY_FORMS)
    add(
        "--augment",
        choices=["adjusted", "balanced"],
        help="add rows that keep the statistic finite",
    )
    add("--solver", metavar="NAME", help="auto (default), newton, cvxpy-dual or cvxpy-primal")
    add("--freq-weights", metavar="COLUMN", help="how many times each row was seen")
    add(
        "--clusters",
        action="append" if is_two_way else "store",
        metavar="COLUMN",
        help="labels of groups of dependent rows" + "; repeat it to cluster both ways" * is_two_way,
    )
    add("--blocks", type=_blocks, metavar="LENGTH", help="for a time series: a length, or auto")
    add("--missing", choices=["raise", "drop"], default="raise", help="rows with missing values")
    add("--rng", type=count, metavar="SEED", help="the seed for resampling (default: 0)")
    return group


def estimation_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of the library's call."""
    given = {name: getattr(arguments, name) for name in _PASSED_ON.split()}
    options = {name: value for name, value in given.items() if value is not None}
    if arguments.penalty is not None:
        options["penalty"] = _penalty(arguments.penalty)
    if arguments.n_resamples is not None:
        name = (arguments.calibration or "").lower()
        if name not in _RESAMPLING:
            raise InputError(f"--n-resamples needs --calibration {' or '.join(_RESAMPLING)}")
        options["calibration"] = getattr(elinfer, _RESAMPLING[name])(arguments.n_resamples)
    return options | {"missing": arguments.missing}


def design_columns(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    """Return the columns that options name: those of numbers, and those of labels."""
    weights, clusters = arguments.freq_weights, arguments.clusters
    return [weights] if weights else [], [clusters] if isinstance(clusters, str) else clusters or []


def check_counts(table: "DataFile", arguments: argparse.Namespace, otherwise: str) -> None:
    """Refuse frequencies that are no whole numbers, and say what to do in the command's terms."""
    if arguments.freq_weights:
        column = table.column(arguments.freq_weights)
        problem = "is no whole number, and --freq-weights counts how often a row was seen"
        counts = table.floats(column)
        table.refuse(column, counts < 0, "cannot count rows: --freq-weights are not negative")
        table.refuse(column, counts % 1 > 0, f"{problem}. {otherwise}")


def check_series(table: "DataFile", arguments: argparse.Namespace) -> None:
    """Refuse blocks if the file's dates are out of order, even if the model does not use them."""
    if arguments.blocks is None:
        return
    import pandas as pd

    from elinfer.data.series import CALENDAR, check_columns

    clocks = {}
    for column in table.columns:
        with suppress(InputError):  # A flaw in a column that is not used does no harm.
            if table.is_time(column):
                clocks[column.name] = table.times(column)
            elif column.name.lower() in CALENDAR:
                clocks[column.name] = table.floats(column)
    check_columns([column for _, column in pd.DataFrame(clocks).items()])


def number(text: str) -> float:
    """Parse a finite number."""
    try:
        value = float(text.replace("−", "-"))
    except ValueError:
        hint = "; part numbers with spaces, and write decimals with a point" if "," in text else ""
        raise argparse.ArgumentTypeError(f"{text!r} is not a number{hint}") from None
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not finite")
    return value


def level(text: str) -> float:
    """Parse a significance level."""
    if not 0 < (alpha := number(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not strictly between 0 and 1")
    return alpha


def _blocks(text: str) -> int | str:
    return "auto" if text.lower() == "auto" else count(text)


def number_or_name(text: str) -> float | str:
    """Parse a choice such as a divergence, which has a name or is given by a number."""
    try:
        return float(text)
    except ValueError:
        return text.lower()


def _penalty(text: str) -> Any:
    name, _, sizes = text.lower().partition(":")
    if name in ("auto", "none") and not sizes:
        return "auto" if name == "auto" else None
    kind, counts = _PENALTIES.get(name.replace("-", "").replace("_", ""), ("", ()))
    try:
        values = [float(size) for size in sizes.split(",")] if sizes else []
    except ValueError:
        values, counts = [], ()
    if len(values) not in counts:
        raise InputError(f"--penalty {text} is none of {_PENALTY_FORMS}")
    return getattr(elinfer, kind)(*values)
