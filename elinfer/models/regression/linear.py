"""Linear regression, with and without instruments."""

from typing import Any, Unpack

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import source_of
from elinfer.errors import InputError
from elinfer.inference.contrasts import Linear
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.equations.model import LinearForm, Optimum
from elinfer.models.calls import Call, Keywords
from elinfer.models.fitting import takes_penalty
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix, model_matrix
from elinfer.models.panel.controls import fit_with_controls, read_with_controls
from elinfer.models.panel.effects import checked_block, fit_linear
from elinfer.models.panel.instrument_span import dropped_note
from elinfer.models.panel.instruments import ESTIMATORS
from elinfer.models.panel.partialling import fit_partialled, has_many_terms, row_weights, solve
from elinfer.models.regression.fit import RegressionFit, fit_regression
from elinfer.models.regression.index_model import IndexModel, LinearResidual
from elinfer.models.regression.selected import fit_selected
from elinfer.models.selection import is_selecting
from elinfer.program.basis import whiten
from elinfer.sampling.terms import RegressionTerms, Terms

#: From so many instruments beyond those needed, the GEL estimate's tests are too bold.
_MANY_INSTRUMENTS = 5


class Instrumented(IndexModel):
    """A linear model whose instruments are not its regressors."""

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        own = super().terms(optimum, mass)
        assert isinstance(own, RegressionTerms)
        return own.instrumented(optimum.n * optimum.inverse.T @ optimum.inverse)

    def linear_form(self, mass: Array | None) -> LinearForm:
        scales = np.sqrt(self.weights * (1.0 if mass is None else mass))
        columns = (np.vstack([self.y, -self.x]) * scales).T
        explained = np.linalg.qr((self.instruments * scales).T).Q.T @ columns
        return LinearForm(np.asarray(np.linalg.qr(columns, mode="r")), explained)


def lm(
    formula: Any,
    data: Any = None,
    *,
    offset: Any = None,
    weights: Any = None,
    predicted: Any = None,
    controls: Any = None,
    learner: Any = None,
    select: bool = False,
    **options: Unpack[Keywords],
) -> RegressionFit:
    """Fit a linear regression, with inference that allows any error distribution and variance.

    Parameters
    ----------
    formula : str or array_like
        A formula such as ``"y ~ a + log(b) + C(group)"``, or the response. The factors after a
        bar, as in ``"y ~ x | firm + year"``, are absorbed as fixed effects.
    data : data frame or array_like
        The formula's table, or the regressors, to which no intercept is added.
    offset : str or array_like, optional
        A term whose coefficient is fixed at one.
    weights : str or array_like, optional
        They multiply each row's conditions, as in weighted least squares. They are neither
        counts (`freq_weights`) nor a survey's weights (`design`).
    predicted : str or array_like, optional
        A prediction of the response for every row, where the response is missing in all but a
        random sample of rows or clusters. See `mean`.
    controls : list of str, data frame or matrix, optional
        Columns to adjust for, which may outnumber the rows. They and the intercept get no
        coefficients. Text and categories are absorbed, and the others are fitted by least squares
        if it can hold them, and else their main factors and those that a lasso selects.
    learner : "lasso", estimator or pair of estimators, optional
        "lasso" selects at any size. An estimator, with scikit-learn's ``fit`` and ``predict``, is
        cross-fitted in ten folds. A pair is for the response and for the regressors.
    select : bool
        Choose a few of the coefficients, which may outnumber the rows. The result is a
        `SelectedFit`. An intercept is always kept.
    **options
        Those of `mean`. Two columns, as in ``clusters=["firm", "year"]``, cluster both ways.

    Returns
    -------
    RegressionFit

    References
    ----------
    Owen, *Empirical likelihood for linear models*.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> fit = elinfer.lm("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data, calibration="chi2")
    >>> round(fit.test("ACIDCONC = 0").statistic, 3)
    3.537
    """
    parts = {"offset": offset, "weights": weights, "predicted": predicted}
    return _read_and_fit(
        "Linear regression", formula, data, controls, learner, select, options, parts
    )


