"""Reading rows of which all have a prediction, and a random sample has a label."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.data.columns import as_frame, check_aligned, column_of
from elinfer.data.sample import Sample, as_matrix
from elinfer.errors import InputError
from elinfer.models.calls import Call

WHAT = "a fit with predictions"
#: The rule of three: labels that show no disagreement cannot rule out that three were due.
UNSEEN = 3.0


class Predicted(NamedTuple):
    """All rows, with the prediction as their first column, and the positions of those labelled."""

    rows: Sample
    labelled: Array

    def unit_sums(self, values: Array) -> Array:
        """Add up k×N values within clusters."""
        codes = self.rows.clusters
        return values if codes is None else np.array([np.bincount(codes, x) for x in values])

    def facts(self, gains: Array) -> dict[str, str]:
        """Count the labels, given the factor by which the predictions cut each variance."""
        count, most = len(self.labelled), len(self.rows.matrix)
        ends = dict.fromkeys(f"{min(count * x, most):,.0f}" for x in (gains.min(), gains.max()))
        return {"labels": f"{count:,}, worth {' to '.join(ends)} with the predictions"}


def check_call(call: Call) -> None:
    reason = "the labels must be a simple random sample of the rows or clusters"
    call.refuse(WHAT, reason, "design", "blocks", "freq_weights", "subsample")
    call.refuse(WHAT, "the predictions take their place", "margins", "augment", "penalty")
    if call.options.calibration_name == "bound":
        raise InputError(f"{WHAT} has no calibration='bound': the predictions' mean is estimated")


def split(rows: Sample, labels: Array, name: Any, call: Call) -> tuple[Sample, Call]:
    """Return the rows that have a label, with it in place of their prediction."""
    if call.crossed is not None:
        raise InputError(f"{WHAT} takes one column of clusters")
    places = np.flatnonzero(~np.isnan(labels))
    if len(places) < 2 or np.isinf(labels[places]).any():
        found = ("no labelled rows", "one label", "an infinite value")[min(len(places), 2)]
        raise InputError(f"{name} has {found}; predictions need finite labels to be corrected by")
    if len(places) == len(labels):
        raise InputError(
            f"{name} has a label in every row; drop predicted, or mark unchecked rows with NaN"
        )
    matrix = np.column_stack([labels[places], to_dense(rows.matrix[places])[:, 1:]])
    kept = np.zeros(len(labels if rows.kept is None else rows.kept), dtype=bool)
    kept[places if rows.kept is None else np.flatnonzero(rows.kept)[places]] = True
    sample = replace(rows, matrix=matrix, kept=kept, loan=None)
    if rows.labels.index is not None:
        sample.labels = rows.labels._replace(index=rows.labels.index[places])
    if rows.clusters is not None and rows.cluster_labels is not None:
        used, sample.clusters = np.unique(rows.clusters[places], return_inverse=True)
        sample.cluster_labels = rows.cluster_labels[used]
        if len(used) < 2:
            raise InputError(f"{name} has labels in one cluster only; at least 2 are needed")
    return sample, call._replace(predicted=Predicted(rows, places))


def labelled_column(x: Any, predicted: Any, call: Call) -> tuple[Sample, Call]:
    """Read one column of labels. The predictions and clusters may name other columns of a table."""
    check_call(call)
    if named := [each for each in (predicted, call.clusters) if isinstance(each, str)]:
        frame, call = as_frame(x, "x"), call.with_columns_of(x)
        predicted = (
            column_of(frame, predicted, "predicted") if isinstance(predicted, str) else predicted
        )
        x = frame.drop(columns=named)
    matrix, labels = as_matrix(x, "x")
    if matrix.shape[1] != 1:
        raise InputError(f"{WHAT} takes one column of labels, and x has {matrix.shape[1]}")
    check_aligned(predicted, "predicted", matrix.shape[0], labels.index)
    rows = call.sample(predicted, "predicted", may_borrow=True)
    rows = replace(rows, matrix=np.asarray(rows.matrix, dtype=float), name="x")
    values, kept = np.asarray(to_dense(matrix), dtype=float)[:, 0], rows.kept
    if kept is not None:
        values = values[kept]
        labels = labels._replace(index=None if labels.index is None else labels.index[kept])
    return split(replace(rows, labels=labels), values, "x", call)
