"""One checked matrix with a response, an offset, regressors, instruments and weights."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, is_chunked, to_dense
from elinfer.data.columns import as_frame, is_table
from elinfer.data.encoding import Encoder, first_missing
from elinfer.data.sample import Sample, as_matrix
from elinfer.data.sources import Mapped, source_of
from elinfer.errors import InputError
from elinfer.models.calls import Call
from elinfer.models.model_matrix.effects import Effect
from elinfer.models.model_matrix.rounding import Rounding, lost_in_rounding, rounding_of_columns
from elinfer.models.model_matrix.weighting import weighted, without_zero_weights
from elinfer.program.basis import Whitening, whiten
from elinfer.program.rows import Rows

RESPONSE, OFFSET, REGRESSORS, INSTRUMENTS, WEIGHTS, TRIALS = range(6)
#: The parts that are one column, given as a term or as values.
SINGLE = {OFFSET: "offset", WEIGHTS: "weights", TRIALS: "trials"}

#: The names of each part's columns.
Parts = list[list[Any]]


def joined(parts: Parts) -> list[Any]:
    return [name for part in parts for name in part]


class Encoding(NamedTuple):
    """How a fit's rows became its regressors and its offset, to be repeated on new rows."""

    names: list[Any]
    has_labels: bool
    has_offset: bool
    #: None for what was given as numbers, and not as terms of a formula.
    regressors: Encoder | None = None
    offset: Encoder | None = None
    #: The columns behind the regressors, if they came from a table in memory.
    table: Any = None
    #: None if the matrix's columns are the data's own.
    rounding: Rounding | None = None
    #: After a formula: the terms of the response, offset, regressors and trials, where it has any.
    parts: tuple[Any, ...] = ()

    def regressors_of(self, rows: Any) -> Any:
        import pandas as pd

        if self.regressors is not None:
            frame = complete_frame(rows, self.regressors.columns)
            return pd.DataFrame(self.regressors.matrix(frame), frame.index, self.names)
        if self.has_labels and is_table(rows):
            rows = complete_frame(rows, self.names)[self.names]
        matrix, labels = as_matrix(rows, "new_rows")
        if matrix.shape[1] != len(self.names):
            raise InputError(f"new_rows needs {len(self.names)} columns, but has {matrix.shape[1]}")
        frame = pd.DataFrame(to_dense(matrix), labels.index, self.names, float, copy=True)
        if not np.isfinite(values := frame.to_numpy()).all():
            row, j = np.argwhere(~np.isfinite(values))[0]
            raise InputError(
                f"new_rows: column {self.names[j]!r} is {values[row, j]} in {labels.row(row)}"
            )
        return frame

    def offset_of(self, rows: Any) -> Array | float:
        if self.offset is not None:
            return self.offset.matrix(complete_frame(rows, self.offset.columns))[:, 0]
        if self.has_offset:
            raise InputError("the fit's offset was given as values, so new rows need offset= too")
        return 0.0


def complete_frame(rows: Any, columns: list[Any]) -> Any:
    if is_chunked(rows):
        raise InputError("new_rows must be in memory; use compute() or map_partitions()")
    frame = as_frame(rows, "new_rows")
    if not len(frame):
        raise InputError("new_rows is empty: it has no rows")
    if where := first_missing(frame, columns, "new_rows"):
        raise InputError("{} has a missing value in {}".format(*where))
    return frame


