"""The grid that a column's values lie on. Unlike a variance, it does not move with the mean."""

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.compilation import compiled


def lattice(matrix: Matrix) -> tuple[Array, Array]:
    """Return one value of each column, and the spacing of its values.

    The spacing is 1 for counts and for a constant, and 0 for continuous measurements.
    """
    if not is_sparse(matrix):
        origins = matrix.min(axis=0)
        return origins, _dense_spacings(matrix, origins)
    columns = matrix.tocsc()
    is_full = np.diff(columns.indptr) == matrix.shape[0]
    origins = np.zeros(matrix.shape[1])
    origins[is_full] = to_dense(columns[:, is_full]).min(axis=0)
    return origins, _sparse_spacings(columns.data, columns.indptr, origins)


@compiled
def _spacing(values: Array, origin: float) -> float:
    step = reach = 0.0
    for value in values:
        gap = abs(value - origin)
        reach = max(reach, gap)
        while gap > 1e-6 * reach:  # Euclid's algorithm, forgiving of rounding.
            step, gap = gap, abs(step - gap * np.rint(step / gap))
        if step < 1e-3 * reach:
            return 0.0
    return step if reach else 1.0


@compiled
def _dense_spacings(matrix: Array, origins: Array) -> Array:
    return np.array([_spacing(matrix[:, j], origins[j]) for j in range(matrix.shape[1])])


@compiled
def _sparse_spacings(data: Array, ends: Array, origins: Array) -> Array:
    return np.array(
        [_spacing(data[ends[j] : ends[j + 1]], origins[j]) for j in range(len(origins))]
    )
