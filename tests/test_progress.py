"""Long calls show progress in a terminal, and short ones show nothing."""

import io

import numpy as np
import pytest

import elinfer
from elinfer import progress

_rng = np.random.default_rng(0)
DATA = {"y": _rng.normal(size=40), "x": _rng.normal(size=40), "g": np.arange(40) % 3}
DATA["w"] = np.ones(40)


def replicated():
    weights = 40 / 39 * (1 - np.eye(40))
    design = elinfer.survey_design(
        DATA, design_weights="w", replicate_weights=weights, replicate_scale=39 / 40
    )
    return design.mean("y")


CALLS = {
    "fitting": lambda: elinfer.lm("y ~ x", DATA),
    "summary": lambda: elinfer.lm("y ~ x", DATA).summary(),
    "intervals": lambda: elinfer.mean(DATA["y"]).conf_int(),
    "calibrating": lambda: elinfer.lm("y ~ x", DATA, calibration=elinfer.Bootstrap(19)).test(),
    "comparisons": lambda: elinfer.anova(DATA["y"], DATA["g"]).pairwise(),
    "replicates": replicated,
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("name", CALLS)
def test_steps_are_counted_in_a_terminal_once_a_call_is_long(name, monkeypatch):
    def shown(stream, delay):
        monkeypatch.setattr("sys.stderr", stream)
        monkeypatch.setattr(progress, "_DELAY_IN_SECONDS", delay)
        CALLS[name]()
        return stream.getvalue()

    assert f"{name}: " in shown(Terminal(), 0)
    assert shown(Terminal(), 1e9) == shown(io.StringIO(), 0) == ""
