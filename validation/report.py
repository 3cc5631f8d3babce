"""What a study records: checks with a tolerance from their Monte Carlo error, and tables.

A check is also a cell of a table, and the only way in which a figure of ours gets into one.
``control=True`` makes it a negative control, which has to fail.
"""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from elinfer.simulation import Study
from validation.checks import FALSE_ALARM, STANDARD_ERRORS, Check, Range, accepted_rates
from validation.known_failures import KNOWN_FAILURES, KnownFailure
from validation.output import Marked, Output, Rows, as_frame

# Figures are recorded as the tables print them.
_ROUNDING = 0.0005
_FORMATTED_FIGURE = re.compile(r"[-−]?\d+(\.\d+|(\.\d+)?e[-+]?\d+|(\.\d+)?%)( [(±].*)?")


class StudyError(Exception):
    """A study breaks a rule of the harness."""


@dataclass
class Report(Output):
    """What ``run(report)`` records: tables, figures and checks."""

    checks: list[Check] = field(default_factory=list)
    known_failures: Sequence[KnownFailure] = KNOWN_FAILURES
    most_samples: int | None = None

    def replications(self, count: int) -> int:
        """Return the number of replications to run, where the full study has `count`."""
        return min(count, self.most_samples or count)

    def check_rate(
        self,
        label: str,
        rate: float,
        replications: int,
        low: float = 0.0,
        high: float = 1.0,
        *,
        control: bool = False,
    ) -> Check:
        """Check that a true rate lies in [low, high]."""
        basis = f"binomial, {replications:,} replications"
        return self._judge(
            label,
            rate,
            (low, high),
            lambda ends: accepted_rates(ends, replications),
            basis,
            control,
        )

    def check_study(
        self,
        label: str,
        study: Study,
        low: float = 0.0,
        high: float = 1.0,
        *,
        procedures: Sequence[str] | None = None,
        controls: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Check the rates of a study's `procedures`, by default all but the `controls`.

        Return the table of all its estimates, with a row for each scenario.
        """
        checked = [*(study.procedures if procedures is None else procedures), *controls]
        if unknown := set(checked) - set(study.procedures):
            raise StudyError(f"the study has no procedure {unknown}: {study.failure_notes()}")
        cells: dict[Any, dict[str, Any]] = {scenario: {} for scenario in study.scenarios}
        for row in study.table.itertuples():
            cell, is_control = row.estimate, row.procedure in controls
            if row.procedure in checked:
                name = ", ".join(filter(None, (label, str(row.scenario), row.procedure)))
                cell = self.check_rate(name, cell, row.completed, low, high, control=is_control)
                self.check_completed(name, row.failed, study.replications)
            cells[row.scenario][row.procedure] = cell
        return pd.DataFrame(list(cells.values()), pd.Index(list(cells), name="scenario"))

    def check_completed(self, label: str, failed: float, replications: int) -> None:
        """Check that no replication failed."""
        label = f"{label}: failed replications"
        if failed or label in self._recorded():
            self.check_rate(label, failed / replications, replications, high=0)

    def check_law(
        self,
        label: str,
        sample: np.ndarray,
        cdf: Callable[[np.ndarray], Any],
        distance: float = 0.0,
        *,
        control: bool = False,
    ) -> Check:
        """Check that a sample's law is within a Kolmogorov `distance` of a continuous `cdf`."""
        slack = stats.kstwo.isf(FALSE_ALARM, len(sample))
        basis = f"Kolmogorov's law, {len(sample):,} replications"
        value = stats.ks_1samp(sample, cdf, method="asymp").statistic
        return self._judge(label, value, (0.0, distance), _widening(slack), basis, control)

    def check(
        self,
        label: str,
        value: float,
        low: float = -math.inf,
        high: float = math.inf,
        *,
        mc_error: float = 0.0,
        control: bool = False,
    ) -> Check:
        """Check that a quantity lies in [low, high], given the standard error of its estimate."""
        widen = _widening(STANDARD_ERRORS * mc_error)
        basis = f"{STANDARD_ERRORS:.1f} × standard error {mc_error:.2g}" if mc_error else "exact"
        return self._judge(label, value, (low, high), widen, basis, control)

    def table(
        self,
        label: str,
        rows: Rows,
        note: str = "",
        digits: int = 3,
        *,
        compared: Collection[str] = (),
    ) -> None:
        """Write a table, with a mark on each figure that misses its claim.

        Only the `compared` columns, which hold peers' figures, widths and settings, may have
        figures that are not checks.
        """
        frame, footnotes = as_frame(rows), set()
        for column in frame.columns:
            if column not in compared and any(map(_is_bare_figure, frame[column])):
                raise StudyError(f"the column {column!r} of the table {label!r} is not checked")

        def marked(cell: Any) -> Any:
            if not isinstance(cell, Check):
                return cell
            footnotes.add(cell.footnote)
            return Marked(cell.value if cell.shown is None else cell.shown, cell.footnote[0])

        frame = frame.map(marked)
        legend = [" ".join(footnote) for footnote in sorted(footnotes) if footnote[1]]
        if self.most_samples:
            note = f"{note} Run with `--samples {self.most_samples}`.".strip()
        super().table(label, frame, "\n\n".join(filter(None, [note, *legend])), digits)

    def finish(self) -> list[str]:
        """Return what went wrong."""
        if not self.checks:
            return ["the study checked nothing"]
        return [str(check) for check in self.checks if not check] + self._stale_records()

    def _recorded(self) -> dict[str, tuple[float, str]]:
        return {
            label: (figure, failure.reason)
            for failure in self.known_failures
            for label, figure in failure.figures.get(self.name, {}).items()
        }

    def _stale_records(self) -> list[str]:
        labels = {check.label for check in self.checks}
        return [
            f"no check has the known failure {e!r}" for e in self._recorded() if e not in labels
        ]

    def _judge(
        self,
        label: str,
        value: float,
        claim: Range,
        widen: Callable[[Range], Range],
        basis: str,
        control: bool,
    ) -> Check:
        expected, reason = claim, ""
        if record := self._recorded().get(label):
            figure, reason = record
            expected = (figure - _ROUNDING * (figure != 0), figure + _ROUNDING)
            basis += f"; recorded {figure:g}"
        check = Check(label, float(value), claim, widen(expected), basis, control, reason)
        self.checks.append(check)
        self._announce(check)
        return check

    def _announce(self, check: Check) -> None:
        print(f"  {check}", flush=True)


def _widening(slack: float) -> Callable[[Range], Range]:
    return lambda ends: (ends[0] - slack, ends[1] + slack)


def _is_bare_figure(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_FORMATTED_FIGURE.fullmatch(cell))
    return isinstance(cell, float | np.floating) and not math.isnan(cell)
