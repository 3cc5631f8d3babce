"""Drawing. Every function takes arrays, draws on the given axes or new ones, and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.display import format_value

ACCENT, CONTRAST, MUTED = "#1f6fb2", "#c4432b", "#8a8f98"
_MOST_MARKS = 20_000


def plain(text: Any) -> str:
    """Keep users' text from being read as Matplotlib's mathtext."""
    return format_value(text).replace("$", r"\$")


def axes(ax: Any = None) -> Any:
    """Return the axes given, or new ones."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6.4, 4.4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def profile(
    values: Array, statistics: Array, critical: float, ends: Array, name: Any, label: str, ax: Any
) -> Any:
    ax = axes(ax)
    ax.plot(values, np.where(np.isfinite(statistics), statistics, np.nan), color=ACCENT)
    label += "" if np.isfinite(ends).all() else ", unbounded"
    ax.axvspan(*np.clip(ends, values[0], values[-1]), color=ACCENT, alpha=0.12, lw=0, label=label)
    if np.isfinite(critical):
        ax.axhline(critical, color=CONTRAST, ls="--", lw=1, label=f"critical value {critical:.3g}")
    ax.set(xlabel=plain(name), ylabel="statistic", xlim=(values[0], values[-1]))
    ax.set_ylim(0, 2.2 * critical if 0 < critical < np.inf else None)
    ax.legend(frameon=False, loc="upper center")
    return ax


def region(
    boundary: Array, estimate: Array, names: Sequence[Any], label: str, points: Any, ax: Any
) -> Any:
    ax = axes(ax)
    if points is not None:
        size = 14 if len(points) < 500 else 4
        ax.scatter(*points.T, s=size, color=MUTED, alpha=0.55, lw=0, label="data")
    is_finite = np.isfinite(boundary).all(axis=1)
    if is_finite.all():
        ax.fill(*boundary.T, facecolor=(ACCENT, 0.25), edgecolor=ACCENT, lw=1.5, label=label)
    else:
        known = np.where(np.reshape(is_finite, (-1, 1)), boundary, np.nan)
        ax.plot(*np.vstack([known, known[:1]]).T, color=ACCENT, label=f"{label}, unbounded")
        if not is_finite.any():
            ax.set_facecolor((ACCENT, 0.12))
    ax.plot(*estimate, "+", color=CONTRAST, ms=8, mew=1.5, label="estimate")
    ax.set(xlabel=plain(names[0]), ylabel=plain(names[1]))
    ax.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    return ax


def weights(shares: Array, ax: Any) -> Any:
    ax, relative = axes(ax), shares * len(shares)
    if len(shares) > _MOST_MARKS:
        ax.hist(relative, bins=100, color=ACCENT, log=True)
        ax.set(xlabel="weight relative to 1/n", ylabel="rows")
        return ax
    _stems(ax, relative, base=1.0)
    ax.set(ylabel="weight relative to 1/n")
    return ax


def influence(distances: Array, rows: Any, ax: Any) -> Any:
    ax = axes(ax)
    _stems(ax, distances, base=0.0)
    for row in np.argsort(-distances)[:3]:
        place = {"xytext": (4, 2), "textcoords": "offset points"}
        ax.annotate(plain(rows[row]), (row, distances[row]), **place)
    ax.set(ylabel="pull on the estimate (distance)")
    return ax


def band(
    points: Array, ecdf: Array, lower: Array, upper: Array, name: Any, label: str, ax: Any
) -> Any:
    ax = axes(ax)
    shown = np.unique(np.linspace(0, len(points) - 1, _MOST_MARKS).astype(int))
    points, ecdf, lower, upper = (each[shown] for each in (points, ecdf, lower, upper))
    ax.fill_between(points, lower, upper, step="post", color=ACCENT, alpha=0.2, lw=0, label=label)
    ax.step(points, ecdf, where="post", color=ACCENT, label="empirical distribution")
    ax.set(xlabel=plain(name), ylabel="share at or below", xlim=points[[0, -1]], ylim=(0, 1.01))
    ax.legend(frameon=False, loc="lower right")
    return ax


def _stems(ax: Any, values: Array, base: float) -> None:
    shown = np.sort(np.argsort(-np.abs(values - base))[:_MOST_MARKS])
    ax.vlines(shown, base, values[shown], color=ACCENT, alpha=0.35, lw=1)
    ax.plot(shown, values[shown], "o", color=ACCENT, ms=3.5 if len(values) < 500 else 1.5)
    ax.axhline(base, color=MUTED, lw=1)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="row")
