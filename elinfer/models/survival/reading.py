"""Times, events and entries, checked: as columns of their own, or beside a formula."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, is_chunked, to_dense
from elinfer.data.columns import as_column, as_frame, categories, check_aligned, is_category
from elinfer.data.encoding import Encoder
from elinfer.data.factors import as_events
from elinfer.data.formulas import columns_of, factors_of, parse_model, parse_side, split_effects
from elinfer.data.precision import snapped, tie_tolerance, tied
from elinfer.data.sample import Labels, Sample, as_matrix, as_vector, lost_groups
from elinfer.data.times import with_days
from elinfer.errors import InputError, listed
from elinfer.models.calls import Call, complete_rows
from elinfer.models.model_matrix import Encoding, ModelMatrix
from elinfer.models.model_matrix.rounding import rounding_of_terms
from elinfer.models.model_matrix.weighting import weighted, without_zero_weights
from elinfer.models.survival.risk_sets import RiskSets

MOST_GROUPS = 100
#: Under competing risks, this column of the matrix marks the events of the cause in question.
CAUSE = 4
_FOR_R = {
    "Surv": "the time alone before the ~, and pass event='died', and any start as entry='start'",
    "strata": "strata='site' among the arguments of cox",
    "cluster": "clusters='family' among the arguments",
}


class FollowUp(NamedTuple):
    """The rows in use. The sample's matrix starts with time, event, entry and stratum."""

    sample: Sample
    call: Call
    time: Array
    event: Array
    #: Minus infinity for a row that was followed from the start.
    entry: Array
    strata: Array
    mass: Array
    #: In a regression with strata: their columns, and the number of each tuple of labels.
    layers: tuple[list[Any], dict[Any, int]] | None = None
    #: The gap up to which times were taken as tied.
    tolerance: float = 0.0

    @classmethod
    def of(cls, sample: Sample, call: Call, has_entry: bool) -> "FollowUp":
        sample = call.thinned(sample)
        time, event, entry, strata = np.array(sample.matrix[:, :4].T)
        mass = np.ones(len(time)) if sample.mass is None else sample.mass
        entry = entry if has_entry else np.full(len(time), -np.inf)
        return cls(sample, call, time, event * (mass > 0), entry, strata.astype(int), mass)

    def on_clock(self, times: Any, name: str, length: int | None = None) -> Array:
        """Check times that are asked about. One that is tied with a row's time becomes that."""
        return snapped(as_vector(times, name, length), np.unique(self.time), self.tolerance)

    @property
    def counts(self) -> Array:
        """How many people each row stands for in the sample. A survey's weights are no counts."""
        return self.mass if self.call.design is None else np.ones(len(self.mass))

    @property
    def facts(self) -> dict[str, str]:
        return {"events": f"{self.counts @ self.event:,.0f}"}

    def risk_sets(self) -> RiskSets:
        return RiskSets(self.time, self.event, self.entry, self.strata)


def checked_call(options: Any, what: str) -> Call:
    call = Call.of(options)
    reason = "it is a function of the weights, and has no conditions to change"
    call.refuse(what, reason, "penalty", "augment", "margins")
    return call


def _check_events(event: Array, labels: Labels) -> None:
    if (is_odd := (event != 0) & (event != 1)).any():
        found, row = np.unique(event), int(is_odd.argmax())
        advice = "Say which value is the event, as in status == 2, or in quotes 'I(status == 2)'"
        if set(found) <= {1, 2}:
            advice = f"R's survival package codes censored as 1 and an event as 2. {advice}"
        raise InputError(
            "event must be 1 for an event and 0 for a censored time, but holds "
            f"{', '.join(f'{each:g}' for each in found[:8])} ({event[row]:g} in "
            f"{labels.row(row)}). {advice}"
        )


def _tie(matrix: Array, has_entry: bool) -> float:
    """Make a sample's times and entries equal where only rounding parts them, as R does."""
    columns = [0, 2] if has_entry else [0]
    tolerance = tie_tolerance(times := matrix[:, columns].ravel())
    matrix[:, columns] = tied(times, tolerance).reshape(len(matrix), -1)
    return tolerance


def _check_times(time: Array, entry: Array | None, labels: Labels) -> None:
    for role, values in {"time": time, "entry": entry}.items():
        if values is not None and (is_bad := values < 0).any():
            row = int(is_bad.argmax())
            raise InputError(
                f"{role} must not be negative, got {values[row]:g} in {labels.row(row)}"
            )
    if entry is not None and (is_bad := entry >= time).any():
        row = int(is_bad.argmax())
        raise InputError(
            f"entry must come before time, but {labels.row(row)} enters at {entry[row]:g} and "
            f"leaves at {time[row]:g}, and so is never at risk"
        )


