"""The lowest statistic on a hypothesis, and the accepted set, over all known basins."""

from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import find_crossings, warn_of_open_end
from elinfer.inference.equations.cold_starts import Rings
from elinfer.inference.equations.continuation import Hypotheses
from elinfer.inference.equations.estimation import Estimate
from elinfer.inference.equations.far_start import FarStart
from elinfer.inference.equations.minima import dips
from elinfer.inference.equations.objective import MemoryObjective, State
from elinfer.inference.equations.paths import follow
from elinfer.inference.equations.rays import ray_ends
from elinfer.inference.pieces import scan, tangent_grid
from elinfer.program.status import Status

# In the units of a grid. A value that is accepted this far out stands for infinity.
_FAR, _FAR_IF_NONLINEAR = 1e5, 1e3
_RANDOM_STARTS, _DESCENTS, _MOST_BASINS = 200, 8, 4
# A statistic this many times its quadratic approximation has met the hull. Below 2, none rejects.
_STEEP, _HARMLESS = 1.5, 2.0

#: States to follow, and the number of the hypothesis that each is for.
Starts = tuple[State, Array]


class _Lowest:
    """The lowest minimum so far on each of some hypotheses, or NaN."""

    def __init__(self, fitted: Estimate, hypotheses: Hypotheses, ceilings: Any = np.inf) -> None:
        self.fitted, self.hypotheses, self.ceilings = fitted, hypotheses, ceilings
        self.state = fitted.copies(len(hypotheses.values))
        self.minima = np.full(len(hypotheses.values), np.nan)

    @property
    def limits(self) -> Array:
        return np.fmin(self.minima, self.ceilings)

    @property
    def statistics(self) -> Array:
        return self.fitted.excess(self.minima, self.state.thetas)

    def add(self, starts: list[Starts]) -> tuple[Array, State]:
        """Follow some starts in one batch. Return what each has found."""
        state, owners = _joined([*starts, (self.fitted.copies(0), np.arange(0))])
        own, limits = self.hypotheses.take(owners), self.limits[owners]
        found = follow(self.fitted.continuation, state, own, limits, owners=owners)
        lower = np.flatnonzero(np.isfinite(found) & ~(self.minima[owners] <= found))
        lower = lower[np.argsort(-found[lower])]  # Of several for one hypothesis, the last stays.
        self.minima[owners[lower]] = found[lower]
        self.state.put(owners[lower], state.take(lower))
        return found, state


