import numpy as np
import pytest
from numpy.testing import assert_allclose

import elinfer
from elinfer import reweight


def assert_same(result, expected, y):
    assert_allclose(np.asarray(result.weights), expected.weights, rtol=1e-8)
    assert_allclose(result.balance, expected.balance, atol=1e-8)
    fit, wanted = result.mean(y), expected.mean(y)
    assert_allclose(fit.bse, wanted.bse)
    value = wanted.params.item() + wanted.bse.item()
    assert fit.test(value).pvalue == pytest.approx(wanted.test(value).pvalue, rel=1e-6)


@pytest.fixture
def dask():
    dask = pytest.importorskip("dask")
    with dask.config.set(scheduler="synchronous"):
        yield dask


@pytest.fixture
def partitioned(dask):
    return lambda frame: pytest.importorskip("dask.dataframe").from_pandas(frame, 3, sort=False)


def test_a_memory_mapped_array(tmp_path):
    x = np.random.default_rng(0).uniform(1, 2, size=(220_000, 4))
    np.save(tmp_path / "x.npy", x)
    options = {"means": {0: 1.52, 1: 1.45}, "design_weights": 2}
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_same(reweight(mapped, **options), reweight(x, **options), 3)


def test_a_dask_array(dask):
    x = np.random.default_rng(1).normal(size=(300, 3))
    chunks = pytest.importorskip("dask.array").from_array(x, chunks=(120, 2))
    result = reweight(chunks, means={0: 0.1, 1: -0.1})
    assert dask.is_dask_collection(result.weights)
    assert_same(result, reweight(x, means={0: 0.1, 1: -0.1}), 2)


def test_a_raked_mean_takes_few_passes(dask, monkeypatch):
    import dask.array as da

    from elinfer.data.dask_source import DaskSource

    x = np.random.default_rng(0).exponential(size=(30_000, 2))
    raked = reweight(da.from_array(x, chunks=(15_000, 2)), means={0: 1.1})
    passes, compute = [], DaskSource._compute
    monkeypatch.setattr(DaskSource, "_compute", lambda *args: passes.append(1) or compute(*args))
    assert_allclose(raked.mean(1).bse, reweight(x, means={0: 1.1}).mean(1).bse)
    assert len(passes) <= 12


def test_a_dask_frame_whose_partitions_differ(people, means, partitioned):
    people = people.sort_values("region")
    people.loc[people.index[:5], "age"] = np.nan
    options = {"design_weights": "w", "clusters": "village", "strata": "stratum", "missing": "drop"}
    options |= {"means": means}
    assert_same(reweight(partitioned(people), **options), reweight(people, **options), "y")


def test_a_treatment_effect_with_arms_in_different_partitions(people, partitioned):
    people = people.sort_values("t")
    effect, expected = (
        elinfer.treatment_effect(data, "y", "t", ["age", "region"])
        for data in (partitioned(people), people)
    )
    assert_allclose([effect.params, effect.bse], [expected.params, expected.bse])
    assert_allclose(effect.balance.astype(float), expected.balance.astype(float), atol=1e-8)


def test_outcomes_that_lack_different_rows(people, partitioned):
    people = people.assign(z=people.w.mask(people.village == 3))
    effect, expected = (
        elinfer.treatment_effect(data, ["z", "y"], "t", ["age"], missing="drop")
        for data in (partitioned(people), people)
    )
    assert_allclose(effect.cov_params(), expected.cov_params())


def test_refusals_reach_the_caller(people, partitioned):
    with pytest.raises(elinfer.MarginError, match="'age'"):
        reweight(partitioned(people), means={"age": 75})
    with pytest.raises(elinfer.InputError, match="must name a column"):
        reweight(partitioned(people), design_weights=people["w"].to_numpy())
    with pytest.raises(elinfer.InputError, match="no row"):
        reweight(partitioned(people[:0]), means={"age": 40})


def test_a_subsample_stands_for_all_rows(people, means, partitioned):
    options = {"means": means, "design_weights": "w"}
    result = reweight(people, subsample=80, **options)
    drawn = people.loc[result.weights.index]
    expected = reweight(drawn.assign(w=3 * drawn["w"]), **options)
    assert_same(result, expected, "y")
    assert_allclose(result.total("y").bse, expected.total("y").bse)
    assert "80 rows, a random subsample of 240" in repr(result.mean("y"))
    assert_same(reweight(partitioned(people), subsample=80, **options), expected, "y")
    assert not reweight(people, subsample=80, rng=1).weights.index.equals(drawn.index)
    assert reweight(people, subsample=240).nobs == 240
    assert elinfer.treatment_effect(people, "y", "t", ["age"], subsample=80).nobs == 80


def test_the_subsample_of_an_array_is_labelled_by_position(dask):
    x = np.random.default_rng(2).normal(size=(300, 2))
    for data in (x, pytest.importorskip("dask.array").from_array(x, chunks=(70, 2))):
        weights = reweight(data, means=[0.1, 0.2], subsample=100).weights
        assert_allclose(weights @ x[weights.index], [30, 60])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"subsample": 0.5}, "number of rows"),
        ({"subsample": 50, "clusters": "village"}, "draws single rows"),
        ({"subsample": 50, "design_weights": np.ones(50)}, "must name a column"),
    ],
)
def test_what_a_subsample_refuses(people, options, words):
    with pytest.raises(elinfer.InputError, match=words):
        reweight(people, **options)
