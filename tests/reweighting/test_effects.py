import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp

import elinfer
from elinfer import InputError, treatment_effect

COVARIATES = ["age", "region"]


@pytest.mark.parametrize("estimand", ["att", "atc", "ate"])
def test_an_exactly_linear_outcome_gives_the_exact_effect(people, estimand):
    outcome = people["age"] + 5 * (people["region"] == "west") + people["t"] * people["age"] / 10
    group = people[{"att": people["t"], "atc": ~people["t"], "ate": people["w"] > 0}[estimand]]
    effect = treatment_effect(people, outcome, "t", COVARIATES, estimand)
    assert effect.params[estimand] == pytest.approx(group["age"].mean() / 10)
    assert effect.bse[estimand] == pytest.approx(group["age"].sem() / 10, rel=0.01)
    assert effect.balance["std_diff_after"].abs().max() < 1e-8
    assert_allclose(effect.weights.groupby(people["t"]).sum(), len(group))


@pytest.mark.parametrize(
    ("arms", "estimand", "divergence"),
    [("t", "att", "et"), ("t", "ate", "el"), ("t", "ato", "et"), ("three", "ate", "et")],
)
def test_the_error_is_the_infinitesimal_jackknifes(people, arms, estimand, divergence):
    people["three"] = np.arange(240) % 3
    data, unit = people[:120], np.arange(120) // 8

    def effect(factors):
        return treatment_effect(
            data, "y", arms, COVARIATES, estimand, divergence=divergence,
            design_weights=data["w"] * factors[unit], clusters="village",
        )  # fmt: skip

    changes = [(effect(1 + e).params - effect(1 - e).params).iloc[-1] for e in 1e-5 * np.eye(15)]
    expected = np.sqrt(15) * np.std(changes, ddof=1) / 2e-5
    assert effect(np.ones(15)).bse.iloc[-1] == pytest.approx(expected, rel=1e-5)


def test_without_covariates_it_is_a_difference_of_means(people):
    effect = treatment_effect(people, "y", "t", [], "ate", divergence="el", calibration="chi2")
    plain = elinfer.two_sample(
        people["y"][people["t"]], people["y"][~people["t"]], calibration="chi2"
    )
    assert effect.params.item() == pytest.approx(plain.params.item())
    assert_allclose(effect.conf_int(), plain.conf_int(), atol=0.01 * effect.bse.item())


def test_labels_can_be_swapped(people):
    people["arm"] = np.where(people["t"], "drug", "placebo")
    att = treatment_effect(people, "y", "arm", COVARIATES, treated="drug")
    atc = treatment_effect(people, "y", "arm", COVARIATES, "atc", treated="placebo")
    assert_allclose(att.conf_int(), -atc.conf_int().to_numpy()[:, ::-1])
    assert att.test(att.conf_int().iloc[0, 1]).pvalue == pytest.approx(0.05)


def test_the_two_means_give_a_ratio(people):
    effect = treatment_effect(people, "y", "t", COVARIATES)
    assert effect.means.params["treated"] == pytest.approx(people["y"][people["t"]].mean())
    assert effect.means.test("treated = control").pvalue == pytest.approx(effect.test(0).pvalue)
    ratio = effect.means.transform(lambda m: m["treated"] / m["control"])
    assert ratio.test(1).pvalue == pytest.approx(effect.test(0).pvalue, abs=0.02)
    assert "region = west" in effect.summary()
    assert len(effect.plot().get_yticklabels()) == 4


def test_a_category_of_only_controls_gets_no_weight_and_one_of_only_treated_is_refused(people):
    people["t"] &= people["region"] != "west"
    effect = treatment_effect(people, "y", "t", COVARIATES)
    assert not effect.weights[people["region"] == "west"].any()
    with pytest.raises(elinfer.MarginError, match=r"treated rows cannot stand for everyone.*west"):
        treatment_effect(people, "y", "t", COVARIATES, "ate")


