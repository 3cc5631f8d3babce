"""Which options of ``elinfer fit`` go together."""

import argparse
from collections.abc import Callable

from elinfer.errors import InputError

#: Any of these options makes the rows a survey's.
DESIGN = ("design_weights", "strata", "fpc", "replicate_weights", "replicates")


def check_options(arguments: argparse.Namespace) -> None:
    def given(*names: str) -> list[str]:
        present = (name for name in names if getattr(arguments, name) is not None)
        return [f"--{name.replace('_', '-')}" for name in present]

    if (own := given("link", "trials", "dispersion", "power")) and not arguments.family:
        raise InputError(f"{own[0]} needs --family")
    if (arguments.family or "").lower() == "tweedie" and arguments.power is None:
        raise InputError("--family tweedie needs --power; 1.5 is usual for amounts with many zeros")
    if arguments.controls and arguments.family:
        raise InputError("--controls cannot be combined with --family")
    if arguments.controls and arguments.quantile:
        raise InputError("--controls cannot be combined with --quantile")
    derived = given("marginal_effects", "differences", "ratios", "odds_ratios", "rate_ratios")
    if derived and len(arguments.quantile or ()) > 1:
        raise InputError(f"{derived[0]} goes with one quantile")
    if arguments.estimator and arguments.instruments is None:
        raise InputError("--estimator goes with --instruments")
    if arguments.offset and arguments.instruments is not None:
        raise InputError("--offset cannot be combined with --instruments")
    if arguments.write_predictions and not arguments.predict:
        raise InputError("--write-predictions needs --predict, with the table of new rows")
    _check_censoring(arguments, given)
    design, others = given(*DESIGN), given("freq_weights", "blocks", "subsample", "augment")
    if design and others:
        raise InputError(f"{others[0]} cannot be combined with {design[0]}")
    if len(arguments.clusters or ()) > 2 and not design:
        raise InputError("give --clusters once, or twice for two-way clusters")
    for formula in arguments.formulas:
        if "~" not in formula:
            raise InputError(f'the formula {formula!r} has no ~; put it in quotes: "y ~ a + b"')
    single = given("test", "null", "plot", "plot_weights", "plot_coefficients", "predict")
    if single and len(arguments.formulas) > 1:
        raise InputError(f"{single[0]} goes with one formula")


def _check_censoring(arguments: argparse.Namespace, given: Callable[..., list[str]]) -> None:
    cox, aft = given("baselines", "entry", "hazard_ratios"), given("aft", "time_ratios", "horizon")
    if not arguments.event:
        if cox or aft:
            raise InputError(f"{(cox + aft)[0]} needs --event")
        return
    others = given("offset", "controls", "marginal_effects", "differences", "ratios")
    others += given("predict", "odds_ratios", "rate_ratios")
    if others:
        raise InputError(f"{others[0]} cannot be combined with --event")
    if aft and not arguments.aft:
        raise InputError(f"{aft[0]} needs --aft")
    if aft and (cox := cox + given("weights")):
        raise InputError(f"{cox[0]} is for Cox's model, and cannot be combined with --aft")
    if given(*DESIGN) == ["--strata"]:
        raise InputError(
            "--strata is for a survey, with --design-weights; Cox's strata are --baselines"
        )
