"""A penalized test as a profile, so that the usual search finds its intervals and boundaries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scipy import special

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations import Calibration
from elinfer.inference.contrasts import Contrast
from elinfer.inference.laws import ChiSquare, Law
from elinfer.inference.profile import Evaluation, Profile
from elinfer.inference.results import Test
from elinfer.program.status import Status


class PvalueProfile(Profile):
    """Its statistic is the χ²(1) value that has the test's p-value."""

    largest_statistic = float("inf")

    def __init__(self, plain: Profile, pvalue: Callable[[Array], float]) -> None:
        self.plain, self.pvalue = plain, pvalue
        self.options, self.size, self.n = plain.options, plain.size, plain.n

    @property
    def estimate(self) -> Array:
        return self.plain.estimate

    @property
    def root(self) -> Array:
        return self.plain.root

    @property
    def errors(self) -> Array:
        return self.plain.errors

    def at(self, value: Array) -> Evaluation:
        return Evaluation(float(special.ndtri(self.pvalue(value) / 2) ** 2), Status.OPTIMAL, 1)

    def restrict(self, contrast: Contrast) -> Profile:
        raise InputError("a penalized test has no profile for a function of the means")

    def points(self) -> Any:
        return self.plain.points()


@dataclass
class _Named(Calibration):
    name: str  # type: ignore[misc]

    def law(self, profile: Profile) -> Law:
        return ChiSquare(1)


class PenalizedPart(Calibrated):
    """What a `Fit` needs in order to test, and to invert the test."""

    def __init__(self, profile: PvalueProfile, name: str, test: Callable[..., Test]) -> None:
        super().__init__(profile, _Named(name))
        self._test = test

    def test(self, value: Array, **attributes: Any) -> Test:
        return self._test(value, **attributes)

    def critical(self, alpha: float) -> float:
        # A resampled p-value can equal alpha over a whole stretch, which is rejected.
        return self.law.critical(min(alpha * (1 + 1e-7), 1.0))
