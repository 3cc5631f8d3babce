"""From a regression's columns to a fit whose tests partial out all the other coefficients."""

from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import source_of
from elinfer.errors import InputError, listed
from elinfer.inference.description import describe
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.fit import Fit
from elinfer.inference.laws import chi2_pvalue
from elinfer.inference.partialled import PartialledProfile, Regression
from elinfer.inference.profile import Evaluation
from elinfer.inference.results import Test
from elinfer.inference.survey.profile import under_design
from elinfer.models.model_matrix import ModelMatrix
from elinfer.models.panel.instruments import Instruments, instrument
from elinfer.models.regression.index_model import IndexModel
from elinfer.program.status import Status
from elinfer.resources import require_memory
from elinfer.sampling.absorbed import Absorbed

#: From so many levels, a factor's dummies are too many conditions for one program, unless each
#: coefficient has ample rows.
_MANY_LEVELS, _AMPLE_ROWS = 100, 1000
#: What is left of a column, as a share of its length, if it is only rounding.
_ROUNDING = 1e-9


class Solved(NamedTuple):
    """Least squares, with or without instruments, on rows that are scaled by their weights."""

    estimate: Array
    residuals: Array
    regressors: Array
    axes: Array
    instruments: Instruments | None
    #: For a generalized linear model: the `Form` fields of its family.
    bends: Array | None = None
    has_tail: bool = True
    events: Array | None = None


class PartialledFit(Fit):
    _instruments: Instruments | None

    def overid_test(self, kind: str = "lr") -> Test:
        """Test the over-identifying conditions. Every kind is the jackknife's J test."""
        misfit = self._instruments and self._instruments.misfit
        if not misfit or kind not in ("lr", "lm", "j"):
            return super().overid_test(kind)
        return Test(
            pvalue=chi2_pvalue(*misfit), calibration="chi2",
            title="Jackknife J test of the over-identifying conditions",
            _evaluation=Evaluation(misfit[0], Status.OPTIMAL, misfit[1]),
        )  # fmt: skip


def solve(
    matrix: ModelMatrix,
    columns: Array,
    sizes: Array,
    others: str,
    absorbed: Absorbed | None = None,
    estimator: str = "jackknife",
) -> Solved:
    """Regress the first row of `columns` on the regressors, which are where the matrix has them.

    `sizes` holds the rows' lengths before `others` were taken out of them.
    """
    own, found = matrix.regressors, None
    axes = _orthonormal(x := columns[own], sizes[own], matrix.names[own], others)
    if matrix.instruments != own:
        axes = (found := instrument(matrix, columns, sizes, absorbed, estimator)).axes
    estimate = np.linalg.solve(axes @ x.T, axes @ columns[0])
    return Solved(estimate, columns[0] - estimate @ x, x, axes, found)


def _orthonormal(rows: Array, sizes: Array, names: list[Any], others: str) -> Array:
    from scipy.linalg import svdvals

    if rows.shape[1] <= len(rows):
        raise InputError(f"{rows.shape[1]} rows cannot support {len(rows)} regressors")
    sizes = np.where(sizes > 0, sizes, np.inf)
    triangle = _triangle(rows)
    if (is_gone := np.linalg.norm(triangle / sizes, axis=0) <= _ROUNDING).any():
        gone = [names[j] for j in np.flatnonzero(is_gone)]
        raise InputError(
            f"{others} absorb the regressor{'s' * (len(gone) > 1)} {listed(gone)}: no variation is "
            "left to estimate a coefficient from. Leave such terms out"
        )
    if svdvals(triangle / sizes)[-1] <= _ROUNDING:
        _, values, vectors = np.linalg.svd(triangle / sizes)
        is_tied = np.abs(vectors[values <= _ROUNDING]).max(axis=0) > 1e-6
        tied = listed(names[j] for j in np.flatnonzero(is_tied))
        raise InputError(f"given {others}, the regressors {tied} are collinear; drop one")
    return np.linalg.inv(triangle).T @ rows


def check_precision(matrix: ModelMatrix, columns: Array, weights: Array, others: str) -> None:
    """Refuse regressors of which `others` leave no more than the rounding of their data."""
    own = matrix.regressors
    whole = matrix.sample.matrix[:, own]
    lengths = np.sqrt(np.einsum("i,ij,ij->j", weights, whole, whole))
    if (is_lost := matrix.lost_in_rounding(_triangle(columns[own]) / lengths, own)).any():
        names = listed(np.array(matrix.names[own], dtype=object)[is_lost])
        problem, remedy = f"absorb the regressor {names}", "Leave it out"
        if is_lost.sum() > 1:
            problem, remedy = f"absorb a combination of the regressors {names}", "Drop one"
        raise InputError(f"{others} {problem}: only its rounding is left. {remedy}")


