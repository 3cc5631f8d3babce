"""The two forms that CI runs: quick checks that can fail, and a smoke run that judges nothing."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from validation.checks import Check, power
from validation.report import Report, StudyError

#: The least chance with which a quick check catches a doubled size.
LEAST_POWER = 0.8
#: The band of the full studies would need 2,000 replications for that. These give 0.85.
NEAR_NOMINAL, REPLICATIONS = (0.04, 0.06), 750


class QuickReport(Report):
    """What ``quick(report)`` records: exact checks, and rates that would show a doubled size."""

    def check_size(
        self, label: str, pvalues: Callable[[np.random.Generator], Mapping[str, float]]
    ) -> None:
        """Check that tests reject 4 to 6% of true hypotheses. `pvalues` draws and tests one sample.

        Choose a design in which the full study finds a size close to 5%.
        """
        rng = np.random.default_rng(0)
        for name, found in pd.DataFrame(pvalues(rng) for _ in range(REPLICATIONS)).items():
            rate = math.nan if found.isna().any() else np.mean(found <= 0.05)
            self.check_rate(f"size, {label}, {name}", rate, REPLICATIONS, *NEAR_NOMINAL)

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
        if not (chance := power((low, high), replications)) >= LEAST_POWER:
            raise StudyError(
                f"{label!r} would catch a doubled size with chance {chance:.2f}, and a quick check "
                f"needs {LEAST_POWER}: add replications or narrow the claim"
            )
        return super().check_rate(label, rate, replications, low, high, control=control)

    def check(self, label: str, *arguments: float, **options: Any) -> Check:
        if options.get("mc_error"):
            raise _unknown_power(label)
        return super().check(label, *arguments, **options)

    def check_law(self, label: str, *arguments: Any, **options: Any) -> Check:
        raise _unknown_power(label)

    def _stale_records(self) -> list[str]:
        return []


class SmokeReport(Report):
    """What ``run(report)`` records in two replications, which show only that its code runs."""

    def replications(self, count: int) -> int:
        return 2

    def check_completed(self, label: str, failed: float, replications: int) -> None:
        super().check_completed(label, math.nan if failed else 0, replications)

    def finish(self) -> list[str]:
        missing = [check.label for check in self.checks if math.isnan(check.value)]
        return [f"no figure for {label}" for label in missing] + self._stale_records()

    def _announce(self, check: Check) -> None:
        pass

    def _publish(self, label: str, text: str) -> None:
        pass


def _unknown_power(label: str) -> StudyError:
    return StudyError(f"the power of {label!r} is unknown: a quick check is exact, or of a rate")
