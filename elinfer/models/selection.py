"""From a model's conditions to the fit of its selected parameters."""

from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import Sample
from elinfer.errors import InputError, listed
from elinfer.inference.description import describe
from elinfer.inference.selection.conditions import Conditions
from elinfer.inference.selection.equations import Reduced
from elinfer.inference.selection.estimate import Selection
from elinfer.inference.selection.projection import SelectedProfile
from elinfer.models.calls import Call
from elinfer.program.solution import pick
from elinfer.progress import working
from elinfer.resources import require_memory
from elinfer.sampling.design import INDEPENDENT

WHAT = "select=True"
_FEWEST_ROWS = 20


def is_selecting(select: Any, call: Call) -> bool:
    """Check the option, and refuse those that it cannot go with."""
    if not isinstance(select, bool | np.bool_):
        raise InputError(f"select must be True or False, got {select!r}")
    if select:
        reason = "its penalties hold for independent rows of equal weight"
        call.refuse(WHAT, reason, "design", "clusters", "blocks")
        call.refuse(WHAT, "it chooses its own penalties and conditions", "penalty", "margins")
        call.refuse(WHAT, "it needs all rows, as they are", "subsample", "augment")
    return bool(select)


def counted_rows(sample: Sample) -> Array:
    """Return each row's position, as often as it was seen."""
    places = np.arange(sample.matrix.shape[0])
    return places if sample.mass is None else places.repeat(sample.mass.astype(int))


@working("selecting")
def select_parameters(
    title: str,
    conditions: Conditions,
    start: Array,
    sample: Sample,
    call: Call,
    names: Any,
    intercept: tuple[int, Array] | None = None,
) -> tuple[SelectedProfile, Any, Selection]:
    """Return a `SelectedFit`'s parts. An intercept comes with the means taken from the columns."""
    from scipy import sparse

    call.refuse(WHAT, "it selects from rows that all have a response", "predicted")
    with np.errstate(all="ignore"):
        values = conditions.values(start)
    (n, r), p = values.shape, len(start)
    if not np.isfinite(values).all():
        raise InputError(f"{WHAT} starts with all slopes at zero, where this model is not defined")
    if not values.any():
        raise InputError(
            "the start fits every row exactly, as when the response is constant, so there is no "
            "error to measure"
        )
    if r < p:
        raise InputError(f"too few conditions: g gives {r} for {p} parameters")
    if n < _FEWEST_ROWS:
        raise InputError(f"{WHAT} needs {_FEWEST_ROWS} rows or more, and there are {n}")
    require_memory(r, r, WHAT, copies=8)
    is_kept, shown = np.zeros(p, dtype=bool), sparse.eye_array(p, format="lil")
    if intercept is not None:
        is_kept[intercept[0]] = True
        shown[intercept[0]] = is_kept - intercept[1]
    reduced = Reduced(conditions, start)
    selection = Selection(reduced, start, is_kept, call.options.divergence)
    support = np.flatnonzero((selection.best.theta != 0) | is_kept)
    profile = SelectedProfile(reduced, selection.best.theta, support, shown.tocsr(), call.options)
    description = describe(title, sample, n, INDEPENDENT).named(names)
    if weak := pick(names, reduced.is_weak):
        note = (
            f"No condition responds clearly to {listed(weak)}, "
            "as with weak instruments or a rare level. Such a parameter's interval may mislead."
        )
        description = description.plus(notes=[note])
    return profile, description, selection
