"""The tests that the high-dimensional studies run, and the peers that they are set beside."""

from functools import partial

import numpy as np
from scipy import stats

import elinfer
from elinfer import simulation

COVARIANCES = ("independent", "ar", "factor")


def zero_one(n, d, p=None, **options):
    """0/1 columns less their mean: by default one event in ten, and five or more expected."""
    sampler = simulation.bernoulli(n, d, p=p or max(5 / n, 0.1), **options)
    return lambda rng: sampler(rng) - sampler.truth


LAWS = {
    "normal": simulation.normal,
    "t(5)": simulation.student_t,
    "exponential": simulation.exponential,
    "lognormal": simulation.lognormal,
    "0/1": zero_one,
}


def uneven_scales(d):
    """Standard deviations whose logarithms look normal with standard deviation 1.5."""
    quantiles = stats.norm.ppf((np.arange(d) + 0.5) / d)
    return np.exp(1.5 * np.random.default_rng(0).permutation(quantiles))


def detectable_shift(n, d):
    """A random direction, 2.5 standard deviations of Chen and Qin's statistic away."""
    return simulation.random_direction(np.sqrt(2.5 * np.sqrt(2 * d) / n))


def pvalue(x, y=None, **options):
    """Test that the mean, or the difference of the means, is zero."""
    fit = elinfer.mean(x, **options) if y is None else elinfer.two_sample(x, y, **options)
    return fit.test(np.zeros(x.shape[1])).pvalue


single_ridge = partial(pvalue, penalty=elinfer.Ridge())


def chen_qin(x, y=None):
    """Chen and Qin's test (2010), with their leave-out estimates of the traces."""
    statistic, variance = _within(x)
    if y is not None:
        cross, n, m = x @ y.T, len(x), len(y)
        second, second_variance = _within(y)
        statistic += second - 2 * cross.mean()
        centred = (cross - cross.mean(axis=0)) * (cross - cross.mean(axis=1, keepdims=True))
        variance += second_variance + 4 * centred.sum() / ((n - 1) * (m - 1) * n * m)
    return stats.norm.sf(statistic / np.sqrt(variance))


def _within(x):
    kernel, n = x @ x.T, len(x)
    np.fill_diagonal(kernel, 0)
    less_mean = kernel - (kernel.sum(axis=1, keepdims=True) - kernel) / (n - 2)
    np.fill_diagonal(less_mean, 0)
    pairs = n * (n - 1)
    return kernel.sum() / pairs, 2 * np.sum(less_mean * less_mean.T) / pairs**2


def paired_rows(x, y):
    """Scheffé's uncorrelated rows, whose mean is the difference. They depend on the rows' order."""
    x, y = (x, y) if len(x) <= len(y) else (y, x)
    n, m = len(x), len(y)
    return x - np.sqrt(n / m) * y[:n] + y[:n].sum(axis=0) / np.sqrt(n * m) - y.mean(axis=0)


def run_study(scenarios, procedures, replications):
    return elinfer.simulate(scenarios, procedures, replications, n_jobs=1, progress=False)


def rates(study):
    """Return a study's estimates, with one row a scenario and one column a procedure."""
    table = study.table.pivot(index="scenario", columns="procedure", values="estimate")
    return table.loc[study.scenarios, study.procedures].astype(object)


def error_note(replications, rate=0.05):
    error = np.sqrt(rate * (1 - rate) / replications)
    return f"{replications:,} replications; the standard error of a rate of {rate} is {error:.3f}."


def check_advantage(report, label, study, scenario, over, low, level=0.05):
    """Check the default's gain in power over a peer at `level`, and return the power's cell."""
    ours, theirs = (study.pvalues(name, scenario) for name in ("default", over))
    report.check_completed(label, np.isnan(ours).sum(), len(ours))
    gains = (ours <= study.alpha).astype(float) - (theirs <= level)
    check = report.check(label, gains.mean(), low=low, mc_error=stats.sem(gains))
    return check.showing(study.estimate("default", scenario))
