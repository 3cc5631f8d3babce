"""The engine for functionals, against the engine for equations on the same statistic."""

import numpy as np
import pytest

import elinfer
from elinfer.inference.functional.base import Functional
from elinfer.models.calls import Call
from elinfer.models.statistics.fitting import fit_functional

N = 60
_rng = np.random.default_rng(0)
X, W, PSU = _rng.gamma(3, size=N), _rng.uniform(1, 3, N), np.arange(N) // 3
JACKKNIFE = (PSU[:, None] != np.arange(20)) * W[:, None] * 20 / 19
TABLE = {"w": W, "psu": PSU}
OPTIONS = {
    "el": {},
    "et": {"divergence": "et"},
    "chi2": {"divergence": "chi2"},
    "logit": {"divergence": elinfer.Logit(0.1, 5)},
    "frequencies": {"freq_weights": _rng.integers(0, 4, N)},
    "clusters": {"clusters": PSU},
    "blocks": {"blocks": 3},
    "stages": {"design": elinfer.survey_design(TABLE, "w", clusters="psu")},
    "replicates": {
        "design": elinfer.survey_design(
            TABLE, "w", replicate_weights=JACKKNIFE, replicate_scale=19 / 20
        )
    },
}


class MeanAndVariance(Functional):
    def value(self, weights, start=None):
        return np.array([weights @ X, weights @ (X - weights @ X) ** 2])

    def gradient(self, weights, value):
        return np.column_stack([X, (X - value[0]) ** 2])


def both(step=None, **options):
    functional, call = MeanAndVariance(), Call.of(options)
    functional.step = step
    ours = fit_functional("Moments", functional, call.sample(X, "x"), call, None)

    def conditions(x, theta):
        return np.column_stack([x - theta[0], (x - theta[0]) ** 2 - theta[1]])

    return ours, elinfer.moments(conditions, X, [3, 3], **options)


@pytest.mark.parametrize("step", [None, 1e-7])
@pytest.mark.parametrize("name", OPTIONS)
def test_it_agrees_with_the_equations(name, step):
    ours, theirs = both(step, calibration="chi2", **OPTIONS[name])
    np.testing.assert_allclose(ours.bse, theirs.bse, rtol=1e-5)
    np.testing.assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-5)
    value = theirs.params + theirs.bse * [1, -1]
    assert ours.test(value).statistic == pytest.approx(theirs.test(value).statistic, rel=1e-5)


def test_functions_regions_and_weights_agree_with_the_equations():
    ours, theirs = both(calibration="chi2")
    ends = [fit.transform(lambda t: t[1] ** 0.5 / t[0]).conf_int() for fit in (ours, theirs)]
    np.testing.assert_allclose(*ends, rtol=1e-6)
    for point in ours.conf_region(n_points=5).boundary:
        assert theirs.test(point).pvalue == pytest.approx(0.05, rel=1e-5)
    np.testing.assert_allclose(ours.test([3, 3]).weights, theirs.test([3, 3]).weights, rtol=1e-4)
    np.testing.assert_allclose(ours.influence().change, theirs.influence().change, atol=1e-7)


def test_the_bootstrap_refits_each_resample():
    ours = both(calibration=elinfer.Bootstrap(39))[0]._part(np.array([[0.0, 1.0]])).profile
    counts = np.random.default_rng(1).multinomial(N, np.full(N, 1 / N), size=5)
    for mass in counts:
        exact = elinfer.variance(X, freq_weights=mass).test(X.var()).statistic
        assert ours._resampled(mass.astype(float)) == pytest.approx(exact, rel=0.01, abs=1e-3)
    assert np.isfinite(both(calibration=elinfer.Bootstrap(39))[0].conf_int(0.2)).all()
