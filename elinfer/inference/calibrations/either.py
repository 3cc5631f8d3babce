"""Accepting what any of several tests accepts, which is valid whenever one of them is."""

from abc import abstractmethod

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.laws import Law
from elinfer.inference.pieces import union
from elinfer.inference.profile import Profile
from elinfer.inference.results import Test

# A search that broke off has shown enough if its p-value had by then fallen below this.
_REJECTED = 0.05


class Either(Calibration):
    """The largest p-value of some tests, and so the union of their sets."""

    @abstractmethod
    def parts(self, profile: Profile) -> list[Calibrated]:
        """Return the tests of the profile's hypotheses."""

    def law(self, profile: Profile) -> Law | None:
        return None

    def interval(self, profile: Profile, alpha: float) -> Array:
        return self._cuts(profile, alpha)[[0, -1]]

    def gaps(self, profile: Profile, alpha: float) -> Array:
        return self._cuts(profile, alpha)[1:-1].reshape(-1, 2)

    def _cuts(self, profile: Profile, alpha: float) -> Array:
        """Return the ends of the accepted pieces, in order."""
        cuts = [np.insert(p.interval(alpha), 1, p.gaps(alpha).ravel()) for p in self.parts(profile)]
        return union(np.concatenate(cuts).reshape(-1, 2)).ravel()


def at_most(part: Calibrated, test: Test) -> float:
    """Return the p-value or, if no weights were found, that of a rejected value on the way."""
    if test.lower_bound is None or part.law is None:
        return test.pvalue
    bound = part.law.pvalue(test.lower_bound)
    return bound if bound < _REJECTED else np.nan


def standing(pvalues: list[float]) -> int:
    """Say whose p-value stands. A search that failed early does, unless another test accepts."""
    return int(np.nan_to_num(pvalues, nan=_REJECTED).argmax())
