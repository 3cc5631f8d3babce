import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer


@cache
def completed():
    rng, row = np.random.default_rng(0), np.arange(60)
    x, z = rng.normal(size=(2, 60))
    y = x / 3 + rng.gamma(2, size=60)
    table = pd.DataFrame({"x": x, "z": z, "psu": row // 3, "g": np.array([*"abc"])[row % 3]})
    return [table.assign(y=np.where(row < 20, rng.permutation(y), y)) for _ in range(8)]


@cache
def regressions():
    return [elinfer.lm("y ~ x + z", each) for each in completed()]


def test_rubin_s_rules_agree_with_mice():
    """The figures are those of pool.scalar and D1, given our estimates and covariances."""
    fit = elinfer.pool(regressions(), skew=False)
    assert_allclose(fit.params, [2.14413777, -0.06324622182, -0.1175212992])
    assert_allclose(fit.bse, [0.2277132213, 0.2693539142, 0.2103609326])
    assert_allclose(fit.df, [44.18447011, 33.01394753, 20.16826412])
    assert_allclose(fit.missing_information, [0.1564951916, 0.2644168247, 0.4316509715])
    test = fit.test("x = 0, z = 0")
    assert_allclose([test.statistic / 2, test.pvalue], [0.2077285001, 0.8135944725], rtol=1e-6)


MODELS = {
    "mean": lambda d: elinfer.mean(d.y),
    "rare share": lambda d: elinfer.mean(1 * (d.y > 5)),
    "absorbed, clusters": lambda d: elinfer.lm("y ~ x | g", d, clusters="psu"),
    "odds ratio": lambda d: elinfer.glm("I(y > 2) ~ x", d, "binomial").odds_ratios(),
    "survey": lambda d: elinfer.survey_design(d, 3 + d.z / 2, clusters="psu").mean("y"),
    "ratio": lambda d: elinfer.mean(d[["y", "psu"]]).transform(lambda m: m[0] / m[1]),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_tests_and_intervals_agree_in_any_order(model):
    fits = [model(each) for each in completed()[:4]]
    ends = np.ravel(elinfer.pool(fits).conf_int())
    other, step = elinfer.pool(fits[::-1]), 1e-4 * (ends - ends[::-1])
    assert all(other.test(value).pvalue > 0.05 for value in ends - step)
    assert all(other.test(value).pvalue < 0.05 for value in ends + step)


@pytest.mark.parametrize("model", [*MODELS.values(), lambda d: elinfer.quantile(d.y, 0.8)])
def test_equal_imputations_keep_the_fit_s_own_interval(model):
    fit = model(completed()[0])
    own = np.ravel(fit.conf_int())
    assert_allclose(np.ravel(elinfer.pool([fit] * 3).conf_int()), own, atol=0.01 * np.ptp(own))


def test_an_interval_keeps_its_skew_and_its_range():
    fit = elinfer.pool(elinfer.mean(1 * (each.y > 5)) for each in completed())
    (low, high), (estimate,) = np.ravel(fit.conf_int()), fit.params
    assert 0 < low < estimate < (low + high) / 2 - 0.01
    assert fit.test(-0.001).pvalue == 0


def test_a_group_without_events_keeps_its_safeguard():
    row = np.arange(120)
    data = pd.DataFrame({"x": 1 * (row % 11 == 3), "y": (row % 11 == 7) * 20.0})
    fits = [elinfer.lm("y ~ x", data.assign(y=data.y + 20 * (row == k))) for k in (0, 1, 3 + 4)]
    assert elinfer.pool(fits).pvalues["x"] > 0.05 > elinfer.pool(fits, skew=False).pvalues["x"]


def test_functions_of_the_pooled_parameters():
    fit = pickle.loads(pickle.dumps(elinfer.pool(regressions())))
    assert_allclose(fit.transform(np.exp).conf_int(), np.exp(fit.conf_int()))
    ratio = fit.transform(lambda b: b["x"] / b["Intercept"])
    assert_allclose([ratio.test(x).pvalue for x in np.ravel(ratio.conf_int())], 0.05, rtol=1e-4)
    assert fit.transform(lambda b: b["Intercept"] / b["x"]).test(1e4).pvalue > 0.5


def test_terms_and_tables():
    fit = elinfer.pool(elinfer.lm("y ~ g", each) for each in completed()[:3])
    assert fit.test("g").df == 2
    assert fit.tidy(params="g").missing_information.tolist() == fit.missing_information[1:].tolist()
    assert "missing" in str(fit.summary())
    assert "Group: b" in str(elinfer.table(fit, labels={"g": "Group"}))


def test_imputations_that_are_all_alike_or_of_other_responses_get_a_note():
    assert "random draws" in str(elinfer.pool(regressions()[:1] * 2))
    other = elinfer.lm("I(-y) ~ x + z", completed()[0])
    assert "responses differ" in str(elinfer.pool([other, *regressions()]))
    assert "Note" not in str(elinfer.pool(regressions()))


def test_bad_input_names_its_cause():
    first, data = regressions()[0], completed()[0]
    for fits, cause in [
        ([first], "single imputation"),
        (first, "single imputation"),
        ([first, elinfer.lm("y ~ x", data)], "different parameters: only one has 'z'"),
        ([first, elinfer.glm("I(y > 2) ~ x + z", data, "binomial")], "different models"),
    ]:
        with pytest.raises(elinfer.InputError, match=cause):
            elinfer.pool(fits)
    with pytest.raises(TypeError, match="DataFrame"):
        elinfer.pool(completed())
