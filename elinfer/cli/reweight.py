"""elinfer reweight: add weights that meet known margins to a table."""

import argparse
from typing import Any

import elinfer
from elinfer.cli.estimation import level, number_or_name
from elinfer.cli.options import TABLE_HELP, TableOptions, add_table_arguments
from elinfer.cli.output import check_output, figure_path, new_axes, print_json, save_figure, say
from elinfer.errors import InputError

_MARGINS_HELP = """\
A margins file has one target a row. Its values stand under total, mean, share or percent:

  variable,level,total
  region,north,400
  region,south,600
  age,,41200

A row named population gives the sum of the weights, and sex*region with f*north is a cell of a
table. A .json file holds an object with "totals", "means" and "population"."""
_DESIGN = ("design_weights", "clusters", "strata", "fpc")


def add_parser(subparsers: Any) -> None:
    """Add ``elinfer reweight``."""
    parser = subparsers.add_parser(
        "reweight",
        help="weights that meet known margins",
        description=__doc__,
        epilog=_MARGINS_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=_run)
    parser.add_argument("file", metavar="FILE", help=TABLE_HELP)
    add = parser.add_argument_group("targets").add_argument
    add("--margins", metavar="FILE", help="the known totals, means or shares; see below")
    add("--population", type=float, metavar="N", help="the sum of the weights")
    add("--rescale", action="store_true", help="scale categories' totals to a common sum")
    add("--reference", metavar="FILE", help="a trusted sample that supplies targets")
    add("--columns", nargs="+", default=[], metavar="COLUMN", help="what to take from it")
    add("--categories", nargs="+", default=[], metavar="COLUMN", help="the same, for coded groups")
    add("--reference-weights", metavar="COLUMN", help="its design weights")
    add("--reference-clusters", metavar="COLUMN", help="its primary sampling units")
    add("--reference-strata", metavar="COLUMN", help="its strata")

    add = parser.add_argument_group("design").add_argument
    add("--design-weights", metavar="COLUMN", help="the weights to start from")
    add("--clusters", metavar="COLUMN", help="the primary sampling units")
    add("--strata", metavar="COLUMN", help="the strata in which they were drawn")
    add("--fpc", metavar="COLUMN", help="the units in each stratum, or the share sampled")
    add("--single-unit", choices=["raise", "centre"], default="raise", help="in a stratum")
    add("--missing", choices=["raise", "drop"], default="raise", help="drop leaves no weight")

    group = parser.add_argument_group("method")
    add = group.add_mutually_exclusive_group().add_argument
    add("--divergence", type=number_or_name, default="et", help="raking (default), linear, el, ...")
    add("--bounds", nargs=2, type=float, metavar=("LOW", "HIGH"), help="of weight / design weight")
    add = group.add_mutually_exclusive_group().add_argument
    add("--ridge", type=float, metavar="RHO", help="relax the margins by a ridge")
    add("--tolerance", type=float, metavar="SD", help="let each miss by so many deviations")

    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help="the table with one more column")
    add("--name", metavar="COLUMN", help="its name (default: weight, or else calibrated_weight)")
    add("--mean", nargs="+", default=[], metavar="COLUMN", help="estimate population means")
    add("--total", nargs="+", default=[], metavar="COLUMN", help="estimate population totals")
    add("--by", metavar="COLUMN", help="estimate in each of these domains")
    add("--alpha", type=level, default=0.05, help="1 - confidence level")
    add("--plot", type=figure_path, metavar="FILE", help="draw the balance")
    add("--json", action="store_true", help="print one JSON object")
    add_table_arguments(parser)


def _run(arguments: argparse.Namespace) -> None:
    from elinfer.cli.tables import read_table
    from elinfer.cli.tables.margins import Margins, read_margins

    _check(arguments)
    options = TableOptions.of(arguments)
    table = read_table(arguments.file, options)
    options = options.for_another_file()
    margins = read_margins(arguments.margins, table, options) if arguments.margins else Margins()
    _use_own_names(arguments, table, [*_DESIGN, "by", "columns", "categories", "mean", "total"])
    size = arguments.population
    if size is not None and margins.stated.setdefault("population", size) != size:
        raise InputError(f"--population differs from the population in {arguments.margins}")
    frame = _frame(table, arguments, margins.numbers, margins.categories)
    result = elinfer.reweight(
        frame,
        **margins.stated,
        **_reference(arguments, options, frame),
        **_method(arguments),
        **{role: getattr(arguments, role) for role in (*_DESIGN, "single_unit", "missing")},
        rescale=arguments.rescale,
    )
    fits = {
        kind: getattr(result, kind)(columns, by=arguments.by, missing=arguments.missing)
        for kind in ("mean", "total")
        if (columns := getattr(arguments, kind))
    }
    shown = _describe(result, fits, arguments)
    if arguments.plot:
        save_figure(result.plot(new_axes()), arguments.plot)
    if arguments.output:
        _write(table, frame, result, arguments, margins.numbers + margins.categories)
    (print_json if arguments.json else print)(shown)


