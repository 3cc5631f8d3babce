"""Odds ratios, rate ratios and other exponentials of parameters."""

import numpy as np

from elinfer.inference.combinations import Combinations, CombinationsFit, combined
from elinfer.inference.contrasts import selector
from elinfer.inference.fit import Description, Fit
from elinfer.inference.links import LOG


class RatiosFit(CombinationsFit):
    _null = 1.0


def exponentiated(fit: Fit, chosen: list[int], description: Description) -> Fit:
    """Return the fit of the exponentials of some parameters, which is tested against one."""
    combinations = Combinations(selector(chosen, len(fit.names)), np.zeros(len(chosen)), LOG)
    return combined(fit, combinations, RatiosFit, description=description)
