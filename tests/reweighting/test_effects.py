import numpy as np
import pytest
from numpy.testing import assert_allclose

import elinfer
from elinfer import treatment_effect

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


@pytest.mark.parametrize(("estimand", "divergence"), [("att", "et"), ("ate", "el")])
def test_the_error_is_the_infinitesimal_jackknifes(people, estimand, divergence):
    data, unit = people[:120], np.arange(120) // 8

    def effect(factors):
        return treatment_effect(
            data, "y", "t", COVARIATES, estimand, divergence=divergence,
            design_weights=data["w"] * factors[unit], clusters="village",
        )  # fmt: skip

    changes = [effect(1 + e).params.item() - effect(1 - e).params.item() for e in 1e-5 * np.eye(15)]
    expected = np.sqrt(15) * np.std(changes, ddof=1) / 2e-5
    assert effect(np.ones(15)).bse.item() == pytest.approx(expected, rel=1e-5)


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
        (("y", "region", ["age"]), "two values"),
        (("y", "sex", ["age"]), "treated="),
        (("y", np.arange(240) == 0, ["age"]), "at least 2"),
        (("y", "t", ["age", "y"]), "cannot be a covariate"),
        (("y", "t", ["age"], "late"), "estimand"),
        (("sex", "t", ["age"]), "not numeric"),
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
