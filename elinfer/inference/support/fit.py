"""The fit of means with a known support, whose parameters are joined by a union bound."""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.analytic import Asymptotic
from elinfer.inference.calibrations.auto import BY_NAME, choose, named
from elinfer.inference.calibrations.resampling import Bootstrap
from elinfer.inference.calibrations.symmetry import Bound
from elinfer.inference.family import Bonferroni, Family
from elinfer.inference.fit import Fit
from elinfer.inference.profile import Profile
from elinfer.inference.results import Test
from elinfer.inference.support.bound import SupportBound
from elinfer.inference.support.linewise import Linewise
from elinfer.inference.support.profile import SupportProfile
from elinfer.inference.support.union import Union

_APPROXIMATE = ("influence", "chi2", "f", "bootstrap")


def _calibrated(line: Linewise) -> Calibrated:
    """Calibrate one parameter."""
    choice = named(line.options)
    if isinstance(choice, Bound):
        return Calibrated(line, SupportBound())
    if choice is not None and choice.name in BY_NAME and choice.name not in _APPROXIMATE:
        raise InputError(
            f"calibration={choice.name!r} does not apply with a support: use 'bound', 'auto', "
            "'chi2', 'f' or 'bootstrap'"
        )
    if isinstance(choice, Bootstrap) and line.units() is None:
        raise InputError("these rows have no spread to resample; use calibration='auto' or 'bound'")
    return Calibrated(line, choose(line))


class SupportTest(Test):
    """A test of one sample's mean, whose weights may reach an end of the support."""

    _line: SupportProfile
    _value: float

    @cached_property
    def _pull(self) -> float:
        return self._line.path_to(self._value).pull_to(self._value)[0]

    @cached_property
    def weights(self) -> Any:
        """The rows' weights. What they lack of 1 lies on the support's corners."""
        return self._labels.by_row(self._line.path_to(self._value).weights(self._pull))

    @cached_property
    def multiplier(self) -> Any:
        """The multiplier λ of the condition."""
        path = self._line.path_to(self._value)
        return self._labels.by_column(
            np.array([path.side * self._pull / path.width / self._line.n])
        )


class SupportFit(Fit):
    """The fit of means whose rows lie within known limits."""

    def __post_init__(self) -> None:
        assert isinstance(self._profile, Linewise)
        if named(self._profile.options):  # A calibration that does not apply is refused at once.
            _calibrated(self._profile.sources[0])

    @cached_property
    def _whole(self) -> Calibrated:
        return self._calibrate(self._profile)

    def _calibrate(self, profile: Profile) -> Calibrated:
        assert isinstance(profile, Linewise)
        parts = [_calibrated(line) for line in profile.sources]
        return parts[0] if parts[0].profile is profile else Calibrated(profile, Union(parts))

    def _misfit(self, kind: str) -> Calibrated | None:
        misfit = self._profile.overidentification(kind)
        return None if misfit is None else Calibrated(misfit, Asymptotic())

    def _lacks_error(self, rows: Array | None = None) -> Array:
        """The support limits every mean, even of rows without spread."""
        return np.zeros(self._profile.size if rows is None else len(rows), dtype=bool)

    def _is_joint(self, line: Calibrated) -> bool:
        return False  # A function may turn on the way to a far value.

    def _lines(self, rows: Array) -> list[Calibrated]:
        return [self._part(row[None]) for row in rows]

    def transform(self, function: Callable[[Any], Any], names: Any = None, null: Any = None) -> Fit:
        """Return a fit for a function that is monotone in each mean, such as a ratio."""
        fit = super().transform(function, names, null)
        return SupportFit(fit._profile, fit._description, _null=fit._null)

    def _family(self, count: int, combine: Callable[[Array], Array]) -> Family:
        return Bonferroni(count, None, self._profile.options)

    def _test(self, lhs: Array | None, value: Array) -> Test:
        test, line = super()._test(lhs, value), self._part(lhs).profile
        if not isinstance(line, SupportProfile) or not test.status.has_weights:
            return test
        if line.size > 1 or len(line.columns) > 1:
            return test
        known = {each.name: getattr(test, each.name) for each in fields(test)}
        if lhs is None:
            known["_labels"] = self._description.labels
        return SupportTest(**known, _line=line, _value=float(value[0]))
