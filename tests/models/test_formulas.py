import pickle
import re
import warnings

import dask.array as da
import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest

import elinfer

RNG = np.random.default_rng(0)
N = 240
DATA = pd.DataFrame(RNG.normal(size=(N, 3)), columns=["y", "x", "z"]).assign(
    g=RNG.choice(["a", "b", "c"], N),
    h=pd.Categorical(RNG.choice(["low", "high"], N), ["low", "unused", "high"]),
    k=RNG.integers(0, 4, N),
    p=RNG.random(N) < 0.5,
    q=RNG.random(N) < 0.5,
    t=RNG.uniform(1, 3, N),
)


def encoded(terms, data=DATA):
    return elinfer.lm(f"y ~ {terms}", data).model_matrix(data)


@pytest.mark.parametrize(
    "terms",
    [
        "x * g * h",
        "0 + g + h",
        "g:h",
        "0 + x:g:h",
        "g / x",
        "g + x %in% g",
        "x:z + z + log(t) - 1",
        "(x + z + g)**2 - x:z",
        "C(k, Sum) + C(g, Helmert):x",
        "C(k, Poly) + C(g, Diff())",
        "C(g, Treatment('b')) + C(k, levels=[2, 0, 1, 3])",
        "C(g, [[1, 0], [0, 1], [-1, -1]])",
        "C(x > 0) + I(g == 'a') + np.where(z > 0, x, 0) + np.clip(z, -1, None)",
        "bs(x, df=4) + poly(z, 2):h + scale(t)",
        "bs(x, df=5, include_intercept=True)",
        "0 + cr(x, df=4)",
        "cc(x, df=4, constraints='center') + standardize(z) + {center(t)**2} + Q('k')",
    ],
)
def test_fitted_and_new_rows_are_encoded_as_formulaic_does(terms):
    used = DATA.assign(h=DATA.h.cat.remove_unused_categories())
    expected = formulaic.model_matrix(terms, used, context={})
    fit = elinfer.lm(f"y ~ {terms}", DATA)
    assert fit.names == list(expected.columns)
    np.testing.assert_allclose(fit.params, np.linalg.lstsq(expected.astype(float), DATA.y)[0])
    few = DATA.iloc[[7, 3]].drop(columns="y").astype({"h": str})
    pd.testing.assert_frame_equal(
        fit.model_matrix(few), pd.DataFrame(expected).iloc[[7, 3]].astype(float)
    )


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ g + Intercept", "2 columns the name 'Intercept'"),
        ("y ~ x*x", "'x' is crossed with itself"),
        ("y ~ x + x:`x`", "'x' is crossed with itself"),
        ("y ~ (x + z)*(g + x)", "'x' is crossed with itself"),
        ("y ~ x/x", "'x' is crossed with itself"),
        ("y ~ (x)**2", "I(x**2)"),
        ("y ~ log(t)^2", "I(log(t)**2)"),
        ("y ~ x**0.5", "I(x**0.5)"),
        ("y ~ (x + 1)**2", "not numbers"),
        ("y ~ 2*x", "2 is no term"),
        ("y ~ x/2", "2 is no term"),
        ("y ~ 1/x", "not numbers"),
        ("y ~ x - z", "removes 'z'"),
        ("y - z ~ x", "removes 'z'"),
        ("y ~ x + (-z)", "removes 'z'"),
        ("y ~ x | g | z", "must have the form"),
        ("y ~ x + one", "only one level, 'only'"),
        ("y ~ x:C(t > 0)", "only one level, True"),
        ("y ~ C(np.floor(sqrt(x)))", "is nan in row"),
        ("y ~ I(log(x) > 0)", "compares a value that is NaN"),
        ("y ~ C(g, levels=['a', 'b'])", "omits 'c'"),
        ("y ~ C(g, levels=['a', 'b', 'c', 'd'])", "each level of the data once"),
        ("y ~ C(g, Treatment('A'))", "levels are 'a', 'b', 'c'"),
        ("y ~ 0 + mixed", "2 columns the name 'mixed[1]'"),
        ("y ~ x:z + `x:z`", "2 columns the name 'x:z'"),
        ("y ~ I(x^2)", "A power is x**2"),
        ("y ~ I(p == 0 & q == 1)", "in parentheses"),
        ("y ~ log(g)", "not text"),
        ("y ~ I(C(k) + 1)", "whole factor"),
        ("y ~ C(bs(x, df=4))", "one value for each row"),
        ("y ~ np.log(t, x)", "takes 1 argument"),
        ("y ~ bs(x, df='many')", "cannot evaluate the term"),
        ("y ~ I(9**9**9 * t)", "is inf in row 0"),
        ("y ~ x z", "cannot read"),
    ],
)
def test_what_would_vanish_or_be_misread_is_refused(formula, cause):
    data = DATA.assign(Intercept=DATA.x, one="only", mixed=[1, "1", "b"] * 80, **{"x:z": DATA.t})
    with pytest.raises(elinfer.InputError, match=re.escape(cause)):
        elinfer.lm(formula, data)


