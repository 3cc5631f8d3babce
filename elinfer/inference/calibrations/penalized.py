"""Calibrations of the penalized test, whose null distribution moves with the hypothesis."""

import math
import warnings
from abc import abstractmethod

from scipy import special

from elinfer.arrays import Array
from elinfer.errors import ElinferWarning
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.penalized import scales
from elinfer.inference.penalized.leave_two_out import FEWEST_ROWS, SMALLEST_PVALUE
from elinfer.inference.penalized.profile import PenalizedEvaluation, PenalizedProfile
from elinfer.inference.profile import Profile
from elinfer.program.penalties import Bartolucci, LahiriMukhopadhyay

# With this share of tr H² on the diagonal, the normal test at 5% has a size below 3%.
_LARGEST_DIAGONAL_SHARE = 0.25
# With fewer comparable eigenvalues than this, the statistic is visibly skewed.
_FEWEST_TERMS = 8
# In standard deviations of the statistic.
_LARGEST_REMAINDER = 0.5
_FEW_EVENTS = (
    "The columns have few events, so the test is cautious. It can still reject too often if "
    "events come in bursts that the sample has missed."
)


class Penalized(Calibration):
    """A calibration that holds only for a `PenalizedProfile`, whose penalty may be none."""

    @abstractmethod
    def pvalue_at(self, evaluation: PenalizedEvaluation) -> float:
        """Return the p-value of one hypothesis."""

    def penalized_objection(self, profile: PenalizedProfile) -> str | None:
        """Say why the penalty or the rows do not suit. By default, one sample is needed."""
        return needs_one_sample(profile)

    def objection(self, profile: Profile) -> str | None:
        if isinstance(profile, PenalizedProfile):
            return self.penalized_objection(profile)
        return "it tests a mean or two, of independent rows or clusters; use 'auto'"

    def law(self, profile: Profile) -> None:
        return None

    def pvalue(self, profile: Profile, value: Array) -> float:
        assert isinstance(profile, PenalizedProfile)
        return max(self.pvalue_at(profile.at(value)), SMALLEST_PVALUE)


def needs_one_sample(profile: PenalizedProfile) -> str | None:
    """Object to two samples and to estimated scales, which only leave-two-out allows for."""
    if profile.plain.is_difference:
        return "it is defined for one sample; use 'leave-two-out'"
    if isinstance(profile.scale, str):
        return "scale='estimate' needs calibration='leave-two-out'"
    return None


class LeaveTwoOut(Penalized):
    """The standardized sum of the products of two rows, in a metric that leaves both out."""

    name = "leave-two-out"

    def penalized_objection(self, profile: PenalizedProfile) -> str | None:
        penalty, n = profile.penalty, profile.n
        if profile.ridge is None:
            return f"it needs a ridge, and the penalty is {penalty!r}; use 'sign-flip'"
        if n < FEWEST_ROWS:
            return f"it needs {FEWEST_ROWS} independent rows, and has {n}; use 'sign-flip'"
        if isinstance(penalty, LahiriMukhopadhyay) and n < scales.FEWEST_ROWS:
            return f"it needs {scales.FEWEST_ROWS} rows to estimate the scales; use 'sign-flip'"
        if isinstance(penalty, Bartolucci) and n < 1.5 * profile.size + FEWEST_ROWS:
            return "the covariance is nearly singular without two rows; use 'sign-flip'"
        return None

    def pvalue_at(self, evaluation: PenalizedEvaluation) -> float:
        return evaluation.leave_two_out()[1]

    def notes_on(self, profile: Profile, value: Array | None = None) -> tuple[str, ...]:
        assert isinstance(profile, PenalizedProfile)
        return (_FEW_EVENTS,) if profile.binary and profile.binary.has_few_events else ()


class Normal(Penalized):
    """Theorem 2.2's normal limit of the regularized Hotelling statistic."""

    name = "normal"

    def penalized_objection(self, profile: PenalizedProfile) -> str | None:
        if profile.ridge is None:
            return f"Theorem 2.2 is about a ridge, and the penalty is {profile.penalty!r}"
        return needs_one_sample(profile)

    def pvalue_at(self, evaluation: PenalizedEvaluation) -> float:
        return float(special.ndtr(-evaluation.program.hat.normalized_statistic))

    def notes_on(self, profile: Profile, value: Array | None = None) -> tuple[str, ...]:
        """Say, and warn, which conditions of the theorem the data contradict."""
        assert isinstance(profile, PenalizedProfile)
        if value is None or not (failures := _failures(profile.at(value))):
            return ()
        message = f"Theorem 2.2's conditions fail here: {'; '.join(failures)}."
        advice = " The default calibration, 'leave-two-out', does not need them."
        warnings.warn(message + advice, ElinferWarning, stacklevel=6)
        return (message,)


def _failures(evaluation: PenalizedEvaluation) -> list[str]:
    hat, statistic, failures = evaluation.program.hat, evaluation.statistic, []
    if (share := hat.diagonal_share) > _LARGEST_DIAGONAL_SHARE:
        failures.append(
            f"the diagonal of H holds {share:.0%} of tr H², so the test rejects too seldom"
        )
    if 0 < hat.norms[1] ** 2 < _FEWEST_TERMS * hat.largest_eigenvalue**2:
        failures.append("a few directions dominate, so the statistic is not normal")
    deviation = math.sqrt(2) * hat.effective_dimensions[1]
    if abs(statistic - hat.statistic) > _LARGEST_REMAINDER * deviation:
        failures.append(
            f"the statistic is {statistic:.4g}, far from the quadratic form "
            f"({hat.statistic:.4g}) whose law the theorem gives and whose p-value this is"
        )
    return failures
