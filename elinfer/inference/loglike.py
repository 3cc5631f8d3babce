"""The empirical likelihood itself, Σ log(n·wᵢ), and its gradient, for samplers."""

from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.profile import Kind, Profile, conditions_of
from elinfer.program.batch import solve_batch
from elinfer.program.divergences import EL, ET
from elinfer.resources import spans

_CELLS_AT_ONCE = 2**20
#: In standard errors. Only the conditions are differenced, and most are linear in θ.
_STEP = 1e-4


def evaluate(profile: Profile, thetas: Array, wants_gradient: bool) -> Array:
    """Return the log-likelihood, or its gradient, at each row of `thetas`."""
    divergence = profile.options.divergence
    if divergence not in (EL, ET) or profile.kind is Kind.PENALIZED:
        cause = divergence.name if divergence not in (EL, ET) else "a penalized one"
        raise InputError(f"a likelihood needs the divergence 'el' or 'et', and this is {cause}")
    if not len(thetas):
        return np.empty(thetas.shape if wants_gradient else 0)
    if (first := conditions_of(profile, profile.estimate[None])) is None:
        if divergence != EL or wants_gradient:
            raise InputError(
                "a gradient and the tilted likelihood need smooth conditions in memory, with no "
                "parameter profiled out; this fit has only EL's loglike"
            )
        return np.array([-profile.at(theta).statistic / 2 for theta in thetas])
    parts = spans(len(thetas), _CELLS_AT_ONCE // first[0].size)
    return np.concatenate([_of_batch(profile, thetas[part], wants_gradient) for part in parts])


@np.errstate(all="ignore")
def _of_batch(profile: Any, thetas: Array, wants_gradient: bool) -> Array:
    rows, masses = profile.conditions_at(thetas)
    is_defined = np.isfinite(rows).all(axis=(1, 2))
    rows, options = np.where(is_defined[:, None, None], rows, 1.0), profile.options
    batch = solve_batch(rows, options.divergence, masses=masses, solver=options.solver)
    mass = np.ones(rows.shape[1]) if masses is None else masses[0]
    scores = np.where(mass > 0, (rows @ batch.points[..., None])[..., 0], 0.0)
    weights = options.divergence.weight(scores)
    weights /= (level := (weights @ mass / mass.sum())[:, None])
    carried = weights * mass
    # On the hull's edge tilting has weights, but some are zero: it gains less than theirs would.
    gain = 2 * options.divergence.gain(scores) @ mass
    exists = batch.has_weights & is_defined & np.isclose(gain, batch.statistics, 1e-6, 1e-6)
    is_unsure = np.isnan(batch.statistics)
    if not wants_gradient:
        # A tilted weight may underflow, though its logarithm is known.
        logs = scores - np.log(level) if options.divergence == ET else np.log(weights)
        return np.where(is_unsure, np.nan, np.where(exists, logs @ mass, -np.inf))

    # The derivative in each row's conditions. EL's multiplier is at its optimum, but ET's is not.
    pulls = carried[..., None] * batch.points[:, None]
    if options.divergence == ET:
        inverse = np.linalg.pinv((rows.mT * carried[:, None]) @ rows, hermitian=True)
        shift = inverse @ (mass @ rows)[..., None]
        pulls = (mass - carried * (1 + (rows @ shift)[..., 0]))[..., None] * batch.points[:, None]
        pulls -= carried[..., None] * shift.mT
    steps, slopes = _STEP * np.where(profile.errors > 0, profile.errors, 1.0), []
    for move, step in zip(np.diag(steps), steps, strict=True):
        change = profile.conditions_at(thetas + move)[0] - profile.conditions_at(thetas - move)[0]
        slopes.append(np.sum(pulls * change, axis=(1, 2)) / (2 * step))
    return np.where((exists & ~is_unsure)[:, None], np.column_stack(slopes), np.nan)
