"""Linear, generalized linear and instrumental regression from a formula."""

import argparse
import re
from typing import TYPE_CHECKING, Any

import elinfer
from elinfer.cli.estimation import add_estimation_arguments, design_columns, estimation_options
from elinfer.cli.options import TABLE_HELP, TableOptions, add_table_arguments, count
from elinfer.cli.results import add_result_arguments, run_test, show
from elinfer.errors import InputError

if TYPE_CHECKING:
    from elinfer.cli.tables import DataFile

# A name in backticks or in Q("..."), other quoted text, or a bare name that is not called.
_TOKEN = re.compile(
    r"""`(?P<ticked>[^`]*)`|\bQ\(\s*(["'])(?P<quoted>.*?)\2\s*\)|"[^"]*"|'[^']*'"""
    r"|(?<![\w.])(?P<bare>(?>[^\W\d][\w.]*))(?!\s*(?:\(|=[^=]))"
)
_ALL_OTHERS = re.compile(r"(?:^|[~+(])\s*\.\s*(?:$|[-+)*:^])")
_CATEGORICAL = re.compile(r"\bC\(\s*$")
_NOT_COLUMNS = re.compile(r"(?:np|numpy|contr)\..*|True|False|None|Treatment|Sum|Poly|Helmert|Diff")


def add_parser(subparsers: Any) -> None:
    """Add ``elinfer fit``."""
    parser = subparsers.add_parser(
        "fit",
        help="regression: linear, generalized linear or instrumental",
        description=__doc__,
        usage="%(prog)s FILE FORMULA [--family NAME | --instruments TERMS] [options]",
        epilog='example: elinfer fit statsmodels:engel "foodexp ~ income" --test "income = 0.5"',
    )
    add = parser.add_argument
    add("file", metavar="FILE", help=TABLE_HELP)
    add("formula", metavar="FORMULA", help='such as "y ~ a + log(b) + `c in cm`"')
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--family", metavar="NAME", help="binomial, poisson, gamma, gaussian, ...")
    model.add_argument("--instruments", metavar="TERMS", help='all of them, such as "b + z1 + z2"')
    add("--link", metavar="NAME", help="the family's link, such as probit or log")
    add("--offset", metavar="TERM", help='a column, or a term such as "log(years)", with slope 1')
    add_result_arguments(parser)
    add_estimation_arguments(parser).add_argument(
        "--subsample", type=count, metavar="ROWS", help="fit only so many rows, drawn at random"
    )
    add_table_arguments(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Read the columns that the model uses, and show its fit."""
    from elinfer.cli.tables import read_table

    if arguments.link and not arguments.family:
        raise InputError("--link needs --family")
    if arguments.offset and arguments.instruments is not None:
        raise InputError("--offset cannot be combined with --instruments")
    if "~" not in arguments.formula:
        raise InputError(
            f'the formula {arguments.formula!r} has no ~; put it in quotes: "y ~ a + b"'
        )
    options = estimation_options(arguments)
    for name in ("link", "offset", "subsample"):
        if getattr(arguments, name) is not None:
            options[name] = getattr(arguments, name)
    data = _frame(read_table(arguments.file, TableOptions.of(arguments)), arguments)
    if arguments.instruments is not None:
        fit = elinfer.iv(arguments.formula, data, instruments=arguments.instruments, **options)
    elif arguments.family:
        fit = elinfer.glm(arguments.formula, data, family=arguments.family, **options)
    else:
        fit = elinfer.lm(arguments.formula, data, **options)
    show(fit, run_test(fit, arguments), arguments)


def _frame(table: "DataFile", arguments: argparse.Namespace) -> Any:
    """Read only what the model needs, so that a flaw in another column does no harm."""
    formulas = [arguments.formula, arguments.instruments or ""]
    used, categorical = _variables(" + ".join(formulas), table)
    numeric, text = design_columns(arguments)
    if offset := arguments.offset:
        numeric += [offset] if table.has(offset) else _variables(offset, table)[0]
    # A response is a number even if the file stores it as text, or has labels for its values.
    response = _variables(arguments.formula.partition("~")[0], table)[0]
    numeric += [name for name in response if table.looks_numeric(table.column(name))]
    names = [*used, *numeric, *text]
    if any(map(_ALL_OTHERS.search, formulas)):
        taken = {table.column(name).name for name in names}
        names += [name for name in table.names if name not in taken]
    factors = [*categorical, *(name for name in text if name in used)]
    text = [name for name in text if name not in used]
    return table.frame(names, numeric, text, factors, arguments.missing)


def _variables(formula: str, table: "DataFile") -> tuple[list[str], set[str]]:
    """Return the names in a formula, and those of them that C() makes categorical."""
    names, categorical = [], set()
    for token in _TOKEN.finditer(formula):
        name = token["ticked"] or token["quoted"] or token["bare"]
        if name and (table.has(name) or not _NOT_COLUMNS.fullmatch(name)):
            names.append(name)
            if _CATEGORICAL.search(formula, 0, token.start()):
                categorical.add(name)
    return names, categorical
