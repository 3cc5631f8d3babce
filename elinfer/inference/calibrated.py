"""A statistic joined to its null distribution, for tests and their inversion alike."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sample import NO_LABELS, Labels
from elinfer.errors import InputError
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.calibrations.analytic import Asymptotic
from elinfer.inference.calibrations.base import Calibration, NullReference, Safeguard
from elinfer.inference.crossings import find_crossings
from elinfer.inference.laws import ChiSquare, Fisher, Law
from elinfer.inference.profile import Evaluation, Kind, Profile, on_the_way
from elinfer.inference.results import Test
from elinfer.program.status import Status
from elinfer.progress import count_step, working

#: A search that breaks off has shown enough if the p-value had by then fallen below this.
USUAL_LEVEL = 0.05
_NO_SPREAD = (
    "The rows do not vary in some direction, and the test assumes that the population does not "
    "either."
)


def ceiling_of(law: Law, floor: float) -> float:
    """Return a statistic whose p-value is just below a floor."""
    return 1.001 * law.critical(min(floor, 0.5)) if floor else np.inf


class _Unsolved(Evaluation):
    """An evaluation that the p-value did not need. It is solved when it is read."""

    def __init__(self, profile: Profile, value: Array) -> None:
        vars(self).update(_profile=profile, _value=value)

    @cached_property
    def _solved(self) -> Evaluation:
        with working("testing"):
            return self._profile.at(self._value)  # type: ignore[attr-defined]

    def __getattribute__(self, name: str) -> Any:
        is_field = name in Evaluation.__dataclass_fields__
        return getattr(self._solved, name) if is_field else super().__getattribute__(name)


class Calibrated(Safeguard):
    """A profile with its calibration. A value stands if the statistic or a safeguard accepts it.

    If the null distribution depends on the hypothesis, `law` is None and no one critical value
    exists. Searches then follow the p-value, as a squared normal score, which is nearly quadratic.
    """

    def __init__(self, profile: Profile, calibration: Calibration) -> None:
        self.profile, self.calibration = profile, calibration
        self.deciding = calibration.deciding(profile)
        self._guarded: dict[float, list[AcceptedSet]] = {}

    @cached_property
    def reference(self) -> NullReference:
        with working("calibrating"):
            count_step()
            return self.calibration.reference(self.deciding)

    @property
    def law(self) -> Law | None:
        return self.reference.law

    @property
    def shown_df(self) -> float:
        """The degrees of freedom of Student's test, or else of an F law."""
        law, safeguards = self.reference
        own = law.residual_df if isinstance(law, Fisher) else np.nan
        return next((each.df for each in safeguards if each.df), own)

    def least_pvalue(self, value: Array) -> float:
        """Return the p-value that the safeguards guarantee, with no search for weights."""
        return float(
            np.fmax.reduce([x.pvalue(value) for x in self.reference.safeguards], initial=0)
        )

    def pvalue(self, value: Array) -> float:
        return self.test(value).pvalue

    def test(self, value: Array, labels: Labels = NO_LABELS, notes: tuple[str, ...] = ()) -> Test:
        # A solve finds the rank, so χ² needs no further pass over the data.
        is_plain = type(self.calibration) is Asymptotic
        least, at_most = 0.0 if is_plain else self.least_pvalue(value), np.nan
        notes += self.calibration.notes_on(self.profile, value)
        if self._is_settled(value, least):
            evaluation: Evaluation = _Unsolved(self.profile, value)
            law, pvalue = self.law, least
        else:
            with working("testing"):
                evaluation = self.profile.at(value)
            law = ChiSquare(evaluation.df) if is_plain else self.law
            pvalue = self._own_pvalue(value, evaluation, law)
            if law is not None and np.isnan(pvalue):
                at_most = max(law.pvalue(evaluation.lower_bound or 0.0), least)
            # Without weights, a safeguard still decides if it accepts or the statistic could not.
            if least > pvalue or (
                np.isnan(pvalue) and (least > USUAL_LEVEL or 0 < least == at_most)
            ):
                pvalue = least
            # A penalized program is solved only on demand, and allows for rows without spread.
            if self.profile.kind is not Kind.PENALIZED and evaluation.status is Status.OUTSIDE_HULL:
                notes += (_NO_SPREAD,) * (evaluation.df < len(value))
        return Test(
            pvalue=pvalue, calibration=self.calibration.name, notes=notes, _evaluation=evaluation,
            _labels=labels, _resolution=0.0 if law is None else law.resolution, _at_most=at_most,
        )  # fmt: skip

    def _own_pvalue(self, value: Array, evaluation: Evaluation, law: Law | None) -> float:
        if law is None:
            return self.calibration.pvalue(self.deciding, value)
        limits = None if type(self.calibration) is Asymptotic else self._limits
        if limits is not None and np.any((value < limits[:, 0]) | (value > limits[:, 1])):
            return 0.0
        decisive = evaluation if self.deciding is self.profile else self.deciding.at(value)
        return law.pvalue(decisive.statistic)

    def _is_settled(self, value: Array, least: float) -> bool:
        """Whether the statistic falls below a safeguard's p-value well before a hypothesis."""
        line = self.profile
        if not least or line.size > 1 or line.is_mean or line.linearization.curve or not self.law:
            return False
        ceiling = ceiling_of(self.law, least)
        if on_the_way(line, value, ceiling) == value:
            return False
        (statistic,) = line.statistics(np.eye(1), value, np.array([ceiling]))
        return self.law.pvalue(statistic) < least

    def score(self, value: Array) -> float:
        """Return what is compared with `threshold`: at most the statistic, if that has a law."""
        if self.law is None:
            return float(special.ndtri(self.calibration.pvalue(self.deciding, value) / 2) ** 2)
        statistic, least = self.deciding.at(value).statistic, self.least_pvalue(value)
        return float(np.fmin(statistic, self.law.critical(least))) if least else statistic

    def threshold(self, alpha: float) -> float:
        """Return the score above which a hypothesis is rejected; infinite if none ever is."""
        if self.law is None:
            # A resampled p-value can equal alpha over a whole stretch, which is rejected.
            return ChiSquare(1).critical(min(alpha * (1 + 1e-7), 1.0))
        critical = self.law.critical(alpha)
        return critical if critical < self.deciding.largest_statistic else np.inf

    @working("searching")
    def reach(self, directions: Array, alpha: float) -> Array:
        thresholds, centre = np.full(len(directions), self.threshold(alpha)), self.deciding.estimate
        if self.law is not None:
            others = [each.reach(directions, alpha) for each in self.reference.safeguards]
            return np.max([self.deciding.reach(directions, thresholds), *others], axis=0)
        if reason := self.calibration.objection_to_search(self.deciding):
            raise InputError(reason)

        def scores(rays: Array, distances: Array) -> Array:
            values = centre + distances[:, None] * directions[rays]
            return np.array([self.score(value) for value in values])

        return find_crossings(scores, thresholds, may_jump=True)

    def accepted(self, alpha: float) -> AcceptedSet:
        line = self.deciding
        if self.accepts_all(alpha):
            return self.safeguarded(AcceptedSet(), alpha)
        if self.law is not None:
            (own,) = line.accepted(np.eye(1), np.array([self.threshold(alpha)]))
            return self.safeguarded(own, alpha)
        if (found := self.calibration.accepted(line, alpha)) is not None:
            return found
        steps = np.array([-1.0, 1.0]) * line.errors[0]
        steps = steps * self.reach(steps[:, None], alpha) if line.df else steps
        return AcceptedSet(line.estimate[0] + steps)

    def accepts_all(self, alpha: float) -> bool:
        """Whether the safeguards leave no possible value for the statistic to decide on."""
        everything = [[-np.inf, np.inf]] if self._limits is None else self._limits
        return np.array_equal(self.safeguarded(AcceptedSet(), alpha).pieces, everything)

    def safeguarded(self, own: AcceptedSet, alpha: float) -> AcceptedSet:
        """Add what the safeguards accept to the values that the statistic does."""
        if alpha not in self._guarded:
            self._guarded[alpha] = [each.accepted(alpha) for each in self.reference.safeguards]
        found = AcceptedSet.union([own, *self._guarded[alpha]])
        return found if self._limits is None else found.within(*self._limits[0])

    @property
    def _limits(self) -> Array | None:
        """Those that cut off the values of a statistic that is only linearized."""
        return self.profile.linearization.limits if self.reference.safeguards else None
