"""Quantiles. The statistic is a step function, so the interval's ends are data values."""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from scipy import special

from elinfer.arrays import Array, to_dense
from elinfer.data.sample import Sample, check_level
from elinfer.data.sources import InMemory, source_of
from elinfer.errors import InputError
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.contrasts import Contrast, Linear, picked
from elinfer.inference.derived.combinations import exponentiated
from elinfer.inference.description import describe
from elinfer.inference.fit import Fit
from elinfer.inference.laws import ChiSquare, Discrete, Law
from elinfer.inference.linearization import Linearization, MappedLinearization, involves
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import Options
from elinfer.inference.profile import (
    Counted,
    Evaluation,
    ExactProfile,
    Joined,
    Kind,
    Profile,
    Units,
)
from elinfer.inference.rank_scores.planes import Planes
from elinfer.inference.rank_scores.profile import RankScoreProfile
from elinfer.inference.survey.profile import under_design
from elinfer.models.calls import Call, Keywords
from elinfer.models.predicted.labels import labelled_column
from elinfer.models.predicted.shares import Control
from elinfer.models.samples import calls_by_sample, one_column, stacked
from elinfer.program.divergences import EL
from elinfer.program.status import Status
from elinfer.sampling.design import INDEPENDENT, Design, design_of
from elinfer.sampling.survey import SurveyRows

#: Past this many rows the binomial law and χ² agree.
_MOST_ROWS_FOR_EXACT = 20_000
_MOST_PROBS = 100


def weighted_quantile(x: Array, prob: Any, weights: Array | None) -> Array:
    """Where equal weights reach a share exactly, their sum's rounding must not skip a value."""
    return np.quantile(x, prob * (1 - 1e-11), method="inverted_cdf", weights=weights)


class QuantileProfile(Counted):
    """θ is a p-quantile if F(θ−) ≤ p ≤ F(θ). Only the side that the sample breaks is tested."""

    size = df = 1
    takes_curves = False

    def __init__(
        self, x: Array, mass: Array | None, prob: float, options: Options, design: Design
    ) -> None:
        self.x, self.mass, self.prob, self.options, self.design = x, mass, prob, options, design
        self.values = np.unique(x if mass is None else x[mass > 0])
        self.n = self._shares(x <= self.estimate[0]).n
        is_exact = self._is_independent and self.n <= _MOST_ROWS_FOR_EXACT
        self.kind = Kind.COUNT if is_exact else Kind.STEPS

    def _shares(self, is_below: Array) -> Profile:
        source = InMemory(is_below[:, None].astype(float), self.mass)
        return under_design(MeanProfile(source, self.options, self.design), self.design)

    @cached_property
    def estimate(self) -> Array:
        return weighted_quantile(self.x, np.array([self.prob]), self.mass)

    @cached_property
    def root(self) -> Array:
        """Read the standard error off the interval's length, since no density is at hand."""
        ends = self._accepted(ChiSquare(1).critical(0.05)).pieces
        return np.diff(ends) / (2 * special.ndtri(0.975))

    @cached_property
    def linearization(self) -> Linearization:
        return _OfQuantile(self)

    def _broken_side(self, value: float) -> tuple[Profile, bool]:
        """Return the share of rows below a value, and whether it meets the hypothesis as it is."""
        is_low = value <= self.estimate[0]
        shares = self._shares(self.x <= value if is_low else self.x < value)
        share = shares.estimate[0]
        return shares, bool(share >= self.prob if is_low else share <= self.prob)

    def at(self, value: Array) -> Evaluation:
        shares, is_met = self._broken_side(value[0])
        if is_met:
            return replace(shares.at(shares.estimate), statistic=0.0, df=1)
        return replace(shares.at(np.array([self.prob])), df=1)

    def _accepted(self, critical: float) -> AcceptedSet:
        centre = int(np.searchsorted(self.values, self.estimate[0]))
        below = np.append(self.values[centre::-1], -np.inf)
        above = np.append(self.values[centre:], np.inf)
        return AcceptedSet([self._last_accepted(side, critical) for side in (below, above)])

    def _last_accepted(self, outward: Array, critical: float) -> float:
        def is_rejected(value: float) -> bool:
            return self.at(np.array([value])).statistic > critical

        return float(outward[max(bisect_left(outward, True, key=is_rejected) - 1, 0)])

    def reach(self, directions: Array, criticals: Array) -> Array:
        ends = self._accepted(criticals[0]).span - self.estimate[0]
        with np.errstate(all="ignore"):
            return np.nan_to_num(
                ends[(directions[:, 0] > 0).astype(int)] / directions[:, 0], posinf=np.inf
            )

    def restrict(self, contrast: Contrast | None) -> Profile:
        raise InputError("a quantile is tested as it is; for a multiple of it, use transform")

    def at_probs(self, probs: Array) -> Profile:
        """Return the profile of several quantiles of the same rows."""
        x, mass, options, design = self.x, self.mass, self.options, self.design
        each = [QuantileProfile(x, mass, float(prob), options, design) for prob in probs]
        lowest = np.array([one.estimate for one in each])
        planes = Planes(np.ones((len(x), 1)), x, mass, probs, design, options, lowest)
        return SeveralQuantiles(each, under_design(RankScoreProfile(planes), design))

    @property
    def _is_independent(self) -> bool:
        return self.design is INDEPENDENT and not self.options.augment

    @property
    def largest_statistic(self) -> float:
        """A survey's rescaled statistic has no bound."""
        return np.inf if isinstance(self.design, SurveyRows) else super().largest_statistic

    def exact(self) -> ExactProfile | None:
        if not self._is_independent:
            return None
        return BinomialProfile(self.x, self.mass, self.prob, self.options, self.design)

    @cached_property
    def _at_estimate(self) -> Profile:
        # Ranks stand in for values, so that ties do not make the resampled count degenerate.
        order = np.argsort(self.x, kind="stable")
        weights = np.ones(len(order)) if self.mass is None else self.mass[order]
        is_below = np.empty(len(order), dtype=bool)
        is_below[order] = np.cumsum(weights) - weights / 2 <= self.prob * weights.sum()
        return self._shares(is_below)

    def units(self) -> Units | None:
        units = self._at_estimate.units()
        if units is None or self._at_estimate.df:
            return units
        return units._replace(statistics=lambda masses: np.full(len(masses), np.inf))


