"""Tests, intervals and regions for the means of columns, or for the difference of two groups'."""

import argparse
import re
import warnings
from collections import Counter
from typing import TYPE_CHECKING, Any

import elinfer
from elinfer.cli.estimation import (
    add_estimation_arguments,
    check_counts,
    check_series,
    design_columns,
    estimation_options,
    number,
)
from elinfer.cli.options import TABLE_HELP, add_table_arguments
from elinfer.cli.results import add_result_arguments, run_test, show
from elinfer.errors import ElinferWarning, InputError, listed
from elinfer.table_files.options import TableOptions

if TYPE_CHECKING:
    from elinfer.table_files.datafile import DataFile


def add_parser(subparsers: Any) -> None:
    """Add ``elinfer mean``."""
    parser = subparsers.add_parser(
        "mean",
        help="means, and differences of means",
        description=__doc__,
        usage="%(prog)s FILE [SECOND] [--columns NAME ...] [--null VALUE ...] [options]",
        epilog="example: elinfer mean statsmodels:engel --null 950 600 --plot region.png",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help=TABLE_HELP)
    add("second", metavar="SECOND", nargs="?", help="a second sample, to compare with the first")
    add("--columns", nargs="+", metavar="NAME", help="default: every column of numbers")
    add("--exclude", nargs="+", default=[], metavar="NAME", help="leave these out of the default")
    add("--group", metavar="COLUMN", help="compare the two groups of rows that this column labels")
    add("--levels", nargs=2, metavar=("A", "B"), help="the groups to compare, as A minus B")
    add(
        "--support",
        nargs="+",
        type=number,
        metavar="LIMIT",
        help="known limits LOW HIGH, for all columns or for each in turn; with --calibration "
        "bound, intervals hold at every sample size",
    )
    add_result_arguments(parser)
    add_estimation_arguments(parser).add_argument(
        "--scale",
        nargs="+",
        type=lambda text: text if text == "estimate" else number(text),
        metavar="VALUE",
        help="for the penalized test: each column's scale, or estimate",
    )
    add_table_arguments(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Read one sample or two, and show the fit."""
    from elinfer.table_files.opening import open_table

    if arguments.second and arguments.group:
        raise InputError("give a second file or --group, not both")
    if arguments.levels and not arguments.group:
        raise InputError("--levels needs --group")
    options = estimation_options(arguments)
    if arguments.scale:
        options["scale"] = arguments.scale[0] if len(arguments.scale) == 1 else arguments.scale
    if limits := arguments.support:
        if len(limits) % 2:
            raise InputError(f"--support takes pairs of LOW HIGH, but has {len(limits)} numbers")
        pairs = list(zip(limits[::2], limits[1::2], strict=True))
        options["support"] = pairs[0] if len(pairs) == 1 else pairs
    table = open_table(arguments.file, TableOptions.of(arguments))
    columns = _columns(table, arguments)
    frame = _frame(table, columns, arguments)
    if not (arguments.second or arguments.group):
        fit = elinfer.mean(frame, **options)
        show(fit, run_test(fit, arguments), arguments)
        return
    if arguments.group:
        samples, difference = _groups(frame, table, arguments)
    else:
        second = open_table(arguments.second, TableOptions.of(arguments))
        samples = [frame, _frame(second, columns, arguments)]
        difference = f"{arguments.file!r} minus {arguments.second!r}"
    try:
        fit = elinfer.two_sample(*samples, **options)
    except InputError as error:
        if not re.search(r"\b[xy]\b", str(error)):
            raise
        raise InputError(f"{error} (x minus y is {difference})") from None
    test = run_test(fit, arguments) or fit.test([0.0] * len(columns))
    show(fit, test, arguments, difference=difference)


def _other_columns(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    numeric, text = design_columns(arguments)
    return numeric, [*text, arguments.group] if arguments.group else text


def _columns(table: "DataFile", arguments: argparse.Namespace) -> list[str]:
    numeric, text = _other_columns(arguments)
    columns = [part for name in arguments.columns or [] for part in _split(name, table)]
    named = [*columns, *numeric, *text, *(arguments.exclude if columns else [])]
    for name, count in Counter(table.column(name).name for name in named).items():
        if count > 1:
            raise InputError(f"the column {name!r} is named twice in the arguments")
    if columns:
        return columns
    taken = {table.column(name).name for name in [*named, *arguments.exclude]}
    others = [column for column in table.columns if column.name and column.name not in taken]
    columns = [x.name for x in others if table.looks_numeric(x) and not table.is_category(x)]
    unused = listed(sorted({x.name for x in others}.difference(columns)))
    if not columns:
        raise InputError(
            f"{table.name} has no column of numbers" + f", only {unused}" * bool(unused)
        )
    if unused:
        warnings.warn(
            f"columns of text or dates were left out: {unused}", ElinferWarning, stacklevel=1
        )
    return columns


def _split(name: str, table: "DataFile") -> list[str]:
    """Accept ``--columns a,b`` too."""
    return [name] if table.has(name) else [part for part in name.split(",") if part] or [name]


def _frame(table: "DataFile", columns: list[str], arguments: argparse.Namespace) -> Any:
    numeric, text = _other_columns(arguments)
    numeric = [*columns, *numeric]
    check_counts(table, arguments, "For a survey, use elinfer survey --design-weights --mean")
    check_series(table, arguments)
    return table.frame([*numeric, *text], numeric=numeric, text=text, missing=arguments.missing)


def _groups(frame: Any, table: "DataFile", arguments: argparse.Namespace) -> tuple[list[Any], str]:
    labels = frame.pop(arguments.group)
    found = list(labels.dropna().drop_duplicates().sort_values())
    where, shown = f"{table.name}, column {arguments.group!r}", listed(found)
    levels = arguments.levels or found
    if len(levels) != 2:
        fix = "; choose two with --levels" if len(found) > 2 else ""
        raise InputError(f"{where} must label two groups, but has {len(found)}: {shown}{fix}")
    if levels[0] == levels[1] or not set(levels) <= set(found):
        raise InputError(f"--levels must be two different labels of {where}, which has {shown}")
    # Rows without a label join the first sample as missing, so that the fit counts them as dropped.
    frame = frame.where(labels.notna(), axis=0)
    samples = [frame[(labels == levels[0]) | labels.isna()], frame[labels == levels[1]]]
    return samples, f"{levels[0]!r} minus {levels[1]!r}"
