"""The test that a regression's residuals have mean zero given its regressors or instruments."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import Source
from elinfer.errors import InputError
from elinfer.inference.kernels.combined import check_resamples, combine
from elinfer.inference.kernels.features import Kernel, Part, as_kernel, standardized
from elinfer.inference.kernels.results import KernelTest, View
from elinfer.inference.kernels.signals import Residuals
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix
from elinfer.resources import require_memory
from elinfer.sampling.order import canonical_ranks

if TYPE_CHECKING:
    from elinfer.models.regression_fit import RegressionFit

_INDEX = "linear predictor"
#: A wrong link is the commonest misfit, so the linear predictor gets nearly half of all the weight.
_INDEX_WEIGHT = 10.0
_FEWEST_UNITS = 8


def specification_test(fit: "RegressionFit", kernel: Any, n_resamples: int) -> KernelTest:
    matrix, options, count = fit._matrix, fit._profile.options, check_resamples(n_resamples)
    origin = _rows_in_use(matrix)
    kernel = as_kernel(kernel, len(matrix.sample.matrix))
    block = np.asarray(matrix.sample.matrix)[origin]
    x, z = block[:, matrix.regressors], block[:, matrix.instruments]
    has_instruments = matrix.instruments != matrix.regressors
    index = x @ fit._profile.estimate + block[:, OFFSET]
    means, slopes = fit._link.mean(index), fit._link.slope(index)
    residuals, weights = block[:, RESPONSE] - means, matrix.weights_of(block)
    variances = np.ones(len(x)) if fit.family is None else fit.family.variance(means)
    precisions = np.sqrt((1.0 if weights is None else weights) / np.maximum(variances, 1e-300))
    if has_instruments:  # Only what the instruments predict of it may be conditioned on.
        basis = np.linalg.qr(z).Q
        index = basis @ (index @ basis)

    given = np.column_stack([z, block[:, OFFSET]])
    if not (varies := np.ptp(given, axis=0) > 0).any():
        raise InputError("specification_test needs a regressor or an instrument that varies")
    points = standardized(given[:, varies])
    keys = np.column_stack([points, standardized((residuals * precisions)[:, None])])
    order = np.argsort(canonical_ranks(keys, keys), kind="stable")
    signal = Residuals(
        (residuals * precisions)[order], (slopes * precisions)[order], x[order],
        z[order] if has_instruments else None, _clusters(matrix, origin[order]), count,
        options.generator(2**27),
    )  # fmt: skip

    def parts() -> Iterator[Part]:
        yield from kernel._parts(points[order], origin[order])
        if points.shape[1] > 1 and not kernel.is_matrix:
            line = Kernel(kernel.kind, max(kernel.bandwidths), kernel.rank)
            yield Part(_INDEX, line.features(index[order]), _INDEX_WEIGHT)

    rows, firsts = np.unique(origin, return_index=True)
    names = [*matrix.names[matrix.instruments], "offset"]
    labels = matrix.sample.labels.index
    view = View(
        np.column_stack([given[:, varies], index])[firsts],
        [*(names[j] for j in np.flatnonzero(varies)), _INDEX], np.argsort(order)[firsts],
        signal.size / precisions[firsts], "mean residual of similar rows",
        index=None if labels is None else labels[rows], raw=residuals[firsts],
    )  # fmt: skip
    role = "instruments" if has_instruments else "regressors"
    title = f"Test that the residuals have mean zero given the {role}"
    return KernelTest.of(title, combine(signal, parts(), options), view, count)


def _rows_in_use(matrix: ModelMatrix) -> Array:
    """Return each row's number, as often as it was seen, or say why the test does not apply."""
    call, sample = matrix.call, matrix.sample
    reason = "it needs independent rows, or clusters of one kind"
    call.refuse("specification_test", reason, "design", "blocks")
    if call.crossed is not None:
        raise InputError(f"specification_test takes no two-way clusters: {reason}")
    if isinstance(sample.matrix, Source):
        raise InputError("specification_test needs the rows in memory; fit with subsample=")
    counts = np.ones(len(sample.matrix)) if sample.mass is None else sample.mass
    if np.any(counts != np.round(counts)):
        raise InputError("specification_test needs freq_weights that are whole numbers")
    if (weights := matrix.weights_of(sample.matrix)) is not None:
        counts = counts * (weights > 0)
    require_memory(int(counts.sum()), len(matrix.names), "specification_test", copies=8)
    return np.repeat(np.arange(len(counts)), counts.astype(int))


def _clusters(matrix: ModelMatrix, rows: Array) -> Array | None:
    """Number the clusters in the order in which they first appear among some rows."""
    import pandas as pd

    codes = matrix.sample.clusters
    clusters = None if codes is None else pd.factorize(codes[rows])[0]
    if (count := len(rows) if clusters is None else clusters.max() + 1) < _FEWEST_UNITS:
        raise InputError(
            f"specification_test needs {_FEWEST_UNITS} rows or clusters, and has {count}"
        )
    return clusters
