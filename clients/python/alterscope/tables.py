"""Reading a CSV file as a spreadsheet saves it."""

import csv
import io
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope.text import read_text


def read_table(path: Path, *required: str) -> list[dict[str, str]]:
    """The rows under the header that has the `required` columns. Column names are in lower case.

    Titles above the header and empty rows are passed over, and cells are stripped.
    """
    text, hint = read_text(path), ""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, cells) for row in reader if any(cells := [c.strip() for c in row])]
        except csv.Error as error:
            raise AlterscopeError(Reason.BAD_DATA, f"{path}, line {reader.line_num}: {error}") from None
        for index, (_, cells) in enumerate(rows):
            header = [cell.casefold() for cell in cells]
            if set(required) <= set(header):
                return [_row(path, header, *row) for row in rows[index + 1 :] if row[1] != cells]
            if not hint and set(required) & set(header):
                hint = f"; its columns are {', '.join(header)}"
    raise AlterscopeError(
        Reason.BAD_DATA, f"{path} has no header with the columns {', '.join(required)}{hint}"
    )


def named_file(table: Path, cell: str) -> Path:
    """The file that a cell names, relative to the table and with either kind of slash."""
    return table.parent / cell.replace("\\", "/")


def _row(path: Path, header: list[str], line: int, cells: list[str]) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise AlterscopeError(Reason.BAD_DATA, f"{path}, line {line}: there are more cells than columns")
    return dict(zip(header, cells + [""] * len(header), strict=False))
