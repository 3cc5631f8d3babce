"""The default calibration: the cheapest one that holds its level on these data."""

import math
from typing import Any

from elinfer.errors import InputError
from elinfer.inference.calibrations.analytic import (
    Asymptotic,
    Bartlett,
    Exact,
    F,
    Satterthwaite,
    kurtosis,
    standardized,
)
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.calibrations.binomial import Binomial
from elinfer.inference.calibrations.influence import InfluenceBootstrap
from elinfer.inference.calibrations.penalized import LeaveTwoOut, Normal, Penalized
from elinfer.inference.calibrations.resampling import Bootstrap, Studentized
from elinfer.inference.calibrations.student import OrStudent
from elinfer.inference.calibrations.subsampling import Subsampling
from elinfer.inference.calibrations.symmetry import Bound, SignFlip
from elinfer.inference.laws import Law
from elinfer.inference.options import Options
from elinfer.inference.penalized.profile import is_wide
from elinfer.inference.profile import Profile

BY_NAME: dict[str, Calibration] = {
    each.name: each
    for each in (
        Asymptotic(), F(), Satterthwaite(), Bartlett(), Exact(), Bootstrap(), Studentized(),
        Subsampling(), InfluenceBootstrap(), LeaveTwoOut(), Normal(), SignFlip(), Bound(),
        Binomial(),
    )
}  # fmt: skip

# The 5% χ² test's excess size is about a tenth of `_excess`, so these allow half a point.
_SMALL_EXCESS = 0.045
_FEWEST_ROWS_FOR_CHI2 = 200
# Multiplications in one resample. Past the first, half as many are drawn; past the second, even
# those would take ten seconds.
_CHEAP_RESAMPLE, _DEAREST_RESAMPLE = 4e5, 4e6
_SHORTER_BOOTSTRAP = Bootstrap(n_resamples=999)
# From d^1.5 times this many rows, heavy tails move the size of F by a few points at most.
_ROWS_FOR_F = 12
#: A law is used only if it can reject at this level, which leaves room below 5%.
_MUST_RESOLVE = 0.04


def outruns_calibrations(n: float, d: int, work: float) -> bool:
    """Whether the bootstrap is too costly for d means, and heavy tails could mislead the F law."""
    return work > _DEAREST_RESAMPLE and n < _ROWS_FOR_F * d**1.5


def resample_work(rows: float, d: int) -> float:
    """Return the multiplications in one Newton step on a resample."""
    return rows * d * (d + 8)


def has_many_conditions(n: float, d: int, p: int) -> bool:
    """Whether a model's over-identifying conditions are so many that a penalty should apply."""
    return is_wide(n - p, d - p)


def candidates(profile: Profile) -> list[Calibration]:
    """Return the calibrations to try, in order. They depend on the data, not on a hypothesis."""
    if profile.calibrations is not None:
        each = [BY_NAME[name] for name in profile.calibrations]
        if not (usable := [choice for choice in each if not choice.objection(profile)]):
            each[0].check(profile)
        return usable
    n, d = profile.n, profile.size
    if n >= 20_000 * d or (n >= _FEWEST_ROWS_FOR_CHI2 and _excess(profile) <= _SMALL_EXCESS):
        return [BY_NAME["chi2"]]
    units = profile.units()
    if units is None or (work := resample_work(len(units.mass), d)) > _DEAREST_RESAMPLE:
        return [BY_NAME["influence"]]
    if work > _CHEAP_RESAMPLE:
        return [_SHORTER_BOOTSTRAP, BY_NAME["influence"]]
    each = [BY_NAME[name] for name in ("bootstrap", "studentized", "f")]
    return [calibration for calibration in each if not calibration.objection(profile)]


def _excess(profile: Profile) -> float:
    """Bound how far the statistic's mean lies above χ²'s, in units of √df."""
    rows, shares = standardized(profile)
    d = max(rows.shape[1], 1)
    return kurtosis(rows, shares) / (2 * d * profile.n) * math.sqrt(d)


def named(options: Options) -> Calibration | None:
    """Return the calibration that the caller asked for, or None for ``"auto"``."""
    choice = options.calibration
    if isinstance(choice, Calibration):
        return choice
    if choice != "auto" and choice not in BY_NAME:
        raise InputError(f"calibration {choice!r} is unknown: use auto, {', '.join(BY_NAME)}")
    return BY_NAME.get(choice)


def requested(profile: Profile) -> Calibration | None:
    """Return the calibration that the caller asked for, if any, once it is known to apply."""
    if choice := named(profile.options):
        choice.check(profile)
    return choice


def needs_penalty(options: Options, n: float, d: int, scale: Any, work: float) -> bool:
    """Whether a test of d means from n independent rows is the penalized one."""
    choice = named(options)
    if options.has_penalty or isinstance(choice, Penalized) or scale is not None:
        return True
    if options.penalty is None or options.augment is not None:
        return False
    if choice is None:
        return is_wide(n, d) or outruns_calibrations(n, d, work)
    # A user's calibration may be meant for the plain statistic, as long as there is one.
    return choice.allows_penalty and is_wide(n, d) and (d >= n or isinstance(choice, Subsampling))


def choose(profile: Profile) -> tuple[Calibration, Law | None]:
    """Return the fit's calibration, with the profile's law if choosing has computed it."""
    if choice := requested(profile):
        return choice, None
    calibration, law = _first_that_resolves(profile)
    return (OrStudent(calibration), None) if profile.small_groups() else (calibration, law)


def _first_that_resolves(profile: Profile) -> tuple[Calibration, Law | None]:
    *first, last = candidates(profile)
    for calibration in first:
        deciding = calibration.deciding(profile)
        law = calibration.law(deciding)
        if law is None or law.critical(_MUST_RESOLVE) < deciding.largest_statistic:
            return calibration, law
    return last, None
