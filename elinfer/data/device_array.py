"""NumPy's functions on rows that live on a device, through the array API standard.

The tasks that the solvers send to a block are written with NumPy, and so are users' divergences.
`DeviceArray` answers NumPy's override protocols with the standard's functions, so the same tasks
run where the rows are. A sum over the rows is small, and comes back as a NumPy array. The rows
themselves never turn into one unasked.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from elinfer.arrays import Array, namespace, to_host
from elinfer.errors import InputError

# NumPy's names for the standard's, where they differ.
_RENAMED = {"absolute": "abs", "fabs": "abs", "power": "pow", "invert": "bitwise_invert"}
_RENAMED |= {"arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh", "arctan": "atan"}
_ON_BOOLEANS = ("bitwise_", "logical_")
_CONTRACTIONS: dict[str, Callable[..., Any]] = {
    "ij,ij->i": lambda a, b: (a * b).sum(axis=1),
    "i,ij,ij->j": lambda weights, a, b: weights @ (a * b),
}


class DeviceArray(NDArrayOperatorsMixin):
    """Floats or booleans on a device. Numbers and NumPy arrays join them there as needed."""

    def __init__(self, array: Any) -> None:
        self.array, self.xp = array, namespace(array)
        self.shape, self.ndim = tuple(array.shape), array.ndim

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.array)

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise _unsupported("a conversion to NumPy")

    def _native(self, value: Any, is_float: bool = True) -> Any:
        """Return an operand on the device. The standard does no arithmetic on booleans."""
        xp = self.xp
        if isinstance(value, DeviceArray):
            value = value.array
        else:
            value = xp.asarray(np.array(value, order="C"), device=self.array.device)
        return xp.astype(value, xp.float64, copy=False) if is_float else value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        (out,), name = options.pop("out", (None,)), _RENAMED.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or options or not (name in _SPECIAL or hasattr(self.xp, name)):
            raise _unsupported(ufunc.__name__)
        if name in _SPECIAL:
            return _SPECIAL[name](*inputs)
        operands = [self._native(each, not name.startswith(_ON_BOOLEANS)) for each in inputs]
        result: Any = DeviceArray(getattr(self.xp, name)(*operands))
        if name == "matmul":
            result = result._after_sum_over(operands[0].shape[-1])
        if isinstance(out, DeviceArray):  # Some libraries cannot write in place.
            out.array = self._native(result)
            return out
        return result

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if (own := getattr(self, f"_{function.__name__}", None)) is not None:
            return own(*arguments, **options)
        if function.__name__ not in ("sum", "any", "all", "max", "min"):
            raise _unsupported(function.__name__)
        return getattr(arguments[0], function.__name__)(*arguments[1:], **options)

    def _after_sum_over(self, length: int) -> Any:
        """A block's longest axis holds its rows, so what sums over that axis is small."""
        return to_host(self.array)[()] if length >= max(self.shape, default=0) else self

    def _reduced(self, name: str, axis: int | None, is_float: bool = True) -> Any:
        result = DeviceArray(getattr(self.xp, name)(self._native(self, is_float), axis=axis))
        return result._after_sum_over(0 if axis is None else self.shape[axis])

    def sum(self, axis: int | None = None) -> Any:
        return self._reduced("sum", axis)

    def mean(self, axis: int | None = None) -> Any:
        return self._reduced("mean", axis)

    def any(self, axis: int | None = None) -> Any:
        return self._reduced("any", axis, is_float=False)

    def all(self, axis: int | None = None) -> Any:
        return self._reduced("all", axis, is_float=False)

    def max(self, initial: float = -math.inf) -> Any:
        return np.maximum(self._reduced("max", None), initial) if len(self) else initial

    def min(self, initial: float = math.inf) -> Any:
        return -(-self).max(-initial)

    def argmax(self) -> int:
        return int(self._reduced("argmax", None))

    @property
    def mT(self) -> "DeviceArray":
        return DeviceArray(self.xp.matrix_transpose(self.array))

    @property
    def T(self) -> "DeviceArray":
        return self if self.ndim < 2 else self.mT

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, np.ndarray | DeviceArray):
            chosen = self._native(key, is_float=False)
            if chosen.dtype == self.xp.bool:
                return DeviceArray(self.array[chosen])
            return DeviceArray(self.xp.take(self.array, chosen, axis=0))
        key = key if isinstance(key, tuple) else (key,)
        if isinstance(key[-1], np.ndarray):
            return DeviceArray(self.xp.take(self.array, self._native(key[-1], False), axis=-1))
        if not any(each is ... for each in key):
            # The standard wants every axis named, and no slice past an end.
            lengths = iter(self.shape)
            key = (*(each if each is None else _within(each, next(lengths)) for each in key), ...)
        return DeviceArray(self.array[key])._after_sum_over(-1 if len(key) <= self.ndim else 0)

    # NumPy's functions, by name. Only those that some task calls are here.

    def _where(self, condition: Any, chosen: Any, other: Any) -> "DeviceArray":
        operands = self._native(condition, False), self._native(chosen), self._native(other)
        return DeviceArray(self.xp.where(*operands))

    def _clip(self, values: Any, low: float, high: float) -> Any:
        return np.minimum(np.maximum(values, low), high)

    def _ones_like(self, values: Any, dtype: Any = float) -> "DeviceArray":
        return DeviceArray(self.xp.ones_like(self._native(values)))

    def _broadcast_to(self, values: Any, shape: tuple[int, ...]) -> "DeviceArray":
        return DeviceArray(self.xp.broadcast_to(self._native(values), shape))

    def _concatenate(self, parts: Sequence[Any], axis: int = 0) -> "DeviceArray":
        return DeviceArray(self.xp.concat([self._native(each) for each in parts], axis=axis))

    def _vstack(self, parts: Sequence[Any]) -> "DeviceArray":
        return self._concatenate([each[None] if each.ndim == 1 else each for each in parts])

    def _column_stack(self, parts: Sequence[Any]) -> "DeviceArray":
        return self._concatenate([each[:, None] if each.ndim == 1 else each for each in parts], 1)

    def _cumsum(self, values: Any) -> "DeviceArray":
        return DeviceArray(self.xp.cumulative_sum(self.xp.astype(values.array, self.xp.int64)))

    def _take(self, values: Any, positions: Any, mode: str) -> "DeviceArray":
        positions = self._native(np.clip(positions, 0, len(values) - 1))
        return values[DeviceArray(self.xp.astype(positions, self.xp.int64))]

    def _argpartition(self, values: Any, count: int) -> "DeviceArray":
        return DeviceArray(self.xp.argsort(values.array, stable=False))

    def _einsum(self, subscripts: str, *operands: Any) -> Any:
        return _CONTRACTIONS[subscripts](*operands)

    def _qr(self, matrix: Any, mode: str) -> Array:
        return to_host(self.xp.linalg.qr(matrix.array)[1])


