"""What a new process waits for: the import, the first call and the command line."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from validation.benchmarks.bench import Bench
from validation.benchmarks.measure import Task

HEAVY = ("numba", "cvxpy", "statsmodels", "nltk", "matplotlib", "scipy.stats")
FIRST_CALL_SECONDS = 3
DATA = "import numpy as np; x = np.random.default_rng(0).standard_normal((100, 2))"
OUR_TEST = (
    f"{DATA}; import elinfer; print(elinfer.mean(x, calibration='chi2').test([0, 0]).statistic)"
)
THEIR_TEST = (
    f"{DATA}; from statsmodels.emplike.descriptive import DescStat; "
    "print(DescStat(x).mv_test_mean(np.zeros(2), return_weights=True)[0])"
)

OUR_INTERVAL = f"{DATA}; import elinfer; print(elinfer.mean(x[:, 0]).conf_int())"
THEIR_INTERVAL = (
    f"{DATA}; from scipy import stats; print(stats.ttest_1samp(x[:, 0], 0).confidence_interval())"
)
TABLE = f"{DATA}; import pandas as pd; table = pd.DataFrame(x, columns=['y', 'a'])"
OUR_SUMMARY = f"{TABLE}; import elinfer; print(elinfer.lm('y ~ a', table).summary())"
THEIR_SUMMARY = (
    f"{TABLE}; from statsmodels.formula.api import ols; "
    "print(ols('y ~ a', table).fit(cov_type='HC3').summary())"
)


def python(*arguments: str, **environment: str) -> Task:
    """Return the task of running Python anew; its answer is what was printed."""

    def task() -> str:
        command = [sys.executable, *arguments]
        # An installed package has its bytecode; without it every start would compile the source.
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
        return subprocess.run(
            command, env=settings, capture_output=True, text=True, check=True
        ).stdout

    return task


def with_empty_cache(*arguments: str) -> Task:
    def task() -> str:
        with tempfile.TemporaryDirectory() as folder:
            return python(*arguments, NUMBA_CACHE_DIR=folder)()

    return task


def check_imports(bench: Bench) -> None:
    listing = f"; import sys; print(*(name for name in {HEAVY} if name in sys.modules))"
    for task, code in (("import elinfer", "import elinfer"), ("the first test", OUR_TEST)):
        if loaded := python("-c", code + listing)().splitlines()[-1]:
            bench.problems.append(f"{task} loads {loaded}")


def run(bench: Bench) -> None:
    check_imports(bench)
    tasks = python("-c", OUR_INTERVAL), python("-c", THEIR_INTERVAL)
    name = "default, a new process, to a mean's interval"
    bench.compare(name, *tasks, "SciPy's t interval", tolerance=None)
    if bench.has("statsmodels"):
        tasks = with_empty_cache("-c", OUR_SUMMARY), python("-c", THEIR_SUMMARY)
        name = "default, a new process with nothing compiled, to a regression's summary"
        bench.compare(name, *tasks, "statsmodels, HC3", target=1 / 1.5, tolerance=None)
        bench.compare(
            "a new process, to its first test",
            python("-c", OUR_TEST),
            python("-c", THEIR_TEST),
            "statsmodels",
        )
    bench.time("Python alone", python("-c", "pass"))
    bench.time("import elinfer", python("-c", "import elinfer"))
    bench.time("elinfer --help", python("-m", "elinfer", "--help"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        rows = np.random.default_rng(0).standard_normal((200, 3))
        np.savetxt(path, rows, delimiter=",", header="y,a,b", comments="")
        mean = ("-m", "elinfer", "mean", str(path), "--columns", "a", "b", "--null", "0", "0")
        bench.time("elinfer mean, 200×2", python(*mean))
        bench.time("elinfer fit, 200×3", python("-m", "elinfer", "fit", str(path), "y ~ a + b"))
        if not bench.quick:
            bench.time("elinfer mean --plot", python(*mean, "--plot", f"{folder}/region.png"))
            first = with_empty_cache("-c", OUR_TEST)
            bench.time("first test after installing", first, limit=FIRST_CALL_SECONDS)
            bench.time("first elinfer mean after installing", with_empty_cache(*mean))
            bench.note("A process needs no compiled kernel for its first 1,500 small programs.")
