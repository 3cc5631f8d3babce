"""Drawing. Every function takes arrays, draws on the given axes or new ones, and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.display import format_value

ACCENT, CONTRAST, MUTED = "#1f6fb2", "#c4432b", "#8a8f98"
_MOST_MARKS, _MOST_NAMED = 20_000, 8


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


def bounds(
    bands: Array, null: float, marks: dict[Any, float], labels: Any, level: float, ax: Any
) -> Any:
    """Each row of `bands` has a place, and there two bounds between their intervals' outer ends."""
    ax, (places, lower, lowest, highest, upper) = axes(ax), bands.T
    ax.fill_between(places, lower, upper, color=ACCENT, alpha=0.15, label=f"{level:.0%} intervals")
    ax.plot(places, highest, color=ACCENT, label="lowest and highest")
    ax.plot(places, lowest, color=ACCENT)
    if np.isfinite(null):
        ax.axhline(null, color=CONTRAST, ls="--", lw=1)
    last, room = np.inf, np.ptp(places) / 25  # For a name.
    for name, place in sorted(marks.items(), key=lambda each: -each[1]):
        if places[0] + room <= place <= min(places[-1], last - room):
            ax.axvline(last := place, color=MUTED, ls=":", lw=1)
            top = {"transform": ax.get_xaxis_transform(), "ha": "right", "va": "top"}
            ax.text(place, 1, plain(name), rotation=90, color=MUTED, size="small", **top)
    ax.set(xlabel=labels[0], ylabel=plain(labels[1]), xlim=places[[0, -1]])
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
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


def path(
    levels: Array, values: Array, names: Sequence[Any], label: str, chosen: float | None, ax: Any
) -> Any:
    """Draw each column of values against a falling penalty, and name those that last longest."""
    ax, is_used = axes(ax), np.nan_to_num(values) != 0
    order = np.argsort(-is_used.sum(axis=0), kind="stable")
    order = order[is_used.any(axis=0)[order]]
    for j in order[:_MOST_NAMED]:
        ax.plot(levels, values[:, j], label=plain(names[j]))
    if len(order) > _MOST_NAMED:
        ax.plot(levels, values[:, order[_MOST_NAMED:]], color=MUTED, lw=0.6, zorder=1)
    if chosen is not None:
        ax.axvline(chosen, color=CONTRAST, ls="--", lw=1, label="chosen")
    ax.set(xscale="log", xlabel="penalty", ylabel=label)
    ax.xaxis.set_inverted(True)
    ax.xaxis.get_major_locator().set_params(subs=(1, 2, 5))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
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


def coefficients(names: Sequence[Any], bands: Array, null: float, label: str, ax: Any) -> Any:
    """Draw rows of estimate, lower and upper end. Ratios, whose null is one, get a log scale."""
    is_new, ax, places = ax is None, axes(ax), np.arange(len(names))
    if is_new:
        ax.figure.set_figheight(1.3 + 0.3 * len(names))
    if null == 1 and not np.any(bands < 0):
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
    if not np.isnan(null):
        ax.axvline(null, color=MUTED, lw=1)
    _whiskers(ax, places, bands, ACCENT, is_upright=False)
    ax.set_yticks(places, [plain(name) for name in names])
    ax.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    return ax


def event_study(times: Array, bands: Array, is_base: Array, name: Any, label: str, ax: Any) -> Any:
    ax = axes(ax)
    ax.axhline(0, color=MUTED, lw=1)
    if times.min() < 0 <= times.max():
        ax.axvline((times[times < 0].max() + times[times >= 0].min()) / 2, color=MUTED, ls=":")
    _whiskers(ax, times[~is_base], bands[~is_base], ACCENT)
    ax.plot(times[is_base], bands[is_base, 0], "o", color=ACCENT, mfc="white", ms=5)
    ax.locator_params(axis="x", integer=not np.any(times % 1))
    ax.set(xlabel=plain(name), ylabel=label)
    return ax


