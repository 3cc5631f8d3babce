"""A regression's mean over its own rows, had one column held other values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.columns import is_category
from elinfer.data.encoding import Encoder
from elinfer.data.sources import source_of
from elinfer.errors import InputError, listed
from elinfer.inference.derived.averages import ANY, Averages
from elinfer.inference.links import LOG, LOGIT, PROBIT
from elinfer.models.model_matrix import OFFSET, RESPONSE
from elinfer.models.regression.index_fit import IndexFit


class Counterfactuals(ABC):
    """The rows of a fit, with the columns in `at` set to one value each."""

    #: What ends the name of each of the averages that one value of a column gives.
    suffixes: Sequence[str] = ("",)

    def __init__(self, fit: IndexFit, at: Mapping[Any, Any] | None) -> None:
        import pandas as pd

        matrix, source = fit._matrix, source_of(fit._matrix.sample)
        if not source.is_local or matrix.call.subsample is not None:
            raise InputError(
                "an average over the rows needs all of them in memory, and no subsample=; fit a "
                "sample of the table, or use predict"
            )
        block, mass = source.whole()
        self.encoder, self.names = matrix.encoding.regressors, matrix.encoding.names
        self.link = fit._link
        self.coefficients, mass = fit._shifted or (fit._profile.estimate, mass)
        self.observed = self.x = block[:, matrix.regressors]
        self.table = matrix.encoding.table
        if self.encoder is None:
            self.table = pd.DataFrame(self.x, columns=self.names)
        #: What knows the terms behind the averages' names.
        self.terms: Any = fit
        self._absorbs = fit._absorbs
        mass = np.ones(len(block)) if mass is None else mass
        weights = np.ones(len(block)) if (own := matrix.weights_of(block)) is None else own
        self.weights = weights / np.average(weights, weights=mass)
        self.shares = self.weights * mass / mass.sum()
        self.sampled, self.offset = self.table, block[:, OFFSET]
        if at is not None and not isinstance(at, Mapping):
            raise TypeError("at must map columns to values, as in at={'age': 40}")
        for column, value in (at or {}).items():
            self.table, self.x = self._with(column, _one(value, column)), self.x.copy()
            self.x[:, self._places(column)] = self._encoded(self.table, column)

    @property
    def columns(self) -> list[Any]:
        """The columns that vary, which an intercept does not."""
        table = self.sampled
        return [name for name in table if (table[name] != table[name].iloc[0]).any()]

    def check(self, column: Any) -> None:
        if column not in list(self.table.columns):
            raise InputError(
                f"the regressors use no column {column!r}; they use {listed(self.table.columns)}"
            )

    def is_absorbed(self, column: Any) -> bool:
        """Whether the effects hold the column's own part in the mean."""
        self.check(column)
        return self._absorbs(self.sampled[column])

    def levels(self, column: Any) -> tuple[Any, list[Any], Any] | None:
        """Return the name, levels and base level of a category or of a column of 0 and 1."""
        self.check(column)
        if self.encoder is not None and (found := self.encoder.category(column)):
            return found
        values = self.sampled[column]
        if not is_category(values) and not ((values == 0) | (values == 1)).all():
            return None
        levels = values.drop_duplicates().sort_values().tolist()
        return column, levels, levels[0]

    def _with(self, column: Any, values: Any) -> Any:
        self.check(column)
        table = self.table.copy(deep=False)
        table[column] = values
        return table

    def _places(self, column: Any) -> list[int]:
        return [self.names.index(column)] if self.encoder is None else self.encoder.places(column)

    def _encoded(self, table: Any, column: Any) -> Array:
        if self.encoder is None:
            return table[[column]].to_numpy(float)
        return self.encoder.matrix(table, column)

    def mean(self, column: Any, value: Any) -> Averages:
        """Return the average mean, had every row held this value."""
        places = self._places(column)
        move = self._encoded(self._with(column, _one(value, column)), column) - self.x[:, places]
        return self._moved(places, move)

    def slope(self, column: Any) -> Averages | None:
        """Return the average derivative of the mean in a column, or None if the mean jumps."""
        places = self._places(column)
        if self.encoder is None or self.encoder.is_linear_in(column):
            one, zero = (self._encoded(self._with(column, end), column) for end in (1.0, 0.0))
            move = one - zero
        else:
            try:
                move, coarse = (self._quotients(column, step) for step in (1e-6, 1e-5))
            except InputError:  # Such as the levels of C(round(x)).
                return None
            sizes = self.shares @ np.abs(move)
            is_flat = (sizes == 0) & (np.ptp(self.x[:, places], axis=0) > 0)
            is_flat &= self.table[column].nunique() > 1
            if is_flat.any() or np.any(self.shares @ np.abs(move - coarse) > 1e-2 * sizes):
                return None
        return self._along(places, move, column)

    def _quotients(self, column: Any, step: float) -> Array:
        """Differentiate the regressors, within the range on which a spline is defined."""
        values, seen = (each[column].to_numpy(float) for each in (self.table, self.sampled))
        steps = step * np.clip(np.abs(values), 1e-3 * seen.std(), seen.std())
        low, high = np.minimum(values, seen.min()), np.maximum(values, seen.max())
        behind, ahead = np.maximum(values - steps, low), np.minimum(values + steps, high)
        first, second = (self._encoded(self._with(column, end), column) for end in (behind, ahead))
        return (second - first) / (ahead - behind)[:, None]

    @abstractmethod
    def _moved(self, places: list[int], move: Array) -> Averages:
        """Return the average mean after a move of some regressors."""

    @abstractmethod
    def _along(self, places: list[int], move: Array, column: Any) -> Averages:
        """Return the average derivative of the mean along the move that a column makes."""