class _OfQuantile(Linearization):
    def __init__(self, profile: QuantileProfile) -> None:
        self.owner = self._profile = profile
        self.is_rescaled = isinstance(profile.design, SurveyRows)

    def is_unknown(self, rows: Array | None = None) -> Array:
        """Ties can make an interval one value long. Only the exact law vouches for an extreme."""
        own = self._profile
        is_exact = own.kind is Kind.COUNT and own.options.calibration_name in ("auto", "exact")
        is_inside = own.values[0] < own.estimate[0] < own.values[-1]
        is_known = is_inside or (is_exact and len(own.values) > 1)
        return involves(rows, (own.errors == 0) & (not is_known))

    def freedom(self, k: int) -> tuple[float, float]:
        design = self._profile.design
        return (design.survey.df,) * 2 if isinstance(design, SurveyRows) else super().freedom(k)


class BinomialProfile(QuantileProfile, ExactProfile):
    """EL's statistic, but finite beyond the data, where it tells a likely count from a rare one."""

    largest_statistic = np.inf

    def law(self) -> Law:
        """The count below the quantile is binomial. Ties make this conservative."""
        from scipy.stats import binom

        counts = np.arange(round(self.n) + 1.0)
        return Discrete(self.ratio(counts / self.n), binom.pmf(counts, counts[-1], self.prob))

    def tail(self, value: float, side: int) -> float:
        """Half the two-sided p-value would not do: near an extreme, one tail holds all of it."""
        is_behind = self.x <= value if side > 0 else self.x >= value
        count = is_behind.sum() if self.mass is None else self.mass @ is_behind
        chance = self.prob if side > 0 else 1 - self.prob
        return float(special.bdtr(round(float(count)), round(self.n), chance))

    def bound(self, alpha: float, side: int) -> float:
        inward = np.append(-side * np.inf, self.values[::side])
        return float(inward[bisect_left(inward, True, key=lambda v: self.tail(v, side) > alpha)])

    def ratio(self, shares: Array) -> Array:
        below, above = (
            special.rel_entr(shares, self.prob),
            special.rel_entr(1 - shares, 1 - self.prob),
        )
        return 2 * self.n * np.maximum(below + above, 0.0)

    def at(self, value: Array) -> Evaluation:
        shares, is_met = self._broken_side(value[0])
        statistic = 0.0 if is_met else float(self.ratio(shares.estimate.clip(0, 1))[0])
        return Evaluation(statistic, Status.OPTIMAL, 1)


