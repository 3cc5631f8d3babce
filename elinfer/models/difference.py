"""The difference of two wide samples' means, of which only small parts can be profiled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.data.sample import NO_LABELS, Labels, Sample
from elinfer.data.sources import source_of
from elinfer.errors import InputError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.fit import Fit
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Profile
from elinfer.inference.wide.columns import Columnwise, picked
from elinfer.sampling.design import design_of


class LazyDifference(Columnwise):
    """Estimates and errors come from the two means; a part is fitted when it is asked for."""

    def __init__(
        self, x: Sample, y: Sample, options: Options, fit: Callable[[Sample, Sample], Fit]
    ) -> None:
        self.samples, self.options, self.fit = (x, y), options, fit
        self.means = [MeanProfile(source_of(each), options, design_of(each)) for each in (x, y)]
        self.size, self.n = self.means[0].size, min(each.n for each in self.means)

    @cached_property
    def estimate(self) -> Array:
        return self.means[0].estimate - self.means[1].estimate

    @cached_property
    def errors(self) -> Array:
        return np.hypot(self.means[0].errors, self.means[1].errors)

    @cached_property
    def root(self) -> Array:
        return np.vstack([each.root for each in self.means])

    def at(self, value: Array) -> Evaluation:
        return self.fit(*self.samples)._profile.at(value)

    @cached_property
    def has_interval(self) -> Array:
        """Which columns vary within both samples."""
        return np.logical_and(*map(_varies, self.samples))

    def take(self, columns: Sequence[int]) -> "LazyDifference":
        names = self.samples[0].labels.columns or range(self.size)
        labels = Labels(tuple(names[j] for j in columns))
        x, y = (
            replace(s, matrix=to_dense(s.matrix[:, columns]), labels=labels) for s in self.samples
        )
        return LazyDifference(x, y, self.options, self.fit)

    def restrict(self, contrast: Contrast) -> Profile:
        if not isinstance(contrast, Linear):
            raise InputError("for a function of a few differences, pass only those columns")
        part = self.combine(contrast.matrix)
        return self.fit(*part.samples)._profile

    def combine(self, lhs: Array) -> "LazyDifference":
        if (columns := picked(lhs)) is not None:
            return self.take(columns)
        x, y = (
            replace(s, matrix=np.asarray(s.matrix @ lhs.T), labels=NO_LABELS) for s in self.samples
        )
        return LazyDifference(x, y, self.options, self.fit)


def _varies(sample: Sample) -> Array:
    matrix = sample.matrix if sample.mass is None else sample.matrix[sample.mass > 0]
    return to_dense(matrix.max(axis=0)).ravel() > to_dense(matrix.min(axis=0)).ravel()
