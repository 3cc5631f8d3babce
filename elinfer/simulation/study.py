"""The result of a Monte Carlo study."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from elinfer.data.sample import check_level
from elinfer.display import Report, Reported, Table
from elinfer.errors import InputError
from elinfer.simulation.charts import plot_estimates, plot_quantiles, with_failures
from elinfer.simulation.outcomes import MEAN, REJECTION
from elinfer.simulation.replication import Scenario

#: For each scenario and procedure, the outcomes of its replications.
Cells = dict[tuple[Hashable, str], pd.DataFrame]

_Z95 = 1.959963984540054
_SHOWN_FAILURES = 10


@dataclass(frozen=True, eq=False, repr=False)
class Study(Reported):
    """The outcomes of `simulate`, and the rates that they estimate.

    Methods take the name of a `procedure` and of a `scenario`. Either can be left out when the
    study has only one.

    Attributes
    ----------
    alpha : float
        The level at which p-values reject.
    replications : int
        The number of data sets in each scenario.

    Examples
    --------
    >>> from elinfer.simulation import normal, simulate
    >>> study = simulate(normal(4), {"all positive": lambda x: all(x > 0)}, 1600, n_jobs=1)
    >>> abs(study.estimate() - 1 / 16) < 3 * study.mc_error()
    True
    """

    _cells: Cells
    alpha: float
    replications: int
    _scenarios: dict[Hashable, Scenario]

    @property
    def scenarios(self) -> list[Hashable]:
        """The names of the scenarios. A single generator has the name ``""``."""
        return list(self._scenarios)

    @property
    def procedures(self) -> list[str]:
        """The names of the procedures, with one for each outcome of those that return several."""
        return list(dict.fromkeys(procedure for _, procedure in self._cells))

    @property
    def table(self) -> pd.DataFrame:
        """One row for each scenario and procedure.

        ``estimate`` is the rate or mean that ``measure`` names, among the ``completed``
        replications; ``failed`` counts the others. ``mc_error`` is its standard error, and
        ``low`` and ``high`` bound it with 95% confidence (Wilson's interval, for a rate).
        ``median_width`` is that of the intervals.
        """
        return pd.DataFrame(
            {"scenario": scenario, "procedure": procedure, **row}
            for (scenario, procedure), row in self._rows.items()
        )

    @property
    def outcomes(self) -> pd.DataFrame:
        """Every replication's p-value, statistic, value, interval and error message."""
        labelled = [
            cell.reset_index().assign(scenario=[scenario] * len(cell), procedure=procedure)
            for (scenario, procedure), cell in self._cells.items()
        ]
        first = ["scenario", "procedure"]
        return pd.concat(labelled, ignore_index=True)[[*first, *labelled[0].columns[:-2]]]

    @property
    def failures(self) -> pd.DataFrame:
        """The failed replications, with their error messages. `data` replays them."""
        outcomes = self.outcomes
        columns = ["scenario", "procedure", "replication", "error"]
        return outcomes.loc[outcomes["error"] != "", columns].reset_index(drop=True)

    def estimate(self, procedure: str | None = None, scenario: Any = None) -> float:
        """Return a rejection rate, coverage, frequency or mean."""
        return self._rows[self._key(procedure, scenario)]["estimate"]

    def mc_error(self, procedure: str | None = None, scenario: Any = None) -> float:
        """Return the Monte Carlo standard error of `estimate`."""
        return self._rows[self._key(procedure, scenario)]["mc_error"]

    def pvalues(self, procedure: str | None = None, scenario: Any = None) -> np.ndarray:
        """Return the p-value of each replication; NaN where it failed."""
        return self._column("pvalue", procedure, scenario)

    def statistics(self, procedure: str | None = None, scenario: Any = None) -> np.ndarray:
        """Return the test statistic of each replication; NaN where it failed."""
        return self._column("statistic", procedure, scenario)

    def values(self, procedure: str | None = None, scenario: Any = None) -> np.ndarray:
        """Return each replication's `Value`, or 0 or 1 for a bool or a coverage; NaN if failed."""
        return self._column("value", procedure, scenario)

    def data(self, replication: int, scenario: Any = None) -> Any:
        """Draw the data of one replication again."""
        if not 0 <= replication < self.replications:
            raise InputError(f"replication must lie between 0 and {self.replications - 1}")
        return self._scenarios[_choose(scenario, self.scenarios, "scenario")].data(int(replication))

    def at(self, alpha: float) -> "Study":
        """Return the study with its tests judged at another level. Intervals keep their own."""
        return replace(self, alpha=check_level(alpha))

    def plot(self, ax: Any = None, *, reference: float | None = None) -> Any:
        """Plot the estimates with their 95% Monte Carlo intervals, and return the axes.

        Scenarios named by numbers give curves. A dashed line marks `reference`: by default
        `alpha` for rejection rates and ``1 - alpha`` for coverages.
        """
        return plot_estimates(self.table, self.alpha, reference, ax)

    def plot_qq(self, law: Any = None, scenario: Any = None, ax: Any = None) -> Any:
        """Draw Q–Q plots of one scenario, and return the axes.

        Without `law`, the p-values are set against the uniform law. With a frozen SciPy
        distribution, such as ``scipy.stats.chi2(2)``, the statistics or values are set against it.
        """
        chosen = _choose(scenario, self.scenarios, "scenario")
        samples = {}
        for (name, procedure), cell in self._cells.items():
            is_value = self._rows[name, procedure]["measure"] == MEAN
            column = "pvalue" if law is None else "value" if is_value else "statistic"
            if name == chosen and cell[column].notna().any():
                failed = self._rows[name, procedure]["failed"]
                samples[with_failures(procedure, failed)] = cell[column].dropna().to_numpy()
        if not samples:
            raise InputError(f"no procedure returned {'p-values' if law is None else 'statistics'}")
        return plot_quantiles(samples, law, ax)

    def failure_notes(self) -> list[str]:
        """Return a sentence for each scenario and procedure that had failed replications."""
        notes = []
        for (scenario, procedure), cell in self._cells.items():
            errors = cell["error"][cell["error"] != ""]
            if len(errors):
                where = "" if scenario == "" else f" of scenario {scenario}"
                notes.append(
                    f"{procedure} failed in {len(errors):,} of {len(cell):,} replications{where}, "
                    f"which its estimate leaves out; first in replication {errors.index[0]}: "
                    f"{errors.iloc[0]}"
                )
        if len(notes) > _SHOWN_FAILURES:
            more = len(notes) - _SHOWN_FAILURES
            notes[_SHOWN_FAILURES:] = [f"{more} more rows have failures: see study.failures"]
        return notes

    def summary(self) -> Report:
        """Return the table, with a note on any failures, for a terminal or a notebook."""
        table = self.table
        facts: dict[str, Any] = {"replications": f"{self.replications:,}"}
        if (table["measure"] == REJECTION).any():
            facts["level of tests"] = self.alpha
        first = "procedure" if self.scenarios == [""] else "scenario"
        columns = {name: table[name] for name in ("procedure", "measure") if name != first}
        for name in ("estimate", "mc_error", "median_width"):
            if name != "median_width" or table[name].notna().any():
                columns[name] = table[name].map(_rounded)
        shown = Table(list(table[first]), {**columns, "failed": table["failed"]})
        return Report("Simulation study", facts, [shown], self.failure_notes())

    def report(self) -> Report:
        """Return what printing shows."""
        return self.summary()

    def to_dict(self) -> dict[str, Any]:
        """Return the settings and the rows of `table`."""
        rows = self.table.to_dict("records")
        return {"alpha": self.alpha, "replications": self.replications, "table": rows}

    @cached_property
    def _rows(self) -> dict[tuple[Hashable, str], dict[str, Any]]:
        return {key: _summarize(cell, self.alpha) for key, cell in self._cells.items()}

    def _key(self, procedure: str | None, scenario: Any) -> tuple[Hashable, str]:
        scenario = _choose(scenario, self.scenarios, "scenario")
        present = [name for each, name in self._cells if each == scenario]
        name = None if procedure is None else str(procedure)
        return scenario, _choose(name, present, "procedure")

    def _column(self, column: str, procedure: str | None, scenario: Any) -> np.ndarray:
        return self._cells[self._key(procedure, scenario)][column].to_numpy(copy=True)


def _choose(name: Any, names: list[Any], kind: str) -> Any:
    if name is None and len(names) == 1:
        return names[0]
    if name not in names:
        raise InputError(f"{kind} must be one of {names}, not {name!r}")
    return name


def _summarize(cell: pd.DataFrame, alpha: float) -> dict[str, Any]:
    done = cell[cell["error"] == ""]
    measure = done["measure"].iloc[0] if len(done) else ""
    values = (done["pvalue"] <= alpha if measure == REJECTION else done["value"]).to_numpy(float)
    estimate, error, low, high = _mean(values) if measure in (MEAN, "") else _rate(values)
    widths = (done["upper"] - done["lower"]).dropna()
    return {
        "measure": measure,
        "estimate": estimate,
        "mc_error": error,
        "low": low,
        "high": high,
        "median_width": float(widths.median()) if len(widths) else math.nan,
        "completed": len(done),
        "failed": len(cell) - len(done),
    }


def _mean(values: np.ndarray) -> tuple[float, float, float, float]:
    with np.errstate(invalid="ignore"):  # Infinite values have no spread.
        mean = float(values.mean()) if len(values) else math.nan
        error = float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return mean, error, mean - _Z95 * error, mean + _Z95 * error


def _rate(hits: np.ndarray) -> tuple[float, float, float, float]:
    """Return a proportion, its standard error, and the ends of Wilson's interval."""
    rate, shrink = float(hits.mean()), _Z95**2 / len(hits)
    error = math.sqrt(rate * (1 - rate) / len(hits))
    centre = (rate + shrink / 2) / (1 + shrink)
    half = math.hypot(_Z95 * error, shrink / 2) / (1 + shrink)
    return rate, error, min(max(centre - half, 0.0), rate), max(min(centre + half, 1.0), rate)


def _rounded(number: float) -> str:
    if math.isnan(number):
        return ""
    return f"{number:.4f}" if number == 0 or 1e-3 <= abs(number) < 1e5 else f"{number:.2e}"
