"""The options of a call, and the steps from checked data to a fit that all models share."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, TypedDict

import numpy as np

from elinfer.arrays import Array, is_chunked
from elinfer.data.columns import as_frame, column_of, is_table
from elinfer.data.reading import read_sample
from elinfer.data.sample import Sample, as_groups, as_sample
from elinfer.data.series import check_series
from elinfer.data.sources import source_of
from elinfer.errors import InputError
from elinfer.inference.options import Options, check_options
from elinfer.models.subsample import draw
from elinfer.program.divergences import DivergenceLike
from elinfer.sampling.chunked_clusters import ChunkedClusters
from elinfer.sampling.design import Design, Pooling, blocks_of, design_of
from elinfer.sampling.survey import Survey, SurveyRows
from elinfer.sampling.two_way import TwoWay


class Keywords(TypedDict, total=False):
    """The options of every entry point. `elinfer.mean` describes them."""

    divergence: DivergenceLike
    penalty: Any
    calibration: Any
    augment: str | None
    solver: str
    rng: Any
    freq_weights: Any
    clusters: Any
    missing: str
    blocks: int | str | None
    margins: Any
    subsample: int | None
    design: Any


class Call(NamedTuple):
    """The options, checked as far as they can be without the data."""

    options: Options
    freq_weights: Any = None
    clusters: Any = None
    missing: str = "raise"
    #: A block length, or a user's own way to pool the rows.
    blocks: int | str | Pooling | None = None
    margins: Any = None
    subsample: int | None = None
    design: Any = None
    #: The two columns of two-way clusters, of which `clusters` then holds the first.
    crossed: Any = None
    #: Whether the whole table has been found fit for `blocks`.
    is_series: bool = False
    #: All rows with their predictions, if the sample holds only those that have a label.
    predicted: Any = None

    @classmethod
    def of(cls, keywords: Any) -> "Call":
        if "predicted" in keywords:
            raise InputError("only mean, quantile, lm and glm take predicted")
        if unknown := set(keywords) - set(Keywords.__annotations__):
            known = ", ".join(Keywords.__annotations__)
            known += ". Errors are always robust; use clusters or blocks" * ("cov_type" in unknown)
            raise TypeError(f"there is no option {min(unknown)!r}; the options are {known}")
        own = {name: value for name, value in keywords.items() if name in cls._fields}
        shared = {name: value for name, value in keywords.items() if name not in own}
        return cls(check_options(**shared), **own).checked()

    def checked(self) -> "Call":
        """Refuse a design that cannot be used, and keep a usable one from being penalized."""
        if isinstance(self.design, Pooling):  # It goes wherever blocks go.
            self.refuse("a design of your own", "it pools the rows itself", "blocks")
            return self._replace(blocks=self.design, design=None, is_series=True)
        if self.design is None or not self.survey:
            return self
        return self._replace(options=self.options._replace(penalty=None))

    def refuse(self, what: str, reason: str, *names: str) -> None:
        """Raise if one of the named options, which have no meaning here, was given."""
        given = self._asdict() | {"augment": self.options.augment}
        given["penalty"] = self.options.penalty if self.options.has_penalty else None
        for name in names:
            if given[name] is not None:
                raise InputError(f"{what} takes no {name}: {reason}")

    def sample(self, data: Any, name: str, may_borrow: bool = False) -> Sample:
        """Check the data with their weights and clusters. `as_sample` says what is borrowed."""
        if self.blocks is not None and hasattr(data, "iloc") and not self.is_series:
            check_series(data)
        if self.design is None:
            given = {"freq_weights": self.freq_weights, "clusters": self.clusters}
            return read_sample(data, name, missing=self.missing, may_borrow=may_borrow, **given)
        sample = as_sample(data, name, missing=self.missing, design=self.survey.weights)
        dropped, notes = sample.n_dropped + self.survey.stages.n_dropped, self.survey.notes
        return replace(sample, n_dropped=dropped, notes=notes)

    @property
    def survey(self) -> Survey:
        """The survey that `design` describes, if a model can be fitted under it."""
        if not isinstance(survey := getattr(self.design, "_survey", None), Survey):
            kind = type(self.design).__name__
            raise TypeError(
                f"design must come from survey_design or reweight, or be a Pooling, got {kind}"
            )
        reason = "the design says how the rows were drawn"
        self.refuse("a model with a design", reason, "freq_weights", "clusters", "blocks")
        reason = "it holds for independent rows of equal weight only"
        self.refuse("a model with a design", reason, "subsample", "augment", "penalty")
        if survey.table.is_tall:
            raise InputError(
                "a model needs the design's rows in memory; for chunks, use the design's own "
                "mean, total and ratio"
            )
        if survey.is_signed and np.any(survey.weights < 0):
            raise InputError(
                "a model cannot take negative weights; rake, or bound them by elinfer.Logit. "
                "The design's own mean, total and ratio take any weights"
            )
        return survey

    def counts(self, sample: Sample) -> Array | None:
        """Return how often each row was seen, if not once. A survey's weights are no counts."""
        return None if self.freq_weights is None else sample.mass

    def design_of(self, sample: Sample, conditions: Callable[[], Array]) -> Design:
        """Return how the rows were drawn. `conditions` gives n×d values near the estimate."""
        if self.design is not None:
            return SurveyRows(self.survey, sample.kept)
        if self.blocks is not None:
            return blocks_of(sample, self.blocks, conditions)
        if self.crossed is not None:
            assert sample.clusters is not None
            second = self.crossed[1] if sample.kept is None else self.crossed[1][sample.kept]
            names, codes = [each.name for each in self.crossed], as_groups(second, "clusters")[0]
            return TwoWay(names, sample.clusters, codes, sample.mass)
        if sample.has_chunked_clusters:
            return ChunkedClusters(source_of(sample), sample.cluster_labels)
        return design_of(sample)

    def with_columns_of(self, data: Any) -> "Call":
        """Look up the weights, clusters and margins that name columns of the data."""
        if self.design is not None and is_table(data):
            self.survey.stages.check_rows_of(as_frame(data, "data"))
        named = {
            role: column_of(as_frame(data, "data"), label, role)
            for role in ("freq_weights", "clusters")
            if isinstance(label := getattr(self, role), str)
        }
        if self.blocks is not None and is_table(data) and not (is_chunked(data) or self.is_series):
            check_series(as_frame(data, "data"))
            named["is_series"] = True
        if _names_columns(self.clusters, data):
            named |= _crossed_clusters(as_frame(data, "data"), self.clusters)
        if self.margins is not None and not isinstance(self.margins, tuple):
            named["margins"] = (as_frame(data, "data (for margins)"), self.margins)
        return self._replace(**named)

    def thinned(self, sample: Sample) -> Sample:
        """Keep only as many rows as the budget allows, drawn at random."""
        if self.subsample is None:
            return sample
        if not isinstance(self.subsample, Integral) or self.subsample < 2:
            raise InputError(f"subsample must be a number of rows, got {self.subsample!r}")
        self.refuse("subsample", "it draws single rows", "clusters", "blocks", "margins")
        if self.subsample >= source_of(sample).n_rows:
            return sample
        return draw(sample, int(self.subsample), self.options.generator(2**29))


