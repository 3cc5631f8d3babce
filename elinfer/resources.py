"""The machine's memory and cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from elinfer.errors import TooLargeError

Item = TypeVar("Item")
Result = TypeVar("Result")

_NEGLIGIBLE_BYTES = 2**26
_blas_owner = threading.Lock()


def require_memory(rows: int, columns: int, purpose: str, copies: float = 3) -> None:
    """Refuse, before any work, a dense matrix whose working copies would not fit in memory."""
    size = 8.0 * rows * columns
    if size * copies < _NEGLIGIBLE_BYTES:
        return
    import psutil

    available = psutil.virtual_memory().available
    if size * copies > available:
        raise TooLargeError(
            f"{purpose} needs a {rows:,} × {columns:,} matrix ({size / 1e9:,.1f} GB, "
            f"{size * copies / 1e9:,.1f} GB with working copies), "
            f"but {available / 1e9:,.1f} GB of memory is free"
        )


@cache
def thread_count() -> int:
    """Return the number of threads to use. joblib and Dask workers limit it, as for BLAS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit) > 0:
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # One for each process, because threads do not survive a fork.
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="elinfer")


def thread_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply a function that releases the GIL on all cores, keeping the order."""
    if len(items) <= 1 or thread_count() == 1 or _is_pool_thread():
        return [function(item) for item in items]
    with single_threaded_blas():
        return list(_pool(os.getpid()).map(function, items))


def _is_pool_thread() -> bool:
    return threading.current_thread().name.startswith("elinfer")


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's own threads from fighting ours. The setting is global, so one caller owns it."""
    if not _blas_owner.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _blas_owner.release()
