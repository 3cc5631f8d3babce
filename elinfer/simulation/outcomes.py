"""Reduce whatever a procedure returns to a few numbers, which are cheap to send and keep."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elinfer.errors import InputError

REJECTION, COVERAGE, FREQUENCY, MEAN = "rejection", "coverage", "frequency", "mean"


@dataclass(frozen=True)
class Value:
    """Marks a number that a study should average and keep, and not read as a p-value.

    Examples
    --------
    >>> from elinfer.simulation import Value, normal, simulate
    >>> study = simulate(normal(50), lambda x: Value(x.var(ddof=1)), 400, n_jobs=1)
    >>> round(study.estimate(), 1)
    1.0
    """

    value: float


class Outcome(NamedTuple):
    """What one replication gave. `value` is 0 or 1 for a coverage or a frequency."""

    measure: str = ""
    pvalue: float = math.nan
    statistic: float = math.nan
    value: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    error: str = ""


class SetupError(InputError):
    """The study is set up wrongly, so that more replications would be of no use."""


def read_outcomes(result: Any, truth: Any) -> dict[str, Outcome]:
    """Return the outcomes in a result, by the name of their part: "" if there is only one."""
    if isinstance(result, Mapping):
        if not result:
            raise SetupError("it returned an empty mapping")
        return {
            f"{key} {part}".rstrip(): outcome
            for key, item in result.items()
            for part, outcome in read_outcomes(item, truth).items()
        }
    if result is None:
        return {"": Outcome(error="it returned None")}
    if isinstance(result, Value):
        if math.isnan(value := float(result.value)):
            return {"": Outcome(error="the value is NaN")}
        return {"": Outcome(MEAN, value=value)}
    if hasattr(result, "pvalue"):
        return {"": _test(result.pvalue, getattr(result, "statistic", math.nan))}
    if hasattr(result, "contains"):
        covered = result.contains(_required(truth, "a region"))
        return {"": Outcome(COVERAGE, value=float(bool(covered)))}
    if hasattr(result, "test") and hasattr(result, "conf_int"):
        return read_outcomes(result.test(_required(truth, "a fit")), truth)
    if hasattr(result, "low") and hasattr(result, "high"):
        return _intervals(np.column_stack([result.low, result.high]), None, truth)
    return _read_numbers(result, truth)


def _read_numbers(result: Any, truth: Any) -> dict[str, Outcome]:
    numbers = np.asarray(result)
    if numbers.dtype.kind in "fiu" and _is_two_vectors(result):
        raise SetupError(
            "it returned two arrays, which may be the ends of intervals or two intervals; "
            "return np.column_stack([lower, upper]), or np.array([first, second])"
        )
    if numbers.size == 1 and numbers.dtype.kind == "b":
        return {"": Outcome(FREQUENCY, value=float(numbers.item()))}
    if numbers.dtype.kind in "fiu":
        if numbers.size == 1:
            return {"": _test(numbers, math.nan)}
        if numbers.ndim in (1, 2) and numbers.shape[-1] == 2:
            names = list(result.index) if hasattr(result, "iloc") and numbers.ndim == 2 else None
            return _intervals(numbers.reshape(-1, 2), names, truth)
    shape = f" of shape {numbers.shape}" if numbers.ndim else ""
    raise SetupError(
        f"it returned a {type(result).__name__}{shape}; return a test, a p-value, a bool, "
        "an interval, a region, a Value, or a dict of these"
    )


def _is_two_vectors(result: Any) -> bool:
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    return is_pair and all(getattr(each, "ndim", 0) == 1 and len(each) > 1 for each in result)


def _test(pvalue: Any, statistic: Any) -> Outcome:
    if np.size(pvalue) != 1:
        raise SetupError(f"its test has {np.size(pvalue)} p-values; return one, or a dict of them")
    pvalue = np.asarray(pvalue, dtype=float).item()
    if math.isnan(pvalue):
        return Outcome(error="the p-value is NaN")
    if not 0 <= pvalue <= 1:
        raise SetupError(
            f"it returned {pvalue:.6g}, which is no p-value; "
            "wrap other numbers in elinfer.simulation.Value"
        )
    statistic = np.asarray(statistic, dtype=float)
    return Outcome(REJECTION, pvalue, statistic.item() if statistic.size == 1 else math.nan)


def _intervals(ends: np.ndarray, names: list[Any] | None, truth: Any) -> dict[str, Outcome]:
    truth = _required(truth, "an interval")
    if names is not None and hasattr(truth, "keys") and all(name in truth for name in names):
        truth = [truth[name] for name in names]
    elif isinstance(truth, Mapping):
        raise SetupError(f"truth names {list(truth)}, but the intervals are named {names}")
    values = np.asarray(truth, dtype=float).ravel()
    if values.size not in (1, len(ends)):
        raise SetupError(f"it returned {len(ends)} intervals, but truth has {values.size} values")
    parts = [""] if len(ends) == 1 else [str(name) for name in names or range(len(ends))]
    return {
        part: _interval(float(lower), float(upper), value)
        for part, (lower, upper), value in zip(
            parts, ends, np.broadcast_to(values, len(ends)), strict=True
        )
    }


def _interval(lower: float, upper: float, truth: float) -> Outcome:
    if math.isnan(lower) or math.isnan(upper):
        return Outcome(error="an end of the interval is NaN")
    if lower > upper:
        raise SetupError(
            f"it returned ({lower:.6g}, {upper:.6g}), which is no interval; "
            "of a pair (statistic, p-value), return the p-value"
        )
    return Outcome(COVERAGE, value=float(lower <= truth <= upper), lower=lower, upper=upper)


def _required(truth: Any, what: str) -> Any:
    if truth is None:
        raise SetupError(f"it returned {what}, so simulate needs truth=, the true parameter")
    return truth
