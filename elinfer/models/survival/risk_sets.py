"""Who is at risk at each event time, and Kaplan and Meier's curve under any weights."""

from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array, Matrix
from elinfer.compilation import compiled

# Late entry takes rows out of a running sum again, which leaves this much of the weight behind.
_ROUNDING = 1e-13
_DENSE_CELLS = 30_000


@compiled
def _running_sums(values: Array, is_origin: Array, is_backward: bool) -> Array:
    """Sum each stratum on its own, so that a large one does not drown a small one in rounding."""
    count, width = values.shape
    sums = np.zeros((count, width))
    for step in range(count):
        slot = count - 1 - step if is_backward else step
        before = slot + 1 if is_backward else slot - 1
        if not is_origin[slot]:
            for k in range(width):
                sums[slot, k] = values[slot, k] + (sums[before, k] if step else 0.0)
    return sums


class Steps(NamedTuple):
    """A product-limit curve, with one entry for each slot."""

    at_risk: Array
    #: The weight that is at risk and has no event then.
    surviving: Array
    survival: Array


class RiskSets:
    """Each stratum has a *slot* for its origin, and then one for each of its event times.

    A row is at risk after its entry, up to and including its time. So a row that is censored at
    an event's time counts as at risk then.
    """

    def __init__(self, time: Array, event: Array, entry: Array, strata: Array) -> None:
        from scipy.sparse import csc_array

        self.event, n = event > 0, len(time)
        is_late = entry > -np.inf
        clock, ranks = np.unique(np.r_[-np.inf, time, entry[is_late]], return_inverse=True)
        # Keys order the origins, the times and the entries by stratum, and then by the clock.
        origins = np.arange(strata.max() + 1) * len(clock)
        keys, places = np.arange(len(clock)), ranks
        if len(origins) > 1:
            keys = np.r_[origins, origins[np.append(strata, strata[is_late])] + ranks[1:]]
            keys, places = np.unique(keys, return_inverse=True)
        places, is_slot = places[len(origins) :], keys % len(clock) == 0
        is_slot[places[:n][self.event]] = True
        self.strata, self.times = keys[is_slot] // len(clock), clock[keys[is_slot] % len(clock)]
        self.is_origin = np.isinf(self.times)
        slots, shape = (np.cumsum(is_slot) - 1)[places], (len(self.times), n)

        def matrix(is_listed: Array, slots: Array) -> Matrix:
            ends = np.append(0, np.cumsum(is_listed))
            return quickest(csc_array((np.ones(len(slots)), slots, ends), shape))

        self._events = matrix(self.event, slots[:n][self.event])
        # Summed backward, this adds each row at its last slot and takes it out before its entry.
        self._moves = matrix(np.ones(n, dtype=int), slots[:n])
        if is_late.any():
            self._moves -= matrix(is_late, slots[n:])
        self._moves_by_row, self._events_by_row = self._moves.T, self._events.T

    def running(self, values: Array, is_backward: bool = False) -> Array:
        """Sum the slots' values up to each slot, or from it on. Origins hold zero."""
        columns = np.ascontiguousarray(values.reshape(len(values), -1))
        return _running_sums(columns, self.is_origin, is_backward).reshape(values.shape)

    def at_risk(self, values: Array) -> Array:
        """Sum the rows' values over each slot's risk set."""
        return self.running(self._moves @ values, True)

    def at_events(self, values: Array) -> Array:
        """Sum the rows' values over each slot's events."""
        return self._events @ values

    def while_at_risk(self, values: Array) -> Array:
        """Sum the slots' values over each row's time at risk."""
        return self._moves_by_row @ self.running(values)

    def at_own_event(self, values: Array) -> Array:
        """Give each row the value of its event's slot, and zero if it is censored."""
        return self._events_by_row @ values

    def slots_of(self, stratum: int) -> slice:
        return slice(*np.searchsorted(self.strata, [stratum, stratum + 1]).tolist())

    def product_limit(self, weights: Array) -> Steps:
        at_risk, events = self.at_risk(weights), self.at_events(weights)
        surviving = at_risk - events
        surviving[np.abs(surviving) <= _ROUNDING * weights.sum()] = 0.0
        kept = np.where(events == 0, 1.0, surviving * reciprocal(at_risk))
        with np.errstate(divide="ignore", invalid="ignore"):
            return Steps(at_risk, surviving, np.exp(self.running(np.log(kept))))

    def log_gradient(self, steps: Steps, terms: Array) -> Array:
        """Return the derivatives in the rows' weights of ``log(survival) @ terms``."""
        tails = self.running(terms, True)
        spared, exposed = (
            tails * reciprocal(each)[:, None] for each in (steps.surviving, steps.at_risk)
        )
        return self.while_at_risk(spared - exposed) - self.at_own_event(spared)


def quickest(matrix: Matrix) -> Matrix:
    """Return a small sparse matrix as a dense one, whose products have far less overhead."""
    return matrix.toarray() if np.prod(matrix.shape) <= _DENSE_CELLS else matrix


def reciprocal(values: Array) -> Array:
    """Return 1/values, and 0 for an empty set."""
    return np.divide(1.0, values, out=np.zeros_like(values), where=values != 0)