class Search:
    """Tests and sets of one contrast. Both take the lowest over the same starts, and so agree."""

    def __init__(self, fitted: Estimate, contrast: Contrast, far_start: FarStart | None) -> None:
        self.fitted, self.continuation, self.contrast = fitted, fitted.continuation, contrast
        #: A point near another local minimum of the hypotheses.
        self.far_start = far_start
        self._is_linear = isinstance(contrast, Linear)
        #: Paths through a weak model are slow and break off, and its cold starts need none.
        self.is_cold = fitted.is_weak and self._is_linear
        is_plain = self._is_linear and fitted.form is None
        self._is_small = is_plain and fitted.has_few_units
        self._rings: dict[bytes, Rings] = {}

    def __reduce__(self) -> tuple[type["Search"], tuple[Estimate, Contrast, FarStart | None]]:
        return Search, (self.fitted, self.contrast, self.far_start)

    def minima(self, hypotheses: Hypotheses, ceilings: Any = np.inf) -> tuple[Array, State]:
        """Return each statistic, and the state that the search left.

        It is NaN where the search failed, and infinite where it rose past its ceiling.
        """
        fitted, every = self.fitted, np.arange(len(hypotheses.values))
        found = _Lowest(fitted, hypotheses, fitted.minimum + ceilings)
        if starts_cold := self.is_cold or not self._is_linear:
            found.add(self._cold(hypotheses, every))
        chosen = every[np.isnan(found.minima)] if self.is_cold else every
        others = [] if self.is_cold else self._other_basins(hypotheses, found.limits)
        minima, state = found.add([(fitted.copies(len(chosen)), chosen), *others])
        # A search that fails reports how far the estimate's own path got.
        failed = np.flatnonzero(np.isnan(found.minima[chosen]))
        found.minima[chosen[failed]] = minima[failed]
        found.state.put(chosen[failed], state.take(failed))
        if not starts_cold:
            is_loose = ~(found.limits - fitted.minimum < fitted.confining)
            found.add(self._cold(hypotheses, every[is_loose]))
        return found.statistics, found.state

    def _other_basins(self, hypotheses: Hypotheses, limits: Array) -> list[Starts]:
        starts = self._rivals(limits)
        every, far = np.arange(len(limits)), self.far_start
        if far is not None and hypotheses.values.shape[1] < len(self.fitted.theta):
            starts.append((far.state.take(0 * every), every))
            if self._is_linear:  # That path is lost where a far unit's residual changes its sign.
                starts.append(self._on(hypotheses, far.starts(hypotheses), every))
        return starts

    def _rivals(self, limits: Array) -> list[Starts]:
        """Return the other minima of the whole statistic, for each limit that they are below."""
        rivals = self.fitted.rivals
        which, owners = np.nonzero(rivals.statistics[:, None] < limits)
        return [(rivals.take(which), owners)]

    def _cold(self, hypotheses: Hypotheses, chosen: Array) -> list[Starts]:
        """Return the starts that instruments or a function's bend give for some hypotheses."""
        own, form = hypotheses.take(chosen), self.fitted.form
        if len(chosen) and self._is_linear and form is not None:
            thetas, owners = dips(form, self.continuation, own)
        elif len(chosen) and not self._is_linear and own.values.shape[1] == 1:
            pairs = zip(own.rows[:, 0], own.values[:, 0], strict=True)
            each = [self._rings_of(row).crossings(value) for row, value in pairs]
            thetas, owners = np.vstack(each), np.repeat(np.arange(len(each)), [*map(len, each)])
        else:
            return []
        return [self._on(hypotheses, thetas, chosen[owners])] if len(owners) else []

    def _on(self, hypotheses: Hypotheses, thetas: Array, owners: Array) -> Starts:
        thetas, is_there = self.continuation.restore(thetas, hypotheses.take(owners))
        state = self.continuation.objective.evaluate(thetas)
        state.statistics[~is_there] = np.inf
        return state, owners

    def _rings_of(self, row: Array) -> Rings:
        if (key := row.tobytes()) not in self._rings:
            origin = Hypotheses(self.contrast, row[None, None], np.zeros((1, 1)))
            self._rings[key] = Rings(self.continuation, origin)
        return self._rings[key]

    def is_steep(self, statistics: Array | float, nearest: Array) -> Array:
        """Say which paths may have run into a dead end, given their hypotheses' nearest points."""
        usual = np.maximum(_STEEP * self.continuation.distances(nearest) ** 2, _HARMLESS)
        return (statistics > usual) & self._is_small

    def scattered(self, hypotheses: Hypotheses) -> tuple[Array, State, list[Status]]:
        """Descend from starts that need no path. Return the statistics, or NaN and the reason."""
        starts = [self._scatter(hypotheses, k) for k in range(len(hypotheses.values))]
        (found := _Lowest(self.fitted, hypotheses)).add(starts)
        return found.statistics, found.state, [_why_none(own) for own, _ in starts]

    def _scatter(self, hypotheses: Hypotheses, place: int) -> Starts:
        """Return the best of many points on one hypothesis; none if it is proved impossible."""
        continuation, objective = self.continuation, self.continuation.objective
        hypothesis = continuation.framed(self.fitted.state.thetas, hypotheses.take([place]))
        nearest = continuation.restore(self.fitted.state.thetas, hypothesis)[0][0]
        if (starts := self._feasible_starts(nearest, hypothesis)) is None:
            free = continuation.basis @ continuation.split(nearest[None], hypothesis)[1][0]
            count = _RANDOM_STARTS if isinstance(objective, MemoryObjective) else 1
            spreads = np.linspace(0, 3 + continuation.distances(nearest[None])[0], count)[:, None]
            noise = objective.options.generator(2**30).standard_normal((count, free.shape[1]))
            starts = np.nan_to_num(nearest + spreads * noise @ free.T)
        if not len(starts):
            return self.fitted.copies(0), np.empty(0, dtype=int)
        thetas, is_there = continuation.restore(starts, hypothesis.take([0] * len(starts)))
        best = np.argsort(np.where(is_there, objective.statistics(thetas), np.inf))[:_DESCENTS]
        return self._on(hypotheses, thetas[best], np.full(len(best), place))

    def detour(self, hypothesis: Hypotheses, reached: State) -> tuple[float, State]:
        """Go on in another basin, from where a path has met a dead end."""
        there = hypothesis._replace(values=hypothesis.values - hypothesis.misses(reached.thetas))
        nearest = self.continuation.restore(self.fitted.state.thetas, there)[0]
        height = reached.statistics[0] - self.fitted.minimum
        if not self.is_steep(height, nearest)[0]:
            return np.nan, reached
        (statistic,), state, _ = self.scattered(there)
        if not statistic < 0.999 * height:
            return np.nan, reached
        minima = follow(self.continuation, state, hypothesis)
        return float(self.fitted.excess(minima, state.thetas)[0]), state

    def _feasible_starts(self, nearest: Array, hypothesis: Hypotheses) -> Array | None:
        """Return the model's own starts: none if it proves a hypothesis impossible."""
        continuation, objective = self.continuation, self.continuation.objective
        needs_hull = objective.options.divergence.weight_range[0] >= 0
        is_plain = self._is_linear and not objective.options.augment
        if not (needs_hull and is_plain and isinstance(objective, MemoryObjective)):
            return None
        free = continuation.basis @ continuation.split(nearest[None], hypothesis)[1][0]
        return objective.model.feasible_starts(nearest, free)

    def _last_possible(self, row: Array, value: float, side: int) -> float:
        """Return the value beyond which the model proves all others impossible."""
        step = side * self._errors(row[None])[0]

        def statistics(_: Array, distances: Array) -> Array:
            values = value + step * distances[:, None]
            hypothesis = Hypotheses(self.contrast, row[None, None], values)
            nearest = self.continuation.restore(self.fitted.state.thetas, hypothesis)[0][0]
            starts = self._feasible_starts(nearest, hypothesis)
            return np.array([0.0 if starts is None or len(starts) else np.inf])

        return float(value + step * find_crossings(statistics, np.ones(1), may_jump=True)[0])

    def _opened(self, rows: Array, ends: Array, is_stalled: Array) -> Array:
        """Move the ends whose paths broke off out, so that they leave no accepted value behind."""
        for k, side in np.argwhere(is_stalled):
            ends[k, side] = self._last_possible(rows[k], ends[k, side], 2 * side - 1)
            warn_of_open_end()
        return ends

    def _ends(self, rows: Array, criticals: Array, starts: State) -> tuple[Array, Array]:
        """Return where the basins of starts rise to each side's critical value, and which broke."""
        errors = self._errors(rows)
        directions = np.column_stack([-errors, errors]).reshape(-1, 1)
        both = np.repeat(np.arange(len(rows)), 2)
        origins, starts = Hypotheses(self.contrast, rows[both, None], directions), starts.take(both)
        origins = origins._replace(values=origins.at(starts.thetas))
        gone, is_stalled = ray_ends(self.fitted, starts, origins, directions, criticals.ravel())
        ends = origins.values + gone[:, None] * directions
        return ends.reshape(-1, 2), is_stalled.reshape(-1, 2)

    def _errors(self, rows: Array) -> Array:
        slopes = rows @ self.contrast.jacobian(self.fitted.state.thetas)[0]
        return np.hypot.reduce(slopes @ self.continuation.basis, axis=1, initial=0.0)

    def sets(self, rows: Array, criticals: Array, ends: Array) -> list[AcceptedSet]:
        """Return each row's set, given those ends of the estimate's basin that are known."""
        fitted, is_finite = self.fitted, np.isfinite(criticals)
        can_scan = np.array(list(map(self.can_scan, rows)), dtype=bool)
        has_paths = criticals < (fitted.confining if self.is_cold else np.inf)
        ends[~has_paths] = np.nan
        is_open = np.isnan(ends).any(axis=1) & has_paths
        if not self._is_linear and can_scan.any():
            # A path would creep up to a pole that the test accepts.
            own, centre = rows[can_scan], self.contrast.value(fitted.state.thetas)[0]
            far = _FAR_IF_NONLINEAR * self._errors(own)
            sides = [self._cold_statistics(own, own @ centre + each) for each in (-far, far)]
            is_open[can_scan] &= ~(np.maximum(*sides) < criticals[can_scan])
        limits = np.where(has_paths, fitted.minimum + criticals, -np.inf)
        may_scan = can_scan & (self.is_cold or not self._is_linear)
        pieces = self._basins(rows, criticals, limits, ends, np.flatnonzero(is_open), may_scan)
        if len(fitted.theta) > 1 and (self._is_small or self.far_start):
            self._extend(pieces, rows, criticals)
        is_odd = ~np.isfinite(ends).all(axis=1) | (criticals >= fitted.confining)
        is_odd |= fitted.is_weak and not self._is_linear
        odd = np.flatnonzero(is_odd & is_finite & can_scan)
        for place, own in zip(odd, self._scan(rows[odd], criticals[odd]), strict=True):
            pieces[place] = np.vstack([pieces[place], own])
        pairs = zip(pieces, is_finite, strict=True)
        return [AcceptedSet(own if is_cut else [-np.inf, np.inf]) for own, is_cut in pairs]

    def _basins(
        self, rows: Array, criticals: Array, limits: Array, ends: Array, own: Array, may_scan: Array
    ) -> list[Array]:
        """Return each row's pieces in the known basins, and fill in the `own` rows' ends."""
        starts, count = [(self.fitted.copies(len(own)), own), *self._rivals(limits)], len(own)
        known = sum(len(places) for _, places in starts)
        if self.far_start is not None and len(self.fitted.theta) > 1:
            state = self.far_start.state.take([0] * len(rows))
            there = Hypotheses(self.contrast, rows[:, None], limits[:, None])
            minima = follow(self.continuation, state, there._replace(values=there.at(state.thetas)))
            starts.append((state.take(minima < limits), np.flatnonzero(minima < limits)))
        state, places = _joined(starts)
        if not len(places):
            return list(ends[:, None])
        goals = criticals[places, None].repeat(2, axis=1)
        goals[:count] *= np.isnan(ends[own])
        spans, is_stalled = self._ends(rows[places], goals, state)
        is_left = is_stalled[:count] & may_scan[own, None]
        spans[:count] = np.where(is_left | ~np.isnan(ends[own]), ends[own], spans[:count])
        is_stalled[:count][is_left] = is_stalled[known:] = False
        ends[own] = self._opened(rows[places], spans, is_stalled)[:count]
        return [np.vstack([each, spans[places == k]]) for k, each in enumerate(ends)]

    def _extend(self, pieces: list[Array], rows: Array, criticals: Array) -> None:
        """Add the pieces of other basins that go on where the known ones end."""
        probed = np.full(1, np.nan)
        for _ in range(_MOST_BASINS):
            ends = np.array([AcceptedSet(own).span for own in pieces])
            is_new = np.isfinite(ends + criticals[:, None]) & (ends != probed)
            (places, sides), probed = np.nonzero(is_new), ends
            if not len(places):
                break
            state, chosen = self._beyond(rows[places], ends[is_new], criticals[places])
            if not len(chosen):
                break
            places, sides = places[chosen], sides[chosen]
            spans, is_stalled = self._ends(rows[places], criticals[places].repeat(2), state)
            is_stalled &= sides[:, None] == [0, 1]  # The other path led back among known pieces.
            spans = self._opened(rows[places], spans, is_stalled)
            for place, own in zip(places, spans, strict=True):
                pieces[place] = np.vstack([pieces[place], own])

    def _beyond(self, rows: Array, ends: Array, criticals: Array) -> Starts:
        """Return the accepted minima of other basins at some ends, and which end each is for."""
        fitted, count = self.fitted, len(ends)
        centres = rows @ self.contrast.value(fitted.state.thetas)[0]
        # Right at an end, the other basin may not have parted from this one yet.
        values, both = np.append(ends, ends + (ends - centres) / 2), np.tile(np.arange(count), 2)
        hypotheses = Hypotheses(self.contrast, rows[both, None], values[:, None])
        nearest = self.continuation.restore(fitted.copies(2 * count).thetas, hypotheses)[0]
        steep = np.flatnonzero(self.is_steep(criticals, nearest[:count]))
        starts = [self._scatter(hypotheses, k) for k in steep.tolist()]
        limits = fitted.minimum + 2 * criticals[both] + 5
        if self.far_start is not None and self._is_linear:
            starts += [(fitted.copies(count), count + both[:count])]
            starts += self._other_basins(hypotheses, limits)
        (found := _Lowest(fitted, hypotheses, limits)).add(starts)
        is_lower = found.statistics < 0.999 * criticals[both]
        return found.state.take(is_lower), both[is_lower]

    def can_scan(self, row: Array) -> bool:
        return self.fitted.form is not None if self._is_linear else self._rings_of(row).is_bent

    def _cold_statistics(self, rows: Array, values: Array) -> Array:
        hypotheses = Hypotheses(self.contrast, rows[:, None], values[:, None])
        (found := _Lowest(self.fitted, hypotheses)).add(
            self._cold(hypotheses, np.arange(len(rows)))
        )
        return found.statistics

    def _scan(self, rows: Array, criticals: Array) -> list[Array]:
        fitted = self.fitted
        estimates = rows @ self.contrast.value(fitted.state.thetas)[0]

        def statistics(lines: Array, values: Array) -> Array:
            found = self._cold_statistics(rows[lines], values)
            return np.where(values == estimates[lines], 0.0, found)

        grids = map(self._grid, rows, estimates, self._errors(rows))
        return scan(statistics, list(grids), criticals) if len(rows) else []

    def _grid(self, row: Array, estimate: float, error: float) -> Array:
        """Return values to try. A weak estimate and its error say little about where to look."""
        fitted, form = self.fitted, self.fitted.form
        values = [np.array([estimate]), tangent_grid(estimate, 2 * error)]
        if len(fitted.rivals.thetas):
            values.append(self.contrast.value(fitted.rivals.thetas) @ row)
        if self._is_linear and form is not None:
            slopes = row @ self.contrast.jacobian(fitted.state.thetas)[0]
            inverse = np.linalg.pinv(form.total[:, 1:])
            least_squares = -inverse @ form.total[:, 0]
            spread = np.linalg.norm(form.total @ np.append(1.0, least_squares))
            scale = float(spread * np.linalg.norm(slopes @ inverse))
            centre = self.contrast.value(least_squares[None])[0] @ row
            narrow = 3 * scale / np.sqrt(self.continuation.objective.n)
            values += [tangent_grid(centre, scale), tangent_grid(centre, narrow)]
            far = _FAR * scale + 10 * (abs(estimate - centre) + 20 * error)
        else:
            values.append(marks := self._rings_of(row).landmarks())
            # Beside a pole the error is huge, and values that far out are too near it to follow.
            middle = np.nanmedian(marks)
            usual = np.nanquantile(np.abs(marks - middle), 0.75, method="lower")
            far = min(
                _FAR_IF_NONLINEAR * error, _FAR_IF_NONLINEAR * usual + 10 * abs(estimate - middle)
            )
        grid = np.concatenate([*values, estimate + far * np.array([-1, -0.01, 0.01, 1])])
        return np.unique(grid[np.abs(grid - estimate) <= 1.001 * far])


def _joined(starts: list[Starts]) -> Starts:
    states, owners = zip(*starts, strict=True)
    return State(*map(np.concatenate, zip(*states, strict=True))), np.concatenate(owners)


def _why_none(starts: State) -> Status:
    """Return what it means if no descent from some starts finds a minimum."""
    if not len(starts.thetas):
        return Status.OUTSIDE_HULL
    was_found = np.isfinite(starts.statistics).any()
    return Status.NOT_CONVERGED if was_found else Status.NO_FEASIBLE_POINT_FOUND
