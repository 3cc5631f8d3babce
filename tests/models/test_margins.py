import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer
from elinfer.models.margins import known_conditions

SHARES = {"n": 0.3, "s": 0.7}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=200), "r": rng.choice(["n", "s"], 200, p=[0.3, 0.7])}
    )
    return frame.assign(y=frame["a"] + (frame["r"] == "n") + rng.normal(size=200) / 2)


def test_columns_are_independent_deviations(data):
    data["b"] = 2 * data["a"] + 1
    matrix, used = known_conditions(data, {"a": 0.1, "b": 1.2, "r": SHARES})
    expected = np.column_stack([data["a"] - 0.1, (data["r"] == "n") - 0.3])
    assert used == ["a", "b", "r"]
    assert matrix.shape[1] == np.linalg.matrix_rank(np.hstack([matrix, expected])) == 2


def test_rows_with_a_missing_value_are_nan(data):
    data.loc[0, "a"], data.loc[1, "r"] = np.nan, None
    matrix = known_conditions(data, {"a": 0, "r": SHARES})[0]
    assert np.isnan(matrix[:2]).all()
    assert np.isfinite(matrix[2:]).all()


def test_unused_levels_of_a_categorical_type_do_not_count(data):
    typed = data.assign(r=pd.Categorical(data["r"], ["x", "s", "n"]))
    assert_allclose(
        known_conditions(typed, {"r": SHARES})[0], known_conditions(data, {"r": SHARES})[0]
    )


def test_a_mean_with_margins_is_the_el_weighted_mean(data):
    margins = {"a": 0, "r": SHARES}
    fit = elinfer.mean(data, margins=margins, calibration="chi2")
    weighted = elinfer.reweight(data, means=margins, divergence="el").mean("y")
    assert fit.params["y"] == pytest.approx(weighted.params["y"])
    assert fit.bse["y"] < elinfer.mean(data["y"]).bse["y"] / 2


@pytest.mark.parametrize(
    ("margins", "words"),
    [
        ({}, "empty"),
        ({"a": 9}, "not strictly between"),
        ({"a": 0, "b": 1.1}, "'a', 'b' obey a linear relation"),
        ({"r": {"n": 0.3, "s": 0.6}}, "sum to 0.9"),
        ({"r": {"n": 0.3, "S": 0.7}}, "no row with 'S'.*has 's'"),
        ({"r": {"n": -0.3, "s": 1.3}}, "negative"),
        ({("r", "a"): {"n": 1}}, "tuples of 2"),
    ],
)
def test_margins_that_cannot_hold(data, margins, words):
    with pytest.raises(elinfer.InputError, match=words):
        known_conditions(data.assign(b=2 * data["a"] + 1), margins)


def on_corners(rows, corners, target):
    """Return the least −2Σlog(nw) over weights on the rows and corners that have a given mean."""
    import cvxpy as cp

    seen, unseen = cp.Variable(len(rows)), cp.Variable(len(corners), nonneg=True)
    moments = [seen @ rows + unseen @ corners == target, cp.sum(seen) + cp.sum(unseen) == 1]
    return cp.Problem(cp.Minimize(-2 * cp.sum(cp.log(len(rows) * seen))), moments).solve()


@pytest.mark.parametrize("value", [0.5, 1.7, 4.0])
def test_limits_with_margins_match_the_program_on_all_corners(value):
    rng = np.random.default_rng(1)
    rows = np.column_stack([2 * rng.random(15), rng.random(15), rng.random(15) < 0.2])
    rows[:, 0] += rows[:, 1]
    corners = np.array(list(itertools.product((0, 5), (-1, 2), (0, 1))))
    fit = elinfer.mean(
        pd.DataFrame(rows, columns=["y", "a", "b"]),
        support={"y": (0, 5), "a": (-1, 2)},
        margins={"a": 0.3, "b": 0.4},
    )
    misfit = on_corners(rows[:, 1:], corners[:, 1:], [0.3, 0.4])
    expected = on_corners(rows, corners, [value, 0.3, 0.4]) - misfit
    assert fit.overid_test().statistic == pytest.approx(misfit, abs=1e-5)
    assert fit.test(value).statistic == pytest.approx(expected, abs=1e-5)


def test_a_judge_that_has_never_erred_may_yet():
    judged = pd.DataFrame({"y": [0] * 30 + [1] * 20, "j": [0] * 30 + [1] * 20})
    fit = elinfer.mean(judged, margins={"j": 0.4})
    expected = [0.4 * 0.05 ** (1 / 20), 1 - 0.6 * 0.05 ** (1 / 30)]
    assert fit.conf_int().to_numpy()[0] == pytest.approx(expected)


def test_a_category_without_rows_may_hold_anything():
    frame = pd.DataFrame({"y": [0, 1] * 200, "r": "n"})
    fit = elinfer.mean(frame, margins={"r": {"n": 0.8, "s": 0.2}})
    plain = elinfer.mean(frame.y).conf_int().to_numpy()[0]
    assert fit.conf_int().to_numpy()[0] == pytest.approx(0.8 * plain + [0, 0.2], abs=0.002)


def test_forty_margins_need_no_corners():
    frame = pd.DataFrame(1.0 * (np.random.default_rng(0).random((300, 41)) < 0.5)).add_prefix("c")
    fit = elinfer.mean(frame, margins=dict.fromkeys(frame.columns[1:], 0.5))
    smooth = elinfer.mean(frame, margins=dict.fromkeys(frame.columns[1:], 0.5), calibration="chi2")
    ours, most = (
        each.test(0.45).statistic + each.overid_test().statistic for each in (fit, smooth)
    )
    assert elinfer.mean(frame.c0).test(0.45).statistic < ours < most


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"margins": {"a": 9}, "support": (-8, 8)}, "'a', 9, is not strictly between.*its support"),
        ({"support": {"y": (-8, 8), "a": (0, 8)}}, "column 'a' has -0.13.* outside the support"),
        ({"support": {"a": (-8, 8)}}, "no limits for 'y'"),
        ({"support": {"y": (-8, 8)}, "calibration": "bound"}, "support for the margin 'a'"),
    ],
)
def test_margins_that_the_support_cannot_hold(data, options, words):
    with pytest.raises(elinfer.InputError, match=words):
        elinfer.mean(data[["y", "a"]], **{"margins": {"a": 0}} | options)
