"""A survey's estimates, with the size of each one's domain."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from elinfer.arrays import Array
from elinfer.display import Report
from elinfer.inference.fit import Fit
from elinfer.models.survey.ratios import Sizes


class SurveyFit(Fit):
    """A fit of a survey design. Its tables show how much of the sample each estimate rests on.

    Examples
    --------
    >>> import elinfer
    >>> data = {"y": [1, 2, 6, 3, 5], "g": list("aaabb"), "w": [1, 1, 2, 2, 2]}
    >>> elinfer.survey_design(data, "w").mean("y", by="g").rows.tolist()
    [3, 2]
    """

    _fields = (*Fit._fields, "rows", "effective_size", "design_effect")

    #: Called only for a table, because it takes passes over the rows.
    _sizes: Callable[[], Sizes]
    _has_domains: bool = False

    @cached_property
    def _columns(self) -> dict[str, Array]:
        rows, simple_variance = self._sizes()
        effects = self._errors**2 / simple_variance
        effects[effects == 0] = float("nan")
        return {"rows": rows, "effective_size": rows / effects, "design_effect": effects}

    @property
    def rows(self) -> Any:
        """The number of rows behind each estimate."""
        return self._description.labels.by_column(self._columns["rows"].copy())

    @property
    def design_effect(self) -> Any:
        """Each variance over that of a simple random sample, with replacement, of as many rows."""
        return self._description.labels.by_column(self._columns["design_effect"].copy())

    @property
    def effective_size(self) -> Any:
        """The rows over the design effect."""
        return self._description.labels.by_column(self._columns["effective_size"].copy())

    def tidy(self, alpha: float = 0.05, params: Any = None) -> Any:
        """Return the table of `Fit.tidy`, with `rows`, `effective_size` and `design_effect`."""
        chosen = self._chosen(params)
        return (
            super().tidy(alpha, params).assign(**{k: v[chosen] for k, v in self._columns.items()})
        )

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the table of `Fit.summary`, with the domains' sizes if there are domains."""
        report = super().summary(alpha)
        if not self._has_domains and len(set(self._columns["rows"])) == 1:
            return report
        rows, sizes, effects = self._columns.values()
        more = {"rows": rows, "eff. size": sizes.round(1), "deff": effects.round(2)}
        table = report.tables[0]
        return replace(report, tables=[replace(table, columns={**table.columns, **more})])
