"""The machine's memory and cores."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from elinfer.errors import TooLargeError

Item = TypeVar("Item")
Result = TypeVar("Result")

_NEGLIGIBLE_BYTES = 2**26
_SYSTEM_ROOT = Path("/")
#: By controller, which cgroup v2 leaves empty: the files of limit and use, and the prefix in stats.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_blas_owner = threading.Lock()
#: In a thread of the pool, `cancelled` is set once nobody waits for the current task.
_worker = threading.local()


def require_memory(rows: int, columns: int, purpose: str, copies: float = 3) -> None:
    """Refuse, before any work, a dense matrix whose working copies would not fit in memory."""
    size = 8.0 * rows * columns
    if size * copies < _NEGLIGIBLE_BYTES:
        return
    import psutil

    available = min([psutil.virtual_memory().available, *_room_in_cgroups()])
    if size * copies > available:
        raise TooLargeError(
            f"{purpose} needs a {rows:,} × {columns:,} matrix ({size / 1e9:,.1f} GB, "
            f"{size * copies / 1e9:,.1f} GB with working copies), "
            f"but {available / 1e9:,.1f} GB of memory is free"
        )


def _room_in_cgroups() -> list[int]:
    """Return the bytes left under each memory limit that a container or a job scheduler has set."""
    membership, rooms = _SYSTEM_ROOT / "proc/self/cgroup", []
    text = membership.read_text() if membership.exists() else ""
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)", text, re.MULTILINE):
        limit, usage, prefix = _CGROUP_FILES[controller]
        for level in (group, *Path(group).parents):
            folder = _SYSTEM_ROOT / "sys/fs/cgroup" / controller / level
            with suppress(OSError, ValueError):  # The level is hidden, or its limit is "max".
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                # Cached files count as used, but the kernel drops them to make room.
                stats = (folder / "memory.stat").read_text()
                cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", stats, re.MULTILINE)
                rooms.append(max(room + sum(map(int, cached)), 0))
    return rooms


def spans(count: int, size: int) -> list[slice]:
    """Cut `count` items into consecutive slices of `size` items, or at least one."""
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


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
    """Apply a function that releases the GIL on all cores, keeping the order.

    After Ctrl-C or an error no further item starts, and running ones end at `stop_if_cancelled`.
    """

    def run(item: Item) -> Result:
        stop_if_cancelled()
        return function(item)

    if len(items) <= 1 or thread_count() == 1 or hasattr(_worker, "cancelled"):
        return [run(item) for item in items]
    cancelled = threading.Event()

    def run_in_pool(item: Item) -> Result:
        _worker.cancelled = cancelled
        return run(item)

    try:
        with single_threaded_blas():
            futures = [_pool(os.getpid()).submit(run_in_pool, item) for item in items]
            return [_result(future) for future in futures]
    finally:
        cancelled.set()


def _result(future: Future[Result]) -> Result:
    while not future.done():
        wait([future], timeout=0.2)  # A wait without end can miss Ctrl-C.
    return future.result()


def stop_if_cancelled() -> None:
    """End a task of `thread_map` that nobody waits for. Only the main thread hears Ctrl-C."""
    if hasattr(_worker, "cancelled") and _worker.cancelled.is_set():
        raise CancelledError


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
