"""Yes-or-no questions about the pieces of a text, which the package's classifier answers.

Model files hold the hashes of these features: a change to them needs a new file version.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from elinfer.arrays import Array
from elinfer.resources import spans
from elinfer.tagging.classifier import Classifier
from elinfer.tagging.design import as_matrix
from elinfer.tagging.hashing import Keyed, number_keys, salt
from elinfer.tagging.spelling import SPELLING, spell
from elinfer.tagging.templates import REACH, Templates, combine
from elinfer.tagging.typography import straightened

_BIAS = salt("")
_PENALTY = 3.0
_TOLERANCE = 1e-2
_WINDOW = 5000


def templates(names: str) -> Templates:
    """Read a comma-separated list, and put the bias first.

    Beside its spelling, a piece has `space`, whether one follows it, and the Unicode `category`
    and its class, `kind`, of its first character.
    """
    values = dict.fromkeys(["", *(" ".join(name.split()) for name in names.split(","))], 1.0)
    return Templates.of(values, [*SPELLING, "space", "category", "kind"])


def features(
    forms: Sequence[str], has_space: Array, chosen: Array, templates: Templates
) -> Iterator[Array]:
    """Yield the hashes at the pieces that a mask chooses, a window of the text at a time."""
    for span in spans(len(forms), _WINDOW):
        start = max(span.start - REACH, 0)
        around = slice(start, span.stop + REACH)
        words = straightened(forms[around])
        firsts = [word[0] for word in words]
        known = {first: _categories(first) for first in set(firsts)}
        own = np.empty((len(words), 3), np.uint64)
        own[:, 0], own[:, 1:] = 1 + has_space[around], [known[first] for first in firsts]
        hashes, _ = combine(*spell([words]), own, np.ones(own.shape, np.float32), *templates)
        yield hashes[span.start - start + np.flatnonzero(chosen[span])]


def _categories(character: str) -> tuple[int, int]:
    category = unicodedata.category(character)
    return int.from_bytes(category.encode()), ord(category[0])


@dataclass(frozen=True)
class Decision(Keyed):
    """The feature `keys[j]` adds `weights[j]` to a score, which is positive for yes."""

    weights: Array

    @classmethod
    def learn(cls, hashes: Array, answers: Array) -> "Decision":
        """Fit to rows of hashes. With no example of a no, the answer is always yes."""
        if answers.all() or not answers.any():
            return cls(np.array([_BIAS]), np.array([1 if answers.all() else -1], np.float32))
        keys, columns = number_keys(hashes)
        contexts = as_matrix(columns, np.ones(columns.shape, np.float32), len(keys))
        classifier = Classifier(penalty=_PENALTY, intercept=False, tolerance=_TOLERANCE)
        multiplier = classifier.fit(contexts, answers).solution.multiplier
        assert multiplier is not None
        weights = (multiplier[:, 1] - multiplier[:, 0]).astype(np.float32)
        kept = np.abs(weights) > 1e-6
        return cls(keys[kept], weights[kept])

    def scores(self, hashes: Array) -> Array:
        # The row −1, of features without a weight, reads the zero at the end.
        return np.append(self.weights, 0)[self.index.find(hashes)].sum(axis=1)
