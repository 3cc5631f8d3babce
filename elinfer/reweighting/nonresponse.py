"""Weights for nonresponse that may depend on the answer itself."""

from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.columns import as_frame, check_aligned, column_of
from elinfer.data.encoding import Encoder, first_missing
from elinfer.data.formulas import columns_of, parse_side
from elinfer.errors import InputError, listed
from elinfer.inference.fit import Fit
from elinfer.inference.laws import chi2_pvalue
from elinfer.models.estimating_equations import moments
from elinfer.models.margins import known_conditions
from elinfer.models.survey.design import SurveyDesign, survey_design
from elinfer.reweighting.response import Columns, ResponseSurvey
from elinfer.sampling.replicates import Replicates
from elinfer.sampling.survey import Estimator, Survey
from elinfer.sampling.variance import ErrorSource, Replication

_WEAK_F, _REJECTED = 10, 1e-3
_INEXACT = "No logit balances the instruments exactly, so the weights come from the nearest one."


class Nonresponse(SurveyDesign):
    """The result of `nonresponse`: a survey design that weights the respondents.

    Examples
    --------
    See `nonresponse`.
    """

    _survey: ResponseSurvey
    _base: SurveyDesign
    #: The respondents' terms, and their names.
    _terms: Array
    _names: list[str]

    @property
    def nobs(self) -> int:
        """The number of respondents."""
        return len(self._terms)

    def response_model(self) -> Fit:
        """Return the fit of the log odds of responding, which has an `overid_test`."""
        if _INEXACT in self._survey.notes:
            raise InputError(f"the response model has no fit. {_INEXACT}")
        (seen, _, known, targets, _), k = self._survey.columns, len(self._names)
        rows = np.zeros((len(targets), k + known.shape[1]))
        rows[seen] = np.hstack([self._terms, known])
        odds = self._survey.fitted.odds
        start = np.linalg.lstsq(self._terms, -np.log(np.maximum(odds, 1e-8)))[0]
        base = self._survey.base
        design = SurveyDesign(
            _survey=_Unending(base.stages, base.size, base.counted, base.replicates)
        )
        return moments(
            _conditions, np.hstack([rows, targets]), start, names=self._names, design=design
        )

    def _knows_size(self) -> bool:
        return self._base._knows_size()

    @property
    def _replicates(self) -> Replicates:
        """Written out, each replicate has a response model of its own."""
        return self._base._replicates.mapped(self._survey.refitted)


class _Unending(Survey):
    """A survey without its fpc: who responds is a matter of chance even in a census."""

    def error_sources(self, estimator: Estimator) -> list[ErrorSource]:
        fold = self.table.fold
        if not (scales := np.sqrt(fold(self.stages.fractions)) * fold(self.shares)).any():
            return super().error_sources(estimator)
        spared = Replication(scales[:, None] * fold(estimator.influence), len(scales) - 1)
        return [*super().error_sources(estimator), spared]


def _conditions(rows: Array, theta: Array) -> Array:
    terms, (known, targets) = rows[:, : len(theta)], np.hsplit(rows[:, len(theta) :], 2)
    return (1 + np.exp(-terms @ np.asarray(theta)))[:, None] * known - targets


