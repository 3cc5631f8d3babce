"""Many controls: absorbed, by least squares on all or on some, or by a learner."""

from dataclasses import replace
from typing import Any

import numpy as np

from elinfer.arrays import Array, Matrix, is_chunked, is_sparse, to_dense
from elinfer.data.columns import as_frame, check_aligned, column_of, is_category
from elinfer.data.factors import identifier
from elinfer.data.formulas import columns_of, parse_model, parse_side, split_effects
from elinfer.data.sample import absent_rows, as_matrix
from elinfer.errors import InputError
from elinfer.models.calls import Call
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix, model_matrix
from elinfer.models.model_matrix.effects import effect_codes
from elinfer.models.panel.cross_fitting import Folds, by_learners
from elinfer.models.panel.effects import (
    checked_block,
    effect_facts,
    fit_linear,
    length,
    lone_notes,
    model_places,
)
from elinfer.models.panel.fit import PanelFit, panel_fit
from elinfer.models.panel.partialling import fit_partialled, row_weights, solve
from elinfer.models.panel.screening import Screening
from elinfer.resources import require_memory
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.controlled import Controlled

#: Least squares holds controls up to this share of the rows that the other terms leave.
_FULLEST = 0.9
_DOUBT = (
    "The controls predict a regressor through more small coefficients than these rows can learn, "
    "so the estimates may still be confounded. Their errors, p-values and intervals are NaN. Use "
    "fewer controls, or name a learner if you know that it fits the response well."
)


def read_with_controls(
    formula: Any, data: Any, controls: Any, call: Call, has_learner: bool, **parts: Any
) -> tuple[ModelMatrix, Matrix]:
    """Return the model's matrix, with text controls as effects, and the others in its rows."""
    if is_chunked(data):
        raise InputError("a model with controls needs the rows in memory")
    names = [controls] if isinstance(controls, str) else controls
    if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
        frame = as_frame(data, "data")
        controls = frame[[column_of(frame, name, "controls").name for name in names]]
    controls, texts = _split(controls, has_learner)
    values, labels = as_matrix(controls, "controls")
    has_formula = isinstance(formula, str)
    rows = as_frame(data, "data") if has_formula else as_matrix(formula, "y")[0]
    if len(rows) != values.shape[0]:
        raise InputError(f"controls has {values.shape[0]:,} rows, and the data {len(rows):,}")
    if has_formula and labels.index is not None:
        check_aligned(labels.by_row(np.zeros(len(rows))), "controls", len(rows), rows.index)
    is_absent = absent_rows(values, labels, "controls", call.missing)
    if is_absent is not None and has_formula:  # Such a row goes as one without a response does.
        response = columns_of(parse_model(split_effects(formula)[0], list(rows.columns))[0])[0]
        data = rows.copy(deep=False)
        data[response] = column_of(rows, response, "data").mask(is_absent)
    elif is_absent is not None:
        formula = np.where(is_absent[:, None], np.nan, rows)
    matrix = model_matrix(formula, data, call, has_controls=True, **parts)
    values = values if is_sparse(values) else np.asarray(values, dtype=float)
    kept = slice(None) if matrix.sample.kept is None else matrix.sample.kept
    if texts is not None:
        terms = parse_side(" + ".join(["0", *map(identifier, texts.columns)]), list(texts.columns))
        effects = {x.name: x for x in (*effect_codes(terms, texts[kept]), *matrix.effects)}
        matrix = matrix._replace(effects=tuple(effects.values()))
    return matrix, values[kept]


