import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import elinfer

N, LABELS = 2000, 200
_x, _signal, _noise = np.random.default_rng(0).normal(size=(3, N))
WHOLE = pd.DataFrame({"x": _x, "y": 5 + _x + _signal + 0.3 * _noise, "guess": 2 * (_x + _signal)})
WHOLE = WHOLE.assign(event=1.0 * (WHOLE.y > 5), judge=1.0 * (WHOLE.guess > 0), c=np.arange(N) // 8)
DATA = WHOLE.assign(y=WHOLE.y[:LABELS], event=WHOLE.event[:LABELS])

FITS = {
    "mean": lambda d, **o: elinfer.mean(d.y, **o),
    "share": lambda d, **o: elinfer.mean(d.event, **o),
    "quantile": lambda d, **o: elinfer.quantile(d.y, 0.6, **o),
    "lm": lambda d, **o: elinfer.lm("y ~ x", d, **o),
    "glm": lambda d, **o: elinfer.glm("event ~ x", d, "binomial", **o),
}


def fitted(kind, data=DATA, **options):
    guess = {"share": data.judge, "glm": special.ndtr(data.guess / 0.6)}.get(kind, data.guess)
    return FITS[kind](data, predicted=guess, **options)


def ends(fit):
    return np.asarray(fit.conf_int(params=-1))[0]


def test_a_mean_is_the_regression_estimator_with_its_two_errors():
    own, fit = WHOLE[:LABELS], fitted("mean")
    slope, level = np.polyfit(own.guess, own.y, 1)
    variance = (own.y - slope * own.guess).var() / LABELS + (slope * WHOLE.guess).var() / N
    assert fit.params["y"] == pytest.approx(level + slope * WHOLE.guess.mean(), abs=1e-3)
    assert fit.bse["y"] == pytest.approx(variance**0.5, rel=0.03)
    worth = int(str(fit.summary()).split("worth ")[1].split()[0].replace(",", ""))
    assert worth == pytest.approx(own.y.var() / variance, rel=0.06) and fit.nobs == N


def test_a_share_is_post_stratified():
    own, fit = WHOLE[:LABELS].groupby("judge").event, fitted("share")
    shares = WHOLE.judge.value_counts(normalize=True)
    variance = (shares**2 * own.var(ddof=0) / own.size()).sum()
    variance += np.diff(own.mean())[0] ** 2 * WHOLE.judge.var() / N
    assert fit.params["event"] == pytest.approx(own.mean() @ shares)
    assert fit.bse["event"] == pytest.approx(variance**0.5, rel=1e-3)


@pytest.mark.parametrize("clusters", [None, "whole", "partly labelled"])
def test_perfect_predictions_give_the_fit_of_all_rows(clusters):
    options = {"clusters": {None: None, "whole": WHOLE.c}.get(clusters, WHOLE.index % 301)}
    fit = elinfer.lm("y ~ x", DATA, predicted=WHOLE.y, **options)
    whole = elinfer.lm("y ~ x", WHOLE, **options)
    assert_allclose(fit.params, whole.params, atol=0.1 * whole.bse.min())
    assert_allclose(fit.bse, whole.bse, rtol=0.1)


@pytest.mark.parametrize("has_clusters", [False, True])
@pytest.mark.parametrize("kind", FITS)
def test_intervals_are_shorter_hold_the_truth_and_ignore_the_order(kind, has_clusters):
    def options(data):
        return {"clusters": data.c} if has_clusters else {}

    low, high = ends(fitted(kind, **options(DATA)))
    alone = FITS[kind](DATA[:LABELS], **options(DATA[:LABELS]))
    assert low < np.asarray(FITS[kind](WHOLE).params)[-1] < high
    assert high - low < 0.9 * np.ptp(ends(alone))
    shuffled = DATA.sample(frac=1, random_state=0)
    assert_allclose(ends(fitted(kind, shuffled, **options(shuffled))), [low, high], rtol=1e-6)


@pytest.mark.parametrize("kind", FITS)
def test_constant_predictions_leave_the_labels_estimate(kind):
    fit, alone = FITS[kind](DATA, predicted=np.full(N, 0.3)), FITS[kind](DATA[:LABELS])
    assert "200, worth 200 " in str(fit.summary())
    assert_allclose(fit.params, alone.params, rtol=1e-6)
    assert np.ptp(ends(fit)) == pytest.approx(np.ptp(ends(alone)), rel=0.1)


@pytest.mark.parametrize("scale", [1, 4])
def test_a_judge_that_has_never_erred_may_yet(scale):
    judged = scale * (np.arange(5000) % 5 < 2)
    low, high = ends(elinfer.mean(np.where(np.arange(5000) < 50, judged, np.nan), predicted=judged))
    assert 0.3 < low / scale < 0.365 and 0.435 < high / scale < 0.5


def test_exact_predictions_of_measurements_may_hide_gross_errors():
    fit = elinfer.mean(WHOLE.y.where(WHOLE.index < 30), predicted=WHOLE.y)
    assert fit.bse["y"] == pytest.approx((3 * 2 * WHOLE.y[:30].var(ddof=0)) ** 0.5 / 30, rel=0.1)


@pytest.mark.parametrize("kind", ["mean", "lm", "glm"])
def test_one_unlabelled_row_changes_little(kind):
    fit, alone = fitted(kind, DATA[: LABELS + 1]), FITS[kind](DATA[:LABELS])
    assert_allclose(ends(fit), ends(alone), atol=0.05 * np.ptp(ends(alone)))


def test_what_follows_a_regression_uses_the_predictions():
    fit = elinfer.lm("y ~ .", DATA[["y", "x", "guess"]], predicted="guess")
    arrays = elinfer.lm(DATA.y, np.column_stack([np.ones(N), DATA.x]), predicted=DATA.guess)
    assert_allclose(fit.conf_int(), arrays.conf_int())
    assert_allclose(fit.predict({"x": [0]}).conf_int(), fit.conf_int()[:1], rtol=1e-6)
    assert len(fit.resid) == LABELS
    effects = fitted("glm").marginal_effects(), FITS["glm"](DATA[:LABELS]).marginal_effects()
    assert np.ptp(ends(effects[0])) < 0.9 * np.ptp(ends(effects[1]))


def test_only_rows_without_a_prediction_are_dropped():
    holed = DATA.assign(guess=DATA.guess.mask(DATA.index.isin([3, 700])))
    for kind in ("mean", "lm"):
        with pytest.raises(elinfer.InputError, match=r"(predicted|guess).*missing value.* row 3"):
            fitted(kind, holed)
        fit = fitted(kind, holed, missing="drop")
        assert fit.n_dropped == 2
        assert_allclose(fit.params, fitted(kind, DATA.drop([3, 700])).params)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fitted("mean", DATA[LABELS:]), "no labelled rows"),
        (lambda: fitted("lm", DATA[LABELS:]), "'y' has no labelled rows"),
        (lambda: fitted("quantile", WHOLE), "a label in every row"),
        (lambda: fitted("mean", clusters=DATA.y.isna()), "one cluster only"),
        (lambda: fitted("mean", blocks=5), "no blocks"),
        (lambda: fitted("share", support=(0, 1), calibration="bound"), "is estimated"),
        (lambda: fitted("mean", calibration="bound"), "is estimated"),
        (lambda: elinfer.lm("y ~ C(c)", DATA[:208], predicted="guess"), "in the labelled rows"),
        (lambda: fitted("mean").worst_case(0.1), "cannot shift them"),
        (lambda: fitted("glm").marginal_effects().worst_case(0.1), "cannot shift them"),
        (lambda: fitted("lm", select=True), "select=True takes no predicted"),
        (lambda: fitted("lm", controls=["c"]), "no controls"),
        (lambda: fitted("lm", weights="c"), "no weights"),
        (lambda: elinfer.lm("y ~ x | c", DATA, predicted="guess"), "cannot absorb"),
        (
            lambda: elinfer.lm("y ~ x", DATA.assign(x=DATA.index == 0), predicted="guess"),
            "only one",
        ),
        (lambda: elinfer.glm("event ~ x", DATA, "binomial", predicted="guess"), "response's scale"),
        (lambda: elinfer.quantile(DATA.y, [0.2, 0.5], predicted=DATA.guess), "one prob"),
        (lambda: elinfer.iv("y ~ x", DATA, "c", predicted="guess"), "only mean, quantile"),
        (lambda: elinfer.variance(DATA.y, predicted=DATA.guess), "only mean, quantile"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(elinfer.InputError, match=words):
        call()


def test_a_ratio_of_quantiles_is_the_difference_of_their_logarithms():
    x, y = np.exp(_x[:60]), np.exp(_signal[:80])
    logs = elinfer.quantile_difference(np.log(x), np.log(y), 0.7)
    fit = elinfer.quantile_difference(x, np.where(y < 0.2, 0, y), 0.7, kind="ratio")
    assert_allclose(fit.conf_int(), np.exp(logs.conf_int()), rtol=1e-6)
    assert_allclose(fit.pvalues, logs.pvalues, rtol=1e-3)
    with pytest.raises(elinfer.InputError, match="positive quantiles"):
        elinfer.quantile_difference(x, -y, kind="ratio")
