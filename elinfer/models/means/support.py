"""Means and differences of means, for rows that lie within known limits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.data.sample import Labels, Sample, numbers
from elinfer.data.sources import InMemory, source_of
from elinfer.data.times import as_doubles
from elinfer.errors import InputError, listed
from elinfer.inference.contrasts import positions
from elinfer.inference.description import Description, describe
from elinfer.inference.fit import Fit
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import Options
from elinfer.inference.profile import Profile
from elinfer.inference.support.fit import SupportFit
from elinfer.inference.support.profile import Supported, SupportProfile
from elinfer.inference.support.tilting import Bounded, Slacks
from elinfer.models.calls import Call, complete_rows, margin_columns, margin_rows
from elinfer.models.margins import KnownMargin, check_categories, known_margins
from elinfer.models.means.groups import fit_groups
from elinfer.models.means.proportions import binary_columns
from elinfer.program.divergences import EL
from elinfer.resources import require_memory
from elinfer.sampling.design import INDEPENDENT

_WHAT = "a mean with a support"


class SupportedDifference(SupportFit):
    """The fit of a difference of means with a known support, with the means themselves."""

    @cached_property
    def means(self) -> Fit:
        """The fit of both means, named "x" and "y", or "x: column" and so on if there are more."""
        profile, names = self._profile, ["x", "y"]
        assert isinstance(profile, SupportProfile)
        if profile.size > 1:
            names = [f"{side}: {column}" for side in names for column in self.names]
        pairs = zip(profile.samples, np.hsplit(np.eye(len(names)), 2), strict=True)
        both = replace(profile, samples=[each._replace(lhs=lhs) for each, lhs in pairs])
        return SupportFit(both, self._description.about("Means of x and y", names))


def check_call(call: Call, scale: Any) -> None:
    """Refuse the options that have no meaning with a support."""
    call.refuse(_WHAT, "the rows must be independent; pass each cluster's mean", "clusters")
    call.refuse(_WHAT, "it needs all rows, drawn independently", "blocks", "design", "subsample")
    call.refuse(_WHAT, "the support's ends take their place", "augment", "penalty")
    if scale is not None:
        raise InputError(f"{_WHAT} takes no scale: its test is not penalized")
    if call.options.divergence != EL:
        raise InputError(f"{_WHAT} needs divergence='el', got {call.options.divergence.name!r}")


def reads_events(call: Call) -> bool:
    """Whether the options let columns of 0 and 1 have those limits without being told."""
    options, others = call.options, (call.blocks, call.design, call.subsample)
    is_plain = options.calibration == "auto" and options.divergence == EL and not options.augment
    return is_plain and not options.has_penalty and all(each is None for each in others)


def is_binary(values: Array) -> Array:
    return np.asarray(((values == 0) | (values == 1)).all(axis=-1))


def supported_fit(samples: Sequence[Sample], support: Any, options: Options) -> Fit | None:
    """Fit one sample's means, or the first's minus the second's.

    Return None for counts of events, whose own profile already reaches 0 and 1.
    """
    first, columns = samples[0], list(map(columns_of, samples))
    d = len(columns[0])
    limits = as_support(support, first.labels, np.all(list(map(is_binary, columns)), axis=0))
    parts = [
        Supported(inside(own, limits, each), Slacks(mass_of(each)), limits, sign * np.eye(d))
        for each, own, sign in zip(samples, columns, (1, -1), strict=False)
    ]
    if (limits == [0, 1]).all() and all(binary_columns(each, options).all() for each in samples):
        return None
    profile = SupportProfile(parts, options, partial(_without_support, options))
    if len(samples) == 1:
        return described(profile, "Mean", first)
    counts = [each.slacks.n for each in parts]
    facts = {"sample sizes": "{:,.0f} and {:,.0f}".format(*counts), "support": _shown(limits)}
    labels, dropped = Labels(first.labels.columns), sum(each.n_dropped for each in samples)
    description = Description("Mean of x minus mean of y", sum(counts), labels, dropped, facts)
    return SupportedDifference(profile, description)


def described(profile: SupportProfile, title: str, sample: Sample, **facts: Any) -> SupportFit:
    facts = {"support": _shown(profile.limits)} | {k.replace("_", " "): x for k, x in facts.items()}
    description = describe(title, sample, mass_of(sample).sum(), INDEPENDENT)
    return SupportFit(profile, description.plus(facts))


def fit_with_margins(sample: Sample, support: Any, call: Call) -> Fit:
    """Fit means with known limits, given the means of other columns. One pair holds for all."""
    frame, columns, mass = margin_rows(call, sample), columns_of(sample), mass_of(sample)
    margins = known_margins(frame, call.margins[1])
    complete_rows(frame, margin_columns(call.margins[1]), Call(call.options))
    support = dict(support.items()) if hasattr(support, "columns") else support
    stated, parts = {}, []
    if isinstance(support, Mapping):
        stated = {x.name: support[x.columns[0]] for x in margins if x.columns[0] in support}
        support = {key: pair for key, pair in support.items() if str(key) not in stated}
    elif np.ndim(support) == 1:
        stated = dict.fromkeys((each.name for each in margins), support)
    for margin in margins:
        parts.append(_slacks(margin, frame, stated.get(margin.name), sample, call.options))
    slacks = Slacks(mass, *map(np.concatenate, zip(*parts, strict=True)))
    limits = as_support({} if support is None else support, sample.labels, is_binary(columns))
    own = Supported(inside(columns, limits, sample), slacks, limits, np.eye(len(limits)))
    profile = SupportProfile([own], call.options, partial(_without_support, call.options))
    return described(profile, "Mean", sample, known_margins=len(slacks.scaled) - len(margins))


def _slacks(
    margin: KnownMargin, frame: Any, support: Any, sample: Sample, options: Options
) -> tuple[Array, Array]:
    """Return columns from 0 to 1 that add up to 1 in every row, and their known means."""
    if margin.is_categorical:  # A category that no row has is one more corner.
        values = _seen(
            1.0 * (margin.codes(frame) == np.arange(len(margin.values))[:, None]), sample
        )
        check_categories(margin, 1 + margin.values, margin.unlisted(frame))
        if (is_barred := values.any(axis=1) & (margin.values == 0)).any():
            raise InputError(
                f"margins: the sample has {listed(margin.levels[is_barred])}, whose share is 0"
            )
        return values[margin.values > 0], margin.values[margin.values > 0]
    values, (mean,) = (
        _seen(numbers(frame, margin.columns[0], "margins")[None], sample),
        margin.values,
    )
    named = replace(sample, labels=sample.labels._replace(columns=(margin.name,)))
    if support is not None or is_binary(values):
        limits = as_support((0, 1) if support is None else support, named.labels, np.zeros(1, bool))
        (low, high), what = limits[0], "its support"
        inside(values, limits, named)
    elif options.calibration_name == "bound":
        raise InputError(f"calibration='bound' needs a support for the margin {margin.name!r} too")
    else:
        low, high, what = values.min(), values.max(), "its values"
    if not low < mean < high:
        raise InputError(
            f"margins: the known mean of {margin.name!r}, {mean:.9g}, is not strictly between the "
            f"ends of {what}, {low:.9g} and {high:.9g}"
        )
    return between(values[0], mean, low, high)


def between(values: Array, mean: float, low: float, high: float) -> tuple[Array, Array]:
    """Return the slacks of a column with known limits and a known mean, and their means."""
    slacks = np.array([values - low, high - values]), np.array([mean - low, high - mean])
    return slacks[0] / (high - low), slacks[1] / (high - low)


def as_support(support: Any, labels: Labels, are_binary: Array) -> Array:
    """Return a row of low and high for each column. A mapping may leave out those of 0 and 1."""
    support, d = dict(support.items()) if hasattr(support, "columns") else support, len(are_binary)
    if isinstance(support, Mapping):
        names = list(labels.columns or (f"x{j}" for j in range(d)))
        given = dict.fromkeys(np.flatnonzero(are_binary).tolist(), (0, 1))
        if support:
            given |= zip(positions(list(support), names), support.values(), strict=True)
        if absent := [name for j, name in enumerate(names) if j not in given]:
            raise InputError(f"support has no limits for {listed(absent)}")
        support = [given[j] for j in range(d)]
    try:
        limits = as_doubles(support)
    except (TypeError, ValueError):
        limits = np.empty(0)
    if limits.shape not in ((2,), (d, 2)):
        each = f", or one such pair for each of the {d} columns" * (d > 1)
        raise InputError(f"support must be a pair (low, high){each}, got {support!r}")
    for j, (low, high) in enumerate(limits.reshape(-1, 2).tolist()):
        if not 0 < high - low < np.inf:
            where = f" for {labels.column(j)}" * (limits.ndim > 1)
            raise InputError(
                f"support needs finite limits with low below high, got ({low:g}, {high:g}){where}"
            )
    return np.broadcast_to(limits, (d, 2))


def mass_of(sample: Sample) -> Array:
    return np.ones(sample.matrix.shape[0]) if sample.mass is None else sample.mass


def columns_of(sample: Sample) -> Array:
    """Return a sample's columns as d×n floats."""
    if not source_of(sample).is_local:
        raise InputError(f"{_WHAT} needs {sample.name} in memory")
    n, d = sample.matrix.shape
    require_memory(n + d, d, _WHAT, copies=8)
    return _seen(np.ascontiguousarray(to_dense(sample.matrix).T, dtype=float), sample)


