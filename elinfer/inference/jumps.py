"""Finding the jumps of a function that has a slope wherever it is looked at.

A share below an estimated line jumps whenever the line passes a row. Its slope leaves out the
line's error, and so would a standard error.
"""

from collections.abc import Callable

import numpy as np

from elinfer.arrays import Array

# In standard errors. Jumps that add up to less hardly change an interval.
_HARMLESS = 0.05
_COARSE, _FINE = 2, 32
#: What to do about such a jump.
REMEDY = "Smooth a step x < line, as in scipy.special.ndtr((line - x) / bandwidth)"


def has_jumps(path: Callable[[float], Array], errors: Array, step: float) -> Array:
    """Say which values move, from −1 to 1, by more than their slopes add up to."""
    harmless, change = np.where(errors > 0, _HARMLESS * errors, np.inf), path(1.0) - path(-1.0)
    for count in (_COARSE, _FINE):
        middles = (2 * np.arange(count) + 1) / count - 1
        slopes = np.array([path(t + step) - path(t) for t in middles]) / step
        misses = np.abs(change - 2 * slopes.mean(axis=0))
        if not np.any(misses > harmless):
            break
    # The midpoint rule's own error, as at a kink or a pole, is bounded by the slopes' variation.
    return misses > harmless + 4 / count * np.abs(np.diff(slopes, axis=0)).sum(axis=0)
