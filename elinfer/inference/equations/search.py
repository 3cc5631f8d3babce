"""The lowest statistic on a hypothesis, and the accepted set, over all known valleys."""

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.equations.cold_starts import Rings
from elinfer.inference.equations.continuation import Hypotheses
from elinfer.inference.equations.estimation import Estimate
from elinfer.inference.equations.minima import descend_from, dips
from elinfer.inference.equations.objective import State
from elinfer.inference.equations.rays import Rays
from elinfer.inference.pieces import scan, tangent_grid, union

# In the units of a grid. A value that is accepted this far out stands for infinity.
_FAR, _FAR_IF_NONLINEAR = 1e5, 1e3


class Search:
    """Tests and sets of one contrast. Both take the lowest over the same starts, and so agree."""

    def __init__(self, fitted: Estimate, contrast: Contrast) -> None:
        self.fitted, self.continuation, self.contrast = fitted, fitted.continuation, contrast
        self._is_linear = isinstance(contrast, Linear)
        #: Paths through a weak model are slow and break off, and its cold starts need none.
        self.is_cold = fitted.is_weak and self._is_linear
        self._rings: dict[bytes, Rings] = {}

    def __reduce__(self) -> tuple[type["Search"], tuple[Estimate, Contrast]]:
        return Search, (self.fitted, self.contrast)

    def minima(self, hypotheses: Hypotheses) -> tuple[Array, State]:
        """Return the statistic of each hypothesis, or NaN, and the state that the search left."""
        fitted, every = self.fitted, np.arange(len(hypotheses.values))
        state, minima = fitted.copies(len(every)), np.full(len(every), np.nan)
        if starts_cold := self.is_cold or not self._is_linear:
            self._add_cold(minima, state, hypotheses, every)
        chosen = every[np.isnan(minima)] if self.is_cold else every
        self._add_path(minima, state, hypotheses, chosen, fitted.state)
        for k, height in enumerate(() if self.is_cold else fitted.rivals.statistics):
            chosen = every[~(minima <= height)]
            self._add_path(minima, state, hypotheses, chosen, fitted.rivals.take([k]))
        if not starts_cold:
            chosen = every[~(minima - fitted.minimum < fitted.strength / 2)]
            self._add_cold(minima, state, hypotheses, chosen)
        return fitted.excess(minima, state.thetas), state

    def _add_path(
        self, minima: Array, state: State, hypotheses: Hypotheses, chosen: Array, start: State
    ) -> None:
        """Follow a minimum, until it has risen past what other starts have found."""
        other, give_up = start.take(0 * chosen), np.nan_to_num(minima[chosen], nan=np.inf)
        found = self.continuation.follow(other, hypotheses.take(chosen), give_up)
        if start is self.fitted.state:  # A search that fails reports how far this path got.
            is_open = np.isnan(minima[chosen])
            state.put(chosen[is_open], other.take(is_open))
        _improve(minima, state, found, other, chosen)

    def _add_cold(self, minima: Array, state: State, hypotheses: Hypotheses, chosen: Array) -> None:
        own = hypotheses.take(chosen)
        if len(chosen) and len((starts := self._starts(own))[0]):
            found, other, owners = descend_from(self.continuation, own, *starts)
            _improve(minima, state, found, other, chosen[owners])

    def _starts(self, hypotheses: Hypotheses) -> tuple[Array, Array]:
        """Return starts, and the number of the hypothesis that each is for."""
        if self._is_linear and self.fitted.form is not None:
            return dips(self.fitted.form, self.continuation, hypotheses)
        if self._is_linear or hypotheses.values.shape[1] > 1:
            return np.empty(0), np.empty(0)
        pairs = zip(hypotheses.rows[:, 0], hypotheses.values[:, 0], strict=True)
        starts = [self._rings_of(row).crossings(value) for row, value in pairs]
        return np.vstack(starts), np.repeat(np.arange(len(starts)), list(map(len, starts)))

    def _rings_of(self, row: Array) -> Rings:
        if (key := row.tobytes()) not in self._rings:
            origin = Hypotheses(self.contrast, row[None, None], np.zeros((1, 1)))
            self._rings[key] = Rings(self.continuation, origin)
        return self._rings[key]

    def ray_ends(self, rows: Array, criticals: Array, start: State | None = None) -> Array:
        """Return where the valley of the estimate, or of a rival, rises to the critical values."""
        fitted = self.fitted
        start = fitted.state if start is None else start
        errors = self._errors(rows)
        directions = np.column_stack([-errors, errors]).reshape(-1, 1)
        both = np.repeat(rows, 2, axis=0)[:, None]
        origins = Hypotheses(self.contrast, both, both @ self.contrast.value(start.thetas)[0])
        distances = Rays(fitted, origins, directions, np.repeat(criticals, 2), start).ends()
        return (origins.values + distances[:, None] * directions).reshape(-1, 2)

    def _errors(self, rows: Array) -> Array:
        slopes = rows @ self.contrast.jacobian(self.fitted.state.thetas)[0]
        return np.hypot.reduce(slopes @ self.continuation.basis, axis=1, initial=0.0)

    def sets(self, rows: Array, criticals: Array, ends: Array) -> list[Array]:
        """Return each row's pieces, given the ends of the estimate's valley (NaN if unknown)."""
        fitted, pieces = self.fitted, [[own[None]] for own in ends]
        for k, height in enumerate(() if self.is_cold else fitted.rivals.statistics):
            if (near := np.flatnonzero(height - fitted.minimum < criticals)).size:
                found = self.ray_ends(rows[near], criticals[near], fitted.rivals.take([k]))
                for place, own in zip(near, found, strict=True):
                    pieces[place].append(own[None])
        is_odd = ~np.isfinite(ends).all(axis=1) | (criticals >= fitted.strength / 2)
        is_odd |= fitted.is_weak
        odd = [k for k in np.flatnonzero(is_odd & np.isfinite(criticals)) if self.can_scan(rows[k])]
        for place, own in zip(odd, self._scan(rows[odd], criticals[odd]), strict=True):
            pieces[place].append(own)
        for place in np.flatnonzero(np.isinf(criticals)):
            pieces[place].append(np.array([[-np.inf, np.inf]]))
        return [union(np.vstack(own)) for own in pieces]

    def can_scan(self, row: Array) -> bool:
        return self.fitted.form is not None if self._is_linear else self._rings_of(row).is_bent

    def _cold_statistics(self, rows: Array, values: Array) -> Array:
        hypotheses = Hypotheses(self.contrast, rows[:, None], values[:, None])
        state, minima = self.fitted.copies(len(rows)), np.full(len(rows), np.nan)
        self._add_cold(minima, state, hypotheses, np.arange(len(rows)))
        return self.fitted.excess(minima, state.thetas)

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
            values.append(self._rings_of(row).landmarks())
            far = _FAR_IF_NONLINEAR * error
        grid = np.concatenate([*values, estimate + far * np.array([-1, -0.01, 0.01, 1])])
        return np.unique(grid[np.abs(grid - estimate) <= 1.001 * far])

    def own_ends(self, rows: Array, criticals: Array) -> Array:
        """Return the ends of the estimate's valley, with NaN where a scan must find them."""
        ends, can_scan = np.full((len(rows), 2), np.nan), np.array(list(map(self.can_scan, rows)))
        is_open = np.ones(len(rows), dtype=bool)
        if not self._is_linear and can_scan.any():
            # A path would creep up to a pole that the test accepts.
            own, centre = rows[can_scan], self.contrast.value(self.fitted.state.thetas)[0]
            far = _FAR_IF_NONLINEAR * self._errors(own)
            sides = [self._cold_statistics(own, own @ centre + each) for each in (-far, far)]
            is_open[can_scan] = ~(np.maximum(*sides) < criticals[can_scan])
        try:
            if is_open.any():
                ends[is_open] = self.ray_ends(rows[is_open], criticals[is_open])
        except ConvergenceError:
            if not can_scan[is_open].all():
                raise
        return ends


def _improve(minima: Array, state: State, found: Array, other: State, places: Array) -> None:
    is_lower = np.isfinite(found) & ~(minima[places] <= found)
    minima[places[is_lower]] = found[is_lower]
    state.put(places[is_lower], other.take(is_lower))