def test_relaxed_balance_is_in_the_target_groups_deviations(people):
    effect = treatment_effect(people, "y", "t", ["age"], penalty=elinfer.Lasso(0.1))
    controls, treated = people[~people["t"]], people["age"][people["t"]]
    reached = np.average(controls["age"], weights=effect.weights[controls.index])
    assert (treated.mean() - reached) / treated.std(ddof=0) == pytest.approx(0.1, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("y", "age", ["region"]), "2 to 20 values"),
        (("y", "region", ["age"], "att"), "treated="),
        (("y", "region", ["age"], "ato"), "two arms"),
        (("y", "t", "t ~ age"), "right side"),
        (("y", "t", "age + log(y)"), "cannot be a covariate"),
        ((["y", "z"], "t", ["age"]), "'z'"),
        (("y", "sex", ["age"]), "treated="),
        (("y", np.arange(240) == 0, ["age"]), "at least 2"),
        (("y", "t", ["age", "y"]), "cannot be a covariate"),
        (("y", "t", ["age"], "late"), "estimand"),
        ((np.arange(240).astype(str), "t", ["age"]), "not numeric"),
    ],
)
def test_bad_input(people, arguments, words):
    with pytest.raises(elinfer.InputError, match=words):
        treatment_effect(people, *arguments)


def test_linear_weights_that_extrapolate_say_so(people):
    apart = people.assign(age=people["age"] + 100 * people["t"])
    effect = treatment_effect(apart, "w", "t", ["age"], divergence="linear")
    assert f"Negative weights: {(effect.weights < 0).sum():,}." in repr(effect)


def test_a_category_that_one_arm_lacks_is_no_misspelling(people):
    apart = people[people["t"] | (people["region"] != "west")]
    with pytest.raises(elinfer.MarginError, match="what both arms have"):
        treatment_effect(apart, "w", "t", ["region"])


@pytest.mark.parametrize(
    ("options", "group", "expected"),
    [
        ({}, None, {"south - north": 1, "west - north": 3}),
        ({"control": "west"}, None, {"north - west": -3, "south - west": -2}),
        ({"treated": "south"}, "south", {"south - north": 1, "south - west": -2}),
        ({"estimand": "atc", "control": "north"}, "north", {"south - north": 1, "west - north": 3}),
    ],
)
def test_three_arms(people, options, group, expected):
    outcome = people["age"] * people["region"].map({"north": 1, "south": 2, "west": 4})
    effect = treatment_effect(people, outcome, "region", ["age", "sex"], **options)
    age = people["age"][people["region"] == group].mean() if group else people["age"].mean()
    assert (effect.params / age).to_dict() == pytest.approx(expected)
    assert effect.balance["std_diff_after"].abs().max() < 1e-7
    assert len(effect.plot().get_yticklabels()) == 2


@pytest.mark.parametrize("category", ["region", "lane"])  # Lanes are stored as sparse.
def test_overlap_weights_are_those_of_a_logistic_regression(people, category):
    people["lane"] = (people.groupby("t").cumcount() % 30).astype(str)
    effect = treatment_effect(people, "y", "t", ["age", category], "overlap")
    x = pd.get_dummies(people[["age", category]], dtype=float)
    chance = sm.Logit(people["t"], x).fit(disp=0).predict()
    assert_allclose(effect.weights, np.where(people["t"], 1 - chance, chance), rtol=1e-6)
    assert effect.balance["std_diff_after"].abs().max() < 1e-7


def test_overlap_leaves_out_what_one_arm_lacks(people):
    people["t"] &= people["region"] != "west"
    effect, expected = (
        treatment_effect(data, "y", "t", COVARIATES, "ato")
        for data in (people, people[people["region"] != "west"])
    )
    assert_allclose(effect.params, expected.params, rtol=1e-6)
    assert_allclose(effect.conf_int(), expected.conf_int(), atol=0.01)
    with pytest.raises(elinfer.MarginError, match="do not overlap"):
        treatment_effect(people, "y", people["age"] > 40, COVARIATES, "ato")


