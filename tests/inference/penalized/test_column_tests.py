"""Which columns differ, beside Welch's test with Holm's and Benjamini and Hochberg's methods."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

import elinfer


def test_small_samples_find_about_as_many_columns_as_welch():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(9, 1000)), rng.normal(size=(8, 1000))
    x[:, :100] += 2.8
    test, welch = elinfer.two_sample(x, y).test(), stats.ttest_ind(x, y, equal_var=False).pvalue
    for control, method in (("fwer", "holm"), ("fdr", "fdr_bh")):
        theirs = multipletests(welch, method=method)[0].sum()
        assert theirs > 20 and 0.85 * theirs <= len(test.drivers(control=control)) <= theirs


def test_small_skewed_samples_of_unequal_spread_keep_the_family_wise_error():
    rng, errors = np.random.default_rng(0), []
    for _ in range(40):
        x, y = 2 * rng.exponential(size=(10, 200)) - 1, rng.exponential(size=(30, 200))
        ours = len(elinfer.two_sample(x, y).test().drivers(n_resamples=99)) > 0
        errors.append([ours, stats.ttest_ind(x, y, equal_var=False).pvalue.min() < 0.05 / 200])
    ours, bonferroni = np.mean(errors, axis=0)
    assert ours <= 0.15 < 0.5 < bonferroni


def test_qvalues_of_long_normal_columns_are_benjamini_and_hochbergs():
    x = np.random.default_rng(0).normal(size=(300, 100)) + np.linspace(0, 0.2, 100)
    ours = elinfer.mean(x).test().column_tests()["qvalue"]
    assert_allclose(ours, stats.false_discovery_control(stats.ttest_1samp(x, 0).pvalue), atol=0.01)


def test_an_unknown_error_rate_is_refused():
    with pytest.raises(elinfer.InputError, match="control must be 'fwer' or 'fdr'"):
        elinfer.mean(np.eye(8)).test().drivers(control="holm")
