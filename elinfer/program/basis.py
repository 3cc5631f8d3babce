"""Well-conditioned coordinates for the columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse
from elinfer.program.blocks import Block
from elinfer.program.penalties import Ridge
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.resources import require_memory

# Rounding, relative to a column's own size and to the shift that was subtracted from it.
_OWN_NOISE, _SHIFT_NOISE = 1e-13, 1e-15
# Past this many columns a dense basis would cost sparse rows more than it gains.
_LARGEST_DENSE_BASIS = 64

RowWeights = Callable[[Block], Array]


class Whitening(NamedTuple):
    """``rows @ basis`` has the identity as its second moment, and S = root′root."""

    basis: Array
    root: Array

    @property
    def rank(self) -> int:
        return self.basis.shape[1]


def whiten(rows: Rows, weights: RowWeights | None = None) -> Whitening:
    """Find the rank, and a basis in which the rows are orthonormal under weights or masses."""
    shift_noise = np.zeros(rows.n_columns)
    if rows.shift is not None and rows.basis is None:
        shift_noise = _SHIFT_NOISE * np.abs(rows.shift)
    if rows.n_columns < rows.n_rows:
        require_memory(rows.n_columns, rows.n_columns, "the columns' second moments", copies=6)
        with np.errstate(all="ignore"):
            moment = rows.second_moment(weights)
            scale = np.sqrt(np.diagonal(moment))
        if np.all((scale > 1e4 * shift_noise + 1e-140) & (scale < 1e140)):
            values, vectors = np.linalg.eigh(moment / scale / scale[:, None])
            if values[0] > 1e-6:
                return _from_spectrum(np.sqrt(values), vectors, scale)

    # Squares would lose half the digits, so factor the rows themselves.
    factor = r_factor(rows, lambda b: np.sqrt((weights(b) if weights else b.mass) / rows.total))
    noise = _OWN_NOISE * np.hypot.reduce(factor, axis=0) + shift_noise
    noise[noise == 0] = 1.0
    _, values, vectors = np.linalg.svd(factor / noise, full_matrices=False)
    vectors[:, ~factor.any(axis=0)] = 0.0  # The large values would magnify their rounding.
    is_signal = values > np.sqrt(rows.n_columns)
    return _from_spectrum(values[is_signal], vectors[is_signal].T, noise)


def r_factor(rows: Rows, scales: RowWeights) -> Array:
    """Return at most d rows with the same Gram matrix as the scaled rows, by blockwise QR."""
    return rows.fold(
        lambda block: _compress(block.dense * scales(block)[:, None]),
        lambda upper, lower: _compress(np.vstack([upper, lower])),
    )


def _compress(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, mode="r")) if len(matrix) > matrix.shape[1] else matrix


def _from_spectrum(values: Array, vectors: Array, scale: Array) -> Whitening:
    return Whitening(vectors / values / scale[:, None], (vectors * values * scale[:, None]).T)


def independent_columns(moment: Array) -> Array:
    """Return the positions of a largest independent set of columns, given their second moments."""
    from scipy.linalg.lapack import dpstrf

    scale = np.sqrt(np.maximum(np.diagonal(moment), 0))
    scale[scale == 0] = 1.0
    _, order, rank, _ = dpstrf(moment / scale / scale[:, None], tol=1e-10)
    return np.sort(order[:rank] - 1)


def keeps_sparse(rows: Rows) -> bool:
    """Whether the rows are sparse and too wide to be rotated."""
    if not rows.source.is_sparse or not (rows.basis is None or is_sparse(rows.basis)):
        return False
    return _LARGEST_DENSE_BASIS < rows.n_columns < rows.n_rows


def full_rank_basis(rows: Rows) -> Matrix:
    """Return a basis in which the columns are independent and of unit size."""
    if not keeps_sparse(rows):
        return whiten(rows).basis
    from scipy.sparse import csr_array

    moment = rows.second_moment()
    kept = independent_columns(moment)
    scales = 1 / np.sqrt(np.diagonal(moment)[kept])
    return csr_array((scales, (kept, np.arange(len(kept)))), shape=(rows.n_columns, len(kept)))


def change_basis(program: Program, basis: Matrix) -> Program:
    """Restate a program for the multiplier u, where λ = basis @ u."""
    target = None if program.target is None else program.target @ basis
    return replace(program, rows=program.rows.transformed(basis), target=target)


def reduce_ridge(program: Program) -> tuple[Program, Callable[[Array], Array]]:
    """Make a ridge diagonal, on at most n columns. Return the program and the way back to λ."""
    rho, rows = program.ridge, program.rows
    is_wide = rows.n_columns > rows.n_rows and program.target is None
    if np.ndim(rho) < 2 and not is_wide:
        return program, lambda multiplier: multiplier
    if np.ndim(rho) == 0:
        return _in_row_space(program)
    if np.ndim(rho) == 2:
        basis = np.linalg.inv(np.linalg.cholesky(rho)).T
    else:
        from scipy.sparse import diags_array

        basis = diags_array(1 / np.sqrt(rho), format="csr")
    reduced, lift = reduce_ridge(replace(change_basis(program, basis), penalty=Ridge(1.0)))
    return reduced, lambda multiplier: basis @ lift(multiplier)


def _in_row_space(program: Program) -> tuple[Program, Callable[[Array], Array]]:
    """Replace wide rows G by their principal components F, for which FF′ = GG′."""
    block = program.rows.whole()
    values, vectors = np.linalg.eigh(block.kernel())
    is_signal = values > 1e-14 * len(values) * values[-1]
    values = values[is_signal]
    factor = vectors[:, is_signal] * np.sqrt(values)
    rows = Rows.of(factor, None if block.has_unit_mass else block.mass)
    return replace(program, rows=rows), lambda u: block.weighted_sum(factor @ (u / values))
