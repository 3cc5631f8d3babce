"""The worst case of one parameter within a radius, and the least radius that reaches a value."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from elinfer import plots
from elinfer.arrays import Array
from elinfer.data.sample import check_level
from elinfer.display import Report, Table
from elinfer.errors import ConvergenceError
from elinfer.inference.estimates import Estimates
from elinfer.inference.results import Frozen

if TYPE_CHECKING:  # Every fit loads this module, and few need the search.
    from elinfer.inference.sensitivity.parameter import Parameter
    from elinfer.inference.sensitivity.search import Shifted

_SHOWN = 5


class Shift(Frozen):
    """What a worst case and a least shift share: shifted populations, and ways to read them."""

    radius: float
    _parameter: "Parameter"
    _shifted: dict[str, Array]

    @property
    def weights(self) -> Any:
        """A data frame of the rows' shares in each shifted population."""
        import pandas as pd

        index, rows = self._parameter.fit._description.labels.index, self._parameter.rows
        if index is not None and len(index) != len(rows.mass):
            index = index[rows.kept] if rows.kept is not None else None
        return pd.DataFrame(self._shifted, index)

    @property
    def shifts(self) -> Any:
        """A data frame of each covariate's mean before and after, with the largest move first.

        ``std_shift`` is the size of the move in standard deviations.
        """
        return self._parameter.covariates.shifts(self._shifted)

    @cached_property
    def benchmarks(self) -> Any:
        """A series of the radius between the sample and each group of at least 5% of it.

        It is the least shift that gives the sample that group's estimate, to first order, and its
        means of the other covariates. Noise adds about their number over twice the group's size.
        """
        return self._parameter.covariates.benchmarks(self._parameter.own.influence)

    def _explained(self, report: Report) -> Report:
        if self._parameter.table is None or not len(self.shifts):
            return report
        shifts, groups = self.shifts.head(_SHOWN), self.benchmarks.head(_SHOWN)
        tables = [
            Table(shifts.index, dict(shifts.items()), 4),
            Table(groups.index, {"radius of the group": groups}, 3),
        ]
        return replace(report, tables=[*report.tables, *tables])

    def plot(self, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot the bounds against the radius, with the groups' own radii, and return the axes."""
        own, bands = self._parameter, []
        top = 1.5 * self.radius if 0 < self.radius < np.inf else 0.1
        for radius in top * np.linspace(0, 1, 8) ** 2:
            try:
                fit = Estimates(own.extremes(radius)[1], own.fit._description.named(None))
                ends = fit._own_intervals([0, 1], alpha)
            except ConvergenceError:  # The curve ends where the estimate cannot be followed.
                break
            bands.append([radius, ends[0, 0], *fit.params, ends[1, 1]])
        groups = {} if own.table is None else self.benchmarks.to_dict()
        null = getattr(self, "value", own.null)
        return plots.bounds(np.array(bands), null, groups, ("radius", own.name), 1 - alpha, ax)


class Fragility(Shift):
    """The least shift of the population that moves an estimate to a value.

    Attributes
    ----------
    radius : float
        Its Kullback–Leibler divergence from the sample; infinite if no weights reach the value.
    value : float
        The value.

    Examples
    --------
    >>> import elinfer
    >>> round(elinfer.mean([0, 0, 1, 1]).fragility(1).radius, 4)
    0.6931
    """

    _fields: ClassVar[tuple[str, ...]] = ("radius", "value")

    value: float
    _found: "Shifted | None"

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return an interval for the population's own least shift.

        It starts at 0 if the fit's interval holds the value. It is NaN if the shift leaves weight
        only on the most extreme rows, which say nothing of what lies beyond them.
        """
        own = self._parameter
        low, high = own.fit._own_intervals([own.place], check_level(alpha))[0]
        lower, upper = own.radii(self._found, alpha)
        return np.array([0.0 if low <= self.value <= high else lower, upper])

    def report(self) -> Report:
        facts = {"estimate": self._parameter.estimate, "moved to": self.value}
        about = self._parameter.described("Fragility", None, {})
        notes = ("No shift among these rows reaches that value.",) * (self._found is None)
        return Report(about.title, facts | {"radius": self.radius}, [], about.notes + notes)

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the radius and its interval, the covariates that shift most, and the groups'."""
        if self.radius == np.inf:
            return self.report()
        report, ends = self.report(), "{:.4g} to {:.4g}".format(*self.conf_int(alpha))
        facts = {**report.facts, f"{100 * (1 - alpha):g}% interval": ends}
        return self._explained(replace(report, facts=facts))