def test_a_formula_is_its_columns(people):
    people.loc[1000, "age"] = np.nan
    formula = "~ age * sex + I(age**2) + C(stratum) + sex:region"
    effect = treatment_effect(people, "y", "t", formula, missing="drop")
    columns = people.assign(
        square=people["age"] ** 2, product=people["age"] * (people["sex"] == "m")
    )
    listed = ["age", "square", "product", ("stratum",), ("sex", "region")]
    expected = treatment_effect(columns, "y", "t", listed, missing="drop")
    pd.testing.assert_series_equal(effect.weights, expected.weights)
    assert_allclose(effect.conf_int(), expected.conf_int(), rtol=1e-6)
    dot = treatment_effect(people[["y", "t", "w", "sex"]], "y", "t", ".", design_weights="w")
    assert list(dot.balance.index) == ["sex = m"]


def test_several_outcomes_and_none(people):
    both = treatment_effect(people, ["y", "sex"], "t", COVARIATES)
    assert both.names == ["y", "sex = f", "sex = m"]
    for name, outcome in {"y": "y", "sex = m": people["sex"] == "m"}.items():
        alone = treatment_effect(people, outcome, "t", COVARIATES)
        assert_allclose(both.conf_int().loc[[name]], alone.conf_int(), rtol=1e-5)
    design = pickle.loads(pickle.dumps(treatment_effect(people, None, "t", COVARIATES)))
    assert_allclose(design.weights, both.weights)
    assert "region = west" in repr(design)
    line = elinfer.lm("y ~ t", people, design=design)
    assert_allclose([line.params.iloc[1], line.bse.iloc[1]], [both.params["y"], both.bse["y"]])


@pytest.mark.parametrize("arms", ["t", "region"])
def test_risk_and_odds_ratios(people, arms):
    people["ill"] = 1.0 * (people["y"] > 6)
    effect = treatment_effect(people, "ill", arms, [], "ate")
    x = pd.get_dummies(people[arms], drop_first=True, dtype=float)
    families = {"risk_ratio": sm.families.Poisson(), "odds_ratio": sm.families.Binomial()}
    for name, family in families.items():
        peer = sm.GLM(people["ill"], sm.add_constant(x), family).fit(cov_type="HC0")
        ratio = getattr(effect, name)()
        assert_allclose(ratio.params, np.exp(peer.params[1:]), rtol=1e-6)
        assert_allclose(ratio.bse / ratio.params, peer.bse[1:] * np.sqrt(240 / 239), rtol=1e-5)
        assert_allclose(np.log(ratio.conf_int()), peer.conf_int()[1:], atol=0.08)
        assert_allclose(ratio.pvalues, effect.pvalues, atol=0.01)
    with pytest.raises(elinfer.InputError, match="0 and 1, unlike 'y'"):
        treatment_effect(people, "y", arms, []).odds_ratio()


def test_the_balance_table_shows_what_the_means_hide(people):
    people["spread"] = (people["w"] - 4) * (1 + 2 * people["t"])
    people["gappy"] = people["y"].mask(people["village"] == 0)
    design = treatment_effect(people, None, "t", ["spread"], monitor=["gappy", "sex"])
    balance, weights, t = design.balance, design.weights, people["t"]
    assert balance["balanced"].to_dict() == {"spread": True, "gappy": False, "sex = m": False}
    treated, controls = people["gappy"][t].dropna(), people["gappy"][~t].dropna()
    reached = np.average(controls, weights=weights[controls.index])
    assert_allclose(
        balance.loc[
            "gappy", ["std_diff_before", "std_diff_after", "var_ratio_before", "ks_before"]
        ].astype(float),
        [
            (treated.mean() - controls.mean()) / treated.std(),
            (treated.mean() - reached) / treated.std(),
            treated.var() / controls.var(),
            ks_2samp(treated, controls).statistic,
        ],
    )
    x = people["spread"]
    assert balance.loc["spread", "var_ratio_after"] == pytest.approx(
        x[t].var() / np.cov(x[~t], aweights=weights[~t])
    )
    gaps = np.cumsum((weights * (2 * t - 1))[x.sort_values().index]) / t.sum()
    assert balance.loc["spread", "ks_after"] == pytest.approx(gaps.abs().max())
    assert "gappy *" in repr(design)


