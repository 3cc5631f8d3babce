"""Showing a fit and its test: as text, as JSON and as figures."""

import argparse
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import elinfer
from elinfer.cli.estimation import level, number
from elinfer.cli.output import check_output, figure_path, new_axes, print_json, save_figure
from elinfer.errors import ConvergenceError, InputError, listed


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose the hypothesis, the level and the outputs."""
    group = parser.add_argument_group("results")
    hypothesis = group.add_mutually_exclusive_group()
    hypothesis.add_argument(
        "--null",
        nargs="+",
        type=number,
        metavar="VALUE",
        help="test a value for each parameter; a single 0 stands for all of them",
    )
    hypothesis.add_argument("--test", metavar="EQUATIONS", help='test equations such as "a = 2*b"')
    add = group.add_argument
    add("--alpha", type=level, default=0.05, help="one minus the confidence level (default: 0.05)")
    add("--json", action="store_true", help="print one JSON object")
    add(
        "--plot",
        type=figure_path,
        metavar="FILE",
        help="draw the region of two parameters, or the profile of one",
    )
    add("--params", nargs="+", metavar="NAME", help="the parameters to draw or to tabulate")
    add("--zoom", action="store_true", help="draw the region without the data around it")
    add("--plot-weights", type=figure_path, metavar="FILE", help="draw the weights of the test")
    add(
        "--plot-coefficients", type=figure_path, metavar="FILE", help="draw estimates and intervals"
    )
    add(
        "-o",
        "--table",
        "--output",
        type=table_path,
        metavar="FILE",
        help="write the table of estimates as .txt, .html, .md or .tex",
    )
    add(
        "--label",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "TEXT"),
        help="what that table calls a parameter or a factor; may be repeated",
    )
    add("--stars", action="store_true", help="mark small p-values in that table")
    add(
        "--show",
        nargs="+",
        choices=["interval", "std_err", "pvalue"],
        default=["interval"],
        help="what stands below each estimate in that table (default: interval)",
    )
    add(
        "--statistics",
        nargs="+",
        choices=["r2", "mean"],
        default=[],
        help="a regression's R-squared and its outcome's mean, at the foot of that table",
    )


def table_path(text: str) -> Path:
    """Check the name of a table while the arguments are parsed, before any work is done."""
    from elinfer.typesetting import FORMATS

    if Path(text).suffix.lower() not in FORMATS:
        raise argparse.ArgumentTypeError(f"{text} must end in one of {', '.join(FORMATS)}")
    return Path(text)


def side_by_side(fits: Any, arguments: argparse.Namespace) -> Any:
    """Return the table that the arguments describe."""
    if arguments.table:
        check_output(str(arguments.table), [arguments.file, getattr(arguments, "second", None)])
    names = ("params", "show", "alpha", "stars", "statistics")
    options = {name: getattr(arguments, name) for name in names}
    return elinfer.table(fits, labels=dict(arguments.label), **options)


def run_test(fit: Any, arguments: argparse.Namespace) -> Any:
    """Return the test that the arguments ask for, or None."""
    if arguments.test is not None:
        return fit.test(arguments.test)
    if arguments.null is None:
        return None
    size = len(fit.names)
    if arguments.null != [0] and len(arguments.null) != size:
        raise InputError(
            f"--null needs one value for each of the {size} parameters ({listed(fit.names)}), "
            f"but has {len(arguments.null)}"
        )
    return fit.test([0.0] * size if arguments.null == [0] else arguments.null)


def show(fit: Any, test: Any, arguments: argparse.Namespace, **extra: Any) -> None:
    """Save the figures and print the results. A refusal on the way leaves no output."""
    if test is not None and math.isnan(test.pvalue):
        raise ConvergenceError(f"the test has no answer: {test.status.message}")
    figures = _draw(fit, test, arguments)
    table = side_by_side(fit, arguments) if arguments.table else None
    results: Any
    if arguments.json:
        results = as_data(fit, test, arguments.alpha) | extra
    else:
        results = "\n\n".join(map(str, _as_reports(fit, test, arguments.alpha, extra)))
    for path, ax in figures:
        save_figure(ax, path)
    if table is not None:
        table.save(arguments.table)
    (print_json if arguments.json else print)(results)


def as_data(fit: Any, test: Any, alpha: float) -> dict[str, Any]:
    import numpy as np

    data = fit.to_dict() | {"alpha": alpha, "conf_int": np.asarray(fit.conf_int(alpha))}
    with suppress(InputError):  # A model with no spare conditions has no such test.
        data["overid_test"] = fit.overid_test().to_dict()
    if hasattr(fit, "first_stage"):
        with suppress(InputError):
            data["first_stage"] = fit.first_stage().to_dict("index")
    if (drivers := _drivers(test, alpha)) is not None:
        data["drivers"] = drivers.rename_axis("name").reset_index().to_dict("records")
    return data if test is None else data | test.to_dict()


def _as_reports(fit: Any, test: Any, alpha: float, extra: dict[str, Any]) -> list[Any]:
    from elinfer.display import Report, Table

    summary = fit.summary(alpha)
    reports = [replace(summary, facts={**extra, **summary.facts})]
    if test is not None:
        report = test.report()
        notes = [note for note in report.notes if note not in summary.notes]
        reports.append(replace(report, notes=notes))
    if (drivers := _drivers(test, alpha)) is not None:
        facts = {"columns": len(drivers), "family-wise level": alpha}
        tables = [Table(list(drivers.index), dict(drivers), digits=4)] if len(drivers) else []
        reports.append(Report("Columns that drive the rejection", facts, tables))
    return reports


def _drivers(test: Any, alpha: float) -> Any:
    """Return the columns behind a penalized test's rejection, or None."""
    return test.drivers(alpha) if hasattr(test, "drivers") and test.pvalue <= alpha else None


