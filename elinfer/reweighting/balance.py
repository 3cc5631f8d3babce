"""How far the sample is from each target, before and after weighting."""

from typing import Any

import numpy as np
import pandas as pd

from elinfer import plots
from elinfer.arrays import Array
from elinfer.display import Table
from elinfer.errors import InputError
from elinfer.reweighting.weighting import Weighting

_MOST_PLOTTED = 40
_DIFFERENCES = ["std_diff_before", "std_diff_after"]


def balance_table(weighting: Weighting, size: float) -> Any:
    """Return each target as it was stated, with the sample's value before and after."""
    posed = weighting.posed
    units = np.where(posed.targets.of_kind("totals"), size, 1.0)
    stages = {"target": posed.goal, "before": posed.moments.mean, "after": weighting.outcome.sums}
    if posed.encoding.keeps_gaps:  # Show the values of the rows that have one.
        for stage, weights in (("before", posed.mass), ("after", weighting.shares)):
            stages[stage] = posed.goal + (stages[stage] - posed.goal) / posed.answered(weights)
    table = {name: units * (values + posed.encoding.origin) for name, values in stages.items()}
    for name, stage in zip(_DIFFERENCES, ("before", "after"), strict=True):
        table[name] = (stages[stage] - posed.goal) / posed.scales
    return pd.DataFrame(table, index=pd.Index(posed.targets.labels, name="margin"))


def reached_margins(weighting: Weighting, after: Array) -> dict[Any, Any]:
    """Arrange the values that were reached as the targets were given."""
    values, reached = iter(after.tolist()), {}
    for margin in weighting.posed.targets.margins:
        key = margin.columns if len(margin.columns) > 1 else margin.columns[0]
        is_number = not margin.is_categorical
        reached[key] = next(values) if is_number else {each: next(values) for each in margin.levels}
    return reached


def printable(balance: Any) -> Table:
    """Return a balance table without the rounding that would fill it with digits."""
    shown = balance.copy()
    shown[_DIFFERENCES] = shown[_DIFFERENCES].round(3)
    shown["after"] = shown["after"].where(balance["std_diff_after"].abs() > 1e-7, shown["target"])
    return Table(list(shown.index), {name: shown[name].to_numpy() for name in shown})


def plot_balance(balance: Any, ax: Any, label: str = "difference from the target") -> Any:
    """Draw each standardized difference before and after, the largest first."""
    if not len(balance):
        raise InputError("there are no margins to plot")
    differences = balance[_DIFFERENCES].to_numpy()
    order = np.argsort(-np.abs(differences).max(axis=1), kind="stable")[:_MOST_PLOTTED]
    (before, after), places = differences[order].T, np.arange(len(order))
    is_new, ax = ax is None, plots.axes(ax)
    if is_new:
        ax.figure.set_figheight(max(2.6, 1.3 + 0.24 * len(order)))
    ax.axvspan(-0.1, 0.1, color=plots.MUTED, alpha=0.12, lw=0, label="within 0.1")
    ax.axvline(0, color=plots.MUTED, lw=1)
    ax.hlines(places, before, after, color=plots.MUTED, lw=1)
    ax.plot(before, places, "o", color=plots.CONTRAST, mfc="white", ms=6, label="before")
    ax.plot(after, places, "o", color=plots.ACCENT, ms=5, label="after")
    ax.set_yticks(places, [plots.plain(name)[:60] for name in balance.index[order]])
    label += ", in standard deviations"
    if len(order) < len(balance):
        label += f"\n(the {len(order)} largest of {len(balance):,})"
    ax.set(xlabel=label, ylim=(len(order) - 0.4, -0.6))
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax
