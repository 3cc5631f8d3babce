"""Clocks, memory and a description of the machine."""

import gc
import platform
import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from elinfer.program import smooth
from elinfer.resources import thread_count

# Times are those of a process that has warmed up, and so has loaded the kernel.
smooth.interpreted_left = 0

Task = Callable[[], Any]

_SHORTEST_ROUND = 0.05
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 25
# Seconds past the budget after which fewer rounds will do: noise matters little to a long task.
_OVERTIME = 3.0


@dataclass(frozen=True)
class Timed:
    """Returned by a task that keeps its own clock, such as one in another process."""

    seconds: float
    answer: Any = None


def on_processor(task: Task) -> Task:
    """Give a task the clock of processor time, which other programs on the machine do not move."""

    def timed() -> Timed:
        started = time.process_time()
        answer = task()
        return answer if isinstance(answer, Timed) else Timed(time.process_time() - started, answer)

    return timed


def interleave(tasks: Sequence[Task], budget: float) -> list[Timed]:
    """Time warm tasks in turn, so that the machine's noise falls on all of them alike.

    Rounds go on for `budget` seconds. Returns each task's answer, and its time for a call in its
    best round: noise only ever adds time.
    """
    answers = [_clock(task, 1).answer for task in tasks]
    calls = [1] * len(tasks)
    times: list[list[float]] = [[] for _ in tasks]
    deadline = time.perf_counter() + budget
    for finished in range(_MOST_ROUNDS):
        late = time.perf_counter() - deadline
        if (finished >= _FEWEST_ROUNDS and late > 0) or (finished and late > _OVERTIME):
            break
        for place, task in enumerate(tasks):
            started = time.perf_counter()
            times[place].append(_clock(task, calls[place]).seconds)
            each = (time.perf_counter() - started) / calls[place]
            calls[place] = max(1, int(_SHORTEST_ROUND / each))
    return [Timed(min(t), answer) for t, answer in zip(times, answers, strict=True)]


def _clock(task: Task, calls: int) -> Timed:
    started = time.perf_counter()
    for _ in range(calls):
        answer = task()
    seconds = (time.perf_counter() - started) / calls
    return answer if isinstance(answer, Timed) else Timed(seconds, answer)


def peak_memory(task: Task) -> int:
    """Return the most bytes that a call holds at once, as Python, NumPy and Numba allocate them."""
    gc.collect()
    tracemalloc.start()
    try:
        task()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def duration(seconds: float) -> str:
    """Return a time with three digits and a fitting unit."""
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:,.0f} s"


def hardware(packages: Sequence[str] = ()) -> str:
    """Describe the processor, the memory and the versions in one line."""
    names = dict.fromkeys(["numpy", "scipy", "numba", *packages])
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in names)
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{_processor()}, {thread_count()} threads, {memory:.0f} GB, {platform.system()}; "
        f"Python {platform.python_version()}, {versions}"
    )


def _processor() -> str:
    description = Path("/proc/cpuinfo")
    for line in description.read_text().splitlines() if description.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
