"""Ordinal and multinomial regression: the estimate, and the equations that give its tests."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sources import Mapped, Source, source_of
from elinfer.errors import ConvergenceError, InputError, listed
from elinfer.inference.contrasts import Linear
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.links import LOGIT, PROBIT
from elinfer.models.calls import Call
from elinfer.models.fitting import fit_equations
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix, model_matrix
from elinfer.models.regression.categorical_fit import CategoricalFit
from elinfer.models.regression.index_fit import row_weights
from elinfer.models.regression.levels import Coordinates, LevelFamily, Multinomial, Ordinal
from elinfer.models.regression.multi_index import MultiIndex
from elinfer.models.regression.response_levels import levels_in_use, with_codes
from elinfer.models.regression.separation import check_separation
from elinfer.program.basis import whiten
from elinfer.program.rows import Rows
from elinfer.resources import require_memory

#: A round of Newton's steps is enough unless some chance runs to zero.
_STEPS_IN_A_ROUND, _MOST_ROUNDS = 12, 20
_Z_SQUARED = special.chdtri(1, 0.05)


def fit_categorical(
    kind: str, link: Any, formula: Any, data: Any, offset: Any, weights: Any, call: Call
) -> CategoricalFit:
    """Fit the ``"ordinal"`` or the ``"multinomial"`` family."""
    is_ordinal = kind == "ordinal"
    links = {"logit": LOGIT, "probit": PROBIT} if is_ordinal else {"logit": LOGIT}
    name = (link or "logit") if isinstance(link, str | None) else type(link).__name__
    if (link := links.get(name.lower())) is None:
        raise InputError(f"the {kind} family has no {name} link: use {' or '.join(links)}")
    if offset is not None and not is_ordinal:
        raise InputError("the multinomial family takes no offset: each level has its own index")
    call.refuse(f"the {kind} family", "a subsample may lack a level", "subsample")
    formula, data, labels, call = with_codes(formula, data, call, is_ordinal)
    matrix = model_matrix(formula, data, call, None, offset, weights)
    levels, values, shares = levels_in_use(matrix, labels)
    family = (Ordinal if is_ordinal else Multinomial)(levels, link, matrix.encoding.names)
    if len(set(family.names)) < len(family.names):
        raise InputError(f"two of {listed(family.names)} are alike; rename a column or a level")
    fit = fit_equations(
        f"{kind.title()} {link.name} regression", _equations(matrix, family, values, shares),
        matrix.sample, matrix.call, family.names,
    )  # fmt: skip
    facts = {"levels": len(levels)} | ({} if is_ordinal else {"base level": str(levels[0])})
    empty = [label for label in labels or () if label not in levels]
    notes = [f"No row in use is at {listed(empty)}, so the model has no such level."] * bool(empty)
    return CategoricalFit(
        fit._profile, fit._description.plus(facts, notes), _parts=fit._parts, _matrix=matrix,
        family=kind, _equations=fit, _outcome=family, _values=values,
    )  # fmt: skip


class _Builder:
    """Makes the model of a block of rows. It may be sent to a worker."""

    coordinates: Coordinates

    def __init__(self, matrix: ModelMatrix, family: LevelFamily, values: Array) -> None:
        self.family, self.values, self.is_weighted = family, values, matrix.is_weighted
        self.columns = matrix.regressors.start + np.array(family.used, dtype=int)
        self.least = np.zeros((len(family.names),) * 2)

    def whiten(self, source: Source, theta: Array | None = None) -> None:
        """Given θ, a row counts by its misfit, so that a far one that fits sets no scale."""

        def spanned(block: Array, mass: Array | None) -> tuple[Array, Array | None]:
            weights = row_weights(block, None, self.is_weighted)
            if theta is not None:
                weights = np.abs(self(block).at(theta[None])[0][0]).sum(axis=0)
            return (self.family.spanned(block[:, self.columns].T) * np.sqrt(weights)).T, mass

        width = len(self.family.spanned(np.empty((len(self.columns), 0))))
        if (whitening := whiten(Rows(Mapped(source, spanned, width)))).rank < width:
            raise InputError(
                "the thresholds take the place of an intercept, and the regressors add up to a "
                "constant too; drop one, or leave '0 +' out of the formula"
            )
        self.coordinates = self.family.coordinates(np.linalg.qr(whitening.root).R)

    def rows(self, block: Array) -> tuple[Array, Array, Array]:
        """Return the levels, the whitened regressors and the offsets."""
        codes = np.searchsorted(self.values[:-1], block[:, RESPONSE])
        centre, basis, _ = self.coordinates
        return codes, basis.T @ (block[:, self.columns] - centre).T, block[:, OFFSET]

    def __call__(self, block: Array) -> MultiIndex:
        model = self.family.model(*self.rows(block))
        model.weights, model.least = row_weights(block, None, self.is_weighted), self.least
        return model

    def sums(self, source: Source, theta: Array) -> tuple[Array, Array]:
        return source.fold(lambda block, mass: self(block).score_and_information(theta, mass))


def _equations(matrix: ModelMatrix, family: LevelFamily, values: Array, shares: Array) -> Equations:
    source, build, names = source_of(matrix.sample), _Builder(matrix, family, values), family.names
    require_memory(max(source.n_rows * source.is_local, len(names)), len(names), "the scores")
    matrix.whitening(matrix.regressors, "regressors")  # It names those that are collinear.
    build.whiten(source)
    theta = _estimate(matrix, source, build, family.start(shares))
    contrast, plain, own, point = build.coordinates.contrast, source, copy(build), theta
    if matrix.is_weighted or matrix.call.design is not None:
        # Weights may depend on the level, so only the rows themselves say how rare it is.
        unweighted = partial(_unweighted, matrix.is_weighted, matrix.call.design is None)
        plain = Mapped(source, unweighted, source.n_columns)
        point = _estimate(matrix, plain, own, theta)
    change = np.linalg.solve(contrast, own.coordinates.contrast)
    build.least = change @ _least_covariance(plain, own, point) @ change.T
    return Equations(
        source, build, theta[None], Linear(contrast), names=names, condition_basis=contrast
    )


def _unweighted(
    is_weighted: bool, has_counts: bool, block: Array, mass: Array | None
) -> tuple[Array, Array | None]:
    block = np.column_stack([block[:, :-1], block[:, -1] > 0]) if is_weighted else block
    return block, mass if mass is None or has_counts else 1.0 * (mass > 0)


def _estimate(matrix: ModelMatrix, source: Source, build: _Builder, theta: Array) -> Array:
    """Maximize the likelihood. The builder's coordinates may change on the way."""
    for count in range(_MOST_ROUNDS):
        (theta, is_found), contrast = _newton(source, build, theta), build.coordinates.contrast
        if is_found:
            return theta
        if not count:
            scales = contrast * np.linalg.norm(np.linalg.inv(contrast), axis=0)[:, None]
            check_separation(
                matrix,
                lambda x: build.family.margins(*build.rows(x)[:2]),
                build.family.names,
                scales,
            )
        build.whiten(source, theta)
        theta = np.linalg.solve(build.coordinates.contrast, contrast @ theta)
    raise ConvergenceError("Newton's method found no estimate; look for far values of a term")


