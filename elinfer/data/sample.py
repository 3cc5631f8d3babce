"""Users' data, checked and turned into a matrix with labels."""

import math
from dataclasses import dataclass
from numbers import Number, Real
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, Matrix, is_chunked, is_on_device, is_sparse, to_host
from elinfer.data.columns import (
    as_column,
    as_frame,
    check_aligned,
    column_of,
    is_table,
    snapshot,
    unmasked,
)
from elinfer.data.loans import Loan
from elinfer.data.times import as_days, as_doubles, holds_times, with_days
from elinfer.errors import InputError, listed
from elinfer.resources import require_memory

_CHECKED_CELLS = 2**20
#: Up to so many cells, reading makes a copy in doubles. Larger tall matrices keep their type.
_CONVERTED_CELLS = 2**16
#: A matrix is worth borrowing from so many cells, and so many rows for each column.
_BORROWED_CELLS, _BORROWED_ROWS = 2**19, 1000
_PARTLY_DROPPED = (
    "Some clusters lost only part of their rows. The estimate assumes that being missing has "
    "nothing to do with the outcome, not even with its earlier values. If the rows are a subject's "
    "visits, elinfer.repeated_measures lets dropout depend on the earlier visits."
)
DROP_HINT = "missing='drop' drops such rows"


class Labels(NamedTuple):
    """The names that came in with the data, to be put back on results."""

    columns: tuple[Any, ...] | None = None
    index: Any = None

    @property
    def is_empty(self) -> bool:
        return self.columns is None and self.index is None

    def by_column(self, values: Array) -> Any:
        return values if self.columns is None else _series(values, list(self.columns))

    def by_row(self, values: Array) -> Any:
        return values if self.index is None else _series(values, self.index)

    def column(self, position: int) -> str:
        return f"column {position if self.columns is None else repr(self.columns[position])}"

    def row(self, position: int) -> str:
        return f"row {position if self.index is None else self.index[position]}"


NO_LABELS = Labels()


def _series(values: Array, index: Any) -> Any:
    import pandas as pd

    return pd.Series(values, index=index)


@dataclass
class Sample:
    """Finite rows, with what is known about them."""

    #: Dense, CSR, or a source of chunks.
    matrix: Matrix
    #: Frequencies times base weights; None when all are 1.
    mass: Array | None = None
    labels: Labels = NO_LABELS
    #: Each row's cluster, numbered from 0. Chunks have theirs in their `Masses`.
    clusters: Array | None = None
    n_dropped: int = 0
    #: Which of the caller's rows remain, if some were dropped or lie outside a survey's sample.
    kept: Array | None = None
    name: str = "x"
    missing: str = "raise"
    notes: tuple[str, ...] = ()
    #: The caller's label for each cluster, in the order of the clusters' numbers.
    cluster_labels: Array | None = None
    #: If the matrix is the caller's own memory: what notices a later change to it.
    loan: Loan | None = None
    #: The array on a device that the matrix is a copy of.
    home: Any = None

    @property
    def has_chunked_clusters(self) -> bool:
        return self.clusters is None and self.cluster_labels is not None

    @property
    def unit_labels(self) -> Array | None:
        """The labels of the clusters that have any mass."""
        if self.clusters is None or self.cluster_labels is None:
            return None
        return self.cluster_labels[np.flatnonzero(np.bincount(self.clusters, self.mass))]