def _draw(fit: Any, test: Any, arguments: argparse.Namespace) -> list[tuple[Any, Any]]:
    figures = []
    if arguments.plot:
        figures.append((arguments.plot, _draw_parameters(fit, arguments)))
    elif arguments.params and not (arguments.plot_coefficients or arguments.table):
        raise InputError(
            "--params chooses parameters, so it needs --plot, --plot-coefficients or -o"
        )
    if arguments.plot_coefficients:
        params = arguments.params  # One name may be that of a factor.
        params = params[0] if params and len(params) == 1 else params
        ax = new_axes()
        if hasattr(fit, "plot_quantiles"):
            (figure := ax.figure).clear()
            fit.plot_quantiles(params, arguments.alpha, figure)
            ax = figure.axes[0]
        else:
            fit.plot_coefficients(params, arguments.alpha, ax=ax)
        figures.append((arguments.plot_coefficients, ax))
    if arguments.plot_weights:
        if test is None:
            raise InputError("--plot-weights draws the weights of a test: give --null or --test")
        figures.append((arguments.plot_weights, test.plot_weights(ax=new_axes())))
    return figures


def _draw_parameters(fit: Any, arguments: argparse.Namespace) -> Any:
    names, params, alpha = list(fit.names), arguments.params, arguments.alpha
    if getattr(arguments, "predict", None):
        return fit.plot(alpha=alpha, ax=new_axes(), data=not arguments.zoom)
    chosen = params or (names[1:3] if names[0] == "Intercept" and len(names) > 2 else names[:2])
    if len(chosen) > 2:
        raise InputError(f"--params takes one or two names, not {len(chosen)}")
    if len(chosen) == 1:
        return fit.plot_profile(chosen[0], alpha=alpha, ax=new_axes())
    ax = fit.conf_region(alpha, params=chosen).plot(ax=new_axes(), data=not arguments.zoom)
    if arguments.null is not None and len(names) == 2:
        null = dict(zip(names, arguments.null * 2, strict=False))
        ax.plot(*(null[name] for name in chosen), "x", color="black", label="hypothesis")
        ax.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    return ax
