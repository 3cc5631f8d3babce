"""The searches that run ahead of the continuation must give what it gives, or nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer
from elinfer.inference.equations import assembly
from elinfer.inference.equations.chord import Chord
from elinfer.inference.equations.model import Pooled, PooledAffine
from elinfer.inference.equations.search import Search

_rng = np.random.default_rng(0)
_x, _z, _v, _e = _rng.normal(size=(4, 600))
DATA = pd.DataFrame({"x": _x + _z + _v, "z": _z, "v": _v, "y": _x + _e, "g": np.arange(600) % 4})
DATA = DATA.assign(k=_rng.poisson(2, 600), n=_rng.integers(0, 4, 600), site=np.arange(600) // 4)
DATA = DATA.assign(hit=1.0 * (DATA.y > 0), lone=1.0 * (DATA.index == 0))


def conditions(d, theta):
    return np.column_stack([d - theta[0], (d - theta[0]) ** 2 - np.exp(theta[1])])


FITS = {
    "lm": lambda: elinfer.lm("y ~ x + z", DATA),
    "counts": lambda: elinfer.lm("y ~ x + z", DATA, freq_weights=DATA.n),
    "et": lambda: elinfer.lm("y ~ x + z", DATA, divergence="et"),
    "chi2": lambda: elinfer.lm("y ~ x + z", DATA, divergence="chi2"),
    "logit weights": lambda: elinfer.lm("y ~ x", DATA, divergence=elinfer.Logit(0.2, 4)),
    "augmented": lambda: elinfer.lm("y ~ x", DATA, augment="adjusted"),
    "clusters": lambda: elinfer.lm("y ~ x + z", DATA, clusters=DATA.site),
    "blocks": lambda: elinfer.lm("y ~ x + z", DATA, blocks=3),
    "margins": lambda: elinfer.lm("y ~ x", DATA, margins={"z": 0.0}),
    "a level of one row": lambda: elinfer.lm("y ~ x + lone", DATA),
    "iv": lambda: elinfer.iv("y ~ x", DATA, "z + v"),
    "probit": lambda: elinfer.glm("hit ~ x", DATA, "binomial", link="probit"),
    "poisson": lambda: elinfer.glm("k ~ x", DATA, "poisson", offset=_z / 4, clusters=DATA.site),
    "groups": lambda: elinfer.anova(DATA.y, DATA.g).fit,
    "moments": lambda: elinfer.moments(conditions, DATA.y.to_numpy(), [0, 0]),
}


def answers(fit):
    profile, rows = fit._profile, np.eye(len(fit.names))[:2]
    errors, estimate = profile.errors[:2], profile.estimate[:2]
    ends = np.array([each.span for each in profile.accepted(rows, np.full(2, 4.0))])
    statistics = profile.statistics(rows, estimate - 1.5 * errors, np.array([np.inf, 1.0]))
    return np.column_stack([(ends - estimate[:, None]) / errors[:, None], statistics])


def check_against_the_continuation(build, monkeypatch):
    fit = build()
    with monkeypatch.context() as patch:
        patch.delattr(Search, "_ends")
        found = answers(fit)
    monkeypatch.setattr(Chord, "of", lambda fitted: None)
    assert_allclose(found, answers(build()), atol=1e-6)


@pytest.mark.parametrize("name", FITS)
def test_both_searches_agree(name, monkeypatch):
    check_against_the_continuation(FITS[name], monkeypatch)


def test_both_searches_agree_on_rows_in_chunks(monkeypatch):
    monkeypatch.setattr(assembly, "MEMORY_CELLS", 100)
    check_against_the_continuation(FITS["counts"], monkeypatch)


@pytest.mark.parametrize("seed", range(6))
def test_ends_of_small_heavy_tailed_samples_have_the_critical_statistic(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(20), rng.standard_t(3, (20, 2))])
    fit = elinfer.lm(x[:, 1] + rng.standard_t(2, 20), x, calibration="chi2")
    for name, ends in zip(fit.names, fit.conf_int(), strict=True):
        assert_allclose([fit.test({name: end}).pvalue for end in ends], 0.05, rtol=1e-4)


def test_clusters_of_a_linear_model_need_only_their_cross_products():
    profile = FITS["clusters"]()._profile
    model, stencil = profile.objective.model, profile.objective.stencil
    assert isinstance(model, PooledAffine)
    plain, rng = Pooled(model.inner, profile.design), np.random.default_rng(0)
    (thetas, multipliers), weights = rng.normal(size=(2, 5, 3)), rng.random((5, 150))
    assert_allclose(model.moments(thetas), plain.moments(thetas), atol=1e-10)
    both = (each.derivatives(thetas, multipliers, weights, stencil) for each in (model, plain))
    for ours, theirs in zip(*both, strict=True):
        assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"freq_weights": DATA.n[:50] + 1}, {"divergence": "et"}])
def test_comparisons_agree_with_single_tests(options):
    # The groups differ in size, and the last lies beyond the others' ranges.
    groups = np.repeat([0, 1, 2, 3], [9, 12, 14, 15])
    shifts = np.array([0, 0.3, 2, 1 if "divergence" in options else 9])
    fit = elinfer.anova(DATA.y[:50] + shifts[groups], groups, **options).fit
    rows = np.array([[-1, 1, 0, 0], [1, 0, -1, 0], [0, 2, 0.5, 0], [0, 0, -1, 1], [-1, 0, 0, 1]])
    values = [0, -0.5, 1, 0, 0]
    expected = [fit.test(v, row[None]).statistic for row, v in zip(rows, values, strict=True)]
    found = fit.compare(rows, values)
    assert_allclose(found.statistic, expected, rtol=1e-6)
    for ends in (found.lower, found.upper):
        own = [fit.test(end, row[None]).pvalue for row, end in zip(rows, ends, strict=True)]
        assert_allclose(own, own[0], rtol=1e-5)
        assert 0.05 / len(rows) < own[0] < 0.05


def test_a_summarys_rough_pvalues_are_not_kept_for_the_table():
    x, errors = np.random.default_rng(0).normal(size=(2, 200))
    fit, fresh = (elinfer.lm("y ~ x", {"x": x, "y": 0.5 * x + errors}) for _ in range(2))
    fit.summary()
    assert 1e-10 < fresh.pvalues["x"] < 1e-5 and fresh.pvalues["Intercept"] > 1e-3
    np.testing.assert_allclose(fit.pvalues, fresh.pvalues, rtol=1e-6)
