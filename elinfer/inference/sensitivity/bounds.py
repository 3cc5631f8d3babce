"""Bounds and least shifts as statistics of the sample, which gives them tests and intervals."""

import math

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.calibrations.auto import named
from elinfer.inference.functional.base import Functional
from elinfer.inference.functional.profile import Fitted, FunctionalProfile
from elinfer.inference.functional.weighting import UnitWeights
from elinfer.inference.options import Options
from elinfer.inference.profile import Profile
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.inference.sensitivity.search import Shifted, Tilt, tilt
from elinfer.inference.survey.profile import under_design
from elinfer.sampling.terms import BorrowedTerms, Form, Terms

SIDES = (-1, 1)


class _TiltedTerms(BorrowedTerms):
    """A bound rests on the rows that its estimate does, and has a skew of its own."""

    def forms(self, rows: Array, values: Array) -> list[Form]:
        forms = super().forms(rows, values)
        return [forms[0], Form(np.ones_like(values[:1]), values), *forms]


class _OfShift(Functional):
    def __init__(self, rows: Reweighted, found: list[Shifted]) -> None:
        self.rows, self.found = rows, found

    def terms(self, influence: Array, mass: Array, value: Array) -> Terms:
        return _TiltedTerms(influence, self.rows.terms, self.rows.slopes.repeat(len(value), axis=0))

    def profile(self, options: Options) -> Profile:
        """Use the fit's own calibration, where that suits a smooth statistic."""
        design, keys = self.rows.design, np.column_stack([x.influence for x in self.found])
        fitted = Fitted.of(UnitWeights(self, self.rows.mass, design), keys)
        own, choice = Options(calibration=options.calibration, seed=options.seed), named(options)
        profile = under_design(FunctionalProfile(fitted, own), design)
        if choice is not None and choice.objection(profile):
            return self.profile(options._replace(calibration="auto"))
        return profile


class Bounds(_OfShift):
    """The lowest and the highest value within a radius of any weights.

    To spare a search inside a search, each side's estimate is taken to be a ratio of two means:
    the one that has its value and influence in the worst case, and its influence in the sample.
    That is exact for a mean and a ratio, and bends as the estimate of a weak instrument does.
    """

    def __init__(
        self, rows: Reweighted, own: Shifted, found: list[Shifted], radius: float, limits: Array
    ) -> None:
        super().__init__(rows, found)
        self.radius, self.bounds, self.denominators = radius, (limits[0], limits[1]), []
        self._tolerance = 1e-10 * math.sqrt(own.shares @ own.influence**2)
        for each in found:
            move, linear = each.value - own.value, each.shares @ own.influence
            # A bound that has not moved, or that no weights move any more, has no such ratio.
            is_moved = (
                min(move * linear, each.shares @ each.influence**2) > (1e5 * self._tolerance) ** 2
            )
            secant = own.influence / linear - each.influence / move if is_moved else None
            self.denominators.append(np.ones(len(rows.mass)) if secant is None else secant)

    def _tilt(self, k: int, weights: Array, value: float) -> tuple[Tilt, float]:
        _, centre, influence = self.found[k]
        values = influence - (value - centre) * self.denominators[k]
        found = tilt(SIDES[k] * values, weights, self.radius)
        mean = float(weights @ (found.ratios * self.denominators[k]))
        return found, SIDES[k] * mean if mean > 0 else np.nan  # Else the ratio has passed its pole.

    def value(self, weights: Array, start: Array | None = None) -> Array:
        values = np.array([each.value for each in self.found])
        for k in range(2):
            for _ in range(50):  # Dinkelbach's steps for the extreme of a ratio.
                found, slope = self._tilt(k, weights, values[k])
                values[k] += (step := found.mean / slope)
                if not abs(step) > 1e4 * self._tolerance:
                    break
        return values

    def gradient(self, weights: Array, value: Array) -> Array:
        """By the envelope theorem, a row's influence is its weight over the multiplier."""
        columns = []
        for k in range(2):
            found, slope = self._tilt(k, weights, value[k])
            own = SIDES[k] * self.found[k].influence
            own = found.ratios / found.multiplier if found.multiplier else own
            columns.append(own * (not found.is_spent) / slope)
        return np.column_stack(columns)


class RootRadius(_OfShift):
    """√(2r), for the least shift r that gives some influence values a mean of zero.

    Its sign is that of the move, so that it is smooth where no shift is needed.
    """

    def _tilt(self, weights: Array) -> tuple[Tilt, float]:
        side = -1.0 if weights @ (values := self.found[0].influence) > 0 else 1.0
        found = tilt(side * values, weights, mean=0.0)
        return found, np.nan if found.is_spent else side * math.sqrt(2 * found.radius)

    def value(self, weights: Array, start: Array | None = None) -> Array:
        return np.array([self._tilt(weights)[1]])

    def gradient(self, weights: Array, value: Array) -> Array:
        if abs(value[0]) > 1e-5:
            return -self._tilt(weights)[0].ratios[:, None] / value
        return -(values := self.found[0].influence)[:, None] / math.sqrt(weights @ values**2)
