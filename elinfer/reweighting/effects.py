"""Treatment effects by balancing."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.dataset import Complete, Dataset, Field
from elinfer.data.sample import Labels, lost_groups
from elinfer.display import Report
from elinfer.errors import InputError, listed
from elinfer.inference.contrasts import Linear
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit
from elinfer.inference.options import check_options
from elinfer.inference.sensitivity.parameter import one_parameter
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.inference.survey.stacked import StackedProfile
from elinfer.models.survey.variables import SurveyColumns, observed
from elinfer.program.divergences import ET, DivergenceLike
from elinfer.program.penalties import Penalty, as_penalty
from elinfer.reweighting.arm_balance import printable
from elinfer.reweighting.arms import Arms, arms_of
from elinfer.reweighting.balancing import Balancing, balanced_survey
from elinfer.reweighting.covariates import read_covariates
from elinfer.reweighting.gaps import in_every_arm, with_indicators
from elinfer.reweighting.hidden_bias import HiddenBias, hidden_bias
from elinfer.reweighting.kernel_balance import kernel_survey, with_features
from elinfer.reweighting.outcomes import MeanOutcomes, by_rows, mean_outcomes, own_weights
from elinfer.reweighting.overlap import LOGISTIC
from elinfer.reweighting.rebalancing import ArmMeans
from elinfer.reweighting.reference import Key
from elinfer.reweighting.weighting import survey_divergence
from elinfer.sampling.stages import Stages


class TreatmentEffect(Fit):
    """The fit of treatment effects, with the weights behind them.

    Attributes
    ----------
    means : Fit
        Each outcome's weighted mean in each arm.
    design : Balancing
        The weights as a design, which every model takes.

    Examples
    --------
    >>> import elinfer
    >>> data = {"y": [1, 2, 4, 3, 5, 6], "t": [0, 0, 0, 1, 1, 1], "g": list("aababb")}
    >>> effect = elinfer.treatment_effect(data, "y", "t", ["g"])
    >>> effect.weights.round(6)
    array([0.5, 0.5, 2. , 1. , 1. , 1. ])
    """

    _fields = (*Fit._fields, "estimand")

    means: ArmMeans
    design: Balancing
    _outcomes: list[SurveyColumns]
    _differences: Linear

    @property
    def estimand(self) -> str:
        """``"att"``, ``"atc"``, ``"ate"`` or ``"ato"``."""
        return self.design.estimand

    @property
    def weights(self) -> Any:
        """One weight for each row. Each arm's weights sum to the size of the target group."""
        return self.design.weights

    def with_weights(self, name: str = "weight") -> Any:
        """Return the data with their weights as one more column; see `Balancing.with_weights`."""
        return self.design.with_weights(name)

    @property
    def effective_sample_size(self) -> Any:
        """Kish's (Σw)²/Σw² in each arm."""
        return self.design.effective_sample_size

    @property
    def balance(self) -> Any:
        """A data frame that compares the arms in each covariate; see `Balancing.balance`."""
        return self.design.balance

    @property
    def covariate_means(self) -> Any:
        """A data frame of each covariate's mean in each arm, before and after weighting."""
        return self.design.covariate_means

    def plot(self, ax: Any = None) -> Any:
        """Plot each covariate's difference before and after, and return the Matplotlib axes."""
        return self.design.plot(ax)

    def hidden_bias(self, gamma: float, params: Any = None) -> HiddenBias:
        """Return the lowest and the highest effect, had an unseen factor chosen who was treated.

        Parameters
        ----------
        gamma : float
            The factor, from 1 up, by which it may raise or lower each row's odds of treatment
            beyond what the covariates give. The covariates stay as balanced as they are.
        params : name or position, optional
            The effect, if there are several.

        Returns
        -------
        HiddenBias
            A fit of ``"lowest"`` and ``"highest"``.

        References
        ----------
        Tan, *A distributional approach for causal inference using propensity scores*. Dorn and Guo,
        *Sharp sensitivity analysis for inverse propensity weighting via quantile balancing*.

        Examples
        --------
        See `HiddenBias`.
        """
        return hidden_bias(self, gamma, one_parameter(self, params))

    def _reweighted(self) -> Reweighted:
        return self.means._reweighted().map(self._differences, self.means._profile.estimate)

    def risk_ratio(self) -> Fit:
        """Return the fit of the ratios of the arms' means, for outcomes that are never negative."""
        self._check_outcomes("a risk ratio needs an outcome that is never negative", _is_negative)
        return self._ratio("risk ratio", as_odds=False)

    def odds_ratio(self) -> Fit:
        """Return the fit of the marginal odds ratios, for outcomes of 0 and 1."""
        self._check_outcomes("an odds ratio needs an outcome of 0 and 1", _is_not_binary)
        return self._ratio("odds ratio", as_odds=True)

    def _check_outcomes(self, need: str, is_faulty: Any) -> None:
        survey, outcomes = self.design._survey, self._outcomes
        mass = survey.stages.weights
        (counts,) = survey.table.fold(
            lambda c: (np.array([is_faulty(each(c)[c[mass] > 0]).sum() for each in outcomes]),)
        )
        if names := [each.field.label for each, n in zip(outcomes, counts, strict=True) if n]:
            raise InputError(f"{need}, unlike {listed(names)}")

    def _ratio(self, kind: str, as_odds: bool) -> Fit:
        arms = self.design._arms
        firsts, seconds = _places(arms, self._outcomes)
        function = partial(_ratios, firsts, seconds, as_odds)
        names = _names(arms, self._outcomes, kind, "/")
        if isinstance(self.means._profile, StackedProfile):
            with np.errstate(all="ignore"):
                is_infinite = ~np.isfinite(function(self.means.params))
            if infinite := list(compress(names, is_infinite)):
                raise InputError(
                    f"the {kind} of {listed(infinite)} divides by 0; for its interval, pass that "
                    "outcome alone"
                )
        found = self.means.transform(function, names)
        title = f"{kind.capitalize()} among {arms.target_group}"
        return replace(found, _description=found._description._replace(title=title), _null=1.0)

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the effects with their intervals, and the balance, ready to print."""
        report, (tables, notes) = super().summary(alpha), printable(self.balance)
        return replace(report, tables=[*report.tables, *tables], notes=[*notes, *report.notes])


def _is_negative(values: Array) -> Array:
    return values < 0


def _is_not_binary(values: Array) -> Array:
    return (values != 0) & (values != 1) & ~np.isnan(values)


def _ratios(firsts: Array, seconds: Array, as_odds: bool, means: Any) -> Array:
    a, b = np.asarray(means)[firsts], np.asarray(means)[seconds]
    return a * (1 - b) / (b * (1 - a)) if as_odds else a / b


def treatment_effect(
    data: Any,
    outcome: Any,
    treatment: Any,
    covariates: Any,
    estimand: str | None = None,
    *,
    treated: Any = None,
    control: Any = None,
    monitor: Any = None,
    kernel: Any = None,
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
) -> Any:
    """Estimate the average effect of a treatment, by weights that balance the covariates.

    The standard error and the interval allow for the weights and their targets being estimated.

    Parameters
    ----------
    data : data frame or Dask frame
        One row for each subject.
    outcome : column name, list of names, array_like or None
        Numbers, or text for the effect on each category's share. None asks for the weights alone.
    treatment : column name or array_like
        Each row's arm. Two arms are 0 and 1, unless `treated` or `control` names one.
    covariates : list or str
        Columns whose means are balanced, or a formula such as ``"age * sex + I(age**2)"``. Text,
        categorical types and tuples are categories.
    estimand : {"att", "ate", "atc", "ato"}, optional
        The effect on the treated, on everyone, on the controls, or on the overlap of two arms. The
        default is ``"att"``; with more than two arms and no `treated`, it is ``"ate"``.
    treated, control : optional
        Values of `treatment`. Of several arms, the treated one is compared with each other one, or
        else each is compared with the control, which by default is the first.
    monitor : list or str, optional
        More covariates for the balance table, which the weights do not balance.
    kernel : {"gaussian", "laplace"}, Kernel or array_like, optional
        Also balances all smooth functions of the covariates, for outcomes that are not linear.
    divergence : str, float or Divergence
        ``"et"`` is entropy balancing. See `reweight` for the others.
    penalty : Penalty, optional
        Relaxes the balance, which is measured in the target group's standard deviations.
    design_weights, clusters, strata, solver, subsample, rng : optional
        As in `reweight`.
    missing : {"raise", "drop", "keep"}
        With ``"drop"``, each outcome is balanced among its own complete rows. ``"keep"`` differs
        in keeping the rows that lack a covariate: it balances each covariate among the rows that
        have it, and also the share that lack it if every arm has such rows.
    calibration : {"auto", "satterthwaite", "f", "chi2"}
        As in `Reweighting.mean`.

    Returns
    -------
    TreatmentEffect or Balancing
        The latter if `outcome` is None.

    References
    ----------
    Hainmueller, *Entropy balancing for causal effects*.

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
    if missing not in ("raise", "drop", "keep"):
        raise InputError(f"missing must be 'raise', 'drop' or 'keep', got {missing!r}")
    keeps_gaps, missing = missing == "keep", "raise" if missing == "raise" else "drop"
    options = check_options(
        survey_divergence(divergence), as_penalty(penalty), calibration,
        solver=solver, rng=rng,
    )  # fmt: skip
    table = Dataset(data).thinned(subsample, options.generator())
    responses, assigned = _outcome_fields(table, outcome), table.field(treatment, "treatment")
    roles = [field for field in (*responses, assigned) if field.own is None]
    taken = [*(field.label for field in roles), design_weights, strata]
    taken += clusters if table.names_columns(clusters) else [clusters]
    table, keys, needed = read_covariates(table, covariates, "covariates", taken, keeps_gaps)
    for field in roles:
        if field.label in (each.label for each in needed):
            raise InputError(f"the {field.role} {field.label!r} cannot be a covariate as well")
    table, monitored, _ = read_covariates(table, monitor, "monitor", taken, keeps_gaps)
    indicators: list[Key] = []
    if keeps_gaps:
        (table, indicators), needed = with_indicators(table, needed), []
    plan = {"design_weights": design_weights, "clusters": clusters, "strata": strata}

    def balanced(present: list[Field]) -> Balancing:
        """Balance the rows that have these outcomes."""
        own, fields, chosen = table, [*present, assigned, *needed], options
        axes: list[Key] = []
        if kernel is not None:
            own, axes = with_features(table, keys, fields, kernel)
        design = Stages(own, fields, missing, **plan)
        arms = arms_of(design, assigned, estimand, treated, control)
        if arms.estimand == "ato":
            if options.divergence != ET:
                raise InputError("overlap weights are logistic, so leave out divergence=")
            chosen = options._replace(divergence=LOGISTIC)
        met = [*keys, *in_every_arm(design, arms, indicators)]
        if kernel is None:
            survey = balanced_survey(design, arms, met, chosen, keeps_gaps)
        else:
            survey = kernel_survey(design, arms, met, axes, chosen, keeps_gaps)
        return Balancing(
            _survey=survey, _options=chosen, _arms=arms, _axes=axes, _keeps_gaps=keeps_gaps,
            _keys={key: key in met for key in (*keys, *indicators, *monitored)},
        )  # fmt: skip

    if not responses:
        return balanced([])
    groups = by_rows(table, responses, Complete((assigned, *needed), missing))
    whole = balanced(responses if len(groups) == 1 else [])
    parts = [whole] if len(groups) == 1 else [own_weights(x, whole, balanced) for x in groups]
    found = mean_outcomes(responses, groups, parts, whole)
    if whole.n_dropped:
        given = observed(table, (assigned.label,), Complete((), missing), assigned.own).levels
        lost = lost_groups(given, whole._arms.assignment.margin.levels)
        found = found._replace(notes=(*found.notes, *lost))
    own = {y.label: part for group, part in zip(groups, parts, strict=True) for y in group}
    return _effects(whole, found, [own[y.label] for y in responses])


