"""Counts for repeated rows, where the instruments' strength enters the calibration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer


@pytest.mark.parametrize("clusters", [None, "site"])
def test_counts_give_the_pvalue_of_repeated_rows_under_weak_instruments(clusters):
    rng = np.random.default_rng(0)
    z, w, u, v = rng.normal(size=(4, 60))
    x = 0.3 * z + 0.6 * u + v
    data = pd.DataFrame({"y": x + u, "x": x, "z": z, "w": w, "site": np.arange(60) // 2})
    counts = rng.integers(1, 4, 60)
    counted = elinfer.iv("y ~ x", data, "z + w", freq_weights=counts, clusters=clusters)
    repeated = elinfer.iv("y ~ x", data.loc[data.index.repeat(counts)], "z + w", clusters=clusters)
    assert_allclose(counted.test("x = 0").pvalue, repeated.test("x = 0").pvalue, rtol=1e-6)
