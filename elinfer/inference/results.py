"""The result of a test."""

from dataclasses import FrozenInstanceError
from functools import cached_property
from typing import Any

import numpy as np

from elinfer import plots
from elinfer.display import Report, Reported, format_value
from elinfer.errors import InputError
from elinfer.inference.laws import Law, chi2_pvalue
from elinfer.inference.profile import Evaluation
from elinfer.program.solution import Solution
from elinfer.program.status import Status
from elinfer.sample import NO_LABELS, Labels


class Frozen(Reported):
    """A result whose attributes are set once. The costly ones may be cached properties."""

    def __init__(self, **attributes: Any) -> None:
        self.__dict__.update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to {name!r}: results are frozen")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete {name!r}: results are frozen")

    def summary(self) -> Report:
        """Return a description that prints in a terminal and in a notebook."""
        return self.report()


class Test(Frozen):
    """A test of one hypothesis. It rejects at level alpha if ``pvalue <= alpha``.

    Attributes
    ----------
    statistic : float
        The likelihood-ratio statistic 2β. It is NaN if the status is not a certified one.
    pvalue : float
        The p-value under the calibration in use.
    df : int
        The degrees of freedom.
    calibration : str
        The calibration that was used.
    status : Status
        How the solve ended.
    lower_bound : float or None
        If the search failed: the statistic at the nearest hypothesis that it reached.

    Examples
    --------
    >>> import elinfer
    >>> test = elinfer.mean(range(1, 11), calibration="chi2").test(5)
    >>> round(test.statistic, 3), round(test.pvalue, 3), test.df, test.status
    (0.304, 0.581, 1, Status.OPTIMAL)
    """

    __test__ = False  # Not for pytest to collect.
    _fields: tuple[str, ...] = (  # type: ignore[misc]
        "statistic", "pvalue", "df", "chi2_pvalue", "calibration", "status", "multiplier",
    )  # fmt: skip

    statistic: float
    pvalue: float
    df: int
    calibration: str
    status: Status
    lower_bound: float | None = None
    title = "Test"
    notes: tuple[str, ...] = ()
    _solution: Solution | None = None
    _labels: Labels = NO_LABELS
    _law: Law | None = None

    @classmethod
    def of(cls, evaluation: Evaluation, law: Law, calibration: str, **attributes: Any) -> "Test":
        """Build a test from a statistic and its null distribution."""
        statistic, status, df, solution, lower_bound = evaluation
        if "pvalue" not in attributes:
            attributes["pvalue"] = law.pvalue(statistic)
        return cls(
            statistic=statistic, status=status, df=df, lower_bound=lower_bound,
            calibration=calibration, _solution=solution, _law=law, **attributes,
        )  # fmt: skip

    @cached_property
    def chi2_pvalue(self) -> float:
        """The p-value from the plain χ² law."""
        return chi2_pvalue(self.statistic, self.df)

    @cached_property
    def weights(self) -> Any:
        """The weights under which the hypothesis holds, or None if there are none.

        There is one for each row, cluster or block, and pseudo-rows come last.
        """
        weights = None if self._solution is None else self._solution.weights
        index = self._labels.index
        if weights is None or index is None or len(index) != len(weights):
            return weights
        return self._labels.by_row(weights)

    @cached_property
    def multiplier(self) -> Any:
        """The multiplier λ of the conditions, or None if there are no weights."""
        multiplier = None if self._solution is None else self._solution.multiplier
        return None if multiplier is None else self._labels.by_column(multiplier)

    @property
    def direction(self) -> Any:
        """If the hypothesis is not inside the hull: the direction that proves it."""
        return None if self._solution is None else self._solution.direction

    @property
    def gap(self) -> float:
        """The duality gap of the solve behind the statistic."""
        return np.nan if self._solution is None else self._solution.gap

    def plot_weights(self, ax: Any = None) -> Any:
        """Plot each row's weight relative to 1/n, and return the Matplotlib axes."""
        if self.weights is None:
            raise InputError(f"there are no weights to plot: {self.status.message}")
        return plots.weights(np.asarray(self.weights), ax)

    def facts(self) -> dict[str, Any]:
        """Return the lines that printing shows."""
        is_floor = self._law is not None and 0 < self.pvalue <= self._law.resolution
        shown = f"{'at most ' if is_floor else ''}{format_value(self.pvalue, 4)}"
        facts: dict[str, Any] = {"statistic": self.statistic, "df": self.df}
        facts |= {"p-value": f"{shown} ({self.calibration})"}
        if self.calibration != "chi2":
            facts["χ² p-value"] = format_value(self.chi2_pvalue, 4)
        if self.lower_bound is not None:
            facts["reached"] = f"a statistic of {self.lower_bound:.6g} on the way"
        return facts | {"status": f"{self.status.name}: {self.status.message}"}

    def report(self) -> Report:
        return Report(self.title, self.facts(), notes=self.notes)
