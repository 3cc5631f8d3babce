"""Survival curves, against statsmodels, the general engine and estimators without censoring."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import elinfer
from elinfer.models.survival import hazards

N, CRITICAL = 90, stats.chi2.isf(0.05, 1)
_rng = np.random.default_rng(0)
GROUP = np.where(np.arange(N) % 2, "b", "a")
_life, _seen = np.ceil(_rng.exponential([[20], [50]], (2, N)) * [1 + (GROUP == "b"), np.ones(N)])
TIME, EVENT = np.minimum(_life, _seen), _life <= _seen
ENTRY = np.where(_rng.random(N) < 0.4, np.floor(TIME * _rng.random(N)), 0.0)
COUNTS = _rng.integers(0, 4, N)


@pytest.mark.parametrize("entry", [None, ENTRY])
def test_the_curve_and_its_errors_are_kaplan_meier_and_greenwood(entry):
    curve = elinfer.survival(TIME, EVENT, entry=entry)
    theirs = SurvfuncRight(TIME, EVENT, entry=entry)
    table = curve.table()
    np.testing.assert_allclose(table["survival"], theirs.surv_prob)
    np.testing.assert_array_equal(table["at_risk"], theirs.n_risk)
    np.testing.assert_array_equal(table["events"], theirs.n_events)
    errors = curve.at(theirs.surv_times[:20]).bse
    # With late entry the linearized error is Greenwood's only to first order.
    np.testing.assert_allclose(errors, theirs.surv_prob_se[:20], 1e-7 if entry is None else 0.03)


@pytest.mark.parametrize("entry", [None, ENTRY])
def test_the_closed_form_agrees_with_the_engine(entry):
    curve = elinfer.survival(TIME, EVENT, GROUP, entry)
    ends = curve.table([5, 20, 35])[["lower", "upper"]]
    np.testing.assert_allclose(
        curve.at([5, 20, 35]).conf_int(), ends, 1e-7 if entry is None else 0.02
    )


@pytest.mark.parametrize("critical", [0.01, CRITICAL, 30])
def test_the_series_meets_the_direct_sum_along_a_long_curve(critical):
    life, seen, entry = np.random.default_rng(1).exponential([[1], [4], [0.1]], (3, 3000))
    curve = elinfer.survival(entry + np.minimum(life, seen), life <= seen, entry=entry)
    group = curve._curves.groups[0]
    limits = group.limits(critical)
    for step in [1, 2, 3, 50, 1000, *range(len(limits) - 6, len(limits) + 1)]:
        for end in limits[step - 1][limits[step - 1] > 0]:
            assert group.statistic(step, end) == pytest.approx(critical, rel=1e-6)


def test_without_censoring_everything_is_the_usual_estimate():
    curve = elinfer.survival(_life, np.ones(N), calibration="chi2")
    for ours, theirs in [
        (curve.restricted_mean(30), elinfer.mean(np.minimum(_life, 30), calibration="chi2")),
        (curve.at(15), elinfer.mean(1.0 * (_life > 15), calibration="chi2")),
        (curve.quantile(0.3), elinfer.quantile(_life, 0.3, calibration="chi2")),
    ]:
        np.testing.assert_allclose(ours.params, theirs.params)
        np.testing.assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-7)
        value = theirs.params * 0.85
        assert ours.test(value).statistic == pytest.approx(theirs.test(value).statistic)


def test_differences_and_ratios_are_those_of_two_samples():
    fit = elinfer.survival(_life, np.ones(N), GROUP, calibration="chi2").restricted_mean(30)
    means = elinfer.anova(np.minimum(_life, 30), GROUP, calibration="chi2").fit
    for ours, function in [
        (fit.difference(), lambda m: m[1] - m[0]),
        (fit.ratio("b"), lambda m: m[0] / m[1]),
    ]:
        np.testing.assert_allclose(ours.conf_int(), means.transform(function).conf_int(), rtol=1e-6)
    assert fit.ratio().pvalues.iloc[0] == pytest.approx(fit.difference().pvalues.iloc[0])


def test_comparisons_of_medians_agree_with_a_search_of_all_pairs():
    medians = elinfer.survival(TIME, EVENT, GROUP).quantile()
    grid = np.arange(1.0, 100)
    a, b = (np.array([medians.test({g: t}).statistic for t in grid]) for g in "ab")
    costs = a[:, None] + b
    for fit, values in [
        (medians.difference(), grid - grid[:, None]),
        (medians.ratio(), grid / grid[:, None]),
        (medians.transform(lambda q: np.log(q["a"] / q["b"])), np.log(grid[:, None] / grid)),
    ]:
        accepted = values[costs <= CRITICAL]
        np.testing.assert_allclose(fit.conf_int(), [[accepted.min(), accepted.max()]])
    assert medians.test("a = b").statistic == pytest.approx(np.diagonal(costs).min())
    assert medians.pairwise().pvalue[0] == pytest.approx(medians.ratio().pvalues.iloc[0])
    with pytest.raises(elinfer.InputError, match="monotone"):
        medians.transform(lambda q: (q[0] - 30) ** 2)


def test_a_median_that_is_never_reached_is_infinite():
    curve = elinfer.survival(np.minimum(TIME, 22), EVENT & (TIME <= 22), GROUP)
    medians = curve.quantile()
    assert np.isfinite(medians.params["a"]) and medians.params["b"] == np.inf
    lower, upper = medians.conf_int().loc["b"]
    assert 0 < lower <= 22 and upper == np.inf
    assert medians.test({"b": 1000}).pvalue == 1 and medians.test({"b": 2}).pvalue < 0.001
    assert medians.test({"a": 2}, alternative="greater").pvalue < 0.001
    assert medians.difference().conf_int().iloc[0, 1] == np.inf
    assert medians.ratio("b").conf_int().iloc[0, 0] == 0
    assert medians.pairwise().estimate[0] == np.inf
    assert "never falls to 0.5" in medians.summary() and "never falls" in curve.summary()


@pytest.mark.parametrize(
    "options",
    [{"clusters": np.arange(N)}, {"design": elinfer.survey_design({"w": np.ones(N)}, "w")}],
)
def test_a_trivial_design_gives_nearly_the_closed_form(options):
    plain, other = (
        elinfer.survival(TIME, EVENT, calibration="chi2", **each) for each in ({}, options)
    )
    np.testing.assert_allclose(other.table([10, 30]), plain.table([10, 30]), rtol=0.01)
    np.testing.assert_array_equal(other.quantile().conf_int(), plain.quantile().conf_int())
    lower, upper = elinfer.survival(TIME, EVENT, **options).quantile().conf_int().iloc[0]
    assert lower < plain.quantile().params.iloc[0] < upper
    with pytest.raises(elinfer.InputError, match="independent rows"):
        other.band()


def test_medians_of_groups_that_share_clusters_are_not_compared():
    with pytest.raises(elinfer.InputError, match="share clusters"):
        elinfer.survival(TIME, EVENT, GROUP, clusters=np.arange(N) // 2).quantile().difference()


def test_counts_and_order_do_not_matter_and_results_can_be_pickled():
    rows = np.random.default_rng(2).permutation(np.repeat(np.arange(N), COUNTS))
    counted = elinfer.survival(TIME, EVENT, GROUP, ENTRY, freq_weights=COUNTS)
    repeated = elinfer.survival(TIME[rows], EVENT[rows], GROUP[rows], ENTRY[rows])
    pd.testing.assert_frame_equal(counted.table(), repeated.table())
    pd.testing.assert_frame_equal(counted.band().table(), repeated.band().table())
    for method, value in [("restricted_mean", 30), ("quantile", 0.4)]:
        one, other = (getattr(each, method)(value).difference() for each in (counted, repeated))
        np.testing.assert_allclose(
            pickle.loads(pickle.dumps(one)).conf_int(), other.conf_int(), 1e-6
        )


def test_a_curve_at_one_or_zero_is_bounded_on_its_other_side():
    flat = elinfer.survival(np.arange(1, 21), np.zeros(20))
    fit = flat.at(10.5)
    exact = elinfer.mean([1] * 10).conf_int()
    np.testing.assert_allclose(fit.conf_int(), exact)
    np.testing.assert_allclose(flat.table([10.5])[["lower", "upper"]], exact)
    np.testing.assert_allclose(flat.restricted_mean(10.5).conf_int(), 10.5 * exact)
    assert fit.test(exact[0, 0] - 1e-9).pvalue <= 0.05 < fit.test(exact[0, 0] + 1e-6).pvalue
    assert np.isnan(fit.bse.iloc[0]) and "no events" in flat.summary()
    assert flat.quantile().conf_int().to_numpy().tolist() == [[0, np.inf]]
    gone, exact = elinfer.survival(np.arange(1, 21), np.ones(20)), elinfer.mean([0] * 20).conf_int()
    np.testing.assert_allclose(gone.at(99).conf_int(), exact)
    np.testing.assert_allclose(gone.table()[["lower", "upper"]][-1:], exact)
    clustered = elinfer.survival(TIME, EVENT & (GROUP == "a"), GROUP, clusters=np.arange(N) // 3)
    assert np.isnan(clustered.at(20).difference().pvalues.iloc[0])


@pytest.mark.parametrize("events", [0, 1, 5, 50])
def test_without_censoring_a_group_without_events_compares_as_a_proportion(events):
    died = np.r_[np.arange(50) < events, np.zeros(40, bool)]
    curve = elinfer.survival(np.where(died, 1, 9), died, ["b"] * 50 + ["a"] * 40)
    fit, shares = curve.at(5), elinfer.two_sample(1 - died[:50], 1 - died[50:])
    np.testing.assert_allclose(fit.difference().conf_int(), shares.conf_int(), atol=1e-7)
    assert fit.difference().pvalues.iloc[0] == pytest.approx(shares.pvalues[0])
    ours = fit.transform(lambda alive: (1 - alive["b"]) / (1 - alive["a"]))
    theirs = shares.means.transform(lambda alive: (1 - alive["x"]) / (1 - alive["y"]))
    np.testing.assert_allclose(ours.conf_int(), theirs.conf_int(), 1e-5)
    if events < 50:  # Rows that all end at one time show no error of their mean.
        lower, upper = curve.restricted_mean(5).difference().conf_int().iloc[0]
        assert lower < -4 * events / 50 < upper


def test_a_group_without_events_leaves_the_others_alone_and_counts_once():
    is_a = GROUP == "a"
    curve, alone = (
        elinfer.survival(TIME, EVENT & is_a, GROUP),
        elinfer.survival(TIME[is_a], EVENT[is_a]),
    )
    np.testing.assert_allclose(curve.at(20).conf_int(params="a"), alone.at(20).conf_int(), 1e-6)
    flat = elinfer.survival(np.full(60, 30), np.zeros(60))
    assert flat.at([10, 20]).test([0.95, 0.95]).pvalue > flat.at(20).test(0.95).pvalue


def test_the_band_holds_the_pointwise_intervals_and_narrows_with_its_stretch():
    curve = elinfer.survival(TIME, EVENT)
    times = [10, 20, 30]
    whole, part, points = curve.band()(times), curve.band(start=9, end=31), curve.table(times)
    assert np.all((whole[0] < part(times)[0]) & (part(times)[0] < points["lower"]))
    assert np.all((whole[1] > part(times)[1]) & (part(times)[1] > points["upper"]))
    assert np.isnan(part([8, 31])).all()
    # Nair's equal-precision band from a = 0.1 to 0.9 has the critical value 3.05.
    assert hazards.band_critical(np.array([1 / 9, 9]), 0.05) ** 0.5 == pytest.approx(3.05, abs=0.01)


def test_the_plot_shows_marks_and_numbers_at_risk():
    curve = elinfer.survival(TIME, EVENT, np.where(GROUP == "a", "$a$", "_b"))
    ax = curve.plot()
    marks = [line for line in ax.lines if line.get_marker() == "|"]
    np.testing.assert_array_equal(marks[0].get_xdata(), np.unique(TIME[~EVENT & (GROUP == "a")]))
    counts = [str(np.sum((GROUP == "a") & (t <= TIME))) for t in ax.get_xticks()]
    assert [text.get_text() for text in ax.texts][1 : 2 + len(counts)] == [r"\$a\$", *counts]
    assert len(ax.get_legend().texts) == len(curve.band().plot().collections) == 2


def test_missing_values_are_dropped_only_when_asked_and_text_events_are_read():
    groups, words = np.where(np.arange(N) == 3, None, GROUP), np.where(EVENT, "Yes", "no")
    with pytest.raises(elinfer.InputError, match=r"'groups'.*row 3"):
        elinfer.survival(TIME, words, groups)
    curve = elinfer.survival(TIME, words, groups, missing="drop")
    assert (curve.nobs, curve.n_dropped, curve.n_events) == (N - 1, 1, EVENT.sum() - EVENT[3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: elinfer.survival(TIME, EVENT + 1), "R's survival package"),
        (lambda: elinfer.survival(TIME, EVENT * 0.5), "1 for an event"),
        (lambda: elinfer.survival(TIME, np.where(EVENT, "dead", "alive")), "'alive', 'dead'"),
        (lambda: elinfer.survival(TIME - 3, EVENT), "must not be negative"),
        (lambda: elinfer.survival(TIME, EVENT[1:]), "one value for each"),
        (lambda: elinfer.survival(TIME, EVENT, entry=TIME), "never at risk"),
        (lambda: elinfer.survival(TIME, EVENT, penalty=elinfer.Ridge(1)), "takes no penalty"),
        (lambda: elinfer.survival(TIME, EVENT, calibration="bartlett"), "does not apply"),
        (lambda: elinfer.survival([1, 2], [1, 0]).at(3), "past the follow-up"),
        (lambda: elinfer.survival([1, 2], [1, 0]).restricted_mean(3), "ends at 2"),
        (lambda: elinfer.survival([1, 2], [1, 0]).restricted_mean(0), "positive"),
        (lambda: elinfer.survival([1, 2], [1, 0]).band(), "fewer than two"),
        (lambda: elinfer.survival(TIME, EVENT).at(9).ratio(), "two groups"),
        (lambda: elinfer.survival(TIME, EVENT, GROUP).at(9).ratio("c"), "no group 'c'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(elinfer.InputError, match=message):
        call()


@pytest.mark.parametrize("options", [{}, {"clusters": np.arange(N) % 30}])
def test_several_quantiles_are_those_asked_for_one_by_one(options):
    curve, probs = elinfer.survival(TIME, EVENT, GROUP, **options), [0.25, 0.5]
    both = curve.quantile(probs)
    for prob in probs:
        one = curve.quantile(prob)
        for joint, alone in ((both, one), (both.difference(), one.difference())):
            found = joint.tidy().loc[[f"{name} at {prob}" for name in alone.names]]
            np.testing.assert_allclose(found, alone.tidy(), rtol=1e-6, atol=1e-12)
    for call in (lambda: both.test("`a at 0.5` = `a at 0.25`"), both.difference().test):
        with pytest.raises(elinfer.InputError, match="two quantiles of one curve"):
            call()


def test_quartiles_of_one_curve_are_correlated_as_order_statistics_are():
    fit = elinfer.survival(np.arange(1, 401), np.ones(400)).quantile([0.25, 0.75])
    assert fit.cov_params().iloc[0, 1] / fit.bse.prod() == pytest.approx(1 / 3)
