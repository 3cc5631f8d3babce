"""The fit of a mean, or of a difference of means, whose joint test is penalized."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import Labels, as_vector
from elinfer.errors import ElinferWarning, InputError
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.automatic import BY_NAME, choose, is_wide
from elinfer.inference.contrasts import Linear, selector
from elinfer.inference.fit import Description, Fit
from elinfer.inference.options import Options
from elinfer.inference.profile import Profile
from elinfer.inference.results import Test
from elinfer.inference.wide import units
from elinfer.inference.wide.columns import Columnwise, picked
from elinfer.inference.wide.evidence import Evidence
from elinfer.inference.wide.observations import Observations
from elinfer.inference.wide.plan import BOUND, NORMAL, SIGN_FLIP, is_quadratic, make_plan
from elinfer.inference.wide.profile import PenalizedPart
from elinfer.inference.wide.resampling import SignFlip
from elinfer.inference.wide.results import PenalizedTest
from elinfer.inference.wide.tester import Tester
from elinfer.program.penalties import Ridge
from elinfer.progress import with_progress

# Past this, a bootstrap for each column's interval would take minutes, so they use the F law.
_MOST_BOOTSTRAPPED = 1000
_CELLS_AT_ONCE = 2**15
_NO_INTERVAL = (
    "A column that is constant within a sample has no interval (NaN), because its error cannot be "
    "measured. The joint test still uses it."
)
_FEW_EVENTS_NOTE = (
    "The columns have few events, so the test is cautious. It can still reject too often if "
    "events come in bursts that the sample has missed."
)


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

    _profile: Columnwise = field(kw_only=False)
    _rows: Observations
    _options: Options
    _scales: Array | None
    _tester: Tester
    _is_counted: Array | None

    @classmethod
    def of(
        cls,
        rows: Observations,
        plain: Columnwise,
        description: Description,
        options: Options,
        scale: Any,
        is_counted: Array | None,
    ) -> "PenalizedFit":
        """Plan the joint test. `plain` is the profile without a penalty."""
        if options.augment is not None:
            raise InputError("augment cannot be combined with a penalty or its calibrations")
        scales = _fixed_scales(scale, rows.n_columns, description.labels)
        scaled = rows if scales is None else rows.divided(scales)
        plan = make_plan(scaled, options.penalty, options.calibration_name, scale)
        count = getattr(options.calibration, "n_resamples", SignFlip.n_resamples)
        size = getattr(options.calibration, "size", None)
        seed = int(options.generator().integers(2**63))
        tester = Tester(scaled, plan, options.divergence, options.solver, seed, count, size)
        notes = [*description.notes, *_switch_note(rows, options, plan.penalty, scale), *plan.notes]
        if is_quadratic(plan.penalty) and tester.is_spherical and not plan.rescales:
            notes += _dominance_note(scaled, description.labels)
        if tester.events is not None and tester.events.are_few:
            notes.append(_FEW_EVENTS_NOTE)
        return cls(
            plain, description._replace(notes=tuple(notes)), _rows=rows, _options=options,
            _scales=scales, _tester=tester, _is_counted=is_counted,
        )  # fmt: skip

    @property
    def penalty(self) -> Any:
        """The penalty of the joint test."""
        return self._tester.plan.penalty

    def _evidence(self, value: Array) -> Evidence:
        return Evidence(self._tester, value if self._scales is None else value / self._scales)

    def _pvalue(self, value: Array) -> float:
        """Return the p-value for a search, which needs it at many hypotheses."""
        penalty = self.penalty
        if self.calibration == SIGN_FLIP and penalty is not None and not is_quadratic(penalty):
            raise InputError(
                f"an interval or a boundary under {penalty!r} needs hundreds of cvxpy solves for "
                "each value tried; use test or conf_region().contains, or leave the penalty out"
            )
        return self._evidence(value).pvalue

    def _joint_test(self, value: Array, **attributes: Any) -> Test:
        evidence = self._evidence(value)
        attributes = {"_labels": self._description.labels, "notes": self._notes()} | attributes
        if self.calibration == NORMAL and (failures := evidence.theorem_failures()):
            message = f"Theorem 2.2's conditions fail here: {'; '.join(failures)}."
            attributes["notes"] += (message,)
            advice = " The default calibration, 'leave-two-out', does not need them."
            warnings.warn(message + advice, ElinferWarning, stacklevel=5)
        return PenalizedTest(
            pvalue=evidence.pvalue, calibration=self.calibration, _evidence=evidence,
            _evaluation=evidence,  # type: ignore[arg-type]
            _rows=self._rows, _hypothesis=value, _names=self._list_names,
            _is_counted=self._is_counted, **attributes,
        )  # fmt: skip

    def _list_names(self) -> list[Any]:
        return self.names

    @cached_property
    def _whole(self) -> Calibrated:
        name = self._tester.plan.calibration
        return PenalizedPart(self._profile, name, self._pvalue, self._joint_test)

    def _calibrate(self, profile: Profile) -> Calibrated:
        if self._profile.size > _MOST_BOOTSTRAPPED and profile.size == 1:
            return Calibrated(profile, BY_NAME["f"])
        return Calibrated(profile, *choose(profile))

    def _part(self, lhs: Array | None) -> Calibrated:
        size = self._profile.size
        if lhs is None or (len(lhs) == size and np.array_equal(lhs, np.eye(size))):
            return self._whole
        if self._is_exact or is_wide(self._rows.fewest, len(lhs)):
            return self._projected(lhs)._whole
        return super()._part(lhs)

    @property
    def _is_exact(self) -> bool:
        """Whether the calibration carries a guarantee, which parts must then keep."""
        return self._options.calibration_name in (BOUND, SIGN_FLIP)

    def _projected(self, lhs: Array) -> "PenalizedFit":
        """Return the fit of some linear functions, under the default penalty."""
        rows, options = self._rows, self._options._replace(penalty="auto")
        if not self._is_exact:
            options = options._replace(calibration="auto")
        used = np.flatnonzero(lhs.any(axis=0))
        matrix = rows.matrix[:, used] @ lhs[:, used].T
        scale = None if self._scales is None else np.sqrt(lhs**2 @ self._scales**2)
        labels = self._description.labels._replace(columns=None)
        if (columns := picked(lhs)) is not None:
            labels = labels._replace(columns=tuple(self.names[j] for j in columns))
        description = self._description._replace(labels=labels, notes=())
        plain = self._profile.combine(lhs)
        rows = replace(rows, matrix=matrix)
        return PenalizedFit.of(rows, plain, description, options, scale, self._is_counted)

    def _test(self, lhs: Array | None, value: Array) -> Test:
        part = self._part(lhs)
        if isinstance(part, PenalizedPart):
            return part.test(value)
        labels = self._description.labels._replace(columns=None)
        return part.test(value, labels)

    def _intervals(self, rows: Array, alpha: float) -> Array:
        if (columns := picked(rows)) is not None:
            return self._own_intervals(columns, alpha)
        return np.array([_interval(self._part(row[None]), alpha) for row in rows])

    def _own_intervals(self, chosen: list[int], alpha: float) -> Array:
        with with_progress(self._column_parts(chosen), "intervals", len(chosen)) as parts:
            return np.array([_interval(part, alpha) for part in parts])

    def _column_parts(self, columns: list[int]) -> Iterator[Calibrated | None]:
        """Yield each column's own statistic and law, or None if it can have no interval."""
        if self._is_exact or self._profile.size == 1:
            yield from (self._part(selector([j], self._profile.size)) for j in columns)
            return
        width = max(_CELLS_AT_ONCE // len(self._rows.counts), 1)
        for start in range(0, len(columns), width):
            block = self._profile.take(columns[start : start + width])
            for j, has_interval in enumerate(block.has_interval):
                line = Linear(selector([j], block.size))
                yield self._calibrate(block.restrict(line)) if has_interval else None

    def conf_int(self, alpha: float = 0.05, params: Any = None, simultaneous: bool = False) -> Any:
        """Return each column's own interval. See `Fit.conf_int`.

        For two samples, the ends are NaN if the column is constant within either of them.
        """
        table = super().conf_int(alpha, params, simultaneous)
        if count := np.isnan(np.asarray(table)[:, 0]).sum():
            message = f"{_NO_INTERVAL} This affects {count:,} of {len(table):,} intervals."
            warnings.warn(message, ElinferWarning, stacklevel=2)
        return table

    def _spread_notes(self, ends: Array) -> list[str]:
        return [_NO_INTERVAL] if np.isnan(ends).any() else super()._spread_notes(ends)

    def transform(self, function: Callable[[Any], Any], names: Any = None) -> Fit:
        """Refuse: a function's profile needs all the columns' conditions, without a penalty."""
        raise InputError("a penalized fit has no transform; fit only the columns that it uses")

    def _facts(self) -> dict[str, Any]:
        facts = {"columns": f"{self._profile.size:,}", "penalty": repr(self.penalty)}
        return super()._facts() | facts | {"calibration": self.calibration}


def _interval(part: Calibrated | None, alpha: float) -> Array:
    if part is None:
        return np.full(2, np.nan)
    return part.interval(alpha)


def _fixed_scales(scale: Any, d: int, labels: Labels) -> Array | None:
    """Check `scale`, and return what to divide the columns by, if anything."""
    if scale is None or (isinstance(scale, str) and scale == "estimate"):
        return None
    if isinstance(scale, str):
        raise InputError(
            f"scale must be 'estimate', a number or one for each column, got {scale!r}"
        )
    if hasattr(scale, "keys") and labels.columns and set(scale.keys()) >= set(labels.columns):
        scale = [scale[name] for name in labels.columns]
    scales = as_vector(scale, "scale", d if np.ndim(scale) else 1) * np.ones(d)
    if not np.all(scales > 0):
        position = int(scales.argmin())
        raise InputError(
            f"scale must be positive, got {scales[position]:g} for {labels.column(position)}"
        )
    return None if np.all(scales == 1) else scales


def _switch_note(rows: Observations, options: Options, penalty: Any, scale: Any) -> list[str]:
    if options.has_penalty or not isinstance(penalty, Ridge) or options.calibration_name != "auto":
        return []
    if scale is not None and not is_wide(rows.fewest, rows.n_columns):  # The caller asked for it.
        return []
    return [
        f"With {rows.n_columns:,} columns for {rows.n:,} independent rows, the test is penalized."
    ]


def _dominance_note(rows: Observations, labels: Labels) -> list[str]:
    columns, share = units.dominant_columns(rows)
    if not len(columns):
        return []
    named = ", ".join(labels.column(int(j)) for j in columns)
    return [
        f"A few columns dominate the test, with {share:.0%} of the variance ({named}). "
        "If that comes from their units, pass scale=."
    ]
