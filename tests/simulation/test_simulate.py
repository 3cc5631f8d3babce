import math
import warnings
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from elinfer import simulation as sim
from elinfer.errors import ElinferWarning, InputError


def run(generate, procedures, replications=200, **options):
    return sim.simulate(generate, procedures, replications, **{"n_jobs": 1, **options})


def z_pvalue(x):
    return 2 * special.ndtr(-abs(x.mean()) * np.sqrt(len(x)))


def z_interval(x):
    return x.mean() + np.array([-1, 1]) * special.ndtri(0.975) / np.sqrt(len(x))


def test_power_matches_the_closed_form():
    shifts = [0.0, 0.25, 0.5]
    study = run({shift: sim.normal(16, shift=shift) for shift in shifts}, z_pvalue, 2000)
    for shift in shifts:
        power = stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, 16 * shift**2)
        assert abs(study.estimate(scenario=shift) - power) < 3.5 * study.mc_error(scenario=shift)


def test_every_kind_of_outcome_tells_the_same_story():
    def region(x):
        return SimpleNamespace(contains=lambda truth: z_pvalue(x - truth) > 0.05)

    def fit(x):
        return SimpleNamespace(test=lambda value: z_pvalue(x - value), conf_int=None)

    rejects = {
        "test": lambda x: SimpleNamespace(pvalue=np.array([z_pvalue(x)]), statistic=x.mean()),
        "pvalue": z_pvalue,
        "bool": lambda x: z_pvalue(x) <= 0.05,
        "fit": fit,
    }
    covers = {
        "array": z_interval,
        "pair": lambda x: tuple(z_interval(x)),
        "frame": lambda x: pd.DataFrame([z_interval(x)]),
        "scipy": lambda x: SimpleNamespace(low=z_interval(x)[0], high=z_interval(x)[1]),
        "region": region,
    }
    study = run(sim.normal(9), rejects | covers)
    size = study.estimate("pvalue")
    assert size > 0
    assert [study.estimate(name) for name in rejects] == [size] * 4
    assert [study.estimate(name) for name in covers] == pytest.approx([1 - size] * 5)
    assert study.table["median_width"].max() == pytest.approx(2 * 1.959964 / 3)
    assert study.statistics("test")[7] == study.data(7).mean()


def test_errors_and_bounds_agree_with_scipy():
    study = run(sim.normal(3), {"rate": z_pvalue, "mean": lambda x: sim.Value(x[0])}, alpha=0.2)
    rate, mean = study.table.itertuples()
    hits = int((study.pvalues("rate") <= 0.2).sum())
    assert (rate.low, rate.high) == pytest.approx(
        stats.binomtest(hits, 200).proportion_ci(method="wilson")
    )
    assert mean.mc_error == pytest.approx(stats.sem(study.values("mean")))
    assert study.at(0.5).estimate("rate") == np.mean(study.pvalues("rate") <= 0.5)


def test_labelled_intervals_meet_their_own_truth():
    ends = pd.DataFrame([[0, 1], [5, 6]], index=["a", "b"])
    study = run(sim.normal(2), {"ci": lambda x: ends}, 3, truth={"b": 0.5, "a": 0.5})
    assert (study.estimate("ci a"), study.estimate("ci b")) == (1, 0)


def noisy(x, rng):
    return {"p": z_pvalue(x), "draw": sim.Value(rng.normal())}


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_results_do_not_depend_on_the_workers(backend):
    procedure = {"own": lambda x, rng: sim.Value(x.sum() + rng.normal())}
    with joblib.parallel_config(backend=backend):
        parallel = run(sim.exponential(5), procedure, 70, n_jobs=2)
    pd.testing.assert_frame_equal(
        parallel.outcomes, run(sim.exponential(5), procedure, 70).outcomes
    )


def test_a_dask_cluster_gives_the_same_results_and_failures():
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    procedure = {"root": lambda x: sim.Value(math.sqrt(x[0]))}
    with pytest.warns(ElinferWarning, match="root failed in"):
        local = run(sim.normal(5), procedure, 12)
    with (
        distributed.Client(processes=False, n_workers=2, **settings),
        joblib.parallel_config(backend="dask"),
        pytest.warns(ElinferWarning, match="root failed in"),
    ):
        remote = run(sim.normal(5), procedure, 12, n_jobs=-1)
    pd.testing.assert_frame_equal(remote.outcomes, local.outcomes, check_exact=True)


def test_procedures_and_replications_do_not_disturb_each_other():
    def vandal(x, rng):
        x[:] = rng.normal()
        return True

    crowded, alone = run(sim.normal(5), [vandal, noisy], 30), run(sim.normal(5), noisy, 10)
    for read, name in ((sim.Study.pvalues, "noisy p"), (sim.Study.values, "noisy draw")):
        np.testing.assert_array_equal(read(crowded, name)[:10], read(alone, name))
    assert run(sim.normal(5), noisy, 10, rng=1).pvalues("noisy p")[0] != alone.pvalues("noisy p")[0]


def test_a_pair_is_spread_only_over_a_procedure_that_takes_two():
    generate = sim.two_samples(sim.normal(5), sim.normal(8))
    procedures = [lambda x, y: sim.Value(len(y)), lambda pair: sim.Value(len(pair))]
    study = run(generate, procedures, 2)
    assert study.procedures == ["procedure 1", "procedure 2"]
    assert study.table["estimate"].tolist() == [8, 2]


