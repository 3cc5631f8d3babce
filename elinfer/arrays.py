"""Names for the array types that every layer passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A NumPy array or a SciPy sparse array. The two share no useful static type.
Matrix: TypeAlias = Any


def is_sparse(matrix: object) -> bool:
    """Recognize a SciPy sparse matrix without importing SciPy."""
    return hasattr(matrix, "tocsr")


def to_dense(matrix: Matrix) -> Array:
    return matrix.toarray() if is_sparse(matrix) else matrix


def is_chunked(data: object) -> bool:
    """Recognize a Dask collection without importing Dask."""
    return hasattr(type(data), "__dask_graph__")
