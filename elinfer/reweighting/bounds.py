"""Bounds on the weights: on their ratios to the design weights, and on their size."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.dataset import Reader, constant
from elinfer.errors import ConvergenceError, InputError
from elinfer.models.margins import MarginError
from elinfer.program.divergences import CressieRead, Logit
from elinfer.reweighting.problem import Problem
from elinfer.reweighting.weighting import Weighting, measure

_MOST_ROUNDS, _ROUNDS_REMEMBERED = 200, 6
#: The relative change of any weight below which the capped weights have settled.
_SETTLED = 1e-9


def with_bounds_restated(problem: Problem, size: float) -> Problem:
    """Restate bounds on weight / mass for a mass that the solver scales to this size."""
    bounds, total = problem.divergence, problem.moments.total
    if not isinstance(bounds, Logit) or not total > 0:
        return problem
    if bounds.low * total < size < bounds.high * total:
        scaled = Logit(bounds.low * total / size, bounds.high * total / size)
        is_same = np.isclose(total, size, rtol=1e-14, atol=0)
        return problem if is_same else replace(problem, divergence=scaled)
    nearest = float(np.clip(size, bounds.low * total, bounds.high * total))
    advice = ". If they are on another scale than the targets, pass scale_design_weights=True"
    if not bounds.is_centred:
        way = "grow" if bounds.low >= 1 else "shrink"
        advice = f". These bounds let weights only {way}; to allow both ways, let them enclose 1"
    raise MarginError(
        f"no weights meet the 'population' of {size:.10g} strictly within the bounds: the design "
        f"weights sum to {total:.10g}, so the nearest that they get is {nearest:.10g}{advice}",
        ["population"],
        {"population": nearest},
    )


def check_cap(max_weight: Any, problem: Problem) -> None:
    is_number = isinstance(max_weight, Real) and not isinstance(max_weight, bool)
    if not (is_number and 0 < max_weight < np.inf):
        raise InputError(f"max_weight must be a positive number, got {max_weight!r}")
    if isinstance(problem.divergence, CressieRead) and problem.divergence.alpha < 1:
        # These weights have a pole, past which no lowering of a row's mass can take its score.
        raise InputError(
            f"max_weight goes with raking, linear or bounded weights, not {problem.divergence.name}"
        )
    if problem.table.is_tall:
        raise InputError("max_weight needs data in memory, or a subsample")
    if not problem.targets.has_size:
        raise InputError("max_weight with nothing but totals of numbers needs population=")


def capped(
    posed: Problem, solve: Callable[[Problem], Weighting], cap: float, size: float, full: Reader
) -> Weighting:
    """Return the weights min(cap, what the divergence gives) that meet the margins.

    They are the plain weights of a problem in which the capped rows have less mass. Each round
    solves that problem and lowers those masses anew, which for raking is Dykstra's algorithm.
    Anderson's extrapolation over the last rounds cuts their number.

    `full` reads the design weights. A row that a replicate counts twice may have twice the cap.
    """
    table, weighting = posed.table, solve(posed)
    mass = table.fold(posed.mass)
    copies = np.divide(mass, table.fold(full), out=np.ones(len(mass)), where=mass > 0)
    ceiling = copies * cap / size * (1 - 4e-16)
    _check_room(weighting, cap, size, copies)
    cuts, last = np.zeros(len(mass)), np.inf  # The logarithms of the masses' factors.
    history: list[tuple[Array, Array]] = []
    for _ in range(_MOST_ROUNDS):
        free = table.fold(weighting.shares) * np.exp(-cuts)
        wanted = np.log(ceiling / np.maximum(free, ceiling))
        if (change := np.abs(wanted - cuts).max()) < _SETTLED:
            shares = replace(weighting.shares, ceiling=ceiling)
            return replace(weighting, posed=posed, shares=shares, outcome=measure(posed, shares))
        if weighting.penalty is None and _is_out_of_reach(weighting, ceiling):
            raise _too_low(posed, cap)
        # Far from the end, and after a setback, extrapolation misleads.
        history = history[-_ROUNDS_REMEMBERED:] if change < min(last, 0.1) else []
        history.append((wanted, wanted - cuts))
        cuts, last = _extrapolated(history), change
        lowered = partial(constant, mass * np.exp(cuts))
        try:
            weighting = solve(replace(posed, mass=lowered, spreads=posed.scales))
        except MarginError:
            raise _too_low(posed, cap) from None
    raise ConvergenceError(
        f"no weights were found under max_weight={cap:.10g}. It seems to leave the margins little "
        "or no room; raise it"
    )


def _too_low(posed: Problem, cap: float) -> MarginError:
    return MarginError(
        f"no weights meet the margins together under max_weight={cap:.10g}; raise it, merge "
        "categories or relax the margins",
        [margin.name for margin in posed.targets.margins],
    )


def _extrapolated(history: list[tuple[Array, Array]]) -> Array:
    values, changes = map(np.array, zip(*history, strict=True))
    mixture = np.linalg.lstsq(np.diff(changes, axis=0).T, changes[-1], rcond=1e-8)[0]
    leap = np.clip(-mixture @ np.diff(values, axis=0), -1.0, 1.0)
    return np.minimum(values[-1] + leap, 0.0)


def _check_room(weighting: Weighting, cap: float, size: float, copies: Array) -> None:
    """Refuse a population, or a category, with too few rows to carry its total."""
    problem = weighting.problem
    has_mass = problem.table.fold(problem.mass) > 0
    places = [("population", "the population", size, float(copies @ has_mass))]
    for margin in problem.targets.margins if weighting.penalty is None else ():
        if (
            margin.is_categorical
            and (codes := margin.codes(problem.table.head)[has_mass]).min() >= 0
        ):
            counts = np.bincount(codes, copies[has_mass], len(margin.values))
            cells = zip(margin.labels, margin.values * size, counts, strict=True)
            places += [(margin.name, *cell) for cell in cells if cell[2]]
    name, label, total, count = max(places, key=lambda place: place[2] / place[3])
    if total > cap * count * (1 + 1e-12):
        raise MarginError(
            f"no weights meet the margin {name!r} under max_weight={cap:.10g}: {label} has "
            f"{count:,.0f} rows for a total of {total:.10g}, an average of {total / count:.6g}",
            [name],
            {name if name == "population" else label: cap * count},
        )


def _is_out_of_reach(weighting: Weighting, ceiling: Array) -> bool:
    """Whether filling the highest scores first still leaves their mean below the targets'."""
    problem, scores = weighting.problem, weighting.shares.scores
    if problem.divergence.weight_range[0] < 0:
        return False
    rows, values = np.flatnonzero(problem.table.fold(problem.mass) > 0), problem.table.fold(scores)
    rows = rows[np.argsort(-values[rows])]
    values, room = values[rows], ceiling[rows]
    shares = np.clip(1 - (np.cumsum(room) - room), 0.0, room)
    needed = problem.goal @ scores.multiplier + scores.offset
    return bool(shares @ values < needed - 1e-8 * (1 + np.ptp(values)))