def as_sample(
    data: Any,
    name: str = "x",
    *,
    freq_weights: Any = None,
    base_weights: Any = None,
    clusters: Any = None,
    missing: str = "raise",
    design: Any = None,
    may_borrow: bool = False,
) -> Sample:
    """Check data whose rows are observations. Weights and clusters may name a column of it.

    `design` holds a survey's weights. Rows without one are no part of the sample, and may be empty.
    The matrix is a copy. A memory-mapped one is borrowed instead, and so is a tall one if the
    caller `may_borrow`, which means that it will read the rows only through `source_of`.
    """
    check_missing(missing)
    extras = {"freq_weights": freq_weights, "base_weights": base_weights, "clusters": clusters}
    extras = {
        role: to_host(values) if is_on_device(values) else values
        for role, values in extras.items()
        if values is not None
    }
    if extras:
        data, extras = _take_named_columns(data, extras)
    matrix, labels = as_matrix(data, name)
    is_sampled = None
    if design is not None:
        _check_rows_of_design(design, matrix.shape[0], name, labels)
        extras["base_weights"], is_sampled = design, np.asarray(design) > 0
    absent = absent_rows(matrix, labels, name, missing, is_sampled)
    sample = Sample(matrix, None, labels, name=name, missing=missing)
    if extras or absent is not None:
        _attach(sample, extras, absent, is_sampled)
    check_size(sample.matrix.shape[0] if freq_weights is None else sample.mass.sum(), sample)  # type: ignore[union-attr]
    if is_on_device(data):
        sample.home = data
    elif sample.matrix is matrix and not is_sparse(matrix) and matrix.size > _CONVERTED_CELLS:
        n, d = matrix.shape
        is_tall = n * d > _BORROWED_CELLS and n > _BORROWED_ROWS * d
        if isinstance(data, np.memmap) or (may_borrow and is_tall):
            sample.loan = Loan(matrix, name)
        else:
            sample.matrix = snapshot(matrix)
    return sample


def check_missing(missing: str) -> None:
    if missing not in ("raise", "drop"):
        raise InputError(f"missing must be 'raise' or 'drop', got {missing!r}")


def check_size(n: float, sample: Sample) -> None:
    if n < 2:
        dropped = f" after {sample.n_dropped} were dropped" if sample.n_dropped else ""
        count = f"{n:g} row{'' if n == 1 else 's'}"
        if sample.mass is not None:
            count += ", counted with their weights"
        raise InputError(f"{sample.name} has {count}{dropped}; at least 2 are needed")


def _attach(
    sample: Sample, extras: dict[str, Any], absent: Array | None, is_sampled: Array | None
) -> None:
    """Add weights and clusters to a sample, and drop the incomplete rows."""
    n, labels = sample.matrix.shape[0], sample.labels
    absent = np.zeros(n, dtype=bool) if absent is None else absent
    columns = {}
    for role, values in extras.items():
        check_aligned(values, role, n, labels.index)
        read = as_groups if role == "clusters" else _as_weights
        columns[role], is_absent = read(values, role, labels)
        if sample.missing == "raise" and is_absent.any():
            raise InputError(missing_message(role, labels.row(int(is_absent.argmax()))))
        absent |= is_absent
    sample.n_dropped = int(absent.sum())
    kept = ~absent if is_sampled is None else is_sampled & ~absent
    if "clusters" in columns and sample.n_dropped:
        codes = columns["clusters"]
        sample.notes = (_PARTLY_DROPPED,) * bool(np.isin(codes[absent], codes[kept]).any())
    if not kept.all():
        sample.matrix, sample.kept = sample.matrix[kept], kept
        columns = {role: values[kept] for role, values in columns.items()}
        if labels.index is not None:
            sample.labels = labels._replace(index=labels.index[kept])
    if "clusters" in columns:
        codes = columns["clusters"]
        rows = np.full(codes.max(initial=-1) + 1, -1)
        rows[codes] = np.flatnonzero(kept)
        sample.clusters = codes if kept.all() else (np.cumsum(rows >= 0) - 1)[codes]
        sample.cluster_labels = as_column(extras["clusters"]).iloc[rows[rows >= 0]].to_numpy(object)
    sample.mass = frequencies = columns.get("freq_weights")
    if (base := columns.get("base_weights")) is not None:
        frequencies = np.ones(len(base)) if frequencies is None else frequencies
        if not frequencies @ base > 0:
            raise InputError("base_weights are all zero")
        sample.mass = frequencies * base * (frequencies.sum() / (frequencies @ base))


def _check_rows_of_design(design: Any, n: int, name: str, labels: Labels) -> None:
    if len(design) != n:
        raise InputError(
            f"{name} has {n:,} rows, but the design has {len(design):,}. Pass all of its rows; to "
            "leave some out, make their values missing and pass missing='drop'"
        )
    check_aligned(design, "the design", n, labels.index)