def across_quantiles(
    probs: Array, bands: Array, names: Sequence[Any], level: float, ax: Any
) -> Any:
    """Draw a panel for each name, from its rows of estimate, lower and upper end."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(layout="constrained")
    if hasattr(ax, "add_subplot"):
        across = 2 if len(names) == 4 else min(len(names), 3)
        down = -(-len(names) // across)
        ax.figure.set_size_inches(max(3.2 * across, 6.4), max(2.7 * down, 3.6))
        ax = [ax.add_subplot(down, across, k + 1) for k in range(len(names))]
    panels = [axes(each) for each in np.ravel(ax)]
    for panel, name, own in zip(panels, names, bands, strict=True):
        panel.plot(probs, own[:, 0], "o-", color=ACCENT, ms=3.5)
        shown = _in_view(panel, own, True)
        label = f"{100 * level:g}% intervals" + ", some unbounded" * bool(np.isinf(own).any())
        panel.fill_between(probs, *shown[:, 1:].T, color=ACCENT, alpha=0.2, lw=0, label=label)
        if np.nanmin(shown) < 0 < np.nanmax(shown):
            panel.axhline(0, color=MUTED, lw=1)
        panel.set(xlabel="quantile", ylabel=plain(name))
        if panel is panels[0] or np.isinf(own).any():
            panel.legend(frameon=False)
    return panels[0] if len(panels) == 1 else np.array(panels)


def curves(
    groups: Sequence[tuple[Any, Array, Array]],
    ticks: Any,
    points: Array | None,
    names: Sequence[Any],
    level: str | None,
    ax: Any,
) -> Any:
    """Draw each group's label, places and bands. `names` are of both axes and of the groups."""
    ax, handles, labels = axes(ax), [], []
    if points is not None:
        points = points[:: len(points) // _MOST_MARKS + 1]
        ax.scatter(*points.T, s=14 if len(points) < 500 else 4, color=MUTED, alpha=0.4, lw=0)
    for k, (label, places, bands) in enumerate(groups):
        color, order = (ACCENT, CONTRAST)[k] if k < 2 else f"C{k}", np.argsort(places)
        if ticks is None and np.ptp(places) > 0:
            (line,) = ax.plot(places[order], bands[order, 0], color=color)
            ends = _in_view(ax, bands, True)[order, 1:]
            ax.fill_between(places[order], *ends.T, color=color, alpha=0.2, lw=0)
        else:
            shift = 0 if ticks is None else (k - (len(groups) - 1) / 2) / (len(groups) + 4)
            line = _whiskers(ax, places + shift, bands, color)
        handles.append(line)
        labels.append(plain(f"{names[2]} = {label}"))
    if ticks is not None:
        ax.set_xticks(range(len(ticks)), [plain(tick) for tick in ticks])
        ax.set_xlim(-0.5, len(ticks) - 0.5)
    if names[2] is not None:
        ax.legend(handles, labels, frameon=False)
    shown = f"mean and {level} interval" if level else "mean"
    ax.set(xlabel=plain(names[0]), ylabel=plain(f"{names[1]}: {shown}"))
    return ax


def _whiskers(ax: Any, places: Array, bands: Array, color: str, is_upright: bool = True) -> Any:
    """Draw points with intervals. An unbounded one runs to the edge and ends in an arrow."""
    order = slice(None, None, 1 if is_upright else -1)
    (marks,) = ax.plot(*(places, bands[:, 0])[order], "o", color=color, ms=5)
    shown = _in_view(ax, bands, is_upright)
    (ax.vlines if is_upright else ax.hlines)(places, *shown[:, 1:].T, color=color, lw=1.5)
    for end, marker in enumerate("v^" if is_upright else "<>", 1):
        if (is_open := np.isinf(bands[:, end])).any():
            ax.plot(*(places[is_open], shown[is_open, end])[order], marker, color=color, ms=5)
    return marks


def _in_view(ax: Any, bands: Array, is_upright: bool) -> Array:
    """Cut infinite ends off a little beyond the finite ones."""
    finite = bands[np.isfinite(bands)]
    limits = ax.get_ylim() if is_upright else ax.get_xlim()
    margin = 0.1 * np.ptp(finite)
    return np.clip(
        bands, min(limits[0], finite.min() - margin), max(limits[1], finite.max() + margin)
    )


def _stems(ax: Any, values: Array, base: float) -> None:
    shown = np.sort(np.argsort(-np.abs(values - base))[:_MOST_MARKS])
    ax.vlines(shown, base, values[shown], color=ACCENT, alpha=0.35, lw=1)
    ax.plot(shown, values[shown], "o", color=ACCENT, ms=3.5 if len(values) < 500 else 1.5)
    ax.axhline(base, color=MUTED, lw=1)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="row")
