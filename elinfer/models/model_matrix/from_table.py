"""A model matrix from a formula and a table, in memory or in chunks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elinfer.arrays import Array, is_chunked
from elinfer.data.columns import as_frame, check_aligned, column_of
from elinfer.data.encoding import Encoder, first_missing, first_of_each_level
from elinfer.data.factors import FactorOutcome, identifier
from elinfer.data.formulas import (
    Terms,
    columns_of,
    factors_of,
    parse_model,
    parse_side,
    split_effects,
)
from elinfer.data.reading import checked_blocks
from elinfer.data.sample import Sample, as_matrix, missing_message
from elinfer.data.sources import SUBSAMPLE_SIZE
from elinfer.data.times import as_days, holds_times
from elinfer.errors import InputError
from elinfer.models.calls import Call, complete_rows, margin_columns
from elinfer.models.model_matrix.effects import Effect, absorbed_terms, effect_codes
from elinfer.models.model_matrix.matrix import (
    INSTRUMENTS,
    OFFSET,
    REGRESSORS,
    RESPONSE,
    SINGLE,
    TRIALS,
    Encoding,
    ModelMatrix,
    Parts,
    joined,
)
from elinfer.models.model_matrix.rounding import rounding_of_terms
from elinfer.resources import require_memory


def matrix_from_table(
    formula: str,
    data: Any,
    instruments: Any,
    singles: list[Any],
    call: Call,
    has_controls: bool,
    predicted: Any = None,
) -> ModelMatrix:
    """`singles` holds the offset, the weights and the trials: each a term, values or None.

    So is `predicted`, which takes the response's place.
    """
    if not is_chunked(data):
        data = as_frame(data, "data")
    elif not hasattr(data, "columns"):
        raise TypeError("a formula needs named columns; pass Dask arrays as (y, X)")
    formula, effects = split_effects(formula)
    taken = columns_of(effects) + [predicted] * isinstance(predicted, str)
    columns = [label for label in data.columns if label not in taken]
    sides, offset = _parse(formula, instruments, columns), singles[0]
    if predicted is not None:
        data, terms = _single(data, predicted, "predicted")
        sides[RESPONSE] = as_response(terms)
    for (part, role), given in zip(SINGLE.items(), singles, strict=True):
        if given is not None:
            data, sides[part] = _single(data, given, role)
    if is_chunked(data):
        if effects:
            raise InputError("absorbed effects need the rows in memory; pass data.compute()")
        (sample, encoders, complete), rows = _in_chunks(sides, data, call), None
        coded: tuple[Effect, ...] = ()
    else:
        known, call = margin_columns(call.margins), call.with_columns_of(data)
        used = columns_of(sum(sides, ())) + known + columns_of(effects)
        complete, sample = complete_rows(data, used, call)
        coded = effect_codes(effects, complete)
        encoders = _encoders(sides, complete, coded, has_controls, call.counts(sample))
        sample = replace(sample, matrix=_matrix(encoders, complete))
        rows = _table_behind(encoders[REGRESSORS], complete)
    own, shift = encoders[REGRESSORS], encoders[OFFSET] if isinstance(offset, str) else None
    both, behind = [own, encoders[INSTRUMENTS]], rows
    if behind is None or instruments is not None:
        behind = complete[columns_of(sides[REGRESSORS] + sides[INSTRUMENTS])]
    rounding = partial(rounding_of_terms, both, behind, REGRESSORS)
    parts = tuple(encoders[k] if sides[k] else None for k in (RESPONSE, OFFSET, REGRESSORS, TRIALS))
    encoding = Encoding(own.names, True, offset is not None, own, shift, rows, rounding, parts)
    matrix = ModelMatrix.of(sample, _names(encoders), call, encoding)
    return matrix._replace(effects=coded)


def _table_behind(encoder: Encoder, frame: Any) -> Any:
    """Return an encoder's columns, with days for the times that it reads as numbers."""
    table = frame.take([*map(frame.columns.get_loc, encoder.columns)], axis=1)
    for label, dtype in zip(encoder.columns, table.dtypes, strict=True):
        if dtype.kind in "mMO" and label in encoder.measured and holds_times(frame[label]):
            table[label] = as_days(frame[label])
    return table


def _parse(formula: str, instruments: Any, columns: list[Any]) -> list[Terms]:
    """Return the terms of each part, of which the single columns are still empty."""
    if instruments is not None and not isinstance(instruments, str):
        raise TypeError("with a formula, instruments must be one too, such as 'b + z1 + z2'")
    response, regressors = parse_model(formula, columns)
    others = () if instruments is None else parse_side(instruments, columns)
    if instruments is not None and not others:
        raise InputError(f"instruments={instruments!r} has no terms")
    return [as_response(response), (), regressors, others, (), ()]


