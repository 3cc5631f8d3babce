"""Linear, generalized linear, instrumental, quantile and censored regression from a formula."""

import argparse
import warnings
from typing import TYPE_CHECKING, Any

import elinfer
from elinfer.cli.design import add_design_arguments, find_replicate_weights, plan_of
from elinfer.cli.estimation import (
    add_estimation_arguments,
    check_counts,
    check_series,
    estimation_options,
    level,
    number,
)
from elinfer.cli.fit_checks import DESIGN, check_options
from elinfer.cli.formula_columns import TERMS, frame_for
from elinfer.cli.options import TABLE_HELP, add_table_arguments, count
from elinfer.cli.output import check_output, print_json
from elinfer.cli.results import add_result_arguments, as_data, run_test, show, side_by_side
from elinfer.errors import ElinferWarning
from elinfer.table_files.options import TableOptions

if TYPE_CHECKING:
    from elinfer.table_files.datafile import DataFile


def add_parser(subparsers: Any) -> None:
    """Add ``elinfer fit``."""
    parser = subparsers.add_parser(
        "fit",
        help="regression: linear, generalized linear, instrumental, quantile or censored",
        description=__doc__,
        usage="%(prog)s FILE FORMULA [FORMULA ...] [--family NAME | --instruments TERMS] [options]",
        epilog='example: elinfer fit statsmodels:engel "foodexp ~ income" --test "income = 0.5"',
    )
    add = parser.add_argument
    add("file", metavar="FILE", help=TABLE_HELP)
    add(
        "formulas",
        metavar="FORMULA",
        nargs="+",
        help='such as "y ~ a + log(b) + `c in cm` | firm"; several are shown side by side',
    )
    model = parser.add_mutually_exclusive_group()
    model.add_argument(
        "--family", metavar="NAME", help="binomial, poisson, ordinal, multinomial, ..."
    )
    model.add_argument("--instruments", metavar="TERMS", help='all of them, such as "b + z1 + z2"')
    model.add_argument("--event", metavar="TERM", help="1 unless censored; fits Cox's model")
    model.add_argument(
        "--quantile", nargs="+", type=level, metavar="PROB", help="one or several, such as 0.5 0.9"
    )
    add("--estimator", metavar="NAME", help="with --instruments: jackknife, gel or 2sls")
    add("--link", metavar="NAME", help="the family's link, such as probit or log")
    add("--offset", metavar="TERM", help='a column, or a term such as "log(years)", with slope 1')
    add("--weights", metavar="TERM", help="a column or a term, as in weighted least squares")
    add("--trials", metavar="TERM", help="for the binomial family: the trials in each row")
    add("--controls", nargs="+", metavar="COLUMN", help="to adjust for; text is absorbed")
    add("--dispersion", type=number, help="of the negative binomial (default: estimated)")
    add("--power", type=number, help="of the mean, with which Tweedie's variance grows")

    add = parser.add_argument_group("censored times, with --event").add_argument
    add("--aft", action="store_true", default=None, help="fit accelerated failure times instead")
    add("--horizon", type=number, metavar="TIME", help="for --aft: later times count as this one")
    add("--baselines", nargs="+", metavar="COLUMN", help="Cox's strata, each with its own hazard")
    add("--entry", metavar="TERM", help="the time after which each row was at risk")

    add_design_arguments(parser)

    group = parser.add_argument_group("in place of the coefficients")
    add = group.add_mutually_exclusive_group().add_argument
    add("--odds-ratios", action="store_true", default=None, help="after a logistic model")
    add("--rate-ratios", action="store_true", default=None, help="after a model with a log link")
    add("--hazard-ratios", action="store_true", default=None, help="after Cox's model")
    add("--time-ratios", action="store_true", default=None, help="after --aft of log(time)")
    add("--marginal-effects", nargs="*", metavar="COLUMN", help="averaged over the rows")
    add("--differences", metavar="COLUMN", help="each level's adjusted mean less the base level's")
    add("--ratios", metavar="COLUMN", help="the same as ratios, such as risk ratios")

    add("--predict", metavar="FILE", help="the mean at each row of this table; --plot draws it")
    group.add_argument(
        "--write-predictions", metavar="FILE", help="that table, with a column 'prediction' added"
    )

    add_result_arguments(parser)
    add_estimation_arguments(parser, is_two_way=True).add_argument(
        "--subsample", type=count, metavar="ROWS", help="fit only so many rows, drawn at random"
    )
    add_table_arguments(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Read the columns that each model uses, and show the fits."""
    from elinfer.table_files.opening import open_table

    check_options(arguments)
    table = open_table(arguments.file, TableOptions.of(arguments))
    hint = "For a survey's weights, use --design-weights; for weighted least squares, --weights"
    check_counts(table, arguments, hint)
    check_series(table, arguments)
    find_replicate_weights(table, arguments)
    if arguments.predict:
        _predict(table, arguments)
        return
    frames = ((each, frame_for(table, each, arguments)) for each in arguments.formulas)
    fits = [_derived(_fit(formula, data, arguments), arguments) for formula, data in frames]
    if len(fits) == 1:
        show(fits[0], run_test(fits[0], arguments), arguments)
        return
    together = side_by_side(fits, arguments)
    results = [as_data(fit, None, arguments.alpha) for fit in fits] if arguments.json else together
    if arguments.table:
        together.save(arguments.table)
    (print_json if arguments.json else print)(results)


def _fit(formula: str, data: Any, arguments: argparse.Namespace) -> Any:
    options = estimation_options(arguments)
    for name in (*TERMS, "link", "dispersion", "power", "subsample"):
        if getattr(arguments, name) is not None:
            options[name] = getattr(arguments, name)
    if arguments.controls:
        options["controls"] = data[arguments.controls]
    if any(getattr(arguments, name) for name in DESIGN):
        options.pop("clusters", None)
        options["design"] = elinfer.survey_design(data, **plan_of(arguments))
    elif len(arguments.clusters or ()) == 1:
        options["clusters"] = arguments.clusters[0]
    if arguments.aft:
        return elinfer.aft(formula, data, arguments.event, horizon=arguments.horizon, **options)
    if arguments.event:
        return elinfer.cox(formula, data, arguments.event, strata=arguments.baselines, **options)
    if arguments.instruments is not None:
        estimator = arguments.estimator or "auto"
        return elinfer.iv(formula, data, arguments.instruments, estimator=estimator, **options)
    if arguments.family:
        return elinfer.glm(formula, data, family=arguments.family, **options)
    if arguments.quantile:
        return elinfer.quantile_regression(formula, data, arguments.quantile, **options)
    return elinfer.lm(formula, data, **options)


def _derived(fit: Any, arguments: argparse.Namespace) -> Any:
    if arguments.odds_ratios or arguments.rate_ratios:
        return fit.odds_ratios() if arguments.odds_ratios else fit.rate_ratios()
    if arguments.hazard_ratios or arguments.time_ratios:
        return fit.hazard_ratios() if arguments.hazard_ratios else fit.time_ratios()
    if arguments.marginal_effects is not None:
        return fit.marginal_effects(arguments.marginal_effects or None)
    if arguments.ratios:
        return fit.contrast(arguments.ratios, kind="ratio")
    return fit.contrast(arguments.differences) if arguments.differences else fit


def _predict(table: "DataFile", arguments: argparse.Namespace) -> None:
    """Show the mean at the rows of a second table, whose columns are read as the first's were."""
    from elinfer.table_files.opening import open_table
    from elinfer.table_files.writing import write_with_columns

    for output in filter(None, [arguments.write_predictions, arguments.table]):
        check_output(str(output), [arguments.file, arguments.predict])
    new, (formula,) = (
        open_table(arguments.predict, table.options.for_another_file()),
        arguments.formulas,
    )
    fit = _fit(formula, data := frame_for(table, formula, arguments), arguments)
    kinds = data.dtypes[fit._predictors]
    numeric = [name for name, kind in kinds.items() if kind.kind == "f"]
    codes = [name for name, kind in kinds.items() if kind.kind in "iu"]
    text = [name for name, kind in kinds.items() if kind.kind not in "fiumM"]
    rows = new.frame(kinds.index, numeric, text, codes, arguments.missing)
    predictions = fit.predict(complete := rows.dropna())
    if lost := len(rows) - len(complete):
        message = f"{new.name}: {lost:,} of the rows have a missing value, and so no prediction"
        warnings.warn(message, ElinferWarning, stacklevel=2)
    test = run_test(predictions, arguments)
    if arguments.write_predictions:
        if hasattr(predictions, "probabilities"):
            values = predictions.probabilities.add_prefix("prediction_")
        else:
            values = predictions.params.to_frame("prediction")
        write_with_columns(new, arguments.write_predictions, dict(values.reindex(rows.index)), text)
    show(predictions, test, arguments)
