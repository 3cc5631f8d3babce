"""elinfer reweight: add weights that meet known margins to a table."""

import argparse
from typing import Any

import elinfer
from elinfer.cli import weighting
from elinfer.cli.messages import with_own_options
from elinfer.cli.options import SINGLE_UNIT_RULES, TABLE_HELP, add_table_arguments
from elinfer.cli.output import check_output, new_axes, print_json, save_figure
from elinfer.errors import InputError
from elinfer.table_files.options import TableOptions

_MARGINS_HELP = """\
A margins file has one target a row. Its values stand under total, mean, share or percent:

  variable,level,total
  region,north,400
  region,south,600
  age,,41200

A row named population gives the sum of the weights, and sex*region with f*north is a cell of a
table. A .json file holds an object with "totals", "means" and "population"."""
_DESIGN = ("design_weights", "clusters", "strata", "fpc")
#: Each option that asks for estimates, and the design's method for them.
_ESTIMATES = {"mean": "mean", "share": "mean", "total": "total"}


def add_parser(subparsers: Any) -> None:
    """Add ``elinfer reweight``."""
    parser = subparsers.add_parser(
        "reweight",
        help="weights that meet known margins",
        description=__doc__,
        epilog=_MARGINS_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=with_own_options(_run))
    parser.add_argument("file", metavar="FILE", help=TABLE_HELP)
    add = parser.add_argument_group("targets").add_argument
    add("--margins", metavar="FILE", help="the known totals, means or shares; see below")
    add("--population", type=float, metavar="N", help="the sum of the weights")
    add("--reference", metavar="FILE", help="a trusted sample that supplies targets")
    add("--columns", nargs="+", default=[], metavar="COLUMN", help="what to take from it")
    add("--categories", nargs="+", default=[], metavar="COLUMN", help="the same, for coded groups")
    add("--reference-weights", metavar="COLUMN", help="its design weights")
    add("--reference-clusters", metavar="COLUMN", help="its primary sampling units")
    add("--reference-strata", metavar="COLUMN", help="its strata")

    add = weighting.add_design_arguments(parser).add_argument
    add("--fpc", metavar="COLUMN", help="the units in each stratum, or the share sampled")
    add("--single-unit", choices=SINGLE_UNIT_RULES, default="raise", help="in a stratum")
    weighting.add_raking_arguments(parser)

    add = parser.add_argument_group("estimates").add_argument
    add("--mean", nargs="+", default=[], metavar="COLUMN", help="means, or shares of a text column")
    add("--share", nargs="+", default=[], metavar="COLUMN", help="shares of coded categories")
    add("--total", nargs="+", default=[], metavar="COLUMN", help="totals, or counts of text")
    add("--by", nargs="+", metavar="COLUMN", help="estimate in each domain; several are crossed")
    weighting.add_output_arguments(parser)
    add_table_arguments(parser)


def _run(arguments: argparse.Namespace) -> None:
    from elinfer.table_files.opening import open_table

    _check(arguments)
    options = TableOptions.of(arguments)
    table = open_table(arguments.file, options)
    margins = weighting.margins_of(table, arguments)
    weighting.use_own_names(
        arguments, table, [*_DESIGN, "households", "by", "columns", "categories", *_ESTIMATES]
    )
    needed = [*margins.numbers, *margins.categories, *arguments.columns, *arguments.categories]
    needed *= arguments.missing != "keep"
    needed += filter(None, (getattr(arguments, role) for role in (*_DESIGN, "households")))
    frame = _frame(table, arguments, margins.numbers, margins.categories, needed)
    result = elinfer.reweight(
        frame,
        **margins.stated,
        **_reference(arguments, options.for_another_file(), frame),
        **weighting.raking(arguments),
        **{name: getattr(arguments, name) for name in (*_DESIGN, "single_unit", "missing")},
    )
    shown = weighting.describe(result, _estimates(result, arguments), arguments)
    if arguments.plot:
        save_figure(result.plot(new_axes()), arguments.plot)
    if arguments.output:
        weighting.write_weights(table, frame, result.weights, needed, arguments)
    (print_json if arguments.json else print)(shown)


def _estimates(design: Any, arguments: argparse.Namespace) -> dict[str, Any]:
    options = {"by": arguments.by, "missing": "raise" if arguments.missing == "raise" else "drop"}
    return {
        kind: getattr(design, name)(columns, **options)
        for kind, name in _ESTIMATES.items()
        if (columns := getattr(arguments, kind))
    }


def _check(arguments: argparse.Namespace) -> None:
    estimates = any(getattr(arguments, kind) for kind in _ESTIMATES)
    if not (arguments.margins or arguments.reference or estimates):
        raise InputError(
            "give the targets with --margins or --reference, "
            "or analyse the design alone with an estimate, such as --mean"
        )
    if bool(arguments.reference) != bool(arguments.columns or arguments.categories):
        raise InputError("--reference goes with --columns or --categories")
    if arguments.by and not estimates:
        raise InputError("--by goes with an estimate, such as --mean")
    if arguments.output:
        check_output(arguments.output, [arguments.margins, arguments.reference])


def _frame(
    table: Any,
    arguments: argparse.Namespace,
    numbers: list[str],
    categories: list[str],
    needed: list[str],
) -> Any:
    numeric = [*numbers, *filter(None, (arguments.design_weights, arguments.fpc))]
    text = [*categories, *arguments.categories, *arguments.share]
    if both := set(numeric) & set(text):
        raise InputError(f"the column {min(both)!r} is used both as a number and as a category")
    others = [*arguments.columns, *arguments.mean, *arguments.total]
    groups = filter(
        None, (arguments.clusters, arguments.strata, arguments.households, *(arguments.by or ()))
    )
    text += [name for name in groups if name not in others]
    names = [*numeric, *text, *others]
    if not names:
        raise InputError(f"{arguments.margins} names no column of {table.name}")
    if arguments.missing == "keep":  # The design must still be complete.
        table.frame(needed, numeric, text)
    return table.frame(names, numeric, text, missing=arguments.missing)


def _reference(arguments: argparse.Namespace, options: TableOptions, frame: Any) -> dict[str, Any]:
    from elinfer.table_files.margins import speller
    from elinfer.table_files.opening import open_table

    if not arguments.reference:
        return {}
    columns = list(dict.fromkeys([*arguments.columns, *arguments.categories]))
    labelled = [name for name in columns if frame[name].dtype.kind == "O"]
    weights, clusters = arguments.reference_weights, arguments.reference_clusters
    strata = arguments.reference_strata
    numeric = [name for name in filter(None, [*columns, weights]) if name not in labelled]
    text = [*labelled, *filter(None, (clusters, strata))]
    file = open_table(arguments.reference, options)
    trusted = file.frame(
        [*numeric, *text], numeric, text, missing="drop" if arguments.missing == "drop" else "raise"
    )
    for name in labelled:
        spell, labels = speller(frame[name]), set(trusted[name].dropna().unique())
        # Where the reference has both 1.1 and 1.10, neither is a spelling of the other.
        own = {each: each if spell(each) in labels else spell(each) or each for each in labels}
        trusted[name] = trusted[name].map(own)
    reference = elinfer.Reference(trusted, design_weights=weights, clusters=clusters, strata=strata)
    return {"reference": reference, "columns": columns}
