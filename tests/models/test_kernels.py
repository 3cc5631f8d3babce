import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist

import elinfer
from elinfer import InputError, Kernel, Ridge, TooLargeError, resources, same_distribution
from elinfer.inference.calibrations import resampling


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    return rng.normal(size=(30, 3)), rng.normal(size=(40, 3)) * [1.5, 1, 1]


@pytest.fixture
def table():
    a, b, z, noise = np.random.default_rng(1).normal(size=(4, 150))
    columns = {"a": a, "b": b, "z": z, "x": z + 0.5 * noise, "noise": noise}
    return pd.DataFrame(columns).assign(y=a + b + noise, group=np.arange(150) // 5)


@pytest.mark.parametrize(
    ("kind", "decay"),
    [("gaussian", lambda d: np.exp(-(d**2) / 2)), ("laplace", lambda d: np.exp(-d))],
)
def test_features_reproduce_the_kernel(kind, decay):
    x = np.random.default_rng(0).exponential(size=(80, 1))
    expected = decay(cdist(x, x) / np.median(pdist(x)))
    exact, low = Kernel(kind, 1).features(x), Kernel(kind, 1, rank=40).features(x)
    assert exact @ exact.T == pytest.approx(expected, abs=1e-8)
    assert low.shape[1] <= 40
    assert np.abs(low @ low.T - expected).mean() < 0.01


def test_a_matrix_stands_in_for_the_inner_products_of_the_rows(samples):
    rows = samples[0] + 0.3
    features = Kernel(rows @ rows.T).features()
    certificate = elinfer.certify(features, penalty=Ridge(0.2))
    assert certificate.is_certified
    expected = elinfer.solve(rows, penalty=Ridge(0.2)).statistic
    assert certificate.newton.statistic == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (np.triu(np.ones((70, 70))), "not symmetric"),
        (1 - np.eye(70), "positive semi-definite"),
        (np.eye(5), "has 5 rows, and the data 70"),
        (np.ones((70, 3)), "square"),
        (np.full((70, 70), np.nan), r"finite, and entry \(0, 0\) is nan"),
        (np.ones((70, 70)), "cannot tell any two rows apart"),
        ("cubic", "'gaussian', 'laplace' or a matrix"),
    ],
)
def test_bad_kernels_are_refused(samples, kernel, message):
    with pytest.raises(InputError, match=message):
        same_distribution(*samples, kernel=kernel)


def test_a_linear_kernel_gives_the_permutation_test_of_the_means():
    x, y = np.array([0.1, 1.2, 2.9, 0.4, 1.9]), np.array([2.2, 3.1, 1.5, 4.0, 2.6])
    both = np.append(x, y)
    exact = stats.permutation_test((x, y), lambda a, b: a.mean() - b.mean()).pvalue
    test = same_distribution(x, y, kernel=np.outer(both, both), n_resamples=9999)
    assert test.pvalue == pytest.approx(exact, abs=0.01)


def test_units_order_and_sides_do_not_matter(samples):
    x, y = samples
    test, units = same_distribution(x, y), np.array([1e6, 1, 1e-6])
    for other in (same_distribution(x[::-1] * units + 5, y * units + 5), same_distribution(y, x)):
        assert other.pvalue == test.pvalue
        assert other.statistic == pytest.approx(test.statistic, rel=1e-5)
    assert same_distribution(x[::-1], y).witness[:30] == pytest.approx(test.witness[29::-1])


def test_the_statistic_is_certified_and_survives_pickling(samples):
    test = same_distribution(*samples)
    dual = elinfer.solve(test.conditions, penalty=Ridge(test.rho), solver="cvxpy-dual")
    assert test.statistic == pytest.approx(dual.statistic, rel=1e-5)
    assert "permutation" in str(test)
    assert pickle.loads(pickle.dumps(test)).witness == pytest.approx(test.witness)


def test_long_samples_are_permuted_in_groups():
    rng, kernel = np.random.default_rng(2), Kernel(bandwidths=1, rank=8)
    pvalues = [
        same_distribution(*np.split(rng.normal(size=2304), [1101]), kernel=kernel, n_resamples=49)
        for _ in range(40)
    ]
    assert stats.kstest([each.pvalue for each in pvalues], "uniform").pvalue > 0.01


def test_resamples_do_not_depend_on_threads_and_are_limited(samples, monkeypatch):
    found = []
    for threads in (1, 3):
        for module in (resources, resampling):
            monkeypatch.setattr(module, "thread_count", lambda threads=threads: threads)
        found.append(same_distribution(*samples, kernel=Kernel(rank=5), n_resamples=3999))
    assert found[0].components == found[1].components
    with pytest.raises(TooLargeError, match="limited to 10,000,000"):
        same_distribution(*samples, n_resamples=10**8)


