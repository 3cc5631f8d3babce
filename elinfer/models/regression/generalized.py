"""Generalized linear models, through the score equations of a statsmodels family."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import SUBSAMPLE_SIZE, Mapped, Source, source_of
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.contrasts import Linear
from elinfer.inference.equations.assembly import Equations
from elinfer.models.calls import Call, Keywords
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix, model_matrix
from elinfer.models.panel.effects import fit_generalized
from elinfer.models.regression.binomial import BinomialLikelihood, BinomialRows
from elinfer.models.regression.categorical import fit_categorical
from elinfer.models.regression.dispersion import estimate_dispersion
from elinfer.models.regression.families import LEVEL_FAMILIES, Score, as_family, score_of
from elinfer.models.regression.fit import RegressionFit, fit_regression
from elinfer.models.regression.index_model import IndexModel
from elinfer.models.regression.selected import fit_selected
from elinfer.models.regression.separation import check_separation
from elinfer.models.selection import is_selecting
from elinfer.program.basis import whiten
from elinfer.program.rows import Rows

_MAX_SCORING_STEPS = 100


def glm(
    formula: Any,
    data: Any = None,
    family: Any = "gaussian",
    *,
    link: Any = None,
    offset: Any = None,
    weights: Any = None,
    trials: Any = None,
    predicted: Any = None,
    dispersion: float | None = None,
    power: float | None = None,
    select: bool = False,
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
        ``"negative-binomial"``, ``"tweedie"``, or an object. For a response with up to 50 levels:
        ``"ordinal"``, whose positive slopes move towards the higher levels, or ``"multinomial"``,
        which compares each level with the first. Text gets its order from an ordered categorical,
        or from ``"C(y, levels=['low', 'mid', 'high']) ~ x"``.
    link : str or statsmodels link, optional
        Such as ``"probit"`` or ``"log"``; the family's default otherwise.
    offset : str or array_like, optional
        Added to the linear predictor: a column, a term such as ``"log(exposure)"``, or values.
    weights : str or array_like, optional
        As in `lm`.
    trials : str or array_like, optional
        For the binomial family: the number of trials in each row, of which the response counts
        the cases. The rows are still the independent units, so they may vary more than binomial
        counts do. An interval is never shorter than the binomial likelihood's.
    dispersion : float, optional
        For the negative binomial: α in the variance μ + αμ². By default it is estimated.
    power : float, optional
        For Tweedie's family, which needs it: the variance grows as μ to this power.
    predicted : str or array_like, optional
        As in `lm`, on the response's scale: for the binomial family, chances or guesses of 0 and 1.
    select : bool
        As in `lm`.
    **options
        Those of `mean`.

    Returns
    -------
    RegressionFit
        For a response with levels, a `CategoricalFit`.

    References
    ----------
    Kolaczyk, *Empirical likelihood for generalized linear models*.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import spector
    >>> fit = elinfer.glm("GRADE ~ GPA + PSI", spector.load_pandas().data, family="binomial")
    >>> fit.params.round(3).tolist()
    [-11.602, 3.063, 2.338]
    """
    if (
        isinstance(family, str)
        and (kind := "".join(filter(str.isalnum, family)).lower()) in LEVEL_FAMILIES
    ):
        others = {
            "trials": trials,
            "predicted": predicted,
            "dispersion": dispersion,
            "power": power,
        }
        for name, value in (others | {"select": select or None}).items():
            if value is not None:
                raise InputError(f"the {kind} family takes no {name}; leave it out")
        return fit_categorical(kind, link, formula, data, offset, weights, Call.of(options))
    is_estimated = isinstance(family, str) and dispersion is None
    score = score_of(family := as_family(family, link, dispersion, power))
    if trials is not None and score.kind != "Binomial":
        raise InputError("trials belong to family='binomial'; for a rate, pass offset='log(n)'")
    call = Call.of(options)
    if is_selecting(select, call) and is_estimated and score.kind == "NegativeBinomial":
        raise InputError("select=True does not estimate the dispersion; give it, or use 'poisson'")
    matrix = model_matrix(formula, data, call, None, offset, weights, trials, predicted=predicted)
    title = f"Generalized linear model: {score.kind} family, {type(family.link).__name__} link"
    if select:
        _check_response(matrix, score)
        return fit_selected(title, matrix, score, family)
    if matrix.effects:
        _check_response(matrix, score)
        return fit_generalized(title, matrix, family)
    return _fit(title, family, is_estimated, trials is not None, matrix.with_zero_weights())


