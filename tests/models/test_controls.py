"""Many controls, against least squares, the lasso's own conditions and invariances."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import elinfer
from elinfer.models.panel.lasso import PostLasso

_rng = np.random.default_rng(0)
X = _rng.normal(size=(120, 200))
_z, _u, _v = _rng.normal(size=(3, 120))
_d = 2 * X[:, 0] + X[:, 1] + _z + _v
DATA = pd.DataFrame({"y": _d + 3 * X[:, 0] - 2 * X[:, 2] + _u, "d": _d, "z": _z, "a": X[:, 0]})
DATA = DATA.assign(g=np.arange(120) // 4, w=_rng.uniform(1, 2, 120), b=X[:, 1])


class LeastSquares:
    """A learner that records the rows that it has seen, and refuses to predict them."""

    def fit(self, x, y, sample_weight=1.0):
        self.seen, self.found = set(x[:, 0]), sm.WLS(y, sm.add_constant(x), sample_weight).fit()

    def predict(self, x):
        assert not self.seen & set(x[:, 0])
        return self.found.predict(sm.add_constant(x, has_constant="add"))


def test_the_lasso_does_nearly_as_well_as_knowing_the_controls():
    oracle = sm.OLS(DATA.y, sm.add_constant(np.column_stack([_d, X[:, :3]]))).fit(cov_type="HC0")
    fit = elinfer.lm("y ~ d", DATA, controls=X)
    assert fit.names == ["d"]
    assert abs(fit.params["d"] - oracle.params.iloc[1]) < oracle.bse.iloc[1]
    assert 1 < fit.bse["d"] / oracle.bse.iloc[1] < 1.5  # The spare controls cost some width.
    assert elinfer.lm("y ~ d", DATA).test("d = 1").pvalue < 0.001 < fit.test("d = 1").pvalue
    assert_allclose(fit.fittedvalues + fit.resid, DATA.y)
    assert_allclose(fit.predict().params, fit.fittedvalues)
    means = fit.adjusted_means("d", [DATA.d.mean()])
    assert_allclose(means.params, DATA.y.mean())
    with pytest.raises(elinfer.InputError, match="cannot predict new rows"):
        fit.predict(DATA)


@pytest.mark.parametrize("clusters", [None, "g"])
def test_controls_that_least_squares_can_hold_are_all_kept(clusters):
    names, options = [f"c{k}" for k in range(40)], {"clusters": clusters, "weights": "w"}
    data = DATA.join(pd.DataFrame(X[:, :40], columns=names)).assign(h=np.arange(120) % 5)
    written = elinfer.lm(f"y ~ d + {' + '.join(names)} | h", data, **options)
    fit = elinfer.lm("y ~ d | h", data, controls=[*names, "a"], **options)
    assert_allclose(fit.tidy(), written.tidy(params="d"), 1e-6)
    assert_allclose(fit.fittedvalues, written.fittedvalues)
    assert "40, by least squares" in str(fit)


def test_a_category_among_the_controls_is_absorbed():
    data = DATA.assign(state=[f"s{k}" for k in DATA.g])
    data.loc[3, "state"] = None
    options = {"missing": "drop", "clusters": "g"}
    for controls, formula in [(["a", "state"], "y ~ d + a | g"), (["state"], "y ~ d | g")]:
        fit = elinfer.lm("y ~ d", data, controls=controls, **options)
        assert fit.n_dropped == 1
        assert_allclose(fit.tidy(), elinfer.lm(formula, data.dropna(), **options).tidy(params="d"))
    with pytest.raises(elinfer.InputError, match=r"'state' has a missing value .*row 3"):
        elinfer.lm("y ~ d", data, controls=["a", "state"])
    with pytest.raises(elinfer.InputError, match="'g' is text with"):
        elinfer.lm("y ~ d", data.assign(g=data.a.astype(str)), controls=["g"])


def test_dense_coefficients_are_fitted_through_factors_or_else_get_no_interval():
    factor = X[:, -1]
    wide, d = X[:, :-1] + factor[:, None], 2 * factor + _v
    fit = elinfer.lm(d + 2 * factor + _u, d, controls=wide)
    oracle = sm.OLS(d + _u, np.column_stack([d, factor])).fit()
    assert abs(fit.params[0] - oracle.params[0]) < oracle.bse[0]
    assert np.isfinite(fit.conf_int()).all()
    d = X.sum(axis=1) / 5 + _v
    hopeless = elinfer.lm(2 * d - _v + _u, d, controls=X)
    assert np.isnan([hopeless.bse[0], hopeless.test(1).pvalue]).all()
    assert "may still be confounded" in str(hopeless.summary())
    assert np.isfinite(elinfer.lm(2 * d - _v + _u, d, controls=X, learner="lasso").bse[0])


def test_scikit_learns_learners_are_cloned_seeded_and_weighted():
    from sklearn.linear_model import LinearRegression, RidgeClassifier
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.tree import ExtraTreeRegressor

    def estimate(learner, data=DATA, **options):
        return elinfer.lm("y ~ d", data, controls=["a", "b"], learner=learner, **options).params

    tree = ExtraTreeRegressor()
    assert estimate(tree).equals(estimate(tree)) and not hasattr(tree, "tree_")
    assert not estimate(tree).equals(estimate(tree, rng=1))
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    assert_allclose(estimate(pipeline, weights="w"), estimate(LeastSquares(), weights="w"))
    with pytest.raises(elinfer.InputError, match="KNeighborsRegressor takes none"):
        estimate(KNeighborsRegressor(), weights="w")
    with pytest.raises(elinfer.InputError, match="needs probabilities"):
        estimate((LinearRegression(), RidgeClassifier()), DATA.assign(d=1.0 * (DATA.d > 0)))


def test_controls_that_absorbing_would_make_dense_are_refused(monkeypatch):
    monkeypatch.setattr("elinfer.resources._NEGLIGIBLE_BYTES", 10**7)
    monkeypatch.setattr("elinfer.resources._room_in_cgroups", lambda: [10**7])
    wide = sparse.eye_array(len(DATA), 50_000, format="csr")
    with pytest.raises(elinfer.TooLargeError, match=f"the controls needs a {len(DATA)} × 50,000"):
        elinfer.lm("y ~ d | g", DATA.assign(g=np.arange(len(DATA)) % 5), controls=wide)


def test_the_support_is_that_of_the_lasso_in_statsmodels():
    x, y = X[:, :40] - X[:, :40].mean(axis=0), (DATA.y - DATA.y.mean()).to_numpy()
    x /= np.linalg.norm(x, axis=0)
    theirs = sm.OLS(y, x).fit_regularized(alpha=3 / 120, maxiter=500).params
    support = PostLasso(x, np.ones(120), np.ones(120))._support(y, np.full(40, 3.0))
    assert len(support) > 3
    assert support.tolist() == np.flatnonzero(theirs).tolist()


@pytest.mark.parametrize("clusters", [None, "g"])
def test_order_counts_units_and_storage_change_nothing(clusters):
    counts, options = np.arange(120) % 2 + 1, {"clusters": clusters, "weights": "w"}
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(120), counts))
    ends = elinfer.lm("y ~ d", DATA, controls=X, freq_weights=counts, **options).conf_int()
    for controls in (X[rows], sparse.csr_array(X[rows]), 1e6 + X[rows] * np.arange(1, 201)):
        fit = elinfer.lm("y ~ d", DATA.iloc[rows], controls=controls, **options)
        assert_allclose(fit.conf_int(), ends, 1e-6)


def test_any_learner_predicts_only_rows_that_it_has_not_seen():
    options = {"weights": "w", "learner": LeastSquares()}
    fit = elinfer.lm("y ~ d", DATA, controls=["a", "b"], **options)
    plain = elinfer.lm("y ~ d + a + b", DATA, weights="w")
    assert abs(fit.params["d"] - plain.params["d"]) < 0.5 * plain.bse["d"]
    options["weights"] = DATA.w
    arrays = elinfer.lm(DATA.y, DATA[["d"]], controls=X[:, :2], **options)
    assert_allclose(arrays.conf_int(), fit.conf_int())


def test_controls_join_instruments_and_effects():
    data = DATA.assign(y=DATA.y + 3 * _v + DATA.g)
    fit = elinfer.iv("y ~ d | g", data, "z", controls=np.column_stack([X, data.g]), clusters="g")
    biased = elinfer.lm("y ~ d | g", data, controls=X, clusters="g")
    assert biased.test(1).pvalue < 0.01 < fit.test(1).pvalue
    assert fit.first_stage().F["d"] > 10


def test_a_missing_control_is_named_or_dropped():
    controls = np.where((np.arange(120) == 7)[:, None] & (np.arange(200) == 3), np.nan, X)
    with pytest.raises(elinfer.InputError, match=r"controls: column 3 .* row 7"):
        elinfer.lm("y ~ d", DATA, controls=controls)
    rest = elinfer.lm("y ~ d", DATA.drop(7), controls=np.delete(X, 7, axis=0))
    for model in (("y ~ d", DATA), (DATA.y, DATA[["d"]])):
        fit = elinfer.lm(*model, controls=controls, missing="drop")
        assert fit.n_dropped == 1
        assert_allclose(fit.conf_int(), rest.conf_int())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": ["a", "d"]}, "controls absorb the regressor 'd'"),
        ({"controls": ["a", "y"]}, "fits the response exactly"),
        ({"controls": ["a", "c"]}, "'c'"),
        ({"controls": X[1:]}, "119 rows"),
        ({"controls": DATA[["a"]][::-1]}, "controls"),
        ({"learner": LeastSquares()}, "needs controls"),
        ({"controls": X, "learner": "forest"}, "fit and predict"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises((elinfer.InputError, TypeError), match=message):
        elinfer.lm("y ~ d", DATA, **options)