def test_counts_stand_for_repeated_rows(samples):
    x, y = samples
    counts = np.arange(30) % 3
    counted = same_distribution(x, y, freq_weights=(counts, None), n_resamples=199)
    repeated = same_distribution(np.repeat(x, counts, axis=0), y, n_resamples=199)
    assert counted.components == repeated.components
    assert len(counted.weights) == len(counted.witness) == 60
    assert counted.weights.sum() == pytest.approx(repeated.weights.sum())


def test_a_matrix_covers_the_rows_that_are_dropped_too():
    both = np.random.default_rng(0).exponential(size=30)
    matrix, is_kept = np.minimum.outer(both, both), np.arange(30) % 10 != 3
    gaps = np.split(np.where(is_kept, both, np.nan), [10])
    dropped = same_distribution(*gaps, kernel=matrix, missing="drop")
    whole = same_distribution(*np.split(both[is_kept], [9]), kernel=matrix[is_kept][:, is_kept])
    assert dropped.pvalue == whole.pvalue


def test_categories_give_the_exact_test_of_a_table():
    x, y = ["no"] * 9 + ["yes"] * 3, ["yes"] * 8 + ["no"] * 4
    test = same_distribution(x, y, n_resamples=4999)
    assert test.pvalue == pytest.approx(stats.fisher_exact([[9, 3], [4, 8]]).pvalue, abs=0.015)
    assert [each.get_text() for each in test.plot().get_xticklabels()] == ["no", "yes"]
    with pytest.raises(InputError, match="numbers in y, but text or categories in x: '1', 'n/a'"):
        same_distribution(["1", "n/a"], [1, 2])


@pytest.mark.parametrize("kernel", ["gaussian", "laplace"])
def test_categories_have_no_order_and_two_of_them_are_a_dummy(table, kernel):
    def statistic(column):
        x, y = (table[["a"]].assign(kind=column)[part] for part in (slice(30), slice(30, 60)))
        return same_distribution(x, y[["kind", "a"]], kernel=kernel, n_resamples=19).statistic

    is_high, codes = table["b"] > 0, np.digitize(table["b"], [-1, 0, 1])
    assert statistic(is_high.map({True: "u", False: "v"})) == pytest.approx(statistic(is_high))
    shuffled = pd.Categorical(np.array([*"cadb"])[codes])
    assert statistic(np.array([*"abcd"])[codes]) == pytest.approx(statistic(shuffled))


def test_clusters_in_two_samples(table):
    def test(x, y, **options):
        return same_distribution(x, y, n_resamples=199, **options)

    copies = table.loc[table.index[:30].repeat(5), ["a"]].reset_index().astype({"index": str})
    x, y = copies[:75], copies[75:]
    assert test(x["a"], y["a"]).pvalue <= 0.05 < test(x, y, clusters="index").pvalue
    with pytest.raises(InputError, match="needs 8 clusters; y has 7"):
        test(x, y[:35], clusters="index")
    # A shift that the spread between people hides is plain in their pairs.
    before, people = table["a"][:30], np.arange(30)
    after = before + 0.2 + 0.05 * table["b"][:30]
    assert test(before, after, clusters=(people, people)).pvalue < 0.01 < test(before, after).pvalue


def test_the_plot_finds_the_columns_that_differ():
    x, y = np.random.default_rng(3).normal(size=(2, 200, 4))
    y[:, 3] = 0.95 * y[:, 1] + 0.31 * y[:, 3]
    test = same_distribution(*(pd.DataFrame(each, columns=list("abcd")) for each in (x, y)))
    ax = test.plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "d")
    assert test.pvalue < 0.005
    with pytest.raises(InputError, match="one or two of"):
        test.plot("e")


def test_misfit_is_found_and_drawn(table):
    table["y"] += table["b"] ** 2
    test = elinfer.lm("y ~ a + b", table).specification_test()
    assert test.pvalue < 0.01
    assert np.corrcoef(test.witness, table["b"] ** 2)[0, 1] > 0.8
    assert test.plot().get_xlabel() == "b"
    assert elinfer.lm("y ~ a + b + I(b**2)", table).specification_test().pvalue > 0.01


def test_coefficients_order_and_counts_do_not_matter(table):
    table["count"] = 1 + np.arange(150) % 2
    counted = elinfer.lm("y ~ a + b", table, freq_weights="count").specification_test()
    repeated = table.loc[table.index.repeat(table["count"])][::-1]
    assert elinfer.lm("y ~ a + b", repeated).specification_test().pvalue == counted.pvalue
    assert len(elinfer.lm("y ~ a", table, subsample=40).specification_test().witness) == 40
    plain = elinfer.lm("y ~ a", table).specification_test()
    moved = elinfer.lm("y ~ a", table.assign(y=3 * table["y"] + 7 * table["a"] + 1))
    assert moved.specification_test().statistic == pytest.approx(plain.statistic, rel=1e-6)