def _names_columns(clusters: Any, data: Any) -> bool:
    """Tell a list of columns' names from a list with one label for each row."""
    if not (isinstance(clusters, list | tuple) and 0 < len(clusters) < 10 and is_table(data)):
        return False
    is_text = all(isinstance(each, str) for each in clusters)
    return is_text and len(clusters) != len(as_frame(data, "data"))


def _crossed_clusters(frame: Any, names: Any) -> dict[str, Any]:
    first, *others = (column_of(frame, name, "clusters") for name in dict.fromkeys(names))
    if len(others) > 1:
        raise InputError(f"clusters takes one column or two, got {len(others) + 1}")
    if not others:
        return {"clusters": first}
    return {"clusters": first.where(others[0].notna()), "crossed": (first, others[0])}


def complete_rows(frame: Any, columns: list[Any], call: Call) -> tuple[Any, Sample]:
    """Check the columns in use, of any type, for missing values."""
    import pandas as pd

    marks = {}
    for label in dict.fromkeys(columns):
        column = column_of(frame, label, "data")
        marks[label] = column if column.dtype.kind in "fiub" else np.where(column.isna(), np.nan, 0)
    sample = call.sample(pd.DataFrame(marks, index=frame.index), "data")
    return (frame if sample.kept is None else frame[sample.kept]), sample


def margin_columns(margins: Any) -> list[Any]:
    """Return the columns that known margins speak of."""
    if not hasattr(margins, "keys"):
        return []
    return [label for key in margins for label in (key if isinstance(key, tuple) else [key])]


def margin_rows(call: Call, sample: Sample) -> Any:
    """Return the table that a call's margins speak of, with the rows in use."""
    if not isinstance(call.margins, tuple) or len(call.margins) != 2:
        raise InputError(
            "margins needs named columns: pass a table as the data, or margins=(table, {...})"
        )
    if not source_of(sample).is_local:
        raise InputError("margins needs the rows in memory; for chunks, use elinfer.reweight")
    frame = as_frame(call.margins[0], "margins")
    n = sample.matrix.shape[0] if sample.kept is None else len(sample.kept)
    if len(frame) != n:
        raise InputError(f"margins: the table has {len(frame)} rows, and the data {n}")
    return frame if sample.kept is None else frame[sample.kept]


def known_columns(call: Call, sample: Sample) -> Array | None:
    """Return x − its known mean for the rows in use, if the call has margins."""
    if call.margins is None:
        return None
    from elinfer.models.margins import known_conditions

    frame = margin_rows(call, sample)
    known, used = known_conditions(frame, call.margins[1])
    complete_rows(frame, list(used), Call(call.options))
    return known if known.shape[1] else None
