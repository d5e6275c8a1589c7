"""Tables in binary files: Parquet and spreadsheets."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from w2vrnn.errors import W2vrnnError, import_extra
from w2vrnn.progress import log
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading.columns import Chooser
from w2vrnn.text.reading.tables import Grid, Records, Row, Table, cell_text

PARQUET, SPREADSHEETS = {".parquet", ".pq"}, {".xlsx", ".xlsm", ".xls", ".ods"}
ROWS_AT_ONCE = 1000


def is_binary_table(path: FilePath) -> bool:
    return Path(path).suffix.lower() in PARQUET | SPREADSHEETS


def open_table(path: FilePath, chooser: Chooser) -> Table:
    if Path(path).suffix.lower() in PARQUET:
        return Records(str(path), _parquet_rows(path))
    return Grid(str(path), iter([_sheet_rows(path)]), chooser, _unsplit)


def _parquet_rows(path: FilePath) -> Iterator[list[Row]]:
    pyarrow, parquet = (import_extra(name, "Reading Parquet") for name in ("pyarrow", "pyarrow.parquet"))
    numbers = itertools.count(1)
    try:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(ROWS_AT_ONCE):
                yield [Row(number, record) for record, number in zip(batch.to_pylist(), numbers)]
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise W2vrnnError(f"Cannot read {path} as Parquet: {error}") from error


def _sheet_rows(path: FilePath) -> list[Row]:
    """The rows of the only sheet, or of one that dwarfs the others, as data does its notes."""
    calamine = import_extra("python_calamine", "Reading a spreadsheet", "python-calamine")
    try:
        with calamine.CalamineWorkbook.from_path(str(path)) as book:
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except (calamine.CalamineError, OSError) as error:
        raise W2vrnnError(f"Cannot read {path} as a spreadsheet: {error}") from error
    filled = sorted((name for name in sheets if sheets[name].height), key=lambda name: -sheets[name].height)
    if not filled:
        return []
    name, *others = filled
    if sum(sheets[other].height for other in others) > sheets[name].height / 10:
        raise W2vrnnError(f"{path} has several sheets: {', '.join(filled)}. Save each that you want as its own file.")
    if others:
        log.warning("%s: reading the sheet %s, and not %s.", path, name, ", ".join(others))
    rows = enumerate(sheets[name].to_python(), sheets[name].start[0] + 1)
    return [Row(number, list(map(cell_text, cells))) for number, cells in rows]


def _unsplit(row: Row, place: int) -> str:
    return ",".join(filter(None, row.cells[place:]))
