"""Weights, with their diagnostics and the estimates that they give."""

from functools import cached_property
from typing import Any

import numpy as np

from elinfer import plots
from elinfer.data.sample import Labels
from elinfer.display import Report, plain_data
from elinfer.errors import InputError
from elinfer.inference.fit import Description, Fit
from elinfer.inference.options import Options
from elinfer.inference.results import Frozen
from elinfer.program.status import Status
from elinfer.reweighting.balance import balance_table, plot_balance, printable, reached_margins
from elinfer.reweighting.design import Design
from elinfer.reweighting.profile import DesignProfile, Part, design_calibration
from elinfer.reweighting.reference import EstimatedTargets
from elinfer.reweighting.residuals import Regression, SizeError
from elinfer.reweighting.variables import Linearized, Variables, linearize
from elinfer.reweighting.weighting import Weighting

_RELAXED = "The margins were relaxed. Intervals leave out the bias of what is still unbalanced."


class Reweighting(Frozen):
    """The result of `reweight`.

    Attributes
    ----------
    population : float
        The sum of the weights.
    nobs, n_dropped : int
        The rows used, and those that ``missing="drop"`` left without weight.
    status : Status
        Always ``OPTIMAL``: anything else raises an error.

    Examples
    --------
    >>> import elinfer
    >>> data = {"sex": ["f", "f", "f", "m", "m"], "hours": [30, 34, 38, 40, 44]}
    >>> result = elinfer.reweight(data, totals={"sex": {"f": 60, "m": 60}})
    >>> result.weights.round(6), round(result.effective_sample_size, 2)
    (array([20., 20., 20., 30., 30.]), 4.8)
    >>> round(result.mean("hours").params["hours"].item(), 6)
    38.0
    """

    _fields = (
        "nobs", "n_dropped", "population", "divergence", "status", "effective_sample_size",
        "design_effect", "ratio_range",
    )  # fmt: skip

    status = Status.OPTIMAL
    population: float
    nobs: int
    n_dropped: int
    _weighting: Weighting
    _design: Design
    _reference: EstimatedTargets | None
    #: What a share is multiplied by, and the sample that this was estimated from, if any.
    _size: float
    _sized_by: Design | None
    _options: Options

    @cached_property
    def weights(self) -> Any:
        """One weight for each row of the data, 0 for a dropped one. For Dask data they are lazy."""
        shares, size = self._weighting.shares, self._size
        return self._design.table.rowwise(lambda chunk: chunk[shares] * size)

    @property
    def divergence(self) -> str:
        """The divergence's name."""
        return self._options.divergence.name

    @property
    def penalty(self) -> Any:
        """The penalty that was used, with its size filled in, or None."""
        return self._weighting.penalty

    @property
    def effective_sample_size(self) -> float:
        """Kish's (Σw)²/Σw²: the number of equally weighted rows that are as precise."""
        return self._weighting.effective_sample_size

    @property
    def design_effect(self) -> float:
        """The rows over the effective sample size."""
        return self.nobs / self.effective_sample_size

    @property
    def ratio_range(self) -> tuple[float, float]:
        """The extreme ratios of a weight to its design weight or, without one, to the average."""
        weighting = self._weighting
        factor = self._size / weighting.posed.moments.total if self._design.has_weights else 1.0
        return float(weighting.outcome.lowest * factor), float(weighting.outcome.highest * factor)

    @property
    def balance(self) -> Any:
        """A data frame: each target, the value before and after, and standardized differences."""
        return balance_table(self._weighting, self._size)

    @property
    def reached(self) -> dict[Any, Any]:
        """The margins that the weights give, in the form and the units of the targets."""
        return reached_margins(self._weighting, self.balance["after"].to_numpy())

    def plot(self, ax: Any = None) -> Any:
        """Plot the balance before and after, and return the Matplotlib axes."""
        return plot_balance(self.balance, ax)

    def plot_weights(self, ax: Any = None) -> Any:
        """Plot each row's weight relative to the average, and return the Matplotlib axes."""
        return plots.weights(np.asarray(self.weights) / self.population, ax)

    def mean(
        self, y: Any, *, by: Any = None, calibration: str = "auto", missing: str = "raise"
    ) -> Fit:
        """Estimate population means, with design-based standard errors and GEL intervals.

        Parameters
        ----------
        y : column name, list of names, or one value for each row
            A column of text gives the share of each category.
        by : column name or one label for each row, optional
            Estimate in each of these domains.
        calibration : {"auto", "satterthwaite", "f", "chi2"}
            ``"auto"`` is ``"satterthwaite"``, which allows for uneven weights and for leverage.
            ``"f"`` has the units less the strata as its degrees of freedom.
        missing : {"raise", "drop"}
            With ``"drop"`` the estimates are those of the rows that have every value.

        Returns
        -------
        Fit
        """
        return self._fit("Weighted mean", self._variables(y, missing, by), calibration)

    def total(
        self, y: Any, *, by: Any = None, calibration: str = "auto", missing: str = "raise"
    ) -> Fit:
        """Estimate population totals. The arguments are those of `mean`."""
        targets = self._weighting.posed.targets
        if targets.has_size and targets.population is None and self._sized_by is None:
            raise InputError("a total needs the population's size: pass population= to reweight")
        return self._fit("Weighted total", self._variables(y, missing, by), calibration, self._size)

    def ratio(
        self,
        y: Any,
        denominator: Any,
        *,
        by: Any = None,
        calibration: str = "auto",
        missing: str = "raise",
    ) -> Fit:
        """Estimate the ratio of two population totals. The other arguments are those of `mean`."""
        variables = self._variables(y, missing, by, denominator)
        return self._fit("Ratio of weighted totals", variables, calibration)

    def _variables(self, y: Any, missing: str, by: Any, over: Any = None) -> Variables:
        return Variables.of(self._design.table, self._weighting.shares, y, missing, by, over)

    @cached_property
    def _regressions(self) -> tuple[Regression, Regression | None]:
        """The exact linearization and, for known margins, the customary one."""
        exact = Regression.exact(self._weighting, self._design)
        if self._reference is not None or self.penalty is not None:
            return exact, None
        return exact, Regression.customary(self._weighting, self._design)

    def _fit(
        self, title: str, variables: Variables, calibration: str, size: float | None = None
    ) -> Fit:
        options = self._options._replace(calibration=design_calibration(calibration))
        weighting, table = self._weighting, self._design.table
        has_size = weighting.posed.targets.has_size
        variable, left_out = linearize(table, weighting.shares, variables, size, has_size)
        profile = DesignProfile(variable.estimate, self._parts(variable), options)
        profile.errors  # noqa: B018  A design without a variance is refused now, not at printing.
        description = Description(
            title, self.nobs - left_out, Labels(tuple(variables.names), table.index),
            self.n_dropped + left_out, self._design_facts(), notes_on(self._weighting),
        )  # fmt: skip
        return Fit(profile, description)

    def _parts(self, variable: Linearized) -> list[Part]:
        loading = np.eye(len(variable.estimate))
        exact, customary = self._regressions
        own, slopes = Part.of(exact, variable, loading, customary)
        parts = [own]
        if self._reference is not None:
            error = self._reference.error(
                slopes[self._weighting.posed.targets.of_kind("reference")]
            )
            parts.append(Part(self._reference.design, error, loading))
        if variable.size is None and self._sized_by is not None:
            size_error = SizeError(self._sized_by.weights, variable.estimate / self._size)
            parts.append(Part(self._sized_by, size_error, loading))
        return parts

    def _design_facts(self) -> dict[str, Any]:
        facts = {"design": self._design.description}
        if self._reference is not None:
            facts["reference"] = self._reference.design.description
        return facts | {"effective sample size": round(self.effective_sample_size, 1)}

    def report(self) -> Report:
        base = "design weight" if self._design.has_weights else "average"
        facts = {"rows": f"{self.nobs:,}", "population": f"{self.population:,.10g}"}
        facts |= {"rows dropped": f"{self.n_dropped:,}"} if self.n_dropped else {}
        facts |= self._design_facts() | {"divergence": self.divergence}
        facts |= {} if self.penalty is None else {"penalty": repr(self.penalty)}
        facts[f"weight / {base}"] = "{:.4g} to {:.4g}".format(*self.ratio_range)
        tables = [printable(self.balance)] if self._weighting.posed.encoding.width else []
        return Report("Weights", facts, tables, notes_on(self._weighting))

    def to_dict(self) -> dict[str, Any]:
        balance = self.balance.reset_index().to_dict("records")
        return super().to_dict() | {
            "balance": balance,
            "notes": plain_data(notes_on(self._weighting)),
        }


def notes_on(*weightings: Weighting) -> tuple[str, ...]:
    """Return what a reader must know of these weights."""
    notes = [_RELAXED] if any(each.penalty is not None for each in weightings) else []
    if count := sum(each.outcome.n_negative for each in weightings):
        notes.append(f"Negative weights: {count:,}. Raking or bounds would prevent them.")
    return tuple(notes)
