"""Finding the rows that lie far from the rest of a regression's, and fitting without them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.far_rows import WithOthers
from elinfer.inference.fit import Fit
from elinfer.models.model_matrix import ModelMatrix
from elinfer.models.regression.formula_fit import FormulaFit
from elinfer.program.basis import whiten
from elinfer.program.rows import Rows
from elinfer.sampling.leverage import far_units

F = TypeVar("F", bound=FormulaFit)
G = TypeVar("G", bound=Fit)


def with_far_rows(fit_to: Callable[[ModelMatrix], F], matrix: ModelMatrix) -> F:
    """Fit a regression whose tests allow for far rows."""
    fit, sample = fit_to(matrix), matrix.sample
    # A survey's weights are no counts, and a large one does not make a row far.
    x, counts = sample.matrix[:, matrix.regressors], sample.mass
    counts = counts if matrix.call.design is None else None
    basis = whiten(rows := Rows.of(x, counts)).basis.T / np.sqrt(rows.total) @ x.T
    basis = basis if counts is None else basis * np.sqrt(counts)
    if (far := far_units(basis, None, counts)) is None:
        return fit
    found = _named(x, far.places, matrix)
    advice = "An interval can then be much too short. Check the data, or transform the column."
    if matrix.call.options.calibration == "auto":
        try:
            others = fit_to(_without(matrix, far.places))
        except (InputError, ConvergenceError):
            advice = f"The other rows alone give no fit. {advice}"
        else:
            fit = replace(_joined(fit, others), _others=others)
            advice = (
                "So tests and intervals also accept what the other rows alone "
                "accept. Estimates and standard errors are those of all rows. Check the data."
            )
    return replace(fit, _description=fit._description.plus(notes=[f"{found} {advice}"]))


def derived(source: F, derive: Callable[[F], Fit]) -> Fit:
    """Return a fit that follows from a regression's, with the same allowance for far rows."""
    fit = derive(source)
    if source._others is None:
        return fit
    try:
        others = derive(source._others)
    except InputError:  # Only the far rows make it exist, as a ratio's positive mean might.
        return fit
    return _joined(fit, others) if others.names == fit.names else fit


def _joined(fit: G, others: Fit) -> G:
    return replace(fit, _profile=WithOthers(fit._profile, others._profile), _parts={})


def _named(x: Array, places: Array, matrix: ModelMatrix) -> str:
    row, spreads = x[places[0]], x.std(axis=0)
    j = int(np.argmax(np.abs(row - x.mean(axis=0)) / np.where(spreads > 0, spreads, np.inf)))
    where = f"with {matrix.encoding.names[j]!r} at {row[j]:g}"
    if len(places) == 1:
        return f"One row, {where}, is far from the others and may decide a slope."
    return f"{len(places)} rows, one {where}, are far from the others and may decide a slope."


def _without(matrix: ModelMatrix, places: Array) -> ModelMatrix:
    sample, encoding = matrix.sample, matrix.encoding
    stays = ~np.isin(np.arange(len(sample.matrix)), places)
    kept = np.ones(len(stays), dtype=bool) if sample.kept is None else sample.kept.copy()
    kept[np.flatnonzero(kept)[places]] = False
    if encoding.table is not None:
        encoding = encoding._replace(table=encoding.table[stays])
    sample = replace(
        sample,
        matrix=sample.matrix[stays],
        mass=None if sample.mass is None else sample.mass[stays],
        clusters=None if sample.clusters is None else sample.clusters[stays],
        kept=kept,
        labels=sample.labels._replace(index=None),
    )
    return matrix._replace(sample=sample, encoding=encoding)
