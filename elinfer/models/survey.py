"""A survey's design, and the means, totals and ratios that it estimates."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from elinfer.data.dataset import Dataset
from elinfer.data.sample import Labels
from elinfer.display import Report, plain_data
from elinfer.errors import InputError
from elinfer.inference.fit import Description, Fit
from elinfer.inference.options import Options, check_options
from elinfer.inference.profile import Profile
from elinfer.inference.results import Frozen
from elinfer.models.survey_ratios import ratios, totals
from elinfer.models.survey_variables import Variables
from elinfer.sampling.replicates import replicates_of
from elinfer.sampling.stages import Stages
from elinfer.sampling.survey import Survey


class SurveyDesign(Frozen):
    """How a table's rows were sampled. Every model takes it as ``design=``.

    Examples
    --------
    >>> import elinfer
    >>> design = elinfer.survey_design({"y": [1, 2, 6], "w": [10, 10, 20]}, design_weights="w")
    >>> design.population, design.total("y").params["y"].item()
    (40.0, 150.0)
    """

    _fields: ClassVar[tuple[str, ...]] = (
        "nobs", "n_dropped", "population", "effective_sample_size", "design_effect",
    )  # fmt: skip

    _survey: Survey
    _options: Options = Options()

    @property
    def weights(self) -> Any:
        """One weight for each row of the data, 0 for a dropped one. For Dask data they are lazy."""
        return self._survey.weights

    @property
    def population(self) -> float:
        """The sum of the weights."""
        return float(f"{self._survey.size * self._survey.sums[1]:.14g}")

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._survey.stages.n_rows

    @property
    def n_dropped(self) -> int:
        """The number of rows that ``missing="drop"`` left without weight."""
        return self._survey.stages.n_dropped

    @property
    def effective_sample_size(self) -> float:
        """Kish's (Σw)²/Σw²: the number of equally weighted rows that are as precise."""
        return self._survey.effective_sample_size

    @property
    def design_effect(self) -> float:
        """The rows over the effective sample size."""
        return self.nobs / self.effective_sample_size

    def mean(
        self, y: Any, *, by: Any = None, calibration: str = "auto", missing: str = "raise"
    ) -> Fit:
        """Estimate population means, with design-based standard errors and GEL intervals.

        Parameters
        ----------
        y : column name, list of names, or one value for each row
            A column of text gives the share of each category.
        by : column name or one label for each row, optional
            Estimate in each of these domains.
        calibration : {"auto", "satterthwaite", "binomial", "f", "chi2"}
            ``"auto"`` is ``"satterthwaite"``, which allows for uneven weights and for leverage,
            or ``"binomial"`` for a share with few events or none.
            ``"f"`` has the units less the strata as its degrees of freedom.
        missing : {"raise", "drop"}
            With ``"drop"`` the estimates are those of the rows that have every value.

        Returns
        -------
        Fit
        """
        return self._fit("Weighted mean", ratios, y, by, None, calibration, missing)

    def total(
        self, y: Any, *, by: Any = None, calibration: str = "auto", missing: str = "raise"
    ) -> Fit:
        """Estimate population totals. The arguments are those of `mean`."""
        estimate = partial(totals, knows_size=self._knows_size())
        return self._fit("Weighted total", estimate, y, by, None, calibration, missing)

    def ratio(
        self,
        y: Any,
        denominator: Any,
        *,
        by: Any = None,
        calibration: str = "auto",
        missing: str = "raise",
    ) -> Fit:
        """Estimate the ratio of two population totals. The other arguments are those of `mean`."""
        title = "Ratio of weighted totals"
        return self._fit(title, ratios, y, by, denominator, calibration, missing)

    def _knows_size(self) -> bool:
        """Whether the population's size is known, and not estimated. Refuse if it is neither."""
        if not self._survey.stages.has_weights:
            raise InputError("a total needs the population's size: pass design_weights or fpc")
        return False

    def _fit(
        self,
        title: str,
        estimate: Callable[[Survey, Variables, Options], Profile],
        y: Any,
        by: Any,
        denominator: Any,
        calibration: Any,
        missing: str,
    ) -> Fit:
        survey, table = self._survey, self._survey.table
        variables = Variables.of(table, survey.shares, y, missing, by, denominator)
        calibration = check_options(calibration=calibration).calibration
        profile = estimate(survey, variables, self._options._replace(calibration=calibration))
        complete = variables.complete
        left_out = survey.sums[0] - int(table.fold(lambda chunk: (chunk[complete].sum(),))[0])
        description = Description(
            title, self.nobs - left_out, Labels(tuple(variables.names), table.index),
            self.n_dropped + left_out, survey.facts, survey.notes,
        )  # fmt: skip
        return Fit(profile, description)

    def report(self) -> Report:
        facts = {"rows": f"{self.nobs:,}", "population": f"{self.population:,.10g}"}
        facts |= {"rows dropped": f"{self.n_dropped:,}"} if self.n_dropped else {}
        return Report("Survey design", facts | self._survey.facts, notes=self._survey.notes)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"notes": plain_data(self._survey.notes)}


def survey_design(
    data: Any,
    design_weights: Any = None,
    *,
    strata: Any = None,
    clusters: Any = None,
    fpc: Any = None,
    replicate_weights: Any = None,
    replicate_scale: Any = None,
    single_unit: str = "raise",
    missing: str = "raise",
) -> SurveyDesign:
    """Say how a survey's rows were sampled.

    Parameters
    ----------
    data : data frame, array or Dask collection
        The sample. The columns of an array are named 0, 1, and so on.
    design_weights : column name or array_like, optional
        The inverse of each row's chance to be sampled. By default they follow from `fpc`.
    strata : column name or array_like, optional
        The groups in which the first stage drew its units.
    clusters : column name, array_like or list of column names, optional
        The primary sampling units or, as a list of names, the units of each stage.
    fpc : column name, array_like, float or list, optional
        The number of units in each stratum's population, or the share that was sampled. A list
        has one entry for each stage, and later ones count the units in each cluster.
    replicate_weights : list of column names or matrix, optional
        Versions of the design weights, in place of strata, clusters and fpc.
    replicate_scale : float or array_like, optional
        The variance is this factor, or one for each replicate, times the sum of the replicates'
        squared distances from the full sample's estimate.
    single_unit : {"raise", "centre"}
        For a stratum with one unit: refuse a standard error, or compare it with all units' mean.
    missing : {"raise", "drop"}
        What to do with rows that lack a part of the design. Dropped rows get weight 0.

    Returns
    -------
    SurveyDesign

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 400))
    >>> data = {"x": x, "y": 2 * x + noise, "psu": np.arange(400) // 10, "w": 1 + (x > 0)}
    >>> design = elinfer.survey_design(data, design_weights="w", clusters="psu")
    >>> elinfer.lm("y ~ x", data, design=design).test("x = 2").pvalue > 0.05
    True
    """
    stages = Stages(
        Dataset(data), [], missing, design_weights=design_weights, clusters=clusters, strata=strata,
        fpc=fpc, single_unit=single_unit,
    )  # fmt: skip
    replicates = replicates_of(stages, replicate_weights, replicate_scale, fpc)
    return SurveyDesign(_survey=Survey.of(stages, replicates))
