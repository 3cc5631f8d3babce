"""The difference of two samples' means, plain or penalized."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.data.sample import NO_LABELS, Labels, Sample
from elinfer.data.sources import InMemory, source_of
from elinfer.errors import InputError
from elinfer.inference.calibrations.auto import needs_penalty, newton_work
from elinfer.inference.contrasts import Contrast, Linear, picked
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit
from elinfer.inference.linearization import OfRows
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.moment_bounds.profile import BoundedMeans
from elinfer.inference.options import Options
from elinfer.inference.penalized.columns import ColumnMeans, Columnwise
from elinfer.inference.penalized.fit import penalized_fit, unpenalized
from elinfer.inference.penalized.leave_two_out import FEWEST_ROWS
from elinfer.inference.penalized.observations import Observations
from elinfer.inference.profile import Evaluation, Profile
from elinfer.inference.proportions.profile import with_shares
from elinfer.inference.sensitivity.reweighted import Reweighted, mapped, ratios
from elinfer.models.calls import Call, Keywords
from elinfer.models.means.bounded import bounded_fit, is_bounded
from elinfer.models.means.groups import fit_groups
from elinfer.models.means.one_sample import independent_rows, too_few_rows
from elinfer.models.means.proportions import binary_columns, shares_of_groups
from elinfer.models.means.support import check_call, supported_fit
from elinfer.models.samples import calls_by_sample, grouped, matched, members_of, stacked
from elinfer.program.status import Status
from elinfer.sampling.design import design_of, membership
from elinfer.sampling.terms import GroupTerms

_SEPARATE = "the samples are separate"
_SAMPLES = ["the first sample", "the second sample"]


class TwoSample(Fit):
    """The fit of a difference of means, with the means themselves."""

    _samples: tuple[Sample, Sample]

    @cached_property
    def means(self) -> Fit:
        """The fit of both means, named "x" and "y", or "x: column" and so on if there are more."""
        names = ["x", "y"]
        if len(self.names) > 1:
            names = [f"{side}: {column}" for side in names for column in self.names]
        both, groups = grouped(self._samples)
        call = Call(self._profile.options)
        return fit_groups("Means of x and y", both, groups, _SAMPLES, np.eye(2), call, names)


def two_sample(
    x: Any, y: Any, *, scale: Any = None, support: Any = None, **options: Unpack[Keywords]
) -> Fit:
    """Estimate the mean of x minus the mean of y, for any numbers of rows and columns.

    Parameters
    ----------
    x, y : array_like, data frame, sparse matrix or Dask collection
        Two samples with the same columns. For paired rows, use ``mean(x - y)``.
    scale : array_like or "estimate", optional
        The columns' scales, for the penalized test.
    support : (low, high), list of such pairs or mapping, optional
        Known limits of both samples' rows, as in `mean`.
    **options
        Those of `mean`. `freq_weights` and `clusters` are a pair, or a column's name. A cluster
        whose label occurs in both samples is one cluster.

    Returns
    -------
    Fit
        Unless the test is penalized, its ``means`` is the fit of the two means, named "x" and
        "y", whose `transform` gives their ratio.

    References
    ----------
    Owen, *Empirical likelihood for linear models*.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> rng = np.random.default_rng(0)
    >>> fit = elinfer.two_sample(rng.exponential(2, 40), rng.exponential(1, 70))
    >>> fit.test(0).pvalue < 0.05
    True
    >>> risks = elinfer.two_sample([1] * 5 + [0] * 45, [0] * 50).means
    >>> risks.transform(lambda m: m["x"] / m["y"]).conf_int().round(2)
    array([[1.35,  inf]])
    """
    call = Call.of(options)
    call.refuse("two_sample", _SEPARATE, "blocks", "margins", "subsample")
    call.refuse("two_sample", "compare a survey's groups by design.mean(y, by=...)", "design")
    has_bound = is_bounded(call, scale, support)
    if support is not None:
        check_call(call, scale)
    first, second = map(Call.sample, calls_by_sample(call, 2), (x, y), "xy")
    second = matched(first, second)
    samples = [first, second]
    if not (is_local := all(source_of(each).is_local for each in samples)):
        reason = "fit lm with a dummy for one of them instead"
        call.refuse("two_sample on rows that are not all in memory", reason, "clusters")
    if has_bound:
        return bounded_fit(samples, call, describe_difference(first, second, None), _solve)
    if support is not None and (fit := supported_fit(samples, support, call.options)):
        return fit
    d, shared = source_of(first).n_columns, shared_cluster_means(first, second, call.options)
    sizes = independent_rows(first), independent_rows(second)
    n, work = min(sizes), newton_work((1 + d) * sum(sizes), 2 * d)
    if shared is not None:
        n, work = shared.n, newton_work(shared.n, d)
    if not is_local or (d == 1 and all(binary_columns(s, call.options)[0] for s in samples)):
        work = 0.0  # Chunks can take no penalized test, and two counts have no tails.
    if needs_penalty(call.options, n, d, scale, work):
        return penalized_difference(first, second, shared, call.options, scale)
    if d >= n:
        raise InputError(too_few_rows(n, d))
    if shared is None:
        fit = _difference(first, second, call.options)
    else:
        fit = _shared_difference(first, second, shared)
    return TwoSample(fit._profile, fit._description, _samples=(first, second))


def _difference(first: Sample, second: Sample, options: Options) -> Fit:
    """Fit the difference of two independent samples' means."""
    return fit_groups(
        "Mean of x minus mean of y", *grouped([first, second]), _SAMPLES,
        np.array([[1.0, -1.0]]), Call(options), first.labels.columns,
    )  # fmt: skip