def _fit(
    title: str, family: Any, is_estimated: bool, has_trials: bool, matrix: ModelMatrix
) -> RegressionFit:
    score = score_of(family)
    own, source = matrix.regressors, source_of(matrix.sample)
    basis = matrix.whitening(own, "regressors", may_saturate=has_trials).basis

    def build(block: Array) -> IndexModel:
        return _model(own, matrix.is_weighted, basis, score, block)

    _check_response(matrix, score)

    def fit_at(dispersion: float) -> Array:
        family.alpha = family.variance.alpha = dispersion
        return _estimate(matrix, basis, build, score)[0]

    facts = {}
    if score.kind == "NegativeBinomial":
        if is_estimated:
            estimate_dispersion(source, build, score.mean, fit_at)
        facts["dispersion"] = f"{family.alpha:.4g} ({'estimated' if is_estimated else 'given'})"
    elif score.kind == "Tweedie":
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
    if has_trials and matrix.call.design is None:
        rows = BinomialRows(source, partial(_model, own, matrix.is_weighted, basis, score), theta)
        equations.likelihood = BinomialLikelihood(rows, Linear(basis), matrix.call.options)
    return fit_regression(title, equations, matrix, family, facts)


def _model(own: slice, is_weighted: bool, basis: Array, score: Score, block: Array) -> IndexModel:
    x, weights = basis.T @ block[:, own].T, block[:, -1] if is_weighted else None
    offset = block[:, OFFSET]
    if weights is not None:  # A row that does not count must not overflow, however far out it is.
        x, offset = np.where(weights > 0, x, 0.0), np.where(weights > 0, offset, 0.0)
    return IndexModel(block[:, RESPONSE], offset, x, x, score, weights)


def _estimate(
    matrix: ModelMatrix, basis: Array, build: Callable[[Array], IndexModel], score: Score
) -> tuple[Array, bool]:
    """Return the estimate, and whether fitted means run to the family's limits."""
    theta, is_extreme = _fisher_scoring(source_of(matrix.sample), build, score)
    if is_extreme:
        _check_separation(matrix, basis, score)
    if theta is None:
        raise ConvergenceError(
            f"Fisher scoring found no estimate for the {score.kind} family with the "
            f"{type(score.family.link).__name__} link; a link that keeps the mean in its range, "
            "such as log or logit, may"
        )
    return theta, is_extreme


def _check_response(matrix: ModelMatrix, score: Score) -> None:
    low, high = source_of(matrix.sample).fold(
        lambda block, _: (block[:, RESPONSE].min(), block[:, RESPONSE].max()),
        lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
    )
    if low < score.low or high > score.high:
        raise InputError(
            f"the {score.kind} family needs {matrix.names[RESPONSE]!r} between {score.low:g} and "
            f"{score.high:g}, but it runs from {low:g} to {high:g}"
            + ". If it counts cases, give the trials too"
            * bool(score.kind == "Binomial" and low >= 0)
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
    """Look for a b with x′b ≥ 0 where y is at its upper limit, ≤ 0 at its lower, and else 0."""
    own = matrix.regressors

    def margins(block: Array) -> Array:
        x, y = block[:, own] @ basis, block[:, RESPONSE]
        return np.vstack([x[y < score.high], -x[y > score.low]])

    scales = basis * np.sqrt(matrix.rows(own).mean_squares())[:, None]
    check_separation(matrix, margins, matrix.names[own], scales)