@pytest.fixture
def gaps(people):
    """Outcomes that lack different rows, which depends on age."""
    is_lost = (np.arange(len(people)) % 3 == 0) & (people.age > 50)
    return people.assign(
        lost=people.y.mask(is_lost), high=(people.y > 7).mask(people.village == 3).astype(float),
        more=people.y + people.w,
    )  # fmt: skip


@pytest.mark.parametrize(
    "options", [{"clusters": "village"}, {"estimand": "ato"}, {"kernel": "gaussian"}]
)
def test_a_missing_value_changes_only_its_own_outcome(gaps, options):
    def effect(outcome):
        return treatment_effect(gaps, outcome, "t", ["age", "sex"], missing="drop", **options)

    together = effect(names := ["y", "lost", "high", "more"])
    table, ratios = together.tidy(), together.risk_ratio().tidy(params=["lost", "high"])
    for name in names:
        assert_allclose(table.loc[[name]], (alone := effect(name)).tidy(), rtol=1e-6)
        if name in ratios.index:
            assert_allclose(ratios.loc[[name]], alone.risk_ratio().tidy(), rtol=1e-4)
    assert_allclose(together.weights, effect(None).weights)
    assert "232 for 'high'" in together.summary()


def test_outcomes_with_their_own_rows_are_still_correlated(gaps):
    gaps = gaps.assign(nearly=(gaps.y + gaps.w).mask(gaps.index == 1000), other=gaps.y + gaps.w)
    split, shared = (
        treatment_effect(gaps, ["y", name], "t", ["age"], missing="drop")
        for name in ("nearly", "other")
    )
    assert_allclose(split.cov_params(), shared.cov_params(), rtol=0.03)
    assert_allclose(np.diagonal(split.cov_params()), split.bse**2)
    assert split.test("y = nearly").pvalue == pytest.approx(
        shared.test("y = other").pvalue, abs=0.1
    )


def test_a_refusal_names_the_outcome_whose_rows_cause_it(gaps):
    data = gaps.assign(south=gaps.y.where(gaps.region != "south"), none=np.nan)
    with pytest.raises(InputError, match="rows that have 'south': none is in the arm 'south'"):
        treatment_effect(data, ["y", "south"], "region", ["age"], missing="drop")
    with pytest.raises(InputError, match="a value in the outcome 'none'"):
        treatment_effect(data, ["y", "none"], "t", ["age"], missing="drop")
    data["rare"] = data.high * data.t
    with pytest.raises(InputError, match="'rare' divides by 0"):
        treatment_effect(data, ["y", "rare"], "t", ["age"], missing="drop").risk_ratio()


def test_each_arms_means_are_shown(people):
    effect = treatment_effect(people, "y", "t", ["age", "sex"], design_weights="w")
    means, control = effect.covariate_means, people[~people.t]
    before = np.average(control.age, weights=control.w)
    assert means.loc["age", ("before", "control")] == pytest.approx(before)
    assert_allclose(means["after"]["control"], means["before"]["treated"])
    share = np.average(control.sex == "m", weights=effect.weights[~people.t])
    assert effect.design.to_dict()["covariate_means"]["after"]["control"][
        "sex = m"
    ] == pytest.approx(share)


def test_the_odds_of_yes_and_no_beside_an_outcome_with_other_rows(gaps):
    data = gaps.assign(west=np.where(gaps.region == "west", "yes", "no"))
    both, alone = (
        treatment_effect(data, names, "t", ["age"], missing="drop").odds_ratio()
        for names in (["west", "high"], "west")
    )
    assert_allclose(both.bse[:2], alone.bse, rtol=1e-5)
    assert both.params["west = yes"] * both.params["west = no"] == pytest.approx(1)
