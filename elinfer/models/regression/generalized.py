"""Generalized linear models, through the score equations of a statsmodels family."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, Unpack

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sources import SUBSAMPLE_SIZE, Mapped, Source, source_of
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.contrasts import Linear
from elinfer.inference.equations.assembly import Equations
from elinfer.models.calls import Call, Keywords
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix, model_matrix
from elinfer.models.panel.effects import fit_generalized
from elinfer.models.regression.dispersion import estimate_dispersion
from elinfer.models.regression.fit import RegressionFit, fit_regression
from elinfer.models.regression.index_model import IndexModel, Residual
from elinfer.program.basis import whiten
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import EL
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.status import Status

_FAMILIES = (
    "Binomial", "Gamma", "Gaussian", "InverseGaussian", "NegativeBinomial", "Poisson", "Tweedie",
)  # fmt: skip
_LINKS = (
    "Cauchy", "CLogLog", "Identity", "InversePower", "InverseSquared", "Log", "LogC", "Logit",
    "LogLog", "Probit", "Sqrt",
)  # fmt: skip
_MAX_SCORING_STEPS = 100

#: The first three derivatives of a logarithm.
Side = list[Array]


class Score(Residual):
    """(y − μ) μ′(η) / V(μ), for any family and link."""

    def __init__(self, family: Any) -> None:
        self.family, kind = family, type(family).__name__
        self.low = -np.inf if kind == "Gaussian" else 0.0
        self.high = 1.0 if kind == "Binomial" else np.inf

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

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        step = 1e-4 * np.maximum(np.abs(eta), np.abs(eta).mean() + 1e-300)
        ahead, behind = self.value(y, eta + step), self.value(y, eta - step)
        return (ahead - behind) / (2 * step), (ahead - 2 * self.value(y, eta) + behind) / step**2


class Concave(Score):
    """A score in closed form, which stays exact where the mean rounds to a limit of its range."""

    def information(self, y: Array, eta: Array) -> Array:
        return -self.slopes(y, eta)[0]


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
        return y - np.exp(eta)

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        first = -np.exp(eta)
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


def glm(
    formula: Any,
    data: Any = None,
    family: Any = "gaussian",
    *,
    link: Any = None,
    offset: Any = None,
    weights: Any = None,
    trials: Any = None,
    dispersion: float | None = None,
    power: float | None = None,
    **options: Unpack[Keywords],
) -> RegressionFit:
    """Fit a generalized linear model, with inference that needs only its mean to be right.

    Parameters
    ----------
    formula : str or array_like
        A formula such as ``"y ~ a + b"``, or the response. The Poisson family absorbs the
        factors after a bar, as `lm` does.
    data : data frame or array_like
        The formula's table, or the regressors, to which no intercept is added.
    family : str or statsmodels family
        ``"binomial"``, ``"poisson"``, ``"gamma"``, ``"gaussian"``, ``"inverse-gaussian"``,
        ``"negative-binomial"``, ``"tweedie"``, or an object.
    link : str or statsmodels link, optional
        Such as ``"probit"`` or ``"log"``; the family's default otherwise.
    offset : str or array_like, optional
        Added to the linear predictor: a column, a term such as ``"log(exposure)"``, or values.
    weights : str or array_like, optional
        As in `lm`.
    trials : str or array_like, optional
        For the binomial family: the number of trials in each row, of which the response counts
        the cases. The rows are still the independent units.
    dispersion : float, optional
        For the negative binomial: α in the variance μ + αμ². By default it is estimated.
    power : float, optional
        For Tweedie's family, which needs it: the variance grows as μ to this power.
    **options
        Those of `mean`.

    Returns
    -------
    RegressionFit

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import spector
    >>> fit = elinfer.glm("GRADE ~ GPA + PSI", spector.load_pandas().data, family="binomial")
    >>> fit.params.round(3).tolist()
    [-11.602, 3.063, 2.338]
    """
    is_estimated = isinstance(family, str) and dispersion is None
    family = _as_family(family, link, dispersion, power)
    kinds = type(family).__name__, type(family.link).__name__
    score = _CLOSED_FORMS.get(kinds, Score)(family)
    if trials is not None and kinds[0] != "Binomial":
        raise InputError("trials belong to family='binomial'; for a rate, pass offset='log(n)'")
    matrix = model_matrix(formula, data, Call.of(options), None, offset, weights, trials)
    title = f"Generalized linear model: {kinds[0]} family, {kinds[1]} link"
    if matrix.effects:
        _check_response(matrix, score)
        return fit_generalized(title, matrix, family)
    own, source = matrix.regressors, source_of(matrix.sample)
    basis = matrix.whitening(own, "regressors").basis

    def build(block: Array) -> IndexModel:
        x, scales = basis.T @ block[:, own].T, matrix.weights_of(block)
        return IndexModel(block[:, RESPONSE], block[:, OFFSET], x, x, score, scales)

    _check_response(matrix, score)

    def fit_at(dispersion: float) -> Array:
        family.alpha = family.variance.alpha = dispersion
        return _estimate(matrix, basis, build, score)[0]

    facts = {}
    if kinds[0] == "NegativeBinomial":
        if is_estimated:
            estimate_dispersion(source, build, score.mean, fit_at)
        facts["dispersion"] = f"{family.alpha:.4g} ({'estimated' if is_estimated else 'given'})"
    elif kinds[0] == "Tweedie":
        facts["power"] = f"{family.var_power:g}"
    theta, is_extreme = _estimate(matrix, basis, build, score)
    if is_extreme:
        # A far row that is fitted exactly has set the regressors' scale, but carries no weight.
        def weighted(block: Array, mass: Array | None) -> tuple[Array, Array | None]:
            return build(block).regressors(theta, np.ones_like(block[:, 0])).T, mass

        rescaling, root = whiten(Rows(Mapped(source, weighted, len(theta))))
        if len(root) == len(theta):
            basis, theta = basis @ rescaling, root @ theta
    names = matrix.names[own]
    equations = Equations(
        source, build, theta[None], Linear(basis), names=names, condition_basis=basis
    )
    return fit_regression(title, equations, matrix, family, facts)


def _estimate(
    matrix: ModelMatrix, basis: Array, build: Callable[[Array], IndexModel], score: Score
) -> tuple[Array, bool]:
    """Return the estimate, and whether fitted means run to the family's limits."""
    theta, is_extreme = _fisher_scoring(source_of(matrix.sample), build, score)
    if is_extreme:
        _check_separation(matrix, basis, score)
    if theta is None:
        kinds = type(score.family).__name__, type(score.family.link).__name__
        raise ConvergenceError(
            f"Fisher scoring found no estimate for the {kinds[0]} family with the {kinds[1]} link; "
            "a link that keeps the mean in its range, such as log or logit, may"
        )
    return theta, is_extreme


