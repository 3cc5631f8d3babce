import importlib
import math

import numpy as np
import pandas as pd
import pytest

from validation.__main__ import FORMS
from validation.benchmarks.bench import Bench, relative_difference
from validation.benchmarks.measure import Timed, duration, interleave, peak_memory
from validation.output import markdown
from validation.report import Report
from validation.suite import run_suite

MODULES = {
    "good": (
        "def run(report):\n    report.table('t', [{'x': report.check('one', 1, 0, 2)}])\n"
        "def quick(report):\n    run(report)\n"
    ),
    "bad": "def run(report):\n    report.table('t', [{'x': report.check('three', 3, 0, 2)}])\n",
    "weak": (
        "def run(report):\n    report.check_rate('four', 0.25, 4, 0.03, 0.075)\n"
        "def quick(report):\n    run(report)\n"
    ),
    "idle": "def run(report):\n    pass\n",
    "broken": "def run(report):\n    raise KeyError\n",
    "helper": "raise SystemExit('a module without run is never imported')\n",
}


@pytest.fixture
def bench(tmp_path):
    return Bench("demo", tmp_path, quick=False)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    root = tmp_path_factory.mktemp("suite")
    (root / "demo_studies").mkdir()
    for name, source in {"__init__": "", **MODULES}.items():
        (root / "demo_studies" / f"{name}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        yield importlib.import_module("demo_studies")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("good", 0),
        ("bad", 1),
        ("idle", 1),
        ("broken", 1),
        ("weak", 0),
        ("--quick good", 0),
        ("--quick weak", 1),
        ("--smoke bad", 0),
        ("--smoke broken", 1),
    ],
)
def test_exit_code(package, tmp_path, arguments, code):
    argv = [*arguments.split(), "--output", str(tmp_path)]
    assert run_suite(package, Report, "demo", argv, FORMS) == code


def test_a_study_without_quick_checks_is_not_in_the_quick_form(package, capsys):
    with pytest.raises(SystemExit):
        run_suite(package, Report, "demo", ["--quick", "bad"], FORMS)
    assert "choose from good, weak" in capsys.readouterr().err


def test_a_broken_study_does_not_stop_the_others(package, tmp_path):
    assert run_suite(package, Report, "demo", ["--output", str(tmp_path)]) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad-t.md", "good-t.md"]


def test_a_quick_run_leaves_the_manual_alone(package, tmp_path, monkeypatch):
    monkeypatch.setattr("validation.suite.RESULTS", tmp_path / "results")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run_suite(package, Report, "demo", ["--quick", "good"], FORMS)
    assert not (tmp_path / "results").exists()
    assert len(list(tmp_path.glob("*/good-t.md"))) == 1


def test_markdown():
    frame = pd.DataFrame({"n": [1000, 5], "a|b": [0.12345, math.inf]}, index=["x", "y"])
    assert markdown(frame.rename_axis("row")).splitlines() == [
        r"| row | n | a\|b |",
        "| --- | --: | --: |",
        "| x | 1,000 | 0.123 |",
        "| y | 5 | ∞ |",
    ]


def test_tasks_are_timed_in_turn(monkeypatch):
    monkeypatch.setattr("validation.benchmarks.measure._SHORTEST_ROUND", 0)
    calls = []
    interleave([lambda: calls.append("a"), lambda: calls.append("b")], budget=0)
    assert calls == ["a", "b"] * 4


def test_a_wrong_answer_and_a_missed_target_are_problems(bench, monkeypatch):
    monkeypatch.setattr("validation.benchmarks.measure._SHORTEST_ROUND", 0)
    fast, slow, wrong = (lambda: Timed(1, 2.0)), (lambda: Timed(5, 2.0)), (lambda: Timed(5, 2.1))
    assert bench.compare("met", fast, slow, "peer", target=40, peer_share=0.1) == 50
    assert not bench.problems
    bench.compare("missed", fast, slow, "peer", target=6)
    bench.compare("wrong", fast, wrong, "peer")
    assert bench.growth("square", lambda n: lambda: Timed(n**2), 3, limit=12) == 100
    assert not bench.has("no_such_peer")
    assert [problem.split(":")[0] for problem in bench.finish()] == [
        "missed",
        "wrong",
        "square, growth",
    ]
    assert "no_such_peer is not installed" in (bench.folder / "demo-speed.md").read_text()


def test_measures():
    assert peak_memory(lambda: np.ones(10**6).sum()) == pytest.approx(8e6, rel=0.05)
    assert relative_difference([1, math.inf], [2, math.inf]) == 0.5
    assert math.isnan(relative_difference([math.nan], [1]))
    assert [duration(seconds) for seconds in (2e-5, 0.9999, 12)] == ["20 µs", "1 s", "12 s"]
