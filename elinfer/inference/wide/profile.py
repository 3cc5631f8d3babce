"""A penalized test as a calibration whose null distribution depends on the hypothesis."""

from collections.abc import Callable
from dataclasses import dataclass

from elinfer.arrays import Array
from elinfer.data.sample import NO_LABELS, Labels
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.profile import Profile
from elinfer.inference.results import Test


@dataclass
class _Named(Calibration):
    name: str  # type: ignore[misc]
    function: Callable[[Array], float]

    def law(self, profile: Profile) -> None:
        return None

    def pvalue(self, profile: Profile, value: Array) -> float:
        return self.function(value)


class PenalizedPart(Calibrated):
    """What a `Fit` needs in order to test, and to invert the test."""

    def __init__(
        self,
        profile: Profile,
        name: str,
        pvalue: Callable[[Array], float],
        test: Callable[[Array], Test],
    ) -> None:
        super().__init__(profile, _Named(name, pvalue))
        self._test = test

    def test(self, value: Array, labels: Labels = NO_LABELS, notes: tuple[str, ...] = ()) -> Test:
        return self._test(value)
