"""Quantile regression, at one probability or at several."""

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Unpack

import numpy as np

from elinfer import plots
from elinfer.arrays import Array, to_dense
from elinfer.data.sample import check_level
from elinfer.data.sources import source_of
from elinfer.errors import InputError, listed
from elinfer.inference.contrasts import Linear, as_hypothesis, positions, selector
from elinfer.inference.description import describe
from elinfer.inference.fit import Fit
from elinfer.inference.rank_scores.planes import Planes
from elinfer.inference.rank_scores.profile import RankScoreProfile
from elinfer.inference.results import Test
from elinfer.inference.survey.profile import under_design
from elinfer.models.calls import Call, Keywords
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix, model_matrix
from elinfer.models.quantiles.unconditional import as_probs
from elinfer.models.regression.fit import RegressionFit
from elinfer.progress import working
from elinfer.resources import require_memory

_MOST_REGRESSORS, _MOST_PANELS = 200, 24
#: With fewer rows than this expected beyond a plane, for each coefficient, a summary says so.
_FEW_BEYOND = 5


class QuantileFit(RegressionFit):
    """The `RegressionFit` at one probability. What it predicts is that quantile, not a mean."""

    prob: float
    _plane_notes: tuple[str, ...]
    _is_of_mean: ClassVar[bool] = False

    def _remarks(self) -> tuple[str, ...]:
        return self._plane_notes

    def specification_test(self, *arguments: Any, **options: Any) -> NoReturn:
        """Refuse: that test is of residuals whose mean is zero."""
        raise InputError(
            "specification_test is for a model of the mean; add terms to the formula and test them"
        )


