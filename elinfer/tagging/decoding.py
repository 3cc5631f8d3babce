"""From scores to the probabilities of tags, by beam search over the last two tags."""

import math

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled

#: In place of a tag's number, for a word that has none.
UNTAGGED = -1

_FLOOR = 1e-60


@compiled
def _keep_best(candidates: Array, last_tags: Array, masses: Array, states: Array) -> None:
    """Fill `masses`, in descending order, and `states` with the best of the candidates."""
    threshold = 0.0
    for slot in range(len(candidates)):
        for tag in range(candidates.shape[1]):
            mass = candidates[slot, tag]
            if mass > threshold:
                place = len(masses) - 1
                while place > 0 and masses[place - 1] < mass:
                    masses[place] = masses[place - 1]
                    states[place, 0], states[place, 1] = states[place - 1, 0], states[place - 1, 1]
                    place -= 1
                masses[place], states[place, 0], states[place, 1] = mass, last_tags[slot], tag
                threshold = masses[-1]


@compiled
def _forward(
    odds: Array, given: Array, history_rows: Array, history_odds: Array, width: int, out: Array
) -> tuple[Array, Array, Array]:
    """Return the beam before each word: its masses, its last two tags, and √Σ odds after it."""
    length, n_tags = odds.shape
    masses, roots = np.zeros((length + 1, width)), np.ones((length, width))
    states = np.full((length + 1, width, 2), n_tags)
    masses[0, 0] = 1.0
    candidates, last_tags = np.empty((width, n_tags)), np.empty(width, np.int64)
    for i in range(length):
        candidates[:] = 0.0
        first, stop = (0, n_tags) if given[i] == UNTAGGED else (given[i], given[i] + 1)
        for slot in range(width):
            last_tags[slot] = states[i, slot, 1]
            row, total = history_rows[states[i, slot, 0], last_tags[slot]], 0.0
            for tag in range(n_tags):
                total += odds[i, tag] * history_odds[row, tag]
            roots[i, slot] = math.sqrt(total)
            # Histories that end in the same tag lead to the same states, so they are pooled.
            pool = 0
            while last_tags[pool] != last_tags[slot]:
                pool += 1
            share = masses[i, slot] / masses[i, 0] / roots[i, slot]
            for tag in range(np.uint64(first), np.uint64(stop)):
                mass = share * odds[i, tag] * history_odds[row, tag]
                candidates[pool, tag] += mass
                out[i, tag] += mass
        _keep_best(candidates, last_tags, masses[i + 1], states[i + 1])
    return masses, states, roots


@compiled
def _decode_sentence(
    odds: Array, given: Array, history_rows: Array, history_odds: Array, width: int, out: Array
) -> None:
    masses, states, roots = _forward(odds, given, history_rows, history_odds, width, out)
    # How much better than the beam's average each state fits the words that follow.
    # States that fell off the beam count as average.
    fits, earlier, steps = np.ones(width), np.ones(width), np.ones(width)
    for i in range(len(odds) - 1, -1, -1):
        for slot in range(width):
            steps[slot] = roots[i, slot]  # The sum of the steps that are open to this state.
            if given[i] != UNTAGGED:
                row = history_rows[states[i, slot, 0], states[i, slot, 1]]
                steps[slot] = odds[i, given[i]] * history_odds[row, given[i]] / roots[i, slot]
            earlier[slot] = steps[slot]
        for kept in range(width):
            if masses[i + 1, kept] == 0:
                break
            before, tag = states[i + 1, kept, 0], states[i + 1, kept, 1]
            out[i, tag] += masses[i + 1, kept] * (fits[kept] - 1)
            for slot in range(width):
                if states[i, slot, 1] == before:
                    row = history_rows[states[i, slot, 0], before]
                    step = odds[i, tag] * history_odds[row, tag] / roots[i, slot]
                    earlier[slot] += step * (fits[kept] - 1)
        total = weighted = 0.0
        for slot in range(width):
            earlier[slot] = max(earlier[slot], 1e-12 * steps[slot])
            total += masses[i, slot]
            weighted += masses[i, slot] * earlier[slot]
        for slot in range(width):
            fits[slot] = earlier[slot] * total / weighted
        total = out[i].sum()
        for tag in range(out.shape[1]):
            out[i, tag] = max(out[i, tag] / total, _FLOOR)


@compiled
def _decode(
    scores: Array, given: Array, starts: Array, history_rows: Array, history_odds: Array, width: int
) -> Array:
    odds, out = np.empty(scores.shape), np.zeros(scores.shape)
    for i in range(len(scores)):
        top = scores[i].max()
        for tag in range(scores.shape[1]):
            odds[i, tag] = max(math.exp(scores[i, tag] - top), _FLOOR)
    for sentence in range(len(starts) - 1):
        span = slice(starts[sentence], starts[sentence + 1])
        _decode_sentence(odds[span], given[span], history_rows, history_odds, width, out[span])
    return out


class Decoder:
    """Sums over the tag sequences on a beam, forwards and then backwards.

    A step's odds exp(score) are divided by the square root of their sum over tags. Dividing by the
    whole sum would ignore that no tag fits after some history, which is evidence against it.

    Parameters
    ----------
    pairs : ndarray
        The pairs of previous tags that have weights, as rows. K stands for "before the sentence".
    weights : ndarray
        K + 1 rows for the previous tag, then one for each pair.
    width : int
        How many states the beam keeps.
    """

    def __init__(self, pairs: Array, weights: Array, width: int) -> None:
        n_states = weights.shape[1] + 1
        self._width = width
        self._rows = np.tile(np.arange(n_states, dtype=np.int32), (n_states, 1))
        self._rows[pairs[:, 0], pairs[:, 1]] = n_states + np.arange(len(pairs))
        scores = weights.astype(float)
        scores[n_states:] += weights[pairs[:, 1]]
        self._odds = np.exp(scores.clip(-60, 60))

    def marginals(self, scores: Array, starts: Array, given: Array | None = None) -> Array:
        """Return each word's distribution over tags, from its scores without history.

        Only the sequences that agree with the `given` tags count.
        """
        given = np.full(len(scores), UNTAGGED) if given is None else given
        return _decode(scores, given, starts, self._rows, self._odds, self._width)
