"""Settings shared by the tests, the docstring examples and the manual's examples."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from elinfer.program import smooth

# A test's last digits must not depend on how many programs the tests before it have solved.
smooth.interpreted_left = 0
os.environ["MPLBACKEND"] = "agg"
FIGURES = Path(__file__).parent / "docs" / "figures"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--update-figures", action="store_true", help="keep the figures that the manual draws"
    )


@pytest.fixture(autouse=True)
def _examples_run_in_a_scratch_folder(request, monkeypatch):
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    folder = request.getfixturevalue("tmp_path")
    monkeypatch.chdir(folder)
    yield
    if request.config.getoption("--update-figures") and request.node.path.suffix == ".md":
        for figure in folder.glob("*.png"):
            shutil.copy(figure, FIGURES)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def passes(monkeypatch):
    """A list that gains an entry for each pass over Dask data."""
    import dask

    from elinfer.data.dask_source import DaskSource

    made, compute = [], DaskSource._compute
    monkeypatch.setattr(DaskSource, "_compute", lambda *args: made.append(1) or compute(*args))
    with dask.config.set(scheduler="synchronous"):
        yield made
