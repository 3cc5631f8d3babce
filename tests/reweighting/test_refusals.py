import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import elinfer
from elinfer import MarginError, reweight

EVEN = {"f": 0.5, "m": 0.5}


def refusal(*arguments, **options):
    with pytest.raises(MarginError) as caught:
        reweight(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("divergence", ["et", "el", "hellinger", "nonnegative-chi2"])
def test_a_target_beyond_every_row(people, means, divergence):
    error = refusal(people, means=means | {"age": 75}, divergence=divergence)
    assert error.margins == ["age"]
    assert error.nearest == pytest.approx({"age": people["age"].max()})


def test_only_the_margins_in_conflict_are_named(people, means):
    people["old"] = people["age"] > 60
    error = refusal(people, means=means | {"age": 30, "old": 0.6, "sex": EVEN})
    assert error.margins == ["age", "old"]
    # What it calls nearest lies on the edge of what can be reached.
    rows = np.vstack([np.ones(len(people)), people["old"]])
    youngest = linprog(people["age"], A_eq=rows, b_eq=[1, error.nearest["old"]]).fun
    assert error.nearest["age"] == pytest.approx(youngest, rel=1e-4)


@pytest.mark.parametrize("divergence", ["et", "chi2"])
def test_redundant_margins_that_disagree(people, means, divergence):
    people["months"] = 12 * people["age"]
    error = refusal(people, means=means | {"months": 505}, divergence=divergence)
    assert error.margins == ["age", "months"]
    assert "linear relation" in str(error)
    assert error.nearest["months"] == pytest.approx(12 * error.nearest["age"])


def test_bounds_that_are_too_tight(people):
    error = refusal(people, means={"age": 55, "sex": EVEN}, divergence=elinfer.Logit(0.7, 1.5))
    best = linprog(-people["age"], A_eq=np.ones((1, 240)), b_eq=[240], bounds=(0.7, 1.5))
    assert error.margins == ["age"]
    assert "bounds" in str(error)
    assert error.nearest["age"] == pytest.approx(-best.fun / 240, rel=1e-4)


def test_bounds_that_cannot_reach_the_population(people):
    bounds = elinfer.Logit(0.5, 2)
    error = refusal(people, population=1e5, design_weights="w", divergence=bounds)
    assert error.nearest == pytest.approx({"population": 2 * people["w"].sum()})


def test_relaxed_margins_can_be_out_of_reach_too(people):
    assert "relaxed" in str(refusal(people, means={"age": 75}, penalty=elinfer.Lasso(0.01)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"means": {"sex": {"f": 0.5, "m": 0.3, "x": 0.2}}}, "no row with 'x'.*80%"),
        ({"means": {"sex": {"f": 1.0}}}, "has 'm', which the margin does not list"),
        ({"means": {"sex": {"f": 50, "m": 50}}}, "'sex' sum to 100.*rescale"),
        ({"totals": {"sex": {"f": 5, "m": 6}}, "population": 10}, "'population' gives 10.*11"),
        ({"totals": {"sex": {"f": 5, "m": 6}, "t": {0: 6, 1: 6}}}, "'sex' gives 11 but 't' gives"),
        ({"means": {"sex": {"f": 1, "m": 0}}, "divergence": elinfer.Logit(0.1, 9)}, "bounds"),
        ({"totals": {"age": -5}}, "'age'"),
    ],
)
def test_margins_at_fault_are_named(people, options, words):
    with pytest.raises(MarginError, match=words):
        reweight(people, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"means": {"agee": 40}}, "no column 'agee'"),
        ({"means": {"sex": 0.5}}, "'sex' is not numeric"),
        ({"means": {"age": np.nan}}, "must be finite"),
        ({"means": {"age": "40"}}, "must be a number"),
        ({"means": [1, 2]}, "2 values for 8 columns"),
        ({"means": {"age": 40}, "totals": {"age": 400}, "population": 10}, "given twice"),
        ({"means": {"sex": EVEN}, "totals": {"age": 400}}, "need population="),
        ({"population": -1}, "positive"),
        ({"design_weights": -np.ones(240)}, "negative"),
        ({"design_weights": np.zeros(240), "means": {"sex": EVEN}}, "all zero"),
        ({"design_weights": np.ones(5)}, "each of 240 rows"),
        ({"design_weights": np.full(240, np.nan)}, "missing value"),
        ({"design_weights": np.full(240, np.inf)}, "infinite"),
        ({"fpc": "age"}, "same throughout"),
        ({"fpc": 100}, "240 were sampled"),
        ({"columns": ["age"]}, "go together"),
        ({"missing": "ignore"}, "'drop' or 'keep'"),
        ({"means": {"village": dict.fromkeys(range(20_000), 5e-5)}}, "limit is 10,000"),
    ],
)
def test_bad_input(people, options, words):
    with pytest.raises(elinfer.InputError, match=words):
        reweight(people, **options)


def test_estimates_that_cannot_be_made(people, means):
    result = reweight(people.assign(gap=people["y"].mask(people["t"])), means=means)
    with pytest.raises(elinfer.InputError, match="population="):
        result.total("y")
    with pytest.raises(elinfer.InputError, match="'gap' has a missing value"):
        result.mean("gap")
    with pytest.raises(elinfer.InputError, match="does not apply"):
        result.mean("y", calibration="bootstrap")
    with pytest.raises(elinfer.InputError, match="only one in 0, 1"):
        reweight(people, strata="stratum", clusters="stratum").mean("y")


def test_labels_that_differ_only_in_type():
    assert "differ in type" in str(refusal({"k": [1, 2, 2]}, {"k": {"1": 5, "2": 5}}))


def test_counts_in_a_long_data_frame():
    counts = pd.DataFrame({"g": ["a", "b"], "Freq": [5, 5]})
    with pytest.raises(elinfer.InputError, match="set_index"):
        reweight({"g": list("aab")}, {"g": counts})


def test_several_columns_where_one_is_taken(people):
    with pytest.raises(elinfer.InputError, match="strata takes one column"):
        reweight(people, strata=["region", "t"])
    with pytest.raises(elinfer.InputError, match="denominator takes one column"):
        reweight(people).ratio("age", ["region", "t"])
