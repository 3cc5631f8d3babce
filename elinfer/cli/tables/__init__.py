"""The one reader of table files: CSV and TSV, workbooks, Parquet, and statsmodels' data sets."""

import argparse
from pathlib import Path

from elinfer.cli.options import TableOptions
from elinfer.cli.tables import delimited, typed, workbook
from elinfer.cli.tables.table import Table
from elinfer.cli.tables.writing import write_with_column
from elinfer.errors import InputError

__all__ = ["Table", "TableOptions", "read_table", "write_with_column"]


def read_table(
    source: str | Path, options: TableOptions | argparse.Namespace | None = None
) -> Table:
    """Read a file by its suffix, standard input for ``-``, or ``statsmodels:NAME``."""
    if isinstance(options, argparse.Namespace):
        options = TableOptions.of(options)
    options, name = options or TableOptions(), str(source)
    suffix = Path(name).suffix.lower()
    if name.startswith(typed.DATA_SET_PREFIX):
        return typed.read_data_set(name, options)
    if suffix in typed.PARQUET_SUFFIXES:
        return typed.read_parquet(name, options)
    if suffix in workbook.SUFFIXES:
        return workbook.read_workbook(name, options)
    if suffix in delimited.NOT_TEXT:
        fix = "unpack it first" if suffix in delimited.PACKED else "save it as CSV, Parquet or xlsx"
        raise InputError(f"{name}: {suffix} files are not supported; {fix}")
    return delimited.read_delimited(name, options)