def nonresponse(
    data: Any,
    outcome: Any,
    response: str,
    *,
    instruments: str | None = None,
    margins: Any = None,
    design: SurveyDesign | None = None,
    **plan: Any,
) -> Nonresponse:
    """Weight the respondents by a chance of responding that may depend on the answer.

    The chance is a logit. A term that the nonrespondents lack, as they lack the outcome, needs an
    instrument or a known margin: something that predicts it, and has no effect of its own on
    responding. Without such terms this is plain weighting for nonresponse.

    Parameters
    ----------
    data : data frame
        All sampled rows, with the nonrespondents.
    outcome : str
        The column that is missing for the nonrespondents.
    response : str
        The logit's terms, such as ``"log(income) + age"``. It always has an intercept.
    instruments : str, optional
        Terms that every row has, those of `response` among them: ``"education + age"``. The
        weighted respondents get the whole sample's means of them. By default, they are the terms
        of `response` that no row lacks.
    margins : mapping, optional
        The population's means or shares, as `reweight` takes its `means`. Only the respondents
        need values of these columns.
    design : SurveyDesign, optional
        How the rows were drawn, from `survey_design` or `reweight`.
    **plan
        In place of `design`: the arguments of `survey_design`, such as `design_weights`.

    Returns
    -------
    Nonresponse
        A design that every model takes. Its errors count the estimated weights, and weak
        instruments give wide intervals.

    References
    ----------
    Qin, Leung and Shao, *Estimation with survey data under nonignorable nonresponse or informative
    sampling*. Kott and Chang, *Using calibration weighting to adjust for nonignorable unit
    nonresponse*.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> rng = np.random.default_rng(0)
    >>> y = (z := rng.normal(size=2000)) + rng.normal(size=2000)
    >>> data = {"z": z, "y": np.where(rng.logistic(size=2000) > y - 1, y, np.nan)}
    >>> design = elinfer.nonresponse(data, "y", response="y", instruments="z")
    >>> round(design.mean("y").params["y"].item(), 1), round(np.nanmean(data["y"]).item(), 1)
    (-0.1, -0.5)
    """
    if design is not None and (plan or not isinstance(design, SurveyDesign)):
        raise TypeError("give either a design from survey_design or reweight, or its arguments")
    base = survey_design(data, **plan) if design is None else design
    if base._survey.table.is_tall or base._survey.is_signed:
        raise InputError("nonresponse needs the rows in memory, and no negative weights")
    frame = as_frame(data, "data")
    if len(frame) != len(base.weights):
        raise InputError(f"data has {len(frame):,} rows, but the design has {len(base.weights):,}")
    check_aligned(
        base.weights, "the design", len(frame), frame.index if hasattr(data, "iloc") else None
    )
    base._survey.stages.check_rows_of(frame)
    is_sampled = (shares := np.asarray(base.weights)) > 0
    seen = np.flatnonzero(is_sampled & column_of(frame, outcome, "outcome").notna().to_numpy())
    if not 1 < len(seen) < is_sampled.sum():
        raise InputError(
            f"nonresponse needs respondents, and rows that lack {outcome!r}; {len(seen):,} of "
            f"{is_sampled.sum():,} have it. For a table of respondents alone, use reweight"
        )
    everyone, respondents = frame[is_sampled], frame.iloc[seen]
    terms, places = _parsed(response, frame, "response"), np.cumsum(is_sampled)[seen] - 1
    shared = tuple(x for x in terms if not first_missing(everyone, columns_of([x]), "data"))
    balanced = shared if instruments is None else _parsed(instruments, frame, "instruments")
    labels, sampled = _encoded(balanced, everyone, "an instrument must be known for every row")
    known, targets = sampled[places], np.zeros((len(frame), len(labels)))
    targets[is_sampled] = sampled
    if lost := sorted({*_independent(sampled)} - {*_independent(known)}):
        rare = listed(labels[j] for j in lost)
        raise InputError(f"no respondent can stand for the rows with {rare}; merge levels")
    # The shared terms take their knots from all rows, as the instruments do.
    names, values = _encoded(shared, everyone, "response")
    others, rest = _encoded(terms, respondents, "a respondent needs every term", shared)
    names, values = names + others, np.hstack([values[places], rest])
    if margins is not None:  # They come first, and so replace the sample's own means.
        deviations, used = known_conditions(respondents, margins)
        _check_complete(respondents, used, "a respondent needs all columns of margins")
        known = np.hstack([known[:, :1], deviations, known[:, 1:]])
        targets = np.insert(targets, [1] * deviations.shape[1], 0.0, axis=1)
    columns = _columns(seen, values, names, known, targets, shares[seen] / shares[seen].sum())
    survey = ResponseSurvey(base._survey, columns)
    survey.notes = (*base._survey.notes, *_notes(survey))
    return Nonresponse(_survey=survey, _base=base, _terms=values, _names=names)


