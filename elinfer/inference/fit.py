"""The fit that every entry point returns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import as_vector
from elinfer.display import Report
from elinfer.errors import InputError, listed
from elinfer.inference import comparisons, loglike
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.comparisons import Comparisons
from elinfer.inference.derived import transformed
from elinfer.inference.estimates import Estimates
from elinfer.inference.influence import Influence
from elinfer.inference.reports import plots, tables
from elinfer.inference.results import Test
from elinfer.inference.sensitivity.results import Fragility, Shift
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.progress import working


class Fit(Estimates):
    """Estimates, with their tests, intervals and regions.

    An interval or a region holds the values that `test` accepts.

    Examples
    --------
    >>> import elinfer
    >>> fit = elinfer.mean(range(1, 11), calibration="chi2")
    >>> fit.params, fit.conf_int().round(2)
    (array([5.5]), array([[3.76, 7.24]]))
    """

    def compare(
        self, lhs: Any, rhs: Any = None, alpha: float = 0.05, names: Sequence[str] | None = None
    ) -> Comparisons:
        """Test each row of Lθ = rhs on its own, with the family-wise error held at alpha.

        Parameters
        ----------
        lhs : array_like or list of str
            One row, or one linear equation, for each comparison.
        rhs : array_like, optional
            Zeros by default.
        alpha : float
            The family-wise level.
        names : list of str, optional
            A name for each comparison.

        Returns
        -------
        Comparisons
        """
        return comparisons.compare(self, lhs, rhs, alpha, names)

    def pairwise(self, alpha: float = 0.05, params: Any = None, control: Any = None) -> Comparisons:
        """Compare all pairs of parameters, or each with a control, at a family-wise alpha."""
        return comparisons.pairwise(self, alpha, params, control)

    def transform(
        self, function: Callable[[Any], Any], names: Any = None, null: Any = None
    ) -> "Fit":
        """Return a fit for a smooth function of the parameters, such as a ratio.

        Parameters
        ----------
        function : callable
            Takes the parameters, indexable by position or by name, and returns one or more numbers.
        names : str or list of str, optional
            Names for those numbers.
        null : float or list of float, optional
            Their value under no effect, such as 1 for a ratio and 0 for a difference. Without it
            there are no p-values or stars, but `test` takes any value.

        Returns
        -------
        Fit

        Examples
        --------
        >>> import numpy as np, elinfer
        >>> x = np.random.default_rng(0).exponential([2, 1], size=(300, 2))
        >>> ratio = elinfer.mean(x, calibration="chi2").transform(lambda m: m[0] / m[1])
        >>> ratio.test(2).pvalue > 0.05
        True
        """
        image, description, contrast = transformed.image_of(self, function, names)
        kind = TransformedFit if self._profile.takes_curves else MappedFit
        nulls = transformed.as_nulls(null, image.size)
        return kind(image, description, _null=nulls, _source=self, _function=contrast)._checked()

    def overid_test(self, kind: str = "lr") -> Test:
        """Test the over-identifying conditions with ``"lr"``, ``"lm"`` or ``"j"``."""
        if not isinstance(kind, str) or kind.lower() not in ("lr", "lm", "j"):
            raise InputError(f"kind must be 'lr', 'lm' or 'j', got {kind!r}")
        if (misfit := self._misfit(kind.lower())) is None:
            raise InputError(
                "there are as many conditions as parameters, so no over-identifying ones to test"
            )
        test = misfit.test(np.zeros(misfit.profile.size))
        return replace(test, title=f"{kind.upper()} test of the over-identifying conditions")

    def _misfit(self, kind: str) -> Calibrated | None:
        profile = self._profile.overidentification(kind)
        return None if profile is None else self._calibrate(profile)

    def loglike(self, theta: Any) -> Any:
        """Return the log-likelihood Σ log(n·wᵢ), at the weights under which `theta` is true.

        Under ``"el"`` it is minus half the statistic, less a constant if the model is
        over-identified. Under ``"et"`` it is Schennach's exponentially tilted likelihood.

        Parameters
        ----------
        theta : array_like or mapping
            A value for every parameter, or a batch with one such row each.

        Returns
        -------
        float or array
            Minus infinity where no positive weights exist, and NaN if that is not certain.

        References
        ----------
        Lazar, *Bayesian empirical likelihood*. Schennach, *Bayesian exponentially tilted empirical
        likelihood*.

        Examples
        --------
        >>> import elinfer
        >>> elinfer.mean(range(1, 11)).loglike([[5], [5.5], [11]]).round(3) + 0
        array([-0.152,  0.   ,   -inf])
        """
        thetas, is_batch = self._batch(theta)
        found = loglike.evaluate(self._profile, thetas, wants_gradient=False)
        return found if is_batch else float(found[0])

    def score(self, theta: Any) -> Any:
        """Return the gradient of `loglike`, one row for each θ; NaN where that is -inf."""
        thetas, is_batch = self._batch(theta)
        found = loglike.evaluate(self._profile, thetas, wants_gradient=True)
        return found if is_batch else self._description.labels.by_column(found[0])

    def _batch(self, theta: Any) -> tuple[Array, bool]:
        """Read values of all parameters. For one parameter, a longer list is a batch."""
        size = self._profile.size
        if hasattr(theta, "keys") and self._description.labels.columns is not None:
            if absent := [name for name in self.names if name not in theta]:
                raise InputError(f"theta needs every parameter, and lacks {listed(absent)}")
            theta = np.transpose([theta[name] for name in self.names])
        thetas = np.asarray(theta)
        if thetas.ndim > 2 or (thetas.shape[-1:] != (size,) and (size > 1 or thetas.ndim > 1)):
            raise InputError(
                f"theta must hold {size} values, or rows of so many, got shape {thetas.shape}"
            )
        values = as_vector(thetas.ravel(), "theta", thetas.size).reshape(-1, size)
        return values, thetas.ndim > 1 or len(values) > 1

    def influence(self) -> Influence:
        """Return how far each row, or each cluster, moves the estimate."""
        about = self._description
        return Influence.of(self._profile, self.names, about.labels, about.units)

    @working("worst case")
    def worst_case(self, radius: float, params: Any = None, covariates: Any = None) -> "WorstCase":
        """Return the lowest and the highest value over all populations near the sample.

        Parameters
        ----------
        radius : float
            The largest Kullback–Leibler divergence Σ q log(nq) of the rows' shares q from the
            sample's. Leaving out any 5% of the rows costs about 0.05.
        params : name or position, optional
            The parameter, if there are several.
        covariates : data frame, optional
            Columns that describe the shift. By default, a regression's or a survey's own.

        Returns
        -------
        WorstCase
            A fit of ``"lowest"`` and ``"highest"``.

        References
        ----------
        Lam, *Robust sensitivity analysis for stochastic systems*. Christensen and Connault,
        *Counterfactual sensitivity and robustness*.

        Examples
        --------
        >>> import elinfer
        >>> elinfer.mean(range(1, 101)).worst_case(0.05).params.round(1).to_dict()
        {'lowest': 41.4, 'highest': 59.6}
        """
        from elinfer.inference.sensitivity.parameter import Parameter

        return WorstCase(**Parameter(self, params, covariates).worst_case(radius))

    @working("fragility")
    def fragility(self, value: Any = None, params: Any = None, covariates: Any = None) -> Fragility:
        """Return the least shift of the population that moves an estimate to a value.

        Parameters
        ----------
        value : float, optional
            By default that of no effect: 0, or 1 for a ratio.
        params, covariates : optional
            As in `worst_case`.

        Returns
        -------
        Fragility

        References
        ----------
        Gupta and Rothenhäusler, *The s-value: evaluating stability with respect to distributional
        shifts*.

        Examples
        --------
        >>> import elinfer
        >>> round(elinfer.mean(range(1, 101)).fragility(59.6).radius, 2)
        0.05
        """
        from elinfer.inference.sensitivity.parameter import Parameter

        return Fragility(**Parameter(self, params, covariates).fragility(value))

    def _reweighted(self) -> Reweighted:
        return self._profile.linearization.reweighted()

    def tidy(self, alpha: float = 0.05, params: Any = None) -> Any:
        """Return a data frame of `estimate`, `std_err`, `pvalue`, `lower` and `upper`."""
        return tables.tidy(self, alpha, params)

    def plot_coefficients(
        self, params: Any = None, alpha: float = 0.05, simultaneous: bool = False, ax: Any = None
    ) -> Any:
        """Plot estimates with their intervals, and return the Matplotlib axes.

        An intercept is left out unless `params` names it. If `params` is a regression's factor
        whose levels are numbers, they form the horizontal axis, as in an event study.
        """
        return plots.plot_coefficients(self, params, alpha, simultaneous, ax)

    @working("profile")
    def plot_profile(self, param: Any = 0, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot one parameter's statistic with its interval, and return the Matplotlib axes.

        Where Student's test accepts more, the curve is the statistic that has that test's p-value.
        """
        return plots.plot_profile(self, param, alpha, ax)

    @working("summary")
    def summary(self, alpha: float = 0.05) -> Report:
        """Return the estimates, errors, p-values against zero and intervals, ready to print."""
        return tables.summary(self, alpha, self._overidentified())

    def _overidentified(self) -> Test | None:
        """Return the over-identification test that a summary shows."""
        return self.overid_test() if self._profile.overidentification("lr") else None


class WorstCase(Shift, Fit):
    """The `Fit` of a parameter's lowest and highest value within `radius` of the sample.

    Examples
    --------
    >>> import elinfer
    >>> worst = elinfer.mean([1, 2, 3, 4]).worst_case(0.05, covariates={"old": [0, 0, 1, 1]})
    >>> worst.shifts.round(2)
         sample  lowest  highest  std_shift
    old     0.5    0.36     0.64       0.28
    """

    _fields = (*Fit._fields, "radius")

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the bounds, the covariates that shift most, and the radii of the data's groups."""
        return self._explained(Fit.summary(self, alpha))


class TransformedFit(transformed.Transformed, Fit):
    """The fit of a function of another fit's parameters."""

    _source: Fit

    def _reweighted(self) -> Reweighted:
        return self._source._reweighted().map(self._function, self._source._profile.estimate)


class MappedFit(transformed.Monotone, TransformedFit):
    """The same, where the other fit cannot search on a curve."""
