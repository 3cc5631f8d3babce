import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import elinfer
from elinfer.program import minibatch
from elinfer.program.rows import Rows
from elinfer.reweighting import problem

RNG = np.random.default_rng(0)
N = 20_000
DENSE = RNG.exponential(size=(N, 12)) - 0.95
SPARSE = sparse.csr_array(np.where(RNG.random((N, 12)) < 0.1, DENSE, 0))


@pytest.fixture(autouse=True)
def _small_rows_count_as_wide(monkeypatch):
    monkeypatch.setattr(minibatch, "_FEWEST_COLUMNS", 5)
    monkeypatch.setattr(minibatch, "_LEAST_WORK", 0)
    monkeypatch.setattr(minibatch, "_LARGEST_SHARE", 0.2)


@pytest.mark.parametrize("G", [DENSE, SPARSE], ids=["all rows", "minibatch"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"divergence": "et", "probability": True},
        {"divergence": elinfer.Logit(0.3, 3)},
        {"divergence": "et", "penalty": elinfer.Ridge(0.1), "probability": True},
    ],
    ids=str,
)
def test_two_newton_steps_finish_with_newtons_answer(G, options):
    options = options | {"freq_weights": np.arange(G.shape[0]) % 3}
    found, alone = elinfer.solve(G, **options), elinfer.solve(G, **options, start=np.zeros(12))
    assert found.iterations == 2 < alone.iterations  # The second shows that the Hessian settled.
    assert_allclose(found.multiplier, alone.multiplier, atol=1e-9)


def test_a_minibatch_keeps_rare_rows_and_estimates_sums():
    codes = np.r_[np.repeat([0, 1, 2], 10), RNG.integers(3, 10, N - 30)]
    drawn = minibatch.draw_minibatch(Rows.of(sparse.csr_array(np.eye(10)[codes])), 2000).whole()
    counts = drawn.weighted_sum(drawn.mass)
    assert 1800 > len(drawn.mass) > 1300 and list(counts[:3]) == [10, 10, 10]
    assert_allclose(counts, np.bincount(codes), rtol=0.25)


def test_statuses_and_ranks_are_unchanged():
    assert elinfer.solve(DENSE + 1).status is elinfer.Status.OUTSIDE_HULL
    repeated = elinfer.solve(np.column_stack([DENSE, DENSE[:, 0], np.zeros(N)]))
    assert repeated.rank == 12
    assert repeated.statistic == pytest.approx(elinfer.solve(DENSE).statistic)


def test_raking_finds_hidden_weights_in_memory_and_in_chunks(monkeypatch):
    data = pd.DataFrame(RNG.integers(14, size=(N, 2)), columns=["a", "b"])
    hidden = pd.Series(np.exp(np.sin(data.a) + np.cos(data.b)))
    totals = {name: hidden.groupby(data[name]).sum() for name in data}
    solutions, solve = [], problem.solve_program
    monkeypatch.setattr(
        problem, "solve_program", lambda *x: solutions.append(solve(*x)) or solutions[-1]
    )
    for table in data, dd.from_pandas(data, npartitions=2):
        result = elinfer.reweight(table, totals)
        assert solutions[-1].iterations == 2
        assert_allclose(np.asarray(result.weights), hidden, rtol=1e-8)


def test_raking_reads_sparse_columns_as_it_does_dense_ones():
    x = sparse.hstack([SPARSE[:2000], SPARSE[2000:4000], SPARSE[4000:6000]])
    found, expected = (elinfer.reweight(each, means=[0.01] * 36) for each in (x, x.toarray()))
    assert_allclose(found.weights, expected.weights, rtol=1e-8)