def _check(arguments: argparse.Namespace) -> None:
    if not (arguments.margins or arguments.reference or arguments.mean or arguments.total):
        raise InputError(
            "give the targets with --margins or --reference, "
            "or analyse the design alone with --mean or --total"
        )
    if bool(arguments.reference) != bool(arguments.columns or arguments.categories):
        raise InputError("--reference goes with --columns or --categories")
    if arguments.by and not (arguments.mean or arguments.total):
        raise InputError("--by goes with --mean or --total")
    if arguments.output:
        check_output(arguments.output, [arguments.margins, arguments.reference])


def _use_own_names(arguments: argparse.Namespace, table: Any, options: list[str]) -> None:
    """Spell the columns as the table does, so that one that serves twice is read once."""
    for option in options:
        if isinstance(given := getattr(arguments, option), list):
            setattr(arguments, option, [table.column(name).name for name in given])
        elif given is not None:
            setattr(arguments, option, table.column(given).name)


def _frame(
    table: Any, arguments: argparse.Namespace, numbers: list[str], categories: list[str]
) -> Any:
    numeric = [*numbers, *filter(None, (arguments.design_weights, arguments.fpc))]
    text = [*categories, *arguments.categories]
    if both := set(numeric) & set(text):
        raise InputError(f"the column {min(both)!r} is used both as a number and as a category")
    others = [*arguments.columns, *arguments.mean, *arguments.total]
    groups = filter(None, (arguments.clusters, arguments.strata, arguments.by))
    text += [name for name in groups if name not in others]
    names = [*numeric, *text, *others]
    if not names:
        raise InputError(f"{arguments.margins} names no column of {table.name}")
    return table.frame(names, numeric, text, missing=arguments.missing)


def _reference(arguments: argparse.Namespace, options: TableOptions, frame: Any) -> dict[str, Any]:
    from elinfer.cli.tables import read_table
    from elinfer.cli.tables.margins import speller

    if not arguments.reference:
        return {}
    columns = list(dict.fromkeys([*arguments.columns, *arguments.categories]))
    labelled = [name for name in columns if frame[name].dtype.kind == "O"]
    weights, clusters = arguments.reference_weights, arguments.reference_clusters
    strata = arguments.reference_strata
    numeric = [name for name in filter(None, [*columns, weights]) if name not in labelled]
    text = [*labelled, *filter(None, (clusters, strata))]
    file = read_table(arguments.reference, options)
    trusted = file.frame([*numeric, *text], numeric, text, missing=arguments.missing)
    for name in labelled:
        spell, labels = speller(frame[name]), set(trusted[name].dropna().unique())
        # Where the reference has both 1.1 and 1.10, neither is a spelling of the other.
        own = {each: each if spell(each) in labels else spell(each) or each for each in labels}
        trusted[name] = trusted[name].map(own)
    reference = elinfer.Reference(trusted, design_weights=weights, clusters=clusters, strata=strata)
    return {"reference": reference, "columns": columns}


def _method(arguments: argparse.Namespace) -> dict[str, Any]:
    bounds = arguments.bounds
    method = {"divergence": elinfer.Logit(*bounds) if bounds else arguments.divergence}
    if arguments.ridge is not None:
        method["penalty"] = elinfer.Ridge(arguments.ridge)
    if arguments.tolerance is not None:
        method["penalty"] = elinfer.Lasso(arguments.tolerance)
    return method


def _describe(result: Any, fits: dict[str, Any], arguments: argparse.Namespace) -> Any:
    if not arguments.json:
        reports = [result, *(fit.summary(arguments.alpha) for fit in fits.values())]
        return "\n\n".join(map(repr, reports))
    return result.to_dict() | {
        kind: fit.to_dict() | {"conf_int": fit.conf_int(arguments.alpha).to_numpy()}
        for kind, fit in fits.items()
    }


def _write(
    table: Any, frame: Any, result: Any, arguments: argparse.Namespace, margins: list[str]
) -> None:
    from elinfer.cli.tables import write_with_column

    name = arguments.name or ("calibrated_weight" if table.has("weight") else "weight")
    design = filter(None, (getattr(arguments, role) for role in _DESIGN))
    needed = {*margins, *arguments.columns, *arguments.categories, *design}
    is_dropped = frame[list(needed)].isna().any(axis=1).to_numpy()
    labels = [name for name in frame if frame[name].dtype.kind == "O"]
    write_with_column(table, arguments.output, name, result.weights.mask(is_dropped), labels)
    if not arguments.name and name != "weight":
        say("note", f"{table.name} has a column named weight, so the new one is {name}")
