"""Functions of the parameters, and the hypotheses that users state about them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import as_vector
from elinfer.errors import InputError
from elinfer.inference.hypotheses import listed, parse


class Contrast(ABC):
    """A map from p parameters to q values, applied to a batch of parameter vectors."""

    @abstractmethod
    def value(self, thetas: Array) -> Array:
        """Return B×q values."""

    @abstractmethod
    def jacobian(self, thetas: Array) -> Array:
        """Return B×q×p derivatives."""

    def then(self, outer: "Contrast") -> "Contrast":
        return _Composed(self, outer)

    @property
    def lhs(self) -> Array | None:
        """L, if the map is θ ↦ Lθ. A profile that can only combine columns asks for this."""
        return None


class Linear(Contrast):
    """θ ↦ Lθ + offset."""

    def __init__(self, matrix: Array, offset: Array | float = 0.0) -> None:
        self.matrix, self.offset = matrix, offset

    def value(self, thetas: Array) -> Array:
        return thetas @ self.matrix.T + self.offset

    def jacobian(self, thetas: Array) -> Array:
        return np.broadcast_to(self.matrix, (len(thetas), *self.matrix.shape))

    def then(self, outer: Contrast) -> Contrast:
        if not isinstance(outer, Linear):
            return super().then(outer)
        offset = outer.value(self.offset + np.zeros((1, len(self.matrix))))[0]
        return Linear(outer.matrix @ self.matrix, offset)

    @np.errstate(invalid="ignore")
    def image(self, limits: Array) -> Array:
        """Return each value's least and greatest, given each parameter's."""
        terms = np.where(self.matrix[..., None] == 0, 0.0, self.matrix[..., None] * limits)
        return np.sort(terms).sum(axis=1) + np.reshape(self.offset, (-1, 1))

    @property
    def lhs(self) -> Array | None:
        return None if np.any(self.offset) else self.matrix


class Smooth(Contrast):
    """A function of one parameter vector, differentiated numerically with the given steps."""

    def __init__(self, function: Callable[[Array], Any], steps: Array) -> None:
        self.function, self.steps = function, steps

    def value(self, thetas: Array) -> Array:
        with np.errstate(all="ignore"):
            values = [np.ravel(self.function(theta)) for theta in thetas.copy()]
        return np.array(values, dtype=float)

    def jacobian(self, thetas: Array) -> Array:
        moves = (step * np.eye(1, len(self.steps), j) for j, step in enumerate(self.steps))
        with np.errstate(all="ignore"):
            slopes = [
                (self.value(thetas + move) - self.value(thetas - move)) / (2 * step)
                for move, step in zip(moves, self.steps, strict=True)
            ]
        return np.stack(slopes, axis=-1)


class _Composed(Contrast):
    def __init__(self, inner: Contrast, outer: Contrast) -> None:
        self.inner, self.outer = inner, outer

    def value(self, thetas: Array) -> Array:
        return self.outer.value(self.inner.value(thetas))

    def jacobian(self, thetas: Array) -> Array:
        return self.outer.jacobian(self.inner.value(thetas)) @ self.inner.jacobian(thetas)


class _Parameters(np.ndarray):
    """A vector that can also be indexed by the parameters' names."""

    names: Sequence[Any] = ()

    def __getitem__(self, key: Any) -> Any:
        is_label = isinstance(key, str) or (np.isscalar(key) and key in self.names)
        return np.asarray(self)[positions(key, self.names)[0] if is_label else key]


def by_name(function: Callable[[Any], Any], names: Sequence[Any]) -> Callable[[Array], Any]:
    """Let a user's function look parameters up by name as well as by position."""
    return partial(_call_by_name, function, names)


def _call_by_name(function: Callable[[Any], Any], names: Sequence[Any], theta: Array) -> Any:
    parameters = theta.view(_Parameters)
    parameters.names = names
    return function(parameters)


