"""Treatment effects by balancing."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from elinfer.arrays import Array
from elinfer.data.dataset import Chunk, Complete, Dataset, Field, Reader
from elinfer.data.sample import Labels
from elinfer.display import Report
from elinfer.errors import InputError, listed
from elinfer.inference.contrasts import Linear
from elinfer.inference.fit import Description, Fit
from elinfer.inference.options import Options, check_options
from elinfer.models.margins import SPELLING, KnownMargin, MarginError
from elinfer.models.survey_ratios import ratios
from elinfer.models.survey_variables import Columns, Variables, observed
from elinfer.program.divergences import DivergenceLike
from elinfer.program.penalties import Penalty, as_penalty
from elinfer.reweighting.balance import balance_table, plot_balance, printable
from elinfer.reweighting.design import RakedSurvey, TargetSample
from elinfer.reweighting.encoding import Encoding
from elinfer.reweighting.problem import Problem
from elinfer.reweighting.reference import Key, estimated_margins, fields_of, keys_of
from elinfer.reweighting.targets import Targets
from elinfer.reweighting.weighting import Weighting, find_weights, survey_divergence
from elinfer.sampling.stages import Stages

ARMS = ("treated", "control")
_TARGET_GROUPS = {"att": "the treated", "atc": "the controls", "ate": "everyone"}


@dataclass(frozen=True, eq=False)
class _Arm:
    """Reads the design weights of one arm, and zero for the other."""

    weights: Reader
    treatment: Columns
    position: int

    def __call__(self, chunk: Chunk) -> Array:
        return chunk[self.weights] * chunk[self.treatment][:, self.position]


class TreatmentEffect(Fit):
    """The fit of a treatment effect, with the weights behind it.

    Attributes
    ----------
    estimand : str
        ``"att"``, ``"atc"`` or ``"ate"``.
    means : Fit
        The mean outcome with and without treatment. Its `transform` gives a risk ratio.

    Examples
    --------
    >>> import elinfer
    >>> data = {"y": [1, 2, 4, 3, 5, 6], "t": [0, 0, 0, 1, 1, 1], "g": list("aababb")}
    >>> effect = elinfer.treatment_effect(data, "y", "t", ["g"])
    >>> effect.weights.round(6)
    array([0.5, 0.5, 2. , 1. , 1. , 1. ])
    """

    _fields = (*Fit._fields, "estimand")

    estimand: str
    means: Fit
    _survey: RakedSurvey
    #: The arms that were reweighted.
    _balanced: list[str]

    @property
    def _arms(self) -> dict[str, Weighting]:
        return dict(zip(ARMS, self._survey.weightings, strict=True))

    @property
    def weights(self) -> Any:
        """One weight for each row. Each arm's weights sum to the size of the target group."""
        return self._survey.weights

    @property
    def effective_sample_size(self) -> Any:
        """Kish's (Σw)²/Σw² in each arm."""
        return pd.Series({name: arm.effective_sample_size for name, arm in self._arms.items()})

    @property
    def balance(self) -> Any:
        """The balance of the arm that was reweighted; of both, by name, for ``"ate"``."""
        tables = {name: balance_table(self._arms[name], 1.0) for name in self._balanced}
        return pd.concat(tables, names=["arm"]) if len(tables) > 1 else tables[self._balanced[0]]

    def _flat_balance(self) -> Any:
        balance = self.balance
        if len(self._balanced) > 1:
            balance.index = [f"{arm}: {margin}" for arm, margin in balance.index]
        return balance

    def plot(self, ax: Any = None) -> Any:
        """Plot the balance before and after, and return the Matplotlib axes."""
        return plot_balance(self._flat_balance(), ax)

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the effect with its interval, and the balance, ready to print."""
        report, balance = super().summary(alpha), self._flat_balance()
        return replace(report, tables=[*report.tables, *[printable(balance)] * bool(len(balance))])


def treatment_effect(
    data: Any,
    outcome: Any,
    treatment: Any,
    covariates: Any,
    estimand: str = "att",
    *,
    treated: Any = None,
    divergence: DivergenceLike = "et",
    penalty: Penalty | None = None,
    design_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    calibration: str = "auto",
    missing: str = "raise",
    solver: str = "auto",
    subsample: int | None = None,
    rng: Any = 0,
) -> TreatmentEffect:
    """Estimate the average effect of a treatment, by weights that balance the covariates.

    The standard error and the interval allow for the weights and their targets being estimated.

    Parameters
    ----------
    data : data frame or Dask frame
        One row for each subject.
    outcome : column name or array_like
        A number.
    treatment : column name or array_like
        Two values: 0 and 1, or any two if `treated` is given.
    covariates : list
        Columns whose means are balanced. Text, categorical types and tuples are categories.
    estimand : {"att", "ate", "atc"}
        The effect on the treated, on everyone, or on the controls.
    treated : optional
        The value of `treatment` that marks the treated.
    divergence : str, float or Divergence
        ``"et"`` is entropy balancing. See `reweight` for the others.
    penalty : Penalty, optional
        Relaxes the balance, which is measured in the target group's standard deviations.
    design_weights, clusters, strata, missing, solver, subsample, rng : optional
        As in `reweight`.
    calibration : {"auto", "satterthwaite", "f", "chi2"}
        As in `Reweighting.mean`.

    Returns
    -------
    TreatmentEffect

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> rng = np.random.default_rng(0)
    >>> age = rng.normal(size=2000)
    >>> took = rng.random(2000) < 1 / (1 + np.exp(-age))
    >>> data = {"y": 2 * took + 3 * age + rng.normal(size=2000), "took": took, "age": age}
    >>> elinfer.treatment_effect(data, "y", "took", ["age"]).test(2).pvalue > 0.05
    True
    """
    if not isinstance(estimand, str) or (estimand := estimand.lower()) not in _TARGET_GROUPS:
        raise InputError(f"estimand must be 'att', 'ate' or 'atc', got {estimand!r}")
    options = check_options(
        survey_divergence(divergence), as_penalty(penalty), calibration,
        solver=solver, rng=rng,
    )  # fmt: skip
    table = Dataset(data).thinned(subsample, options.generator())
    keys = keys_of(table.head, covariates, "covariates")
    response, assigned = table.field(outcome, "outcome"), table.field(treatment, "treatment")
    _check_roles(keys, response, assigned)
    design = Stages(
        table, [response, assigned, *fields_of(table, keys, "covariates")], missing,
        design_weights=design_weights, clusters=clusters, strata=strata,
    )  # fmt: skip
    assignment = _assignment(design, assigned, treated)
    masses = {name: _Arm(design.weights, assignment, k) for k, name in enumerate(ARMS)}
    own = {"att": "treated", "atc": "control"}.get(estimand)
    target = _target_problem(design, keys, masses[own] if own else design.weights, options)
    arms = {
        name: find_weights(target, None, solver)
        if name == own
        else _balanced(target, masses[name], options, name, estimand)
        for name in ARMS
    }
    total, mean = target.moments.total, target.moments.mean
    sample = TargetSample(design, target.mass, total, target.encoding, mean)
    survey = RakedSurvey(design, list(arms.values()), total, sample)
    column = Columns.of(table, response, design.weights, as_category=False)
    variables = Variables([column], Complete((), "raise", design.weights), domains=assignment)
    means, description = ratios(survey, variables, options), _describe(survey, estimand)
    both = description._replace(title="Mean outcomes", labels=Labels(ARMS, table.index))
    return TreatmentEffect(
        means.restrict(Linear(np.array([[1.0, -1.0]]))), description, estimand=estimand,
        means=Fit(means, both), _survey=survey, _balanced=[name for name in ARMS if name != own],
    )  # fmt: skip


def _check_roles(keys: list[Key], *fields: Field) -> None:
    for field in fields:
        if field.own is None and any(field.label in key.columns for key in keys):
            raise InputError(f"the {field.role} {field.label!r} cannot be a covariate as well")


def _assignment(design: Stages, field: Field, treated: Any) -> Columns:
    """Return the reader of two indicators: of the treated, and of the controls."""
    counts = observed(design.table, (field.label,), design.weights, field.own)
    levels = list(counts.levels)
    if len(levels) != 2:
        raise InputError(
            f"treatment must have two values, but {field.label!r} has {listed(levels)}"
        )
    if treated is None and levels != [0, 1]:
        raise InputError(f"treatment has the values {listed(levels)}; say which is treated=")
    if (treated := 1 if treated is None else treated) not in levels:
        raise InputError(f"treated={treated!r} is not one of the values {listed(levels)}")
    position = levels.index(treated)
    for level, count in zip(levels, _row_counts(design, field), strict=True):
        if count < 2:
            raise InputError(f"only one row has {field.label} = {level}; each arm needs at least 2")
    order = [position, 1 - position]
    return Columns(field, KnownMargin(counts.columns, counts.levels[order], counts.values[order]))


def _row_counts(design: Stages, field: Field) -> Array:
    weights = design.weights
    counts = observed(design.table, (field.label,), lambda c: 1.0 * (c[weights] > 0), field.own)
    return counts.values


def _target_problem(design: Stages, keys: list[Key], mass: Reader, options: Options) -> Problem:
    """Pose the target group's own margins to it. Categories that it lacks get a share of 0."""
    table, margins = design.table, estimated_margins(design.table, keys, mass)
    for i, margin in enumerate(margins):
        if margin.is_categorical:
            every = observed(table, margin.columns, design.weights)
            values = np.append(margin.values, 0.0)[margin.levels.get_indexer(every.levels)]
            margins[i] = every.with_values(values)
    targets = Targets(margins, ["reference"] * len(margins))
    encoding = Encoding(targets, table.head, design.complete)
    return Problem(table, targets, encoding, mass, options.divergence)


def _balanced(
    target: Problem, mass: Reader, options: Options, name: str, estimand: str
) -> Weighting:
    problem = replace(target, mass=mass, spreads=np.sqrt(np.diagonal(target.covariance)))
    try:
        return find_weights(problem, options.penalty, options.solver)
    except MarginError as error:
        cause = str(error).replace(SPELLING, "Keep to what both arms have, or merge categories")
        error.args = (f"the {name} rows cannot stand for {_TARGET_GROUPS[estimand]}: {cause}",)
        raise


def _describe(survey: RakedSurvey, estimand: str) -> Description:
    design = survey.stages
    facts = {
        name: f"{arm.posed.moments.n_rows:,} rows, effectively {arm.effective_sample_size:,.1f}"
        for name, arm in zip(ARMS, survey.weightings, strict=True)
    }
    if design.has_clusters or design.has_strata or design.table.drawn_from:
        facts["design"] = design.description
    return Description(
        f"Average treatment effect on {_TARGET_GROUPS[estimand]}", design.n_rows,
        Labels((estimand,), design.table.index), design.n_dropped, facts, survey.notes,
    )  # fmt: skip
