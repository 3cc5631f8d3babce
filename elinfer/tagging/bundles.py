"""Morphological tags, such as ``Case=Gen|Number=Sing``, as bundles of a few small choices.

A treebank has hundreds of bundles, most of them rare. One program for each feature needs a fraction
of the memory, and a bundle's score is the sum of the scores of its values.
"""

import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from elinfer.arrays import Array, Matrix

_BUNDLE = re.compile(r"_|[^=|]+=[^=|]+(\|[^=|]+=[^=|]+)*")


def are_bundles(tags: Sequence[str]) -> bool:
    return all(map(_BUNDLE.fullmatch, tags)) and any("|" in tag for tag in tags)


def choices(tags: Sequence[str], is_bundled: bool) -> Array:
    """Return a row for each program, with the class that each tag has in it."""
    if not is_bundled:
        return np.arange(len(tags))[None]
    bundles = [dict(pair.partition("=")[::2] for pair in tag.split("|")) for tag in tags]
    names = sorted({name for bundle in bundles for name in bundle} - {"_"})
    values = [[bundle.get(name, "") for bundle in bundles] for name in names]
    # Which features a word has at all says much the same as its part of speech.
    values.append(["|".join(sorted(bundle)) for bundle in bundles])
    return np.array([np.unique(row, return_inverse=True)[1] for row in values])


def membership(classes: Array) -> Matrix:
    """Return the matrix that adds up the programs' scores, side by side, into those of the tags."""
    blocks = [np.arange(row.max() + 1)[:, None] == row for row in classes]
    return sparse.csr_array(np.vstack(blocks), dtype=float)