def fragile(x):
    if x[0] > 1:
        raise ArithmeticError("<too large>")
    return {"a": True, "b": np.nan if x[0] < -1 else 0.5}


def test_failures_are_counted_shown_and_replayed():
    with pytest.warns(ElinferWarning, match="fragile . failed in"):
        study = run(sim.normal(1), fragile)
    first = np.array([study.data(index)[0] for index in range(200)])
    assert study.table["failed"].tolist() == [(first > 1).sum(), (abs(first) > 1).sum()]
    assert (study.table["failed"] + study.table["completed"] == 200).all()
    np.testing.assert_array_equal(np.isnan(study.pvalues("fragile b")), abs(first) > 1)
    assert set(study.failures["error"]) == {"ArithmeticError: <too large>", "the p-value is NaN"}
    assert "ArithmeticError" in str(study)
    assert "<too" not in study._repr_html_()
    with pytest.raises(ArithmeticError):
        run(sim.normal(1), fragile, errors="raise")


def test_a_failing_generator_gives_no_estimate():
    with pytest.warns(ElinferWarning, match="in the generator, ZeroDivisionError"):
        study = run(lambda rng: 1 / 0, z_pvalue, 5)
    assert np.isnan(study.estimate())


def test_warnings_are_given_once_with_their_count():
    def anxious(x):
        warnings.warn("careful", stacklevel=1)
        return True

    with pytest.warns(ElinferWarning, match="anxious warned in 50 of 50.*careful") as caught:
        run(sim.normal(2), [anxious, z_pvalue], 50)
    assert len(caught) == 1


def test_progress_is_shown_when_asked(capsys):
    run(sim.normal(2), z_pvalue, 5, progress=True)
    assert "replications" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("procedure", "options", "message"),
    [
        (z_interval, {}, "needs truth="),
        (lambda x: 3.5, {}, "no p-value"),
        (lambda x: (3.5, 0.06), {"truth": 0}, "no interval"),
        (lambda x: "yes", {}, "returned a str"),
        (lambda x: np.ones((3, 2)), {"truth": [0, 0]}, "3 intervals, but truth has 2"),
        (lambda x: True if x[0] > 0 else 0.5, {}, "several kinds"),
        (z_pvalue, {"alpha": 5}, "alpha must .* between 0 and 1"),
        (z_pvalue, {"replications": 0}, "replications must be"),
        (z_pvalue, {"n_jobs": 0}, "n_jobs must be"),
        (z_pvalue, {"rng": -1}, "rng must be"),
        (z_pvalue, {"errors": "ignore"}, "errors must be"),
        ({}, {}, "procedures is empty"),
    ],
)
def test_a_wrong_setup_is_named(procedure, options, message):
    with pytest.raises(InputError, match=message):
        run(lambda rng: rng.normal(size=3), procedure, **options)


def test_plots_show_the_estimates_and_keep_names_as_text():
    curves = run({1: sim.normal(4, shift=1), 0: sim.normal(4)}, {"_$x^$": z_pvalue}, 50)
    ax = curves.plot()
    ax.figure.canvas.draw()
    assert list(ax.lines[0].get_ydata()) == [curves.estimate(scenario=key) for key in (0, 1)]
    assert len(ax.get_legend().get_texts()) == 1
    dots = run({"a": sim.normal(4), ("b", 2): sim.exponential(4)}, [z_pvalue, z_interval], 50)
    assert len(dots.plot().containers) == 2
    assert len(dots.outcomes) == 200
    drawn = dots.plot_qq(scenario="a").lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, np.sort(dots.pvalues("z_pvalue", "a")))


@pytest.mark.parametrize("pair", [tuple, list])
@pytest.mark.parametrize("d", [2, 3])
def test_two_arrays_of_ends_are_never_read_as_two_intervals(pair, d):
    generate = sim.normal(9, d, shift=5 * np.arange(d))

    def ends(x):
        return pair([x.mean(axis=0) - 1, x.mean(axis=0) + 1])

    with pytest.raises(InputError, match="column_stack"):
        run(generate, ends, 5)
    study = run(generate, lambda x: np.column_stack(ends(x)), 5)
    np.testing.assert_allclose(study.table["median_width"], [2] * d)


@pytest.mark.parametrize("kind", [int, float])
def test_decisions_that_are_read_as_pvalues_get_a_warning(kind):
    scenarios = {shift: sim.normal(9, shift=shift) for shift in (0, 100)}
    with pytest.warns(ElinferWarning, match="return a bool"):
        run(scenarios, lambda x: kind(z_pvalue(x) <= 0.05), 20)
    with warnings.catch_warnings(action="error"):
        assert run(scenarios, z_pvalue, 20).pvalues(scenario=100).max() == 0


def test_the_quantile_plot_counts_failures():
    with pytest.warns(ElinferWarning, match="failed"):
        study = run(sim.normal(4), {"z": lambda x: z_pvalue(x) if x[0] > 0 else None}, 20)
    (label,) = study.plot_qq().get_legend().get_texts()
    assert label.get_text() == f"z ({len(study.failures)} failed)"
