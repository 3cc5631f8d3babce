import subprocess
import sys

import pytest

KERNEL = """\
import toy.offsets
from elinfer.compilation import compiled
from toy import (
    called,
)

@compiled
def kernel(x):
    return called.scale(x) + toy.offsets.OFFSET
"""
CALLED = """\
from elinfer.compilation import compiled
from toy.factors import FACTOR

@compiled
def scale(x):
    return FACTOR * x
"""
FILES = {
    "__init__": "",
    "kernel": KERNEL,
    "called": CALLED,
    "factors": "FACTOR = 2",
    "offsets": "OFFSET = 1",
}


@pytest.mark.parametrize(
    ("file", "text", "value", "loaded_from_cache"),
    [
        ("called", CALLED.replace("* x", "* x * x"), 201, 0),
        ("factors", "FACTOR = 3", 31, 0),
        ("offsets", "OFFSET = 5", 25, 0),
        ("unrelated", "FACTOR = 3", 21, 1),
    ],
    ids=["function", "constant", "module", "unrelated"],
)
def test_the_cache_follows_what_a_kernel_imports(tmp_path, file, text, value, loaded_from_cache):
    def run():
        script = (
            f"import sys; sys.path.append({str(tmp_path)!r}); from toy.kernel import kernel\n"
            "print(kernel(10), kernel.dispatcher.stats.cache_hits.total())"
        )
        output = subprocess.check_output([sys.executable, "-B", "-c", script], text=True)
        return tuple(map(int, output.split()))

    (tmp_path / "toy").mkdir()
    for name, source in FILES.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)
    assert run() == (21, 0)
    (tmp_path / "toy" / f"{file}.py").write_text(text)
    assert run() == (value, loaded_from_cache)


def test_a_first_small_summary_needs_no_kernel_and_has_the_same_answers():
    code = (
        "import numpy as np, elinfer; x = np.random.default_rng(0).exponential(size=(50, 3));"
        "fit = elinfer.lm(x[:, 0], x[:, 1:]); fit.summary();"
        "found = [*fit.conf_int().flat, *elinfer.mean(x).conf_int().flat]"
    )
    report = "; import sys; print('numba' in sys.modules, *found)"
    printed = subprocess.check_output([sys.executable, "-c", code + report], text=True).split()
    exec(code, here := {})
    assert printed[0] == "False"
    assert [*map(float, printed[1:])] == pytest.approx(here["found"], rel=1e-9)
