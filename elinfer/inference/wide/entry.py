"""Where `mean` and `two_sample` hand over to the penalized tests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import Labels, Sample
from elinfer.data.sources import Source, source_of
from elinfer.inference.fit import Description, describe
from elinfer.inference.options import Options
from elinfer.inference.wide.columns import ColumnMeans, Columnwise
from elinfer.inference.wide.fit import PenalizedFit
from elinfer.inference.wide.observations import Observations
from elinfer.sampling.design import design_of


def wide_mean(sample: Sample, options: Options, scale: Any = None) -> PenalizedFit:
    """Fit the mean of one sample."""
    sample = _in_memory(sample)
    pooling = design_of(sample)
    plain = ColumnMeans(source_of(sample), unpenalized(options), pooling)
    description = describe("Mean", sample, source_of(sample).total, pooling)
    rows = Observations.of([sample])
    return PenalizedFit.of(rows, plain, description, options, scale, _counted([sample]))


def wide_two_sample(
    x: Sample, y: Sample, options: Options, scale: Any, plain: Columnwise
) -> PenalizedFit:
    """Fit the difference of two means. `plain` is its profile under `unpenalized(options)`."""
    samples = [_in_memory(x), _in_memory(y)]
    counts = [source_of(sample).total for sample in samples]
    labels = Labels(x.labels.columns or y.labels.columns)
    facts = {"sample sizes": "{:,.0f} and {:,.0f}".format(*counts)}
    dropped = x.n_dropped + y.n_dropped
    description = Description("Difference of means", sum(counts), labels, dropped, facts)
    rows = Observations.of(samples)
    return PenalizedFit.of(rows, plain, description, options, scale, _counted(samples))


def unpenalized(options: Options) -> Options:
    """Return the options for intervals, and for hypotheses about a few of the means."""
    return options._replace(penalty=None, calibration="auto")


def _in_memory(sample: Sample) -> Sample:
    if not isinstance(sample.matrix, Source):
        return sample
    matrix, mass = sample.matrix.whole()
    return replace(sample, matrix=matrix, mass=mass)


def _counted(samples: Sequence[Sample]) -> Array | None:
    """Mark the rows that have weight, if some have none. Clusters without weight just vanish."""
    if any(sample.clusters is not None for sample in samples):
        return None
    masses = [np.ones(s.matrix.shape[0]) if s.mass is None else s.mass for s in samples]
    is_counted = np.concatenate(masses) > 0
    return None if is_counted.all() else is_counted
