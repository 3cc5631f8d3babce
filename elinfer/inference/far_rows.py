"""A value is accepted if the fit on all rows accepts it, or the fit without the far rows does.

A row that decides a slope is fitted closely, so its influence understates its error. The larger of
the two p-values is valid whenever one of them is.
"""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.automatic import choose
from elinfer.inference.calibrations.either import Either, at_most, standing
from elinfer.inference.contrasts import Contrast
from elinfer.inference.profile import Evaluation, Joined, Profile
from elinfer.inference.results import Test


class WithOthers(Joined):
    """The estimates and errors of all rows, with the tests of whichever fit accepts more."""

    def __init__(self, joint: Profile, others: Profile) -> None:
        self.joint, self.others = joint, others
        self.size, self.n, self.design = joint.size, joint.n, joint.design
        self.takes_curves = joint.takes_curves
        self.options = joint.options._replace(calibration=_FarRows())
        self._last: dict[bytes, list[tuple[float, Test]]] = {}

    @cached_property
    def parts(self) -> list[Calibrated]:
        return [Calibrated(each, *choose(each)) for each in (self.joint, self.others)]

    @property
    def proxy(self) -> Profile:
        return self.joint

    def restrict(self, contrast: Contrast) -> Profile:
        return WithOthers(self.joint.restrict(contrast), self.others.restrict(contrast))

    def linearized(self) -> Array | None:
        return self.joint.linearized()

    def is_blind(self, rows: Array | None = None) -> Array:
        return self.joint.is_blind(rows) | self.others.is_blind(rows)

    def confirm(self) -> None:
        self.joint.confirm()
        self.others.confirm()

    def overidentification(self, kind: str) -> Profile | None:
        return self.joint.overidentification(kind)

    def tests(self, value: Array) -> list[tuple[float, Test]]:
        """Return each part's p-value and test. The last are kept, as one result asks thrice."""
        if (found := self._last.get(key := value.tobytes())) is None:
            tests = [part.test(value) for part in self.parts]
            found = [(at_most(*pair), pair[1]) for pair in zip(self.parts, tests, strict=True)]
            self._last = {key: found}
        return found

    def deciding(self, value: Array) -> int:
        """Return the number of the part whose test stands."""
        return standing([pvalue for pvalue, _ in self.tests(value)])

    def at(self, value: Array) -> Evaluation:
        return self.tests(value)[self.deciding(value)][1]._evaluation


def of_all_rows(profile: Profile) -> Profile:
    """Return the model's own profile, whether or not it has far rows."""
    return profile.joint if isinstance(profile, WithOthers) else profile


class _FarRows(Either):
    """The calibration of a `WithOthers` profile."""

    name = "far rows"
    has_own_sides = True
    is_inherited = False

    def parts(self, profile: Profile) -> list[Calibrated]:
        assert isinstance(profile, WithOthers)
        return profile.parts

    def pvalue(self, profile: Profile, value: Array) -> float:
        assert isinstance(profile, WithOthers)
        return profile.tests(value)[profile.deciding(value)][0]

    def one_sided_pvalue(self, profile: Profile, value: Array, side: int) -> float:
        assert isinstance(profile, WithOthers)
        halves = np.array([pvalue for pvalue, _ in profile.tests(value)]) / 2
        offsets = np.array([part.profile.estimate - value for part in profile.parts])[:, 0]
        is_against = side * offsets <= 0
        return float(np.nanmax(np.where(is_against, 1 - np.nan_to_num(halves), halves)))

    def notes_on(self, profile: Profile, value: Array | None = None) -> tuple[str, ...]:
        if value is None or not isinstance(profile, WithOthers) or not profile.deciding(value):
            return ()
        return ("This is the test without the far rows, whose p-value is the larger.",)
