"""Progress bars, which appear only in a terminal or notebook, and only on long runs."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_DELAY_IN_SECONDS = 2.0
_LONGEST_PAUSE_IN_SECONDS = 0.5


class _Run(threading.local):
    """Passes that follow each other without a pause."""

    passes, started, ended = 0, 0.0, -math.inf


class _Work(threading.local):
    """The outermost `working` block of this thread."""

    name, started = "", 0.0
    bar: Any = None


_run, _work = _Run(), _Work()


@contextmanager
def working(name: str) -> Iterator[None]:
    """Count the steps of work whose length is unknown, once it has taken long."""
    if _work.name:
        yield
        return
    _work.name, _work.started = name, time.monotonic()
    try:
        yield
    finally:
        bar, _work.bar, _work.name = _work.bar, None, ""
        if bar is not None:
            bar.close()


def count_step() -> None:
    """Add one to the steps that `working` shows. It is cheap enough for any loop over solves."""
    if _work.bar is not None:
        _work.bar.update()
    elif _work.name and time.monotonic() - _work.started >= _DELAY_IN_SECONDS:
        from tqdm.auto import tqdm

        _work.bar = tqdm(desc=_work.name, unit=" steps", leave=False, disable=None)


def with_progress(items: Iterable[Any], name: str, total: int | None) -> Any:
    """Return the items behind a bar, as a context manager."""
    from tqdm.auto import tqdm

    return tqdm(items, name, total, leave=False, delay=_DELAY_IN_SECONDS, disable=None)


@contextmanager
def pass_bar(total: int, unit: str) -> Iterator[Any]:
    """Show one pass over the data, once it and those just before it have taken long."""
    from tqdm.auto import tqdm

    if (now := time.monotonic()) - _run.ended > _LONGEST_PAUSE_IN_SECONDS:
        _run.passes, _run.started = 0, now
    _run.passes += 1
    with tqdm(
        total=total, desc=f"pass {_run.passes} over the data", unit=f" {unit}", leave=False,
        delay=max(_DELAY_IN_SECONDS - (now - _run.started), 0), disable=None,
    ) as bar:  # fmt: skip
        yield bar
    _run.ended = time.monotonic()
