"""One test from several kernels and ridges, calibrated by resampling them all together."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, check_count
from elinfer.inference.kernels.features import Part
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation
from elinfer.program.dispatch import solve_program
from elinfer.program.penalties import Ridge
from elinfer.program.problem import pose
from elinfer.program.rows import Rows
from elinfer.program.solution import Solution
from elinfer.program.status import Status

_FEWEST_RESAMPLES, _MOST_RESAMPLES = 19, 20_000
#: What is left of the features' sum of squares, if it is only the error of their factorization.
_ROUNDING = 1e-9
#: What the evidence of a test with a ridge counts, beside `Part.weight` for one without.
_RIDGE_WEIGHT = 2.0


class Signal(ABC):
    """One number for each row. The hypothesis is that no function of the rows predicts it."""

    #: Their mean square is 1.
    values: Array
    calibration: str
    #: Why nothing can be tested if `freed` leaves nothing.
    emptiness: str

    @abstractmethod
    def freed(self, features: Array) -> Array:
        """Take out of the features, in place, what the hypothesis says nothing about."""

    @abstractmethod
    def resampled(self, features: Array) -> Array:
        """Return ``values @ features`` in each resample. Every call uses the same resamples."""

    def conditions(self, features: Array) -> Array:
        """Return the independent rows of the program."""
        return features * self.values[:, None]


class Component(NamedTuple):
    """The test of one kernel with one ridge."""

    kernel: str
    rho: float
    pvalue: float


class KernelEvaluation(Evaluation):
    """The ridge program of one kernel. The p-value does without it, so it is solved when read."""

    def __init__(self, signal: Signal, part: Part, rho: float, options: Options) -> None:
        self.signal, self.part, self.rho, self.options = signal, part, rho, options

    @cached_property
    def conditions(self) -> Array:
        return self.signal.conditions(self.part.features)

    @cached_property
    def solution(self) -> Solution:
        program = pose(Rows.of(self.conditions), self.options.divergence, Ridge(self.rho), False)
        return solve_program(program, self.options.solver)

    @property
    def statistic(self) -> float:
        return self.solution.statistic

    @property
    def status(self) -> Status:
        return self.solution.status

    @property
    def df(self) -> int:
        return int(self.part.features.shape[1])

    def smoothed(self) -> Array:
        """Return the kernel ridge regression of the signal on the rows."""
        features = self.part.features
        gram = features.T @ features + len(features) * self.rho * np.eye(self.df)
        return features @ np.linalg.solve(gram, self.signal.values @ features)


class Combined(NamedTuple):
    pvalue: float
    components: tuple[Component, ...]
    #: The program of the kernel that shows the most.
    evaluation: KernelEvaluation


def check_resamples(count: int) -> int:
    return check_count("n_resamples", count, _FEWEST_RESAMPLES, _MOST_RESAMPLES)


def combine(signal: Signal, parts: Iterable[Part], options: Options) -> Combined:
    """Compare the harmonic mean of all components' p-values with its value in each resample."""
    components, evidence, best, highest = [], np.zeros(1), None, -math.inf
    for part in parts:
        size = np.vdot(part.features, part.features)
        features, n = signal.freed(part.features), len(signal.values)
        squares, axes = np.linalg.eigh(features.T @ features)
        if squares.sum() <= _ROUNDING * size:
            continue
        sums = np.vstack([signal.values @ features, signal.resampled(features)]) @ axes
        # The ridge is one row's share of the scatter; an infinite one gives the plain distance.
        rho = float(squares.sum()) / n**2
        ridged = rho, 1 / (squares + n * rho), _RIDGE_WEIGHT
        for ridge, damping, weight in (ridged, (math.inf, np.ones(len(squares)), part.weight)):
            forms, spectrum = sums**2 @ damping, squares * damping
            pvalues = _shares_as_large(forms / spectrum.sum())
            evidence = evidence + weight / pvalues
            components.append(Component(part.name, ridge, float(pvalues[0])))
            if (score := (forms[0] - spectrum.sum()) / np.linalg.norm(spectrum)) > highest + 1e-6:
                best, highest = KernelEvaluation(signal, part, rho, options), score
    if best is None:
        raise InputError(signal.emptiness)
    return Combined(float(_shares_as_large(evidence)[0]), tuple(components), best)


def _shares_as_large(values: Array) -> Array:
    """Return the share of the values that reach each one. Rounding does not break a tie."""
    below = np.searchsorted(np.sort(values), values - 1e-9 * (1 + values))
    return (len(values) - below) / len(values)
