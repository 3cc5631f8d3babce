"""Odds ratios, rate ratios and other exponentials of parameters."""

import numpy as np

from elinfer.inference.combinations import Combinations, combined
from elinfer.inference.contrasts import selector
from elinfer.inference.fit import Description, Fit
from elinfer.inference.links import LOG


def exponentiated(fit: Fit, chosen: list[int], description: Description) -> Fit:
    """Return the fit of the exponentials of some parameters, which is tested against one."""
    combinations = Combinations(selector(chosen, len(fit.names)), np.zeros(len(chosen)), LOG)
    notes = (*description.notes, "The p-values test a ratio of 1.")
    return combined(fit, combinations, description=description._replace(null=1.0, notes=notes))
