"""One checked matrix with four parts: response, offset, regressors and instruments."""

from typing import Any, NamedTuple

import numpy as np

from elinfer.data.sample import Sample
from elinfer.data.sources import Mapped, source_of
from elinfer.errors import InputError
from elinfer.models.calls import Call
from elinfer.program.basis import Whitening, whiten
from elinfer.program.rows import Rows

RESPONSE, OFFSET, REGRESSORS, INSTRUMENTS = range(4)

#: The names of each part's columns.
Parts = list[list[Any]]


def joined(parts: Parts) -> list[Any]:
    return [name for part in parts for name in part]


class ModelMatrix(NamedTuple):
    sample: Sample
    call: Call
    #: The names of all columns of the matrix.
    names: list[Any]
    regressors: slice
    instruments: slice
    has_labels: bool

    @classmethod
    def of(cls, sample: Sample, parts: Parts, call: Call, has_labels: bool) -> "ModelMatrix":
        for role, names in (("response", parts[RESPONSE]), ("offset", parts[OFFSET])):
            if len(names) != 1:
                raise InputError(
                    f"the {role} must be one numeric column, but has {len(names)} "
                    f"({', '.join(map(str, names[:3]))}). If it is text, code it as 0 and 1"
                )
        if not parts[REGRESSORS]:
            raise InputError("the model has no regressors")
        own = slice(REGRESSORS, REGRESSORS + len(parts[REGRESSORS]))
        others = slice(own.stop, own.stop + len(parts[INSTRUMENTS])) if parts[INSTRUMENTS] else own
        return cls(call.thinned(sample), call, joined(parts), own, others, has_labels)

    def rows(self, columns: slice) -> Rows:
        width = len(self.names[columns])
        return Rows(Mapped(source_of(self.sample), lambda x, mass: (x[:, columns], mass), width))

    def whitening(self, columns: slice, role: str) -> Whitening:
        """Whiten some columns, or name those that are collinear."""
        rows = self.rows(columns)
        if rows.total <= rows.n_columns:
            raise InputError(f"{rows.total:g} rows cannot support {rows.n_columns} {role}")
        whitening = whiten(rows)
        if whitening.rank == rows.n_columns:
            return whitening
        sizes = np.sqrt(rows.mean_squares())
        axes = np.linalg.svd(whitening.root / np.where(sizes > 0, sizes, np.inf))[2]
        is_tied = np.abs(axes[whitening.rank :]).max(axis=0) > 1e-6
        tied = ", ".join(repr(self.names[columns][j]) for j in np.flatnonzero(is_tied))
        raise InputError(f"the {role} {tied} are collinear or all zero; drop one")
