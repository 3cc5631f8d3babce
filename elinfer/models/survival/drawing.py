"""The plot of survival curves, with censoring marks and the numbers at risk."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elinfer import plots
from elinfer.arrays import Array
from elinfer.models.survival.product_limit import Curves

_MOST_STEPS, _MOST_MARKS, _MOST_LISTED = 5000, 1000, 12
# In points: the depth of the first line under the axis, and the distance between lines.
_DEPTH, _LINE = 42, 13


def draw(
    curves: Curves,
    shades: Sequence[tuple[Array, Array]] | None,
    names: tuple[Any, str],
    marks: bool,
    at_risk: bool,
    ax: Any,
) -> Any:
    """Each shade has times, and one row of limits for each stretch between them."""
    ax, lines = plots.axes(ax), []
    for k, group in enumerate(curves.groups):
        color = (plots.ACCENT, plots.CONTRAST)[k] if k < 2 else f"C{k + (k > 2)}"
        times, heights = _thinned(np.append(group.times, group.end), group.heights)
        lines += ax.step(times, heights, where="post", color=color)
        if shades is not None and len(shades[k][1]):
            times, limits = _thinned(*shades[k])
            ax.fill_between(times, *limits.T, step="post", color=color, alpha=0.16, lw=0)
        if marks:
            censored = np.unique(group.time[group.event == 0])
            censored = censored[:: len(censored) // _MOST_MARKS + 1]
            ax.plot(censored, group.heights[group.step_at(censored)], "|", color=color, ms=7)
    # Survival starts at 1, but an incidence may stay far below it.
    ax.set(xlabel=plots.plain(names[0]), ylabel=names[1], ylim=(0, 1.02 * (ax.dataLim.y1 or 1)))
    ax.set_xlim(0, 1.02 * max(group.end for group in curves.groups) or 1)
    if curves.names is not None:
        ax.legend(lines, [plots.plain(name) for name in curves.names], frameon=False)
    if at_risk and len(lines) <= _MOST_LISTED:
        _write_numbers(curves, [line.get_color() for line in lines], ax)
    return ax


def _thinned(times: Array, values: Array) -> tuple[Array, Array]:
    shown = np.unique(np.linspace(0, len(values), _MOST_STEPS).round().astype(int))
    return times[shown], values[np.minimum(shown, len(values) - 1)]


def _write_numbers(curves: Curves, colors: list[str], ax: Any) -> None:
    ticks = ax.get_xticks()
    ticks = ticks[(ticks >= 0) & (ticks <= ax.get_xlim()[1])]
    ax.set_xticks(ticks)  # A later change of size must not move them away from their numbers.

    def write(text: str, time: float, line: int, shift: float = 0, **style: Any) -> None:
        ax.annotate(
            text, (time, 0), (shift, -_DEPTH - _LINE * line), xycoords=ax.get_xaxis_transform(),
            textcoords="offset points", va="center", size="small", annotation_clip=False, **style,
        )  # fmt: skip

    write("at risk", 0, 0, ha="center", color=plots.MUTED)
    for k, (group, color) in enumerate(zip(curves.groups, colors, strict=True)):
        if curves.names is not None:
            write(plots.plain(curves.names[k]), 0, k + 1, -22, ha="right", color=color)
        for tick, count in zip(ticks, group.number_at_risk(ticks), strict=True):
            write(f"{count:,.0f}", tick, k + 1, ha="center", color=color)
