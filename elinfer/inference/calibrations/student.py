"""Student's test beside the likelihood ratio, for estimates that rest on a few units.

No weights take a group's mean outside the range of its rows, and three rows miss the truth a
quarter of the time. No critical value mends that, so the default also accepts what t accepts.
"""

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.calibrations.either import Either, at_most, standing
from elinfer.inference.contrasts import Linear
from elinfer.inference.laws import Fisher, Law, chi2_pvalue
from elinfer.inference.profile import Profile
from elinfer.inference.wald import wald_of
from elinfer.sampling.small_groups import MOST_UNITS, Spread

# Up to these degrees of freedom t is the wider, and the other search would only creep to the range.
_T_ALONE = 4 + 1e-6


class OrStudent(Either):
    """Another calibration, with Student's test added where a hypothesis rests on a small group."""

    notes = (
        f"Some estimates rest on {MOST_UNITS} or fewer rows or clusters, whose range can miss the "
        "truth. Their tests and intervals also accept what Student's t accepts.",
    )

    def __init__(self, base: Calibration) -> None:
        self.base = base
        self.name, self.is_inherited = f"{base.name} or t", base.is_inherited  # type: ignore[misc]
        self._parts: dict[Profile, list[Calibrated]] = {}

    def parts(self, profile: Profile) -> list[Calibrated]:
        if profile not in self._parts:
            parts = [Calibrated(profile, self.base)]
            if profile.df and (spreads := profile.small_groups()):
                wald = wald_of(profile)
                is_regular = profile.df == profile.size  # Else the other test may have to refuse.
                is_alone = is_regular and all(spread.df <= _T_ALONE for spread in spreads)
                parts = [*parts * (not is_alone), Calibrated(wald, _Student(spreads, wald))]
            self._parts[profile] = parts
        return self._parts[profile]

    def deciding(self, profile: Profile) -> Profile:
        return self.base.deciding(profile)

    def law(self, profile: Profile) -> Law | None:
        return None if self._has_t(profile) else self.parts(profile)[0].law

    def _has_t(self, profile: Profile) -> bool:
        return isinstance(self.parts(profile)[-1].calibration, _Student)

    def pvalue(self, profile: Profile, value: Array) -> float:
        pvalues = [at_most(part, part.test(value)) for part in self.parts(profile)]
        return pvalues[standing(pvalues)]

    def reach(self, profile: Profile, directions: Array, alpha: float) -> Array:
        return np.max([part.reach(directions, alpha) for part in self.parts(profile)], axis=0)

    def notes_on(self, profile: Profile, value: Array | None = None) -> tuple[str, ...]:
        is_used = value is None or self._has_t(self.deciding(profile))
        return (*self.base.notes_on(profile, value), *self.notes * is_used)


def shown_law(part: Calibrated) -> Law | None:
    """Return the law whose degrees of freedom a summary shows."""
    if isinstance(part.calibration, OrStudent):
        return part.calibration.parts(part.deciding)[-1].law
    return part.law


def widest_law(part: Calibrated) -> Law | None:
    """Return the one law to use where Wald's statistic stands in for the likelihood ratio."""
    if not isinstance(part.calibration, OrStudent):
        return part.law
    laws = [each.law for each in part.calibration.parts(part.deciding) if each.law]
    return max(laws, key=lambda law: law.critical(0.05))


class _Student(Calibration):
    """Wald's test with Hotelling's law for each part. Several parts add up their χ² scores."""

    name = "t"

    def __init__(self, spreads: list[Spread], wald: Profile) -> None:
        self.parts = []
        for rows, df, inflation in spreads:
            part = wald.restrict(Linear(rows)) if len(spreads) > 1 else wald
            residual = max(df - (q := part.df) + 1, 1.0)
            law = Fisher(q, residual, inflation * q * (residual + q - 1) / residual, wald.n, False)
            self.parts += [(rows, part, law)] * bool(q)

    def law(self, profile: Profile) -> Law | None:
        return self.parts[0][2] if self.parts[0][1] is profile else None

    def pvalue(self, profile: Profile, value: Array) -> float:
        scores = [
            special.chdtri(part.df, law.pvalue(part.at(rows @ value).statistic))
            for rows, part, law in self.parts
        ]
        return chi2_pvalue(sum(scores), sum(part.df for _, part, _ in self.parts))