def as_response(terms: Terms) -> Terms:
    return tuple(tuple(FactorOutcome(factor.code) for factor in term) for term in terms)


def _single(frame: Any, given: Any, role: str) -> tuple[Any, Terms]:
    """Return the term of one column. Values join the table, to be checked like its own."""
    if not isinstance(given, str):
        if is_chunked(frame):
            raise InputError(f"on a Dask frame, give the {role} as a column's name")
        check_aligned(given, role, len(frame), frame.index)
        frame, values, given = frame.copy(deep=False), as_matrix(given, role)[0], f"{role}="
        frame[given] = values[:, 0]
    columns = list(frame.columns)
    return frame, parse_side(f"0 + {identifier(given) if given in columns else given}", columns)


def _names(encoders: list[Encoder]) -> Parts:
    parts = [each.names for each in encoders]
    parts[OFFSET] = parts[OFFSET] or ["offset"]
    return parts


def _matrix(encoders: list[Encoder], frame: Any) -> Array:
    require_memory(len(frame), len(joined(_names(encoders))), "the regression")
    parts = [each.matrix(frame) for each in encoders]
    if not encoders[OFFSET].names:
        parts[OFFSET] = np.zeros((len(frame), 1))
    return np.hstack(parts)


def _encoders(
    sides: list[Terms], frame: Any, effects: tuple[Effect, ...], has_controls: bool, counts: Any
) -> list[Encoder]:
    parts = (REGRESSORS, INSTRUMENTS) if effects or has_controls else ()
    absorbed = {part: absorbed_terms(sides[part], frame, effects) for part in parts}
    return [
        Encoder(side, frame, len(frame), absorbed.get(part, ()), counts)
        for part, side in enumerate(sides)
    ]


def _in_chunks(sides: list[Terms], frame: Any, call: Call) -> tuple[Sample, list[Encoder], Any]:
    """Also return some complete rows of the frame."""
    from elinfer.data.dask_source import DaskSource

    call.refuse("a Dask frame", "it is read in chunks", "blocks", "margins", "design")
    factors, used = factors_of(sum(sides, ())), columns_of(sum(sides, ()))
    if any(factor.is_stateful for factor in factors):
        raise InputError(
            "on a Dask frame, compute terms that need a whole column (center, scale, poly, "
            "splines) beforehand"
        )
    weights, missing, clusters = call.freq_weights, call.missing, call.clusters
    if isinstance(clusters, list | tuple):
        raise InputError("on a Dask frame, clusters is the name of one column")
    clusters = column_of(frame, clusters, "clusters") if isinstance(clusters, str) else clusters
    read = dict.fromkeys([*used, weights] if isinstance(weights, str) else used)
    frame = frame[[column_of(frame, label, "data").name for label in read]]

    def is_complete(block: Any) -> Array:
        if missing == "raise" and (where := first_missing(block, used, "data")):
            raise InputError(missing_message(*where))
        return block[used].notna().all(axis=1).to_numpy()

    def examples_in(block: Any, mass: Array | None) -> Any:
        block = block[is_complete(block) & (mass is None or ~np.isnan(mass))]
        return first_of_each_level(factors, block) if len(block) else None

    examples, n_rows = as_frame(frame._meta, "data"), 0
    has_text = any(dtype.kind not in "fiub" for dtype in examples.dtypes)
    if has_text or any(factor.is_category(factor.values(examples, {})) for factor in factors):
        # One pass finds the levels, so that all partitions get the same dummies.
        source = DaskSource(frame, weights)
        examples = source.fold(
            examples_in, lambda *both: first_of_each_level(factors, _union(both))
        )
        if examples is None:
            raise InputError("data has no complete rows")
        n_rows = int(source.total)
    encoders = [Encoder(side, examples, n_rows) for side in sides]
    names = joined(_names(encoders))

    def matrix(block: Any) -> Array:
        if (is_kept := is_complete(block)).all():
            return _matrix(encoders, block)
        values = np.full((len(block), len(names)), np.nan)
        if is_kept.any():
            values[is_kept] = _matrix(encoders, block[is_kept])
        return values

    sample = checked_blocks(frame, "data", weights, missing, matrix, names, clusters=clusters)
    some = sample.matrix.source.subsample(SUBSAMPLE_SIZE).whole()[0]
    return sample, encoders, some.dropna()


def _union(frames: tuple[Any, ...]) -> Any:
    """Join partitions. pandas makes numbers of categories whose levels differ between them."""
    import pandas as pd

    kinds = {label: "category" for label, kind in frames[0].dtypes.items() if kind == "category"}
    return pd.concat(frames).astype(kinds)
