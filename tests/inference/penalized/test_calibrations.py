"""Each calibration of a penalized test, and the pairings that are refused."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import elinfer
from elinfer import ElinferWarning, InputError, Ridge, SignFlip, Subsampling
from elinfer.inference.calibrations.resampling import sequential_pvalue
from elinfer.inference.laws import ChiSquare
from elinfer.inference.penalized.leave_two_out import adjust_smaller, upper_tail
from elinfer.simulation import exponential, lognormal, normal

WIDE = normal(24, 40, covariance="ar")(0)


def all_signs(n):
    return np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=n - 1)])


@pytest.mark.filterwarnings("ignore::elinfer.ElinferWarning")
def test_the_calibration_never_changes_the_statistic():
    calibrations = ["leave-two-out", "normal", "bound", SignFlip(19), Subsampling(19)]
    tests = [elinfer.mean(WIDE, penalty=Ridge(), calibration=c).test() for c in calibrations]
    assert len({test.statistic for test in tests}) == 1
    assert [test.calibration for test in tests] == [getattr(c, "name", c) for c in calibrations]


@pytest.mark.parametrize(
    "generate",
    [normal(20, 40, covariance="ar"), lognormal(20, 40), exponential(20, 5, covariance="factor")],
)
def test_the_default_pvalue_is_nearly_uniform(generate):
    pvalues = [elinfer.mean(generate(seed)).test().pvalue for seed in range(300)]
    assert stats.kstest(pvalues, "uniform").statistic < 0.1
    assert 0.015 < np.mean(np.less(pvalues, 0.05)) < 0.1


def test_the_tail_of_one_direction_is_students():
    t, df = 2.3, 10_000
    assert_allclose(upper_tail((t**2 - 1) / 2**0.5, 8**0.5, df), 2 * stats.t.sf(t, df), rtol=1e-4)
    assert_allclose(upper_tail(2.0, 0.7, 1e8), stats.pearson3.sf(2.0, 0.7), rtol=1e-4)
    assert_allclose(upper_tail(5.0, -1.0, 1e8), stats.norm.sf(5.0), rtol=0.3)


@pytest.mark.parametrize("correlation", [0.0, 0.6, 0.99])
def test_the_smaller_of_two_pvalues(correlation):
    z, rest = stats.norm.isf(0.03), np.sqrt(1 - correlation**2)
    both_below = integrate.quad(
        lambda x: stats.norm.pdf(x) * stats.norm.cdf((z - correlation * x) / rest), -10, z
    )[0]
    assert_allclose(adjust_smaller(0.03, correlation), 1 - both_below, rtol=1e-6)


class TestNormal:
    def test_it_warns_on_a_flat_spectrum(self):
        fit = elinfer.mean(normal(30, 90)(0), penalty=Ridge(0.1), calibration="normal")
        with pytest.warns(ElinferWarning, match="diagonal.*far from the quadratic form") as caught:
            test = fit.test()
        assert caught[0].filename == __file__
        assert_allclose(test.pvalue, stats.norm.sf(test.normalized_statistic))

    def test_it_is_silent_where_the_theorem_holds(self):
        fit = elinfer.mean(normal(400, 30)(0), penalty=Ridge(0.1), calibration="normal")
        with warnings.catch_warnings(action="error"):
            assert 0 < fit.test().pvalue < 1


class TestSignFlip:
    @pytest.mark.parametrize(
        ("divergence", "penalty", "d"),
        [
            ("chi2", Ridge(0.5), 12),
            ("el", Ridge(0.5), 12),
            ("et", None, 1),
            ("el", elinfer.Lasso(0.2), 3),
        ],
    )
    def test_few_rows_are_enumerated(self, divergence, penalty, d):
        x = normal(5, d, shift=0.4)(1)
        flipped = [
            elinfer.solve(x * s[:, None], divergence, penalty).statistic for s in all_signs(5)
        ]
        fit = elinfer.mean(x, divergence=divergence, penalty=penalty, calibration="sign-flip")
        assert fit.test().pvalue == np.mean(np.array(flipped) >= flipped[0] * (1 - 1e-7))

    @pytest.mark.parametrize("divergence", ["chi2", "el"])
    def test_it_is_exact_with_an_estimated_rho(self, divergence):
        x = normal(5, 12, covariance="factor", correlation=0.9)(2)
        options = {"divergence": divergence, "calibration": "sign-flip"}
        pvalues = [elinfer.mean(x * s[:, None], **options).test().pvalue for s in all_signs(5)]
        assert sorted(pvalues) == list(np.arange(1, 17) / 16)

    def test_stopping_early_keeps_the_level(self):
        draws = np.random.default_rng(0).uniform(1, 2, size=(3000, 200))
        pvalues = np.array([sequential_pvalue(row[0], row[1:], 199) for row in draws])
        assert_allclose(
            [np.mean(pvalues <= a) for a in (0.01, 0.05, 0.2)], [0.01, 0.05, 0.2], rtol=0.3
        )

    def test_a_search_through_cvxpy_is_refused(self):
        options = {"penalty": elinfer.Lasso(0.05), "calibration": SignFlip(19)}
        one, two = (elinfer.mean(WIDE[:, :d], **options) for d in (1, 2))
        region = two.conf_region()
        assert region.contains(two.params) and two.conf_int().shape == (2, 2)
        for search in (one.conf_int, lambda: region.boundary):
            with pytest.raises(InputError, match="leave the penalty out"):
                search()

    def test_an_interval_inverts_it(self):
        fit = elinfer.mean(normal(15)(0), divergence="chi2", calibration=SignFlip(99))
        lower, upper = fit.conf_int()[0]
        pvalues = [
            fit.test(m).pvalue for m in (lower - 1e-6, lower + 1e-6, upper - 1e-6, upper + 1e-6)
        ]
        assert [p > 0.05 for p in pvalues] == [False, True, True, False]


class TestBound:
    @pytest.mark.parametrize(("d", "penalty"), [(1, None), (12, "auto"), (12, Ridge(3.0))])
    def test_it_holds_for_every_pattern_of_signs(self, d, penalty):
        x = normal(8, d, shift=3)(0)
        fits = (
            elinfer.mean(x * s[:, None], penalty=penalty, calibration="bound") for s in all_signs(8)
        )
        pvalues = np.sort([fit.test().pvalue for fit in fits])
        assert np.all(np.arange(1, 129) / 128 <= pvalues) and pvalues[0] < 0.3

    def test_the_formulas(self):
        x = normal(30, 3, shift=0.7)(0)
        hotelling = x.sum(0) @ np.linalg.solve(x.T @ x, x.sum(0))
        plain = elinfer.mean(x, calibration="bound").test()
        assert_allclose(plain.pvalue, 2 * np.e**3 / 9 * stats.chi2.sf(hotelling, 3))
        test = elinfer.mean(x, divergence="chi2", penalty=Ridge(0.5), calibration="bound").test()
        mu, exponent = np.linalg.eigvalsh(x.T @ x / 30), -np.log(test.pvalue)
        a = mu / (mu + 0.5)
        assert_allclose(
            test.statistic, a.sum() + 2 * np.sqrt(exponent * a @ a) + 2 * exponent * a[-1]
        )

    def test_its_intervals_keep_the_guarantee(self):
        fit = elinfer.mean(WIDE, calibration="bound")
        ends = fit.conf_int(params=2)[0]
        tests = [fit.test({2: end}) for end in ends]
        assert_allclose([test.pvalue for test in tests], 0.05, rtol=1e-5)
        assert tests[0].calibration == "bound" and fit.conf_region().is_bounded

    def test_too_few_rows_leave_the_region_unbounded(self):
        assert not elinfer.mean(WIDE[:5], calibration="bound").conf_region().is_bounded


@pytest.mark.parametrize(
    ("shape", "penalty"), [((40, 60), Ridge()), ((60, 2), elinfer.Lasso(0.02))]
)
def test_subsampling_tells_a_true_hypothesis_from_a_false_one(shape, penalty):
    fit = elinfer.mean(normal(*shape)(3), penalty=penalty, calibration=Subsampling(19))
    assert fit.test(np.zeros(shape[1])).pvalue > 0.1
    assert fit.test(np.full(shape[1], 0.7)).pvalue == 0.05


class OwnLaw(elinfer.Calibration):
    name = "own law"

    def law(self, profile):
        return ChiSquare(3)


class OwnPvalue(OwnLaw):
    def law(self, profile):
        return None

    def pvalue(self, profile, value):
        return stats.chi2.sf(profile.at(value).statistic, 3)


@pytest.mark.parametrize("calibration", [OwnLaw(), OwnPvalue()])
@pytest.mark.parametrize("samples", [[WIDE], [WIDE[:10], WIDE[10:]]], ids=["one", "two"])
def test_a_users_calibration_judges_the_penalized_statistic(calibration, samples):
    model = elinfer.mean if len(samples) == 1 else elinfer.two_sample
    test = model(*samples, calibration=calibration).test()
    assert test.calibration == "own law" and test.statistic == model(*samples).test().statistic
    assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, 3))
    pair = model(*(x[:, :2] for x in samples), penalty=Ridge(0.5), calibration=calibration)
    boundary = pair.conf_region(n_points=4).boundary
    assert_allclose([pair.test(point).pvalue for point in boundary], 0.05, rtol=1e-5)


@pytest.mark.parametrize("calibration", ["leave-two-out", "normal", "bound", SignFlip(19)])
def test_other_models_are_refused_by_the_calibration(calibration):
    data = {"y": WIDE[:, 0], "x": WIDE[:, 1]}
    with pytest.raises(InputError, match="does not apply to this fit: it tests a mean or two"):
        elinfer.lm("y ~ x", data, calibration=calibration)
    with pytest.raises(InputError, match="does not apply to this fit: it tests a mean or two"):
        elinfer.quantile(WIDE[:, 0], 0.5, calibration=calibration)
    with pytest.raises(InputError, match="does not apply to this fit: it tests a mean or two"):
        elinfer.mean(WIDE[:, 0], blocks=2, calibration=calibration)


def test_a_users_quadratic_penalty_is_a_ridge():
    class Own(elinfer.Penalty):
        quadratic_form = 0.5
        dual_expression = staticmethod(Ridge(0.5).dual_expression)
        primal_expression = staticmethod(Ridge(0.5).primal_expression)

    own, ridge = (elinfer.mean(WIDE, penalty=each).test() for each in (Own(), Ridge(0.5)))
    assert own.to_dict() == ridge.to_dict()


@pytest.mark.parametrize(
    ("penalty", "calibration"),
    [
        (elinfer.Margin(0.1), "sign-flip"),
        (elinfer.ElasticNet(0.1, 1), "sign-flip"),
        (elinfer.ElasticNet(0, 1), "leave-two-out"),
        (elinfer.Bartolucci(1), "leave-two-out"),
        (Ridge(0), "sign-flip"),
    ],
)
def test_every_penalty_has_a_default(penalty, calibration):
    assert elinfer.mean(WIDE[:, :5], penalty=penalty).calibration == calibration


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"penalty": elinfer.Lasso(0.1), "calibration": "leave-two-out"},
            "needs a ridge, .*; use 'sign-flip'",
        ),
        ({"penalty": elinfer.Margin(0.1), "calibration": "normal"}, "about a ridge"),
        ({"penalty": elinfer.LInf(0.1), "calibration": "subsampling"}, "20 rows a column"),
        ({"penalty": elinfer.LahiriMukhopadhyay(1), "calibration": "bound"}, "proved only"),
        ({"penalty": Ridge(), "calibration": "chi2"}, "ignores the penalty"),
        ({"penalty": Ridge(), "calibration": "bootstrap"}, "ignores the penalty"),
        ({"penalty": None, "calibration": "leave-two-out"}, "the penalty is None"),
        ({"penalty": elinfer.Bartolucci(1)}, "singular"),
        ({"penalty": Ridge([1.0, 2.0])}, "size 2 for 40 columns"),
        ({"penalty": Ridge(1e-15)}, "too small"),
        ({"penalty": Ridge(), "augment": "adjusted"}, "augment"),
        ({"scale": "estimate", "calibration": "bound"}, "needs calibration='leave-two-out'"),
        ({"freq_weights": np.full(24, 1.5)}, "whole numbers"),
        ({"calibration": Subsampling(size=23)}, "4 to 18"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        elinfer.mean(WIDE, **options).test()
