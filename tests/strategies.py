"""Inputs that several test modules share."""

import numpy as np
from hypothesis import strategies as st

import elinfer

X = np.arange(1.0, 11)
XY = np.column_stack([X, [2, 7, 1, 8, 2, 8, 1, 8, 2, 9]])
SOLVERS = ["newton", "cvxpy-dual", "cvxpy-primal"]


class ShiftedLog(elinfer.Divergence):
    """A user's divergence: EL with its pole moved to 2, so that weights may reach −1."""

    def phi(self, x):
        with np.errstate(all="ignore"):
            return -4 * np.log1p(-x / 2) - 2 * x

    def weight(self, x):
        return 2 / (1 - x / 2) - 1

    def curvature(self, x):
        return (1 - x / 2) ** -2.0

    def conjugate(self, y):
        return 2 * y - 4 * np.log1p(y / 2)

    def phi_expression(self, x):
        import cvxpy as cp

        return -4 * cp.log(1 - x / 2) - 2 * x

    def conjugate_expression(self, y):
        import cvxpy as cp

        return 2 * y - 4 * cp.log(1 + y / 2)


DIVERGENCES = [
    "el", "et", "hellinger", "chi2", -1.0, 0.3, 1.5, 3.0,
    elinfer.NonNegativeChi2(), elinfer.Logit(0.1, 4), ShiftedLog(),
]  # fmt: skip
divergences = st.sampled_from(DIVERGENCES)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@st.composite
def conditions(draw, max_columns=4):
    """Skewed rows whose mean is a little off zero."""
    rng, d = draw(generators), draw(st.integers(1, max_columns))
    rows = rng.exponential(size=(draw(st.integers(8 * d, 60)), d))
    return rows - rows.mean(axis=0) + rng.normal(scale=0.15, size=d)