def _within(index: Any, length: int) -> Any:
    return slice(*index.indices(length)) if isinstance(index, slice) else int(index)


def _unsupported(what: str) -> InputError:
    return InputError(
        f"this model or divergence needs {what}, which the array API standard does not offer for "
        "rows on a device; pass NumPy arrays, or subsample="
    )


def _horner(coefficients: Array, x: Any) -> Any:
    return reduce(lambda total, each: total * x + each, coefficients[::-1])


@cache
def _erfcx_polynomial() -> Array:
    """(1 + 2x) erfcx(x) is nearly flat in t = (x − 4)/(x + 4), as Shepherd and Laframboise saw."""
    from scipy.special import erfcx

    def scaled(t: Any) -> Any:
        x = 4 * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(scaled, 22))


def _erfcx(x: Any) -> Any:
    size = np.abs(x)
    right = _horner(_erfcx_polynomial(), 1 - 8 / (size + 4)) / (1 + 2 * size)
    return np.where(x < 0, 2 * np.exp(x * x) - right, right)


def _digamma(x: Any) -> Any:
    """For positive x: ten steps of the recurrence, and then Stirling's series."""
    far = x + 10
    series = np.array([0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760])
    return np.log(far) - 0.5 / far - _horner(series, far**-2) - sum(1 / (x + k) for k in range(10))


#: SciPy's special functions that the families use. The standard has none.
_SPECIAL: dict[str, Callable[..., Any]] = {
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "exprel": lambda x: np.where(x == 0, 1.0, np.expm1(x) / x),
    "erfcx": _erfcx,
    "ndtr": lambda x: np.where(x < 0, _tail(x), 1 - _tail(x)),
    "psi": _digamma,
}


def _tail(x: Any) -> Any:
    return _erfcx(np.abs(x) / math.sqrt(2)) * np.exp(-x * x / 2) / 2