def _solve(means: BoundedMeans, value: Array) -> Evaluation:
    """Return the statistic that is shown beside a bound's p-value."""
    x, y = (Sample(*each.data.whole()) for each in means.samples)
    try:
        return _difference(x, y, unpenalized(means.options))._profile.at(value)
    except InputError:  # The bound needs neither spread nor more rows than columns.
        return Evaluation(np.nan, Status.ERROR_UNKNOWN, means.size)


def _shared_difference(first: Sample, second: Sample, shared: MeanProfile) -> Fit:
    """Fit the difference of two samples' means that have clusters in common."""
    both, groups = stacked([first, second])
    shared.linearization = _OfShared(shared, both, groups)
    shares = shares_of_groups(
        both, groups, members_of(both, groups, 2), binary_columns(both, shared.options)
    )
    profile = with_shares(shared, shares, np.kron([[1.0, -1.0]], np.eye(shared.size)))
    return Fit(profile, describe_difference(first, second, shared))


class _OfShared(OfRows):
    """The rows' terms, which show what each sample's few clusters can hide."""

    def __init__(self, shared: MeanProfile, both: Sample, groups: Array) -> None:
        super().__init__(shared, source_of(both), design_of(both))
        mass = np.ones(len(groups)) if both.mass is None else both.mass
        shares = 1 / np.bincount(groups, mass)[groups]
        means = membership(groups, 2, mass * shares) @ both.matrix
        members = np.tile(np.where(groups, -shares, shares), (shared.size, 1))
        influence = members * (both.matrix - means[groups]).T
        self.terms = GroupTerms(influence, mass, float(mass.sum()), members)
        self._groups = groups

    def reweighted(self) -> Reweighted:
        columns, size = self.source.whole()[0].T, self.owner.size
        members = np.repeat([self._groups == 0, self._groups == 1], size, axis=0)
        means = partial(ratios, np.vstack([columns, columns]) * members, members)
        touch = partial(mapped, means, Linear(np.kron([[1.0, -1.0]], np.eye(size))))
        return super().reweighted()._replace(touch=touch, note="")


def shared_cluster_means(x: Sample, y: Sample, options: Options) -> MeanProfile | None:
    """Return the difference as the mean of one row for each cluster, if some are in both samples.

    The row is the estimate plus the cluster's influence on it. A cluster draws the means towards
    itself, which shortens its influence; Bell and McCaffrey's correction undoes that.
    """
    labels = [own for each in (x, y) if (own := each.unit_labels) is not None]
    if len(labels) < 2:
        return None
    import pandas as pd

    codes = pd.factorize(np.concatenate(labels))[0]
    if (count := codes.max() + 1) == len(codes):
        return None
    difference, rows = Difference(x, y, options), np.zeros((count, x.matrix.shape[1]))
    places = np.split(codes, [len(labels[0])])
    for sign, mean, own in zip((1, -1), difference.means, places, strict=True):
        influence, sizes = mean.linearization.influence(), mean.sizes
        assert influence is not None and sizes is not None
        factors = np.sqrt(count * (count - 1) / (1 - sizes / sizes.sum())) / mean.n
        rows[own] += sign * factors[:, None] * influence[0]
    return MeanProfile(InMemory(difference.estimate + (rows - rows.mean(axis=0)), None), options)