class _OfMean(Counterfactuals):
    """Those of a mean μ(x′b).

    Where effects or controls are partialled out, a row starts from its own response in place of
    its fitted mean. The response already holds them, so their errors need no estimate.
    """

    def __init__(self, fit: IndexFit, at: Mapping[Any, Any] | None) -> None:
        super().__init__(fit, at)
        #: The rows whose own mean rests on them, or on their cluster, alone.
        has_lone = fit._lacks_error().any() and not fit._is_partialled
        self.alone = np.flatnonzero(fit._lacks_error(self.observed) if has_lone else [])
        self._lacks_error, self.is_anchored = fit._lacks_error, fit._is_partialled
        self._is_confined = self.link in (LOG, LOGIT, PROBIT)
        if self.is_anchored:
            start = source_of(fit._matrix.sample).whole()[0][:, RESPONSE]
            start = np.log(np.maximum(start, 1e-100)) if self.link is LOG else start
            self.offset = start - self.observed @ self.coefficients
        self.index = self.x @ self.coefficients + self.offset

    def _moved(self, places: list[int], move: Array) -> Averages:
        index = self.index + move @ self.coefficients[places]
        slope = self.link.slope(index)
        moved = self.x[self.alone]
        moved[:, places] += move[self.alone]
        direct = self.shares * slope @ move
        found = self._average(self.link.mean(index), slope, places, direct, moved)
        return found._replace(limits=self.link.mean(ANY)[None]) if self._is_confined else found

    def _along(self, places: list[int], move: Array, column: Any) -> Averages:
        first, second = self._derivatives
        speed, direct = move @ self.coefficients[places], self.shares * first @ move
        return self._average(first * speed, second * speed, places, direct, self.x[self.alone])

    @cached_property
    def _derivatives(self) -> tuple[Array, Array]:
        return self.link.slope(self.index), self.link.bend(self.index)

    def _average(
        self, values: Array, slopes: Array, places: list[int], direct: Array, moved: Array
    ) -> Averages:
        """`slopes` are the values' derivatives in the index, and `direct` is the rest, averaged.

        `moved` holds the regressors at which the rows that are alone were evaluated.
        """
        estimate = self.shares @ values
        if not np.isfinite(estimate):
            raise InputError(f"the {self.link.name} link gives some rows no mean at these values")
        gradient = self.shares * slopes @ (self.x - self.observed if self.is_anchored else self.x)
        gradient[places] += direct
        reliance = gradient
        if len(self.alone):
            own = self.alone[self._lacks_error(moved)]
            reliance = gradient - (self.shares * slopes)[own] @ self.observed[own]
            reliance[np.abs(reliance) < 1e-10 * np.abs(gradient)] = 0.0
        spread = self.weights * (values - estimate)
        return Averages(
            np.array([estimate]), spread[None], gradient[None], reliance[None], ANY[None]
        )


class _OfChances(Counterfactuals):
    """Those of the chance of each of a response's levels."""

    def __init__(self, fit: IndexFit, at: Mapping[Any, Any] | None) -> None:
        super().__init__(fit, at)
        self.family = fit._outcome
        self.suffixes = [f"[{level}]" for level in self.family.levels]
        self.terms = ByLevel(self.encoder, self.family.levels)

    def _moved(self, places: list[int], move: Array) -> Averages:
        x, parts = self.x.T.copy(), []
        x[places] += move.T
        x = x[self.family.used]
        for level in range(len(self.suffixes)):
            odds, slopes = self.family.log_odds(self.coefficients, x, self.offset, level)
            values = special.expit(odds)
            estimate, gradient = self.shares @ values, slopes @ (self.shares * LOGIT.slope(odds))
            parts.append((estimate, self.weights * (values - estimate), gradient, gradient, (0, 1)))
        return Averages(*(np.array(each, dtype=float) for each in zip(*parts, strict=True)))

    def _along(self, places: list[int], move: Array, column: Any) -> Averages:
        step = 1e-5 * (self.sampled[column].to_numpy(float).std() or 1.0)
        ahead, behind = (self._moved(places, side * step * move) for side in (1, -1))
        slopes = [(a - b) / (2 * step) for a, b in zip(ahead[:-1], behind[:-1], strict=True)]
        # The chances add up to 1, and rounding must not give that sum a slope.
        slopes = [each - each.mean(axis=0) for each in slopes]
        return Averages._make([*slopes, ahead.limits + ANY])


class ByLevel(NamedTuple):
    """The terms behind names that end in a level of the response, as ``"age[high]"`` does."""

    encoder: Encoder | None
    levels: Sequence[Any]

    def _term(self, name: Any) -> list[str]:
        if not isinstance(name, str):
            return []
        own = [self.encoder.names[j] for j in self.encoder.places(name)] if self.encoder else []
        return [f"{x}[{level}]" for x in dict.fromkeys([name, *own]) for level in self.levels]

    def _levels_of(self, term: Any) -> None:
        return None

    def _relabelled(self, key: Any, labels: Mapping[Any, str]) -> dict[str, str]:
        own = {key: labels[key]} | (self.encoder.relabelled(key, labels) if self.encoder else {})
        return {f"{x}[{k}]": f"{label} [{k}]" for x, label in own.items() for k in self.levels}


def counterfactuals(fit: IndexFit, at: Mapping[Any, Any] | None) -> Counterfactuals:
    return _OfMean(fit, at) if fit._outcome is None else _OfChances(fit, at)


def _one(value: Any, column: Any) -> Any:
    if np.ndim(value) != 0 or value is None or value != value:
        raise InputError(f"{column!r} must be set to one value, got {value!r}")
    return value