def _triangle(rows: Array) -> Array:
    """Return R of the QR decomposition; from the quicker Gram matrix if that loses few digits."""
    gram = rows @ rows.T
    sizes = np.sqrt(np.diagonal(gram))
    if sizes.all() and np.linalg.eigvalsh(gram / sizes / sizes[:, None])[0] > 1e-4:
        return np.linalg.cholesky(gram).T
    return np.asarray(np.linalg.qr(rows.T, mode="r"))


def row_weights(matrix: ModelMatrix, block: Array) -> Array:
    """Return each row's mass times its weight."""
    weights, mass = matrix.weights_of(block), matrix.sample.mass
    return (np.ones(len(block)) if weights is None else weights) * (1.0 if mass is None else mass)


def fit_partialled(
    title: str,
    matrix: ModelMatrix,
    solved: Solved,
    size: float,
    absorbed: Absorbed | None = None,
    likelihood: Any = None,
) -> PartialledFit:
    """`size` is the length of the response, by which an exact fit is recognized."""
    sample, call, mass = matrix.sample, matrix.call, matrix.sample.mass
    if np.linalg.norm(solved.residuals) <= 1e-2 * _ROUNDING * size:
        raise InputError("the model fits the response exactly, so there is no error to measure")
    design = call.design_of(sample, lambda: (solved.axes * solved.residuals).T)
    given = solved.instruments
    regression = Regression(
        solved.estimate, solved.residuals, solved.regressors, solved.axes, mass, design,
        call.options, absorbed, given is not None, solved.bends, solved.has_tail,
        solved.events, given and given.overlap,
    )  # fmt: skip
    names = tuple(matrix.encoding.names) if matrix.encoding.has_labels else None
    total = len(solved.residuals) if mass is None else mass.sum()
    description = describe(title, sample, total, design).named(names)
    if given is not None:
        description = description.plus({"estimator": given.estimator}, given.notes)
    own = PartialledProfile(regression)
    own.linearization.likelihood = likelihood
    profile = under_design(own, design)
    return PartialledFit(profile, description, _instruments=given)


def has_many_terms(matrix: ModelMatrix) -> bool:
    """Whether the coefficients are too many to be the conditions of one program."""
    sample, call, encoder = matrix.sample, matrix.call, matrix.encoding.regressors
    if not isinstance(sample.matrix, np.ndarray) or call.margins is not None:
        return False
    if call.options.has_penalty or call.predicted is not None:
        return False
    p, levels = len(matrix.encoding.names), 0 if encoder is None else encoder.most_levels
    is_pooled = sample.clusters is not None and call.crossed is None
    count = np.inf if not is_pooled else len(sample.unit_labels)  # type: ignore[arg-type]
    is_thin = levels >= _MANY_LEVELS and source_of(sample).total < _AMPLE_ROWS * p
    return is_thin or p >= count or (levels > 2 and 2 * p > count)


def fit_many_terms(title: str, equations: Equations, matrix: ModelMatrix) -> PartialledFit:
    """Fit the least-squares problem that a model's conditions come to at its estimate."""
    block, theta = source_of(matrix.sample).whole()[0], equations.starts[:1]
    require_memory(len(block), block.shape[1], "so many dummies (a bar absorbs them)", copies=8)
    model = equations.build(block)
    assert isinstance(model, IndexModel) and equations.contrast is not None
    eta = theta[0] @ model.x + model.offset
    values, slopes = model.residual.value_and_slope(model.y, eta)
    bends = model.residual.pearson(model.y, eta)[1]
    weights = row_weights(matrix, block)
    columns = block.T * (scales := np.sqrt(weights * np.abs(slopes)))
    columns[0] = values * weights / np.where(scales > 0, scales, 1.0)
    solved = solve(matrix, columns, np.linalg.norm(columns, axis=1), "the other terms")
    solved = solved._replace(
        estimate=equations.contrast.value(theta)[0] + solved.estimate,
        regressors=solved.regressors * -np.sign(slopes),
        bends=None if bends is None else bends[None],
        has_tail=model.residual.has_tail,
        events=model.events(eta),
    )
    return fit_partialled(title, matrix, solved, 0.0, likelihood=equations.likelihood)
