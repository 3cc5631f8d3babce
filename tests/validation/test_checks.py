import math

import numpy as np
import pytest
from scipy import stats

from elinfer.errors import ElinferWarning
from elinfer.simulation import normal, simulate
from validation.checks import power
from validation.claims import COVERAGE, SIZE
from validation.known_failures import KnownFailure
from validation.report import Report, StudyError
from validation.small_forms import REPLICATIONS, QuickReport, SmokeReport

KNOWN = [KnownFailure("a case", "a claim", "The tail is missed.", {"demo": {"skewed": 0.12}})]


@pytest.fixture
def report(tmp_path):
    return Report("demo", tmp_path, quick=False)


@pytest.fixture
def knowing(tmp_path):
    return Report("demo", tmp_path, quick=False, known_failures=KNOWN)


@pytest.fixture
def quick(tmp_path):
    return QuickReport("demo", tmp_path, quick=True)


def test_the_tolerance_of_a_rate_shrinks_with_the_replications(report):
    assert report.check_rate("few", 0.09, 100, 0.05, 0.05)
    assert not report.check_rate("many", 0.09, 10_000, 0.05, 0.05)
    assert not report.check_rate("none", math.nan, 0)
    low, high = report.checks[1].accepted
    assert (high - low) / 2 == pytest.approx(3.09 * math.sqrt(0.05 * 0.95 / 10_000), rel=0.02)


def test_a_control_passes_only_by_failing(report):
    sample = np.random.default_rng(0).chisquare(2, 1000)
    assert report.check_law("right", sample, stats.chi2(2).cdf)
    assert report.check_law("wrong", sample, stats.chi2(3).cdf, control=True)
    assert not report.check_law("no control", sample, stats.chi2(2).cdf, control=True)
    assert not report.check_law("NaN", np.append(sample, np.nan), stats.chi2(3).cdf, control=True)
    assert len(report.finish()) == 2


def test_failed_replications_fail_a_check(report):
    with pytest.warns(ElinferWarning):
        study = simulate(normal(1), lambda x: True if x[0] < 1 else None, 50, n_jobs=1)
    report.check_study("study", study, 0, 1)
    assert ["failed replications" in problem for problem in report.finish()] == [True]
    smoke = SmokeReport("demo", report.folder, quick=True)
    smoke.check_study("study", study, 0, 1)
    assert len(smoke.finish()) == 1


@pytest.mark.parametrize(
    ("claim", "count", "doubled"),
    [((0.05, 0.05), 500, 0.1), (SIZE, 1000, 0.1), (COVERAGE, 400, 0.9)],
)
def test_the_power_is_the_chance_that_the_check_fails(report, claim, count, doubled):
    hits = np.flatnonzero(stats.binom.pmf(np.arange(count + 1), count, doubled) > 1e-9)
    failing = [k for k in hits if not report.check_rate("", k / count, count, *claim)]
    chance = stats.binom.pmf(failing, count, doubled).sum()
    assert power(claim, count) == pytest.approx(chance, abs=1e-6)


@pytest.mark.parametrize(
    ("count", "claim"),
    [
        (4, COVERAGE),
        (0, SIZE),
        (1000, SIZE),
        (300, (0.05, 0.05)),
        (10**6, (0, 0.1)),
        (10**6, (0, 1)),
    ],
)
def test_a_weak_rate_check_is_an_error_in_a_quick_run(quick, count, claim):
    with pytest.raises(StudyError, match="doubled size"):
        quick.check_rate("weak", 0.05, count, *claim)


def test_no_other_random_check_gets_into_a_quick_run(quick):
    study = simulate(normal(1), lambda x: bool(x[0] > 1.645), 20, n_jobs=1)
    with pytest.raises(StudyError, match="doubled size"):
        quick.check_study("study", study, *SIZE)
    with pytest.raises(StudyError, match="power"):
        quick.check("mean", 0.05, high=0.05, mc_error=0.1)
    with pytest.raises(StudyError, match="power"):
        quick.check_law("law", np.zeros(3), stats.norm.cdf)
    assert quick.check("exact", 0, high=1e-9)
    assert quick.check_rate("strong", 0.95, 2000, *COVERAGE)


def test_a_quick_check_catches_a_doubled_size_and_missing_pvalues(quick):
    uniform = iter((np.arange(REPLICATIONS) + 0.5) / REPLICATIONS)

    def pvalues(rng):
        p = next(uniform)
        return {"right": p, "doubled": p / 2, "missing": p if p < 0.99 else math.nan}

    quick.check_size("uniform", pvalues)
    assert list(map(bool, quick.checks)) == [True, False, False]


@pytest.mark.parametrize(
    ("rate", "verdict"),
    [(0.12, "known failure"), (0.13, "known failure"), (0.16, "NOT AS RECORDED"),
     (0.08, "NOT AS RECORDED"), (0.0, "NOT AS RECORDED"), (0.07, "NOW PASSES")],
)  # fmt: skip
def test_a_known_failure_must_stay_as_recorded(knowing, rate, verdict):
    check = knowing.check_rate("skewed", rate, 2000, *SIZE)
    assert verdict in check.verdict
    assert check.claim == SIZE
    assert bool(knowing.finish()) == (verdict != "known failure")


def test_a_known_failure_that_passes_fails_the_run_even_within_its_tolerance(knowing):
    assert not knowing.check_rate("skewed", 0.07, 100, *SIZE)


@pytest.mark.parametrize("recorder", [Report, SmokeReport])
def test_a_record_that_no_check_has_fails_the_run(tmp_path, recorder):
    report = recorder("demo", tmp_path, quick=False, known_failures=KNOWN)
    report.check("another", 0, high=1)
    assert report.finish() == ["no check has the known failure 'skewed'"]


def test_a_table_marks_each_miss(knowing):
    rates = {"fine": 0.05, "near": 0.08, "skewed": 0.12, "wrong": 0.3}
    cells = {name: knowing.check_rate(name, rate, 1000, *SIZE) for name, rate in rates.items()}
    row = cells | {"pair": cells["near"].showing("0.080 (0.2)"), "peer": 0.2}
    knowing.table("sizes", [row], "A note.", compared=["peer"])
    lines = (knowing.folder / "demo-sizes.md").read_text(encoding="utf-8").splitlines()
    assert lines[2] == "| 0.050 | 0.080† | 0.120‡ | 0.300✗ | 0.080† (0.2) | 0.200 |"
    assert [line[0] for line in lines[4::2]] == ["A", "‡", "✗"]
    assert "‡ Known failure. The tail is missed." in lines


@pytest.mark.parametrize("figure", [0.05, np.float32(0.05), "0.050 (0.061)", "5%", "1e-09"])
def test_a_figure_cannot_reach_a_table_unchecked(report, figure):
    row = {"case": "0.5 sin 2b left out", "rows": 30, "ours": figure}
    with pytest.raises(StudyError, match=r"'ours'.*not checked"):
        report.table("sizes", [row])