def _outcome_fields(table: Dataset, outcome: Any) -> list[Field]:
    if outcome is None:
        return []
    is_list = isinstance(outcome, list | tuple) and all(isinstance(x, str) for x in outcome)
    is_several = is_list and (len(outcome) != len(table.head) or outcome[0] in table.head)
    return [
        table.field(x, "outcome") for x in (dict.fromkeys(outcome) if is_several else [outcome])
    ]


def _places(arms: Arms, outcomes: list[SurveyColumns]) -> Array:
    """Return the positions among the means of each comparison's first arm, and of its second."""
    count = sum(len(each.labels) for each in outcomes)
    starts = len(arms.names) * np.arange(count)
    return (starts[:, None, None] + np.array(arms.pairs)).reshape(-1, 2).T


def _names(arms: Arms, outcomes: list[SurveyColumns], alone: str, sign: str) -> list[Any]:
    labels = [label for each in outcomes for label in each.labels]
    if len(arms.names) == 2:
        return labels if len(labels) > 1 else [alone]
    return _crossed(labels, arms.comparisons(sign))


def _crossed(outcomes: list[Any], names: list[str]) -> list[str]:
    return [f"{y} | {name}" for y in outcomes for name in names] if len(outcomes) > 1 else names


def _effects(balancing: Balancing, found: MeanOutcomes, parts: list[Balancing]) -> TreatmentEffect:
    survey, arms, (means, outcomes, notes) = balancing._survey, balancing._arms, found
    design, index = survey.stages, survey.table.index
    description = Description(
        f"Average treatment effect on {arms.target_group}", design.n_rows,
        Labels(tuple(_names(arms, outcomes, arms.estimand, "-")), index), design.n_dropped,
        balancing._facts, notes,
    )  # fmt: skip
    of_means = _crossed([label for each in outcomes for label in each.labels], arms.names)
    firsts, seconds = np.eye(len(of_means))[_places(arms, outcomes)]
    fit = ArmMeans(
        means, description.about("Mean outcomes", of_means), _balancing=balancing,
        _outcomes=list(zip(outcomes, parts, strict=True)),
    )  # fmt: skip
    differences = Linear(firsts - seconds)
    return TreatmentEffect(
        means.restrict(differences), description, design=balancing, means=fit, _outcomes=outcomes,
        _differences=differences,
    )  # fmt: skip
