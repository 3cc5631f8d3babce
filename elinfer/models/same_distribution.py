"""The test that two samples have one law."""

from typing import Any

import numpy as np

from elinfer.arrays import is_chunked, to_dense
from elinfer.data.sample import as_sample
from elinfer.errors import InputError
from elinfer.inference.kernels.combined import check_resamples, combine
from elinfer.inference.kernels.features import as_kernel, standardized
from elinfer.inference.kernels.results import KernelTest, View
from elinfer.inference.kernels.signals import Membership
from elinfer.inference.options import check_options
from elinfer.models.difference import matched
from elinfer.program.divergences import DivergenceLike
from elinfer.resources import require_memory
from elinfer.sampling.order import canonical_ranks


def same_distribution(
    x: Any,
    y: Any,
    *,
    kernel: Any = "gaussian",
    n_resamples: int = 1999,
    divergence: DivergenceLike = "el",
    missing: str = "raise",
    rng: Any = 0,
) -> KernelTest:
    """Test that two samples of independent rows have one law, in any dimension.

    The p-value comes from permutations, so its level holds for any data and any sample sizes.

    Parameters
    ----------
    x, y : array_like or data frame
        Two samples with the same numeric columns.
    kernel : {"gaussian", "laplace"}, Kernel or array_like
        A matrix covers the rows of `x`, and then those of `y`.
    n_resamples : int
        B. The smallest p-value is 1/(B + 1).
    divergence, missing, rng : optional
        As in `mean`. The divergence changes the statistic and the weights, not the p-value.

    Returns
    -------
    KernelTest
        Its `plot` shows where the samples differ.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> x, y = np.random.default_rng(0).normal(size=(2, 100, 3))
    >>> y[:, 0] = 0.9 * y[:, 1] + 0.44 * y[:, 0]  # Only a correlation differs.
    >>> elinfer.same_distribution(x, y).pvalue < 0.01
    True
    """
    options, count = check_options(divergence, rng=rng), check_resamples(n_resamples)
    if is_chunked(x) or is_chunked(y):
        raise InputError("same_distribution needs x and y in memory")
    first = as_sample(x, "x", missing=missing)
    second = matched(first, as_sample(y, "y", missing=missing))
    (n, d), m = first.matrix.shape, second.matrix.shape[0]
    require_memory(n + m, d, "same_distribution")
    rows = np.vstack([to_dense(first.matrix), to_dense(second.matrix)])
    points, is_first = standardized(rows), np.arange(n + m) < n
    order = np.lexsort((is_first, canonical_ranks(points, points)))
    signal = Membership(is_first[order], count, options.generator())
    combined = combine(signal, as_kernel(kernel, n + m)._parts(points[order], order), options)
    names = first.labels.columns or second.labels.columns or [f"x{j}" for j in range(d)]
    view = View(
        rows, list(names), np.argsort(order), is_first.std(), "share of x among similar rows",
        is_first.mean(), (0, 1),
    )  # fmt: skip
    dropped = first.n_dropped + second.n_dropped
    notes = (f"Rows dropped for missing values: {dropped:,}.",) if dropped else ()
    return KernelTest.of("Test that x and y have one distribution", combined, view, count, notes)
