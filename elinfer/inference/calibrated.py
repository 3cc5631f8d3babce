"""A statistic joined to its null distribution, for tests and their inversion alike."""

from functools import cached_property

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sample import NO_LABELS, Labels
from elinfer.errors import InputError
from elinfer.inference.calibrations.analytic import Asymptotic
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.crossings import find_crossings
from elinfer.inference.laws import ChiSquare, Law
from elinfer.inference.profile import Profile
from elinfer.inference.results import Test
from elinfer.program.status import Status
from elinfer.progress import count_step, working

_NO_SPREAD = (
    "The rows do not vary in some direction, and the test assumes that the population does not "
    "either."
)


class Calibrated:
    """A profile with its calibration.

    If the null distribution depends on the hypothesis, `law` is None and no one critical value
    exists. Searches then follow the p-value, as a squared normal score, which is nearly quadratic.
    """

    def __init__(self, profile: Profile, calibration: Calibration, law: Law | None = None) -> None:
        self.profile, self.calibration = profile, calibration
        self.deciding = calibration.deciding(profile)
        if law is not None:
            self.law = law

    @cached_property
    def law(self) -> Law | None:
        with working("calibrating"):
            count_step()
            return self.calibration.law(self.deciding)

    def test(self, value: Array, labels: Labels = NO_LABELS, notes: tuple[str, ...] = ()) -> Test:
        with working("testing"):
            evaluation = self.profile.at(value)
        # The solve has found the rank, so χ² needs no further pass over the data.
        law = ChiSquare(evaluation.df) if type(self.calibration) is Asymptotic else self.law
        if law is None:
            pvalue = self.calibration.pvalue(self.deciding, value)
        else:
            decisive = evaluation if self.deciding is self.profile else self.deciding.at(value)
            pvalue = law.pvalue(decisive.statistic)
        notes += self.calibration.notes_on(self.profile, value)
        # A penalized program is solved only on demand, and allows for rows without spread.
        is_outside = not self.profile.is_penalized and evaluation.status is Status.OUTSIDE_HULL
        if is_outside and evaluation.df < self.profile.size:
            notes += (_NO_SPREAD,)
        return Test(
            pvalue=pvalue, calibration=self.calibration.name, notes=notes, _evaluation=evaluation,
            _labels=labels, _resolution=0.0 if law is None else law.resolution,
        )  # fmt: skip

    def score(self, value: Array) -> float:
        """Return what is compared with `threshold`."""
        if self.law is not None:
            return self.deciding.at(value).statistic
        return float(special.ndtri(self.calibration.pvalue(self.deciding, value) / 2) ** 2)

    def threshold(self, alpha: float) -> float:
        """Return the score above which a hypothesis is rejected; infinite if none ever is."""
        if self.law is None:
            # A resampled p-value can equal alpha over a whole stretch, which is rejected.
            return ChiSquare(1).critical(min(alpha * (1 + 1e-7), 1.0))
        critical = self.law.critical(alpha)
        return critical if critical < self.deciding.largest_statistic else np.inf

    @working("searching")
    def reach(self, directions: Array, alpha: float) -> Array:
        """Return how far the accepted values extend along directions one standard error long."""
        thresholds, centre = np.full(len(directions), self.threshold(alpha)), self.deciding.estimate
        if self.law is not None:
            return self.deciding.reach(directions, thresholds)
        if (found := self.calibration.reach(self.deciding, directions, alpha)) is not None:
            return found
        if reason := self.calibration.objection_to_search(self.deciding):
            raise InputError(reason)

        def scores(rays: Array, distances: Array) -> Array:
            values = centre + distances[:, None] * directions[rays]
            return np.array([self.score(value) for value in values])

        return find_crossings(scores, thresholds, may_jump=True)

    def gaps(self, alpha: float) -> Array:
        """Return the rejected stretches inside the interval of one parameter."""
        if self.law is None:
            return self.calibration.gaps(self.deciding, alpha)
        return self.deciding.gaps(np.eye(1), np.array([self.threshold(alpha)]))[0]

    def interval(self, alpha: float) -> Array:
        """Return the ends of the accepted values of one parameter."""
        line = self.deciding
        if self.law is not None:
            return line.intervals(np.eye(1), np.array([self.threshold(alpha)]))[0]
        if (ends := self.calibration.interval(line, alpha)) is not None:
            return ends
        steps = np.array([-1.0, 1.0]) * line.errors[0]
        return line.estimate[0] + (steps * self.reach(steps[:, None], alpha) if line.df else steps)
