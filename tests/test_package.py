import inspect
import subprocess
import sys

import numba
import numpy as np
import pandas as pd
import pytest

import elinfer
from elinfer.compilation import compiled
from elinfer.files import atomic_path


def test_a_test_of_a_mean_loads_no_heavy_library():
    script = (
        "import sys, elinfer\n"
        "heavy = {'cvxpy', 'statsmodels', 'nltk', 'matplotlib', 'dask', 'pandas', 'scipy.stats'}\n"
        "assert not (heavy | {'numba'}) & set(sys.modules)\n"
        "elinfer.mean(range(20)).test(9)\n"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise OSError("read-only file system")

    base = getattr(numba.core.caching, "_CacheLocator")  # noqa: B009
    monkeypatch.setattr(base, "ensure_cache_path", refuse)
    assert compiled(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize("name", elinfer.__all__)
def test_public_names_are_documented(name):
    member = getattr(elinfer, name)
    is_exempt = inspect.ismodule(member) or (
        inspect.isclass(member) and issubclass(member, Exception)
    )
    assert member.__doc__
    assert is_exempt or "Examples" in member.__doc__


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.txt").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_path(tmp_path / "out.txt") as scratch:
        scratch.write_text("half")
        raise ZeroDivisionError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_names_stay_text_in_html_terminals_and_plots():
    names = ["<script>alert(1)</script>", "$\\bad{$ \x1b[2J"]
    fit = elinfer.mean(pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=names))
    for result in (fit, fit.summary(), fit.conf_region(), fit.pairwise(), fit.influence()):
        assert "<script>" not in result._repr_html_()
        assert "\x1b" not in repr(result)
    for ax in (fit.conf_region().plot(), fit.plot_profile(1)):
        ax.figure.canvas.draw()


def test_a_stream_is_not_replaced_as_if_it_were_a_file():
    with pytest.raises(ValueError, match="not a regular file"), atomic_path("/dev/stdout"):
        pass
