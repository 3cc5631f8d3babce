"""Average marginal effects, adjusted means, and their differences and ratios."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from elinfer.errors import InputError, listed
from elinfer.inference.contrasts import selector
from elinfer.inference.derived.averages import Averages, averaged
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit
from elinfer.inference.links import IDENTITY, LOG
from elinfer.models.after_fit.counterfactuals import Counterfactuals, counterfactuals
from elinfer.models.regression.index_fit import IndexFit
from elinfer.resources import require_memory


def marginal_effects(fit: IndexFit, columns: Any, at: Any) -> Fit:
    rows, parts, names, steps, rough = counterfactuals(fit, at), [], [], [], []
    chosen = rows.columns if columns is None else _as_list(columns)
    absorbed = [column for column in chosen if rows.is_absorbed(column)]
    if absorbed and (columns is not None or absorbed == chosen):
        raise InputError(_absorbed_note(absorbed))
    _check_free(rows, at if rows.link is not IDENTITY else None)
    for column in (each for each in chosen if each not in absorbed):
        if (found := rows.levels(column)) is not None:
            name, levels, base = found
            parts.append(_means(rows, column, levels).times(_against(rows, levels, base)))
            is_number = levels == [0, 1] and name == column and column in rows.names
            names += [name] if is_number else [f"{name}[T.{x}]" for x in levels if x != base]
            steps.append(column)
        elif (slope := rows.slope(column)) is not None:
            parts.append(slope)
            names.append(column)
        else:
            rough.append(column)
    notes = [f"The effects of {listed(steps)} are changes from the base level."] * bool(steps)
    notes += [_absorbed_note(absorbed)] if absorbed else []
    if rough:
        notes.append(
            f"The mean jumps with {listed(rough)}, or is infinitely steep, and so has no average "
            f"slope; compare chosen values, as in contrast({rough[0]!r}, [low, high])."
        )
    if not parts or (rough and columns is not None):
        raise InputError(
            notes[-1] if rough else "the model has no column that could have an effect"
        )
    description = _described(fit, rows, "Average marginal effects", names, at, notes)
    again = partial(marginal_effects, columns=columns, at=at)
    return averaged(fit, _stacked(parts), rows.link is IDENTITY, description, again)


def adjusted_means(fit: IndexFit, column: Any, values: Any, at: Any) -> Fit:
    rows = counterfactuals(fit, at)
    _check_free(rows, [column, *(at or ())])
    values = _values(rows, column, values)[0]
    description = _described(fit, rows, f"Adjusted means by {column}", values, at)
    again = partial(adjusted_means, column=column, values=values, at=at)
    return averaged(fit, _means(rows, column, values), rows.link is IDENTITY, description, again)


def contrast(fit: IndexFit, column: Any, values: Any, control: Any, kind: str, at: Any) -> Fit:
    """Return the differences, or the logarithms of the ratios."""
    if kind not in ("difference", "ratio"):
        raise InputError(f"kind must be 'difference' or 'ratio', got {kind!r}")
    rows = counterfactuals(fit, at)
    # In a linear difference, the absorbed part of a column in `at` cancels.
    cancels = rows.link is IDENTITY and kind == "difference"
    _check_free(rows, [column] if cancels else [column, *(at or ())])
    values, base = _values(rows, column, values)
    if control is not None:
        values, base = values if control in values else [control, *values], control
    if len(values) < 2:
        raise InputError(f"a contrast needs two values of {column!r} or more, got {values}")
    means, against = _means(rows, column, values), _against(rows, values, base)
    sign = "-" if kind == "difference" else "/"
    names = [f"{value} {sign} {base}" for value in values if value != base]
    description = _described(fit, rows, f"Adjusted {kind}s by {column}", names, at)
    again = partial(contrast, column=column, values=values, control=base, kind=kind, at=at)
    if kind == "difference":
        return averaged(fit, means.times(against), rows.link is IDENTITY, description, again)
    if means.estimate.min() <= 0:
        low = int(means.estimate.argmin()) // len(rows.suffixes)
        raise InputError(
            f"a ratio needs positive means, but that at {column} = {values[low]!r} is "
            f"{means.estimate.min():.4g}; use kind='difference'"
        )
    return averaged(fit, means.log().times(against), rows.link is LOG, description, again)


def _check_free(rows: Counterfactuals, columns: Any) -> None:
    if absorbed := [column for column in columns or () if rows.is_absorbed(column)]:
        raise InputError(_absorbed_note(absorbed))


def _absorbed_note(columns: list[Any]) -> str:
    return (
        f"The effects absorb {listed(columns)}, so the fit cannot tell what changing such a column "
        "would do; only its interactions have coefficients."
    )


def _as_list(values: Any) -> list[Any]:
    return [values] if np.ndim(values) == 0 else np.asarray(values, dtype=object).tolist()


def _values(rows: Counterfactuals, column: Any, values: Any) -> tuple[list[Any], Any]:
    """Return the values to set a column to, and the one that others are compared with."""
    found = rows.levels(column)
    if values is None:
        if found is None:
            raise InputError(f"{column!r} has no levels; give the values to set it to")
        return found[1:]
    if not (values := _as_list(values)) or len(set(values)) < len(values):
        raise InputError(f"values must list one or more different values, got {values!r}")
    return values, values[0]


def _means(rows: Counterfactuals, column: Any, values: list[Any]) -> Averages:
    count = len(values) * len(rows.suffixes)
    require_memory(len(rows.x), count, f"{len(values):,} levels of {column!r}", copies=5)
    return _stacked([rows.mean(column, value) for value in values])


def _stacked(parts: list[Averages]) -> Averages:
    return Averages(*map(np.concatenate, zip(*parts, strict=True)))


def _against(rows: Counterfactuals, values: list[Any], base: Any) -> Any:
    others = [k for k, value in enumerate(values) if value != base]
    each = selector(others, len(values)) - selector([values.index(base)], len(values))
    return np.kron(each, np.eye(len(rows.suffixes)))


def _described(
    fit: Fit, rows: Counterfactuals, title: str, names: Sequence[Any], at: Any,
    notes: Sequence[str] = (),
) -> Description:  # fmt: skip
    fixed = {"at": ", ".join(f"{column} = {value}" for column, value in at.items())} if at else {}
    names = [f"{name}{end}" if end else name for name in names for end in rows.suffixes]
    return fit._description.about(title, names, rows.terms).plus(fixed, notes)
