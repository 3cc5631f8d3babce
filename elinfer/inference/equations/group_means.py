"""The means of several samples, as estimating equations."""

from collections.abc import Callable
from functools import partial

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.data.sources import Source
from elinfer.errors import InputError
from elinfer.inference.contrasts import Linear
from elinfer.inference.equations.assembly import Equations, objective_of, profile_of
from elinfer.inference.equations.model import Derivatives, Model, Stencil
from elinfer.inference.options import Options
from elinfer.inference.profile import Profile
from elinfer.program.basis import whiten
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import EL
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.status import Status
from elinfer.sampling.design import Design, Pooling


class GroupMeans(Model):
    """K blocks of conditions x − μ_k, each zero outside its group.

    The program then splits into one for each group, so the statistic is the sum of their own.
    """

    def __init__(self, columns: Array, groups: Array, count: int) -> None:
        self.columns, self.groups = columns, groups
        self.members = (groups == np.arange(count)[:, None]).astype(float)

    def moments(self, thetas: Array) -> Array:
        means = thetas.reshape(len(thetas), len(self.members), -1, 1)
        conditions = (self.columns - means) * self.members[:, None]
        return conditions.reshape(len(thetas), thetas.shape[1], -1)

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        members = np.repeat(self.members, len(self.columns), axis=0)
        jacobian = -(weights @ members.T)[..., None] * np.eye(len(members))
        return Derivatives(-multipliers[..., None] * members, jacobian, 0 * jacobian)

    def feasible_starts(self, anchor: Array, basis: Array) -> Array | None:
        """With equal weight on every group, a linear hypothesis is one more convex program."""
        count = len(self.members)
        normals = np.linalg.svd(basis)[0][:, basis.shape[1] :]
        own = normals.reshape(count, len(self.columns), -1)[self.groups]
        misses = np.einsum("jn,njr->nr", self.columns, own) - anchor @ normals / count
        rows = np.column_stack([misses, (self.members[1:] - 1 / count).T])
        solution = solve_program(Program(Rows.of(rows), EL))
        if solution.status is Status.OUTSIDE_HULL:
            return np.empty((0, len(anchor)))
        if solution.weights is None:
            return None
        return (count * (self.members * solution.weights) @ self.columns.T).reshape(1, -1)


def _one_group(block: Array, centre: Array, basis: Array) -> Model:
    return GroupMeans(
        ((to_dense(block) - centre) @ basis).T, np.zeros(block.shape[0], dtype=int), 1
    )


def mean_equations(source: Source) -> Equations:
    """Return the equations of one sample's mean, in whitened coordinates."""
    centre = Rows(source).mean()
    basis, root = whiten(Rows(source, centre))
    if len(root) == 0:
        raise InputError("x is constant, so there is no error to measure")
    build: Callable[[Array], Model] = partial(_one_group, centre=centre, basis=basis)
    start = np.zeros((1, len(root)))
    return Equations(source, build, start, Linear(root.T, centre), condition_basis=basis)


def profile_of_mean(source: Source, design: Design, options: Options) -> Profile:
    equations = mean_equations(source)
    objective = objective_of(equations, options, isinstance(design, Pooling)).under(design)
    return profile_of(equations, objective, equations.starts, design)
