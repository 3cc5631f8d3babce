"""How inner loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that they vectorize; infinities and NaN keep their meaning.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def compiled(function: Callable[..., Any], signature: Any = None) -> Any:
    """Compile with Numba, releasing the GIL, and cache the result on disk.

    With a signature there is one compilation, at once, for every memory layout of the arguments.
    """
    try:
        return numba.njit(signature, cache=True, **OPTIONS)(function)
    except (RuntimeError, OSError):  # Neither the install nor the user's cache folder is writable.
        return numba.njit(signature, **OPTIONS)(function)
