"""The families and links of generalized linear models, and their scores."""

from abc import abstractmethod
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.links import Link
from elinfer.models.regression.index_model import Residual, reciprocal

_FAMILIES = (
    "Binomial", "Gamma", "Gaussian", "InverseGaussian", "NegativeBinomial", "Poisson", "Tweedie",
)  # fmt: skip
#: These are no families of statsmodels. Their response has levels.
LEVEL_FAMILIES = ("ordinal", "multinomial")
_LINKS = (
    "Cauchy", "CLogLog", "Identity", "InversePower", "InverseSquared", "Log", "LogC", "Logit",
    "LogLog", "Probit", "Sqrt",
)  # fmt: skip

#: The first three derivatives of a logarithm.
Side = list[Array]

# A far row that a replicate leaves out must stay finite, or its weight of zero cannot cancel it.
_LARGEST_INDEX = 300.0


class Score(Residual):
    """(y − μ) μ′(η) / V(μ), for any family and link."""

    def __init__(self, family: Any) -> None:
        self.family, self.kind = family, type(family).__name__
        self.low = -np.inf if self.kind == "Gaussian" else 0.0
        self.high = 1.0 if self.kind == "Binomial" else np.inf
        self.has_tail = self.kind != "Binomial"
        self.has_events = self.kind in ("Binomial", "Poisson", "NegativeBinomial", "Tweedie")

    def mean(self, eta: Array) -> Array:
        return self.family.link.inverse(eta)

    def variance(self, mean: Array) -> Array | float:
        return 1.0 if self.low < 0 else self.family.variance(mean)

    def link(self, mean: Array) -> Array:
        return self.family.link(mean)

    def mean_and_slope(self, eta: Array) -> tuple[Array, Array]:
        """Return μ, with NaN where the family forbids it, and μ′(η)."""
        mean = self.mean(eta)
        is_allowed = (mean >= self.low) & (mean <= self.high)
        return np.where(is_allowed, mean, np.nan), self.family.link.inverse_deriv(eta)

    def value(self, y: Array, eta: Array) -> Array:
        mean, slope = self.mean_and_slope(eta)
        return (y - mean) * slope / self.variance(mean)

    def information(self, y: Array, eta: Array) -> Array:
        """Return the weight of each row in a scoring step."""
        mean, slope = self.mean_and_slope(eta)
        return slope**2 / self.variance(mean)

    def pearson(self, y: Array, eta: Array) -> tuple[Array, Array | None]:
        mean, slope = self.mean_and_slope(eta)
        deviation = np.sqrt(self.variance(mean))
        return slope / deviation, Link.of(self.family.link).bend(eta) * deviation / slope**2

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        step = 1e-4 * np.maximum(np.abs(eta), np.abs(eta).mean() + 1e-300)
        ahead, behind = self.value(y, eta + step), self.value(y, eta - step)
        return (ahead - behind) / (2 * step), (ahead - 2 * self.value(y, eta) + behind) / step**2


class Concave(Score):
    """A score in closed form, which stays exact where the mean rounds to a limit of its range."""

    def information(self, y: Array, eta: Array) -> Array:
        return -self.slopes(y, eta)[0]

    def pearson(self, y: Array, eta: Array) -> tuple[Array, Array | None]:
        scales = np.sqrt(np.abs(self.information(y, eta)))
        return scales, reciprocal(scales) if self.has_tail else None