def iv(
    formula: Any,
    data: Any = None,
    instruments: Any = None,
    *,
    estimator: str = "auto",
    weights: Any = None,
    controls: Any = None,
    learner: Any = None,
    select: bool = False,
    **options: Unpack[Keywords],
) -> RegressionFit:
    """Fit a linear regression with instrumental variables.

    Parameters
    ----------
    formula : str or array_like
        A formula such as ``"y ~ a + b"``, or the response.
    data : data frame or array_like
        The formula's table, or the regressors, to which no intercept is added.
    instruments : str or array_like
        All instruments, the exogenous regressors among them: ``"b + z1 + z2"``, or a matrix.
    estimator : {"auto", "jackknife", "gel", "2sls"}
        They differ if there are more instruments than coefficients. The jackknife fits each row's
        or cluster's first stage to the others, and is valid with many weak instruments. It is the
        default with five or more to spare, with absorbed effects and with controls. Otherwise the
        estimate minimizes the GEL statistic. Two-stage least squares needs strong instruments.
    weights, controls, learner, select : optional
        As in `lm`.
    **options
        Those of `mean`.

    Returns
    -------
    RegressionFit
        Weak instruments give unbounded intervals, whose pieces `conf_set` returns.

    References
    ----------
    Newey and Smith, *Higher order properties of GMM and generalized empirical likelihood
    estimators*. Chao, Swanson, Hausman, Newey and Woutersen, *Asymptotic distribution of JIVE in a
    heteroskedastic IV regression with many instruments*.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> z1, z2, u, v = np.random.default_rng(1).normal(size=(4, 500))
    >>> x = z1 + z2 + u + v
    >>> data = {"y": 2 * x + u, "x": x, "z1": z1, "z2": z2}
    >>> fit = elinfer.iv("y ~ x", data, instruments="z1 + z2")
    >>> round(float(fit.params["x"]), 1), fit.overid_test("j").df
    (2.1, 1)
    """
    if instruments is None:
        raise TypeError("iv needs instruments, as in iv('y ~ x + age', data, 'z + age')")
    if estimator not in ("auto", "gel", *ESTIMATORS):
        raise InputError(f"estimator must be auto, jackknife, gel or 2sls, got {estimator!r}")
    parts = {"instruments": instruments, "weights": weights}
    return _read_and_fit(
        "Instrumental variables",
        formula,
        data,
        controls,
        learner,
        select,
        options,
        parts,
        estimator,
    )


def _read_and_fit(
    title: str,
    formula: Any,
    data: Any,
    controls: Any,
    learner: Any,
    select: bool,
    options: Any,
    parts: Any,
    estimator: str = "auto",
) -> RegressionFit:
    controls = None if isinstance(controls, list | tuple) and not controls else controls
    if is_selecting(select, Call.of(options)) and controls is not None:
        raise InputError("select=True takes no controls; list them among the regressors")
    if controls is not None:
        call, has_learner = Call.of(options), not isinstance(learner, str | None)
        matrix, controls = read_with_controls(formula, data, controls, call, has_learner, **parts)
    elif learner is not None:
        raise InputError("a learner needs controls to learn from")
    else:
        matrix = model_matrix(formula, data, Call.of(options), **parts)
    p, d = len(matrix.names[matrix.regressors]), len(matrix.names[matrix.instruments])
    if d < p:
        raise InputError(
            f"too few conditions: {d} instruments for {p} coefficients. List the exogenous "
            "regressors among the instruments too"
        )
    response = matrix.names[RESPONSE]
    if isinstance(parts.get("instruments"), str) and response in matrix.names[matrix.instruments]:
        raise InputError(f"the response {response!r} cannot be its own instrument")
    if select:
        if estimator not in ("auto", "gel"):
            raise InputError("select=True has an estimator of its own")
        return fit_selected(title, matrix, LinearResidual())
    if controls is None and not matrix.effects:
        if estimator == "auto":
            estimator = "jackknife" if _suits_jackknife(matrix, d - p, options) else "gel"
        return _fit(title, matrix) if estimator == "gel" else _fit_plain(title, matrix, estimator)
    if estimator == "gel":
        raise InputError("estimator='gel' takes neither absorbed effects nor controls")
    estimator = "jackknife" if estimator == "auto" else estimator
    if controls is None:
        return fit_linear(title, matrix, estimator)
    return fit_with_controls(title, matrix, controls, learner, estimator)


def _suits_jackknife(matrix: ModelMatrix, n_spare: int, options: Any) -> bool:
    """Whether the instruments are many, and no option asks for the program of all of them."""
    call, is_whole = matrix.call, isinstance(matrix.sample.matrix, np.ndarray)
    if matrix.instruments == matrix.regressors or options.get("penalty", "auto") != "auto":
        return False
    is_free = is_whole and call.margins is None and call.subsample is None
    return is_free and (n_spare >= _MANY_INSTRUMENTS or has_many_terms(matrix))


