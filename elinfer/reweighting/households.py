"""One weight for all members of a household: each of them gets the household's mean columns."""

import numpy as np

from elinfer.arrays import Matrix, is_sparse
from elinfer.data.dataset import Field, Reader
from elinfer.errors import InputError
from elinfer.sampling.design import membership
from elinfer.sampling.stages import Stages


class Households:
    """The rows with weight that share a label. Labels may repeat in other strata or clusters."""

    def __init__(self, design: Stages, field: Field) -> None:
        self._table = table = design.table
        self._labels = table.fold(field.series)
        self._rows = np.flatnonzero(table.fold(design.weights) > 0)
        keys = table.fold(design.cells) * len(self._labels) + self._labels.factorize()[0]
        _, self._first, self._codes, self._sizes = np.unique(
            keys[self._rows], return_index=True, return_inverse=True, return_counts=True
        )

    def check(self, mass: Reader) -> None:
        """Refuse weights to start from that differ within a household."""
        own = self._table.fold(mass)[self._rows]
        if (differs := ~np.isclose(own, own[self._first][self._codes], rtol=1e-9, atol=0)).any():
            raise InputError(
                f"the members of the household {self._labels.iloc[self._rows[differs.argmax()]]} "
                "have different design weights, and so cannot share a weight; give them their "
                "mean or, if the label stands for several households, make it unique"
            )

    def averaged(self, matrix: Matrix) -> Matrix:
        """Replace each member's row by the mean row of its household."""
        codes = np.full(matrix.shape[0], -1)
        codes[self._rows] = self._codes
        members = membership(codes, len(self._sizes))
        means = members.multiply(1 / self._sizes[:, None]).tocsr() @ matrix
        return (members.T @ means).tocsr() if is_sparse(means) else members.T @ means
