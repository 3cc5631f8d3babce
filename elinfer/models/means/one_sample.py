"""The mean of a vector."""

from dataclasses import replace
from typing import Any

import numpy as np

from elinfer.arrays import is_chunked, to_dense
from elinfer.data.columns import as_frame
from elinfer.data.sample import Sample, as_matrix
from elinfer.data.sources import source_of
from elinfer.errors import InputError
from elinfer.inference.calibrations.auto import named, needs_penalty, newton_work
from elinfer.inference.calibrations.penalized import Penalized
from elinfer.inference.description import describe
from elinfer.inference.fit import Fit
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import check_options
from elinfer.inference.proportions.profile import with_shares
from elinfer.inference.survey.profile import under_design
from elinfer.models.calls import Call, complete_rows, margin_columns
from elinfer.models.means.bounded import bounded_fit, is_bounded
from elinfer.models.means.proportions import binary_columns, shares_of_mean
from elinfer.models.means.support import check_call, fit_with_margins, reads_events, supported_fit
from elinfer.models.subsample import corrected_rows
from elinfer.program.divergences import DivergenceLike
from elinfer.sampling.design import INDEPENDENT


def mean(
    x: Any,
    *,
    divergence: DivergenceLike = "el",
    penalty: Any = "auto",
    calibration: Any = "auto",
    augment: str | None = None,
    solver: str = "auto",
    freq_weights: Any = None,
    clusters: Any = None,
    blocks: int | str | None = None,
    missing: str = "raise",
    rng: Any = 0,
    scale: Any = None,
    margins: Any = None,
    subsample: int | None = None,
    design: Any = None,
    support: Any = None,
    predicted: Any = None,
) -> Fit:
    """Estimate the mean of each column, for any number of rows and columns.

    The other entry points take the same options; only `two_sample` shares `support`, and only
    `quantile`, `lm` and `glm` share `predicted`.

    Parameters
    ----------
    x : array_like, data frame, sparse matrix or Dask collection
        One row for each observation.
    divergence : str, float or Divergence
        ``"el"``, ``"et"``, ``"hellinger"``, ``"chi2"``, a Cressie–Read α, or an object.
    penalty : "auto", None or Penalty
        ``"auto"`` is none, unless the calibration in use needs a ridge.
    calibration : str or Calibration
        Where p-values and critical values come from. ``"auto"`` picks the cheapest way that holds
        its level. The others are ``"chi2"``, ``"f"``, ``"bartlett"``, ``"influence"``,
        ``"bootstrap"``, ``"studentized"``, ``"subsampling"`` and ``"binomial"``, and for penalized
        tests ``"leave-two-out"``, ``"normal"``, ``"sign-flip"`` and ``"bound"``. A `MomentBound`
        holds at every sample size.
    augment : {None, "adjusted", "balanced"}
        Add pseudo-rows that keep every hypothesis inside the convex hull.
    solver : {"auto", "newton", "cvxpy-dual", "cvxpy-primal"}
        As in `solve`.
    freq_weights : array_like or column name, optional
        How many times each row was seen.
    clusters : array_like or column name, optional
        Labels of groups whose rows may depend on each other.
    blocks : int or "auto", optional
        For a time series: the length of the overlapping blocks.
    missing : {"raise", "drop"}
        What to do with rows that hold NaN. The fit's `n_dropped` counts those dropped.
    rng : int or numpy.random.Generator
        The seed for resampling. The default is fixed, so a call always gives the same answer.
    scale : array_like or "estimate", optional
        The columns' scales, for the penalized test.
    margins : mapping, optional
        Known means or category shares of other columns, as in `reweight`, which tighten the
        intervals. For data without names, give a pair: a table of those columns, and the mapping.
    subsample : int, optional
        Use only this many rows, drawn at random: an approximate answer on a budget. For means and
        smooth models, one pass over all rows corrects it.
    design : SurveyDesign, optional
        How a survey drew these rows, from `survey_design` or `reweight`. The calibration is then
        ``"satterthwaite"`` (the default), ``"f"`` or ``"chi2"``.
    support : (low, high), list of such pairs or mapping, optional
        Limits that no row can pass, known before the data: one pair, or one for each column. The
        weights may then reach them. With ``calibration="bound"``, tests and intervals hold at
        every sample size, however skewed the rows and however often they are looked at. With
        `margins`, give the limits of those columns too. Columns of 0 and 1 need none.
    predicted : array_like, optional
        A prediction of x for every row, where x is missing in all but a random sample of rows or
        clusters. The predictions may be biased: the better they are, the shorter the interval.

    Returns
    -------
    Fit

    References
    ----------
    Owen, *Empirical likelihood ratio confidence regions*. Issouani, Bertail, Dumont and Zetlaoui,
    *Penalized generalized empirical likelihood in high dimension: application to POS-tagging*.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> x = np.random.default_rng(0).exponential(size=(40, 2))
    >>> fit = elinfer.mean(x)
    >>> test = fit.test([1, 1])
    >>> test.calibration, test.pvalue > 0.05
    ('influence', True)
    >>> fit.conf_int().shape
    (2, 2)
    >>> elinfer.mean([0] * 100, support=(0, 10), calibration="bound").conf_int().round(2)
    array([[0.  , 0.57]])
    """
    options = check_options(divergence, penalty, calibration, augment, solver, rng)
    call = Call(
        options, freq_weights, clusters, missing, blocks, margins, subsample, design
    ).checked()
    if is_bounded(call, scale, support):
        call._replace(predicted=predicted).refuse(
            "MomentBound", "it needs every label", "predicted"
        )
        sample = call.sample(x, "x")
        return bounded_fit(
            [sample], call, describe("Mean", sample, source_of(sample).total, INDEPENDENT)
        )
    if support is not None:  # With predictions, clusters count by their design effect.
        check_call(call if predicted is None else call._replace(clusters=None), scale)
    if predicted is not None:
        from elinfer.models.predicted.means import predicted_mean

        return predicted_mean(x, predicted, support, scale, call)
    if margins is not None:
        return _with_margins(x, call, support)
    is_plain = support is None and scale is None and not options.has_penalty
    sample = call.thinned(call.sample(x, "x", may_borrow=is_plain))
    if support is not None and (fit := supported_fit([sample], support, options)) is not None:
        return fit
    source = source_of(sample)
    n, d = independent_rows(sample), source.n_columns
    # Chunks and blocks cannot take the penalized test.
    work = newton_work(min(n, source.n_rows), d) if source.is_local and call.blocks is None else 0.0
    # Under blocks or a survey design, a penalized calibration gives its own reason for refusing.
    is_dependent = blocks is not None or design is not None
    will_object = is_dependent and isinstance(named(options), Penalized)
    if needs_penalty(call.options, n, d, scale, work) and not will_object:
        reason = "it needs independent rows or clusters"
        call.refuse("the penalized test", reason, "blocks", "design")
        from elinfer.models.means.penalized import penalized_mean

        return penalized_mean(sample, options, scale)
    design = call.design_of(sample, lambda: to_dense(sample.matrix))
    profile = MeanProfile(corrected_rows(sample), options, design)
    if profile.size >= profile.n and profile.df >= profile.n - 1:
        raise InputError(too_few_rows(profile.n, profile.size))
    designed = under_design(profile, design)
    shares = shares_of_mean(profile, designed)
    return Fit(with_shares(designed, shares), describe("Mean", sample, source.total, design))


