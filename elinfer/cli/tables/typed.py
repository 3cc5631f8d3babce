"""Tables whose columns come with names and types: Parquet files and statsmodels' data sets."""

import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from elinfer.cli.options import TableOptions
from elinfer.cli.tables.table import Column, Table, clean
from elinfer.errors import InputError
from elinfer.resources import require_memory

DATA_SET_PREFIX = "statsmodels:"
PARQUET_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True)
class ArrowOrigin:
    """All the rows and columns, with their types."""

    is_laid_out: ClassVar[bool] = False

    data: pa.Table


def read_parquet(source: str, options: TableOptions) -> Table:
    """Read a local Parquet file."""
    from pyarrow.parquet import ParquetFile

    with Path(source).open("rb") as file:
        try:
            parquet = ParquetFile(file)
            shape = parquet.metadata.num_rows, parquet.metadata.num_columns
            require_memory(*shape, f"reading {source}")
            data = parquet.read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{source} cannot be read as Parquet: {error}") from None
    return _table(source, data, options)


def read_data_set(source: str, options: TableOptions) -> Table:
    """Load ``statsmodels:NAME`` from the files that are installed with statsmodels."""
    from statsmodels import datasets

    modules = pkgutil.iter_modules(datasets.__path__)
    names = [module.name for module in modules if module.ispkg and module.name != "tests"]
    name = source.removeprefix(DATA_SET_PREFIX).lower()
    if name not in names:
        raise InputError(f"statsmodels has no data set {name!r}; it has {', '.join(names)}")
    frame = importlib.import_module(f"statsmodels.datasets.{name}").load_pandas().data
    data = pa.Table.from_pandas(frame, preserve_index=frame.index.name is not None)
    return _table(source, data, options)


def _table(name: str, data: pa.Table, options: TableOptions) -> Table:
    if options.header is not None:
        raise InputError(f"{name} names its own columns, so --header and --no-header do not apply")
    rows = range(data.num_rows)[options.skip_rows : max(data.num_rows - options.skip_footer, 0)]
    columns = [
        # pandas stores an unnamed index under such a name; it is no measurement.
        Column("" if label.startswith("__index_level_") else clean(label), _plain(cells, rows))
        for label, cells in zip(data.column_names, data.columns, strict=True)
    ]
    lines = np.arange(rows.start, rows.stop) + 1
    return Table(name, columns, lines, "row", options, origin=ArrowOrigin(data))


def _plain(cells: pa.ChunkedArray, rows: range) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_string_view(cells.type):
        cells = cells.cast(pa.large_string())
    return cells.slice(rows.start, len(rows)).combine_chunks()
