"""Repeated measures with missed visits: the mixed model (MMRM), with subjects as the units."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from elinfer.arrays import Array, is_chunked
from elinfer.data.columns import as_frame, column_of
from elinfer.data.formulas import columns_of, parse_model, split_effects
from elinfer.data.sources import source_of
from elinfer.errors import InputError, TooLargeError, listed
from elinfer.inference.contrasts import Linear
from elinfer.inference.derived.combinations import Combinations, combined
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.equations.linearization import given
from elinfer.inference.equations.model import Model, Optimum, PooledAffine
from elinfer.inference.fit import Fit
from elinfer.inference.links import IDENTITY
from elinfer.models.after_fit.predictions import Predictions, predict
from elinfer.models.calls import Call, Keywords, complete_rows
from elinfer.models.fitting import fit_equations
from elinfer.models.missing.covariance import Gls
from elinfer.models.model_matrix import RESPONSE, ModelMatrix, model_matrix
from elinfer.models.regression.index_fit import IndexFit
from elinfer.resources import require_memory
from elinfer.sampling.design import Pooling
from elinfer.sampling.leverage import lone_directions
from elinfer.sampling.terms import Form, RegressionTerms, Terms

MOST_VISITS = 40


class Scores(Model):
    """The coefficients' scores, freed of those of Σ and linear about the estimate, which is 0.

    A row is a visit given the subject's earlier ones. Only a subject's sum is a condition.
    """

    def __init__(self, gls: Gls, places: tuple[Array, Array]) -> None:
        w, shifts, turns = gls.whitening, [], []
        for tilt in gls.tilts():
            own = w @ tilt @ w.mT
            shifts.append(np.sum(own * gls.excess, axis=2)[places] / 2)
            turns.append(np.sum(own * gls.residuals[:, None], axis=2)[places])
        self.x, self.residuals = gls.x[places].T, gls.residuals[places]
        self.levels, self.z = self.x * self.residuals - shifts, self.x - turns

    def moments(self, thetas: Array) -> Array:
        return self.levels - (thetas @ self.x)[:, None] * self.z

    def pooled(self, pooling: Pooling) -> Model:
        slopes = np.array([pooling.pool(self.z * x) for x in self.x])
        return PooledAffine(self, pooling.pool(self.levels), -slopes)

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        form = Form(np.linalg.solve(self.x @ self.x.T, self.x), self.residuals[None])
        terms = RegressionTerms(self.x, form, mass, optimum.n)
        terms.unfitted = optimum.inverse.T @ self.levels - terms.influence  # Σ's part.
        return terms


class RepeatedFit(IndexFit):
    """The `Fit` of `repeated_measures`. It gives adjusted means and contrasts at each visit.

    Attributes
    ----------
    covariance : data frame
        That of the residuals between visits; NaN for two visits that no subject has both of.

    Examples
    --------
    See `repeated_measures`.
    """

    covariance: Any
    #: Each row's subject and visit, numbered from 0.
    _places: tuple[Array, Array]
    #: Rows along which the coefficients rest on one subject or cluster.
    _lone: Array

    def _lacks_error(self, rows: Array | None = None) -> Array:
        rows = np.eye(len(self.names)) if rows is None else rows
        errors = np.linalg.norm(rows @ self._profile.root.T, axis=1, keepdims=True)
        is_lone = np.abs(rows @ self._lone.T) > 1e-7 * errors
        return is_lone.any(axis=1) | super()._lacks_error(rows)

    def predict(self, new_rows: Any = None) -> Predictions:
        """Return the fit of the mean at each of some rows, by default the fit's own."""
        return predict(self, new_rows, None, "response")

    def adjusted_means(self, column: Any, values: Any = None, *, at: Any = None) -> Fit:
        """Return the fit of the mean at each visit, had all subjects one value of a column.

        These are least-squares means. Every subject counts once, dropouts too, with the covariates
        of their first visit. The covariates are taken as fixed.

        Parameters
        ----------
        column : str
            A column of the table that the regressors use, such as the arm. The time gives the
            means by visit alone.
        values : list, optional
            The values to set it to; by default its levels.
        at : mapping, optional
            One visit, or values of other columns for all subjects, as in ``{"month": 6}``.

        Returns
        -------
        Fit
        """
        if column == self.covariance.index.name and values is None:
            return self._by_visit("Adjusted means", {"mean": {}}, at)
        settings = {f"{column}[{x}]": {column: x} for x in self._values(column, values)}
        return self._by_visit(f"Adjusted means by {column}", settings, at)

    def contrast(
        self, column: Any, values: Any = None, *, control: Any = None, at: Any = None
    ) -> Fit:
        """Return the fit of each level's adjusted mean less that of a control, at each visit.

        Parameters
        ----------
        column, values, at
            As for `adjusted_means`.
        control : optional
            The value to compare with; by default the base level, or the first of `values`.

        Returns
        -------
        Fit
        """
        values = self._values(column, values)
        control = values[0] if control is None else control
        if not (settings := {f"{x} - {control}": {column: x} for x in values if x != control}):
            raise InputError(f"a contrast needs a value of {column!r} beside {control!r}")
        return self._by_visit(f"Adjusted differences by {column}", settings, at, {column: control})

    def _values(self, column: Any, values: Any) -> list[Any]:
        encoder, table = self._matrix.encoding.regressors, self._matrix.encoding.table
        assert encoder is not None
        if column not in (others := [x for x in table if x not in self._schedule]):
            raise InputError(
                f"{column!r} is no column that the regressors use and that differs between "
                f"subjects; those are {listed(others)}"
            )
        if values is not None:
            return np.ravel(np.asarray(values, dtype=object)).tolist()
        if found := encoder.category(column):
            return sorted(found[1], key=lambda level: level != found[2])
        if table[column].nunique() > 2:
            raise InputError(f"{column!r} has no levels; give the values to set it to")
        return sorted(table[column].unique().tolist())

    @property
    def _schedule(self) -> Any:
        """For each visit, the columns that it alone decides, such as the months since baseline."""
        by_visit = self._matrix.encoding.table.groupby(self._places[1])
        return by_visit.first().loc[:, by_visit.nunique().max() == 1]

    def _means(self, setting: dict[Any, Any]) -> Array:
        """Return the subjects' average regressors, as a row for each visit."""
        encoding, (subjects, visits) = self._matrix.encoding, self._places
        order = np.lexsort((visits, subjects))
        first = encoding.table.iloc[order[np.unique(subjects[order], return_index=True)[1]]]
        settings = (each | setting for each in self._schedule.to_dict("index").values())
        return np.array([encoding.regressors_of(first.assign(**x)).mean() for x in settings])

    def _by_visit(self, title: str, settings: dict[str, Any], at: Any, base: Any = None) -> Fit:
        """Return the fit of the means under each setting, less those under any `base`."""
        visits, at = self.covariance.index, {} if at is None else at
        if not isinstance(at, Mapping) or any(map(np.ndim, at.values())):
            raise TypeError("at must map each column to one value, as in at={'age': 40}")
        is_kept = visits.isin([at[visits.name]] if visits.name in at else visits)
        if not is_kept.any():
            raise InputError(f"at: the visits are {listed(visits)}, not {at[visits.name]!r}")
        title += "".join(f", at {x} = {value}" for x, value in at.items())
        fixed = {x: self._values(x, [value])[0] for x, value in at.items() if x != visits.name}
        less = self._means(fixed | base) if base else 0.0
        rows = np.vstack([(self._means(fixed | x) - less)[is_kept] for x in settings.values()])
        names = [f"{name}, {visits.name} {visit}" for name in settings for visit in visits[is_kept]]
        combinations = Combinations(rows, np.zeros(len(names)), IDENTITY)
        return combined(self, combinations, description=self._description.about(title, names))


