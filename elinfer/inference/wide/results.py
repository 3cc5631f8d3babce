"""The test and the region of a penalized fit."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import check_level
from elinfer.display import Report, Table, format_value, read_only
from elinfer.inference.calibrations.resampling import Bootstrap
from elinfer.inference.results import Test
from elinfer.inference.wide.drivers import step_down
from elinfer.inference.wide.evidence import Evidence
from elinfer.inference.wide.leave_two_out import Component
from elinfer.inference.wide.observations import Observations
from elinfer.inference.wide.plan import LEAVE_TWO_OUT
from elinfer.program.solution import Solution
from elinfer.program.status import Status

_RIDGE_FIELDS = ("rho", "effective_dimensions", "normalized_statistic", "zscore")


class PenalizedTest(Test):
    """A test of a mean with many columns, or with a penalty.

    The program is solved only when `statistic`, `weights` or `multiplier` is first read, if the
    p-value does not need it. The attributes of a ridge are None for other penalties.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> x = np.random.default_rng(0).normal(size=(40, 100))
    >>> x[:, 7] += 2
    >>> test = elinfer.mean(x).test(np.zeros(100))
    >>> test.calibration, test.pvalue < 0.001, list(test.drivers().index)
    ('leave-two-out', True, ['x7'])
    """

    _fields = (*Test._fields, *_RIDGE_FIELDS)
    title: str = "Penalized test"

    _evidence: Evidence
    #: The rows and the hypothesis in the caller's units.
    _rows: Observations
    _hypothesis: Array
    _names: Any
    #: Which rows have weight, if some have none.
    _is_counted: Array | None

    @property
    def _solution(self) -> Solution:
        return self._evidence.solution

    @property
    def statistic(self) -> float:
        """The penalized statistic 2β. It is 0 if ρ is infinite, and NaN if not certified."""
        return self._solution.statistic

    @property
    def status(self) -> Status:
        """How the solve ended."""
        return self._solution.status

    @property
    def df(self) -> int:
        """The rank of the rows. With a penalty, the statistic is not χ² on that many degrees."""
        case = self._evidence.case
        return self._solution.rank if case is None else case.span.rank

    @cached_property
    def weights(self) -> Any:
        """The optimal weights: one for each row or cluster, with those of `y` after `x`'s."""
        weights = self._solution.weights
        if weights is not None and self._is_counted is not None:
            everywhere = np.zeros(len(self._is_counted))
            everywhere[self._is_counted] = weights
            weights = read_only(everywhere)
        return None if weights is None else self._labels.by_row(weights)

    @cached_property
    def multiplier(self) -> Any:
        """The multiplier λ of the columns, after any scaling, or None if there are no weights."""
        multiplier = self._evidence.multiplier
        return None if multiplier is None else self._labels.by_column(read_only(multiplier))

    @cached_property
    def approximate_multiplier(self) -> Any:
        """Theorem 2.2's explicit approximation of λ, −(S + ρI)⁻¹ḡ, where S = G′G/n."""
        if self._evidence.case is None:
            return None
        return self._labels.by_column(read_only(self._evidence.approximate_multiplier))

    @property
    def hotelling_statistic(self) -> float | None:
        """The regularized Hotelling statistic T = nḡ′(S + ρI)⁻¹ḡ: χ²'s, in closed form."""
        case = self._evidence.case
        return None if case is None else case.hat.statistic

    @property
    def rho(self) -> Any:
        """The ridge ρ, which may be infinite, or the vector or matrix that takes its place."""
        case, tester = self._evidence.case, self._evidence.tester
        if case is None:
            return None
        return case.rho if tester.is_spherical else tester.ridge.rho.copy()

    @property
    def effective_dimensions(self) -> tuple[float, float] | None:
        """tr H and √(tr H²), for H = G(G′G + nρI)⁻¹G′."""
        case = self._evidence.case
        return None if case is None else case.hat.effective_dimensions

    @property
    def normalized_statistic(self) -> float | None:
        """Theorem 2.2's (T − tr H)/√(2 tr H²), where T is the regularized Hotelling statistic."""
        case = self._evidence.case
        return None if case is None else case.hat.normalized_statistic

    @property
    def zscore(self) -> float | None:
        """ΣO/√(2ΣO²), where O_ij = g_i′A⁻¹g_j and A is G′G + nρI without rows i and j."""
        return None if self._evidence.case is None else self._evidence.zscore

    @property
    def components(self) -> tuple[Component, ...]:
        """What a leave-two-out p-value is made of: ρ, z-score, skewness and p-value by ridge."""
        return tuple(self._evidence.components) if self.calibration == LEAVE_TWO_OUT else ()

    @property
    def scales(self) -> Any:
        """The columns' estimated scales, or None if none were estimated."""
        scales = self._evidence.scales
        return None if scales is None else self._labels.by_column(scales.copy())

    def column_tests(self, n_resamples: int = 999) -> Any:
        """Test each column, with the chance of any false rejection controlled.

        The p-values come from a step-down bootstrap of the largest absolute t statistic.

        Parameters
        ----------
        n_resamples : int
            B. The smallest p-value is 1/(B + 1).

        Returns
        -------
        data frame
            ``estimate``, ``null``, ``t`` and the adjusted ``pvalue``, with a row for each column.
        """
        import pandas as pd

        count, seed = Bootstrap(n_resamples).n_resamples, self._evidence.tester.seed
        t, pvalues = step_down(self._rows, self._hypothesis, count, seed)
        table = {
            "estimate": self._rows.estimate,
            "null": self._hypothesis,
            "t": t,
            "pvalue": pvalues,
        }
        return pd.DataFrame(table, index=self._names())

    def drivers(self, alpha: float = 0.05, n_resamples: int | None = None) -> Any:
        """Return the columns that differ from the hypothesis, the clearest first.

        A rejection that rests on many small differences may have none.

        Parameters
        ----------
        alpha : float
            The chance of naming any column wrongly.
        n_resamples : int, optional
            By default 999, or more if `alpha` needs it.

        Returns
        -------
        data frame
            The rows of `column_tests` whose p-value is at most `alpha`.
        """
        alpha = check_level(alpha)
        table = self.column_tests(
            max(999, round(10 / alpha)) if n_resamples is None else n_resamples
        )
        return table[table["pvalue"] <= alpha].sort_values("t", key=abs, ascending=False)

    def facts(self) -> dict[str, Any]:
        facts = {"p-value": f"{format_value(self.pvalue, 4)} ({self.calibration})"}
        facts["statistic"] = format_value(self.statistic)
        if (dimensions := self.effective_dimensions) is None:
            facts["penalty"] = repr(self._evidence.plan.penalty)
        else:
            shown = format_value(self.rho, 4) if np.ndim(self.rho) == 0 else "a matrix"
            facts |= {"ρ": shown, "effective dimensions": "{:.4g}, {:.4g}".format(*dimensions)}
            facts["normalized statistic"] = format_value(self.normalized_statistic, 4)
            facts["z-score"] = format_value(self.zscore, 4)
        return facts | {"status": f"{self.status.name}: {self.status.message}"}

    def report(self) -> Report:
        notes, tables = list(self.notes), []
        if len(parts := self.components) > 1:
            columns = {"z": [p.zscore for p in parts], "p-value": [p.pvalue for p in parts]}
            tables.append(Table([f"ρ = {p.rho:.4g}" for p in parts], columns, 4))
        if isinstance(self.rho, float) and math.isinf(self.rho):
            notes.append("With ρ infinite the statistic is 0; the p-value uses the plain distance.")
        if not self.status.is_certified:
            notes.append("The statistic is withheld. The p-value does not depend on it.")
        return Report(self.title, self.facts(), tables, notes)
