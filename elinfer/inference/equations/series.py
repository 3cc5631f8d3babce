"""All intervals and p-values of a tall model from a pass or two, where each pass is dear.

At t standard errors from the estimate, the signed root of the statistic is t + a₂t² + a₃t³ + …,
and each term is about t/√n times the one before. Four exact values give the terms up to t⁵. Where
the next one would still matter, the chord method takes over.
"""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.equations.chord import Chord

# The error vanishes at a node, so two lie where 95% intervals end.
_NODES = np.array([-1.96, -1.0, 1.0, 1.96])
_POWERS = np.arange(2, 6)
# As a share of the root.
_TOLERANCE = 1e-8
_INVERSION_STEPS = 12


class Series:
    """It answers as `Chord` does, and remembers each direction's terms."""

    def __init__(self, chord: Chord) -> None:
        self._chord = chord
        self._terms: dict[bytes, Array] = {}

    def reach(self, slopes: Array, criticals: Array) -> Array:
        (terms, lengths), goals = self._along(slopes), np.sqrt(criticals)
        distances, errors = _inverse(terms, goals)
        rises = lengths * distances
        if (is_hard := ~(errors <= _TOLERANCE * goals)).any():
            rises[is_hard] = self._chord.reach(slopes[is_hard], criticals[is_hard])
        return rises

    def statistics(self, slopes: Array, rises: Array, ceilings: Array) -> Array:
        terms, lengths = self._along(slopes * np.where(rises < 0, -1, 1)[:, None])
        distances = np.abs(rises) / lengths
        roots, errors = _evaluate(terms, distances)
        found = np.where(errors <= _TOLERANCE * distances, np.minimum(roots**2, ceilings), np.nan)
        # That a value lies beyond the ceiling can be seen with few digits.
        limits, errors = _inverse(terms, np.sqrt(ceilings))
        found = np.where((errors < 0.1) & (distances > limits + 10 * errors), ceilings, found)
        if (is_hard := np.isnan(found)).any():
            found[is_hard] = self._chord.statistics(
                slopes[is_hard], rises[is_hard], ceilings[is_hard]
            )
        return found

    def _along(self, slopes: Array) -> tuple[Array, Array]:
        """Return the terms in each direction, and the standard errors."""
        normals, lengths = self._chord.normals(slopes)
        keys = [(each + 0.0).tobytes() for each in normals]
        new: dict[bytes, Array] = {}
        for key, normal in zip(keys, normals, strict=True):
            if key not in self._terms and (0.0 - normal).tobytes() not in new:
                new[key] = normal
        if new:
            roots = self._chord.roots(np.array([*new.values()]), _NODES)
            terms = (roots - _NODES) @ np.linalg.inv(_NODES ** _POWERS[:, None])
            for (key, normal), own in zip(new.items(), terms, strict=True):
                self._terms |= {key: own, (0.0 - normal).tobytes(): -own * (-1.0) ** _POWERS}
        return np.reshape([self._terms[key] for key in keys], (-1, len(_POWERS))), lengths


@np.errstate(all="ignore")
def _evaluate(terms: Array, distances: Array) -> tuple[Array, Array]:
    """Return the roots, and their errors."""
    roots = distances + np.sum(terms * distances[:, None] ** _POWERS, axis=1)
    # Terms fall most slowly if one far row makes them. With a score of ut, it adds uᵏ⁺¹tᵏ/(k + 1).
    u = np.max((np.abs(terms) * (_POWERS + 1))[:, -2:] ** (1 / (_POWERS[-2:] + 1)), axis=1)
    rest = u**7 / 7 / np.maximum(1 - u * np.maximum(distances, _NODES[-1]), 0)
    return roots, rest * distances**2 * np.abs(np.prod(distances[:, None] - _NODES, axis=1))


@np.errstate(all="ignore")
def _inverse(terms: Array, goals: Array) -> tuple[Array, Array]:
    """Return the distances at which the roots meet their goals, and their errors."""
    distances = goals
    for _ in range(_INVERSION_STEPS):
        roots, errors = _evaluate(terms, distances)
        distances = distances + goals - roots
    return distances, errors + 10 * np.abs(goals - roots)