class ModelMatrix(NamedTuple):
    """A regression's checked rows, and which of their columns play which part."""

    sample: Sample
    call: Call
    #: The names of all columns of the matrix.
    names: list[Any]
    regressors: slice
    instruments: slice
    encoding: Encoding
    #: Whether the last column multiplies each row's conditions.
    is_weighted: bool = False
    #: The factors after the formula's bar.
    effects: tuple[Effect, ...] = ()

    @classmethod
    def of(cls, sample: Sample, parts: Parts, call: Call, encoding: Encoding) -> "ModelMatrix":
        for part, role in ({RESPONSE: "response"} | SINGLE).items():
            if len(names := parts[part]) != 1 and (names or part < WEIGHTS):
                raise InputError(
                    f"the {role} must be one numeric column, but has {len(names)} "
                    f"({', '.join(map(str, names[:3]))})"
                )
        if not parts[REGRESSORS]:
            raise InputError("the model has no regressors")
        own = slice(REGRESSORS, REGRESSORS + len(parts[REGRESSORS]))
        others = slice(own.stop, own.stop + len(parts[INSTRUMENTS])) if parts[INSTRUMENTS] else own
        names, is_weighted = joined(parts[:WEIGHTS]), bool(parts[WEIGHTS] or parts[TRIALS])
        if is_weighted:
            sample = weighted(sample, names[RESPONSE], parts[WEIGHTS], parts[TRIALS])
            names.append("weights")
            # Blocks need the whole series, and a survey's errors come from all of its units.
            sample = sample if call.blocks or call.design else without_zero_weights(sample)
        return cls(call.thinned(sample), call, names, own, others, encoding, is_weighted)

    def with_zero_weights(self) -> "ModelMatrix":
        """Give the rows without mass a weight of zero too, so that a block of rows shows them."""
        sample = self.sample
        if sample.mass is None or not isinstance(sample.matrix, np.ndarray) or sample.mass.all():
            return self
        matrix = sample.matrix[:, : len(self.names) - self.is_weighted]
        weights = (sample.mass > 0) * (sample.matrix[:, -1] if self.is_weighted else 1.0)
        sample = replace(sample, matrix=np.column_stack([matrix, weights]))
        names = [*self.names[: matrix.shape[1]], "weights"]
        return self._replace(sample=sample, names=names, is_weighted=True)

    def weights_of(self, block: Array) -> Array | None:
        return block[:, -1] if self.is_weighted else None

    def rows(self, columns: slice) -> Rows:
        """Return some columns, times the root of the weights."""

        def scaled(block: Array, mass: Array | None) -> tuple[Array, Array | None]:
            own = block[:, columns]
            return own * np.sqrt(block[:, -1:]) if self.is_weighted else own, mass

        source = source_of(self.sample)
        part = Mapped(source, scaled, len(self.names[columns]))
        if source.moments is not None and not self.is_weighted:
            part.moments = source.moments[0][columns], source.moments[1][columns, columns]
        return Rows(part)

    def whitening(self, columns: slice, role: str, may_saturate: bool = False) -> Whitening:
        """Whiten some columns, or name those that are collinear."""
        rows = self.rows(columns)
        if rows.total + may_saturate <= rows.n_columns:
            raise InputError(
                f"{rows.total:g} rows cannot support {rows.n_columns} {role}; lm, glm and iv "
                "choose among them with select=True"
            )
        whitening = whiten(rows)
        sizes = np.hypot.reduce(whitening.root, axis=0, initial=0.0)
        root, problem = whitening.root / np.where(sizes > 0, sizes, np.inf), "or all zero"
        if whitening.rank < rows.n_columns:
            is_tied = np.abs(np.linalg.svd(root)[2][whitening.rank :]).max(axis=0) > 1e-6
        else:
            is_tied, problem = self.lost_in_rounding(root, columns), "but for their rounding"
        if not is_tied.any():
            return whitening
        tied = ", ".join(repr(self.names[columns][j]) for j in np.flatnonzero(is_tied))
        problem += " in the labelled rows" * (self.call.predicted is not None)
        raise InputError(f"the {role} {tied} are collinear {problem}; drop one")

    def lost_in_rounding(self, root: Array, columns: slice) -> Array:
        """Say which columns are collinear at the precision that their data came in."""
        own = self.encoding.rounding or partial(rounding_of_columns, source_of(self.sample))
        return lost_in_rounding(root, own, columns)
