import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import elinfer
from elinfer import reweight


def proportional_fitting(data, totals, weights):
    weights = np.array(weights, dtype=float)
    for _ in range(300):
        for column, wanted in totals.items():
            sums = pd.Series(weights).groupby(data[column].to_numpy()).sum()
            weights *= data[column].map(pd.Series(wanted) / sums).to_numpy(float)
    return weights


def test_raking_is_iterative_proportional_fitting(people):
    totals = {"region": {"north": 400, "south": 350, "west": 250}, "sex": {"f": 600, "m": 400}}
    before = people.copy()
    result = reweight(people, totals, design_weights="w")
    assert_allclose(result.weights, proportional_fitting(people, totals, people["w"]), rtol=1e-9)
    assert result.weights.index.equals(people.index)
    assert result.population == 1000
    assert result.reached["sex"] == pytest.approx(totals["sex"])
    assert result.effective_sample_size == pytest.approx(1e6 / np.sum(result.weights**2))
    pd.testing.assert_frame_equal(people, before)


def test_linear_weights_have_their_closed_form(people, means, columns):
    (x, target), d = columns, people["w"].to_numpy()
    expected = d * (1 + x @ np.linalg.solve(x.T * d @ x, 1000 * target - d @ x))
    result = reweight(people, means=means, population=1000, design_weights="w", divergence="linear")
    assert_allclose(result.weights, expected, rtol=1e-9)


def test_el_weights_agree_with_cvxpy(people, means, columns):
    import cvxpy as cp

    (x, target), d = columns, people["w"].to_numpy()
    q = cp.Variable(len(d))
    cp.Problem(cp.Maximize(d @ cp.log(q) / d.sum()), [q @ x == len(d) * target]).solve()
    result = reweight(people, means=means, population=len(d), design_weights="w", divergence="el")
    assert_allclose(result.weights, q.value, rtol=1e-3)


@pytest.mark.parametrize("solver", ["newton", "cvxpy-dual", "cvxpy-primal"])
def test_bounds_hold_for_the_design_weights_as_given(people, means, columns, solver):
    size = 1.2 * people["w"].sum()
    result = reweight(
        people, means=means, population=size, design_weights="w",
        divergence=elinfer.Logit(0.6, 2.0), solver=solver,
    )  # fmt: skip
    ratios = (result.weights / people["w"]).to_numpy()
    assert 0.6 < ratios.min() < ratios.max() < 2.0
    assert result.ratio_range == pytest.approx((ratios.min(), ratios.max()))
    assert_allclose(result.weights @ columns[0], size * columns[1], rtol=1e-7)
    log_odds = np.log((ratios - 0.6) / (2.0 - ratios))
    assert np.linalg.lstsq(columns[0], log_odds)[1] < 1e-12


def test_totals_of_numbers_leave_the_sum_free():
    data = {"a": [1, 1, 0, 0], "b": [0, 0, 1, 1], "w": [1, 3, 2, 2]}
    result = reweight(data, {"a": 8, "b": 4}, design_weights="w")
    assert_allclose(result.weights, [2, 6, 2, 2])
    assert result.population == pytest.approx(12)


@settings(max_examples=25)
@given(st.sampled_from([1e-9, 1.0, 1e9]), st.sampled_from([0.0, 1e9]), st.booleans())
def test_units_do_not_matter(scale, shift, is_relaxed):
    x = np.random.default_rng(1).integers(0, 64, size=(60, 2)) / 8
    target, penalty = np.array([3.5, 4.25]), elinfer.Ridge(0.1) if is_relaxed else None
    expected = reweight(x, means=target, penalty=penalty).weights
    moved, goal = ((each + np.array([shift, 0])) * [scale, 1] for each in (x, target))
    assert_allclose(reweight(moved, means=goal, penalty=penalty).weights, expected, rtol=1e-6)


