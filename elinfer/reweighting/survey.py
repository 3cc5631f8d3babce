"""Weights that make a sample agree with what is known of its population."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from elinfer.data.dataset import Dataset, Reader
from elinfer.errors import InputError, listed
from elinfer.inference.options import check_options
from elinfer.models.margins import MarginError
from elinfer.program.divergences import Divergence, DivergenceLike, Logit
from elinfer.program.penalties import Penalty, as_penalty
from elinfer.resources import single_threaded_blas
from elinfer.reweighting.design import RakedSurvey
from elinfer.reweighting.encoding import Encoding
from elinfer.reweighting.problem import Problem
from elinfer.reweighting.reference import EstimatedTargets, fields_of, keys_of
from elinfer.reweighting.result import Reweighting
from elinfer.reweighting.targets import stated_targets
from elinfer.reweighting.weighting import Weighting, find_weights, survey_divergence
from elinfer.sampling.replicates import replicates_of
from elinfer.sampling.stages import Stages

_FEW_TARGETS = 200


def reweight(
    data: Any,
    totals: Any = None,
    *,
    means: Any = None,
    population: float | None = None,
    reference: Any = None,
    columns: Any = None,
    design_weights: Any = None,
    divergence: DivergenceLike = "et",
    penalty: Penalty | None = None,
    clusters: Any = None,
    strata: Any = None,
    fpc: Any = None,
    replicate_weights: Any = None,
    replicate_scale: Any = None,
    single_unit: str = "raise",
    rescale: bool = False,
    missing: str = "raise",
    solver: str = "auto",
    subsample: int | None = None,
    rng: Any = 0,
) -> Reweighting:
    """Find the weights nearest to the design weights that meet known margins.

    Parameters
    ----------
    data : data frame, array, sparse matrix or Dask collection
        The sample. The columns of an array are named 0, 1, and so on.
    totals, means : mapping, optional
        From a column to a number, or to a mapping from its categories to counts or shares. A tuple
        of columns takes a mapping from tuples of categories. A list gives a number for each column.
    population : float, optional
        The sum of the weights. By default it is the sum of a category's totals, else that of the
        reference's design weights, else that of the sample's own. With nothing but totals of
        numbers it is left free.
    reference : data frame or Reference, optional
        A trusted sample whose means and shares are the targets. Its sampling error is counted.
    columns : list, optional
        What to take from the reference. Text, categorical types and tuples are categories.
    design_weights : column name or array_like, optional
        The inverse of each row's chance to be sampled. By default they follow from `fpc`.
    divergence : str, float or Divergence
        ``"et"`` (also ``"raking"``), ``"chi2"`` (``"linear"``), ``"el"``, or any other.
        ``Logit(low, high)`` bounds each weight's ratio to its design weight, or to the average.
    penalty : Penalty, optional
        Relaxes the margins, whose misses are measured in standard deviations. ``Ridge()`` takes
        the number of targets over the number of rows as its ρ.
    clusters, strata, fpc, replicate_weights, replicate_scale, single_unit : optional
        How the sample was drawn, as in `survey_design`. Each replicate is reweighted too.
    rescale : bool
        Scale each category's values to the common sum, as rounded tables and percentages need.
    missing : {"raise", "drop"}
        What to do with rows that lack a margin or a part of the design. Dropped rows get weight 0.
    solver : {"auto", "newton", "cvxpy-dual", "cvxpy-primal"}
        As in `solve`.
    subsample : int, optional
        Weight only this many rows, drawn at random: an approximate answer on a budget. The weights
        then carry the labels or the positions of those rows.
    rng : int or numpy.random.Generator
        The seed for `subsample`.

    Returns
    -------
    Reweighting

    Raises
    ------
    MarginError
        If no weights meet the margins. It names those at fault, and how near one can get.

    Examples
    --------
    >>> import elinfer
    >>> data = {"group": ["A", "A", "B", "B"], "w": [1, 3, 2, 2]}
    >>> result = elinfer.reweight(data, totals={"group": {"A": 8, "B": 4}}, design_weights="w")
    >>> result.weights.round(6)
    array([2., 6., 2., 2.])
    """
    options = check_options(
        survey_divergence(divergence), as_penalty(penalty), solver=solver, rng=rng
    )
    table = Dataset(data).thinned(subsample, options.generator())
    targets = stated_targets(table.head, totals, means, population, rescale)
    estimated = _estimated_targets(table, reference, columns, missing, single_unit)
    if estimated is not None:
        targets = targets.extended(estimated.margins, "reference")
    design = Stages(
        table, fields_of(table, targets.margins, "data"), missing, design_weights=design_weights,
        clusters=clusters, strata=strata, fpc=fpc, single_unit=single_unit,
    )  # fmt: skip
    encoding = Encoding(targets, table.head, design.complete)
    problem = Problem(table, targets, encoding, design.weights, options.divergence)
    replicates = replicates_of(design, replicate_weights, replicate_scale, fpc)

    def solved(problem: Problem) -> tuple[Weighting, float, Stages | None]:
        # Passes over the rows have their own threads, and BLAS's would spin beside them.
        with single_threaded_blas() if encoding.width <= _FEW_TARGETS else nullcontext():
            size, sized_by = _population(problem, design, estimated)
            if isinstance(problem.divergence, Logit) and design.has_weights:
                problem = _with_bounds_on_design_weights(problem, problem.divergence, size)
            return find_weights(problem, options.penalty, solver), size, sized_by

    def raked(weights: Reader) -> Reader:
        if table.fold(lambda chunk: ((weights(chunk) < 0).sum(),))[0]:
            raise InputError("negative weights cannot be reweighted")
        replicate, own_size, _ = solved(replace(problem, mass=weights))
        return replace(replicate.shares, total=replicate.shares.total * size / own_size)

    weighting, size, sized_by = solved(problem)
    survey = RakedSurvey(
        design, [weighting], size, estimated.sample if estimated else None, sized_by,
        replicates and replicates.mapped(raked),
    )  # fmt: skip
    return Reweighting(_survey=survey, _options=options)


def _estimated_targets(
    table: Dataset, reference: Any, columns: Any, missing: str, single_unit: str
) -> EstimatedTargets | None:
    if (reference is None) != (columns is None):
        raise InputError("reference and columns go together: columns lists what is taken from it")
    if reference is None:
        return None
    if not (keys := keys_of(table.head, columns, "columns")):
        raise InputError("columns is empty")
    return EstimatedTargets(reference, keys, missing, single_unit)


def _population(
    problem: Problem, design: Stages, estimated: EstimatedTargets | None
) -> tuple[float, Stages | None]:
    """Return what the shares are shares of, and the sample that estimates it, if one does."""
    if problem.targets.population is not None:
        return problem.targets.population, None
    if estimated is not None and estimated.design.has_weights:
        return estimated.total, estimated.design
    is_estimate = design.has_weights and problem.targets.has_size
    return problem.moments.total, design if is_estimate else None


def _with_bounds_on_design_weights(problem: Problem, bounds: Logit, size: float) -> Problem:
    """Restate the bounds for design weights that have been scaled to the population."""
    total = problem.moments.total
    if not total > 0 or np.isclose(total, size, rtol=1e-14, atol=0):
        return problem
    if not bounds.low * total < size < bounds.high * total:
        nearest = float(np.clip(size, bounds.low * total, bounds.high * total))
        raise MarginError(
            f"no weights meet the {listed(['population'])} of {size:.10g} within the bounds: the "
            f"design weights sum to {total:.10g}, so the nearest that they get is {nearest:.10g}",
            ["population"],
            {"population": nearest},
        )
    scaled: Divergence = Logit(bounds.low * total / size, bounds.high * total / size)
    return replace(problem, divergence=scaled)
