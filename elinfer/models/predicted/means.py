"""The mean of a column of which few rows have a label."""

from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import source_of
from elinfer.errors import InputError
from elinfer.inference.contrasts import Linear
from elinfer.inference.description import describe
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.fit import Fit
from elinfer.inference.support.fit import SupportFit
from elinfer.models.calls import Call
from elinfer.models.fitting import fit_equations
from elinfer.models.means import support as supports
from elinfer.models.predicted.labels import WHAT, labelled_column
from elinfer.models.predicted.shares import Control
from elinfer.models.regression.index_model import IndexModel, LinearResidual
from elinfer.sampling.design import design_of


def predicted_mean(x: Any, predicted: Any, support: Any, scale: Any, call: Call) -> Fit:
    """Labels with known limits get the corners. Any others are regressed on a constant."""
    if scale is not None:
        raise InputError(f"{WHAT} takes no scale: its test is not penalized")
    sample, call = labelled_column(x, predicted, call)
    labels, rows = sample.matrix[:, 0], call.predicted.rows.matrix
    are_events = supports.is_binary(labels[None])
    if support is not None or (are_events.all() and supports.reads_events(call)):
        limits = supports.as_support(
            (0, 1) if support is None else support, sample.labels, are_events
        )
        supports.inside(labels[None], limits, sample)
        control = Control(rows[:, 0], sample, call.predicted, call.options)
        profile = control.profile(labels, limits, control.design_effect(labels))
        description = describe("Mean", sample, len(rows), design_of(sample))
        return SupportFit(profile, description.plus(control.facts(labels)))
    if not np.ptp(labels):
        raise InputError(f"every label is {labels[0]:g}, so they show no error; give their support")
    centre = labels.mean(keepdims=True)

    def build(block: Array) -> IndexModel:
        ones = np.ones((1, len(block)))
        return IndexModel(block[:, 0] - centre, np.zeros(1), ones, ones, LinearResidual())

    equations = Equations(source_of(sample), build, np.zeros((1, 1)), Linear(np.eye(1), centre))
    return fit_equations("Mean", equations, sample, call, sample.labels.columns)