def _parsed(text: Any, frame: Any, role: str) -> Any:
    if not isinstance(text, str) or "~" in text:
        raise InputError(f"{role} must be terms such as 'a + log(b)', got {text!r}")
    return tuple(dict.fromkeys([(), *parse_side(text, list(frame.columns))]))


def _check_complete(frame: Any, columns: Any, reason: str) -> None:
    if where := first_missing(frame, columns, "data"):
        raise InputError("{} has a missing value in {}, and {}".format(*where, reason))


def _encoded(terms: Any, frame: Any, reason: str, without: Any = ()) -> tuple[list[str], Array]:
    _check_complete(frame, columns_of(terms), reason)
    encoder = Encoder(terms, frame, len(frame), without)
    return encoder.names, encoder.matrix(frame)


def _independent(columns: Array) -> list[int]:
    """Return the columns that those before them do not span."""
    basis, kept = np.empty((0, len(columns))), list[int]()
    for j, column in enumerate(columns.T):
        rest = column - basis @ column @ basis
        rest -= basis @ rest @ basis  # A second pass removes the rounding of the first.
        if (size := np.linalg.norm(rest)) > 1e-10 * np.linalg.norm(column):
            basis, kept = np.vstack([basis, rest / size]), [*kept, j]
    return kept


def _columns(
    seen: Array, terms: Array, names: list[str], known: Array, targets: Array, weights: Array
) -> Columns:
    """Split the terms into those that are known for all and the others, and whiten everything."""
    if tied := sorted({*range(len(names))} - {*_independent(terms)}):
        raise InputError(f"the other terms determine {listed(names[j] for j in tied)}; drop one")
    roots, kept = np.sqrt(weights)[:, None], _independent(known)
    axes, triangle = np.linalg.qr(known[:, kept] * roots)
    coordinates = axes.T @ (scaled := terms * roots)
    is_known = np.linalg.norm(scaled - axes @ coordinates, axis=0) < 1e-10 * np.hypot.reduce(scaled)
    count, order = int(is_known.sum()), np.argsort(~is_known, kind="stable")
    basis = np.linalg.solve(triangle, np.linalg.qr(coordinates[:, is_known], mode="complete").Q)
    white = known[:, kept] @ basis
    unknown = (np.linalg.qr(scaled[:, order]).Q / roots)[:, count:]
    holds = np.linalg.svd(white[:, count:].T * weights @ unknown, compute_uv=False)
    if np.count_nonzero(holds > 1e-8) < unknown.shape[1]:
        unbalanced = listed(names[j] for j in order[count:])
        raise InputError(
            f"the response model is not identified: each of {unbalanced} needs an instrument or a "
            "known margin that predicts it, and is no term of response. A term that every row has "
            "is its own instrument, so list it among them"
        )
    return Columns(seen, unknown, white, targets[:, kept] @ basis, count)


def _notes(survey: ResponseSurvey) -> list[str]:
    """Say if the instruments are weak, or disagree. Refuse a model that cannot meet them."""
    if not survey.n_unknown:
        return []
    pvalue = chi2_pvalue(survey.misfit(survey.fitted), max(survey.n_extra, 1))
    if pvalue < _REJECTED and not survey.n_extra:
        raise InputError(
            "no chances of this form balance the instruments and margins, so one of them affects "
            "responding itself; try other terms in response, or other instruments"
        )
    weak = f"The instruments are weak (F = {survey.strength:.1f}): read only the intervals."
    odd = f"The instruments disagree (p = {pvalue:.2g}), so the response model may be wrong."
    misfit = [odd] * (pvalue < 0.01) if survey.n_extra else [_INEXACT] * (pvalue < 0.999)
    return [weak] * (survey.strength < _WEAK_F) + misfit