class PredictedQuantile(QuantileProfile):
    """Each share of the labels has a margin: that of the predictions below their own quantile."""

    _is_independent = False

    def __init__(self, sample: Sample, prob: float, call: Call) -> None:
        labels, guesses = sample.matrix[:, 0], call.predicted.rows.matrix[:, 0]
        is_below = guesses <= (cut := weighted_quantile(guesses, prob, None))
        is_below = guesses < cut if is_below.all() else is_below
        self._control = Control(1.0 * is_below, sample, call.predicted, call.options)
        events = 1.0 * (labels <= weighted_quantile(labels, prob, self._control.weights))
        self._effect, self.facts = self._control.design_effect(events), self._control.facts(events)
        self._solved: dict[float, Evaluation] = {}
        super().__init__(labels, self._control.weights, prob, call.options, design_of(sample))

    def _shares(self, is_below: Array) -> Profile:
        return self._control.profile(1.0 * is_below, np.array([[0.0, 1.0]]), self._effect)

    def at(self, value: Array) -> Evaluation:
        """The searches for the error and for an interval visit the same values."""
        if value[0] not in self._solved:
            self._solved[value[0]] = super().at(value)
        return self._solved[value[0]]


class SeveralQuantiles(Joined):
    """Each has the tests that it has alone. Those of several are a regression's on a constant."""

    kind = Kind.STEPS

    def __init__(self, each: list[QuantileProfile], joint: Profile) -> None:
        self.each, self.joint, self.size, self.n = each, joint, len(each), joint.n
        self.options, self.design = joint.options, each[0].design

    @cached_property
    def errors(self) -> Array:
        return np.concatenate([each.errors for each in self.each])

    @cached_property
    def linearization(self) -> Linearization:
        return _OfSeveral(self)

    def restrict(self, contrast: Contrast) -> Profile:
        chosen = picked(contrast.lhs)
        return self.each[chosen[0]] if len(chosen) == 1 else self.joint.restrict(contrast)


class _OfSeveral(MappedLinearization):
    """The joint correlations, with the error that each quantile has alone."""

    def __init__(self, profile: SeveralQuantiles) -> None:
        super().__init__(profile.joint.linearization)
        self.owner, self._each, root = profile, profile.each, profile.root
        scales = np.where(profile.joint.errors > 0, profile.joint.errors, 1.0)
        self.reported = np.where(root == 0, 0.0, profile.errors) * root / scales

    def is_unknown(self, rows: Array | None = None) -> Array:
        return involves(rows, np.concatenate([x.linearization.is_unknown() for x in self._each]))


def as_probs(prob: Any) -> Array:
    """Check one probability, or a list of different ones."""
    given = [prob] if np.ndim(prob) == 0 else list(prob)
    if not 1 <= len(given) <= _MOST_PROBS:
        raise InputError(f"prob takes 1 to {_MOST_PROBS} probabilities, got {len(given):,}")
    probs = np.array([check_level(each, "prob") for each in given])
    if np.any(is_repeat := np.diff(np.sort(probs)) < 1e-9):
        raise InputError(f"prob holds {np.sort(probs)[is_repeat.argmax()]:g} twice")
    return probs


def quantile(x: Any, prob: Any = 0.5, *, predicted: Any = None, **options: Unpack[Keywords]) -> Fit:
    """Estimate one quantile or several. Ties are allowed, and the default intervals are exact.

    Parameters
    ----------
    x : array_like
        One column.
    prob : float or list of float
        The share of the distribution below the quantile. Several are named as ``"q0.25"``, and
        have joint tests too.
    predicted : array_like, optional
        As in `mean`, for one quantile. Only the predictions' order matters.
    **options
        Those of `mean`.

    Returns
    -------
    Fit
        The estimate is the smallest value at which the distribution function reaches `prob`. An
        end of the interval is infinite if the sample is too small to bound that side.

    References
    ----------
    Owen, *Empirical likelihood ratio confidence intervals for a single functional*.

    Examples
    --------
    >>> import elinfer
    >>> elinfer.quantile(range(1, 100), 0.5).conf_int()
    array([[40., 60.]])
    >>> elinfer.quantile(range(1, 100), [0.25, 0.75]).test("q0.75 - q0.25 = 50").pvalue
    1.0
    """
    call, probs = Call.of(options), as_probs(prob)
    call.refuse("quantile", "its conditions are not smooth", "penalty", "margins")
    if predicted is not None:
        return _predicted_quantile(*labelled_column(x, predicted, call), probs)
    sample = one_column(x, call, "quantile")
    values, mass = _values(sample)
    design = call.design_of(sample, lambda: 1.0 * (values[:, None] <= np.quantile(values, probs)))
    each = [QuantileProfile(values, mass, float(one), call.options, design) for one in probs]
    total = source_of(sample).total
    if len(each) == 1:
        return Fit(each[0], describe(f"Quantile at {probs[0]:g}", sample, total, design))
    call.refuse("a fit of several quantiles", "its statistic is finite without it", "augment")
    if len(each[0].values) == 1:
        raise InputError("x has one value only, so all its quantiles are that value")
    profile = each[0].at_probs(probs)
    description = describe("Quantiles", sample, total, design).named(_names(probs))
    return Fit(profile, description.plus({"intervals": "as for each quantile alone"}))


