"""Comparing the means of several samples, whose sizes and covariances may differ."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.data.columns import as_column, check_aligned
from elinfer.data.sample import Labels, Sample, as_groups, as_matrix, missing_message
from elinfer.data.sources import InMemory
from elinfer.errors import InputError
from elinfer.inference.contrasts import Linear, selector
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.equations.ratios import Ratios
from elinfer.inference.fit import Fit
from elinfer.inference.multiple import Comparisons
from elinfer.inference.results import Test
from elinfer.models.calls import Call, Keywords
from elinfer.models.fitting import fit_equations
from elinfer.program.basis import whiten
from elinfer.program.rows import Rows

_MOST_GROUPS = 200


def fit_groups(
    title: str,
    sample: Sample,
    groups: Array,
    labels: list[str],
    combine: Array,
    call: Call,
    names: Any,
) -> Fit:
    """Fit the groups' means. Those of interest are ``combine`` times them, for each column."""
    x, count = to_dense(sample.matrix), len(labels)
    members = [
        Rows.of(x[groups == k], None if sample.mass is None else sample.mass[groups == k])
        for k in range(count)
    ]
    # Among several groups, one without spread loses only its own interval.
    varied = sum(rows.total > 1 and np.ptp(rows.whole().dense) > 0 for rows in members)
    for rows, label in zip(members, labels, strict=True):
        if len(combine) == 1 or x.shape[1] > 1 or not varied or not rows.total:
            _check_group(rows, label, sample.labels)
    means = np.array([rows.mean() for rows in members])
    basis, root = whiten(Rows.of(x - means[groups], sample.mass))
    table = np.column_stack([groups, (x - means[groups]) @ basis])
    equations = Equations(
        InMemory(table, sample.mass),
        lambda block: Ratios.of_groups(
            np.ascontiguousarray(block[:, 1:].T), block[:, 0].astype(int), count
        ),
        np.zeros((1, means.size)),
        Linear(np.kron(combine, root.T), (combine @ means).ravel()),
        condition_basis=np.kron(np.eye(count), basis),
        is_rowwise=False,
        strata=_strata(groups, sample),
    )
    return fit_equations(title, equations, sample, call, names)


def _check_group(rows: Rows, label: str, labels: Labels) -> None:
    if rows.total < 2:
        raise InputError(f"{label} has fewer than 2 rows")
    if whiten(rows.centred()).rank == rows.n_columns:
        return
    is_flat = np.ptp(rows.whole().dense, axis=0) == 0
    if not is_flat.any():
        raise InputError(f"{label} has collinear columns; leave one out")
    raise InputError(
        f"{label} has no spread in {labels.column(int(is_flat.argmax()))}, so the error of its "
        "mean cannot be measured. Leave that column out or, for a count of events, use an exact "
        "test such as Fisher's"
    )


def _strata(groups: Array, sample: Sample) -> Array | None:
    """Return each unit's group, unless a cluster spans groups."""
    if sample.clusters is None:
        return groups
    has_mass = np.ones(len(groups), dtype=bool) if sample.mass is None else sample.mass > 0
    pairs = np.unique(np.column_stack([sample.clusters, groups])[has_mass], axis=0)
    return pairs[:, 1] if len(np.unique(pairs[:, 0])) == len(pairs) else None


class Anova(Test):
    """The test that all groups have one mean.

    Attributes
    ----------
    fit : Fit
        The groups' means, for intervals and further hypotheses.

    Examples
    --------
    See `anova`.
    """

    fit: Fit

    def pairwise(self, alpha: float = 0.05) -> Comparisons:
        """Compare all pairs of groups, with the family-wise error held at alpha."""
        return self.fit.pairwise(alpha)


def anova(y: Any, groups: Any, **options: Unpack[Keywords]) -> Anova:
    """Test that all groups have the same mean, without assuming equal variances.

    Parameters
    ----------
    y : array_like
        One column.
    groups : array_like
        Each row's group, of at most 200.
    **options
        Those of `mean`.

    Returns
    -------
    Anova
        A test, with the groups' `fit` and their `pairwise` comparisons.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> y = np.random.default_rng(0).normal(np.repeat([0, 0, 2], 30))
    >>> test = elinfer.anova(y, np.repeat(["a", "b", "c"], 30))
    >>> test.df, test.pvalue < 0.01, test.pairwise().names
    (2, True, ['b - a', 'c - a', 'c - b'])
    """
    import pandas as pd

    call = Call.of(options)
    call.refuse("anova", "it compares separate groups", "blocks", "penalty", "margins", "subsample")
    values, labels = as_matrix(y, "y")
    if values.shape[1] != 1:
        raise InputError(f"anova takes one column, and y has {values.shape[1]}")
    check_aligned(groups, "groups", len(values), labels.index)
    is_absent = as_groups(groups, "groups")[1]
    if call.design is not None:
        is_absent &= np.asarray(call.survey.weights) > 0
    if is_absent.any() and call.missing == "raise":
        raise InputError(missing_message("groups", labels.row(int(is_absent.argmax()))))
    sample = call.sample(
        pd.Series(np.where(is_absent, np.nan, values[:, 0]), labels.index, name="y"), "y"
    )
    sample.labels = Labels(index=None if labels.index is None else sample.labels.index)
    column = as_column(groups)
    column = column if getattr(column.dtype, "ordered", False) else column.astype(object)
    codes, levels = column[slice(None) if sample.kept is None else sample.kept].factorize(sort=True)
    if not 2 <= (count := len(levels)) <= _MOST_GROUPS:
        raise InputError(f"groups must have 2 to {_MOST_GROUPS} different values, got {count}")
    names = levels.tolist()
    fit = fit_groups(
        "Group means",
        sample,
        codes,
        [f"group {name!r}" for name in names],
        np.eye(count),
        call,
        names,
    )
    test = fit.test(lhs=selector(range(1, count), count) - selector([0], count))
    return Anova(**vars(replace(test, title="Test of equal means")), fit=fit)