def test_redundant_margins_change_nothing(people, means):
    cells = {(region, sex): share / 2 for region, share in means["region"].items() for sex in "fm"}
    lean = reweight(people, means={"age": 42.0, ("region", "sex"): cells})
    people = people.assign(months=12 * people["age"] + 1e9, one=0.1)
    extra = {"months": 504 + 1e9, "one": 0.3 / 3, "sex": {"f": 0.5, "m": 0.5}}
    full = reweight(people, means=means | extra | {("region", "sex"): pd.Series(cells).unstack()})
    assert_allclose(full.weights, lean.weights, rtol=1e-6)


def test_nearly_dependent_margins_are_all_met():
    year = np.random.default_rng(2).uniform(2000, 2020, 300)
    x = year[:, None] ** np.arange(1, 4)
    tilt = 1 + np.cos(year / 2) / 2
    result = reweight(x, means=tilt @ x / tilt.sum())
    centred = (year[:, None] - 2010) ** np.arange(1, 4)
    expected = reweight(centred, means=tilt @ centred / tilt.sum())
    assert_allclose(result.weights, expected.weights, rtol=1e-5)


def test_a_thousand_cells_stay_sparse():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"cell": np.arange(6000) % 1000, "y": rng.normal(size=6000)})
    totals = rng.uniform(5, 50, 1000)
    result = reweight(data, {"cell": dict(enumerate(totals))})
    assert_allclose(result.weights, totals[data["cell"]] / 6, rtol=1e-9)
    residuals = data["y"] - data.groupby("cell")["y"].transform("mean")
    expected = np.std(result.weights * residuals, ddof=1) * np.sqrt(6000)
    fit = result.total("y")
    assert fit.bse.item() == pytest.approx(expected)
    # One row in six is spent on its cell's mean.
    assert np.ptp(fit.conf_int()) == pytest.approx(2 * 1.96 * expected * np.sqrt(6 / 5), rel=0.01)


def test_sparse_matrices_give_the_weights_of_dense_ones():
    rng = np.random.default_rng(4)
    x = (rng.random((900, 40)) < 0.1) * rng.uniform(1, 2, (900, 40))
    target = rng.dirichlet(np.full(900, 3)) @ x
    expected = reweight(x, means=target).weights
    assert_allclose(reweight(sparse.csr_array(x), means=target).weights, expected, rtol=1e-8)


@pytest.mark.parametrize("divergence", ["et", "el", elinfer.Logit(0.2, 4)])
def test_the_quick_start_leads_to_the_same_weights(divergence):
    x = np.random.default_rng(5).normal(size=(26_000, 20))
    result = reweight(x, means=np.full(20, 0.05), divergence=divergence)
    plain = elinfer.solve(x - 0.05, divergence=divergence, probability=True)
    assert_allclose(result.weights / 26_000, plain.weights, rtol=1e-7)


@pytest.mark.parametrize("divergence", ["et", "el"])
def test_a_target_on_the_edge_leaves_the_other_rows_without_weight(people, divergence):
    is_west, shares = people["region"] == "west", {"north": 0.5, "south": 0.5}
    settings = {"population": 100, "divergence": divergence}
    expected = reweight(people[~is_west], means={"age": 42, "region": shares}, **settings).weights
    by_share = {"age": 42, "region": shares | {"west": 0, "east": 0}}
    by_number = {"age": 42, "west": 0, "north": 0.5}
    people = people.assign(west=is_west, north=people["region"] == "north")
    for means in (by_share, by_number):
        weights = reweight(people, means=means, **settings).weights
        assert_allclose(weights[~is_west], expected, rtol=1e-8)
        assert not weights[is_west].any()


