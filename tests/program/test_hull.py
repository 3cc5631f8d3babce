import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import elinfer
from elinfer import Status
from tests.strategies import SOLVERS, XY, X, generators

ROTATIONS = [np.eye(2), np.array([[0.3, 0.71], [-1.7, 0.23]]), np.diag([1e-9, 1e9])]


def assert_separates(direction, G):
    scores = G @ direction
    assert scores.max() <= 1e-12 * np.abs(scores).max()
    assert scores.min() < 0


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rotation", ROTATIONS)
class TestNearTheBoundary:
    @pytest.mark.parametrize("null", [(11, 4), (5, 1), (3, 1), (5, 1 - 1e-9)])
    def test_el_is_infinite_unless_zero_is_inside(self, null, rotation, solver):
        G = (XY - null) @ rotation
        solution = elinfer.solve(G, solver=solver)
        assert (solution.statistic, solution.status) == (np.inf, Status.OUTSIDE_HULL)
        assert solution.weights is None
        assert_separates(solution.direction, G)

    def test_el_is_finite_just_inside(self, rotation, solver):
        solution = elinfer.solve((XY - [5, 1 + 1e-9]) @ rotation, solver=solver)
        assert solution.statistic == pytest.approx(340.982066, abs=1e-4)

    def test_tilting_puts_all_weight_on_the_face(self, rotation, solver):
        solution = elinfer.solve((XY - [4, 1]) @ rotation, "et", probability=True, solver=solver)
        weights = np.zeros(10)
        weights[[2, 6]] = 0.75, 0.25
        assert solution.status is Status.ON_BOUNDARY
        np.testing.assert_allclose(solution.weights, weights, atol=1e-6)
        assert solution.statistic == pytest.approx(20 * (0.75 * np.log(7.5) + 0.25 * np.log(2.5)))


@pytest.mark.parametrize("alpha", [-1, 0, 0.5, 1, 1.5, 3])
def test_outside_the_hull_the_statistic_is_the_supremum(alpha):
    G = XY - [11, 4]
    assert elinfer.solve(G, alpha).statistic == pytest.approx(20 / alpha if alpha > 0 else np.inf)
    assert elinfer.solve(G, alpha, probability=True).statistic == np.inf


def test_signed_chi2_needs_no_hull():
    solution = elinfer.solve(XY - [11, 4], "chi2")
    assert solution.status is Status.OPTIMAL
    assert solution.weights.min() < 0
    constant = np.column_stack([X - 5, np.ones(10)])
    assert elinfer.solve(constant, "chi2", probability=True).status is Status.INFEASIBLE


@pytest.mark.parametrize("solver", SOLVERS)
def test_bounded_weights_can_fail_inside_the_hull(solver):
    solution = elinfer.solve(X - 3, elinfer.Logit(0.8, 1.25), solver=solver)
    assert (solution.status, solution.statistic) == (Status.INFEASIBLE, np.inf)


@given(generators, st.integers(1, 4), st.integers(3, 12))
def test_the_verdict_on_lattice_points_is_that_of_linear_programming(rng, d, n):
    G = rng.integers(-2, 3, size=(n, d)).astype(float)
    has_positive_weights = linprog(
        np.zeros(n), A_eq=G.T, b_eq=np.zeros(d), bounds=(1, None)
    ).success
    solution = elinfer.solve(G @ np.linalg.qr(rng.normal(size=(d, d)))[0], solver="newton")
    assert solution.status is (Status.OPTIMAL if has_positive_weights else Status.OUTSIDE_HULL)
    assert solution.rank == np.linalg.matrix_rank(G)
