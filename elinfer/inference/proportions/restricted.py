"""The likeliest risks under a hypothesis, and the test and the interval that rest on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import rising_root, root_between
from elinfer.inference.proportions.exact import Count
from elinfer.inference.proportions.shares import Shares

# Slopes are taken this far inside the unit interval, at whose ends a ratio has none.
_MARGIN = 1e-7
_STRONGEST_PULL = 1e18
_MAX_ROUNDS = 200
_HOPELESS = 2000.0
_PARTS_OF_AN_EVENT = (1e-2, 1e-4, 1e-6, 1e-8)


def slopes_at(function: Contrast, risks: Array) -> Array:
    """Return a function's derivatives, by steps that stay between 0 and 1."""
    if isinstance(function, Linear):
        return function.matrix
    risks = np.clip(risks, _MARGIN, 1 - _MARGIN)
    steps = 1e-3 * np.minimum(risks, 1 - risks)
    above, below = (function.value(risks + sign * np.diag(steps)) for sign in (1, -1))
    return (above - below).T / (2 * steps)


@dataclass(eq=False)
class RestrictedRisks:
    """Hypotheses on a function that involves every one of some shares."""

    shares: Shares
    function: Contrast

    @cached_property
    def count(self) -> Count | None:
        """The count behind a single share of independent rows, whose law is known exactly."""
        shares = self.shares
        if shares.df is not None or self._slopes.shape != (1, 1):
            return None
        counts = shares.trials[0] * np.array([shares.estimate[0], 1.0])
        is_whole = np.abs(counts - counts.round()).max() < 1e-4
        return Count(*map(round, counts)) if is_whole else None

    @cached_property
    def _slopes(self) -> Array:
        return slopes_at(self.function, self.shares.inner)

    @cached_property
    def is_monotone(self) -> bool:
        """Whether no slope changes its sign when one share moves by three standard errors."""
        inner = self.shares.inner
        moves = np.diag(3 * self.shares.errors_at(inner))
        return isinstance(self.function, Linear) or all(
            np.all(slopes_at(self.function, risks) * self._slopes >= 0)
            for risks in np.vstack([inner + moves, inner - moves])
        )

    def _value(self, risks: Array) -> Array:
        return self.function.value(risks[None])[0]

    def risks(self, value: Array) -> Array | None:
        """Return the likeliest risks at which the function has a value, or None if none has."""
        seen = self._value(self.shares.estimate)
        if np.all((seen == value) | np.isnan(seen)):  # 0/0 is a limit of every ratio.
            return self.shares.estimate
        if len(value) > 1:
            return self._jointly(value)
        side = np.sign(value - seen)[0]

        def miss(risks: Array, _: Array) -> float:
            return float(np.arctan(side * (self._value(risks) - value)[0]))

        risks, is_met = self._follow(side, miss)
        # At a pole, the function jumps over the value.
        return risks if is_met and abs(miss(risks, value)) < 1e-4 * (1 + abs(value[0])) else None

    def pvalue(self, value: Array) -> float:
        if (risks := self.risks(value)) is None:
            return 0.0
        if self.count:
            return self.count.pvalue(risks[0])
        return self._pvalue_at(risks, slopes_at(self.function, risks))

    def end(self, side: int, alpha: float) -> float:
        """Return the lower (−1) or upper (1) end of a two-sided interval."""
        if self.count:
            return self._exact_end(side, lambda count: count.lower_end(alpha))
        goal = special.ndtri(alpha / 2)

        def miss(risks: Array, slopes: Array) -> float:
            return goal - special.ndtri(max(self._pvalue_at(risks, slopes[None]), 1e-300) / 2)

        return float(self._value(self._follow(side, miss)[0])[0])

    def bound(self, side: int, alpha: float) -> float:
        """Return an exact one-sided bound."""
        return self._exact_end(side, lambda count: count.bound(alpha))

    def tail(self, value: Array, side: int) -> float:
        """Return the exact p-value against the function lying on one side of a value."""
        assert self.count
        if (risks := self.risks(value)) is None:
            return float(side * (self._value(self.shares.inner) - value)[0] < 0)
        is_up = side * self._slopes[0, 0] > 0
        return self.count.tail(risks[0]) if is_up else self.count.mirrored.tail(1 - risks[0])

    def _exact_end(self, side: int, lower: Callable[[Count], float]) -> float:
        assert self.count
        is_up = side * self._slopes[0, 0] > 0
        risk = 1 - lower(self.count.mirrored) if is_up else lower(self.count)
        return float(self._value(np.array([risk]))[0])

    def _pvalue_at(self, risks: Array, slopes: Array) -> float:
        """Refer the smaller of the likelihood ratio and Pearson's statistic to χ² or F."""
        shares = self.shares
        statistic = min(shares.likelihood_ratio(risks), shares.pearson(risks))
        if not 0 < statistic < np.inf:
            return float(statistic == 0)
        loads = slopes * shares.errors_at(risks)
        lengths = np.maximum(np.linalg.norm(loads, axis=1), 1e-150)
        loads = loads / lengths[:, None]
        q = 1 if len(loads) == 1 else np.linalg.matrix_rank(loads)
        if len(risks) > 1 and not shares.are_separate:
            offset = slopes @ (risks - shares.estimate) / lengths if len(loads) > 1 else np.ones(1)
            walds = [_wald(offset, loads @ each @ loads.T) for each in shares.correlations]
            statistic *= min(walds) / max(_wald(offset, loads @ loads.T), 1e-300)
        if shares.df is None:
            return float(special.chdtrc(q, statistic * (1 - 1 / max(shares.trials.sum(), 2))))
        parts = np.sum(loads**2, axis=0)
        welch = parts.sum() ** 2 / np.sum(parts**2 / shares.df) if parts.any() else np.inf
        pvalue = float(special.fdtrc(q, min(welch, shares.most_df), statistic / q))
        return min(pvalue, _markov(shares.estimate[0], risks[0])) if len(risks) == 1 else pvalue

    def _follow(self, side: float, miss: Callable[[Array, Array], float]) -> tuple[Array, bool]:
        """Tilt along the function's slopes until `miss` is zero, and renew the slopes there.

        Return the risks, and whether `miss` got to zero before they could move no further.
        """
        shares = self.shares
        scales = shares.errors_at(shares.inner)

        def unit(slopes: Array) -> Array:
            return side * slopes[0] / np.linalg.norm(slopes[0] * scales)

        pull, step, last = unit(self._slopes), 1.0, np.inf
        for _ in range(_MAX_ROUNDS):
            risks, _ = found = self._tilted_until(pull, miss)
            # An infinite value on the other side only means that some share has yet to move.
            if isinstance(self.function, Linear) or not side * self._value(risks)[0] < np.inf:
                return found
            if not (slopes := slopes_at(self.function, risks)).any():
                return found
            move = unit(slopes) - pull
            if (size := float(np.linalg.norm(move * scales))) < 1e-6:
                return found
            step = step / 2 if size > 0.8 * last and step > 0.1 else step
            pull, last = pull + step * move, size
        raise ConvergenceError(
            "the likeliest risks were not found; the function should rise or fall steadily "
            "in each share, as a difference, a ratio or an odds ratio does"
        )

    def _tilted_until(
        self, pull: Array, miss: Callable[[Array, Array], float]
    ) -> tuple[Array, bool]:
        def along(strength: float) -> float:
            found = miss(self.shares.tilted(strength * pull), pull)
            return -1.0 if np.isnan(found) else found

        strength, is_met = rising_root(along, 4.0, _STRONGEST_PULL)
        return self.shares.tilted(strength * pull), is_met

    def _jointly(self, value: Array) -> Array | None:
        """Meet several equations, by linearizing them anew until they hold."""
        risks = self.shares.inner
        for _ in range(_MAX_ROUNDS):
            point = np.clip(risks, _MARGIN, 1 - _MARGIN)
            rows = slopes_at(self.function, point)
            found = self._on_plane(rows, value - self._value(point) + rows @ point)
            is_linear = isinstance(self.function, Linear)
            if found is None or is_linear or np.abs(found - risks).max() < 1e-7:
                return found
            risks = found
        raise ConvergenceError("the likeliest risks under the hypothesis were not found")

    def _on_plane(self, rows: Array, values: Array) -> Array | None:
        """Return the likeliest risks with ``rows @ risks = values``, from the concave dual."""
        shares = self.shares
        scales = shares.errors_at(shares.inner)
        left, sizes, _ = np.linalg.svd(rows * scales, full_matrices=False)
        whitening = (left / np.maximum(sizes, 1e-300))[:, sizes > 1e-10 * sizes[0]].T
        white, goals = whitening @ rows, whitening @ values
        if len(white) == len(scales):
            risks = np.linalg.solve(white, goals)
            risks = np.where(np.abs(risks - shares.estimate) < 1e-13, shares.estimate, risks)
            is_met = np.allclose(rows @ (risks := np.clip(risks, 0, 1)), values, 1e-9, 1e-12)
            return risks if is_met else None
        # A share of 0 or 1 puts a kink in the dual. A vanishing part of an event rounds it off.
        multiplier = np.zeros(len(white))
        for part in _PARTS_OF_AN_EVENT if shares.is_constant.any() else _PARTS_OF_AN_EVENT[-1:]:
            rounded = shares.with_part_of_event(part)
            multiplier = _climb_dual(rounded, white, goals, multiplier, part / 10)
        risks = rounded.tilted(multiplier @ white)
        if np.abs(misses := white @ risks - goals).max() <= 1e-5:
            return risks
        if shares.likelihood_ratio(risks) - 2 * multiplier @ misses > _HOPELESS + 10 * len(white):
            return None
        raise ConvergenceError("the likeliest risks under the hypothesis were not found")


