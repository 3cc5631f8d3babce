import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer
from elinfer import Logit, MarginError, reweight


def regions(*values):
    return dict(zip(["north", "south", "west"], values, strict=True))


@pytest.mark.parametrize(
    ("region", "size"),
    [
        (regions(3000, 2176, 1017), 6193),
        (regions(48.4, 35.1, 16.4), 6194),
        (regions(0.48, 0.35, 0.16), 6194),
        (regions(3000, 2200, 1000), 6200),
    ],
)
def test_rescaling_accepts_rounding_and_says_so(people, region, size):
    result = reweight(people, {"region": region, "sex": {"f": 3097, "m": 3097}}, rescale=True)
    assert result.population == size
    assert f"Rescaled to a sum of {size:,}" in repr(result)


@pytest.mark.parametrize(
    "margins",
    [
        {"totals": {"region": regions(3000, 2176, 101), "sex": {"f": 3097, "m": 3097}}},
        {"totals": {"region": regions(3000, 2000, 100)}, "population": 6000},
        {"totals": {"region": regions(48.4, 35.1, 15.4)}, "population": 6000},
        {"means": {"region": regions(0.5, 0.3, 0.02)}},
    ],
)
def test_rescaling_refuses_a_slip(people, margins):
    with pytest.raises(MarginError, match=r"'region'.*rounding"):
        reweight(people, **margins, rescale=True)


def test_bounds_that_only_let_weights_grow(people, means, columns):
    options = {"means": means, "design_weights": "w", "divergence": Logit(1, 4)}
    result = reweight(people, population=2000, **options)
    ratios = result.weights / people["w"]
    assert_allclose(result.weights @ columns[0], 2000 * columns[1])
    odds = np.log((ratios - 1) / (4 - ratios))
    assert_allclose(columns[0] @ np.linalg.lstsq(columns[0], odds)[0], odds, atol=1e-8)
    assert result.ratio_range == pytest.approx((ratios.min(), ratios.max()))
    assert result.mean("y").conf_int().notna().all(axis=None)
    with pytest.raises(MarginError, match="population"):
        reweight(people, **options)
    with pytest.raises(elinfer.InputError, match="low < 1 < high"):
        reweight(people, means=means, divergence=Logit(1, 4))


def test_design_weights_on_another_scale(people, means):
    options = {"means": means, "population": 1e6, "divergence": Logit(0.5, 2)}
    with pytest.raises(MarginError, match="scale_design_weights=True"):
        reweight(people, design_weights="w", **options)
    scaled = reweight(people, design_weights="w", scale_design_weights=True, **options)
    by_hand = reweight(people, design_weights=people["w"] / people["w"].sum() * 1e6, **options)
    assert_allclose(scaled.weights, by_hand.weights)
    assert_allclose(scaled.ratio_range, by_hand.ratio_range)


@pytest.mark.parametrize("cap", [7.0, 5.4])
def test_capped_weights_are_the_nearest_under_the_cap(people, means, columns, cap):
    result = reweight(people, means=means, population=1000, design_weights="w", max_weight=cap)
    w = cp.Variable(len(people))
    distance = cp.sum(cp.kl_div(w, people["w"].to_numpy()))
    cp.Problem(cp.Minimize(distance), [w @ columns[0] == 1000 * columns[1], w <= cap]).solve()
    assert_allclose(result.weights, w.value, atol=2e-3)
    assert cap * (1 - 1e-8) < result.weights.max() <= cap
    assert result.balance["std_diff_after"].abs().max() < 1e-8
    assert result.mean("age").bse.fillna(0).item() < 1e-6
    assert_allclose(pickle.loads(pickle.dumps(result)).weights, result.weights)


