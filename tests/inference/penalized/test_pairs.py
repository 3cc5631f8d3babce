"""The closed forms, against their definitions by brute force."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from elinfer.data.sources import InMemory
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import Options
from elinfer.inference.penalized import principal_axes
from elinfer.inference.penalized.hat import Hat
from elinfer.inference.penalized.leave_two_out import DistanceTest
from elinfer.inference.penalized.observations import Observations
from elinfer.inference.penalized.pairs import Pairs
from elinfer.inference.penalized.principal_axes import Metric, PrincipalAxes


def skewed(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return rng.exponential(size=(n, d)) + rng.normal(size=(n, 1))


def distance_by_definition(matrix, sizes, group, hypothesis, rho):
    """Refit the means and the metric without each pair."""
    n, d = matrix.shape
    rows = matrix - np.outer(sizes * (group == 0), hypothesis)
    design = sizes[:, None] * (group[:, None] == np.unique(group))
    sums, masses = np.zeros((2, 2)), np.zeros((2, 2))
    for i, j in itertools.permutations(range(n), 2):
        rest = np.delete(np.arange(n), [i, j])
        residuals = rows[rest] - design[rest] @ np.linalg.lstsq(design[rest], rows[rest])[0]
        metric = np.linalg.inv(np.eye(d) + residuals.T @ residuals / (n * rho))
        pooled = group.max() * sizes[rest] @ rows[rest] / (sizes[rest] @ sizes[rest])
        left, right = rows[i] - sizes[i] * pooled, rows[j] - sizes[j] * pooled
        sums[group[i], group[j]] += left @ metric @ right
        masses[group[i], group[j]] += sizes[i] * sizes[j]
    return np.sum(np.array([[1, -1], [-1, 1]]) * sums / np.where(masses, masses, 1))


@pytest.mark.parametrize("d", [3, 25])
@pytest.mark.parametrize("rho", [0.3, np.inf])
@pytest.mark.parametrize("second", [0, 7])
@pytest.mark.parametrize("is_clustered", [False, True])
def test_distance_leaves_both_rows_out(d, rho, second, is_clustered):
    matrix, group = skewed(12, d), (np.arange(12) >= 12 - second).astype(int)
    sizes = 1.0 + is_clustered * (np.arange(12) % 3)
    rows, hypothesis = Observations(matrix, np.ones(12), sizes, group), np.linspace(0, 1, d)
    axes = PrincipalAxes(rows)
    distance = Pairs(axes, rho, axes.blocks(0)).distance(
        axes.coordinates(rows.departure(hypothesis))
    )
    expected = distance_by_definition(matrix, sizes, group, hypothesis, rho)
    assert_allclose(distance * axes.unit**2, expected, rtol=1e-9)


@pytest.mark.parametrize("second", [0, 9])
@pytest.mark.parametrize("is_clustered", [False, True])
def test_variance_of_the_plain_distance_is_unbiased(second, is_clustered):
    rng, d, group = np.random.default_rng(0), 400, (np.arange(16) >= 16 - second).astype(int)
    sizes = 1.0 + is_clustered * (np.arange(16) % 2)
    spreads = np.sqrt(sizes) * (1 + group)
    estimates = []
    for _ in range(60):
        axes = PrincipalAxes(
            Observations(rng.normal(size=(16, d)) * spreads[:, None], np.ones(16), sizes, group)
        )
        estimates.append((DistanceTest(axes, [np.inf]).distances[0].deviation * axes.unit**2) ** 2)
    weights = Pairs(axes, np.inf, axes.blocks(0)).coefficients(slice(None))[group][:, group]
    terms = weights * np.outer(spreads, spreads) * (1 - np.eye(16))
    if second:  # Centring without both rows stretches every product by the same factor.
        terms *= (15**2 + 1) / 14**2
    assert_allclose(np.mean(estimates), 2 * d * np.sum(terms**2), rtol=0.1)


@pytest.mark.parametrize("shape", [(15, 4), (15, 40)])
def test_hat_matrix(shape):
    x, rho = skewed(*shape), 0.4
    rows = Observations.plain(x)
    axes, g = PrincipalAxes(rows), x - 0.8
    hat = Hat(Metric(axes, rho), axes.coordinates(rows.departure(np.full(shape[1], 0.8))))
    ridge = len(g) * rho * np.eye(shape[1])
    whole = g @ np.linalg.solve(g.T @ g + ridge, g.T)
    products = [
        g[i] @ np.linalg.solve((rest := np.delete(g, [i, j], 0)).T @ rest + ridge, g[j])
        for i, j in itertools.permutations(range(len(g)), 2)
    ]
    strength, signs = hat.metric.strength, np.sign(skewed(1, len(g))[0] - 1)
    assert_allclose(strength * hat.total, whole.sum())
    assert_allclose(strength * hat.quadratic(signs), signs @ whole @ signs)
    assert_allclose(strength * hat.diagonal, np.diag(whole))
    assert_allclose(strength * hat.largest_eigenvalue, np.linalg.eigvalsh(whole)[-1])
    assert_allclose(hat.effective_dimensions, [np.trace(whole), np.linalg.norm(whole)])
    assert_allclose(
        hat.zscore(axes.blocks(0)), sum(products) / np.sqrt(2 * np.dot(products, products))
    )


@pytest.mark.parametrize("groups", [[1200], [1100, 300], [1200, 12]])
def test_blocks_of_a_tall_matrix_agree_with_all_pairs(groups, monkeypatch):
    samples = [InMemory(skewed(n, 40, seed), None) for seed, n in enumerate(groups)]
    rows = Observations.of([MeanProfile(each, Options()) for each in samples])
    axes = PrincipalAxes(rows)
    position = axes.coordinates(rows.departure(np.full(40, 2.03 - len(groups))))

    def results():
        hat = Hat(Metric(axes, 0.05), position)
        component = DistanceTest(axes, [0.05]).components(position, [0])[0]
        return component.zscore, component.skewness, len(groups) == 1 and hat.zscore(axes.blocks(0))

    assert max(map(len, axes.blocks(0))) < 400
    in_blocks = results()
    monkeypatch.setattr(principal_axes, "_LARGEST_WHOLE", 2000)
    assert_allclose(in_blocks, results(), rtol=0.02, atol=0.03)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("second", [0, 8])
def test_column_moments_in_every_layout(layout, second):
    x = skewed(20, 6) * (skewed(20, 6, 1) > 1.5)
    x[:, 0], x[:, 1] = 0.1, 1e9 + skewed(20, 1)[:, 0]
    counts, group = 1.0 + np.arange(20) % 3, (np.arange(20) >= 20 - second).astype(int)
    columns = Observations(layout(x), counts, np.ones(20), group).columns
    parts = [np.repeat(x[group == g], counts[group == g].astype(int), 0) for g in np.unique(group)]
    residuals = np.vstack([part - part.mean(axis=0) for part in parts])
    assert_allclose(columns.centres, [part.mean(axis=0) for part in parts])
    assert_allclose(columns.variances[1:], np.mean(residuals**2, axis=0)[1:], rtol=1e-6)
    assert_allclose(columns.fourth_moments[1:], np.mean(residuals**4, axis=0)[1:], rtol=1e-5)
    assert columns.variances[0] == 0
    assert columns.share_of_zeros == pytest.approx(np.mean(np.vstack(parts) == 0))


def test_variance_allows_for_rows_that_have_copies():
    """With two copies of a type on average, products alone show a seventh of the variance."""
    rng, types, distances, variances = np.random.default_rng(0), np.eye(60) - 1 / 60, [], []
    for _ in range(300):
        counts = rng.multinomial(120, np.full(60, 1 / 60))
        rows = Observations.plain(np.repeat(types, counts, axis=0))
        axes = PrincipalAxes(rows)
        test = DistanceTest(axes, [1e-4]).distances[0]
        distances.append(test.pairs.distance(axes.coordinates(rows.estimate)) * axes.unit**2)
        variances.append((test.deviation * axes.unit**2) ** 2)
    assert 0.6 < np.mean(variances) / np.var(distances) < 1.6