def repeated_measures(
    formula: str,
    data: Any,
    *,
    subject: Any,
    time: Any,
    reml: bool = True,
    **options: Unpack[Keywords],
) -> RepeatedFit:
    """Fit a linear model to repeated measures, some of which are missing (MMRM).

    The estimate is that of the normal model with a free (unstructured) covariance between visits.
    It holds if dropout depends on the covariates and on earlier visits, and later visits are
    linear in earlier ones. Subjects are the units, and the intervals assume no distribution.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ C(visit) * arm + baseline"``.
    data : data frame
        One row for each subject and visit. A missed visit has no row, or a missing response.
    subject, time : str
        The columns that name each row's subject and its scheduled visit.
    reml : bool
        Estimate the covariance by restricted maximum likelihood, or else by the plain one.
    **options
        Those of `mean`. `missing` is for gaps in other columns than the response, and `clusters`
        for groups of subjects, such as households.

    Returns
    -------
    RepeatedFit

    References
    ----------
    Jennrich and Schluchter, *Unbalanced repeated-measures models with structured covariance
    matrices*. Kenward and Molenberghs, *Likelihood based frequentist inference when data are
    missing at random*.

    Examples
    --------
    >>> import numpy as np, pandas as pd, elinfer
    >>> y = np.random.default_rng(0).normal(size=(200, 2)).cumsum(axis=1)
    >>> y[y[:, 0] > 0.5, 1] = np.nan  # High scorers miss the second visit.
    >>> data = pd.DataFrame({"y": y.ravel(), "id": np.arange(400) // 2, "visit": [1, 2] * 200})
    >>> fit = elinfer.repeated_measures("y ~ 0 + C(visit)", data, subject="id", time="visit")
    >>> round(fit.params["C(visit)[2]"].item(), 1), round(np.nanmean(y[:, 1]).item(), 1)
    (-0.1, -0.6)
    """
    import pandas as pd

    call, refused = Call.of(options), ("freq_weights", "blocks", "margins", "subsample", "design")
    call.refuse("repeated_measures", "its units are subjects of equal weight", *refused)
    if not isinstance(formula, str) or split_effects(formula)[1] or is_chunked(data):
        raise InputError("repeated_measures needs a formula without a bar, and a table in memory")
    frame = as_frame(data, "data")
    matrix, places, labels = _read(formula, frame, subject, time, call)
    sample = matrix.sample
    basis = matrix.whitening(matrix.regressors, "regressors").basis
    x, y = sample.matrix[:, matrix.regressors] @ basis, sample.matrix[:, RESPONSE]
    # Least-squares residuals of unit size keep a large mean from costing digits.
    anchor = y @ x / len(y)
    if (scale := np.std(residuals := y - x @ anchor)) <= 1e-13 * np.abs(y).max():
        raise InputError("the regressors fit the response exactly, so there is no error to measure")
    gls = _fitted(x, residuals / scale, places, labels, bool(reml))
    names = matrix.encoding.names
    contrast = Linear(scale * basis, basis @ (anchor + scale * gls.coefficients))
    equations = Equations(
        source_of(sample), partial(given, Scores(gls, places)), np.zeros((1, len(names))), contrast,
        names=names, condition_basis=basis, is_rowwise=False,
    )  # fmt: skip
    fit = fit_equations("Repeated measures", equations, sample, matrix.call, names)
    n, scheduled = len(gls.x), gls.residuals.size
    facts = {"units": f"{n:,} subjects"} if call.clusters is None else {"subjects": f"{n:,}"}
    facts["visits"] = f"{len(labels)}, with {scheduled - len(y):,} of {scheduled:,} missed"
    facts["covariance"] = f"unstructured, by {'RE' * bool(reml)}ML"
    unseen = frame[subject].nunique() - n
    notes = [f"Subjects without a complete visit, who are left out: {unseen:,}."] * bool(unseen)
    covariance = pd.DataFrame(np.where(gls.is_shown, scale**2 * gls.sigma, np.nan), labels, labels)
    assert sample.clusters is not None
    lone = lone_directions(x.T / np.sqrt(len(y)), sample.clusters, None) @ contrast.matrix.T
    return RepeatedFit(
        fit._profile, fit._description.plus(facts, notes), _matrix=matrix, covariance=covariance,
        _places=places, _lone=lone,
    )  # fmt: skip


