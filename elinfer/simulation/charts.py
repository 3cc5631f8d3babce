"""The plots of a Monte Carlo study."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from elinfer.plots import axes, plain
from elinfer.simulation.outcomes import COVERAGE, REJECTION

_GUIDE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1, "zorder": 1}
_MOST_POINTS = 2000


def plot_estimates(table: pd.DataFrame, alpha: float, reference: float | None, ax: Any) -> Any:
    """Draw curves over numeric scenarios, and otherwise one line of dots for each scenario."""
    ax = axes(ax)
    scenarios = list(dict.fromkeys(table["scenario"]))
    measures = [measure for measure in dict.fromkeys(table["measure"]) if measure]
    nominal = {REJECTION: alpha, COVERAGE: 1 - alpha}
    guides = [nominal[each] for each in measures if each in nominal]
    label = " or ".join("rejection rate" if each == REJECTION else each for each in measures)
    label += ", with 95% Monte Carlo intervals"
    curves = len(scenarios) > 1 and all(isinstance(each, Real) for each in scenarios)
    if curves:
        _draw_curves(ax, table)
        ax.set(xlabel="scenario", ylabel=label)
    else:
        _draw_dots(ax, table, scenarios)
        ax.set(xlabel=label)
    for guide in guides if reference is None else [reference]:
        (ax.axhline if curves else ax.axvline)(guide, **_GUIDE)
    return ax


def plot_quantiles(samples: dict[str, np.ndarray], law: Any, ax: Any) -> Any:
    """Draw each sample's quantiles against those of a law; the uniform one if it is None."""
    ax = axes(ax)
    handles: list[Any] = []
    labels = []
    for name, sample in samples.items():
        ranks = np.unique(np.linspace(0, len(sample) - 1, _MOST_POINTS).round().astype(int))
        levels = (ranks + 0.5) / len(sample)
        expected = levels if law is None else law.ppf(levels)
        handles += ax.plot(expected, np.sort(sample)[ranks], ".", markersize=3)
        infinite = np.isinf(sample).sum()
        labels.append(f"{name} ({infinite:,} infinite)" if infinite else name)
    ax.axline((expected[0], expected[0]), slope=1, **_GUIDE)
    ax.set_xlabel("quantile of the uniform law" if law is None else "quantile of the law")
    ax.set_ylabel("p-value" if law is None else "simulated quantile")
    _legend(ax, handles, labels, markerscale=3)
    return ax


def _draw_curves(ax: Any, table: pd.DataFrame) -> None:
    handles, labels = [], []
    for name, rows in table.groupby("procedure", sort=False):
        rows = rows.sort_values("scenario")
        positions = rows["scenario"].to_numpy(float)
        (line,) = ax.plot(positions, rows["estimate"], marker="o", markersize=4)
        ax.fill_between(positions, rows["low"], rows["high"], color=line.get_color(), alpha=0.2)
        handles.append(line)
        labels.append(with_failures(name, rows["failed"].sum()))
    _legend(ax, handles, labels)


def _draw_dots(ax: Any, table: pd.DataFrame, scenarios: list[Any]) -> None:
    groups = list(table.groupby("procedure", sort=False))
    by_scenario = len(scenarios) > 1
    handles = []
    for place, (_, rows) in enumerate(groups):
        positions = np.full(len(rows), float(place))
        if by_scenario:
            offset = 0.6 * ((place + 0.5) / len(groups) - 0.5)
            positions = np.array([scenarios.index(each) + offset for each in rows["scenario"]])
        reach = [rows["estimate"] - rows["low"], rows["high"] - rows["estimate"]]
        handles.append(ax.errorbar(rows["estimate"], positions, xerr=reach, fmt="o", markersize=4))
    labels = [with_failures(name, rows["failed"].sum()) for name, rows in groups]
    ticks = scenarios if by_scenario else labels
    ax.set_yticks(range(len(ticks)), [plain(str(tick)) for tick in ticks])
    ax.set_ylim(len(ticks) - 0.5, -0.5)
    if by_scenario:
        _legend(ax, handles, labels)


def with_failures(name: Any, failed: int) -> str:
    """Return a procedure's label."""
    return f"{name} ({failed:,} failed)" if failed else str(name)


def _legend(ax: Any, handles: list[Any], labels: list[str], **style: Any) -> None:
    ax.legend(handles, [plain(label) for label in labels], frameon=False, **style)
