"""Which of more controls than rows least squares should hold.

It holds their factors, and all that a lasso selects for the response or for a regressor (Belloni,
Chernozhukov and Hansen). The factors carry dense coefficients, and the lasso finds sparse ones.
"""

import numpy as np
from scipy import special

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.models.panel.cross_fitting import Folds
from elinfer.models.panel.lasso import PostLasso
from elinfer.sampling.controlled import Controlled

_FACTORS, _POWER_STEPS, _FLIPS = 20, 4, 100
#: Among independent controls, the first component varies up to twice as much as the last found.
_STANDS_OUT = 3.0
#: The share of the rows, and the most controls, that the regressors' second lasso may consider.
_SPARE_SHARE, _MOST_SPARE = 0.25, 400
#: A normal score that one or two sparse designs in a hundred pass by chance.
_MISSED = 2.7


class Screening:
    """The targets are the response, and then the regressors and instruments."""

    def __init__(self, folds: Folds, controls: Matrix, targets: Array) -> None:
        self.folds, self.controls, effects = folds, controls, folds.effects
        within = folds.within(controls)
        self.whole = self.lasso = PostLasso(within, folds.counts, folds.weights)
        self.factors = _factors(self.whole, min(_FACTORS, folds.units.max() // 4 + 1))
        loadings = self.factors * self.whole.masses
        if len(self.factors) and not is_sparse(within):
            within = within - self.factors.T @ (loadings @ within)
            self.lasso = PostLasso(within, folds.counts, folds.weights)
        rests = effects.within(targets)
        rests -= rests @ loadings.T @ self.factors
        self.chosen = np.unique(np.concatenate([*map(self.lasso.select, rests)]))
        self.first = self._held(self.chosen)
        self.residuals = np.array([*map(self.first.residuals, targets)])

    def _held(self, chosen: Array) -> Controlled:
        columns = np.vstack([self.factors, to_dense(self.controls[:, chosen]).T])
        return Controlled(self.folds.effects.codes, self.folds.effects.weights, columns)

    def held(self) -> Controlled:
        """Add weaker predictors of the regressors.

        A confounder that is left out biases a slope by its score against the regressor. Choosing
        by the regressor alone bounds those scores, and fits none of the response's noise.
        """
        others, count = self.residuals[1:], self.controls.shape[1]
        spare = min(_SPARE_SHARE * self.folds.n_rows, _MOST_SPARE) / len(others)
        level = -special.ndtri(min(spare / count, 0.5) / 2)
        further = (self.lasso.support(each, each, level) for each in others)
        return self._held(np.unique(np.concatenate([self.chosen, *further])))

    def has_missed(self) -> bool:
        """Whether the controls still fit a regressor's residuals, alone or with the response's.

        The yardstick is how well they fit them with random signs.
        """
        units = self.folds.units
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_FLIPS + 1, units.max() + 1))
        signs[0] = 1.0
        response = self._scores(signs[:, units] * self.residuals[0])
        for each in self.residuals[1:]:
            own = self._scores(signs[:, units] * each)
            fits = np.sum(own * [own, response], axis=2)
            alone, shared = fits[:, 0] - fits[:, 1:].mean(axis=1)
            if np.any([alone, abs(shared)] > _MISSED * fits[:, 1:].std(axis=1)):
                return True
        return False

    def _scores(self, columns: Array) -> Array:
        left = np.array([*map(self.first.residuals, columns)])
        return self.whole.scores(left) / np.sqrt(left**2 @ self.whole.masses + 1e-300)[:, None]


def _factors(lasso: PostLasso, count: int) -> Array:
    """Return the principal components that stand out, as rows that are orthonormal."""

    def combined(axes: Array) -> Array:
        axes = axes / np.sqrt(lasso.spreads)[:, None]
        return (lasso.controls @ axes - lasso.means @ axes).T

    width = len(lasso.means)
    rows = combined(np.random.default_rng(0).normal(size=(width, min(count, width // 4 + 1))))
    for _ in range(_POWER_STEPS):
        rows = combined(np.linalg.qr(lasso.scores(rows).T).Q)
    variances, turn = np.linalg.eigh(rows * lasso.masses @ rows.T)
    is_factor = variances > max(_STANDS_OUT * variances[0], 1e-12 * variances[-1])
    return (turn[:, is_factor] / np.sqrt(variances[is_factor])).T @ rows