def _take_named_columns(data: Any, extras: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    named = {role: value for role, value in extras.items() if isinstance(value, str)}
    if not named:
        return data, extras
    frame = as_frame(data, "the data")
    extras = extras | {role: column_of(frame, label, role) for role, label in named.items()}
    return frame.drop(columns=list(named.values())), extras


def _as_weights(values: Any, role: str, labels: Labels) -> tuple[Array, Array]:
    weights = np.array(as_matrix(values, role)[0][:, 0], dtype=float)
    if (is_bad := (weights < 0) | np.isinf(weights)).any():
        row = int(is_bad.argmax())
        raise InputError(
            f"{role} must be finite and not negative, got {weights[row]:g} in {labels.row(row)}"
        )
    if role == "freq_weights" and (is_fractional := weights % 1 > 0).any():
        row = int(is_fractional.argmax())
        raise InputError(fractional_message(weights[row], labels.row(row)))
    return weights, np.isnan(weights)


def as_groups(values: Any, role: str, labels: Labels = NO_LABELS) -> tuple[Array, Array]:
    """Return a code for each row's group, and whether the group is missing."""
    codes = as_column(values).factorize()[0]
    return codes, codes < 0


def as_matrix(data: Any, name: str) -> tuple[Matrix, Labels]:
    """Return a numeric matrix that may hold NaN, and its labels."""
    labels = NO_LABELS
    if is_chunked(data):
        raise InputError(f"{name} must be in memory here; pass {name}.compute()")
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "fiub":
        matrix = np.ma.filled(data.astype(float), np.nan)
    elif isinstance(data, np.ma.MaskedArray) and not is_table(data):
        matrix = unmasked(data)
    elif isinstance(data, np.ndarray) and not is_table(data):
        matrix = np.asarray(data)
    elif is_on_device(data):
        require_memory(math.prod(data.shape), 1, f"a copy of {name} from its device", copies=2)
        matrix = to_host(data)
    elif is_sparse(data):
        matrix = _from_sparse(data, name)
    elif hasattr(data, "to_frame") or is_table(data):
        matrix, labels = _from_table(data, name)
    else:
        matrix = _from_sequence(data, name)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a vector or a matrix, got {matrix.ndim} dimensions")
    if 0 in matrix.shape:
        raise InputError(f"{name} is empty: it has no {'columns' if matrix.shape[0] else 'rows'}")
    if is_sparse(matrix):
        return matrix, labels
    if matrix.dtype.kind in "mM":
        matrix = as_days(matrix)
    elif matrix.dtype.kind not in "fiub":
        matrix = _from_objects(matrix, name, labels)
    is_small, is_tall = matrix.size <= _CONVERTED_CELLS, matrix.shape[0] > 16 * matrix.shape[1]
    if is_small or (matrix.dtype != float and not is_tall):
        matrix = matrix.astype(float)
    return matrix, labels


def _from_sparse(data: Any, name: str) -> Matrix:
    from scipy.sparse import csr_array

    if data.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, got {data.dtype}")
    matrix = csr_array(data.reshape(-1, 1) if data.ndim == 1 else data, dtype=float, copy=True)
    matrix.sum_duplicates()
    return matrix


def _from_sequence(data: Any, name: str) -> Array:
    if data is None or isinstance(data, str | bytes | Number | set):
        raise TypeError(f"{name} must be an array or a table of numbers, got {type(data).__name__}")
    try:
        matrix = np.asarray(data)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
    # One string turns the whole array into text, which would hide where it stands.
    return np.asarray(data, dtype=object) if matrix.dtype.kind in "US" else matrix


def _from_table(data: Any, name: str) -> tuple[Array, Labels]:
    has_index = hasattr(data, "iloc")
    if hasattr(data, "to_frame"):
        data = data.to_frame(name if data.name in (None, "") else data.name)
    frame = with_days(as_frame(data, name))
    labels = Labels(tuple(frame.columns), frame.index if has_index else None)
    if all(dtype.kind in "fiub" for dtype in frame.dtypes):
        return frame.to_numpy(dtype=float, na_value=np.nan), labels
    return frame.astype(object).to_numpy(na_value=np.nan, copy=True), labels


def _from_objects(matrix: Array, name: str, labels: Labels) -> Array:
    import pandas as pd

    if matrix.dtype == object:
        matrix = np.where(pd.isna(matrix), np.nan, matrix)
    for column, values in enumerate(matrix.T):
        if holds_times(values):
            values[:] = as_days(values)
        for row, value in enumerate(values):
            is_number = isinstance(value, Real | np.bool_) or hasattr(value, "as_integer_ratio")
            if isinstance(value, np.timedelta64) or not is_number:
                shown = f"the text {str(value)!r}" if isinstance(value, str) else f"{value}"
                raise InputError(
                    f"{name}: {labels.column(column)} is not numeric: "
                    f"{labels.row(row)} holds {shown}"
                )
    return matrix.astype(float)


def numbers(frame: Any, column: Any, role: str) -> Array:
    """Return a column as floats, which may be NaN but not infinite."""
    series = frame[column]
    if series.dtype.kind in "fiub" or not len(series):
        values = series.to_numpy(dtype=float, na_value=np.nan)
    else:
        values = as_matrix(series.to_frame(), role)[0][:, 0].astype(float)
    if not surely_finite(values) and (is_infinite := np.isinf(values)).any():
        row = frame.index[is_infinite.argmax()]
        raise InputError(f"{role}: column {column!r} has an infinite value in row {row}")
    return values


def surely_finite(values: Array) -> bool:
    """Say quickly that all values are finite. Huge ones may give a false alarm."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("i->", values.ravel(order="K"))))


def fractional_message(value: float, row: str) -> str:
    return (
        f"freq_weights count how often each row was seen, and must be whole numbers, got "
        f"{value:.10g} in {row}. For sampling weights, pass design=elinfer.survey_design(data, "
        "design_weights=...); to solve, pass base_weights"
    )


def lost_groups(given: Any, left: Any) -> tuple[str, ...]:
    """Return a note on the groups of which dropping has left no row, if there are any."""
    left = set(left)
    lost = [each for each in given if each not in left]
    return (f"No row of {listed(lost)} is left, so there is no estimate for it.",) * bool(lost)


def missing_message(where: str, row: str) -> str:
    return f"{where} has a missing value (NaN) in {row}; {DROP_HINT}"


def absent_rows(
    matrix: Matrix, labels: Labels, name: str, missing: str, among: Array | None = None
) -> Array | None:
    """Refuse infinite values, and NaN unless it may be dropped. Return the rows to drop."""
    values = matrix.data if is_sparse(matrix) else matrix
    if values.dtype.kind != "f" or _all_finite(values):
        return None
    if is_sparse(matrix):
        entries = matrix.tocoo()
        is_bad = ~np.isfinite(entries.data)
        rows, columns, bad = entries.row[is_bad], entries.col[is_bad], entries.data[is_bad]
    else:
        rows, columns = np.nonzero(~np.isfinite(matrix))
        bad = matrix[rows, columns]
    if among is not None:
        rows, columns, bad = rows[among[rows]], columns[among[rows]], bad[among[rows]]
    if not rows.size or (missing == "drop" and not np.isinf(bad).any()):
        return np.bincount(rows, minlength=matrix.shape[0]) > 0
    first = int(np.isinf(bad).argmax())
    where, row = f"{name}: {labels.column(int(columns[first]))}", labels.row(int(rows[first]))
    if np.isinf(bad[first]):
        raise InputError(f"{where} has an infinite value in {row}")
    raise InputError(missing_message(where, row))


def _all_finite(values: Array) -> bool:
    if values.size <= _CHECKED_CELLS:
        return bool(np.isfinite(values).all())
    if values.flags.forc and values.dtype == float:
        flat = values.ravel(order="K")
        with np.errstate(all="ignore"):
            if np.isfinite(flat @ flat):  # BLAS is the quickest way to touch every value.
                return True
    step = max(_CHECKED_CELLS * len(values) // values.size, 1)
    return all(np.isfinite(values[i : i + step]).all() for i in range(0, len(values), step))


def as_vector(values: Any, name: str, length: int | None = None) -> Array:
    """Check a vector of finite numbers, such as a hypothesis."""
    try:
        vector = as_doubles(values)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers, got {values!r}") from None
    if vector.ndim > 1 and vector.size in vector.shape:
        vector = vector.ravel()
    if vector.ndim != 1 or (length is not None and len(vector) != length):
        size = f"length {len(vector)}" if vector.ndim == 1 else f"shape {vector.shape}"
        raise InputError(f"{name} must have length {length or '1 or more'}, but has {size}")
    if not np.isfinite(vector).all():
        position = int(np.isfinite(vector).argmin())
        raise InputError(f"{name} must be finite, got {vector[position]} at position {position}")
    return vector


def check_level(value: Any, name: str = "alpha") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be one number strictly between 0 and 1, got {value!r}")
    return float(value)
