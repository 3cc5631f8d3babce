import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import elinfer
from elinfer import Status
from elinfer.program import dispatch, newton
from elinfer.program.batch import solve_batch
from elinfer.program.divergences import as_divergence
from elinfer.program.smooth import NewtonResult
from tests.strategies import conditions, divergences, generators


@settings(max_examples=80)
@given(conditions(), divergences, st.booleans())
def test_primal_dual_and_newton_agree(G, divergence, probability):
    certificate = elinfer.certify(G, divergence, probability=probability)
    assert certificate.is_certified
    if certificate.newton.status is Status.OPTIMAL:
        np.testing.assert_allclose(
            certificate.primal.weights, certificate.newton.weights, atol=2e-5
        )
        assert abs(certificate.newton.gap) < 1e-7
        assert np.abs(certificate.newton.weights @ G).max() < 1e-8


@given(conditions(), divergences, generators)
def test_linear_maps_and_row_order_change_nothing(G, divergence, rng):
    d = G.shape[1]
    mixing = np.linalg.qr(rng.normal(size=(d, d)))[0] * rng.uniform(0.1, 1, d)[:, None]
    mapped = rng.permutation(G) @ mixing * 10.0 ** rng.integers(-9, 10, d)
    expected = elinfer.solve(G, divergence).statistic
    assert elinfer.solve(mapped, divergence).statistic == pytest.approx(expected, rel=1e-7)


@given(conditions(), divergences, generators, st.booleans())
def test_frequency_weights_are_repeated_rows(G, divergence, rng, probability):
    counts = rng.integers(0, 4, len(G)) + (np.arange(len(G)) < 2)
    weighted = elinfer.solve(G, divergence, probability=probability, freq_weights=counts)
    repeated = elinfer.solve(G.repeat(counts, axis=0), divergence, probability=probability)
    assert weighted.status is repeated.status
    assert weighted.statistic == pytest.approx(repeated.statistic, rel=1e-7)
    if repeated.weights is not None:
        rows = np.arange(len(G)).repeat(counts)
        np.testing.assert_allclose(
            weighted.weights, np.bincount(rows, repeated.weights, len(G)), atol=1e-7
        )


@given(conditions(), divergences, generators)
def test_a_warm_start_changes_nothing(G, divergence, rng):
    start = rng.normal(size=G.shape[1]) * 10.0 ** rng.integers(-2, 4)
    expected = elinfer.solve(G, divergence).statistic
    assert elinfer.solve(G, divergence, start=start).statistic == pytest.approx(expected, rel=1e-7)


@given(conditions(), divergences, st.booleans())
def test_sparse_rows_take_the_same_answer(G, divergence, probability):
    G = np.where(np.abs(G) > 0.7, G, 0)
    dense, thin = (
        elinfer.solve(each, divergence, None, probability) for each in (G, sparse.coo_matrix(G))
    )
    assert thin.statistic == pytest.approx(dense.statistic, rel=1e-7)


@given(conditions())
def test_chi2_has_a_closed_form(G):
    mean, moment = G.mean(axis=0), G.T @ G / len(G)
    solution = elinfer.solve(G, "chi2")
    np.testing.assert_allclose(solution.multiplier, -np.linalg.solve(moment, mean), atol=1e-10)
    assert solution.statistic == pytest.approx(len(G) * mean @ np.linalg.solve(moment, mean))


@pytest.mark.parametrize("divergence", ["el", "et", "hellinger", 1.5])
@pytest.mark.parametrize("shape", [(40_000, 5), (4000, 70)])
def test_blocked_passes_agree_with_the_small_kernel(divergence, shape):
    rng = np.random.default_rng(0)
    G = rng.exponential(size=(shape[0] // 10, shape[1])) - 0.98
    tall = elinfer.solve(np.tile(G, (10, 1)), divergence, probability=True)
    short = elinfer.solve(G, divergence, probability=True, freq_weights=np.full(len(G), 10))
    assert tall.statistic == pytest.approx(short.statistic, rel=1e-9)
    assert abs(tall.gap) < 1e-6


def test_base_weights_replace_the_uniform_measure():
    G = np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]]) - [2 / 3, 1 / 3]
    solution = elinfer.solve(G, "et", probability=True, base_weights=[10, 30, 20, 20])
    np.testing.assert_allclose(12 * solution.weights, [2, 6, 2, 2])


@pytest.mark.parametrize("name", ["el", "et"])
def test_a_batch_equals_its_programs_one_by_one(name):
    rng = np.random.default_rng(1)
    G, shifts = rng.normal(size=(12, 2)), rng.normal(scale=0.7, size=(40, 2))
    masses = rng.multinomial(12, np.ones(12) / 12, size=40).astype(float)
    batch = solve_batch(G[None], as_divergence(name), shifts=shifts, masses=masses)
    single = [
        elinfer.solve(G - s, name, freq_weights=m) for s, m in zip(shifts, masses, strict=True)
    ]
    assert 0 < batch.has_weights.sum() < 40
    np.testing.assert_allclose(batch.statistics, [each.statistic for each in single], rtol=1e-8)


def test_cvxpy_takes_over_when_newton_cannot_certify(monkeypatch):
    G = np.random.default_rng(2).normal(0.2, size=(30, 2))
    expected = elinfer.solve(G, "et").statistic

    def stall(program, *_):
        return NewtonResult(newton.STALLED, 123.0, np.zeros(program.size), 1)

    monkeypatch.setattr(dispatch, "run_newton", stall)
    monkeypatch.setattr(dispatch, "preconditioned_runs", lambda program: [stall(program)])
    rescued, alone = elinfer.solve(G, "et"), elinfer.solve(G, "et", solver="newton")
    assert (rescued.solver, rescued.statistic) == ("cvxpy-dual", pytest.approx(expected))
    assert alone.status is Status.NOT_CONVERGED
    assert np.isnan(alone.statistic)
    assert alone.weights is None


def test_cvxpy_refuses_a_program_past_its_size_limit():
    with pytest.raises(elinfer.TooLargeError, match="200,000 rows"):
        elinfer.solve(np.linspace(-1, 2, 300_000), solver="cvxpy-primal")


def test_a_certificate_shows_both_optima():
    certificate = elinfer.certify([-2.0, -1, 1, 3])
    assert all(
        word in repr(certificate) for word in ("cvxpy-primal", "cvxpy-dual", "newton", "gap")
    )
    assert certificate.to_dict()["primal"]["status"] == "OPTIMAL"


@pytest.mark.parametrize("alpha", [0.5, 1, 1.5])
@pytest.mark.parametrize("huge", [1e12, 1e30])
def test_a_huge_row_that_loses_its_weight_does_not_end_the_search(alpha, huge):
    # It costs φ*(−1) = 1/α, and the others balance without it.
    expected = 2 / alpha + elinfer.solve([-1, 1, 1, 1, 1], alpha).statistic
    assert elinfer.solve([-1, 1, 1, 1, 1, huge], alpha).statistic == pytest.approx(expected)


def test_cvxpy_is_not_believed_where_a_huge_row_hides_the_others():
    solution = elinfer.solve([-1, 1, 1, 1, 1, 1e100], "et")
    assert solution.status is Status.NOT_CONVERGED and np.isnan(solution.statistic)


def test_a_missing_value_is_refused_without_naming_an_option_that_solve_lacks():
    with pytest.raises(elinfer.InputError, match=r"row 1; leave such rows out$"):
        elinfer.solve([1.0, np.nan, -1.0])