def _predicted_quantile(sample: Sample, call: Call, probs: Array) -> Fit:
    if len(probs) > 1 or call.options.divergence != EL:
        raise InputError("a quantile with predictions takes one prob, and divergence='el'")
    profile, total = (
        PredictedQuantile(sample, float(probs[0]), call),
        len(call.predicted.rows.matrix),
    )
    description = describe(f"Quantile at {probs[0]:g}", sample, total, profile.design)
    return Fit(profile, description.plus(profile.facts))


def quantile_difference(
    x: Any, y: Any, prob: Any = 0.5, *, kind: str = "difference", **options: Unpack[Keywords]
) -> Fit:
    """Estimate a quantile of x less that of y. The two distributions may differ in any way.

    Parameters
    ----------
    x, y : array_like
        One column each.
    prob : float or list of float
        As in `quantile`.
    kind : {"difference", "ratio"}
        A ratio needs positive quantiles, and has p-values against one.
    **options
        Those of `mean`, with `freq_weights` and `clusters` as pairs. A label in both samples is
        one cluster. For a survey or a time series, use `quantile_regression` on the group.

    Returns
    -------
    Fit

    References
    ----------
    Owen, *Empirical likelihood*.

    Examples
    --------
    >>> import elinfer
    >>> elinfer.quantile_difference(range(31, 130), range(1, 100)).params
    array([30.])
    >>> elinfer.quantile_difference(range(31, 130), range(1, 100), kind="ratio").params.round(2)
    array([1.6])
    """
    call, probs, name = Call.of(options), as_probs(prob), "quantile_difference"
    call.refuse(name, "its conditions are not smooth", "penalty", "margins", "augment")
    call.refuse(name, "use quantile_regression on the group", "design", "blocks", "subsample")
    if kind not in ("difference", "ratio"):
        raise InputError(f"kind must be 'difference' or 'ratio', got {kind!r}")
    samples, estimates = [], []
    for own, data, role in zip(calls_by_sample(call, 2), (x, y), "xy", strict=True):
        if (width := source_of(sample := own.sample(data, role)).n_columns) != 1:
            raise InputError(f"{name} takes one column, and {role} has {width}")
        if source_of(sample).total < 2:
            raise InputError(f"{name} needs 2 or more rows in {role}")
        values, mass = _values(sample)
        samples.append(replace(sample, matrix=values[:, None]))
        estimates.append(np.quantile(values, probs, method="inverted_cdf", weights=mass))
    sample, groups = stacked(samples)
    design, indicators = design_of(sample), np.eye(2)[groups]
    values, lowest = sample.matrix[:, 0], np.column_stack(estimates)
    if kind == "ratio":
        values, lowest = _logarithms(values, lowest)
    planes = Planes(indicators, values, sample.mass, probs, design, call.options, lowest)
    profile = RankScoreProfile(planes, Linear(np.kron(np.eye(len(probs)), [[1.0, -1.0]])))
    if len(probs) == 1:
        title, names = f"{kind.title()} of the quantiles at {probs[0]:g}", samples[0].labels.columns
    else:
        title, names = f"{kind.title()}s of quantiles", _names(probs)
    fit = Fit(profile, describe(title, sample, planes.total, design).named(names))
    return (
        fit if kind == "difference" else exponentiated(fit, [*range(len(probs))], fit._description)
    )


def _logarithms(values: Array, quantiles: Array) -> tuple[Array, Array]:
    """Only the order of the values matters, so those of 0 or less just go far below the rest."""
    if quantiles.min() <= 0:
        raise InputError(f"a ratio needs positive quantiles, but one is {quantiles.min():g}")
    return np.log(np.maximum(values, 1e-16 * values[values > 0].min())), np.log(quantiles)


def _values(sample: Sample) -> tuple[Array, Array | None]:
    matrix, mass = source_of(sample).whole()
    return np.asarray(to_dense(matrix), dtype=float)[:, 0], mass


def _names(probs: Array) -> tuple[str, ...]:
    return tuple(f"q{prob:.10g}" for prob in probs)