def _numbers(values: Any, role: str) -> Array:
    if role == "event" and np.ndim(values) == 1 and is_category(column := as_column(values)):
        try:
            return as_events(column, role)
        except InputError:
            found = column.dropna().unique()
            raise InputError(
                f"event must be 0 and 1, or yes and no, but holds {listed(sorted(found, key=str))}"
                f". Say which value is the event, as in status == {found[0]!r}, or with a formula "
                f'"I(status == {found[0]!r})"'
            ) from None
    matrix = to_dense(as_matrix(values, role)[0])
    if matrix.shape[1] != 1:
        raise InputError(f"{role} must be one column, but has {matrix.shape[1]}")
    return np.asarray(matrix[:, 0], dtype=float)


def read_columns(
    time: Any, event: Any, groups: Any, entry: Any, call: Call, cause: Any = None
) -> tuple[FollowUp, list[Any] | None]:
    """Read the arguments of `survival`, and also return the groups' labels."""
    import pandas as pd

    times, index = _numbers(time, "time"), time.index if hasattr(time, "iloc") else None
    frame = pd.DataFrame({"time": times, "event": 0.0, "entry": 0.0, "groups": 0.0}, index)
    levels = None
    for role, values in {"cause": cause, "event": event, "entry": entry, "groups": groups}.items():
        if values is None and role != "event":
            continue
        check_aligned(values, role, len(times), index)
        if role == "groups":
            column = as_column(values)
            column = column if getattr(column.dtype, "ordered", False) else column.astype(object)
            codes, levels = column.factorize(sort=True)
            frame[role] = np.where(codes < 0, np.nan, codes)
        else:
            frame[role] = _numbers(values, role)
    sample = call.sample(frame, "data")
    matrix = np.array(sample.matrix)
    _check_events(matrix[:, 1], sample.labels)
    tolerance = _tie(matrix, entry is not None)
    _check_times(matrix[:, 0], None if entry is None else matrix[:, 2], sample.labels)
    used, matrix[:, 3] = np.unique(matrix[:, 3].astype(int), return_inverse=True)
    if len(used) > MOST_GROUPS:
        raise InputError(f"groups may have {MOST_GROUPS} different values, and has {len(used):,}")
    labels = Labels(index=None if index is None else sample.labels.index)
    names = None if levels is None else levels[used].tolist()
    notes = (*sample.notes, *(lost_groups(levels, names) if names else ()))
    sample = replace(sample, matrix=matrix, labels=labels, notes=notes)
    rows = FollowUp.of(sample, call, entry is not None)
    if not (sizes := np.bincount(rows.strata, rows.mass, len(used))).all():
        raise InputError(f"group {(names or [''])[sizes.argmin()]!r} has no rows with any weight")
    return rows._replace(tolerance=tolerance), names


class Response(NamedTuple):
    """A regression's response, as an increasing function of the time."""

    encoder: Encoder
    #: The columns that it is made from. If there are several, the response is itself the time.
    columns: Any
    #: The gap up to which the column's times were taken as tied.
    tolerance: float

    def at(self, time: float) -> float:
        """Return the response at a time. One that is tied with a row's time becomes that."""
        if self.columns.shape[1] > 1:
            return time
        time = snapped(np.array([time]), np.unique(self.columns.to_numpy(float)), self.tolerance)[0]
        return float(self.encoder.matrix(self.columns.iloc[:1] * 0 + time)[0, 0])

    def time_of(self, value: float) -> float:
        """Return the time of a row with this response."""
        if self.columns.shape[1] > 1:
            return value
        row = np.abs(self.encoder.matrix(self.columns)[:, 0] - value).argmin()
        return float(self.columns.iloc[row, 0])


