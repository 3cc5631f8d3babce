import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import elinfer
from elinfer.program.divergences import as_divergence
from tests.strategies import DIVERGENCES, ShiftedLog, divergences


@given(divergences, st.floats(-0.7, 1.5))
def test_the_conjugate_is_the_supremum_that_defines_it(choice, y):
    divergence = as_divergence(choice)
    top = {"el": 1, "hellinger": 2, "Cressie–Read(-1)": 0.5, "Cressie–Read(0.3)": 1 / 0.7}
    bounds = (-12, top.get(divergence.name, 1.99 if isinstance(choice, ShiftedLog) else 6) - 1e-9)
    found = minimize_scalar(
        lambda x: divergence.phi(np.array([x]))[0] - x * y, bounds=bounds, options={"xatol": 1e-10}
    )
    assert divergence.conjugate(np.array([y]))[0] == pytest.approx(-found.fun, abs=1e-8)


@given(divergences, st.floats(-0.45, 0.45))
def test_weight_and_curvature_are_derivatives_of_phi(choice, x):
    divergence, points = as_divergence(choice), np.array([x - 1e-6, x, x + 1e-6])
    phi, weight = divergence.phi(points), divergence.weight(points)
    assert weight[1] == pytest.approx(1 + (phi[2] - phi[0]) / 2e-6, rel=1e-6)
    assert divergence.curvature(points)[1] == pytest.approx(
        (weight[2] - weight[0]) / 2e-6, rel=1e-6
    )


@pytest.mark.parametrize("choice", DIVERGENCES)
def test_cvxpy_expressions_equal_the_numpy_formulas(choice):
    divergence, x = as_divergence(choice), np.linspace(-0.8, 0.4, 7)
    np.testing.assert_allclose(
        divergence.phi_expression(cp.Constant(x)).value, divergence.phi(x), atol=1e-12
    )
    np.testing.assert_allclose(
        divergence.conjugate_expression(cp.Constant(x)).value, divergence.conjugate(x), atol=1e-12
    )


def test_the_range_of_a_users_weights_is_read_off_the_formula():
    assert ShiftedLog().weight_range == (-1, np.inf)


def test_a_slip_in_a_users_formulas_is_caught():
    class Wrong(ShiftedLog):
        def curvature(self, x):
            return np.ones_like(x)

    with pytest.raises(ValueError, match="curvature = phi″"):
        elinfer.solve([-1, 2], divergence=Wrong())


@pytest.mark.parametrize("choice", ["kl", np.nan, None, True])
def test_an_unknown_divergence_is_named(choice):
    with pytest.raises((ValueError, TypeError), match="divergence"):
        elinfer.solve([-1, 2], divergence=choice)


@pytest.mark.parametrize("parent", ["CressieRead", "NonNegativeChi2", "Logit"])
def test_a_built_in_divergence_cannot_be_subclassed(parent):
    with pytest.raises(TypeError, match=f"{parent} cannot .* derive Own from elinfer.Divergence"):
        type("Own", (ShiftedLog, getattr(elinfer, parent)), {})


def test_a_gain_that_contradicts_phi_is_caught():
    class Wrong(ShiftedLog):
        def gain(self, x):
            return -x - x**2

    with pytest.raises(ValueError, match="gain = "):
        elinfer.solve([-1, 2], divergence=Wrong())