@pytest.mark.parametrize("name", ["a b", "1", "0", ".", "in", "log", "it's", "größe", "µg", "x+z"])
def test_any_name_works_in_backticks(name):
    data = DATA[["y", "x", "t"]].rename(columns={"t": name})
    expected = elinfer.lm("y ~ x + t + log(t)", DATA).params.to_numpy()
    for formula in (f"y ~ x + `{name}` + log(`{name}`)", f"y ~ . + log(`{name}`)"):
        fit = elinfer.lm(formula, data)
        assert fit.names[2] == name
        np.testing.assert_allclose(fit.params, expected)
    assert elinfer.lm(f"log(`{name}`) ~ .", data).names == ["Intercept", "y", "x"]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(p & q)", DATA.p & DATA.q),
        ("I(~p | (x > 0))", ~DATA.p | (DATA.x > 0)),
        ("I((x > 0) + (z > 0))", 1 * (DATA.x > 0) + 1 * (DATA.z > 0)),
        ("exp10(x)", 10**DATA.x),
        ("I(k**40 / 3**40)", (DATA.k / 3) ** 40),
        ("np.where(p, '__a', '__b')", ~DATA.p),
    ],
)
def test_arithmetic_means_what_it_says(term, expected):
    np.testing.assert_allclose(encoded(term).iloc[:, 1], expected)


def test_long_codes_stay_apart():
    assert encoded("C(k)", DATA.assign(k=DATA.k + 2**60)).shape[1] == 4


def test_no_code_runs_on_either_side(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for formula in (f"Q({code}) ~ x", f"y ~ C(g, {code})", f"scale(y, ddof={code}) ~ ."):
        with pytest.raises(elinfer.InputError, match="not arithmetic"):
            elinfer.lm(formula, DATA)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("terms", ["C(code)", "C(code % 401):C(code % 409):C(code % 5)"])
def test_a_matrix_too_wide_for_memory_is_not_built(terms):
    code = np.arange(400_000) // 4
    data = pd.DataFrame({"y": np.sin(code), "code": code})
    for table in (data, dd.from_pandas(data, 2)):
        with pytest.raises(elinfer.TooLargeError, match="levels"):
            elinfer.lm(f"y ~ {terms}", table)


def test_an_offset_given_as_values_obeys_missing():
    offset = np.log(DATA.t).mask(DATA.index == 5)
    with pytest.raises(elinfer.InputError, match=r"offset.* missing value .* row 5"):
        elinfer.glm("k ~ x", DATA, "poisson", offset=offset)
    fit = elinfer.glm("k ~ x", DATA, "poisson", offset=offset, missing="drop")
    expected = elinfer.glm("k ~ x", DATA.drop(5), "poisson", offset="log(t)")
    np.testing.assert_allclose(fit.params, expected.params)
    assert fit.n_dropped == 1
    np.testing.assert_allclose(expected._matrix.encoding.offset_of(DATA), np.log(DATA.t))
    with pytest.raises(elinfer.InputError, match="given as values"):
        fit._matrix.encoding.offset_of(DATA)


def test_families_name_their_links_and_warn_of_nothing():
    with pytest.raises(elinfer.InputError, match=r"Poisson family has no Logit link.*sqrt"):
        elinfer.glm("k ~ x", DATA, "poisson", link="logit")
    with warnings.catch_warnings(action="error"):
        for family in ("gamma", "negative-binomial", "inverse-gaussian"):
            elinfer.glm("t ~ x", DATA, family)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"x": [0.0], "g": ["d"]}, "'g' has the level 'd' in row 0"),
        ({"x": [0.0, np.nan], "g": ["a", "b"]}, "'x' has a missing value in row 1"),
        ({"x": [0.0], "g": [None]}, "'g' has a missing value"),
        ({"x": [0.0]}, "no column 'g'"),
        ({"x": ["1"], "g": ["a"]}, "'bs(x, df=4)': it needs one column of numbers"),
        ({"x": [99.0], "g": ["a"]}, "'bs(x, df=4)'"),
    ],
)
def test_new_rows_that_cannot_be_encoded_are_named(rows, cause):
    with pytest.raises(elinfer.InputError, match=re.escape(cause)):
        elinfer.lm("y ~ bs(x, df=4) + g", DATA).model_matrix(rows)


def test_every_kind_of_regression_encodes_new_rows():
    X, chunks = DATA[["x", "z"]], dd.from_pandas(DATA, 3)
    many = DATA.x.to_numpy()[:, None] + np.random.default_rng(1).normal(size=(N, 300))
    penalized = elinfer.iv(DATA.y, X[["x"]], many, estimator="gel")
    assert isinstance(penalized.overid_test(), elinfer.PenalizedTest)
    pd.testing.assert_frame_equal(penalized.model_matrix(DATA), X[["x"]])
    for fit in (
        elinfer.lm(DATA.y, X),
        elinfer.lm(chunks.y, chunks[["x", "z"]]),
        elinfer.glm("p ~ 0 + x + z", chunks, "binomial"),
        elinfer.iv("y ~ 0 + x + z", DATA, "x + z + t"),
    ):
        assert isinstance(fit, elinfer.RegressionFit)
        pd.testing.assert_frame_equal(fit.model_matrix(DATA[["z", "g", "x"]]), X)
    fit = elinfer.lm(DATA.y.to_numpy(), da.from_array(X.to_numpy(), chunks=100))
    np.testing.assert_array_equal(fit.model_matrix([[1, 2]]), [[1, 2]])
    for rows, cause in (([[1, 2, 3]], "needs 2 columns"), ([[1, np.nan]], "'x1' is nan")):
        with pytest.raises(elinfer.InputError, match=cause):
            fit.model_matrix(rows)


def test_an_encoding_can_be_sent_to_another_process():
    encoding = elinfer.lm("y ~ bs(x, df=4) * C(g, Sum)", DATA)._matrix.encoding
    copy = pickle.loads(pickle.dumps(encoding))
    pd.testing.assert_frame_equal(copy.regressors_of(DATA[:3]), encoding.regressors_of(DATA[:3]))