def _climb_dual(shares: Shares, rows: Array, goals: Array, start: Array, tolerance: float) -> Array:
    """Run Newton's method on slopes alone, because large counts drown the dual's own rise."""

    def misses(multiplier: Array) -> Array:
        return rows @ shares.tilted(multiplier @ rows) - goals

    def slope(origin: Array, step: Array, length: float) -> float:
        return float(misses(origin + length * step) @ step)

    multiplier = start
    for _ in range(_MAX_ROUNDS):
        miss = misses(multiplier)
        if np.abs(miss).max() < tolerance or np.abs(multiplier).max() > _STRONGEST_PULL:
            break
        hessian = (rows * shares.give_at(shares.tilted(multiplier @ rows))) @ rows.T
        hessian += (1e-14 * hessian.trace() + 1e-30) * np.eye(len(rows))
        step = -np.linalg.solve(hessian, miss)
        multiplier = multiplier + step * root_between(partial(slope, multiplier, step), 0.0, 1.0)
    return multiplier


def _markov(seen: float, risk: float) -> float:
    """Return the two-sided p-value that Markov's inequality gives under any dependence.

    It decides where the cases are worth less than one event, whose likelihood is nearly flat.
    """
    return float(2 * risk / seen if risk < seen else 2 * (1 - risk) / max(1 - seen, 1e-300))


def _wald(offset: Array, covariance: Array) -> float:
    return float(offset @ np.linalg.solve(covariance + 1e-12 * np.eye(len(offset)), offset))