def _newton(source: Source, build: _Builder, theta: Array) -> tuple[Array, bool]:
    """A step is halved if the likelihood falls faster at its end than it rose at its start."""
    step, rise = 0 * theta, np.inf
    for _ in range(_STEPS_IN_A_ROUND):
        score, information = build.sums(source, theta + step)
        if not (np.isfinite(information).all() and score @ step >= -rise):
            step, rise = step / 2, rise / 2
            continue
        theta, step = theta + step, np.linalg.lstsq(information, score)[0]
        if np.abs(step).max() <= 1e-8 * max(np.abs(theta).max(), 1):
            return theta + step, True
        rise = float(score @ step)
    return theta, False


def _least_covariance(source: Source, build: _Builder, theta: Array) -> Array:
    """Return the part of the model's own covariance that a sample may fail to show.

    As in Wilson's interval, z² rows of a kind can be absent by chance. So each level that a row
    might have had counts by z² times its squared move of the estimate in standard errors, up to 1.
    A level of three rows, or a small group that is all at one level, then keeps about the model's
    variance, and an estimate that rests on many rows keeps next to none.
    """
    inverse, family = np.linalg.inv(build.sums(source, theta)[1]), build.family

    def unseen(block: Array, mass: Array | None) -> tuple[Array]:
        (_, x, offset), total = build.rows(block), np.zeros_like(inverse)
        weights = row_weights(block, mass, build.is_weighted)
        for level in range(len(family.levels)):
            odds, slopes = family.log_odds(theta, x, offset, level)
            scores = slopes * special.expit(-odds)
            moves = inverse @ scores
            sizes = np.minimum(_Z_SQUARED * np.einsum("ij,ij->j", moves, scores), 1.0)
            total += (moves * (weights * special.expit(odds) * sizes)) @ moves.T
        return (total,)

    return source.fold(unseen)[0]
