"""From equations and checked data to a fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from elinfer.data.sample import Sample
from elinfer.errors import InputError
from elinfer.inference.calibrations.auto import has_many_conditions
from elinfer.inference.description import describe
from elinfer.inference.equations import assembly
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.equations.model import Extended
from elinfer.inference.fit import Fit
from elinfer.inference.linearization import OfRows
from elinfer.inference.options import Options
from elinfer.inference.support.profile import refuse_shift
from elinfer.inference.survey.profile import under_design
from elinfer.models.calls import Call, known_columns
from elinfer.models.predicted.equations import corrected
from elinfer.models.subsample import corrected_equations
from elinfer.progress import working
from elinfer.sampling.design import design_of


@working("fitting")
def fit_equations(
    title: str, equations: Equations, sample: Sample, call: Call, names: Sequence[Any] | None
) -> Fit:
    """Fit any model. `names` labels the parameters of interest."""
    options = call.options
    if call.predicted is not None:
        return _with_predictions(title, equations, sample, call, names)
    if (known := known_columns(call, sample)) is not None:
        build = equations.build
        equations = replace(
            equations, build=lambda block: Extended(build(block), known.T), is_rowwise=False
        )
    objective = assembly.objective_of(equations, options, _needs_all_rows(sample, call))
    starts = assembly.first_estimates(equations, objective)
    n_rows = equations.source.total
    if corrected := corrected_equations(equations, sample, objective, starts[0]):
        equations, starts, stencil = corrected, corrected.starts, objective.stencil
        objective = assembly.objective_of(equations, options, needs_all_rows=True)
        objective.stencil = stencil
    plain = objective.varied(augment=None)
    design = call.design_of(sample, lambda: plain.rows(starts[0]).whole().dense)
    objective = objective.under(design)
    description = describe(title, sample, n_rows, design).named(names)
    if known is not None:
        description = description.plus({"known margins": known.shape[1]})

    is_overidentified = objective.n_conditions > starts.shape[1]
    if options.has_penalty and not is_overidentified:
        raise InputError(
            "a penalty relaxes over-identifying conditions, and this model has none; leave it out"
        )
    if is_overidentified and takes_penalty(
        options, objective.n, objective.n_conditions, starts.shape[1]
    ):
        from elinfer.models.many_conditions import fit_many

        return fit_many(equations, objective, starts[0], design, description)
    profile = assembly.profile_of(equations, objective, starts, design)
    return Fit(under_design(profile, design), description.plus(notes=profile.fitted.notes()))


def _with_predictions(
    title: str, equations: Equations, sample: Sample, call: Call, names: Sequence[Any] | None
) -> Fit:
    equations, rows, overfit, facts = corrected(equations, sample, call.predicted)
    profile = fit_equations(title, equations, rows, call._replace(predicted=None), names)._profile
    assert isinstance(profile.linearization, OfRows)
    profile.linearization.terms.overfit = overfit
    profile.linearization.reweighted = refuse_shift  # type: ignore[method-assign]
    description = describe(title, sample, len(call.predicted.rows.matrix), design_of(sample))
    return Fit(profile, description.named(names).plus(facts))


def takes_penalty(options: Options, n: float, d: int, p: int) -> bool:
    is_free = options.penalty is not None and options.calibration == "auto" and not options.augment
    return options.has_penalty or (is_free and has_many_conditions(n, d, p))


def _needs_all_rows(sample: Sample, call: Call) -> bool:
    return sample.clusters is not None or call.blocks is not None or call.design is not None
