import numpy as np
import pytest
from scipy.optimize import minimize

import elinfer

CHI2 = {"calibration": "chi2"}
X = np.random.default_rng(0).normal(4, 2, 100)


def normal_moments(x, theta):
    m, s = theta
    return np.column_stack([m - x, s**2 - (x - m) ** 2, x**3 - m * (m**2 + 3 * s**2)])


def normal_jacobian(x, theta):
    (m, s), one = theta, np.ones_like(x)
    rows = [
        [one, 0 * one],
        [2 * (x - m), 2 * s * one],
        [-3 * (m**2 + s**2) * one, -6 * m * s * one],
    ]
    return np.transpose(rows, (2, 0, 1))


FIT = elinfer.moments(normal_moments, X, {"m": 4, "s": 2}, **CHI2)


def test_the_estimate_minimizes_the_statistic():
    found = minimize(
        lambda t: elinfer.solve(normal_moments(X, t)).statistic,
        [4, 2],
        method="Nelder-Mead",
        tol=1e-10,
    )
    np.testing.assert_allclose(FIT.params, found.x, rtol=1e-6)
    assert FIT.test([4, 2]).statistic == pytest.approx(
        elinfer.solve(normal_moments(X, [4, 2])).statistic - found.fun
    )


@pytest.mark.parametrize(
    "options",
    [{"start": [0, 1]}, {"start": [10, 10]}, {"start": [4, 2], "jacobian": normal_jacobian}],
)
def test_starts_and_jacobians_change_nothing(options):
    fit = elinfer.moments(normal_moments, X, **options, **CHI2)
    np.testing.assert_allclose(fit.conf_int(), FIT.conf_int(), rtol=1e-6)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_the_equation_of_a_mean_gives_the_mean_in_any_units(scale, shift):
    fit = elinfer.moments(
        lambda x, t: np.column_stack([x - t[0], 2 * (x - t[0])]), X * scale + shift, [0], **CHI2
    )
    np.testing.assert_allclose(
        (fit.conf_int() - shift) / scale, elinfer.mean(X, **CHI2).conf_int(), rtol=1e-6
    )


def test_bounds_end_an_interval_and_hold_a_nuisance():
    fit = elinfer.moments(normal_moments, X, {"m": 4, "s": 1}, bounds={"s": (0, 1.8)}, **CHI2)
    assert fit.params["s"] == 1.8
    assert fit.conf_int().loc["s", "upper"] == pytest.approx(1.8)
    assert fit.test("m = 4").statistic == pytest.approx(fit.test([4, 1.8]).statistic)
    with pytest.raises(ValueError, match="bounds"):
        fit.test("s = 2")


@pytest.mark.parametrize(
    ("g", "options", "message"),
    [
        (lambda x, t: np.log(x - t[0]), {}, "NaN in row"),
        (lambda x, t: np.log(x - t[0]), {"missing": "drop"}, "NaN in row"),
        (lambda x, t: np.mean(x - t[0]), {}, "shape"),
        (lambda x, t: np.array([x - t[0], x]), {}, r"one row for each .* \(2, 100\)"),
        (lambda x, t: "text", {}, "array of numbers"),
        (lambda x, t: (x < t[0]) - 0.5, {}, "smoothly"),
        (lambda x, t: (x - t[0]) ** 2 + 1, {}, "no root"),
        (lambda x, t: x - t[0], {"jacobian": lambda x, t: np.ones(100)}, "disagrees"),
        (
            lambda x, t: x - t[0],
            {"jacobian": lambda x, t: -np.ones((1, 1))},
            "jacobian must return",
        ),
        (lambda x, t: x - t[0], {"bounds": [(4, 5)]}, "enclose its start"),
        (lambda x, t: x - t[0] - t[1], {"start": [3, 1]}, "too few conditions"),
        (
            lambda x, t: np.column_stack([x - sum(t), (x - sum(t)) ** 3]),
            {"start": [3, 1]},
            "do not identify",
        ),
    ],
)
def test_a_faulty_g_is_named(g, options, message):
    with pytest.raises(ValueError, match=message):
        elinfer.moments(g, X, **{"start": [3]} | options)


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match="no option 'weights'"):
        elinfer.moments(normal_moments, X, [4, 2], weights=X)


def test_g_cannot_change_the_callers_array():
    def g(data, theta):
        data -= theta[0]
        return data

    x = np.arange(1.0, 9)
    with pytest.raises(ValueError, match="read-only"):
        elinfer.moments(g, x, [1.0])
    assert x.tolist() == list(range(1, 9))


def test_a_root_beyond_a_bound_puts_the_estimate_on_it():
    x = np.arange(1.0, 21)
    fit = elinfer.moments(
        lambda x, theta: x - theta[0], x, [1.0], bounds=[(0, 9)], calibration="chi2"
    )
    assert (fit.params[0], fit.conf_int()[0, 1]) == pytest.approx((9, 9))
