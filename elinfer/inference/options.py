"""The options that every entry point shares."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.program.dispatch import check_solver, solve_program
from elinfer.program.divergences import EL, Divergence, DivergenceLike, as_divergence
from elinfer.program.penalties import Penalty, as_penalty
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.solution import Solution

AUGMENTATIONS = (None, "adjusted", "balanced")


class Options(NamedTuple):
    """Checked options. Use `_replace` to vary one."""

    divergence: Divergence = EL
    #: "auto", None or a Penalty.
    penalty: Any = "auto"
    #: A name, or an object with a `name`.
    calibration: Any = "auto"
    augment: str | None = None
    solver: str = "auto"
    seed: Any = 0

    @property
    def calibration_name(self) -> str:
        return getattr(self.calibration, "name", self.calibration)

    @property
    def has_penalty(self) -> bool:
        """Whether the caller gave a penalty."""
        return isinstance(self.penalty, Penalty)

    def solve(self, rows: Rows, start: Array | None = None) -> Solution:
        """Solve the program of some conditions, without a penalty."""
        return solve_program(Program(rows, self.divergence), self.solver, start)

    def generator(self, *stream: int) -> np.random.Generator:
        """Return the same random numbers every time, and other ones for another stream."""
        # The first key keeps these apart from data that users drew with the same seed.
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(2**31, *stream)))


def check_options(
    divergence: DivergenceLike = "el",
    penalty: Any = "auto",
    calibration: Any = "auto",
    augment: str | None = None,
    solver: str = "auto",
    rng: Any = 0,
) -> Options:
    check_solver(solver)
    if augment not in AUGMENTATIONS:
        raise InputError(f"augment must be None, 'adjusted' or 'balanced', got {augment!r}")
    if not (isinstance(penalty, str) and penalty == "auto"):
        penalty = as_penalty(penalty)
    if isinstance(calibration, str):
        calibration = calibration.lower()
    elif isinstance(calibration, type) or not hasattr(calibration, "name"):
        raise TypeError(
            f"calibration must be a name or an object such as Bootstrap(), got {calibration!r}"
        )
    return Options(as_divergence(divergence), penalty, calibration, augment, solver, _seed(rng))


def _seed(rng: Any) -> int:
    if (type(rng) is int or isinstance(rng, Integral)) and rng >= 0:  # type: ignore[operator]
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError):
        raise InputError(f"rng must be a seed of 0 or more or a Generator, got {rng!r}") from None
