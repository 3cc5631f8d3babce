"""Multiple imputation: one fit from the fits to several completed data sets."""

from collections.abc import Iterable
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.display import Report
from elinfer.errors import InputError, listed
from elinfer.inference.contrasts import Linear, selector
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit
from elinfer.inference.imputed import Imputations, ImputedProfile
from elinfer.models.regression.formula_fit import FormulaFit
from elinfer.resources import require_memory


class PooledFit(Fit):
    """The `Fit` of `pool`. Its tables show each estimate's fraction of missing information.

    Examples
    --------
    See `pool`.
    """

    _fields = (*Fit._fields, "df", "missing_information")

    _profile: ImputedProfile = field(kw_only=False)

    @cached_property
    def _columns(self) -> dict[str, Array]:
        imputations, size = self._profile.imputations, self._profile.size
        df, increase = np.full((2, size), np.nan)
        for j in np.flatnonzero(self._errors > 0):
            line = ImputedProfile(imputations, Linear(selector([int(j)], size)))
            df[j], increase[j] = line.rubin_df, line.increase
        return {"df": df, "missing_information": (increase + 2 / (df + 3)) / (increase + 1)}

    @property
    def df(self) -> Any:
        """Barnard and Rubin's degrees of freedom of each parameter."""
        return self._description.labels.by_column(self._columns["df"].copy())

    @property
    def missing_information(self) -> Any:
        """The fraction of missing information of each parameter, as mice's `fmi`."""
        return self._description.labels.by_column(self._columns["missing_information"].copy())

    def _hypothesis(self, value: Any, lhs: Any) -> tuple[Array | None, Array]:
        return self._profile.imputations.fits[0]._hypothesis(value, lhs)

    def tidy(self, alpha: float = 0.05, params: Any = None) -> Any:
        """Return the table of `Fit.tidy`, with `df` and `missing_information`."""
        more = {name: each[self._chosen(params)] for name, each in self._columns.items()}
        return super().tidy(alpha, params).assign(**more)

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the table of `Fit.summary`, with the fractions of missing information."""
        report = super().summary(alpha)
        (table,), shares = report.tables, self._columns["missing_information"].round(2)
        columns = {**table.columns, "missing": shares}
        return replace(report, tables=[replace(table, columns=columns)])


def pool(fits: Iterable[Fit], *, skew: bool = True) -> PooledFit:
    """Pool the fits to multiply imputed data by Rubin's rules.

    Parameters
    ----------
    fits : list of Fit
        The same model, of any kind and design, fitted to each completed data set. The imputations
        must be random draws, with the error of the imputing model's own parameters.
    skew : bool
        Give tests and intervals the shape of the fits' own, with their allowance for few rows.
        Without it they are the symmetric ones of mice's ``pool`` and ``D1``.

    Returns
    -------
    PooledFit

    References
    ----------
    Rubin, *Multiple imputation for nonresponse in surveys*. Barnard and Rubin, *Small-sample
    degrees of freedom with multiple imputation*. Reiter, *Small-sample degrees of freedom for
    multi-component significance tests with multiple imputation for missing data*.

    Examples
    --------
    >>> import elinfer
    >>> fit = elinfer.pool(elinfer.mean([2, 3, 5, 8, 4, 6, guess]) for guess in (1, 4, 7, 9))
    >>> fit.params.round(2), fit.missing_information.round(2)
    (array([4.75]), array([0.56]))
    """
    if not isinstance(fits, Iterable | Fit):
        raise TypeError(f"pool takes a list of fits, got {type(fits).__name__}")
    each: list[Fit] = [fits] if isinstance(fits, Fit) else list(fits)
    if others := [type(fit).__name__ for fit in each if not isinstance(fit, Fit)]:
        raise TypeError(f"pool takes elinfer's fits, got {others[0]}")
    if len(each) < 2:
        raise InputError(
            f"pool needs 2 imputations or more, got {len(each)}: a single imputation cannot show "
            "how uncertain the imputed values are"
        )
    first = each[0]
    for k, fit in enumerate(each, 1):
        _check(fit, first, k)
    require_memory(len(each) * len(first.names), len(first.names), "the covariances", copies=3)
    imputations = Imputations(
        list(each), np.array([fit._profile.estimate for fit in each]),
        np.array([*map(_covariance, each)]),
        max(min(fit._profile.linearization.freedom(1)[1] for fit in each), 1.0), bool(skew),
    )  # fmt: skip
    profile = ImputedProfile(imputations, Linear(np.eye(len(first.names))))
    return PooledFit(profile, _described(each), _null=first._null)


def _check(fit: Fit, first: Fit, number: int) -> None:
    if fit.names != first.names:
        odd = [x for x in (*first.names, *fit.names) if x not in fit.names or x not in first.names]
        raise InputError(
            f"fits 1 and {number} have different parameters: "
            + (f"only one has {listed(odd)}" if odd else "their order differs")
        )
    if (title := fit._description.title) != (other := first._description.title):
        raise InputError(f"fits 1 and {number} are of different models: {other}, and {title}")
    if lost := [fit.names[j] for j in np.flatnonzero(~np.isfinite(fit._profile.estimate))]:
        raise InputError(f"fit {number} has no finite estimate of {listed(lost)} to average")


def _covariance(fit: Fit) -> Array:
    """A share without events reports no error, but its profile has one that scales its interval."""
    root = fit._profile.linearization.reported
    root = fit._profile.root if root is None or not np.isfinite(root).all() else root
    return np.nan_to_num(root.T @ root, posinf=0.0, neginf=0.0)


def _described(fits: list[Fit]) -> Description:
    """Keep what holds for all of the imputations."""
    own, *others = (fit._description for fit in fits)
    facts = {k: v for k, v in own.facts.items() if all(x.facts.get(k) == v for x in others)}
    notes = [note for note in own.notes if all(note in x.notes for x in others)]
    if not np.ptp([fit._profile.estimate for fit in fits], axis=0).any():
        notes.append(
            "All imputations give the same estimates, so the errors allow nothing for the gaps. "
            "Imputations must be random draws, each with a seed of its own."
        )
    parts = (fit._matrix.encoding.parts for fit in fits if isinstance(fit, FormulaFit))
    if len(responses := sorted({" + ".join(x[0].names) for x in parts if x})) > 1:
        notes.append(
            f"The responses differ, which suits only plausible values: {listed(responses)}."
        )
    return own._replace(
        title=f"{own.title}, pooled", nobs=float(np.mean([fit.nobs for fit in fits])),
        facts=facts | {"imputations": len(fits)}, notes=tuple(notes),
        regression=fits[0] if isinstance(fits[0], FormulaFit) else own.regression,
    )  # fmt: skip