def positions(params: Any, names: Sequence[Any]) -> list[int]:
    """Return the positions of parameters that are given by name or by number."""
    found, places = [], {name: place for place, name in enumerate(names)}
    for param in [params] if np.ndim(params) == 0 else params:
        if isinstance(param, Hashable) and param in places:
            if len(places) < len(names) and names.count(param) > 1:
                raise InputError(f"several parameters are named {param!r}; use positions")
            found.append(places[param])
        elif isinstance(param, int | np.integer) and -len(names) <= param < len(names):
            found.append(int(param) % len(names))
        else:
            raise InputError(f"there is no parameter {param!r}; they are {listed(names)}")
    if len(set(found)) < len(found) or not found:
        raise InputError(f"params must name one or more different parameters, got {params!r}")
    return found


def selector(chosen: Sequence[int], count: int) -> Array:
    """Return the rows of the identity that pick out some parameters."""
    matrix = np.zeros((len(chosen), count))
    matrix[np.arange(len(chosen)), chosen] = 1.0
    return matrix


def picked(lhs: Array | None) -> list[int]:
    """Undo `selector`. Return nothing if some row does more than pick out a parameter."""
    if lhs is None or np.any(np.count_nonzero(lhs, axis=1) != 1) or np.any(lhs.sum(axis=1) != 1):
        return []
    return lhs.argmax(axis=1).tolist()


def as_lhs(lhs: Any, names: Sequence[Any]) -> Array:
    """Check a matrix with one column for each parameter."""
    if hasattr(lhs, "columns") and set(lhs.columns) == set(names):
        lhs = lhs[list(names)]
    rows = [lhs] if np.ndim(lhs) < 2 else np.asarray(lhs)
    if len(rows) == 0:
        raise InputError("lhs has no rows")
    matrix = np.array([as_vector(row, "each row of lhs", len(names)) for row in rows])
    if not matrix.any(axis=1).all():
        raise InputError(f"row {int(matrix.any(axis=1).argmin())} of lhs involves no parameter")
    return matrix


def as_hypothesis(value: Any, lhs: Any, names: Sequence[Any]) -> tuple[Array | None, Array]:
    """Return L and c for the hypothesis Lθ = c. L is None if it is the identity."""
    if is_text(value):
        if lhs is not None:
            raise InputError("give the hypothesis as a string or with lhs, not both")
        return _independent(*parse(value, names))
    if lhs is not None:
        matrix = as_lhs(lhs, names)
        return _independent(matrix, right_side(value, "rhs", len(matrix)))
    if isinstance(value, Mapping) or (hasattr(value, "iloc") and _has_own_labels(value, names)):
        chosen = positions(list(value.keys()), names)
        values = as_vector([value[key] for key in list(value.keys())], "the null value")
        if len(chosen) == len(names):
            return None, values[np.argsort(chosen)]
        return selector(chosen, len(names)), values
    return None, right_side(value, "the null value", len(names))


def _has_own_labels(series: Any, names: Sequence[Any]) -> bool:
    labels = list(series.index) if series.ndim == 1 else []
    return labels != list(names) and any(
        isinstance(label, str) and label in names for label in labels
    )


def right_side(value: Any, name: str, length: int) -> Array:
    return np.zeros(length) if value is None else as_vector(value, name, length)


def is_text(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, str)


def _independent(matrix: Array, values: Array) -> tuple[Array, Array]:
    """Drop restrictions that the others imply, and refuse ones that contradict them."""
    if len(matrix) == 1:
        return matrix, values
    from scipy.linalg import qr

    sizes = np.abs(matrix).max(axis=0)
    balanced = matrix / np.where(sizes > 0, sizes, 1)
    lengths = np.linalg.norm(balanced, axis=1)
    balanced, scaled = balanced / lengths[:, None], values / lengths
    triangle, order = qr(balanced.T, mode="r", pivoting=True)
    kept = np.sort(order[: np.count_nonzero(np.abs(np.diagonal(triangle)) > 1e-12)])
    if len(kept) < len(matrix):
        implied = balanced @ np.linalg.lstsq(balanced[kept], scaled[kept])[0]
        if not np.allclose(implied, scaled, rtol=0, atol=1e-9 * np.abs(scaled).max()):
            raise InputError("the restrictions of the hypothesis contradict each other")
    return matrix[kept], values[kept]
