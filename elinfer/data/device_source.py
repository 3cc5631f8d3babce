"""Rows in the memory of a GPU, or of any device of an array API library."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elinfer.arrays import Array, is_on_device, namespace, to_host
from elinfer.data.device_array import DeviceArray
from elinfer.data.sources import (
    SUBSAMPLE_SIZE,
    Combine,
    InMemory,
    Source,
    Task,
    add,
    draw_positions,
    fold_results,
)
from elinfer.errors import InputError, TooLargeError
from elinfer.resources import stop_if_cancelled

# Large enough to hide the cost of starting a kernel, and small enough for a few temporaries.
_BLOCK_CELLS = 2**24


def stays_on_device(data: Any) -> bool:
    """Whether rows are summed where they live. No more than a subsample holds are just copied."""
    if not is_on_device(data) or data.ndim not in (1, 2):
        return False
    return data.shape[0] > max(SUBSAMPLE_SIZE, 4 * (*data.shape, 1)[1])


class DeviceSource(Source):
    """Vectors and matrices side by side, which are joined and made doubles block by block.

    The first one sets the device. Every block gets masses, so that no task makes them on the host.
    """

    is_local = False

    def __init__(self, parts: Sequence[Any], weights: Any = None) -> None:
        home = next(filter(is_on_device, parts))
        self._xp, self._device = namespace(home), home.device
        self.n_rows = home.shape[0]
        if "float64" not in self._xp.__array_namespace_info__().dtypes(device=self._device):
            raise InputError(
                f"the device {self._device} has no 64-bit floats, which sums over so many rows "
                "need. In JAX, set jax_enable_x64; otherwise pass a NumPy array"
            )
        self._parts = [self._checked(each) for each in parts]
        self._weights = None if weights is None else self._checked(weights)
        self.n_columns = sum(each.shape[1] for each in self._parts)
        if self._weights is not None and self._weights.shape[1] != 1:
            raise InputError("the weights need one value for each row")
        self.total = float(self.n_rows)
        if weights is not None:
            (self.total,) = self.fold(_total)

    def _checked(self, part: Any) -> Any:
        """Return a matrix on the device. One on the host, such as a response, is sent there."""
        xp = self._xp
        if not is_on_device(part):
            if (part := np.asarray(part)).dtype.kind not in "fiub":
                raise InputError("beside rows on a device, give weights and responses as numbers")
            part = xp.asarray(np.array(part), device=self._device)
        if namespace(part) is not xp or part.device != self._device:
            raise InputError(f"the arrays are on two devices, {self._device} and {part.device}")
        if part.ndim not in (1, 2) or xp.isdtype(part.dtype, "complex floating"):
            raise InputError("an array on a device must be a vector or a matrix of real numbers")
        if part.shape[0] != self.n_rows:
            raise InputError(f"the arrays have {self.n_rows:,} and {part.shape[0]:,} rows")
        return xp.expand_dims(part, axis=1) if part.ndim == 1 else part

    def _rows(self, chosen: slice | Array) -> tuple[Any, Any]:
        stop_if_cancelled()
        xp = self._xp

        def doubles(part: Any) -> Any:
            return xp.astype(DeviceArray(part)[chosen].array, xp.float64, copy=False)

        first, *others = map(doubles, self._parts)
        block = DeviceArray(xp.concat([first, *others], axis=1) if others else first)
        if self._weights is None:
            return block, np.ones_like(block[:, 0])
        return block, DeviceArray(doubles(self._weights))[:, 0]

    def _blocks(self) -> list[slice]:
        size = max(_BLOCK_CELLS // self.n_columns, 8 * self.n_columns)
        ends = np.linspace(0, self.n_rows, -(-self.n_rows // size) + 1).astype(int).tolist()
        return list(map(slice, ends, ends[1:]))

    def fold(self, task: Task, combine: Combine = add) -> Any:
        return fold_results(combine, (_fetched(task(*self._rows(b))) for b in self._blocks()))

    def rowwise(self, task: Task) -> Any:
        """Return an array of the caller's library, on the device."""
        parts = (task(*self._rows(block)) for block in self._blocks())
        return self._xp.concat([part.array for part in parts if part is not None])

    def whole(self) -> tuple[Any, Array | None]:
        raise TooLargeError(
            "this needs all rows in the host's memory, and they are on a device; use subsample=, "
            "or pass a NumPy array if it fits"
        )

    def subsample(self, size: int, rng: np.random.Generator | None = None) -> Source:
        block, mass = self._rows(draw_positions(self.n_rows, size, rng or np.random.default_rng(0)))
        return InMemory(_fetched(block), None if self._weights is None else _fetched(mass))


def _total(_: Any, mass: Any) -> tuple[float]:
    return (np.where(mass > 0, mass, 0).sum(),)  # The check of the rows reports NaN.


def _fetched(result: Any) -> Any:
    """Bring a task's result to the host. It may hold a few chosen rows."""
    if type(result) is tuple:
        return tuple(map(_fetched, result))
    return to_host(result.array) if isinstance(result, DeviceArray) else result
