"""What the commands that make weights share."""

import argparse
from collections.abc import Iterable
from typing import Any

import elinfer
from elinfer.cli.estimation import level, number, number_or_name
from elinfer.cli.output import figure_path, say
from elinfer.errors import InputError
from elinfer.table_files.options import TableOptions

RAKING = ("rescale", "scale_design_weights", "max_weight", "households")


def add_design_arguments(parser: argparse.ArgumentParser) -> Any:
    """Add the options for one stage of sampling, and return their group."""
    group = parser.add_argument_group("design")
    add = group.add_argument
    add("--design-weights", metavar="COLUMN", help="the weights to start from")
    add("--clusters", metavar="COLUMN", help="groups of dependent rows, such as sampling units")
    add("--strata", metavar="COLUMN", help="the strata in which they were drawn")
    add(
        "--missing",
        choices=["raise", "drop", "keep"],
        default="raise",
        help="drop leaves a row no weight; keep weights one that lacks a variable to balance",
    )
    return group


def add_method_arguments(parser: argparse.ArgumentParser) -> Any:
    """Add the options that choose the kind of weights, and return their group."""
    group = parser.add_argument_group("method")
    add = group.add_mutually_exclusive_group().add_argument
    add("--divergence", type=number_or_name, default="et", help="raking (default), linear, el, ...")
    add("--bounds", nargs=2, type=number, metavar=("LOW", "HIGH"), help="of weight / design weight")
    add = group.add_mutually_exclusive_group().add_argument
    add("--ridge", type=_size, metavar="RHO", help="relax the targets by a ridge")
    add("--tolerance", type=_size, metavar="SD", help="let each miss by so many deviations")
    return group


def add_raking_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose the kind of weights, and those in `RAKING`."""
    add = add_method_arguments(parser).add_argument
    add("--rescale", action="store_true", help="accept percentages and rounded tables")
    add("--scale-design-weights", action="store_true", help="to the population, before --bounds")
    add("--max-weight", type=number, metavar="CAP", help="a cap on the weights themselves")
    add("--households", metavar="COLUMN", help="rows with the same label share a weight")


def raking(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return what `add_raking_arguments` added, as arguments of `reweight`."""
    has_scale = (arguments.design_weights or arguments.fpc) and not arguments.scale_design_weights
    return method(arguments, bool(has_scale)) | {name: getattr(arguments, name) for name in RAKING}


def margins_of(table: Any, arguments: argparse.Namespace) -> Any:
    """Return the targets that ``--margins`` and ``--population`` state."""
    from elinfer.table_files.margins import Margins, read_margins

    path, size = arguments.margins, arguments.population
    options = TableOptions.of(arguments).for_another_file()
    margins = read_margins(path, table, options) if path else Margins()
    if size is not None and margins.stated.setdefault("population", size) != size:
        raise InputError(f"--population differs from the population in {path}")
    return margins


def _size(text: str) -> float:
    if (value := number(text)) < 0:
        raise argparse.ArgumentTypeError(f"{text} is negative")
    return value


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that say what is printed and saved."""
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help="the table with one more column")
    add("--name", metavar="COLUMN", help="its name (default: weight, or else calibrated_weight)")
    add("--alpha", type=level, default=0.05, help="1 - confidence level")
    add("--plot", type=figure_path, metavar="FILE", help="draw the balance")
    add("--json", action="store_true", help="print one JSON object")


def method(arguments: argparse.Namespace, has_scale: bool) -> dict[str, Any]:
    """Return the divergence and the penalty. Without a scale, weights are held to their average."""
    chosen = {"divergence": arguments.divergence}
    if arguments.bounds:
        low, high = arguments.bounds
        if not low < high:
            raise InputError(f"--bounds takes the lower one first, got {low:g} and {high:g}")
        if not (has_scale or low < 1 < high):
            raise InputError(
                "--bounds must enclose 1 here, since they are multiples of the average"
            )
        chosen["divergence"] = elinfer.Logit(low, high)
    if arguments.ridge is not None:
        chosen["penalty"] = elinfer.Ridge(arguments.ridge)
    if arguments.tolerance is not None:
        chosen["penalty"] = elinfer.Lasso(arguments.tolerance)
    return chosen


def use_own_names(arguments: argparse.Namespace, table: Any, options: Iterable[str]) -> None:
    """Spell the columns as the table does, so that one that serves twice is read once."""
    for option in options:
        try:
            if isinstance(given := getattr(arguments, option), list):
                setattr(arguments, option, [table.column(name).name for name in given])
            elif given is not None:
                setattr(arguments, option, table.column(given).name)
        except InputError as error:
            raise InputError(f"--{option.replace('_', '-')}: {error}") from None


def describe(result: Any, fits: dict[str, Any], arguments: argparse.Namespace) -> Any:
    """Return the weights' report and the fits', as text or as data."""
    if not arguments.json:
        reports = [result, *(fit.summary(arguments.alpha) for fit in fits.values())]
        return "\n\n".join(repr(report) for report in reports if report is not None)
    return result.to_dict() | {
        kind: fit.to_dict()
        | {"pvalues": fit.pvalues.to_numpy(), "conf_int": fit.conf_int(arguments.alpha).to_numpy()}
        for kind, fit in fits.items()
    }


def write_weights(
    table: Any,
    frame: Any,
    weights: Any,
    needed: Iterable[str],
    arguments: argparse.Namespace,
    replicates: Any = None,
) -> None:
    """Write the table with the weights, which are empty where a needed column is."""
    from elinfer.table_files.writing import write_with_columns

    name = arguments.name or ("calibrated_weight" if table.has("weight") else "weight")
    columns = {name: weights} | (
        {} if replicates is None else dict(replicates.add_prefix(f"{name}_"))
    )
    is_dropped = frame[list(set(needed))].isna().any(axis=1).to_numpy()
    labels = [name for name in frame if frame[name].dtype.kind == "O"]
    columns = {name: each.mask(is_dropped) for name, each in columns.items()}
    write_with_columns(table, arguments.output, columns, labels)
    if not arguments.name and name != "weight":
        say("note", f"{table.name} has a column named weight, so the new one is {name}")
