"""A statistic joined to its null distribution, for tests and critical values alike."""

from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.calibrations import Asymptotic, Calibration
from elinfer.inference.laws import ChiSquare, Law
from elinfer.inference.profile import Profile
from elinfer.inference.results import Test
from elinfer.program.status import Status

_NO_SPREAD = (
    "The rows do not vary in some direction, and the test assumes that the population does not "
    "either. For a rare event that was never seen, use an exact binomial test."
)


class Calibrated:
    """A profile with its null distribution."""

    def __init__(self, profile: Profile, calibration: Calibration, law: Law | None = None) -> None:
        self.profile, self.calibration = profile, calibration
        self.deciding = calibration.deciding(profile)
        if law is not None:
            self.law = law

    @cached_property
    def law(self) -> Law:
        return self.calibration.law(self.deciding)

    def test(self, value: Array, **attributes: Any) -> Test:
        evaluation = self.profile.at(value)
        # The solve has found the rank, so χ² needs no further pass over the data.
        law = ChiSquare(evaluation.df) if type(self.calibration) is Asymptotic else self.law
        if self.deciding is not self.profile:
            attributes["pvalue"] = law.pvalue(self.deciding.at(value).statistic)
        notes = self.calibration.notes
        if evaluation.status is Status.OUTSIDE_HULL and evaluation.df < self.profile.size:
            notes += (_NO_SPREAD,)
        if notes:
            attributes["notes"] = attributes.get("notes", ()) + notes
        return Test.of(evaluation, law, self.calibration.name, **attributes)

    def critical(self, alpha: float) -> float:
        critical = self.law.critical(alpha)
        return critical if critical < self.deciding.largest_statistic else np.inf