def _lookup(name: str, choices: tuple[str, ...], role: str) -> str:
    key = "".join(filter(str.isalnum, name)).lower()
    for choice in choices:
        if choice.lower() == {"inverse": "inversepower", "normal": "gaussian"}.get(key, key):
            return choice
    raise InputError(f"{role} {name!r} is unknown: use one of {', '.join(choices).lower()}")


def _as_family(family: Any, link: Any, dispersion: Any = None, power: Any = None) -> Any:
    from statsmodels.genmod import families

    name = _lookup(family, _FAMILIES, "family") if isinstance(family, str) else None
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


def _check_response(matrix: ModelMatrix, score: Score) -> None:
    low, high = source_of(matrix.sample).fold(
        lambda block, _: (block[:, RESPONSE].min(), block[:, RESPONSE].max()),
        lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
    )
    kind = type(score.family).__name__
    if low < score.low or high > score.high:
        raise InputError(
            f"the {kind} family needs {matrix.names[RESPONSE]!r} between {score.low:g} and "
            f"{score.high:g}, but it runs from {low:g} to {high:g}"
            + ". If it counts cases, give the trials too"
            * bool(kind == "Binomial" and low >= 0)
        )
    if low == high:
        raise InputError(f"the response {matrix.names[RESPONSE]!r} is {low:g} in every row")