def _with_margins(x: Any, call: Call, support: Any) -> Fit:
    """Fit the columns that the margins do not speak of, with the margins as further conditions."""
    from elinfer.inference.equations.ratios import mean_equations
    from elinfer.models.fitting import fit_equations

    if is_chunked(x):
        call.refuse("a Dask collection", "it is read in chunks; use elinfer.reweight", "margins")
    if isinstance(call.margins, tuple):
        sample = call.sample(x, "x")
    else:
        frame, known = as_frame(x, "x (for margins)"), margin_columns(call.margins)
        taken = known + [
            each for each in (call.freq_weights, call.clusters) if isinstance(each, str)
        ]
        own = [label for label in frame.columns if label not in taken]
        call = call.with_columns_of(frame)
        complete, sample = complete_rows(frame, own + known, call)
        matrix, labels = as_matrix(complete[own], "x, without the margins' columns,")
        sample = replace(sample, matrix=matrix, labels=labels)
    source = source_of(call.thinned(sample))
    are_events = binary_columns(sample, call.options)
    if support is not None or (are_events.all() and reads_events(call) and call.clusters is None):
        return fit_with_margins(sample, support, call)
    equations = mean_equations(source)
    if are_events.any():
        equations.limits = np.where(are_events[:, None], [0.0, 1.0], [-np.inf, np.inf])
    return fit_equations("Mean", equations, sample, call, sample.labels.columns)


def independent_rows(sample: Sample) -> float:
    if sample.cluster_labels is not None and sample.has_chunked_clusters:
        return float(len(sample.cluster_labels))
    return source_of(sample).total if sample.clusters is None else float(sample.clusters.max() + 1)


def too_few_rows(n: float, d: int) -> str:
    return (
        f"{n:g} independent rows cannot support a test of {d} columns without a penalty; "
        "test fewer at a time, or leave calibration, penalty and augment at their defaults to get "
        "the penalized test"
    )
