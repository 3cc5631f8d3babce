"""A checked panel, and the mean gap between outcomes and their imputations in groups of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.contrasts import Linear
from elinfer.inference.description import describe
from elinfer.inference.partialled import PartialledProfile
from elinfer.models.model_matrix import RESPONSE, ModelMatrix
from elinfer.models.panel.effects import checked_block, effect_facts, length
from elinfer.models.panel.partialling import row_weights
from elinfer.models.staggered.adoption import Adoption
from elinfer.models.staggered.terms import ImputedRegression
from elinfer.resources import require_memory
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.design import design_of
from elinfer.sampling.leverage import orthonormal

#: What is left of a column, as a share of its length, if it is only rounding.
_ROUNDING = 1e-7


class Panel:
    """The matrix's first regressor is the treatment, and the others are covariates."""

    def __init__(self, matrix: ModelMatrix, adoption: Adoption) -> None:
        if (kept := matrix.sample.kept) is not None:
            adoption = adoption._replace(unit=adoption.unit[kept], period=adoption.period[kept])
        self.matrix, self.adoption, sample = matrix, adoption, matrix.sample
        self.weights = row_weights(matrix, checked_block(matrix, "did"))
        self.is_treated = (adoption.since >= 0) & (self.weights > 0)
        self.is_before = (adoption.since < 0) & (self.weights > 0) & adoption.is_adopter
        if not self.is_treated.any():
            raise InputError(f"no row is treated: {matrix.encoding.names[0]!r} is 0 in all in use")
        codes = [each.codes for each in matrix.effects]
        self.untreated = Absorbed(codes, self.weights * ~self.is_treated)
        adoption.check_imputable(self.untreated, self.is_treated)
        assert sample.clusters is not None
        adoption.check_nested(sample.clusters)
        self.design = design_of(sample)
        starts = adoption.starts[np.flatnonzero(np.bincount(adoption.unit[self.is_treated]))]
        facts = {"adopters": f"{len(starts):,}", "cohorts": f"{len(np.unique(starts)):,}"}
        described = describe("", sample, int(np.count_nonzero(self.weights)), self.design)
        self.description = described.plus(facts | effect_facts(matrix))

    def profile(self, groups: Array, leads: Sequence[int] = ()) -> PartialledProfile:
        """Estimate the gap at some periods before adoption, and then in each group of rows.

        `groups` has a row of booleans for each. Treated rows that are in none count nowhere.
        """
        block, roots = self.matrix.sample.matrix, np.sqrt(self.weights)
        covariates = block[:, self.matrix.regressors].T[1:]
        members = np.vstack([*(self.is_before & (self.adoption.since == k) for k in leads), groups])
        columns = [block[:, RESPONSE], *covariates, *self._centred(members[: len(leads)])]
        left = np.array([self.untreated.residuals(each) * roots for each in columns])
        fitted, triangle = np.linalg.qr((left[1:] * ~self.is_treated).T)
        self._check_varies(columns[1:], triangle.diagonal(), leads)
        # The leads take only what the covariates leave, so that they move no imputation.
        count = len(covariates)
        own = (fitted[:, count:] @ triangle[count:, count:]).T
        regressors = np.vstack([left[1 : 1 + count], own, groups * roots])
        # The estimate is instrumental: the comparisons stand for the groups' dummies.
        axes = orthonormal(np.vstack([fitted.T, *map(self._comparison, groups)]))[0]
        estimate = np.linalg.solve(axes @ regressors.T, axes @ left[0])
        residuals = (left[0] - estimate @ regressors) * (groups.any(axis=0) | ~self.is_treated)
        if np.linalg.norm(residuals) <= 1e-11 * length(columns[0], self.weights):
            raise InputError("the model fits the response exactly, so there is no error to measure")
        regression = ImputedRegression(
            estimate=estimate, residuals=residuals, regressors=regressors, axes=axes,
            mass=self.matrix.sample.mass, design=self.design, options=self.matrix.call.options,
            untreated=self.untreated, weights=self.weights, is_adopter=self.adoption.is_adopter,
            members=members,
        )  # fmt: skip
        shown = np.eye(len(estimate))[count:]
        return PartialledProfile(regression).restrict(Linear(shown))

    def groups(self, values: Array, rows: Array) -> tuple[Any, Array]:
        """Return the values that some rows have, and which of those rows have each."""
        levels = np.unique(values[rows])
        width = len(levels) + len(self.matrix.encoding.names)
        require_memory(len(rows), width, "so many effects", copies=10)
        return levels.tolist(), rows & (values == levels[:, None])

    def _centred(self, leads: Array) -> Array:
        """Code the leads so that they average zero with the earlier rows, as imputation assumes."""
        is_earlier = self.is_before & ~leads.any(axis=0)
        return leads - np.outer(leads @ self.weights / (is_earlier @ self.weights), is_earlier)

    def _comparison(self, group: Array) -> Array:
        """Return unit loadings for a group's sum, less that of the effects' predictions for it."""
        shares = self.untreated.effects_by_row(1.0 * group, self.weights)
        loadings = np.where(self.is_treated, group, -shares) * np.sqrt(self.weights)
        return loadings / np.linalg.norm(loadings)

    def _check_varies(self, columns: list[Array], left: Array, leads: Sequence[int]) -> None:
        """`left` holds the columns' lengths, beyond the effects and the columns before them."""
        names = [*self.matrix.encoding.names[1:], *(f"since[{each}]" for each in leads)]
        sizes = np.array([length(each, self.untreated.weights) for each in columns[: len(left)]])
        if (gone := np.flatnonzero(np.abs(left) <= _ROUNDING * sizes)).size:
            raise InputError(
                f"in the untreated rows, the effects and the other terms absorb {names[gone[0]]!r}"
                ": no variation is left to estimate its coefficient from. Leave it out"
            )
