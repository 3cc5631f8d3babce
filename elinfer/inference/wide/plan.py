"""Which penalty goes with which calibration. A pairing that cannot hold its level is refused."""

from dataclasses import dataclass
from typing import Any

from elinfer.errors import InputError
from elinfer.inference.wide import units
from elinfer.inference.wide.leave_two_out import FEWEST_ROWS
from elinfer.inference.wide.observations import Observations
from elinfer.inference.wide.resampling import RADII
from elinfer.program.penalties import (
    Bartolucci,
    LahiriMukhopadhyay,
    Penalty,
    Ridge,
)
from elinfer.program.rows import Rows

LEAVE_TWO_OUT, NORMAL, SIGN_FLIP = "leave-two-out", "normal", "sign-flip"
SUBSAMPLING, BOUND = "subsampling", "bound"

# With this many rows a column, "auto" needs no ridge for sign flips or for the bound.
_ROWS_PER_COLUMN = 5
_FEWEST_TO_SUBSAMPLE = 20


@dataclass(frozen=True)
class Plan:
    """How a fit tests every hypothesis."""

    penalty: Penalty | None
    calibration: str
    #: Whether the p-value also looks at the plain Euclidean distance, where ρ is infinite.
    combines: bool
    #: Whether the columns are put on scales estimated from the data.
    rescales: bool
    notes: tuple[str, ...]


def make_plan(rows: Observations, penalty: Any, calibration: str, scale: Any) -> Plan:
    """Resolve ``"auto"``. `scale` is None, ``"estimate"``, or fixed and already applied."""
    is_automatic, notes = isinstance(penalty, str), []
    if is_automatic:
        is_long = rows.n >= _ROWS_PER_COLUMN * rows.n_columns
        penalty = None if is_long and calibration in (SIGN_FLIP, BOUND) else Ridge()
    penalty = _simplified(penalty, rows)
    if len(rows.members) == 2 and rows.fewest < FEWEST_ROWS:
        raise InputError(
            f"a penalized test of two samples needs {FEWEST_ROWS} independent rows in each, and "
            f"one has {rows.fewest}"
        )
    reasons = _objections(rows, penalty)
    if calibration == "auto":
        calibration = next((name for name, why in reasons.items() if not why), LEAVE_TWO_OUT)
    if why := reasons.get(calibration, "its reference law ignores the penalty"):
        usable = " or ".join(repr(name) for name, reason in reasons.items() if not reason)
        subject = "without a penalty" if penalty is None else f"with {penalty!r}"
        advice = f"; use {usable}" if usable else ""
        raise InputError(f"calibration {calibration!r} cannot be used {subject}: {why}{advice}")
    combines = is_automatic and calibration == LEAVE_TWO_OUT
    rescales = isinstance(scale, str) or (scale is None and combines and units.scales_differ(rows))
    if rescales and scale is None and units.would_mislead(rows):
        rescales = False
        notes.append(
            "The columns' scales differ, but were kept: the samples' tails and spreads would bias "
            "estimated ones. Small columns count for little; transform the data, or pass scale=."
        )
    if rescales:
        _check_rescaling(rows, penalty, calibration)
        notes.append(
            "The columns were put on a common scale, so their units do not matter."
            + " Their scales differ; scale=1 keeps them." * (scale is None)
        )
        if units.may_be_biased(rows):
            notes.append(
                "With tails this heavy and so many columns, estimated scales can overstate the "
                "evidence. Transform the data, or pass fixed scales."
            )
    if calibration in (SIGN_FLIP, BOUND):
        notes.append("The level is guaranteed only for rows that are symmetric about their mean.")
    if calibration == SIGN_FLIP and (least := 0.5 ** (rows.n - 1)) > 0.05:
        notes.append(f"With {rows.n} rows, sign flips cannot give a p-value below {least:g}.")
    return Plan(penalty, calibration, combines, rescales, tuple(notes))


def is_quadratic(penalty: Penalty | None) -> bool:
    return isinstance(penalty, Ridge | Bartolucci | LahiriMukhopadhyay)


def _simplified(penalty: Penalty | None, rows: Observations) -> Penalty | None:
    """Name a penalty with a size of zero by what is left of it."""
    if penalty is not None and type(penalty) in RADII:
        return penalty.resolve(Rows.of(rows.matrix))
    is_zero = isinstance(penalty, Ridge) and isinstance(penalty.rho, float) and penalty.rho == 0
    if is_zero or (isinstance(penalty, Bartolucci) and penalty.h == 0):
        return None
    return penalty


def _objections(rows: Observations, penalty: Penalty | None) -> dict[str, str]:
    """Say why each calibration cannot be used, or nothing if it can. The first is preferred."""
    reasons = {
        LEAVE_TWO_OUT: _against_leave_two_out(rows, penalty),
        SIGN_FLIP: "",
        SUBSAMPLING: _against_subsampling(rows, penalty),
        BOUND: _against_bound(penalty),
        NORMAL: "" if is_quadratic(penalty) else "Theorem 2.2 is about a ridge",
    }
    if isinstance(penalty, Bartolucci) and rows.n <= rows.n_columns:
        return dict.fromkeys(reasons, "the covariance is singular; use a Ridge")
    if len(rows.members) == 2:
        for name in list(reasons)[1:]:
            reasons[name] = "it is defined for one sample"
    return reasons


def _against_leave_two_out(rows: Observations, penalty: Penalty | None) -> str:
    if not is_quadratic(penalty):
        return "it needs a ridge"
    if len(rows.members) == 2 and not isinstance(penalty, Ridge):
        return "two samples take only a Ridge"
    if rows.fewest < FEWEST_ROWS:
        return f"it needs {FEWEST_ROWS} independent rows in a sample, and has {rows.fewest}"
    if isinstance(penalty, LahiriMukhopadhyay) and rows.n < units.FEWEST_ROWS:
        return f"it needs {units.FEWEST_ROWS} independent rows to estimate the scales"
    if isinstance(penalty, Bartolucci) and rows.n < 1.5 * rows.n_columns + FEWEST_ROWS:
        return "the covariance is nearly singular without two rows"
    return ""


def _against_subsampling(rows: Observations, penalty: Penalty | None) -> str:
    if not isinstance(penalty, Ridge) and type(penalty) not in RADII:
        return "it is not known how this penalty should change with the number of rows"
    if rows.n < _FEWEST_TO_SUBSAMPLE:
        return f"it needs {_FEWEST_TO_SUBSAMPLE} independent rows, and has {rows.n}"
    if not isinstance(penalty, Ridge) and rows.n < 20 * rows.n_columns:
        return "below 20 rows a column, the statistic of a subsample has another law"
    return ""


def _against_bound(penalty: Penalty | None) -> str:
    if penalty is None or isinstance(penalty, Ridge):
        return ""
    return "it is proved only without a penalty, or for a ridge that ignores the rows' signs"


def _check_rescaling(rows: Observations, penalty: Penalty | None, calibration: str) -> None:
    is_plain_ridge = isinstance(penalty, Ridge) and isinstance(penalty.rho, float | None)
    if calibration != LEAVE_TWO_OUT or not is_plain_ridge:
        raise InputError(
            "scale='estimate' needs calibration='leave-two-out' and a Ridge whose rho is a number"
        )
    if rows.n < units.FEWEST_ROWS:
        raise InputError(
            f"scale='estimate' needs {units.FEWEST_ROWS} independent rows, and has {rows.n}"
        )
