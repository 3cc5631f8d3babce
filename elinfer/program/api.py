"""The public calls on a matrix: `solve` and `certify`."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from elinfer.data.reading import read_sample
from elinfer.data.sample import DROP_HINT, Labels, as_vector
from elinfer.data.sources import source_of
from elinfer.display import Report, Reported, Table
from elinfer.errors import InputError
from elinfer.program.dispatch import check_solver, solve_program
from elinfer.program.divergences import DivergenceLike, as_divergence
from elinfer.program.penalties import Penalty, as_penalty
from elinfer.program.problem import Program, pose
from elinfer.program.rows import Rows
from elinfer.program.solution import Solution


def solve(
    G: Any,
    divergence: DivergenceLike = "el",
    penalty: Penalty | None = None,
    probability: bool = False,
    freq_weights: Any = None,
    base_weights: Any = None,
    start: Any = None,
    solver: str = "auto",
) -> Solution:
    """Find the weights nearest to uniform under which the rows of G have mean zero.

    Parameters
    ----------
    G : array_like, data frame, sparse matrix or Dask collection
        One row for each observation, one column for each moment condition.
    divergence : str, float or Divergence
        ``"el"``, ``"et"``, ``"hellinger"``, ``"chi2"``, a Cressie–Read α, or an object.
    penalty : Penalty, optional
        Relaxes the conditions, as `Ridge` does.
    probability : bool
        Make the weights sum to one. Without a penalty, EL's do anyway.
    freq_weights : array_like, optional
        How many times each row was seen.
    base_weights : array_like, optional
        The measure to stay near, in place of 1/n. Only their proportions matter.
    start : array_like, optional
        A guess at the multiplier. It changes the time, not the answer.
    solver : {"auto", "newton", "cvxpy-dual", "cvxpy-primal"}
        ``"auto"`` is Newton's method, with cvxpy where that does not apply or cannot certify.

    Returns
    -------
    Solution

    References
    ----------
    Issouani, Bertail, Dumont and Zetlaoui, *Penalized generalized empirical likelihood in high
    dimension: application to POS-tagging*.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> x = np.arange(1, 11)
    >>> round(elinfer.solve(x - 5).statistic, 3)
    0.304
    >>> outside = elinfer.solve(x - 11)
    >>> outside.statistic, outside.status, outside.direction
    (inf, Status.OUTSIDE_HULL, array([1.]))
    """
    check_solver(solver)
    program, labels = posed(G, divergence, penalty, probability, freq_weights, base_weights)
    if start is not None:
        start = np.pad(as_vector(start, "start", program.rows.n_columns), (0, program.probability))
    solution = solve_program(program, solver, start)
    return solution if labels.is_empty else replace(solution, labels=labels)


def posed(
    G: Any,
    divergence: DivergenceLike,
    penalty: Penalty | None,
    probability: bool,
    freq_weights: Any,
    base_weights: Any,
) -> tuple[Program, Labels]:
    """Check a caller's matrix, and state its program."""
    try:
        sample = read_sample(G, "G", freq_weights=freq_weights, base_weights=base_weights)
    except InputError as error:  # A program has no option `missing`.
        error.args = (str(error).replace(DROP_HINT, "leave such rows out"),)
        raise
    rows = Rows(source_of(sample))
    program = pose(rows, as_divergence(divergence), as_penalty(penalty), bool(probability))
    return program, sample.labels


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Reported):
    """The primal and the dual, solved apart by cvxpy, beside Newton's answer.

    Attributes
    ----------
    primal, dual : Solution
        cvxpy's solutions.
    newton : Solution or None
        None for `Margin`, `LInf` and a penalty of your own.

    Examples
    --------
    >>> import elinfer
    >>> certificate = elinfer.certify([-2.0, -1.0, 1.0, 3.0])
    >>> certificate.is_certified, abs(certificate.gap) < 1e-7, certificate.residual < 1e-7
    (True, True, True)
    """

    primal: Solution
    dual: Solution
    newton: Solution | None

    _fields = ("is_certified", "gap", "residual", "primal", "dual", "newton")

    @property
    def _solutions(self) -> list[Solution]:
        return [each for each in (self.primal, self.dual, self.newton) if each is not None]

    @property
    def gap(self) -> float:
        """The primal optimum minus the dual optimum, on the statistic's scale."""
        primal, dual = self.primal.statistic, self.dual.statistic
        return 0.0 if primal == dual else primal - dual

    @property
    def residual(self) -> float:
        """How far the primal's weights are from meeting the constraints."""
        return self.primal.residual

    @property
    def is_certified(self) -> bool:
        """Whether all solvers found the same optimum, to six digits."""
        return all(
            math.isclose(each.statistic, self.dual.statistic, rel_tol=1e-6, abs_tol=1e-6)
            for each in self._solutions
        )

    def report(self) -> Report:
        solutions = self._solutions
        columns: dict[str, Any] = {
            "optimum": [f"{each.statistic:.10g}" for each in solutions],
            "residual": [f"{each.residual:.1e}" for each in solutions],
            "status": [each.status.name for each in solutions],
        }
        facts = {"solvers agree": self.is_certified, "gap (primal − dual)": f"{self.gap:.1e}"}
        return Report("Certificate", facts, [Table([each.solver for each in solutions], columns)])


def certify(G: Any, *args: Any, **options: Any) -> Certificate:
    """Solve the primal and the dual with cvxpy, and compare them with Newton's method.

    Parameters
    ----------
    G : array_like, data frame or sparse matrix
        The moment conditions.
    *args, **options
        Those of `solve`, except `solver`.

    Returns
    -------
    Certificate

    References
    ----------
    Issouani, Bertail, Dumont and Zetlaoui, *Penalized generalized empirical likelihood in high
    dimension: application to POS-tagging*.

    Examples
    --------
    >>> import elinfer
    >>> certificate = elinfer.certify([-2.0, -1.0, 1.0, 3.0], divergence="hellinger")
    >>> round(certificate.primal.statistic, 5), round(certificate.newton.statistic, 5)
    (0.0692, 0.0692)
    """
    if "solver" in options:
        raise InputError("certify runs every solver, so it takes no solver argument")
    run: Any = partial(solve, G, *args, **options)
    primal = run(solver="cvxpy-primal")
    newton = run(solver="newton") if primal.program.suits_newton else None
    return Certificate(primal, run(solver="cvxpy-dual"), newton)
