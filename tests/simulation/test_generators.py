import numpy as np
import pytest
from scipy import linalg, stats

from elinfer import simulation as sim
from elinfer.errors import InputError, TooLargeError

CONTINUOUS = [sim.normal, sim.student_t, sim.exponential, sim.lognormal]
MATRIX = np.array([[2.0, -0.5, 0.0], [-0.5, 1.0, 0.3], [0.0, 0.3, 0.5]])


@pytest.mark.parametrize(
    ("generator", "law"),
    [
        (sim.normal, stats.norm()),
        (sim.student_t, stats.t(5)),
        (sim.exponential, stats.expon()),
        (sim.lognormal, stats.lognorm(1)),
    ],
)
def test_entries_follow_the_standardized_law(generator, law):
    x = generator(20_000)(0)
    assert stats.kstest(law.mean() + law.std() * x, law.cdf).pvalue > 0.001


@pytest.mark.parametrize("generator", CONTINUOUS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, np.eye(3)),
        ({"covariance": "ar", "correlation": -0.6}, linalg.toeplitz([1, -0.6, 0.36])),
        ({"covariance": "factor"}, 0.5 + 0.5 * np.eye(3)),
        ({"covariance": MATRIX}, MATRIX),
    ],
)
def test_mean_and_covariance(generator, options, expected):
    scale, n = np.array([1.0, 10.0, 0.1]), 100_000
    generate = generator(n, 3, shift=[1, 2, 3], scale=scale, **options)
    noise = (generate(1) - generate.truth) / scale
    products = noise[:, :, None] * noise[:, None, :]
    assert (abs(noise.mean(axis=0)) < 4 * noise.std(axis=0) / np.sqrt(n)).all()
    # About 100 comparisons of very skewed products, whose standard errors are themselves noisy.
    assert (abs(products.mean(axis=0) - expected) < 5 * products.std(axis=0) / np.sqrt(n)).all()


def test_zeros_and_ones_keep_their_chances_and_correlate():
    p = [0.05, 0.5, 0.9]
    x = sim.bernoulli(100_000, 3, p=p, covariance=MATRIX)(0)
    assert set(np.unique(x)) == {0, 1}
    np.testing.assert_allclose(x.mean(axis=0), p, atol=0.006)
    pair = sim.bernoulli(100_000, 2, covariance="factor")(0)
    assert np.corrcoef(pair.T)[0, 1] == pytest.approx(2 / np.pi * np.arcsin(0.5), abs=0.012)


@pytest.mark.parametrize("covariance", ["ar", "factor"])
def test_a_million_columns_need_no_covariance_matrix(covariance):
    assert sim.normal(2, 10**6, covariance=covariance)(0).shape == (2, 10**6)


def test_a_random_shift_has_its_length_and_leaves_the_noise_alone():
    generate = sim.normal(4, 6, shift=sim.random_direction(3))
    shifts = [generate(seed) - sim.normal(4, 6)(seed) for seed in (0, 1)]
    np.testing.assert_allclose(np.linalg.norm(shifts, axis=2), 3)
    assert not np.allclose(*shifts)
    assert generate.truth is None


def test_two_samples_are_independent_draws():
    generate = sim.two_samples(sim.normal(5, 2, shift=[1, 3]), sim.normal(5, 2, shift=1))
    x, y = generate(0)
    assert not np.allclose(x[:, 0], y[:, 0])
    assert generate.truth.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sim.normal(0), "n must be a whole number of 1 or more"),
        (lambda: sim.normal(5, 2.5), "d must be a whole number of 1 or more"),
        (lambda: sim.normal(5, 3, shift=[1, 2]), "shift has shape"),
        (lambda: sim.normal(5, scale=np.nan), "scale must be finite"),
        (lambda: sim.normal(5, 2, covariance="toeplitz"), "covariance must be"),
        (lambda: sim.normal(5, 2, correlation=0.3), "correlation needs"),
        (lambda: sim.normal(5, 2, covariance="factor", correlation=-0.1), "between 0 and 1"),
        (lambda: sim.normal(5, 2, covariance=[[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: sim.normal(5, 2, covariance=[[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: sim.student_t(5, df=2), "finite variance"),
        (lambda: sim.bernoulli(5, p=1.2), "p must lie"),
        (lambda: sim.two_samples(sim.normal(5, 2), sim.normal(5, 3)), "same d"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_sample_too_large_for_memory_is_refused():
    with pytest.raises(TooLargeError):
        sim.normal(10**7, 10**7)
