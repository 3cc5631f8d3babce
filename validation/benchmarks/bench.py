"""What a benchmark records: speed beside a peer, growth with size, and peak memory."""

import importlib.util
import math
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import numpy as np

from validation.benchmarks.measure import Task, duration, hardware, interleave, peak_memory
from validation.output import Output

# Ten times the time for ten times the size, with room for data that outgrow the processor's cache.
LINEAR_GROWTH = 20


@dataclass
class Bench(Output):
    """What ``run(bench)`` records. A task is a function of no arguments that returns its answer.

    A wrong answer always fails the run. A missed time does so only in a full run, since the
    targets are set for the full sizes.
    """

    rows: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def has(self, module: str) -> bool:
        """Say whether a Python peer is installed. If not, note that its tasks are skipped."""
        if importlib.util.find_spec(module) is None:
            self.note(f"Skipped: {module} is not installed.")
            return False
        self.packages += metadata.packages_distributions().get(module, [])
        return True

    def has_r(self, package: str) -> bool:
        """Say whether R and one of its packages are installed. If not, note the skip."""
        if shutil.which("Rscript"):
            command = ["Rscript", "-e", "cat(format(packageVersion(commandArgs(TRUE))))", package]
            found = subprocess.run(command, capture_output=True, text=True, check=False)
            if found.returncode == 0:
                self.note(f"R's {package} is version {found.stdout}.")
                return True
        self.note(f"Skipped: R's {package} is not installed.")
        return False

    def note(self, text: str) -> None:
        """Add a sentence under the first table."""
        if text not in self.notes:
            self.notes.append(text)
            print(f"  {text}", flush=True)

    def compare(
        self,
        task: str,
        ours: Task,
        theirs: Task,
        peer: str,
        *,
        target: float | None = None,
        tolerance: float | None = 1e-6,
        difference: Callable[[Any, Any], float] | None = None,
        peer_share: float = 1.0,
    ) -> float:
        """Time a task beside a peer, compare their answers, and return the speed-up.

        `target` is the least speed-up: 1/3 allows three times the peer's time. The answers'
        `difference`, by default the largest relative one, must not exceed `tolerance`; pass None
        where the peer is only a yardstick. A slow peer may do just `peer_share` of the work.
        """
        mine, other = interleave([ours, theirs], self._budget)
        speedup = other.seconds / peer_share / mine.seconds
        agreement = "not comparable"
        if tolerance is not None:
            gap = (difference or relative_difference)(mine.answer, other.answer)
            agreement = f"{gap:.0e}" if gap else "0"
            if not gap <= tolerance:
                agreement += ", WRONG"
                self.problems.append(f"{task}: the answer differs from {peer} by {gap:.2g}")
        scaled = "" if peer_share == 1 else f" (from {100 * peer_share:.3g}% of the work)"
        row = {
            "task": task,
            "elinfer": duration(mine.seconds),
            "peer": peer,
            "peer's time": duration(other.seconds / peer_share) + scaled,
            "speed-up": _times(speedup),
            "target": self._judge(task, speedup, _times, least=target),
            "answers differ by": agreement,
        }
        self._add("speed", row)
        return speedup

    def time(self, task: str, ours: Task, *, limit: float | None = None) -> float:
        """Time a task that has no peer, and return its seconds."""
        seconds = interleave([ours], self._budget)[0].seconds
        verdict = self._judge(task, seconds, duration, most=limit)
        self._add("times", {"task": task, "time": duration(seconds), "target": verdict})
        return seconds

    def growth(
        self, task: str, build: Callable[[int], Task], size: int, *, limit: float | None = None
    ) -> float:
        """Time ``build(size)`` beside ``build(10 * size)``, and return the ratio of the times."""
        tasks = [build(size), build(10 * size)]
        small, large = (timed.seconds for timed in interleave(tasks, self._budget))
        row = {
            "task": task,
            "size": f"{size:,} → {10 * size:,}",
            "time": f"{duration(small)} → {duration(large)}",
            "growth": _times(large / small),
            "target": self._judge(f"{task}, growth", large / small, _times, most=limit),
            "peak memory": " → ".join(_megabytes(peak_memory(each)) for each in tasks),
        }
        self._add("growth", row)
        return large / small

    def memory(self, task: str, ours: Task, data_bytes: int, *, limit: float | None = None) -> int:
        """Measure the peak bytes of a warm call, beyond its input. `limit` is in bytes."""
        ours()
        peak = peak_memory(ours)
        row = {
            "task": task,
            "data": _megabytes(data_bytes),
            "peak extra memory": _megabytes(peak),
            "target": self._judge(f"{task}, memory", peak, _megabytes, most=limit),
        }
        self._add("memory", row)
        return peak

    def finish(self) -> list[str]:
        """Write the tables of speed, times, growth and memory, and return the problems."""
        command = f"python -m validation.benchmarks {'--quick ' * self.quick}{self.name}"
        source = f"`{command}` on {hardware(self.packages)}."
        for place, (label, rows) in enumerate(self.rows.items()):
            self.table(label, rows, " ".join([source, *self.notes] * (place == 0)))
        return self.problems

    @property
    def _budget(self) -> float:
        return self.size(full=1.5, quick=0.2)

    def _add(self, table: str, row: dict[str, str]) -> None:
        self.rows.setdefault(table, []).append(row)
        print("  " + "; ".join(f"{key}: {text}" for key, text in row.items() if text), flush=True)

    def _judge(
        self,
        task: str,
        value: float,
        show: Callable[[float], str],
        least: float | None = None,
        most: float | None = None,
    ) -> str:
        if least is not None:
            target, met = f"≥ {show(least)}", value >= least
        elif most is not None:
            target, met = f"≤ {show(most)}", value <= most
        else:
            return ""
        if not met and not self.quick:
            self.problems.append(f"{task}: {show(value)} misses the target, {target}")
        return f"{target}, {'met' if met else 'MISSED'}"


def relative_difference(ours: Any, theirs: Any) -> float:
    """Return the largest difference, relative to the peer's largest finite entry."""
    first, second = (np.asarray(answer, dtype=float).ravel() for answer in (ours, theirs))
    if first.shape != second.shape:
        return math.inf
    unequal = first != second
    scale = np.abs(second[np.isfinite(second)]).max(initial=0.0) or 1.0
    return float(np.abs(first[unequal] - second[unequal]).max(initial=0.0) / scale)


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 1e8 else f"{size / 1e6:.3g} MB"