class Logistic(Concave):
    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def value(self, y: Array, eta: Array) -> Array:
        return y - special.expit(eta)

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = special.expit(eta)
        first = mean * (mean - 1)
        return first, first * (1 - 2 * mean)

    def roots(self, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(y) - np.log1p(-y)


class Binary(Concave):
    """y (log μ)′ + (1 − y) (log(1 − μ))′."""

    @abstractmethod
    def sides(self, eta: Array) -> tuple[Side, Side]:
        """Return the first three derivatives of log μ, and those of log(1 − μ)."""

    def _derivatives(self, y: Array, eta: Array, orders: slice) -> list[Array]:
        with np.errstate(all="ignore"):
            return [
                np.where(y > 0, y * success, 0.0) + np.where(y < 1, (1 - y) * failure, 0.0)
                for success, failure in list(zip(*self.sides(eta), strict=True))[orders]
            ]

    def value(self, y: Array, eta: Array) -> Array:
        return self._derivatives(y, eta, slice(1))[0]

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        first, second = self._derivatives(y, eta, slice(1, 3))
        return first, second

    def value_and_slope(self, y: Array, eta: Array) -> tuple[Array, Array]:
        value, slope = self._derivatives(y, eta, slice(2))
        return value, slope


class Probit(Binary):
    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def link(self, mean: Array) -> Array:
        return (np.log(mean) - np.log1p(-mean)) / 1.7  # Only a start needs it.

    def sides(self, eta: Array) -> tuple[Side, Side]:
        def side(sign: int) -> Side:
            mills = sign * np.sqrt(2 / np.pi) / special.erfcx(-sign * eta / np.sqrt(2))
            slope = -mills * (eta + mills)
            return [mills, slope, -slope * (eta + 2 * mills) - mills]

        return side(1), side(-1)


class CLogLog(Binary):
    def sides(self, eta: Array) -> tuple[Side, Side]:
        hazard = np.exp(eta)
        capped = np.minimum(hazard, 1e3)  # From here on the derivatives of log μ round to zero.
        first = 1 / special.exprel(capped)
        second = first * (1 - capped - first)
        third = second * (1 - capped - 2 * first) - first * capped
        return [first, second, third], [-hazard] * 3


class LogLog(CLogLog):
    def sides(self, eta: Array) -> tuple[Side, Side]:
        success, failure = ([-a, b, -c] for a, b, c in super().sides(-eta))
        return failure, success


class LogLinear(Concave):
    def value(self, y: Array, eta: Array) -> Array:
        return y - np.exp(np.minimum(eta, _LARGEST_INDEX))

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        first = -np.exp(np.minimum(eta, _LARGEST_INDEX))
        return first, first

    def roots(self, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(y)


_CLOSED_FORMS: dict[tuple[str, str], type[Score]] = {
    ("Binomial", "Logit"): Logistic,
    ("Binomial", "Probit"): Probit,
    ("Binomial", "CLogLog"): CLogLog,
    ("Binomial", "LogLog"): LogLog,
    ("Poisson", "Log"): LogLinear,
}


def score_of(family: Any) -> Score:
    """Return the score of a statsmodels family, in closed form where there is one."""
    return _CLOSED_FORMS.get((type(family).__name__, type(family.link).__name__), Score)(family)


def _lookup(name: str, choices: tuple[str, ...], role: str) -> str:
    key = "".join(filter(str.isalnum, name)).lower()
    for choice in choices:
        if choice.lower() == {"inverse": "inversepower", "normal": "gaussian"}.get(key, key):
            return choice
    raise InputError(f"{role} {name!r} is unknown: use one of {', '.join(choices).lower()}")


def as_family(family: Any, link: Any, dispersion: Any = None, power: Any = None) -> Any:
    from statsmodels.genmod import families

    name = (
        _lookup(family, _FAMILIES + LEVEL_FAMILIES, "family") if isinstance(family, str) else None
    )
    for role, value, owner in [
        ("dispersion", dispersion, "negative-binomial"),
        ("power", power, "tweedie"),
    ]:
        if value is not None and name != _lookup(owner, _FAMILIES, "family"):
            raise InputError(f"{role} belongs to family={owner!r}; leave it out")
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) < np.inf):
            raise InputError(f"{role} must be a number of 0 or more, got {value!r}")
    if name == "Tweedie" and power is None:
        raise InputError(
            "Tweedie's family needs the power of the mean with which the variance grows: 1 is "
            "Poisson's, 2 the gamma's, and 1.5 is usual for amounts with many zeros"
        )
    if isinstance(link, str):
        link = getattr(families.links, _lookup(link, _LINKS, "link"))()
    if name is not None:
        kind = getattr(families, name)
        if link is not None and not isinstance(link, tuple(kind.links)):
            own = (
                each
                for each in _LINKS
                if issubclass(getattr(families.links, each), tuple(kind.links))
            )
            raise InputError(
                f"the {kind.__name__} family has no {type(link).__name__} link: "
                f"use one of {', '.join(own).lower()}"
            )
        if kind is families.NegativeBinomial:
            return kind(link, alpha=dispersion or 0.0)
        return kind(link) if power is None else kind(link, var_power=power)
    if not isinstance(family, families.Family):
        raise TypeError(f"family must be a name or a statsmodels family, got {family!r}")
    if link is not None:
        raise InputError("a family object brings its own link; leave link out")
    return family