def describe_difference(x: Sample, y: Sample, shared: MeanProfile | None) -> Description:
    counts = source_of(x).total, source_of(y).total
    facts = {"sample sizes": "{:,.0f} and {:,.0f}".format(*counts)}
    units = None
    if shared is not None:
        import pandas as pd

        facts["units"] = f"{shared.n:,.0f} clusters, shared between the samples"
        units = pd.unique(np.append(x.unit_labels, y.unit_labels))  # type: ignore[arg-type]
    labels, dropped = Labels(x.labels.columns or y.labels.columns), x.n_dropped + y.n_dropped
    return Description("Difference of means", sum(counts), labels, dropped, facts, units=units)


def penalized_difference(
    x: Sample, y: Sample, shared: MeanProfile | None, options: Options, scale: Any
) -> Fit:
    difference = Difference(x, y, unpenalized(options))
    if difference.n < FEWEST_ROWS:
        raise InputError(
            f"a penalized test of two samples needs {FEWEST_ROWS} independent rows in each, and "
            f"one has {difference.n:g}; test fewer columns at a time than it has rows"
        )
    plain: Columnwise = difference
    if shared is not None:
        plain = ColumnMeans(shared.data, difference.options)
        plain.is_difference = True
    rows = Observations.of(difference.means if shared is None else [shared], x.home)
    return penalized_fit(plain, rows, describe_difference(x, y, shared), options, scale)


class Difference(Columnwise):
    """Two independent samples. Their means give the errors; a part is fitted on demand."""

    is_difference = True

    def __init__(self, x: Sample, y: Sample, options: Options) -> None:
        self.samples, self.options = (x, y), options
        self.means = [MeanProfile(source_of(each), options, design_of(each)) for each in (x, y)]
        self.size, self.n = self.means[0].size, min(each.n for each in self.means)

    @cached_property
    def estimate(self) -> Array:
        return self.means[0].estimate - self.means[1].estimate

    @cached_property
    def errors(self) -> Array:
        return np.hypot(self.means[0].errors, self.means[1].errors)

    @cached_property
    def root(self) -> Array:
        root = np.vstack([each.root for each in self.means])
        return root if len(root) <= self.size else np.linalg.qr(root).R

    def at(self, value: Array) -> Evaluation:
        return _difference(*self.samples, self.options)._profile.at(value)

    @cached_property
    def has_interval(self) -> Array:
        """Which columns vary within both samples."""
        return np.logical_and(*map(_varies, self.samples))

    @cached_property
    def holds_events(self) -> Array:
        return np.logical_and(*(binary_columns(each, self.options) for each in self.samples))

    def take(self, columns: Sequence[int]) -> "Difference":
        names = self.samples[0].labels.columns or range(self.size)
        labels = Labels(tuple(names[j] for j in columns))
        x, y = (
            replace(s, matrix=to_dense(s.matrix[:, columns]), labels=labels) for s in self.samples
        )
        return Difference(x, y, self.options)

    def restrict(self, contrast: Contrast) -> Profile:
        if (lhs := contrast.lhs) is None:
            return _difference(*self.samples, self.options)._profile.restrict(contrast)
        return _difference(*self.combine(lhs).samples, self.options)._profile

    def combine(self, lhs: Array) -> "Difference":
        if columns := picked(lhs):
            return self.take(columns)
        x, y = (
            replace(s, matrix=np.asarray(s.matrix @ lhs.T), labels=NO_LABELS) for s in self.samples
        )
        return Difference(x, y, self.options)


def _varies(sample: Sample) -> Array:
    matrix = sample.matrix if sample.mass is None else sample.matrix[sample.mass > 0]
    return to_dense(matrix.max(axis=0)).ravel() > to_dense(matrix.min(axis=0)).ravel()