def test_copies_within_clusters_add_no_evidence(table):
    copies = table.loc[table.index[:40].repeat(6)].reset_index()
    once = elinfer.lm("y ~ a + b", table[:40]).specification_test()
    clustered = elinfer.lm("y ~ a + b", copies, clusters="index").specification_test()
    assert clustered.pvalue == pytest.approx(once.pvalue, abs=0.15)
    assert len(clustered.weights) == 40
    assert elinfer.lm("y ~ a + b", copies).specification_test().pvalue < 0.01


def test_equal_rows_in_different_clusters_may_come_in_any_order(table):
    table = table.assign(a=table["a"].round(), y=table["y"] > 0)
    shuffled = table.sample(frac=1, random_state=0)
    one, other = (
        elinfer.lm("y ~ a", each, clusters="group").specification_test(n_resamples=199)
        for each in (table, shuffled)
    )
    assert one.components == other.components
    assert other.weights == pytest.approx(one.weights[shuffled["group"].unique()])


@pytest.mark.parametrize(
    "fitted",
    [
        lambda terms, data: elinfer.lm(f"y ~ a + b {terms}", data, weights="mass"),
        lambda terms, data: elinfer.glm(f"count ~ a + b {terms}", data, "poisson"),
    ],
)
def test_absorbed_effects_are_tested_as_their_dummies_are(table, fitted):
    count = np.random.default_rng(6).poisson(np.exp(1 + 0.5 * table["a"]))
    data = table.assign(count=count, mass=1 + table["z"] ** 2, level=table["group"] // 6)
    features = Kernel(bandwidths=1, rank=10).features(table["a"])
    absorbed, dummies = (
        fitted(terms, data).specification_test(features @ features.T, n_resamples=4999)
        for terms in ("| level", "+ C(level)")
    )
    assert absorbed.statistic == pytest.approx(dummies.statistic, rel=1e-5)
    assert absorbed.pvalue == pytest.approx(dummies.pvalue, abs=0.03)


def test_misfit_is_found_within_levels_whatever_their_effects(table):
    def test(y, step=1):
        data = table.assign(y=y, pair=np.arange(150) // 2)[::step]
        return elinfer.iv("y ~ x | pair", data, "z").specification_test(n_resamples=199)

    plain = test(y := table["x"] + table["noise"])
    assert plain.pvalue == test(y + np.sqrt(np.arange(150) // 2), step=-1).pvalue > 0.01
    assert test(y + table["x"] ** 2).pvalue < 0.01


def test_instruments_and_links(table):
    table["y"] = table["x"] + table["noise"]
    assert elinfer.iv("y ~ x", table, "z").specification_test().pvalue > 0.01
    table["y"] += table["x"] ** 2
    assert elinfer.iv("y ~ x", table, "z").specification_test().pvalue < 0.01
    table["y"] = np.random.default_rng(4).poisson(np.exp(1 + table["a"]))
    assert elinfer.glm("y ~ a", table, "poisson").specification_test().pvalue > 0.01
    assert elinfer.lm("y ~ a", table).specification_test().pvalue < 0.01


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ I(a > 0)", {}, "saturated"),
        ("y ~ 1", {}, "that varies"),
        ("y ~ a", {"controls": ["b", "z"]}, "rest on the controls"),
        ("y ~ a", {"blocks": 5}, "takes no blocks"),
        ("y ~ a", {"clusters": np.arange(150) % 5}, "needs 8"),
    ],
)
def test_fits_that_cannot_be_tested_say_why(table, formula, options, message):
    with pytest.raises(InputError, match=message):
        elinfer.lm(formula, table, **options).specification_test()


@pytest.fixture
def study(table):
    took = np.random.default_rng(5).random(150) < 0.25 + 0.4 * (table["a"].abs() < 0.7)
    return table.assign(took=took, y=took + 3 * np.cos(2 * table["a"]), side=table["z"] > 0)


@pytest.mark.parametrize("estimand", ["att", "ate"])
def test_kernel_balancing_removes_a_curved_bias(study, estimand):
    arguments = study, "y", "took", ["a", "side"], estimand
    plain = elinfer.treatment_effect(*arguments)
    curved = elinfer.treatment_effect(*arguments, kernel="gaussian")
    assert abs(curved.params.iloc[0] - 1) < 0.2 * abs(plain.params.iloc[0] - 1)
    assert curved.balance.index.equals(plain.balance.index)
    assert curved.weights @ (study["a"] * (2 * study["took"] - 1)) == pytest.approx(0, abs=1e-5)


def test_kernel_balancing_ignores_units_and_dropped_rows(study):
    def effect(data, **options):
        fit = elinfer.treatment_effect(data, "y", "took", "a + b", kernel="laplace", **options)
        return fit.params.iloc[0]

    gaps = study.assign(a=1000 * study["a"], y=study["y"].where(study.index > 4))
    assert effect(gaps[::-1], missing="drop") == pytest.approx(effect(study[5:]), rel=1e-6)
    with pytest.raises(InputError, match="no penalty"):
        effect(study, penalty=Ridge(1))
