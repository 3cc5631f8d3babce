"""The options that describe a survey's design, which ``survey`` and ``fit`` share."""

import argparse
from fnmatch import fnmatchcase
from typing import Any

import elinfer
from elinfer.cli.options import SINGLE_UNIT_RULES, count
from elinfer.errors import InputError

#: The options that name columns.
COLUMNS = ("design_weights", "strata", "clusters", "fpc", "replicate_weights")
_SEVERAL: dict[str, Any] = {"nargs": "+", "metavar": "COLUMN"}


def add_design_arguments(parser: argparse.ArgumentParser) -> Any:
    """Add all but ``--clusters`` and ``--rng``, and return the group."""
    group = parser.add_argument_group("survey design, with one --clusters for each stage")
    add = group.add_argument
    add("--design-weights", metavar="COLUMN", help="the sampling weights")
    add("--strata", metavar="COLUMN", help="the strata in which the first stage was drawn")
    add("--fpc", **_SEVERAL, help="each stage's units in the population, or the share sampled")
    add("--single-unit", choices=SINGLE_UNIT_RULES, default="raise", help="in a stratum")
    add("--replicate-weights", **_SEVERAL, help="their columns, or a pattern such as 'rep*'")
    add("--replicate-scale", nargs="+", type=float, metavar="S", help="one, or one for each")
    add(
        "--replicates",
        metavar="SCHEME",
        help="jackknife, jk2, brr, sdr or bootstrap: that of those columns, or the one to make",
    )
    add("--fay", type=float, default=0.0, metavar="RHO", help="Fay's factor for brr")
    add("--n-replicates", type=count, metavar="R", help="to make, for sdr and bootstrap")
    return group


def find_replicate_weights(table: Any, arguments: argparse.Namespace) -> None:
    """Check the options for replicates, and replace each pattern by the columns that it matches."""
    needs = {"fay": "replicates", "n_replicates": "replicates"}
    for option, needed in (needs | {"replicate_scale": "replicate_weights"}).items():
        if getattr(arguments, option) and not getattr(arguments, needed):
            raise InputError(f"--{option} goes with --{needed}".replace("_", "-"))
    if patterns := arguments.replicate_weights:
        # A pattern such as 'pwgtp*' matches the full sample's weight too.
        own = arguments.design_weights and table.column(arguments.design_weights).name
        found = (name for each in patterns for name in _matching(table, each))
        arguments.replicate_weights = [name for name in found if name != own]


def _matching(table: Any, pattern: str) -> list[str]:
    if table.has(pattern):
        return [table.column(pattern).name]
    names = [each.name for each in table.columns]
    if not (found := [x for x in names if fnmatchcase(str(x).lower(), pattern.lower())]):
        raise InputError(f"--replicate-weights: no column of {table.name} matches {pattern!r}")
    return found


def plan_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments of `elinfer.survey_design`."""
    plan = {name: getattr(arguments, name) for name in (*COLUMNS, "single_unit", "missing")}
    if scales := arguments.replicate_scale:
        plan["replicate_scale"] = scales if len(scales) > 1 else scales[0]
    if arguments.replicates:
        plan["replicates"] = elinfer.ReplicateScheme(
            arguments.replicates, arguments.fay, arguments.n_replicates, arguments.rng or 0
        )
    return plan