@pytest.mark.parametrize("penalty", [elinfer.Ridge(), elinfer.Lasso(0.05), elinfer.Margin(0.1)])
def test_relaxed_weights_do_not_depend_on_the_order_of_levels(people, means, penalty):
    first = reweight(people, means=means, penalty=penalty)
    reordered = {"region": dict(reversed(means["region"].items())), "age": 42.0}
    second = reweight(people[::-1], means=reordered, penalty=penalty)
    assert_allclose(first.weights, second.weights[::-1], rtol=1e-4)
    before, after = (first.balance[f"std_diff_{each}"].abs().max() for each in ("before", "after"))
    assert 1e-4 < after < before
    assert first.reached["age"] == pytest.approx(np.average(people["age"], weights=first.weights))
    assert "relaxed" in repr(first)


def test_a_lasso_bounds_every_standardized_difference(people, means):
    balance = reweight(people, means=means, penalty=elinfer.Lasso(0.05)).balance
    assert balance["std_diff_after"].abs().max() == pytest.approx(0.05, abs=1e-5)


def test_a_ridge_takes_more_margins_than_rows_and_empty_cells():
    rng = np.random.default_rng(6)
    data = pd.DataFrame({"cell": rng.integers(100, size=40), "y": rng.normal(size=40)})
    shares = dict(enumerate(rng.dirichlet(np.full(100, 5))))
    result = reweight(data, means={"cell": shares}, penalty=elinfer.Ridge(0.5))
    assert result.weights.sum() == pytest.approx(40)
    assert sum(value == 0 for value in result.reached["cell"].values()) >= 60
    lower, upper = result.mean("y").conf_int().to_numpy()[0]
    assert lower < np.average(data["y"], weights=result.weights) < upper


def test_dropped_rows_keep_their_place(people, means):
    holed = people.copy()
    holed.loc[holed.index[:3], "age"], holed.loc[holed.index[3], "region"] = np.nan, None
    result, expected = (
        reweight(holed, means=means, missing="drop"),
        reweight(people[4:], means=means),
    )
    assert result.n_dropped == 4
    assert_allclose(result.weights, np.append(np.zeros(4), expected.weights))
    assert_allclose(result.mean("y").conf_int(), expected.mean("y").conf_int())


def test_rescaling_takes_percentages(people):
    rounded = {"region": {"north": 33, "south": 33, "west": 33}, "sex": {"f": 50, "m": 50}}
    result = reweight(people, rounded, population=300, rescale=True)
    assert result.reached["region"] == pytest.approx(dict.fromkeys(rounded["region"], 100))


def test_results_print_plot_and_pickle(people):
    data = people.rename(columns={"age": "<b>$a$"})
    result = reweight(data, means={"<b>$a$": 42})
    assert "<b>$" not in result._repr_html_()
    assert result.plot().get_yticklabels()[0].get_text() == r"<b>\$a\$"
    assert len(result.plot_weights().lines[0].get_ydata()) == len(data)
    assert result.to_dict()["balance"][0]["after"] == pytest.approx(42)
    copy = pickle.loads(pickle.dumps(result))
    assert_allclose(copy.mean("y").conf_int(), result.mean("y").conf_int())


@pytest.mark.parametrize("key", [("u", "v"), ("v", "u")])
@pytest.mark.parametrize("rows", ["u", None])
@pytest.mark.parametrize("is_stacked", [False, True])
def test_a_table_is_matched_by_the_names_of_its_axes(key, rows, is_stacked):
    table = pd.DataFrame([[10, 20], [60, 30]]).rename_axis(index=rows, columns="v")
    data = {"u": [0, 0, 1, 1], "v": [0, 1, 0, 1]}
    result = elinfer.reweight(data, {key: table.stack() if is_stacked else table})
    assert_allclose(result.weights, [10, 20, 60, 30])


def test_a_cross_table_of_three_categories():
    data = pd.MultiIndex.from_product([[0, 1]] * 3, names=list("uvw")).to_frame(index=False)
    table = pd.crosstab([data.w, data.u], data.v, data.index + 1, aggfunc="sum")
    assert_allclose(elinfer.reweight(data, {("u", "v", "w"): table}).weights, data.index + 1)
