"""Genes that are never or seldom expressed, very few rows, and hypotheses far from the data."""

import numpy as np
import pandas as pd
import pytest
import tqdm.auto
from numpy.testing import assert_allclose
from scipy import sparse

import elinfer
from elinfer import ElinferWarning, InputError, Status
from elinfer.inference.penalized import fit as penalized_fit
from elinfer.simulation import normal

RNG = np.random.default_rng(0)
RATES = np.r_[0, 0, 50, 50, 50, np.geomspace(0.02, 20, 1100)]
X, Y = (np.log1p(RNG.poisson(RATES * RNG.gamma(2, 0.5, (n, len(RATES))))) for n in (14, 25))
X[:, 1] = np.arange(14) % 3
X[:, 2] += 2.5
FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


@FORMS
def test_a_column_that_is_constant_in_a_sample_costs_only_its_own_interval(form):
    fit = elinfer.two_sample(form(X), form(Y))
    with pytest.warns(ElinferWarning, match="cannot show the error of 'x0', 'x1'"):
        ends = fit.conf_int(params=[0, 3, 1])
    assert np.isnan(ends[[0, 2]]).all()
    assert_allclose(ends[1], elinfer.two_sample(X[:, 3], Y[:, 3]).conf_int()[0])


def test_the_summary_explains_a_missing_interval():
    summary = elinfer.two_sample(X, Y).summary()
    assert "cannot show the error" in summary and "unbounded" not in summary


def test_a_hypothesis_about_some_columns_is_that_of_those_columns_alone():
    x, y = (pd.DataFrame(each).add_prefix("g") for each in (X, Y))
    fit, some = elinfer.two_sample(x, y), list(x.columns[:6])
    alone = elinfer.two_sample(x[some], y[some]).test()
    assert fit.test(dict.fromkeys(some, 0)).pvalue == pytest.approx(alone.pvalue)
    assert "the test is penalized" in alone.summary()
    assert fit.test({"g1": 0}).status is elinfer.Status.ERROR_UNKNOWN


@FORMS
def test_low_counts_do_not_hide_the_drivers_among_logarithms(form):
    drivers = elinfer.two_sample(form(X), form(Y)).test().drivers().index
    assert drivers[0] == "x2" and set(drivers) <= {"x1", "x2"}


@FORMS
def test_intervals_come_in_blocks_and_show_progress(form, monkeypatch):
    bars, bar = [], tqdm.auto.tqdm
    monkeypatch.setattr(tqdm.auto, "tqdm", lambda *a, **k: bars.append(a[1:]) or bar(*a, **k))
    monkeypatch.setattr(penalized_fit, "_CELLS_AT_ONCE", 2 * len(Y))
    chosen, counts = [900, 3, 4, 1000, 2], np.arange(25) % 3
    ends = elinfer.mean(form(Y), freq_weights=counts).conf_int(params=chosen)
    assert bars == [("intervals", 5)]
    for j, each in zip(chosen, ends, strict=True):
        alone = elinfer.mean(Y[:, j], freq_weights=counts, calibration="influence")
        assert_allclose(each, alone.conf_int()[0])


def test_a_statistic_that_is_not_certified_does_not_take_the_pvalue_with_it():
    test = elinfer.mean(normal(30, 600, covariance="factor")(0)).test(np.full(600, 1e9))
    assert test.status is Status.NOT_CONVERGED and np.isnan(test.statistic)
    assert test.weights is None and test.multiplier is None
    assert test.to_dict()["pvalue"] < 1e-20 and "withheld" in test.summary()


def test_too_few_rows_are_named():
    assert "cannot give a p-value below 0.25" in elinfer.mean(X[:3]).test().summary()
    with pytest.raises(InputError, match="two samples needs 4 independent rows in each"):
        elinfer.two_sample(X[:3], Y)
    with pytest.raises(InputError, match=r"singular; use a Ridge$"):
        elinfer.mean(X, penalty=elinfer.Bartolucci(1.0))


@pytest.mark.parametrize("offset", [0, 5])
def test_a_rare_event_is_not_taken_for_a_small_unit(offset):
    x = np.random.default_rng(0).integers(17, size=(40, 30)) * 1.0
    rare, small = x.copy(), x.copy()
    rare[:, 0], small[:, 0] = np.arange(40) == 0, x[:, 0] / 100
    assert elinfer.mean(rare + offset).test().scales is None
    assert elinfer.mean(small + offset).test().scales is not None


def test_scales_are_kept_where_rare_values_carry_the_means():
    rng = np.random.default_rng(0)
    x = np.hstack([rng.lognormal(0, 2.5, (40, 60)), 1e4 * rng.normal(size=(40, 140))])
    test = elinfer.mean(x).test(np.repeat([np.exp(2.5**2 / 2), 0], [60, 140]))
    assert test.scales is None and test.pvalue > 0.01