class QuantileFits(Fit):
    """The joint `Fit` of quantile regressions at several probabilities.

    The coefficient of x at 0.9 is named ``"x[0.9]"``, and ``"x"`` stands for all of x's.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import engel
    >>> fit = elinfer.quantile_regression("foodexp ~ income", engel.load_pandas().data, [0.1, 0.9])
    >>> fit.at(0.9).params.round(2).to_dict()
    {'Intercept': 67.35, 'income': 0.69}
    >>> fit.test("income[0.1] = income[0.9]").pvalue < 0.05
    True
    """

    #: The probabilities, in the order given.
    probs: tuple[float, ...]
    _each: Sequence[QuantileFit]

    def at(self, prob: float) -> QuantileFit:
        """Return the fit at one of the probabilities, which predicts and has residuals."""
        distances = np.abs(np.array(self.probs) - check_level(prob, "prob"))
        if distances.min() > 1e-12:
            raise InputError(f"there is no fit at {prob:g}; they are at {listed(self.probs)}")
        return self._each[int(distances.argmin())]

    def _places(self, params: Any) -> Array:
        """Return the positions of some regressors' coefficients: a row for each probability."""
        first = self._each[0]
        own = first._chosen(params)
        return np.array(own) + len(first.names) * np.arange(len(self.probs))[:, None]

    def _term(self, name: Any) -> list[Any]:
        first = self._each[0]
        if not isinstance(name, str) or not (name in first.names or first._term(name)):
            return []
        return [self.names[j] for j in self._places(name).T.ravel()]

    def _hypothesis(self, value: Any, lhs: Any) -> tuple[Array | None, Array]:
        if lhs is None and (names := self._term(value)):
            value, lhs = None, selector(positions(names, self.names), len(self.names))
        return as_hypothesis(value, lhs, self.names)

    def test_equal_slopes(self, params: Any = None) -> Test:
        """Test that coefficients are the same at all probabilities.

        Parameters
        ----------
        params : name, position or list, optional
            Regressors or terms. By default all but the intercept, which asks whether the
            regressors only shift the response's distribution.

        Returns
        -------
        Test
        """
        if params is None:
            matrix = self._each[0]._matrix
            x = to_dense(source_of(matrix.sample).whole()[0])[:, matrix.regressors]
            params = [self._each[0].names[j] for j in np.flatnonzero(np.ptp(x, axis=0))]
            if not params:
                raise InputError("the model has only an intercept, and so no slopes to compare")
        places, size = self._places(params), len(self.names)
        later, earlier = (
            selector(each.ravel().tolist(), size) for each in (places[1:], places[:-1])
        )
        return self.test(lhs=later - earlier)

    def plot_quantiles(self, params: Any = None, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot each coefficient against the probability, with its pointwise intervals.

        Parameters
        ----------
        params : name, position or list, optional
            Regressors or terms; by default all but the intercept.
        alpha : float
            One minus the confidence level.
        ax : Matplotlib axes or figure, optional
            One axes for each coefficient, or an empty figure to fill. A new one by default.

        Returns
        -------
        Matplotlib axes
            An array of them for several coefficients.
        """
        alpha, known = check_level(alpha), self._each[0].names
        if params is None and len(known) > 1:
            params = [name for name in known if name != "Intercept"]
        places = self._places(params)[np.argsort(self.probs)].T
        if len(places) > _MOST_PANELS:
            raise InputError(f"a plot holds {_MOST_PANELS} coefficients; give params")
        if ax is not None and not hasattr(ax, "add_subplot") and np.size(ax) != len(places):
            raise InputError(f"ax needs one axes for each of {len(places)} coefficients")
        ends = self._own_intervals(places.ravel().tolist(), alpha).reshape(len(places), -1, 2)
        bands = np.dstack([self._profile.estimate[places], ends])
        names = [known[j] for j in places[:, 0] % len(known)]
        return plots.across_quantiles(np.sort(self.probs), bands, names, 1 - alpha, ax)

    def _remarks(self) -> tuple[str, ...]:
        return tuple(note for fit in self._each for note in fit._remarks())


@working("fitting")
def quantile_regression(
    formula: Any,
    data: Any = None,
    prob: Any = 0.5,
    *,
    offset: Any = None,
    weights: Any = None,
    **options: Unpack[Keywords],
) -> Any:
    """Fit a quantile of the response as a linear function of regressors.

    The estimate minimizes the check loss exactly. Tests and intervals come from rank scores, and
    allow the errors' distribution to change with the regressors.

    Parameters
    ----------
    formula : str or array_like
        A formula such as ``"y ~ a + log(b) + C(group)"``, or the response.
    data : data frame or array_like
        The formula's table, or the regressors, to which no intercept is added.
    prob : float or list of float
        The share of responses below the fitted plane.
    offset : str or array_like, optional
        A term whose coefficient is fixed at one.
    weights : str or array_like, optional
        They multiply each row's loss. They are neither counts nor a survey's weights.
    **options
        Those of `lm`, but for `penalty`, `augment` and `margins`.

    Returns
    -------
    RegressionFit or QuantileFits
        The second for a list of two or more probabilities.

    References
    ----------
    Gutenbrunner and Jurečková, *Regression rank scores and regression quantiles*.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import engel
    >>> fit = elinfer.quantile_regression("foodexp ~ income", engel.load_pandas().data, 0.5)
    >>> fit.params.round(3).to_dict()
    {'Intercept': 81.482, 'income': 0.56}
    """
    call, probs = Call.of(options), as_probs(prob)
    reason = "its conditions are steps, one for each coefficient"
    call.refuse("quantile_regression", reason, "penalty", "augment", "margins")
    matrix = model_matrix(formula, data, call, offset=offset, weights=weights)
    planes = _planes(matrix, probs)
    design, sample, p = planes.design, matrix.sample, len(planes.basis)
    profile = under_design(RankScoreProfile(planes), design)
    names = tuple(matrix.encoding.names) if matrix.encoding.has_labels else None
    description = describe("", sample, planes.total, design).named(names)
    each = []
    for k, rows in enumerate(np.split(np.eye(profile.size), len(probs))):
        own = profile.restrict(Linear(rows)) if len(probs) > 1 else profile
        about = description._replace(title=f"Quantile regression at {probs[k]:g}")
        each.append(
            QuantileFit(
                own, about, _matrix=matrix, _equations=Fit(own, about), prob=float(probs[k]),
                _plane_notes=_notes(planes, k, p),
            )
        )  # fmt: skip
    if len(each) == 1:
        return each[0]
    joined = [f"{name}[{fit.prob:.10g}]" for fit in each for name in fit.names]
    description = description.about("Quantile regressions", joined)
    return QuantileFits(profile, description, probs=tuple(probs.tolist()), _each=each)


def _planes(matrix: ModelMatrix, probs: Array) -> Planes:
    source, p = source_of(matrix.sample), len(matrix.encoding.names)
    if matrix.effects:
        raise InputError(
            "quantile_regression cannot absorb the factors after a bar, since a quantile is not "
            "linear in the response; write them as terms, such as C(firm)"
        )
    if not source.is_local:
        raise InputError("quantile_regression needs the rows in memory; for chunks, use subsample")
    if p > _MOST_REGRESSORS:
        raise InputError(f"quantile_regression takes {_MOST_REGRESSORS} regressors, got {p:,}")
    require_memory(source.n_rows, p * len(probs), "quantile regression", copies=8)
    matrix.whitening(matrix.regressors, "regressors")
    block, mass = source.whole()
    block = np.asarray(to_dense(block), dtype=float)
    x, y = block[:, matrix.regressors], block[:, RESPONSE] - block[:, OFFSET]
    if (weights := matrix.weights_of(block)) is not None:  # The loss is proportional to a row.
        x, y = x * weights[:, None], y * weights

    def conditions() -> Array:
        residuals = y - x @ np.linalg.lstsq(x, y)[0]
        return x * ((residuals <= np.quantile(residuals, probs[0])) - probs[0])[:, None]

    design = matrix.call.design_of(matrix.sample, conditions)
    return Planes(x, y, mass, probs, design, matrix.call.options)


def _notes(planes: Planes, k: int, p: int) -> tuple[str, ...]:
    plane, notes = planes.each[k], []
    if plane.is_level:
        notes.append(f"At {plane.prob:g}, other coefficients may give the same least loss.")
    if (beyond := planes.n_rows * min(plane.prob, 1 - plane.prob)) < _FEW_BEYOND * p:
        notes.append(
            f"At {plane.prob:g}, about {beyond:.3g} rows lie beyond the fit, which is few for "
            f"{p} coefficient{'s' * (p > 1)}. The standard errors are rough; go by the intervals."
        )
    return tuple(notes)
