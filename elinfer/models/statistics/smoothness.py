"""Checks that a user's statistic depends on its weights, and does so smoothly."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.jumps import has_jumps

#: Takes masses on the rows or units, of any total, and returns the statistic.
Statistic = Callable[[Array], Array]

# Shares of the total weight. A longer step suits a statistic with rounding noise of its own.
_STEPS = (1e-7, 1e-6, 1e-5, 1e-4)
_PROBES = 3
_SMOOTH, _TOLERABLE = 3e-6, 1e-2
# Over one standard error, the change may differ from what the slope predicts by this factor.
_FACTOR = 3.0
# Jumps are sought on a few paths, which move each unit's mass by up to so many of its errors.
_PATHS, _REACH = 4, 0.9


def probe(statistic: Statistic, mass: Array, value: Array, rng: np.random.Generator) -> float:
    """Refuse a statistic that no weights move. Return the step at which differences are best."""
    directions = mass * rng.exponential(size=(_PROBES, len(mass))) ** 3
    directions *= mass.sum() / directions.sum(axis=1, keepdims=True)
    changes = np.array([statistic(mass + each) - value for each in directions])
    if np.all(np.abs(changes) <= 1e-14 * np.abs(value)):
        far = np.array([statistic(mass * 1e-6 + each**4) - value for each in directions])
        if np.all(np.abs(far) <= 1e-14 * np.abs(value)):
            raise InputError(
                "the statistic ignores its weights, or these rows do not differ: it stays the "
                "same when the weights change. Use them, as in np.average(x, weights=weights)"
            )
    noises = []
    for step in _STEPS:
        # Second differences leave the curvature, which grows with the step, and the noise.
        once, twice = (
            np.array([statistic(mass + k * step * each) - value for each in directions])
            for k in (1, 2)
        )
        sizes = np.abs(once).max(axis=0)
        shares = np.abs(twice - 2 * once).max(axis=0) / np.where(sizes > 0, sizes, np.inf)
        is_lost = (sizes == 0) & np.any(changes != 0, axis=0)
        noises.append(np.nan_to_num(np.where(is_lost, 1.0, shares), nan=1.0).max())
        if noises[-1] <= _SMOOTH:
            break
    return _STEPS[int(np.argmin(noises))]


def check_slopes(
    statistic: Statistic, mass: Array, value: Array, influence: Array, rng: np.random.Generator
) -> Array:
    """Say which values move, over a standard error, otherwise than their slopes predict."""
    is_rough = np.zeros(len(value), dtype=bool)
    for j, column in enumerate(influence.T):
        if not column.any():
            moves = mass * rng.exponential(size=(_PROBES, len(mass))) ** 4
            changes = np.array([statistic(each)[j] - value[j] for each in moves])
            is_rough[j] = np.any(np.abs(changes) > 1e-9 * np.abs(value[j]) + 1e-12)
            continue
        move = mass * column / np.sqrt(mass @ column**2)
        move *= 0.5 / max(np.max(np.abs(move[mass > 0]) / mass[mass > 0]), 1.0)
        change = (statistic(mass + move)[j] - statistic(mass - move)[j]) / 2
        is_rough[j] = not 1 / _FACTOR < change / (move @ column / mass.sum()) < _FACTOR
    return is_rough


def check_jumps(
    statistic: Statistic, mass: Array, influence: Array, step: float, rng: np.random.Generator
) -> Array:
    """Say which values jump as the weights vary by chance."""
    errors = np.sqrt(mass @ influence**2) / mass.sum()
    is_rough = np.zeros(len(errors), dtype=bool)

    def moved(move: Array, t: float) -> Array:
        return statistic(mass + t * move)

    signs = rng.choice([-1.0, 1.0], size=(_PATHS, len(mass)))
    for move in _REACH * np.minimum(np.sqrt(mass), mass) * signs:
        with suppress(InputError):  # Weights under which the statistic fails prove no jump.
            is_rough |= has_jumps(partial(moved, move), errors, step)
    return is_rough


def check_gradient(
    statistic: Statistic, mass: Array, influence: Array, rng: np.random.Generator
) -> None:
    """Compare a stated gradient with differences: a wrong one would give wrong intervals."""
    spread = np.sqrt(mass**2 @ influence**2)
    for move in 1e-3 * mass * rng.uniform(-1, 1, size=(_PROBES, len(mass))):
        ahead, behind = statistic(mass + move), statistic(mass - move)
        miss = np.abs((ahead - behind) / 2 * mass.sum() - move @ influence)
        is_wrong = ~(miss <= 1e-3 * _TOLERABLE * spread + 1e-14 * np.abs(ahead) * mass.sum())
        if is_wrong.any():
            raise InputError(
                f"gradient disagrees with the statistic in its value {is_wrong.argmax()}; correct "
                "it, or leave it out"
            )
