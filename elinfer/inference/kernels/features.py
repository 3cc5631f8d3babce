"""Kernels, and rows whose inner products they are."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, is_chunked, to_dense
from elinfer.data.sample import as_matrix, as_sample, as_vector
from elinfer.errors import InputError, TooLargeError, check_count
from elinfer.progress import count_step
from elinfer.resources import require_memory, spans
from elinfer.sampling.order import canonical_ranks

_METRICS = {"gaussian": "sqeuclidean", "laplace": "cityblock"}
_MOST_EXACT, _DEFAULT_RANK = 500, 200
_LARGEST_RANK = 5000
#: A median distance is that among this many rows.
_ROWS_FOR_MEDIAN = 200
_CELLS_AT_ONCE = 2**17
#: A matrix that was computed in single precision is off by about this share of its size.
_ROUNDING = 1e-6

#: Takes two sets of rows, and gives the kernel between them.
Similarity = Callable[[Array, Array], Array]


class Part(NamedTuple):
    """The features of one of the kernels that a test combines."""

    name: str
    features: Array
    #: What the evidence of its plain distance counts. A wide kernel's finds the commonest
    #: differences, those in location, while a narrow one does better with a ridge.
    weight: float = 1.0


class Kernel:
    """A kernel, whose whole space of functions stands in for a list of conditions.

    Each column is first divided by the median distance between its values, so units do not matter.
    Two different categories are at distance 1. There is one kernel of whole rows for each
    bandwidth and, with several columns, the mean of each column's own kernel.

    Parameters
    ----------
    kind : {"gaussian", "laplace"} or array_like
        exp(−‖a − b‖₂²/2σ²), exp(−‖a − b‖₁/σ), or a symmetric positive semi-definite matrix with
        a row and a column for each row of the data.
    bandwidths : float or sequence of float
        σ, in multiples of the median distance between rows.
    rank : int, optional
        The most features for each kernel. By default it is exact up to 500 rows, and has rank 200
        beyond; a matrix is kept whole.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> x = np.linspace(0, 1, 30)
    >>> conditions = elinfer.Kernel("laplace").features(x) * np.cos(9 * x)[:, None]
    >>> elinfer.certify(conditions, penalty=elinfer.Ridge(0.1)).is_certified
    True
    """

    def __init__(
        self,
        kind: Any = "gaussian",
        bandwidths: float | Sequence[float] = (0.5, 1.0, 2.0),
        rank: int | None = None,
    ) -> None:
        self.rank = None if rank is None else check_count("rank", rank, 2, _LARGEST_RANK)
        self.bandwidths = tuple(as_vector(bandwidths, "bandwidths").tolist())
        if not self.bandwidths or not all(0 < each < np.inf for each in self.bandwidths):
            raise InputError(f"bandwidths must be positive numbers, got {bandwidths!r}")
        self._root: Array | None = None
        if isinstance(kind, str) and kind.lower() in _METRICS:
            self.kind = kind.lower()
        elif np.ndim(kind) == 2:
            self.kind, self._root = "matrix", _root_of_matrix(kind)[:, : self.rank]
        else:
            raise InputError(f"kernel must be 'gaussian', 'laplace' or a matrix, got {kind!r}")

    def __repr__(self) -> str:
        if self._root is not None:
            return f"Kernel(a matrix of rank {self._root.shape[1]})"
        rank = "" if self.rank is None else f", rank={self.rank}"
        return f"Kernel({self.kind!r}, bandwidths={self.bandwidths}{rank})"

    @property
    def is_matrix(self) -> bool:
        """Whether the caller computed the kernel."""
        return self._root is not None

    def features(self, x: Any = None) -> Array:
        """Return a matrix F for which FF′ is the mean of the kernels.

        Parameters
        ----------
        x : array_like or data frame
            The rows. A kernel that is a matrix needs none.

        Returns
        -------
        ndarray
            One row for each row of `x`. With a `Ridge`, they serve as any other conditions.
        """
        if self._root is not None:
            return self._root_for(len(self._root) if x is None else np.shape(x)[0])
        if x is None or is_chunked(x):
            raise InputError(f"the {self.kind} kernel needs rows, in memory")
        points = standardized(to_dense(as_sample(x).matrix))
        landmarks, typical = self._landmarks(points)
        each = [similarity for _, similarity, _ in self._similarities(typical, ())]
        return _root(lambda a, b: np.mean([k(a, b) for k in each], axis=0), points, landmarks)

    def _parts(self, points: Array, places: Array, coded: Sequence[int] = ()) -> Iterator[Part]:
        """Yield each kernel's features. Standardized point i is the caller's row `places[i]`.

        The columns in `coded` hold the codes of categories.
        """
        if self._root is not None:
            yield Part("the matrix", self._root[places])
            return
        landmarks, typical = self._landmarks(points)
        for name, similarity, weight in self._similarities(typical, coded):
            yield Part(name, _root(similarity, points, landmarks), weight)

    def _root_for(self, n: int) -> Array:
        assert self._root is not None
        if len(self._root) != n:
            raise InputError(f"the kernel matrix has {len(self._root):,} rows, and the data {n:,}")
        return self._root.copy()

    def _landmarks(self, points: Array) -> tuple[Array, Array]:
        """Return different rows and typical ones. Both run from the centre to the edge."""
        ranks = canonical_ranks(points, points)
        distinct = np.unique(ranks, return_index=True)[1]
        rank = self.rank or (_MOST_EXACT if len(points) <= _MOST_EXACT else _DEFAULT_RANK)
        require_memory(len(points), min(rank, len(distinct)), "the kernel")
        return points[_spaced(distinct, rank)], points[_spaced(np.argsort(ranks), _ROWS_FOR_MEDIAN)]

    def _similarities(
        self, typical: Array, coded: Sequence[int]
    ) -> list[tuple[str, Similarity, float]]:
        is_coded = np.isin(np.arange(typical.shape[1]), coded)
        distances = partial(self._distances, is_coded)
        median, middle = _median(distances(typical, typical)), float(np.median(self.bandwidths))

        def between(width: float, a: Array, b: Array) -> Array:
            return self._decay(distances(a, b) / width)

        def by_column(a: Array, b: Array) -> Array:
            total = np.zeros((len(a), len(b)))
            for left, right, is_code in zip(a.T, b.T, is_coded, strict=True):
                gaps = left[:, None] != right if is_code else np.abs(left[:, None] - right)
                total += self._decay(gaps / middle)
            return total / a.shape[1]

        found: list[tuple[str, Similarity, float]] = [
            (f"bandwidth {each:g}", partial(between, each * median), (each / middle) ** 2)
            for each in self.bandwidths
        ]
        return [*found, ("single columns", by_column, 1.0)] if len(is_coded) > 1 else found

    def _decay(self, distances: Array) -> Array:
        return np.exp(-0.5 * distances**2 if self.kind == "gaussian" else -distances)

    def _distances(self, is_coded: Array, a: Array, b: Array) -> Array:
        from scipy.spatial.distance import cdist

        total = cdist(a[:, ~is_coded], b[:, ~is_coded], _METRICS[self.kind])
        for left, right in zip(a.T[is_coded], b.T[is_coded], strict=True):
            total += left[:, None] != right
        return np.sqrt(total) if self.kind == "gaussian" else total


def as_kernel(kernel: Any, n: int) -> Kernel:
    """Return the kernel that an argument stands for, for data of n rows."""
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    if kernel.is_matrix:
        kernel._root_for(n)
    return kernel


def standardized(x: Array) -> Array:
    """Centre the columns, and divide each by the median distance between its different values."""
    ordered = np.sort(x, axis=0)
    shown = _spaced(ordered, _ROWS_FOR_MEDIAN)
    first, second = np.triu_indices(len(shown), 1)
    scales = [_median(column[second] - column[first]) for column in shown.T]
    return (x - np.median(shown, axis=0)) / scales


def _spaced(rows: Array, count: int) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]


def _median(distances: Array) -> float:
    positive = distances[distances > 0]
    return float(np.median(positive)) if positive.size else 1.0


def _root(similarity: Similarity, points: Array, landmarks: Array) -> Array:
    """Return Nyström's features, which are exact if every different row is a landmark."""
    from scipy.linalg import lapack

    factor, pivots, rank, _ = lapack.dpstrf(similarity(landmarks, landmarks), tol=1e-10)
    inverse = np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
    landmarks, features = landmarks[pivots[:rank] - 1], np.empty((len(points), rank))
    for span in spans(len(points), _CELLS_AT_ONCE // rank):
        count_step()
        features[span] = similarity(points[span], landmarks) @ inverse
    return features


def _root_of_matrix(given: Any) -> Array:
    """Return the scaled eigenvectors of a caller's matrix, the largest first."""
    n, columns = np.shape(given)
    if n != columns:
        raise InputError(f"a kernel matrix must be square, and this one is {n:,} × {columns:,}")
    if n > _LARGEST_RANK:
        raise TooLargeError(
            f"a kernel matrix may have {_LARGEST_RANK:,} rows, and has {n:,}; "
            "'gaussian' and 'laplace' take any number"
        )
    matrix = np.asarray(to_dense(as_matrix(given, "the kernel matrix")[0]), dtype=float)
    if not (is_finite := np.isfinite(matrix)).all():
        i, j = np.unravel_index(is_finite.argmin(), matrix.shape)
        raise InputError(
            f"the kernel matrix must be finite, and entry ({i}, {j}) is {matrix[i, j]}"
        )
    if (gaps := np.abs(matrix - matrix.T)).max() > _ROUNDING * np.abs(matrix).max():
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"the kernel matrix is not symmetric: entry ({i}, {j}) is {matrix[i, j]:.6g}, and "
            f"entry ({j}, {i}) is {matrix[j, i]:.6g}"
        )
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -_ROUNDING * values[-1] or values[-1] <= 0:
        raise InputError(
            "the kernel matrix must be positive semi-definite and not zero, but its eigenvalues "
            f"run from {values[0]:.3g} to {values[-1]:.3g}. It holds similarities, not distances"
        )
    kept = np.flatnonzero(values > max(1e-13 * values[-1], -values[0]))[::-1]
    return vectors[:, kept] * np.sqrt(values[kept])
