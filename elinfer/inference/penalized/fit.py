"""The fit of a mean, or of a difference of means, whose joint test is penalized."""

from collections.abc import Iterator
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.auto import named
from elinfer.inference.calibrations.symmetry import Symmetry
from elinfer.inference.contrasts import Linear, picked, selector
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit
from elinfer.inference.linearization import involves
from elinfer.inference.options import Options
from elinfer.inference.penalized.columns import Columnwise
from elinfer.inference.penalized.observations import Observations
from elinfer.inference.penalized.profile import PenalizedProfile
from elinfer.inference.penalized.results import PenalizedTest
from elinfer.inference.penalized.scales import check_scale
from elinfer.inference.results import Test
from elinfer.progress import with_progress
from elinfer.resources import spans

_CELLS_AT_ONCE = 2**15


class PenalizedFit(Fit):
    """A fit whose joint test and region hold for any number of columns.

    Intervals, and hypotheses about a few of the means, need no penalty and use the usual
    calibrations. ``"bound"`` and ``"sign-flip"`` apply to those too.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> fit = elinfer.mean(np.random.default_rng(0).normal(size=(30, 200)))
    >>> fit.calibration, fit.conf_region().contains(np.zeros(200))
    ('leave-two-out', True)
    >>> fit.conf_int(params=[0, 1]).shape
    (2, 2)
    """

    _profile: PenalizedProfile = field(kw_only=False)

    def __post_init__(self) -> None:
        # Both look at the data, so whatever cannot work is refused at once.
        _ = self._whole, self._profile.notes

    @property
    def penalty(self) -> Any:
        """The penalty of the joint test."""
        return self._profile.penalty

    def _lacks_error(self, rows: Array | None = None) -> Array:
        profile, lacks_error = self._profile, involves(rows, self._lacks_spread)
        if not lacks_error.any() or profile.is_exact or profile.size == 1:
            return lacks_error
        if rows is None:
            return lacks_error & ~self._holds_events
        is_picked = (np.count_nonzero(rows, axis=1) == 1) & (rows.sum(axis=1) == 1)
        return lacks_error & ~(is_picked & involves(rows, self._holds_events))

    @cached_property
    def _holds_events(self) -> Array:
        """Among counts or amounts, a column of zeros is not taken for a proportion."""
        is_binary, varies = self._profile.plain.holds_events, self._profile.errors > 0
        return is_binary & (varies | (2 * is_binary[varies].sum() >= varies.sum()))

    @cached_property
    def _errors(self) -> Array:
        errors = self._profile.errors
        return np.where(self._lacks_error() | (errors == 0), np.nan, errors)

    @cached_property
    def _lacks_spread(self) -> Array:
        plain = self._profile.plain
        return ~plain.has_interval | plain.linearization.is_unknown()

    def _test(self, lhs: Array | None, value: Array) -> Test:
        part = self._part(lhs)
        if not isinstance(profile := part.profile, PenalizedProfile):
            return part.test(value, self._description.labels._replace(columns=None))
        test = part.test(value, profile.labels, (*super()._notes(), *profile.notes))
        return PenalizedTest(**vars(replace(test, title="Penalized test")))

    def _limits(self, place: int) -> Array:
        limits = self._part(selector([place], self._profile.size)).profile.linearization.limits
        return super()._limits(place) if limits is None else limits[0]

    def _sets(self, rows: Array, alpha: float) -> list[AcceptedSet]:
        if columns := picked(rows):
            return [AcceptedSet(ends) for ends in self._own_intervals(columns, alpha)]
        return [self._part(row[None]).accepted(alpha) for row in rows]

    def _own_intervals(self, chosen: list[int], alpha: float) -> Array:
        with with_progress(self._column_parts(chosen), "intervals", len(chosen)) as parts:
            ends = [part.accepted(alpha).span if part else [np.nan] * 2 for part in parts]
        return np.reshape(ends, (-1, 2))

    def _column_parts(self, columns: list[int]) -> Iterator[Calibrated | None]:
        """Yield each column's own statistic and law, or None if it can have no interval."""
        profile = self._profile
        if profile.size == 1:
            yield self._whole
        elif profile.is_exact:
            lines = (Linear(selector([j], profile.size)) for j in columns)
            yield from (self._calibrate(profile.restrict(line)) for line in lines)
        else:
            for span in spans(len(columns), _CELLS_AT_ONCE // len(profile.rows.counts)):
                block = profile.plain.take(columns[span])
                for j, lacks_error in enumerate(self._lacks_error()[columns[span]]):
                    line = Linear(selector([j], block.size))
                    yield None if lacks_error else self._calibrate(block.restrict(line))

    def _notes(self) -> tuple[str, ...]:
        return (*super()._notes(), *self._profile.notes)

    def _facts(self) -> dict[str, Any]:
        facts = {"columns": f"{self._profile.size:,}", "penalty": repr(self.penalty)}
        return super()._facts() | facts | {"calibration": self.calibration}


def penalized_fit(
    plain: Columnwise, rows: Observations, description: Description, options: Options, scale: Any
) -> PenalizedFit:
    """Fit any means. `plain` is their profile under `unpenalized(options)`."""
    labels, is_exact = description.labels, isinstance(named(options), Symmetry)
    scale = check_scale(scale, plain.size, labels)
    profile = PenalizedProfile(plain, rows, options, labels, scale, is_exact)
    return PenalizedFit(profile, description)


def unpenalized(options: Options) -> Options:
    """Return the options for intervals, and for hypotheses about a few of the means."""
    return options._replace(penalty=None, calibration="auto")
