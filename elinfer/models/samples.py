"""Several samples, as the rows of one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import Sample
from elinfer.errors import InputError
from elinfer.models.calls import Call


def calls_by_sample(call: Call, count: int) -> list[Call]:
    """Give each sample its own frequencies and clusters. A column's name serves for all."""
    own: list[dict[str, Any]] = [{} for _ in range(count)]
    for role in ("freq_weights", "clusters"):
        if (given := getattr(call, role)) is None or isinstance(given, str):
            continue
        is_listed = isinstance(given, tuple | list) and len(given) == count
        if not is_listed or any(map(np.isscalar, given)):
            raise InputError(f"{role} needs one array (or None) for each of the {count} samples")
        for chosen, value in zip(own, given, strict=True):
            chosen[role] = value
    return [call._replace(**chosen) for chosen in own]


def stacked(samples: Sequence[Sample], matrices: Sequence[Array]) -> tuple[Sample, Array]:
    """Return one sample with the given rows, and the number of each row's own sample.

    A cluster whose label occurs in several samples is one cluster.
    """
    sizes = [len(matrix) for matrix in matrices]
    whole = Sample(np.vstack(matrices), n_dropped=sum(each.n_dropped for each in samples))
    pairs = list(zip(samples, sizes, strict=True))
    if any(each.mass is not None for each in samples):
        whole.mass = np.concatenate([np.ones(n) if s.mass is None else s.mass for s, n in pairs])
    if any(each.clusters is not None for each in samples):
        import pandas as pd

        labels = [
            np.full(n, None) if s.cluster_labels is None else s.cluster_labels[s.clusters]
            for s, n in pairs
        ]
        codes, found = pd.factorize(np.concatenate(labels))
        whole.cluster_labels = np.append(found, np.full(np.count_nonzero(codes < 0), None))
        whole.clusters = np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)
    return whole, np.repeat(np.arange(len(sizes)), sizes)
