"""One parameter of a fit, followed as its population shifts."""

import math
from functools import cached_property
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy.special import expit, logit, rel_entr

from elinfer.arrays import Array
from elinfer.errors import InputError, listed
from elinfer.inference.contrasts import Linear, selector
from elinfer.inference.description import Description
from elinfer.inference.estimates import Estimates
from elinfer.inference.profile import Kind, Profile
from elinfer.inference.sensitivity.bounds import SIDES, Bounds, RootRadius
from elinfer.inference.sensitivity.covariates import Covariates, aligned
from elinfer.inference.sensitivity.reweighted import NOT_SMOOTH, Reweighted
from elinfer.inference.sensitivity.search import Shifted, divergence, shift, tilt

NAMES = ("lowest", "highest")


@runtime_checkable
class IsQuantile(Protocol):
    """A quantile's profile. Its bounds are the quantiles at two other probabilities."""

    x: Array
    prob: float

    def _shares(self, is_below: Array) -> Profile: ...

    def at_probs(self, probs: Array) -> Profile: ...


def one_parameter(fit: Estimates, params: Any) -> int:
    """Return the position of the parameter that is named, or of the only one but an intercept."""
    chosen = fit._chosen(params)
    if params is None and len(chosen) > 1:
        chosen = [j for j in chosen if fit.names[j] != "Intercept"]
    if len(chosen) != 1:
        raise InputError(f"name one parameter with params=; they are {listed(fit.names)}")
    if fit._lacks_error()[chosen[0]]:
        raise InputError(fit._note_on_errors())
    return chosen[0]


def checked_number(value: Any, name: str, least: float = -np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be one finite number, got {value!r}")
    if float(value) < least:
        raise InputError(f"{name} must be at least {least:g}, got {value!r}")
    return float(value)


class Parameter:
    """One parameter of a fit, as a function of the rows' weights."""

    def __init__(self, fit: Any, params: Any, covariates: Any) -> None:
        self.fit, self.place, profile = fit, one_parameter(fit, params), fit._profile
        row, self.name = selector([self.place], profile.size), fit.names[self.place]
        self.estimate, self.null = float(profile.estimate[self.place]), fit._nulls[self.place]
        is_stepped = profile.kind in (Kind.COUNT, Kind.STEPS) and not isinstance(
            profile, IsQuantile
        )
        line = profile.restrict(Linear(row)) if is_stepped else profile
        self.quantile = line if isinstance(line, IsQuantile) else None
        if self.quantile is None:
            self.rows: Reweighted = fit._reweighted().map(Linear(row), profile.estimate)
        else:
            is_below = self.quantile.x <= self.estimate
            self.rows = self.quantile._shares(is_below).linearization.reweighted()
        self.own = Shifted.of(self.rows, self.rows.shares)
        spread = math.sqrt(self.own.shares @ self.own.influence**2)
        if self.quantile is None and not abs(self.own.value - self.estimate) <= 1e-6 * spread:
            raise InputError(NOT_SMOOTH)
        if self.quantile is None and not spread > 1e-13 * abs(self.estimate):
            raise InputError(f"no weights move {self.name!r}: the rows behind it are all alike")
        self.table = aligned(covariates, self.rows, fit._description.labels.index)

    def worst_case(self, radius: Any) -> dict[str, Any]:
        """Return the fields of a `WorstCase`."""
        shares, profile = self.extremes(radius := checked_number(radius, "radius", 0))
        sizes = " and ".join(f"{self.rows.effective_size(each):,.1f}" for each in shares)
        about = self.described("Worst case", NAMES, {"radius": radius, "effective rows": sizes})
        return {
            "_profile": profile, "_description": about, "_null": self.null, "radius": radius,
            "_parameter": self, "_shifted": dict(zip(NAMES, shares, strict=True)),
        }  # fmt: skip

    def fragility(self, value: Any) -> dict[str, Any]:
        """Return the fields of a `Fragility`."""
        value = self.null if value is None and not np.isnan(self.null) else value
        found, own = self.nearest(value := checked_number(value, "value")), self.own.shares
        return {
            "radius": np.inf if found is None else divergence(found.shares, own), "value": value,
            "_shifted": {"shifted": own * np.nan if found is None else found.shares},
            "_parameter": self, "_found": found,
        }  # fmt: skip

    def extremes(self, radius: float) -> tuple[list[Array], Profile]:
        """Return the shares that give the lowest and the highest value, and their profile."""
        rows, own = self.rows, self.own
        if (quantile := self.quantile) is not None:
            profile = quantile.at_probs(np.array([_prob(quantile.prob, radius, s) for s in SIDES]))
            beyond = (s * quantile.x >= s * v for s, v in zip(SIDES, profile.estimate, strict=True))
            return [own.shares * tilt(1.0 * x, own.shares, radius).ratios for x in beyond], profile
        limits = self.fit._limits(self.place)
        found = [shift(rows, own, side, radius, limits[int(side > 0)]) or own for side in SIDES]
        bounds = Bounds(rows, own, found, radius, limits)
        return [each.shares for each in found], bounds.profile(self.fit._profile.options)

    def nearest(self, value: float) -> Shifted | None:
        """Return the least shift to a value, or None if there is none."""
        side, own = 1 if value > self.estimate else -1, self.own
        if (quantile := self.quantile) is None:
            low, high = self.fit._limits(self.place)
            return shift(self.rows, own, side, np.inf, value) if low <= value <= high else None
        is_below = quantile.x < value if side > 0 else quantile.x <= value
        found = tilt(side * (influence := quantile.prob - is_below), own.shares, mean=0.0)
        return Shifted(own.shares * found.ratios, value, influence) if found.mean > -1e-9 else None

    def radii(self, found: Shifted | None, alpha: float) -> Array:
        """Return an interval for the radius of a least shift."""
        root = found and RootRadius(self.rows, [found])
        if root is None or np.isnan(root.value(self.own.shares)):
            return np.full(2, np.nan)
        fit = Estimates(root.profile(self.fit._profile.options), Description("", 0))
        ends = np.sort(fit._own_intervals([0], alpha)[0] * np.copysign(1, fit.params))
        return ends.clip(0) ** 2 / 2

    @cached_property
    def covariates(self) -> Covariates:
        if self.table is None:
            raise InputError("this fit has no covariates of its own; pass a table as covariates=")
        return Covariates(self.table, self.own.shares)

    def described(self, title: str, names: Any, facts: dict[str, Any]) -> Description:
        about = self.fit._description.about(f"{title} of {self.name}", names)
        return about.plus(facts, [self.rows.note] if self.rows.note else [])


def _prob(prob: float, radius: float, side: int) -> float:
    """Return the sample's share below the value that a shift can make the quantile at `prob`."""
    from scipy.optimize import brentq

    def excess(odds: float) -> float:
        return rel_entr([prob, 1 - prob], expit([odds, -odds])).sum() - radius

    start, end = logit(prob), 30.0 * side
    if excess(start) >= 0 or excess(end) <= 0:
        return prob if excess(start) >= 0 else float(expit(end))
    return float(expit(brentq(excess, start, end)))
