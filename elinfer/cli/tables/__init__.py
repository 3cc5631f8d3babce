"""Reading table files of every format, and writing one back with a further column."""

from elinfer.cli.tables.datafile import DataFile
from elinfer.cli.tables.reading import read_table
from elinfer.cli.tables.writing import write_with_column

__all__ = ["DataFile", "read_table", "write_with_column"]