@pytest.mark.parametrize(
    "method",
    [{"divergence": "linear"}, {"divergence": Logit(0.4, 2)}, {"penalty": elinfer.Ridge(0.1)}],
)
def test_a_cap_goes_with_other_kinds_of_weights(people, means, method):
    result = reweight(people, means=means, design_weights="w", max_weight=6, **method)
    assert result.weights.max() == pytest.approx(6)
    assert result.weights.sum() == pytest.approx(people["w"].sum())
    if "penalty" not in method:
        assert result.reached["age"] == pytest.approx(42)
    if isinstance(method.get("divergence"), Logit):
        assert 0.4 < result.ratio_range[0] < result.ratio_range[1] < 2


def test_a_cap_that_leaves_no_room_is_refused(people, means):
    with pytest.raises(MarginError, match=r"'region' under max_weight=4.3: region = "):
        reweight(people, means=means, population=1000, max_weight=4.3)
    with pytest.raises(MarginError, match="max_weight"):
        reweight(people, means={"age": 35}, population=1000, max_weight=5)
    with pytest.raises(elinfer.InputError, match="not el"):
        reweight(people, means=means, max_weight=5, divergence="el")


@pytest.mark.parametrize("category", ["region", "village"])  # Villages are stored as sparse.
def test_rows_that_lack_a_variable_keep_a_weight(people, category):
    levels = people[category].unique()
    means = {"age": 43.0, category: dict.fromkeys(levels, 1 / len(levels))}
    data = people.assign(age=people["age"].mask(people.index % 7 == 0))
    data[category] = data[category].astype(object).mask(people.index % 5 == 0)
    result = reweight(data, means=means, missing="keep")
    weights, has_age = result.weights, data["age"].notna()
    assert result.nobs == 240
    assert weights.min() > 0
    assert np.average(data["age"][has_age], weights=weights[has_age]) == pytest.approx(43)
    assert np.ptp(weights.groupby(data[category]).sum()) < 1e-6
    assert result.balance.loc["age", "before"] == pytest.approx(data["age"].mean())
    assert f"'age' {(~has_age).sum()}" in repr(result)
    with pytest.raises(MarginError, match="'age'"):
        reweight(data, means={"age": 90}, missing="keep")


def test_a_variable_with_gaps_has_the_error_of_its_reference(people):
    data = people.assign(age=people["age"].mask(people.index % 3 == 0))
    result = reweight(data, reference=people[:60], columns=["age"], missing="keep")
    assert result.mean("age", missing="drop").bse.item() == pytest.approx(people["age"][:60].sem())


def test_members_of_a_household_share_a_weight(people, means, columns):
    home = np.repeat(np.arange(96), [1, 2, 3, 4] * 24)
    data = people.assign(home=home, w=people["w"].groupby(home).transform("first"))
    result = reweight(data, means=means, design_weights="w", households="home")
    assert result.weights.groupby(home).std().max() < 1e-12
    assert_allclose(result.weights @ columns[0] / result.population, columns[1])
    averages = pd.DataFrame(columns[0], data.index).groupby(home).transform("mean")
    by_hand = reweight(averages, means=list(columns[1]), design_weights=data["w"], clusters=home)
    assert_allclose(result.mean("y").conf_int(), by_hand.mean(data["y"]).conf_int())
    with pytest.raises(elinfer.InputError, match="household 1 have different design weights"):
        reweight(people, means=means, design_weights="w", households=home)


def test_a_replicate_that_counts_rows_twice_is_capped_as_their_copies_would_be(people, means):
    counts = np.column_stack([np.arange(240) % 3, 2 - np.arange(240) % 3])
    options = {"means": means, "design_weights": "w", "max_weight": 6}
    replicates = counts * people[["w"]].to_numpy()
    result = reweight(people, replicate_weights=replicates, replicate_scale=0.5, **options)
    copied = reweight(people.loc[people.index.repeat(counts[:, 0])], **options).weights
    expected = copied.groupby(level=0).sum().reindex(people.index, fill_value=0)
    assert_allclose(result.replicate_weights.iloc[:, 0], expected, rtol=1e-6)
