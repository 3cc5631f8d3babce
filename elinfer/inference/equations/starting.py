"""From a user's guess to a consistent estimate, with numerical steps that suit each parameter."""

from functools import partial

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.equations.model import Stencil
from elinfer.inference.equations.objective import MemoryObjective
from elinfer.inference.jumps import has_jumps
from elinfer.program.basis import whiten
from elinfer.program.rows import Rows

# A numerical derivative's step changes the conditions by about this share of their size.
_RELATIVE_CHANGE = 1e-4
_MAX_REWEIGHTINGS = 5


def adapt_steps(objective: MemoryObjective, theta: Array) -> tuple[Stencil, Array]:
    """Find steps that suit each parameter's own scale, and say for which one was found."""
    stencil = objective.stencil
    steps, is_smooth = stencil.steps.copy(), np.zeros(len(theta), dtype=bool)
    with np.errstate(all="ignore"):
        centre = objective.model.moments(theta[None])[0]
        sizes = np.hypot.reduce(centre, axis=1)
        sizes[sizes == 0] = np.inf
        for j, axis in enumerate(np.eye(len(theta))):
            step, widest = steps[j], (stencil.upper[j] - stencil.lower[j]) / 4
            side = 1.0 if stencil.upper[j] - theta[j] >= theta[j] - stencil.lower[j] else -1.0
            for _ in range(25):
                step = np.exp2(np.floor(np.log2(min(step, widest))))  # So that θ + step is exact.
                moved = objective.model.moments((theta + side * step * axis)[None])[0]
                change = np.max(np.hypot.reduce(moved - centre, axis=1) / sizes) / _RELATIVE_CHANGE
                if 0.2 < change < 5 or (0 < change < 1 and 2 * step > widest):
                    steps[j], is_smooth[j] = step, True
                    break
                step /= np.clip(change, 1e-3, 1e3) if np.isfinite(change) else 1e3
    return stencil._replace(steps=steps), is_smooth


def jumping_conditions(objective: MemoryObjective, theta: Array, stencil: Stencil) -> Array:
    """Say which conditions jump within a standard error or two of a consistent estimate."""
    mass = np.ones(objective.n_rows) if objective.mass is None else objective.mass

    def means(move: Array, t: float) -> Array:
        point = np.clip(theta + t * move, stencil.lower, stencil.upper)
        return objective.model.moments(point[None])[0] @ mass / objective.n

    with np.errstate(all="ignore"):
        errors = np.sqrt(objective.model.moments(theta[None])[0] ** 2 @ mass) / objective.n
        sizes, steps = np.where(errors > 0, errors, np.inf), np.diag(stencil.steps)
        slopes = np.column_stack([(means(step, 1) - means(step, -1)) / 2 / sizes for step in steps])
        if not np.isfinite(slopes).all():
            return np.zeros(len(errors), dtype=bool)
        # Each parameter moves alone, by twice the error that it would have with the others known.
        moves = steps * 2 / np.maximum(np.hypot.reduce(slopes, axis=0), 1e-300)
        return np.any([has_jumps(partial(means, move), errors, 1e-5) for move in moves], axis=0)


def method_of_moments(objective: MemoryObjective, start: Array) -> Array:
    """Return an iterated GMM estimate.

    Far from the truth no weighting of the conditions is reliable, so several are tried for the
    first step, until one leads to a point that the data do not reject.
    """
    rows, p = objective.rows(start), len(start)
    scaling = _scaling(rows)
    plausible = (
        special.chdtri(objective.n_conditions - p, 1e-3) if objective.n_conditions > p else 1e-6
    )
    found: list[tuple[float, Array]] = []
    for weighting in (scaling, scaling[:, :p], _weighting(rows, p), np.eye(len(scaling))):
        theta = _least_squares(objective, start, weighting)
        for _ in range(_MAX_REWEIGHTINGS if theta is not None else 0):
            assert theta is not None
            rows = objective.rows(theta)
            weighting = _weighting(rows, p)
            misfit = objective.n * np.sum((rows.mean() @ weighting) ** 2)
            is_settled = bool(found) and abs(misfit - found[-1][0]) <= 0.01 * misfit + 1e-12
            found.append((misfit, theta))
            if is_settled or (theta := _least_squares(objective, theta, weighting)) is None:
                break
        if found and min(misfit for misfit, _ in found) <= plausible:
            break
    if not found:
        raise ConvergenceError(f"g is not finite close to {start}; give another start, or bounds")
    return min(found, key=lambda each: each[0])[1]


def _least_squares(objective: MemoryObjective, origin: Array, weighting: Array) -> Array | None:
    """Minimize the weighted mean conditions by a trust-region search, or return None."""
    from scipy.optimize import least_squares

    objective.stencil = stencil = adapt_steps(objective, origin)[0]
    units = stencil.steps / _RELATIVE_CHANGE

    def place(moves: Array) -> Array:
        return np.clip(origin + moves * units, stencil.lower, stencil.upper)

    def misses(moves: Array) -> Array:
        return np.sqrt(objective.n) * objective.rows(place(moves)).mean() @ weighting

    bounds = (stencil.lower - origin) / units, (stencil.upper - origin) / units
    method = "dogbox" if np.isfinite(bounds).any() else "trf"
    try:
        with np.errstate(all="ignore"):
            found = least_squares(
                misses, 0 * origin, "3-point", bounds, method, ftol=1e-10, xtol=1e-10, gtol=1e-10
            )
    except InputError:
        raise
    except ValueError:  # SciPy's answer to conditions that are not finite.
        return None
    return place(found.x)


def _scaling(rows: Rows) -> Array:
    sizes = np.sqrt(rows.mean_squares())
    return np.diag(1 / np.where(sizes > 0, sizes, 1.0))


def _weighting(rows: Rows, n_parameters: int) -> Array:
    """Whiten the conditions if the rows can support that, and scale them if not."""
    if rows.n_rows > 5 * rows.n_columns and (whitening := whiten(rows)).rank >= n_parameters:
        return whitening.basis
    return _scaling(rows)
