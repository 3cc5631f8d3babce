"""A ceiling on the critical value where one row, or one cluster, has most of the leverage.

Restoring such a unit multiplies the law by up to 1/(1 − h). But the statistic can always set the
unit aside, at a cost that grows only as the logarithm of that, and test with the other units.
"""

import math
from dataclasses import dataclass

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.laws import Law
from elinfer.program.divergences import Divergence


@dataclass
class SettingAside(Law):
    """A law, cut down to that of the other units plus the cost of setting the far ones aside."""

    #: The widest of these is the law that is cut down.
    laws: tuple[Law, ...]
    others: Law
    #: The most that each far unit's score may be, in standard errors of the others' sum.
    sizes: Array
    divergence: Divergence

    def _ceiling(self, root: float) -> float:
        """Bound the statistic, given the root of the others'. These weights are nearly the best."""
        weights = 1 / (1 + self.sizes * root)
        pull = min(float(weights @ self.sizes), root)
        return (root + pull) ** 2 + 2 * float(self.divergence.conjugate(weights - 1).sum())

    def critical(self, alpha: float) -> float:
        own = max(law.critical(alpha) for law in self.laws)
        return min(own, self._ceiling(math.sqrt(self.others.critical(alpha))))

    def pvalue(self, statistic: float) -> float:
        from scipy.optimize import brentq

        own = max(law.pvalue(statistic) for law in self.laws)
        if not 0 < statistic < np.inf:
            return own
        root = brentq(lambda root: self._ceiling(root) - statistic, 0, math.sqrt(statistic))
        return min(own, self.others.pvalue(root**2))
