"""Strata and stages of sampling, and the variance of a sum over the rows that they gave."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.data.columns import as_column
from elinfer.data.dataset import Chunk, Complete, Dataset, Field, Lookup, Reader, constant
from elinfer.errors import InputError, listed
from elinfer.resources import require_memory
from elinfer.sampling.cells import Cells, DesignWeights, by_stage, check_weights_follow
from elinfer.sampling.design import membership
from elinfer.sampling.rescaled_bootstrap import half_samples
from elinfer.sampling.satterthwaite import Covariance, powers, satterthwaite
from elinfer.sampling.schemes import Factors, ReplicateScheme

#: Takes the sums of some units and the stratum of each, and returns a tuple of sums.
UnitTask = Callable[[Matrix, Array], tuple[Array, ...]]

#: The rules for a stratum with one unit, by each of their names.
SINGLE_UNIT = {
    "raise": "raise", "fail": "raise", "centre": "centre", "center": "centre", "adjust": "adjust",
    "average": "average", "certainty": "certainty", "remove": "certainty",
}  # fmt: skip
# So many values stay in the processor's cache.
_CELLS_AT_ONCE = 2**16


class Stage(NamedTuple):
    """Units drawn independently in each stratum. After the first stage, the strata are clusters."""

    #: Each cell's unit, or None if every row is one; and each unit's stratum, or each cell's.
    units: Array | None
    strata: Array
    #: For each stratum: its name, its units, the share that they are of its population, and the
    #: product of those shares in the stages before.
    names: Any
    sizes: Array
    fractions: Array
    earlier: Array


class Stages:
    """How a table's rows were sampled. `elinfer.survey_design` describes the arguments.

    Clusters are nested in strata and in earlier clusters, so their labels may repeat. Rows with a
    missing value in the design, or in the `needed` fields, are refused or dropped.
    """

    n_rows: int
    n_dropped: int

    def __init__(
        self,
        table: Dataset,
        needed: list[Field],
        missing: str,
        *,
        design_weights: Any = None,
        clusters: Any = None,
        strata: Any = None,
        fpc: Any = None,
        single_unit: str = "raise",
    ) -> None:
        if not isinstance(single_unit, str) or single_unit not in SINGLE_UNIT:
            raise InputError(
                f"single_unit must be one of {', '.join(SINGLE_UNIT)}, got {single_unit!r}"
            )
        if table.drawn_from and any(each is not None for each in (clusters, strata, fpc)):
            raise InputError("subsample takes no clusters, strata or fpc: it draws single rows")
        self.table, self._single_unit = table, SINGLE_UNIT[single_unit]
        self.has_weights = design_weights is not None or fpc is not None
        self.has_clusters, self.has_strata = clusters is not None, strata is not None
        self._unit = "cluster" if self.has_clusters else "row"
        given = {"strata": strata} | by_stage(table, clusters, fpc)
        if design_weights is None and fpc is not None:
            check_weights_follow(given)
        constants = {
            role: float(each)
            for role, each in given.items()
            if role.startswith("fpc") and isinstance(each, Real) and each not in table.head.columns
        }
        fields = {
            role: table.field(each, role)
            for role, each in given.items()
            if each is not None and role not in constants
        }
        own = [] if design_weights is None else [table.field(design_weights, "design_weights")]
        self.complete = Complete((*needed, *own, *fields.values()), missing)
        # Later stages add to the variance only if the first one has an fpc.
        used = {r: f for r, f in fields.items() if fpc is not None or r in ("strata", "clusters")}
        self.cells = Cells(self.complete, used)
        layout, rows = self._census()
        self._labels = [layout[role] for role in layout if role.startswith("clusters")]
        self._stages = self._stages_of(layout.assign(**constants), rows)
        by_cell = np.ones(len(rows))
        for stage in self._stages:
            fractions = stage.fractions[stage.strata][... if stage.units is None else stage.units]
            by_cell /= np.where(fractions > 0, fractions, 1.0)
        self.weights = DesignWeights(self.cells, own[0] if own else None, by_cell, table.expansion)
        self.n_units = int(self._stages[0].sizes.sum())
        #: The units less the strata.
        self.df = max(self.n_units - len(self._stages[0].sizes), 1)

    def _census(self) -> tuple[Any, Array]:
        """Return a frame of the cells, and the number of rows in each."""
        import pandas as pd

        cells, complete = self.cells, self.complete

        def count(chunk: Chunk) -> tuple[Any, ...]:
            found = cells.count(chunk) if cells.fields else Counter()
            return len(chunk), int(chunk[complete].sum()), found

        n_rows, n_complete, counts = self.table.fold(count) or (0, 0, Counter())
        self.n_rows, self.n_dropped = int(n_complete), int(n_rows - n_complete)
        if not self.n_rows:
            raise InputError(f"{self.table.name} has no row without a missing value")
        keys = list(counts) if len(cells.fields) > 1 else [(key,) for key in counts]
        cells.known = pd.Index(list(counts), dtype=object, tupleize_cols=False)
        layout = pd.DataFrame(keys or [()], columns=list(cells.fields), dtype=object)
        return layout, np.array(list(counts.values()) or [self.n_rows])

    def _stages_of(self, layout: Any, rows: Array) -> list[Stage]:
        labels = layout["strata"] if self.has_strata else as_column(["the sample"] * len(rows))
        (strata, names), stages = labels.factorize(), []
        earlier = np.ones(len(names))
        if not self.has_clusters:
            sizes = np.bincount(strata, rows)
            fractions = self._fractions(layout.get("fpc"), strata, names, sizes)
            return [Stage(None, strata, names, sizes, fractions, earlier)]
        for role in (role for role in layout if role.startswith("clusters")):
            keys = strata * len(rows) + layout[role].factorize()[0]
            _, first, units = np.unique(keys, return_index=True, return_inverse=True)
            sizes = np.bincount(strata[first]).astype(float)
            stated = layout.get(role.replace("clusters", "fpc"))
            fractions = self._fractions(stated, strata, names, sizes)
            stages.append(Stage(units, strata[first], names, sizes, fractions, earlier))
            earlier = (earlier * fractions)[strata[first]]
            strata, names = units, layout[role].to_numpy()[first]
        return stages

    def _fractions(self, fpc: Any, strata: Array, names: Any, sizes: Array) -> Array:
        """Read fpc as the units in each stratum's population or, if none exceeds 1, as shares."""
        if fpc is None:
            return np.zeros(len(sizes))
        stated, by_cell = np.empty(len(sizes)), fpc.to_numpy(float)
        stated[strata] = by_cell
        if not np.all((by_cell > 0) & np.isfinite(by_cell)):
            raise InputError(f"{fpc.name} must be positive and finite")
        if (differs := stated[strata] != by_cell).any():
            raise InputError(
                f"{fpc.name} must be the same throughout a stratum, or a cluster of the stage "
                f"before, but varies in {listed(names[np.unique(strata[differs])])}"
            )
        if stated.max() <= 1:
            return stated
        if (is_short := stated < sizes).any():
            h = int(is_short.argmax())
            raise InputError(
                f"{fpc.name} says that the population has {stated[h]:g} {self._unit}s in "
                f"{listed([names[h]])}, but {sizes[h]:g} were sampled there"
            )
        return sizes / stated

    @property
    def description(self) -> str:
        first, text = self._stages[0], f"{self.n_units:,} {self._unit}s"
        text += f" in {len(first.sizes):,} strata" if self.has_strata else ""
        text += f", {len(self._stages)} stages" if len(self._stages) > 1 else ""
        if (available := self.table.drawn_from) is not None:
            text += f", a random subsample of {available:,}"
        return text + (", from a finite population" if first.fractions.any() else "")

    def check_rows_of(self, frame: Any) -> None:
        """Refuse a table whose copies of the design's columns show that its rows were moved."""
        own, fields = self.table.head, [self.weights.field, *self.cells.fields.values()]
        for label in (field.label for field in fields if field is not None and field.own is None):
            if len(frame) != len(own) or list(frame.columns).count(label) != 1:
                continue
            ours, theirs = (
                each[label].astype(object).to_numpy(na_value=None) for each in (own, frame)
            )
            if (differs := (ours != theirs) & frame[label].notna().to_numpy()).any():
                raise InputError(
                    f"column {label!r} is not as it was when the design was made, from row "
                    f"{frame.index[differs.argmax()]} on. If the rows were sorted or changed, "
                    "make the design again"
                )

    @property
    def is_census(self) -> bool:
        """Whether every unit of every stage was drawn, so that nothing has a sampling error."""
        return all(np.all(stage.fractions == 1) for stage in self._stages)

    @property
    def fractions(self) -> Reader:
        """Reads the share of each row's own variance that the fpc takes off."""
        last = self._stages[-1]
        by_unit = (last.earlier * last.fractions)[last.strata]
        by_cell = by_unit if last.units is None else by_unit[last.units]
        return Lookup(np.append(by_cell, 0.0), self.cells)

    @property
    def sizes(self) -> Array:
        """The first stage's units in each stratum."""
        return self._stages[0].sizes

    @property
    def takes_all(self) -> Array:
        """In which strata every unit of the first stage was drawn."""
        return self._stages[0].fractions == 1

    @property
    def is_certain(self) -> Array:
        """Which clusters of the first stage were sure to be drawn."""
        return self.takes_all[self._stages[0].strata]

    @property
    def clusters(self) -> Reader:
        """Reads each row's cluster of the first stage, or -1."""
        assert self._stages[0].units is not None
        return Lookup(np.append(self._stages[0].units, -1), self.cells)

    def cluster_sums(self, values: Reader) -> Matrix:
        """Add up a matrix with one row for each row of the table, cluster by cluster."""
        return self._sums(values, self.clusters, self.n_units)

    def _sums(self, values: Reader, groups: Reader, count: int) -> Matrix:
        return self.table.fold(lambda chunk: (membership(chunk[groups], count) @ values(chunk),))[0]

    def unit_powers(self, values: Reader) -> Array:
        """Return by stratum: the units whose sum is not 0, and those sums to the powers 1 to 3."""
        first = self._stages[0]

        def task(units: Matrix, strata: Array) -> tuple[Array, ...]:
            members, squares = membership(strata, len(first.sizes)), units * units
            each = (1.0 * (units != 0), units, squares, squares * units)
            return tuple(to_dense(members @ power) for power in each)

        if first.units is None:
            return np.array(self.table.fold(lambda chunk: task(*self._rows(values, chunk))))
        return np.array(task(self.cluster_sums(values), first.strata))

    def _rows(self, values: Reader, chunk: Chunk) -> tuple[Matrix, Array]:
        """Return the values and the strata of the rows that the design has kept."""
        cells, rows = chunk[self.cells], values(chunk)
        rows = rows.tocsr() if is_sparse(rows) else rows
        if (cells < 0).any():
            rows, cells = rows[cells >= 0], cells[cells >= 0]
        return rows, self._stages[0].strata[cells]

    def replicated(self, scheme: ReplicateScheme) -> tuple[Reader, Factors]:
        """Return a reader of each row's unit, or -1, and a scheme's factors for the units."""
        first, units = self._stages[0], None
        self._check_sizes(first)
        is_single = (first.sizes == 1) & ~self.takes_all
        if is_single.any() and self._single_unit in ("centre", "adjust"):
            raise InputError(
                f"replicates cannot show the error of a stratum with one {self._unit}: "
                f"{listed(first.names[is_single])}; merge strata, or pass single_unit='average'"
            )
        if not (varies := (first.sizes > 1) & ~self.takes_all).any():
            raise InputError("no stratum has units to replicate: each has one, or takes all")
        if first.units is None:
            if self.table.is_tall:
                raise InputError("replicates of single rows need the data in memory")
            cells = self.table.fold(self.cells)
            strata, within = first.strata[cells[cells >= 0]], np.zeros(self.n_units)
            units = partial(constant, np.where(cells >= 0, np.cumsum(cells >= 0) - 1, -1))
        else:
            strata, within = first.strata, np.empty(self.n_units)
            within[first.units] = _ranks(self._labels[0])
        # In the order of their labels, the units do not depend on that of the rows.
        ranks = _ranks(first.names)
        order, chosen = np.lexsort((within, ranks[strata])), np.argsort(ranks)
        order, chosen = order[varies[strata[order]]], chosen[varies[chosen]]
        made = scheme.factors(first.sizes[chosen].astype(int), first.fractions[chosen])
        factors = np.ones((self.n_units + 1, len(made.scales)), order="F")
        factors[order] = made.by_unit
        scales = made.scales * self._standing_in(first)
        if made.kept is None or len(self._stages) == 1:
            return units or self.clusters, Factors(factors, scales)
        kept, places = np.ones_like(factors), np.lexsort((within, ranks[strata])).argsort()
        kept[order] = made.kept
        return self.cells, Factors(self._later_stages(factors, kept, places, made.rng), scales)

    def _later_stages(self, factors: Array, kept: Array, places: Array, rng: Any) -> Array:
        """Return the cells' factors, given the first stage's, and its units' places in order."""
        assert self._stages[0].units is not None
        count, cells = factors.shape[1], np.append(self._stages[0].units, -1)
        require_memory(len(cells), count, "the replicates' factors", copies=4)
        factors = factors[cells]
        for stage, labels in zip(self._stages[1:], self._labels[1:], strict=True):
            self._check_sizes(stage)
            within = np.empty(len(stage.strata))
            within[stage.units] = _ranks(labels)
            drawn = half_samples(stage.sizes[places.argsort()].astype(int), count, rng)
            places = np.lexsort((within, places[stage.strata])).argsort()
            moves, own = (each[places] for each in drawn)
            finite = np.sqrt(stage.earlier * (1 - stage.fractions))[stage.strata, None]
            factors[:-1] += (kept[stage.strata] * finite * moves)[stage.units]
            kept = kept[stage.strata] * own
        return factors

    def centres(self, values: Reader, members: Reader) -> Array | None:
        """Return what a lone unit of each stratum is compared with, if that depends on the domain.

        R's survey takes the mean unit of the strata that a domain reaches, and skips the others.
        """
        if self._single_unit != "adjust" or self.sizes.min() > 1:
            return None
        is_reached = self.unit_powers(members)[0] > 0
        return (
            is_reached * self.unit_powers(values)[1].sum(axis=0) / (self.sizes @ is_reached).clip(1)
        )

    def spread(self, values: Reader, centres: Array | None = None) -> Covariance:
        """Return the sampling variance of the columns' sums. The values may be sparse."""
        cells, first = self.cells, self._stages[0]

        def rows(chunk: Chunk) -> tuple[Matrix, Array]:
            return self._rows(values, chunk)

        if first.units is None:
            parts = [
                self._powers(first, lambda task: self.table.fold(lambda c: task(*c[rows])), centres)
            ]
        else:
            by_cell = self._sums(values, cells, len(first.units))
            parts = [self._cluster_powers(stage, by_cell, centres) for stage in self._stages]
        covariance, fourth = map(sum, zip(*parts, strict=True))
        return satterthwaite(np.asarray(covariance), np.asarray(fourth), self.n_units, self.df)

    def _cluster_powers(
        self, stage: Stage, by_cell: Matrix, centres: Array | None
    ) -> tuple[Array, ...]:
        assert stage.units is not None
        sums = membership(stage.units, len(stage.strata)) @ by_cell
        return self._powers(
            stage,
            lambda task: task(sums, stage.strata),
            centres if stage is self._stages[0] else None,
        )

    def _powers(
        self, stage: Stage, add_up: Callable[[UnitTask], Any], centres: Array | None
    ) -> tuple[Array, ...]:
        """Return a stage's part of the covariance, and the sum of its terms' fourth powers."""
        self._check_sizes(stage)
        sizes, finite = stage.sizes, stage.earlier * (1 - stage.fractions)
        sums = add_up(lambda units, h: (to_dense(membership(h, len(sizes)) @ units),))[0]
        # R's survey looks for a later stage's other units only in the same cluster.
        rules = ("centre", "adjust") if stage is self._stages[0] else ("centre",)
        is_compared = (sizes[:, None] == 1) & (self._single_unit in rules)
        overall = sums.sum(0) / sizes.sum() if centres is None else centres
        centres = np.where(is_compared, overall, sums / sizes[:, None])
        factors = np.sqrt(finite * sizes / np.maximum(sizes - 1, 1) * self._standing_in(stage))
        return add_up(partial(_centred_powers, centres, factors))

    def _standing_in(self, stage: Stage) -> float:
        """Return the factor by which the other strata stand in for those with one unit."""
        if self._single_unit != "average":
            return 1.0
        is_shown = (stage.sizes > 1) | (stage.fractions == 1)
        return len(is_shown) / max(int(is_shown.sum()), 1)

    def _check_sizes(self, stage: Stage) -> None:
        is_single = (stage.sizes == 1) & (stage.fractions < 1) & (stage.earlier > 0)
        if is_single.any() and self.n_units == 1:
            raise InputError(f"a standard error needs at least 2 {self._unit}s, and there is 1")
        needs_others = self._single_unit in ("average", "certainty")
        if stage is self._stages[0] and is_single.all() and needs_others:
            raise InputError(
                f"every stratum has only one {self._unit}; merge strata, or pass "
                "single_unit='centre'"
            )
        if not is_single.any() or self._single_unit != "raise":
            return
        where, remedy = "stratum", "merge strata"
        if stage is not self._stages[0]:
            where, remedy = (
                "cluster of the stage before",
                "leave this stage out of clusters and fpc",
            )
        raise InputError(
            f"a standard error needs 2 {self._unit}s in each {where}, and there is only one in "
            f"{listed(stage.names[is_single])}; {remedy}, or pass single_unit='centre'"
        )


def _ranks(labels: Any) -> Array:
    return as_column(list(labels)).factorize(sort=True)[0]


def _centred_powers(centres: Array, factors: Array, units: Matrix, strata: Array) -> Any:
    width = units.shape[1]
    covariance, fourth = np.zeros((width, width)), np.zeros(width)
    step = max(_CELLS_AT_ONCE // width, width)
    for start in range(0, len(strata), step):
        some, h = to_dense(units[start : start + step]), strata[start : start + step]
        products, own = powers((some - centres[h]) * factors[h, None])
        covariance += products
        fourth += own
    return covariance, fourth
