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
