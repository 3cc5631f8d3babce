"""An independent check of an answer: both objectives and the constraints, in plain NumPy."""

from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.program.blocks import Block
from elinfer.program.problem import Program


class Audit(NamedTuple):
    """Both objectives, on the statistic's scale, and the weighted moments."""

    primal: float
    dual: float
    moment: Array
    #: The largest miss of a constraint, in units of its column's root mean square.
    residual: float

    @property
    def gap(self) -> float:
        return self.primal - self.dual

    def passes(self, tolerance: float = 1e-6) -> bool:
        """Whether the objectives agree to a relative tolerance, and the constraints hold."""
        return abs(self.gap) < tolerance * (1 + abs(self.dual)) and self.residual <= 1e-5


def audit(program: Program, point: Array, weights: Array | None = None) -> Audit:
    """Check multipliers, with the weights w that they imply or with those given."""
    (multiplier, offset), divergence = program.split(point), program.divergence
    # A huge row that has lost its weight must not set the scale on which the others balance.
    is_plain = program.penalty is None and program.target is None

    def sums(block: Block) -> tuple[Any, ...]:
        scores = block.scores(multiplier) + offset
        with np.errstate(all="ignore"):
            gains = divergence.gain(scores)
            if weights is None:
                used = divergence.weight(scores)
                costs = scores * used + gains  # Fenchel's equality, exact even for tiny weights.
            else:
                used, costs = weights, divergence.conjugate(weights - 1)
            carried = block.mass * used
            return (
                block.mass @ costs,
                block.mass @ gains,
                carried.sum(),
                block.weighted_sum(carried),
                block.weighted_squares(block.mass * (np.minimum(used**2, 1) if is_plain else 1)),
            )

    total = program.total
    primal, dual, carried, moment, squares = program.rows.fold(sums)
    moment, scale = moment / total, np.sqrt(squares / total)
    dual += total * offset
    if program.target is not None:
        moment, dual = moment - program.target, dual + total * program.target @ multiplier
    scale[~(scale > 0)] = 1.0
    if not np.isfinite(moment).all():
        return Audit(np.nan, np.nan, moment, np.inf)
    if program.penalty is None:
        residual = float(np.max(np.abs(moment) / scale, initial=0.0))
    else:
        dual_cost, primal_cost, residual = program.penalty.costs(multiplier, moment)
        primal, dual = primal + total * primal_cost, dual - total * dual_cost
    if program.probability:
        residual = max(residual, abs(carried / total - 1))
    return Audit(2 * float(primal), 2 * float(dual), moment, float(residual))
