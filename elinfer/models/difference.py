"""The difference of two wide samples' means, of which only small parts can be profiled."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.fit import Fit
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import Options
from elinfer.inference.pooling import clusters_of
from elinfer.inference.profile import Evaluation, Profile
from elinfer.program.sources import source_of
from elinfer.sample import NO_LABELS, Sample


class LazyDifference(Profile):
    """Estimates and errors come from the two means; a part is fitted when it is asked for."""

    def __init__(
        self, x: Sample, y: Sample, options: Options, fit: Callable[[Sample, Sample], Fit]
    ) -> None:
        self.samples, self.options, self.fit = (x, y), options, fit
        self.means = [MeanProfile(source_of(each), options, clusters_of(each)) for each in (x, y)]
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

    def restrict(self, contrast: Contrast) -> Profile:
        if not isinstance(contrast, Linear):
            raise InputError("for a function of a few differences, pass only those columns")
        parts = (
            replace(each, matrix=np.asarray(each.matrix @ contrast.matrix.T), labels=NO_LABELS)
            for each in self.samples
        )
        return self.fit(*parts)._profile