def _seen(columns: Array, sample: Sample) -> Array:
    """A row that was seen no times may hold anything, so it gets the values of one that was."""
    if sample.mass is None:
        return columns
    return np.where(sample.mass > 0, columns, columns[:, [sample.mass.argmax()]])


def inside(columns: Array, limits: Array, sample: Sample, what: str = "the support") -> Array:
    """Return the columns, or refuse the first value outside their limits."""
    is_outside = (columns < limits[:, :1]) | (columns > limits[:, 1:])
    if not is_outside.any():
        return columns
    row, column = divmod(int((is_outside & (mass_of(sample) > 0)).T.argmax()), len(limits))
    value, (low, high), labels = float(columns[column, row]), limits[column].tolist(), sample.labels
    if labels.index is None and sample.kept is not None:
        row = int(np.flatnonzero(sample.kept)[row])
    value_, low_, high_ = (repr(each).removesuffix(".0") for each in (value, low, high))
    raise InputError(
        f"{sample.name}: {labels.column(column)} has {value_} in {labels.row(row)}, outside "
        f"{what} from {low_} to {high_}"
    )


def _shown(limits: Array) -> str:
    each = [f"{low:g} to {high:g}" for low, high in limits]
    return each[0] if len(set(each)) == 1 else ", ".join(each[:6]) + ", …" * (len(each) > 6)


def _without_support(options: Options, columns: Sequence[Bounded]) -> Profile:
    """Return the plain profile of the sum of the columns' means."""
    # Naming a calibration keeps columns of zeros and ones from being read as events.
    options = options._replace(calibration="chi2", penalty=None)
    pairs = ((each.mean + each.influence, each.slacks.mass) for each in columns)
    seen = [(values[mass > 0, None], mass[mass > 0]) for values, mass in pairs]
    values, mass = (np.concatenate(each) for each in zip(*seen, strict=True))
    counts = None if (mass == 1).all() else mass
    if len(columns) == 1:
        return MeanProfile(InMemory(values, counts), options)
    groups = np.repeat([0, 1], [len(each) for each, _ in seen])
    sample, sides = Sample(values, counts), ["x", "y"]
    return fit_groups("", sample, groups, sides, np.ones((1, 2)), Call(options), None)._profile
