import array_api_strict as xp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import elinfer
from elinfer import ElasticNet, Lasso, Status
from elinfer.program import proximal
from elinfer.program.quadratic import excess, minimize_lasso

RNG = np.random.default_rng(0)
WIDE = RNG.exponential(size=(30, 70)) - 0.9
TALL = RNG.normal(size=(200, 12)) + np.linspace(-0.3, 0.3, 12)
DIVERGENCES = ["el", "et", "chi2", "nonnegative-chi2", -1.0, elinfer.Logit(0.1, 6)]


@pytest.mark.parametrize("divergence", DIVERGENCES, ids=str)
@pytest.mark.parametrize("penalty", [Lasso(0.3), ElasticNet(0.05, 0.2)], ids=repr)
@pytest.mark.parametrize("probability", [False, True])
def test_newton_agrees_with_cvxpy(divergence, penalty, probability):
    options = {"probability": probability, "freq_weights": 1 + np.arange(30) % 3}
    ours, theirs = (
        elinfer.solve(WIDE, divergence, penalty, solver=solver, **options)
        for solver in ("newton", "cvxpy-primal")
    )
    assert ours.statistic == pytest.approx(theirs.statistic, rel=1e-6)
    assert_allclose(ours.weights, theirs.weights, atol=1e-4)
    assert abs(ours.gap) < 1e-7 and ours.residual < 1e-7


def test_orthogonal_columns_are_soft_thresholded():
    G = np.linalg.qr(TALL).Q * len(TALL) ** 0.5
    mean, solution = G.mean(axis=0), elinfer.solve(G, "chi2", ElasticNet(0.1, 0.5))
    assert_allclose(solution.multiplier, -np.sign(mean) * np.maximum(abs(mean) - 0.1, 0) / 1.5)
    assert solution.selected == list(np.flatnonzero(abs(mean) > 0.1))
    assert elinfer.solve(G, "chi2", Lasso(0.1), solver="cvxpy-dual").selected == solution.selected


@pytest.mark.parametrize("tau", [0.1, 1e-3, 1e-5])
def test_repeated_and_empty_columns_change_nothing(tau):
    doubled = np.column_stack([WIDE, -WIDE, np.zeros(30)])
    found = [elinfer.solve(G, penalty=Lasso(tau), solver="newton") for G in (WIDE, doubled)]
    assert found[0].statistic == pytest.approx(found[1].statistic, rel=1e-8)


def test_the_rows_may_be_sparse_in_chunks_or_on_a_device():
    G = np.tile(np.where(abs(TALL) > 1, TALL, 0), (101, 1))
    expected = elinfer.solve(G, penalty=Lasso(0.05), probability=True)
    on_device = xp.asarray(G, device=xp.Device("device1"))
    for rows in sparse.csr_array(G), da.from_array(G, chunks=(12_000, 12)), on_device:
        found = elinfer.solve(rows, penalty=Lasso(0.05), probability=True)
        assert_allclose(found.multiplier, expected.multiplier, atol=1e-9)


@pytest.mark.parametrize("divergence", ["el", "et", elinfer.Logit(0.5, 2)], ids=str)
def test_conditions_out_of_reach_are_proved_so(divergence):
    solution = elinfer.solve(WIDE + 3, divergence, Lasso(0.5), True, solver="newton")
    assert (solution.status, solution.statistic, solution.selected) == (
        Status.INFEASIBLE,
        np.inf,
        None,
    )


def test_a_bad_start_changes_no_answer():
    expected = elinfer.solve(WIDE, penalty=Lasso(0.2)).statistic
    found = elinfer.solve(WIDE, penalty=Lasso(0.2), start=np.full(70, 50.0), solver="newton")
    assert found.statistic == pytest.approx(expected, rel=1e-9)


def test_an_unfinished_search_gives_no_number(monkeypatch):
    expected = elinfer.solve(WIDE, penalty=Lasso(0.2)).statistic
    monkeypatch.setattr(proximal, "_MOST_STEPS", 2)
    assert np.isnan(elinfer.solve(WIDE, penalty=Lasso(0.2), solver="newton").statistic)
    assert elinfer.solve(WIDE, penalty=Lasso(0.2)).statistic == pytest.approx(expected, rel=1e-6)


def test_the_quadratic_is_minimized_where_its_hessian_is_singular():
    hessian, linear, levels = WIDE.T @ WIDE, WIDE.T @ TALL[:30, 0], np.full(70, 1e-3)
    point, is_found = minimize_lasso(hessian, linear, levels, np.zeros(70), 1e-10)
    assert is_found and np.count_nonzero(point) == 30
    assert excess(linear - hessian @ point, point, levels).max() < 1e-8


def test_a_path_is_its_solutions_in_fewer_steps():
    G = pd.DataFrame(WIDE).add_prefix("g")
    path = elinfer.lasso_path(G, divergence="et")
    cold = [elinfer.solve(G, "et", Lasso(tau)) for tau in path.taus]
    assert_allclose(path.statistics, [each.statistic for each in cold], rtol=1e-9, atol=1e-12)
    assert sum(s.iterations for s in path.solutions) < sum(s.iterations for s in cold)
    assert (
        path.solutions[0].selected == [] and G.mean().abs().idxmax() in path.solutions[1].selected
    )
    assert list(path.multipliers.columns) == list(G.columns) and "OPTIMAL" in repr(path)
    path.plot().figure.canvas.draw()


def test_a_path_goes_on_past_its_last_weights():
    path = elinfer.lasso_path(WIDE, [0.001, 0.5], probability=True)
    assert path.statistics[1] == np.inf and path.multipliers.iloc[1].isna().all()


@pytest.mark.parametrize("taus", [[], [0.1, 0], [-1], [np.nan]])
def test_bad_penalties_are_refused(taus):
    with pytest.raises(elinfer.InputError, match="taus"):
        elinfer.lasso_path(WIDE, taus)


def test_reweighting_names_the_margins_that_bind():
    data = pd.DataFrame(TALL).add_prefix("x")
    options = {"means": dict.fromkeys(data, 0.0), "penalty": Lasso(0.15)}
    result, check = (elinfer.reweight(data, **options, solver=s) for s in ("auto", "cvxpy-dual"))
    misses = result.balance["std_diff_after"].abs()
    assert result.selected == check.selected == list(misses.index[misses > 0.15 - 1e-8])
    assert_allclose(result.weights, check.weights, rtol=1e-5)
    assert f"{len(result.selected)} of 12 targets" in repr(result)


@pytest.mark.parametrize("rho", [None, "1", -1])
def test_a_path_refuses_a_rho_that_is_no_size(rho):
    with pytest.raises(elinfer.InputError, match="rho must be a finite number"):
        elinfer.lasso_path([1.0, -1.0, 2.0], rho=rho)