def _read(
    formula: str, frame: Any, subject: Any, time: Any, call: Call
) -> tuple[ModelMatrix, tuple[Array, Array], Any]:
    """Return the visits that took place, with each one's subject and visit, and their labels."""
    if np.ndim(subject) or np.ndim(time) or np.ndim(call.clusters) or subject == time:
        raise InputError("subject, time and any clusters must each name a column of its own")
    for column, role in ((subject, "subject"), (time, "time")):
        column_of(frame, column, role)
    keys = frame[[subject, time]].dropna()
    if (is_repeated := keys.duplicated()).any():
        who, when = (listed([each]) for each in keys[is_repeated].astype(object).iloc[0])
        raise InputError(
            f"a visit is repeated within a subject: {subject} {who} has several rows for {time} "
            f"{when}; keep one, or average them"
        )
    for response in columns_of(parse_model(formula, list(frame.columns))[0]):
        frame = frame[column_of(frame, response, "data").notna().to_numpy()]
    frame, keyed = complete_rows(frame, [subject, time], Call(call.options, missing=call.missing))
    matrix = model_matrix(formula, frame, call._replace(clusters=call.clusters or frame[subject]))
    sample = replace(matrix.sample, n_dropped=matrix.sample.n_dropped + keyed.n_dropped, notes=())
    frame = frame if sample.kept is None else frame[sample.kept]
    (subjects, _), (visits, labels) = (frame[x].factorize(sort=True) for x in (subject, time))
    if len(labels) > MOST_VISITS:
        raise TooLargeError(
            f"time has {len(labels):,} different values, and a free covariance takes at most "
            f"{MOST_VISITS}; name the scheduled visit, and keep exact times in the formula"
        )
    y = sample.matrix[:, RESPONSE]
    if flat := [label for k, label in enumerate(labels) if not np.ptp(y[visits == k])]:
        raise InputError(f"the response does not vary at {time} {listed(flat)}; leave that out")
    if call.clusters and frame.groupby(subjects)[call.clusters].nunique().max() > 1:
        raise InputError(f"clusters must hold whole subjects, but {call.clusters!r} varies in one")
    return matrix._replace(sample=sample), (subjects, visits), labels.rename(time)


def _fitted(x: Array, y: Array, places: tuple[Array, Array], labels: Any, is_reml: bool) -> Gls:
    """Lay the rows out by subject and visit, and estimate the covariance."""
    (n, size), p = (places[0].max() + 1, len(labels)), x.shape[1]
    require_memory(n + size**2, max(size, p) ** 2, "the subjects' scores", copies=8)
    wide = np.zeros((n, size, p + 2))
    wide[places] = np.column_stack([x, y, np.ones(len(y))])
    is_seen = wide[..., -1] > 0
    counts = is_seen.sum(axis=0)
    with suppress(np.linalg.LinAlgError):
        start = np.diag(np.bincount(places[1], y**2) / counts)
        if gls := Gls(wide[..., :p], wide[..., p], is_seen, start, is_reml).maximized():
            return gls
    raise InputError(
        "the covariance between visits cannot be estimated. If a regressor is the baseline, leave "
        "out that visit's rows. Otherwise some visits determine another, or too few subjects have "
        f"them together: the fewest, {counts.min():,}, have {labels.name} "
        f"{listed([labels[counts.argmin()]])}; leave it out, or merge visits"
    )