def _split(controls: Any, has_learner: bool) -> tuple[Any, Any]:
    """Return the numbers, and the categories if any. A learner sees those too, as dummies."""
    import pandas as pd

    if not isinstance(controls, pd.DataFrame):
        return controls, None
    columns = [column for _, column in controls.items()]
    if not (places := [k for k, column in enumerate(columns) if is_category(column)]):
        return controls, None
    for k in places:
        column = columns[k]
        if (count := column.nunique()) > max(len(column) / 2, 2):
            raise InputError(
                f"controls: column {column.name!r} is text with {count:,} different values in "
                f"{len(column):,} rows. If it holds numbers, convert it"
            )
        columns[k] = pd.DataFrame({column.name: 0.0}, column.index)
        if has_learner:
            require_memory(len(column), count, f"the control {column.name!r}")
            columns[k] = pd.get_dummies(column, str(column.name), " = ", dtype=float)
        columns[k].iloc[column.isna().to_numpy()] = np.nan
    return pd.concat(columns, axis=1), controls.iloc[:, places].rename(columns=str)


def fit_with_controls(
    title: str, matrix: ModelMatrix, controls: Matrix, learner: Any, estimator: str
) -> PanelFit:
    block = checked_block(matrix, "a model with controls")
    weights, used = row_weights(matrix, block), model_places(matrix)
    codes = [each.codes for each in matrix.effects] or [np.zeros(len(block), dtype=int)]
    if learner is None and _suits_least_squares(matrix, controls, codes):
        purpose = "least squares on the controls (or pass learner='lasso')"
        require_memory(len(block), controls.shape[1], purpose, copies=5)
        held = Controlled(codes, weights, to_dense(controls).T)
        said = f"{len(held.axes):,}, by least squares" * bool(len(held.axes))
        return _with_controls(fit_linear(title, matrix, estimator, held), said)
    effects, raw = Absorbed(codes, weights), block.T[: matrix.instruments.stop].copy()
    raw[RESPONSE] -= block[:, OFFSET]
    # An exogenous regressor is among the instruments too, and must lose the same in both.
    others, places = np.unique(raw[used[1:]], axis=0, return_inverse=True)
    targets, folds = np.vstack([raw[RESPONSE], others]), Folds(matrix, raw[used], controls, effects)
    if learner is None or (isinstance(learner, str) and learner == "lasso"):
        screening = Screening(folds, controls, targets)
        held, count = screening.held(), len(screening.factors)
        said = f"{controls.shape[1]:,}, of which the lasso keeps {len(held.controls) - count}"
        said += f" beside {count} factors" * bool(count)
        fit = _with_controls(fit_linear(title, matrix, estimator, held), said)
        return replace(fit, _doubt=_DOUBT) if learner is None and screening.has_missed() else fit
    left, described = by_learners(folds, controls, targets, learner)
    columns, sizes = np.zeros_like(raw), np.array([length(each, weights) for each in raw])
    columns[used] = left[np.append(0, 1 + places)]
    absorbed = effects if matrix.effects else None
    solved = solve(matrix, columns * np.sqrt(weights), sizes, "the controls", absorbed, estimator)
    fitted = block[:, RESPONSE] - columns[RESPONSE] + solved.estimate @ columns[matrix.regressors]
    facts = {"controls": f"{controls.shape[1]:,}, in {folds.count} folds", "learner": described}
    own = fit_partialled(title, matrix, solved, sizes[RESPONSE], absorbed)
    return panel_fit(own, matrix, fitted, effect_facts(matrix) | facts, lone_notes(matrix))


def _with_controls(fit: PanelFit, said: str) -> PanelFit:
    return replace(fit, _description=fit._description.plus({"controls": said} if said else {}))


def _suits_least_squares(matrix: ModelMatrix, controls: Matrix, codes: list[Array]) -> bool:
    block, count = matrix.sample.matrix, controls.shape[1]
    # Copies of a row teach nothing more of the coefficients.
    digests = controls @ np.cos(np.arange(count)) + block @ np.sin(1 + np.arange(block.shape[1]))
    rows = np.unique(np.vstack([digests, *codes])[:, row_weights(matrix, block) > 0], axis=1)
    levels = sum(each.max() for each in codes) + 1
    return count <= max(
        _FULLEST * (rows.shape[1] - levels - len(matrix.encoding.names)), len(codes)
    )