def read_formula(
    formula: Any,
    data: Any,
    event: Any,
    entry: Any,
    strata: Any,
    call: Call,
    is_time: bool,
    weights: Any = None,
) -> tuple[FollowUp, ModelMatrix, Response]:
    """Read a regression. Unless `is_time`, the response may be any increasing function of it."""
    if not isinstance(formula, str):
        raise TypeError("give a formula such as 'time ~ age + sex', and a table")
    if found := re.search(r"(?<![\w.`])(Surv|strata|cluster)\(", formula):
        raise InputError(f"a formula has no {found[1]}(); write {_FOR_R[found[1]]}")
    if split_effects(formula)[1]:
        raise InputError(
            "nothing is absorbed after a bar here; in cox, name such factors as strata"
        )
    if is_chunked(data):
        raise InputError("risk sets need all rows in memory; pass data.compute()")
    frame = as_frame(data, "data").copy(deep=False)
    call, known = call.with_columns_of(frame), list(frame.columns)
    is_named = isinstance(strata, list | tuple) and len(strata) != len(frame)
    layers = [] if strata is None else list(strata) if is_named else [strata]
    roles = [("event", event)] + [("entry", entry)] * (entry is not None)
    roles += [("weights", weights)] * (weights is not None)
    given = []
    for role, values in roles + [("strata", each) for each in layers]:
        if not isinstance(values, str):
            check_aligned(values, role, len(frame), frame.index)
            frame[f"{role}="], values = as_column(values).array, f"{role}="
        given.append(values)
    terms = {
        name: parse_side(f"0 + {name}", known)
        for name in given[: len(roles)]
        if name not in frame.columns and "(" in name
    }
    extras = [name for name in given if name not in terms] + columns_of(sum(terms.values(), ()))
    # A dot in the formula stands for the columns that play no other part.
    response, regressors = parse_model(formula, [name for name in known if name not in extras])
    if is_time:  # The baseline hazard is an intercept, so a category always gives up one level.
        regressors = ((), *(term for term in regressors if term))
    complete, sample = complete_rows(frame, columns_of(response + regressors) + extras, call)
    counts, sides = call.counts(sample), (response, regressors)
    left, right = (Encoder(side, complete, len(complete), counts=counts) for side in sides)
    if len(left.names) != 1:
        raise InputError(f"the response must be one numeric column, not {listed(left.names)}")
    x, own = right.matrix(complete), np.zeros((len(complete), 4))
    behind, clock, gap = with_days(complete[left.columns]), left, 0.0
    if not is_time and behind.shape[1] > 1 and len(factors := factors_of(response)) == 1:
        time, function = factors[0].split()  # The time in log(exit - entry) is the difference.
        behind = behind[[]].assign(**{time.name: time.values(complete, {}, counts)})
        clock = Encoder(((function,),), behind, len(behind), counts=counts)
    if not is_time and behind.dtypes.iloc[0].kind == "f" and behind.shape[1] == 1:
        times = behind.to_numpy(float)[:, 0]  # A logarithm would hide how they were rounded.
        gap = tie_tolerance(times)
        behind = behind.assign(**{clock.columns[0]: tied(times, gap)})
    own[:, 0] = clock.matrix(behind)[:, 0]
    read = {}
    for name, (role, _) in zip(given, roles, strict=False):
        values = (
            Encoder(terms[name], complete, len(own)).matrix(complete) if name in terms else None
        )
        read[role] = _numbers(complete[name] if values is None else values, role)
    own[:, 1], own[:, 2] = read["event"], read.get("entry", 0.0)
    if layers:
        own[:, 3] = categories(complete, tuple(given[len(roles) :]))[0]
    _check_events(own[:, 1], sample.labels)
    tolerance = _tie(own, entry is not None)
    if is_time:
        _check_times(own[:, 0], None if entry is None else own[:, 2], sample.labels)
    sample, last = replace(sample, matrix=np.hstack([own, x])), ["weights"] * (weights is not None)
    if last:
        sample = replace(sample, matrix=np.column_stack([sample.matrix, read["weights"]]))
        sample = weighted(sample, left.names[0], last, [])
        sample = sample if call.blocks or call.design else without_zero_weights(sample)
    rows = FollowUp.of(sample, call, entry is not None)
    if not rows.event.any():
        raise InputError("there are no events: every row is censored, so nothing can be estimated")
    if layers:
        codes, firsts = np.unique(own[:, 3].astype(int), return_index=True)
        labels = complete[given[len(roles) :]].iloc[firsts].itertuples(index=False, name=None)
        numbers = dict(zip(labels, codes.tolist(), strict=True))
        rows = rows._replace(layers=(given[len(roles) :], numbers))
    if len(right.names) <= is_time:
        raise InputError("the model has no regressors; for a curve alone, use elinfer.survival")
    names, columns = (
        [*left.names, "event", "entry", "strata", *right.names, *last],
        slice(4, 4 + x.shape[1]),
    )
    rounding = partial(rounding_of_terms, [right], complete[right.columns], columns.start)
    encoding = Encoding(right.names, True, False, right, rounding=rounding)
    matrix = ModelMatrix(rows.sample, call, names, columns, columns, encoding, bool(last))
    return rows._replace(tolerance=tolerance), matrix, Response(clock, behind, gap)
