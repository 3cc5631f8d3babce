"""Which regressors the instruments stand in for, and how well."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import Mapped, source_of
from elinfer.errors import InputError, listed
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.profile import Profile
from elinfer.inference.survey.profile import SurveyProfile, under_design
from elinfer.models.model_matrix import ModelMatrix
from elinfer.program.basis import whiten

# Staiger and Stock's rule of thumb.
_WEAK = 10
_MOST_INSTRUMENTS = 1000


class FirstStage(NamedTuple):
    endogenous: list[Any]
    excluded: list[Any]
    #: The robust F and the partial R² of each endogenous regressor, given the others.
    strengths: Array
    shares: Array

    def facts(self) -> dict[str, str]:
        facts = {
            "endogenous": _joined(self.endogenous) or "none",
            "excluded instruments": _joined(self.excluded) or "none",
        }
        if np.isfinite(self.strengths).any():
            facts["first-stage F"] = _joined([f"{each:.4g}" for each in self.strengths])
        return facts

    def notes(self) -> list[str]:
        notes = []
        if len(self.endogenous) > 1:
            notes.append(
                f"{len(self.endogenous)} regressors are instrumented: {listed(self.endogenous)}. "
                "If one is a control, list it among the instruments too."
            )
        if weak := [x for x, f in zip(self.endogenous, self.strengths, strict=True) if f < _WEAK]:
            notes.append(
                f"The instruments are weak for {listed(weak)} (F below {_WEAK}), so the standard "
                "errors may mislead."
            )
        return notes


def _joined(names: list[Any]) -> str:
    """List as many names as a line holds."""
    count = max(int(np.sum(np.cumsum([len(str(each)) + 2 for each in names]) <= 50)), 1)
    more = f" and {len(names) - count:,} more" if len(names) > count else ""
    return ", ".join(map(str, names[:count])) + more


def first_stage(matrix: ModelMatrix, profile: Profile) -> FirstStage:
    """Judge each endogenous regressor given the others, as Sanderson and Windmeijer do."""
    own, others = matrix.regressors, matrix.instruments
    both, p = slice(own.start, others.stop), own.stop - own.start
    if others.stop - others.start >= min(source_of(matrix.sample).n_rows - 1, _MOST_INSTRUMENTS):
        return _names_alone(matrix)
    # The columns of this root have the inner products of the data's.
    root = whiten(matrix.rows(both)).root
    sizes = np.linalg.norm(root, axis=0)
    root = root / (sizes := np.where(sizes > 0, sizes, 1.0))
    x, z = np.eye(len(sizes))[:, :p], np.eye(len(sizes))[:, p:]

    def fitted(columns: Array, on: Array) -> Array:
        """Regress combinations of the columns on others, and return the fit as combinations."""
        return on @ np.linalg.lstsq(root @ on, root @ columns, rcond=1e-10)[0]

    def is_outside(columns: Array, span: Array) -> Array:
        return np.linalg.norm(root @ (columns - fitted(columns, span)), axis=0) > 1e-7

    names = np.array(matrix.names[both], dtype=object)
    is_endogenous, strengths, shares = is_outside(x, z), [], []
    for j in np.flatnonzero(is_endogenous):
        rest = np.delete(x, j, axis=1)
        projected = fitted(rest, z)
        slopes = np.linalg.lstsq(root @ projected, root @ x[:, j])[0]
        left, spare = x[:, j] - rest @ slopes, z - fitted(z, projected)
        _, values, axes = np.linalg.svd(root @ spare, full_matrices=False)
        spare = spare @ axes[values > 1e-7].T / values[values > 1e-7]
        explained, residual = (root @ spare).T @ root @ left, left - fitted(left, z)
        columns = np.column_stack([residual, spare]) / sizes[:, None]
        strengths.append(_robust_f(matrix, both, columns, explained, profile))
        shares.append(explained @ explained / np.sum((root @ left) ** 2))
    excluded = names[p:][is_outside(z, x[:, ~is_endogenous])]
    return FirstStage(
        list(names[:p][is_endogenous]), list(excluded), np.array(strengths), np.array(shares)
    )


def _names_alone(matrix: ModelMatrix) -> FirstStage:
    """So many instruments may span any regressor, so only one that is among them is exogenous."""
    own, others = matrix.regressors, matrix.instruments

    def differences(block: Array, mass: Array | None) -> tuple[Array]:
        return (np.array([(x != block[:, others].T).sum(axis=1) for x in block[:, own].T]),)

    is_same = source_of(matrix.sample).fold(differences)[0] == 0
    endogenous = list(compress(matrix.names[own], ~is_same.any(axis=1)))
    excluded = list(compress(matrix.names[others], ~is_same.any(axis=0)))
    return FirstStage(endogenous, excluded, *np.full((2, len(endogenous)), np.nan))


def _robust_f(
    matrix: ModelMatrix, both: slice, columns: Array, slopes: Array, profile: Profile
) -> float:
    """Return Wald's statistic for each slope, under the fit's design. `columns` makes v and z."""

    def scores(block: Array, mass: Array | None) -> tuple[Array, Array | None]:
        values = block[:, both] @ columns
        weights = 1.0 if (own := matrix.weights_of(block)) is None else own[:, None]
        return weights * values[:, :1] * values[:, 1:], mass

    design = (profile.working if isinstance(profile, SurveyProfile) else profile).design
    source = Mapped(source_of(matrix.sample), scores, len(slopes))
    try:
        root = under_design(MeanProfile(source, profile.options, design), design).root
    except InputError:
        return np.nan
    if len(root) < len(slopes):  # There are more instruments than rows or clusters.
        return np.nan
    return float(np.sum(np.linalg.lstsq(root.T, slopes)[0] ** 2) / len(slopes))