def _fisher_scoring(
    source: Source, build: Callable[[Array], IndexModel], score: Score
) -> tuple[Array | None, bool]:
    """Return the estimate, if one is found, and whether fitted means run to the family's limits.

    Unlike the fit of statsmodels, a step needs only sums over rows, so it also runs on chunks.
    """
    family = score.family
    centre = source.fold(lambda x, _: (x[:, RESPONSE].sum(),))[0] / source.n_rows

    def sums(block: Array, mass: Array | None, theta: Array | None) -> tuple[Array, ...]:
        model = build(block)
        mass = model.weights * (np.ones(len(block)) if mass is None else mass)
        with np.errstate(all="ignore"):
            eta = (
                score.link((model.y + centre) / 2)
                if theta is None
                else theta @ model.x + model.offset
            )
            mean = score.mean(eta)
            weights = mass * score.information(model.y, eta)
            working = mass * score.value(model.y, eta)
            if theta is None:  # Later steps are solved for as changes, which keeps their digits.
                working = working + weights * (eta - model.offset)
            room = np.minimum(mean - score.low, score.high - mean)
            return (model.x * weights) @ model.x.T, model.x @ working, np.sum(room < 1e-7 * centre)

    theta = last = None
    if source.n_rows > SUBSAMPLE_SIZE:  # A subsample's estimate saves the first few passes.
        guess, is_extreme = _fisher_scoring(source.subsample(SUBSAMPLE_SIZE), build, score)
        theta = None if is_extreme else guess
    for _ in range(_MAX_SCORING_STEPS):
        information, weighted_response, n_extreme = source.fold(partial(sums, theta=theta))
        if not np.isfinite(weighted_response).all() or not np.isfinite(information).all():
            if theta is None:
                break
            if last is None:  # The constant mean is always in range.
                last = (
                    source.fold(lambda x, _: (build(x).x.sum(axis=1),))[0]
                    / source.n_rows
                    * family.link(centre)
                )
            theta = (theta + last) / 2
            continue
        step = np.linalg.lstsq(information, weighted_response)[0]
        last, theta = theta, step if theta is None else theta + step
        if last is not None and np.abs(theta - last).max() <= 1e-8 * np.abs(theta).max() + 1e-14:
            return theta, bool(n_extreme)
    return None, True


def _check_separation(matrix: ModelMatrix, basis: Array, score: Score) -> None:
    """Refuse data in which the regressors predict some responses at the family's limits exactly.

    That is so if some b has x′b ≥ 0 where y is at its upper limit, x′b ≤ 0 where it is at its lower
    one, and x′b = 0 elsewhere. Such a b proves that zero is not inside the hull of the signed rows.
    """
    own = matrix.regressors

    def signed_rows(block: Array, mass: Array | None) -> tuple[Array, Array | None]:
        block = block if mass is None else block[mass > 0]
        block = block if (scales := matrix.weights_of(block)) is None else block[scales > 0]
        x, y = block[:, own] @ basis, block[:, RESPONSE]
        signed = np.vstack([x[y < score.high], -x[y > score.low]])
        return signed, None if mass is None else np.ones_like(signed[:, 0])

    rows = Rows(Mapped(source_of(matrix.sample), signed_rows, basis.shape[1]))
    if rows.n_rows > SUBSAMPLE_SIZE:
        # No direction separates all rows if none separates some that span the space.
        some = solve_program(Program(rows.on(rows.source.subsample(SUBSAMPLE_SIZE)), EL), "newton")
        if some.status is Status.OPTIMAL and some.rank == rows.n_columns:
            return
    if (direction := solve_program(Program(rows, EL), "newton").direction) is None:
        return
    shares = np.abs(basis @ direction) * np.sqrt(matrix.rows(own).mean_squares())
    names = [
        repr(name)
        for name, share in zip(matrix.names[own], shares, strict=True)
        if share > 1e-3 * shares.max()
    ]
    raise InputError(
        f"separation: a combination of {', '.join(names)} predicts {matrix.names[RESPONSE]!r} "
        "perfectly in some or all rows, so the estimate is infinite. Drop or merge such terms"
    )
