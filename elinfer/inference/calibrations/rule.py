"""The default for smooth estimates: a value stands if the likelihood ratio or t accepts it."""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.analytic import Asymptotic, f_law
from elinfer.inference.calibrations.base import Calibration, NullReference, Safeguard
from elinfer.inference.laws import ChiSquare, Conditional, Law
from elinfer.inference.profile import Kind, Profile
from elinfer.inference.student import Hotelling, Student
from elinfer.sampling.spread import JointSpread, Spread


class LikelihoodOrStudent(Calibration):
    """The likelihood ratio with an F law that its terms' kurtosis sets, beside Student's test.

    References
    ----------
    Bell and McCaffrey, *Bias reduction in standard errors for linear regression with multi-stage
    samples*. Wilson, *Probable inference, the law of succession, and statistical inference*.
    """

    name = "influence"
    allows_penalty = False

    def objection(self, profile: Profile) -> str | None:
        return super().objection(profile) or profile.linearization.objection

    def method(self, profile: Profile) -> str:
        if profile.kind is Kind.SUPPORTED:
            return "likelihood ratio within known limits"
        if profile.kind is not Kind.SMOOTH:
            return "likelihood ratio, F law"
        if profile.linearization.is_rescaled:
            return "likelihood ratio or design-based t"
        binomial = ", or binomial" * bool(profile.linearization.likelihood)
        return f"likelihood ratio or {profile.design.variance_name} t{binomial}"

    def law(self, profile: Profile) -> Law | None:
        return self.reference(profile).law

    def reference(self, profile: Profile) -> NullReference:
        if not profile.df:
            return NullReference(ChiSquare(0))
        if profile.size == 1:
            return self.references(profile, np.eye(1), [profile])[0]
        joint = Hotelling(profile)
        return NullReference(_Deferred(profile, joint), _safeguards(profile, joint))

    def references(
        self, profile: Profile, rows: Array, lines: list[Profile]
    ) -> list[NullReference]:
        errors = np.array([line.errors[0] for line in lines])
        found, places = [NullReference(ChiSquare(0))] * len(lines), np.flatnonzero(errors > 0)
        if places.size:
            spreads = profile.linearization.spread(rows[places] / errors[places, None])
        for k, place in enumerate(places):
            line, own = lines[place], spreads.take(k)
            found[place] = NullReference(_law(line, own), _safeguards(line, Student(line, own)))
        return found


def _law(profile: Profile, spread: Spread | JointSpread) -> Law:
    # Below two degrees of freedom t is the wider, and this search would only creep to the hull.
    df = max(float(spread.kurtosis_df), profile.df + 1.0)
    if profile.kind is Kind.SUPPORTED:
        # F's mean without its tail, for which the corners stand. Rows without spread get χ² on two
        # degrees of freedom, whose p-value is the exact chance that no row has left their value.
        return ChiSquare(1 + 2 / df, float(spread.inflation))
    law = f_law(profile, df, inflation=float(spread.inflation))
    weakness = profile.linearization.weakness
    return law if weakness is None else Conditional(law, *weakness)


def _safeguards(profile: Profile, student: Safeguard) -> tuple[Safeguard, ...]:
    if profile.kind is not Kind.SMOOTH:  # Steps have no slope, and known limits no missed tail.
        return ()
    likelihood = profile.linearization.likelihood
    return (student,) if likelihood is None else (student, Calibrated(likelihood, Asymptotic()))


class _Deferred(Law):
    """A joint law that waits for a test, whose pass over the rows then serves both."""

    def __init__(self, profile: Profile, joint: Hotelling) -> None:
        self.profile, self.joint = profile, joint

    def pvalue(self, statistic: float) -> float:
        return _law(self.profile, self.joint.spread).pvalue(statistic)

    def critical(self, alpha: float) -> float:
        return _law(self.profile, self.joint.spread).critical(alpha)
