"""The fit of a function of another fit's parameters."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference import contrasts
from elinfer.inference.contrasts import Contrast, Smooth, selector
from elinfer.inference.fit import Fit
from elinfer.inference.profile import involves
from elinfer.inference.proportions.profile import ProportionProfile
from elinfer.inference.results import Test

_POINTS_CHECKED = 65
_REACH = 20.0


class TransformedFit(Fit):
    """An output that is a monotone function of one parameter has that parameter's tests."""

    _source: Fit
    _function: Contrast

    @cached_property
    def _slopes(self) -> Array:
        return self._function.jacobian(self._source._profile.estimate[None])[0]

    def _is_blind(self, rows: Array | None = None) -> Array:
        return involves(rows, self._source._is_blind(self._slopes))

    @cached_property
    def _dependence(self) -> Array:
        """Which parameters each output depends on, at the estimate or beside it."""
        profile = self._source._profile
        beside = profile.estimate + 0.1 * profile.errors * np.cos(np.arange(profile.size))
        return (self._slopes != 0) | (self._function.jacobian(beside[None])[0] != 0)

    def _curve(self, row: Array) -> tuple[int, Callable[[Array], Array]] | None:
        """Return the one parameter that a linear function of the outputs depends on, and how."""
        if len(used := np.flatnonzero(self._dependence[row != 0].any(axis=0))) != 1:
            return None

        def curve(points: Array) -> Array:
            thetas = np.tile(self._source._profile.estimate, (len(points), 1))
            thetas[:, used[0]] = points
            return self._function.value(thetas)[:, row != 0] @ row[row != 0]

        return int(used[0]), curve

    def _mapped(self, rows: Array, alpha: float) -> dict[int, Array]:
        """Return the accepted pieces of the functions that are monotone in one parameter."""
        curves = {k: found for k, row in enumerate(rows) if (found := self._curve(row))}
        source, chosen, mapped = self._source, [j for j, _ in curves.values()], {}
        ends = source._own_intervals(chosen, alpha)
        for (k, (j, curve)), (low, high) in zip(curves.items(), ends, strict=True):
            centre, error = source._profile.estimate[j], source._errors[j]
            # Infinite ends are approached in steps that grow, and stand for the curve's limits.
            span = np.clip(np.arcsinh((np.array([low, high]) - centre) / error), -_REACH, _REACH)
            values = curve(centre + error * np.sinh(_between(*span)))
            if np.all(values[1:] >= values[:-1]) or np.all(values[1:] <= values[:-1]):
                gaps = source._gaps(selector([j], source._profile.size), alpha)[0]
                cuts = curve(np.array([low, *gaps.ravel(), high]))
                cuts[[0, -1]] = np.where(np.isnan(cuts[[0, -1]]), values[[0, -1]], cuts[[0, -1]])
                mapped[k] = np.sort(cuts)
        return mapped

    def _intervals(self, rows: Array, alpha: float) -> Array:
        ends, is_open = np.empty((len(rows), 2)), np.ones(len(rows), dtype=bool)
        for k, cuts in self._mapped(rows, alpha).items():
            ends[k], is_open[k] = cuts[[0, -1]], False
        if is_open.any():
            ends[is_open] = super()._intervals(rows[is_open], alpha)
        return ends

    def _gaps(self, rows: Array, alpha: float) -> list[Array]:
        gaps = {k: cuts[1:-1].reshape(-1, 2) for k, cuts in self._mapped(rows, alpha).items()}
        if rest := [k for k in range(len(rows)) if k not in gaps]:
            gaps.update(zip(rest, super()._gaps(rows[rest], alpha), strict=True))
        return [gaps[k] for k in range(len(rows))]

    def _test(self, lhs: Array | None, value: Array) -> Test:
        if len(value) == 1 and (found := self._curve(np.ones(1) if lhs is None else lhs[0])):
            profile, (j, curve) = self._source._profile, found
            point = _preimage(curve, value[0], profile.estimate[j], profile.errors[j])
            if point is not None:
                return self._source._test(selector([j], profile.size), np.array([point]))
        return super()._test(lhs, value)

    def _statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        return np.full(len(rows), np.nan)  # A value may lie outside the function's range.


def _between(start: float, end: float) -> Array:
    return np.linspace(start, end, _POINTS_CHECKED)


def _is_monotone(values: Array) -> bool:
    steps = np.diff(values) if np.isfinite(values).all() else np.array([np.nan])
    return bool(np.all(steps >= 0) or np.all(steps <= 0))


def _preimage(curve: Callable[[Array], Array], value: float, centre: float, error: float) -> Any:
    """Return where a curve takes a value, if it gets there from the centre without turning."""
    from scipy.optimize import brentq

    before, after = curve(centre + error * np.array([-1e-3, 1e-3]))
    miss = value - curve(np.array([centre]))[0]
    start, step = centre, error * np.sign(miss * (after - before))
    for _ in range(60 if np.isfinite(step) else 0):
        values = curve(_between(start, start + step))
        if not _is_monotone(values) or (values[-1] - values[0]) * miss < 0:
            step /= 4
        elif (value - values[-1]) * miss > 0:
            start, step = start + step, 2 * step
        else:
            ends = start, start + step
            return brentq(
                lambda x: curve(np.array([x]))[0] - value, *ends, xtol=1e-12 * error + 1e-300
            )
    return None


def _or_nan(function: Callable[[Array], Any], size: int, theta: Array) -> Any:
    """Outside its domain, a function from `math` raises where NumPy's gives NaN."""
    try:
        return function(theta)
    except (ValueError, ArithmeticError):
        return np.full(size, np.nan)


def transformed(fit: Fit, function: Callable[[Any], Any], names: Any) -> Fit:
    profile, named = fit._profile, contrasts.by_name(function, fit.names)
    errors = np.where(profile.errors > 0, profile.errors, 1e-3)
    # Short steps stay clear of a ratio's pole, but must not drown in the estimate's rounding.
    steps = np.clip(1e-8 * np.abs(profile.estimate), 1e-5 * errors, 1e-2 * errors)
    with np.errstate(all="ignore"):
        given = np.ravel(named(profile.estimate.copy()))
    if len(given) and isinstance(given[0], Mapping | str | None):
        raise InputError("function must return a number or a list of them; pass names to name them")
    contrast = Smooth(partial(_or_nan, named, len(given)), steps)
    value = contrast.value(profile.estimate[None])[0]
    # A ratio over a share without events has no finite estimate, but it has an interval.
    has_limit = isinstance(profile, ProportionProfile) and profile.is_finite_inside(contrast)
    if not np.isfinite(value).all() and not has_limit:
        raise InputError(f"function is not finite at the estimate: it gives {value}")
    names = [names] if isinstance(names, str) else names
    if names is None and isinstance(function, np.ufunc):
        names = fit._description.labels.columns
    if names is not None and len(names) != len(value):
        raise InputError(f"function gives {len(value)} values, but there are {len(names)} names")
    labels = fit._description.labels._replace(columns=names and tuple(names))
    title = f"{fit._description.title}: a function of the parameters"
    description = fit._description._replace(title=title, labels=labels)
    found = TransformedFit(profile.restrict(contrast), description, _source=fit, _function=contrast)
    if not found._dependence.any(axis=1).all():
        raise InputError("function gives a value that does not change with the parameters")
    return found