def _fit_plain(title: str, matrix: ModelMatrix, estimator: str) -> RegressionFit:
    block = checked_block(matrix, f"estimator={estimator!r}")
    columns = block.T[: matrix.instruments.stop] * np.sqrt(row_weights(matrix, block))
    columns[RESPONSE] -= columns[OFFSET]
    sizes = np.linalg.norm(columns, axis=1)
    solved = solve(matrix, columns, sizes, "the other terms", None, estimator)
    fit = fit_partialled(title, matrix, solved, sizes[RESPONSE])
    return RegressionFit(fit._profile, fit._description, _matrix=matrix, _equations=fit)


def _fit(title: str, matrix: ModelMatrix) -> RegressionFit:
    own, others, source = matrix.regressors, matrix.instruments, source_of(matrix.sample)
    x_basis = matrix.whitening(own, "regressors").basis
    z_basis = x_basis if others == own else _instrument_basis(matrix)

    rows, columns = matrix.rows(slice(None)), np.eye(len(matrix.names))
    response = columns[RESPONSE] - columns[OFFSET]
    crossed = rows.moment_times(response)
    # Working on the least-squares residuals keeps a large mean from costing digits.
    anchor, square = x_basis @ (crossed[own] @ x_basis), abs(crossed @ response)

    def build(block: Array) -> IndexModel:
        x = x_basis.T @ block[:, own].T
        z = x if others == own else z_basis.T @ block[:, others].T
        residuals = block[:, RESPONSE] - block[:, OFFSET] - block[:, own] @ anchor
        kind = IndexModel if others == own else Instrumented
        return kind(residuals, np.zeros(1), x, z, LinearResidual(), matrix.weights_of(block))

    p, residual = len(anchor), response - anchor @ columns[own]
    axes = np.column_stack([residual, columns[:, own] @ x_basis, columns[:, others] @ z_basis])
    products = rows.transformed(axes).second_moment()
    if products[0, 0] - products[0, 1 : 1 + p] @ products[0, 1 : 1 + p] <= 1e-27 * square:
        raise InputError("the regressors fit the response exactly, so there is no error to measure")
    names = matrix.names[own]
    equations = Equations(
        source, build, _starts(products, p, names), Linear(x_basis, anchor), names=names,
        condition_basis=z_basis,
    )  # fmt: skip
    if others == own:
        return fit_regression(title, equations, matrix)
    count, rank = z_basis.shape
    facts = {"estimator": "GEL" if rank > p else "instrumental variables"}
    notes = [dropped_note(count - rank, [])] * (rank < count)
    return fit_regression(title, equations, matrix, facts=facts, notes=notes)


def _instrument_basis(matrix: ModelMatrix) -> Array:
    rows, options = matrix.rows(matrix.instruments), matrix.call.options
    if options.has_penalty:
        return np.eye(rows.n_columns)
    if takes_penalty(options, rows.total, rows.n_columns, len(matrix.names[matrix.regressors])):
        sizes = np.sqrt(rows.mean_squares())
        return np.diag(1 / np.where(sizes > 0, sizes, 1.0))
    if rows.total > rows.n_columns and (whitening := whiten(rows)).rank < rows.n_columns:
        return whitening.basis
    return matrix.whitening(matrix.instruments, "instruments").basis


def _starts(products: Array, p: int, names: list[Any]) -> Array:
    """Return two-stage least squares and, if it differs, limited-information maximum likelihood."""
    cross = products[1 + p :, : 1 + p]
    strengths = np.linalg.svd(cross[:, 1:], compute_uv=False)
    if len(cross) < p or strengths[-1] <= 1e-9 * strengths[0]:
        raise InputError(
            f"the instruments do not identify all of {', '.join(map(repr, names))}: some "
            "combination of these is uncorrelated with every instrument"
        )
    two_stage = np.linalg.lstsq(cross[:, 1:], cross[:, 0])[0]
    if len(cross) == p:
        return two_stage[None]
    scale = np.append(np.sqrt(products[0, 0]), np.ones(p))
    ratio = np.linalg.svd(cross / scale)[2][-1] / scale
    return np.array([two_stage, -ratio[1:] / ratio[0]])
