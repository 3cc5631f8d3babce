"""elinfer effect: balance the arms of a study, and estimate the effects of its treatment."""

import argparse
from typing import Any

import elinfer
from elinfer.cli import weighting
from elinfer.cli.messages import with_own_options
from elinfer.cli.options import TABLE_HELP, add_table_arguments
from elinfer.cli.output import check_output, new_axes, print_json, save_figure
from elinfer.errors import InputError
from elinfer.table_files.options import TableOptions

_DESIGN = ("design_weights", "clusters", "strata")
_RATIOS = ("risk_ratio", "odds_ratio")


def add_parser(subparsers: Any) -> None:
    """Add ``elinfer effect``."""
    parser = subparsers.add_parser(
        "effect",
        help="treatment effects, by weights that balance covariates",
        description=__doc__,
        epilog="example: elinfer effect statsmodels:anes96 --treatment vote --outcome TVnews "
        '--covariates "age + I(age**2) + educ"',
    )
    parser.set_defaults(run=with_own_options(_run))
    parser.add_argument("file", metavar="FILE", help=TABLE_HELP)
    add = parser.add_argument_group("study").add_argument
    add("--treatment", required=True, metavar="COLUMN", help="each row's arm")
    add("--outcome", nargs="+", default=[], metavar="COLUMN", help="without one: only the weights")
    add("--covariates", nargs="+", default=[], metavar="TERM", help="columns, or a formula")
    add("--monitor", nargs="+", default=[], metavar="TERM", help="show these, without balancing")
    add("--treated", metavar="LEVEL", help="the treated arm, unless the arms are 0 and 1")
    add("--control", metavar="LEVEL", help="the arm with which the others are compared")
    add(
        "--estimand",
        type=str.lower,
        choices=["att", "ate", "atc", "ato", "overlap"],
        help="default: att, or ate for more than two arms without --treated",
    )
    add("--risk-ratio", action="store_true", help="also show the ratios of the arms' means")
    add("--odds-ratio", action="store_true", help="also show the odds ratios")

    weighting.add_design_arguments(parser)
    weighting.add_method_arguments(parser)
    weighting.add_output_arguments(parser)
    add_table_arguments(parser)


def _run(arguments: argparse.Namespace) -> None:
    from elinfer.table_files.opening import open_table

    ratios = [kind for kind in _RATIOS if getattr(arguments, kind)]
    if ratios and not arguments.outcome:
        raise InputError("--risk-ratio and --odds-ratio need an --outcome")
    if arguments.bounds and arguments.estimand in ("ato", "overlap"):
        raise InputError("overlap weights are logistic, so leave out --bounds")
    if arguments.output:
        check_output(arguments.output, [])
    table = open_table(arguments.file, TableOptions.of(arguments))
    weighting.use_own_names(arguments, table, ["treatment", "outcome", *_DESIGN])
    design = {role: getattr(arguments, role) for role in _DESIGN}
    roles = [arguments.treatment, *arguments.outcome, *filter(None, design.values())]
    covariates, used, coded = _formula(arguments.covariates, table, roles)
    monitor, watched, also_coded = _formula(arguments.monitor, table, roles)
    needed, others = [*roles, *used], [*used, *watched, *arguments.outcome]
    numeric = [*filter(None, [arguments.design_weights])]
    # An outcome is a number even if the file stores it as text, or has labels for its values.
    numeric += [name for name in arguments.outcome if table.looks_numeric(table.column(name))]
    text = [name for name in (arguments.clusters, arguments.strata) if name and name not in others]
    kinds = numeric, text, [arguments.treatment, *coded, *also_coded]
    frame = table.frame(needed, *kinds, arguments.missing)
    if unread := [name for name in watched if name not in needed]:
        frame = frame.join(table.frame(unread, *kinds, "drop"))
    result = elinfer.treatment_effect(
        frame, arguments.outcome or None, arguments.treatment, covariates, arguments.estimand,
        monitor=monitor, missing=arguments.missing, **_arms(arguments, frame), **design,
        **weighting.method(arguments, has_scale=False),
    )  # fmt: skip
    fits = {"effect": result, "means": result.means} if arguments.outcome else {}
    fits |= {kind: getattr(result, kind)() for kind in ratios}
    design_shown = result.design if fits else result
    # An effect's summary has the balance already.
    shown = weighting.describe(
        None if fits and not arguments.json else design_shown, fits, arguments
    )
    if arguments.plot:
        save_figure(result.plot(new_axes()), arguments.plot)
    if arguments.output:
        needed = roles if arguments.missing == "keep" else needed
        if result.nobs > frame[list(set(needed))].notna().all(axis=1).sum():
            needed = [name for name in needed if name not in arguments.outcome]  # Each has its own.
        weighting.write_weights(table, frame, result.weights, needed, arguments)
    (print_json if arguments.json else print)(shown)


def _formula(terms: list[str], table: Any, roles: list[str]) -> tuple[Any, list[str], list[str]]:
    """Join columns and terms into one formula. Also return its columns, and those inside C()."""
    from elinfer.data.formulas import factors_of, parse_side

    if not terms:
        return [], [], []
    if all(map(table.has, terms)):
        names = [table.column(term).name for term in terms]
        return names, names, []
    others = [name for name in table.names if name and name not in roles]
    parts = [f"`{term}`" if table.has(term) else term.strip().removeprefix("~") for term in terms]
    if any("~" in part and "`" not in part for part in parts):
        raise InputError("--covariates and --monitor take the right side of a formula, as 'a + b'")
    factors = factors_of(parse_side(formula := " + ".join(parts), others))
    names = [name for factor in factors for name in factor.columns]
    for name in names:
        if name not in roles and table.column(name).name in roles:
            raise InputError(f"the column {name!r} has another role, and cannot be a covariate")
    plain = {name for factor in factors if not factor.is_coded for name in factor.columns}
    days = {name for name in plain if table.is_time(table.column(name))}
    coded = [f.column for f in factors if f.column and f.is_coded and f.column not in days]
    return formula, names, coded


def _arms(arguments: argparse.Namespace, frame: Any) -> dict[str, Any]:
    """Match the arms that were typed to the treatment's values."""
    from elinfer.table_files.margins import speller

    levels = {str(level): level for level in frame[arguments.treatment].dropna().unique()}
    spell = speller(list(levels))
    given = {role: getattr(arguments, role) for role in ("treated", "control")}
    if not any(given.values()) and sorted(map(str.lower, levels)) in (
        ["false", "true"],
        ["no", "yes"],
    ):
        given["treated"] = max(levels, key=str.lower)
    return {role: levels.get(spell(x) or x, x) for role, x in given.items() if x is not None}
