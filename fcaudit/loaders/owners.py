"""Ownership records from CSV, a row at a time."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from fcaudit.checks.jsontext import printable
from fcaudit.loaders.errors import FilePath, LoadError
from fcaudit.loaders.files import UTF8, is_text, not_text, opened

COLUMNS = ("resource_type", "resource_id", "owner")
SEPARATORS = ",;\t|"
MAX_VALUE = 255
MAX_LINE = 1024 * 1024
MAX_TITLE_ROWS = 50

_HEADINGS = tuple(column.replace("_", "") for column in COLUMNS)
_EXCEL_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*[\r\n]*', re.IGNORECASE)
_EXCEL_TEXT = re.compile(r'="([^"]*)"')
_DOUBTFUL = re.compile(
    r"(?P<rounded>[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]+)"
    r"|(?P<placeholder>\\N|#N/A|#(?:REF|VALUE|NUM|NULL|DIV/0)!|#NAME\?)"
)
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u2028\u2029\ufeff]")


@dataclass(frozen=True, slots=True)
class OwnerRow:
    line: int
    resource_type: str
    resource_id: str
    owner: str


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    positions: tuple[int, ...]
    width: int


def read_owners(path: FilePath, encoding: str = UTF8) -> Iterator[OwnerRow]:
    """Rows come before later ones are checked, so load them in one transaction."""
    with opened(path, encoding) as file:
        lines = _lines(path, file, encoding)
        header = _find_header(path, lines)
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        line = header.line + 1
        try:
            for cells in reader:
                if values := _values(cells, header):
                    yield OwnerRow(line, *values)
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise LoadError.at(path, line, f"a quote is not closed, or has text after it ({error}).") from None
        except _RowError as error:
            raise LoadError.at(path, line, str(error)) from None


class _RowError(Exception):
    pass


def _lines(path: FilePath, file: TextIO, encoding: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if not is_text(line):
            raise LoadError.at(path, number, f"{not_text(encoding)}.")
        if len(line) > MAX_LINE:
            raise LoadError.at(path, number, f"the line is longer than {MAX_LINE:,} characters.")
        yield line.removeprefix("\ufeff") if number == 1 else line


def _find_header(path: FilePath, lines: Iterator[str]) -> _Header:
    separators = SEPARATORS
    above: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        if stated := _EXCEL_SEPARATOR.fullmatch(line):
            separators = stated[1] + SEPARATORS
        elif header := _as_header(path, number, line, separators):
            _refuse_records_above(path, header, above)
            return header
        elif line.strip(SEPARATORS + ' "\r\n'):
            above.append((number, line))
            if len(above) > MAX_TITLE_ROWS:
                break
    raise _no_header(path, above)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def _as_header(path: FilePath, number: int, line: str, separators: str) -> _Header | None:
    for separator in separators:
        cells = _cells(line, separator)
        headings = [_heading(cell) for cell in cells]
        if not set(_HEADINGS) <= set(headings):
            continue
        for column, heading in zip(COLUMNS, _HEADINGS, strict=True):
            if headings.count(heading) > 1:
                raise LoadError.at(path, number, f"the header names the column {column} twice. Remove one.")
        width = max(position for position, cell in enumerate(cells, 1) if cell)
        return _Header(number, separator, tuple(map(headings.index, _HEADINGS)), width)
    return None


def _refuse_records_above(path: FilePath, header: _Header, above: list[tuple[int, str]]) -> None:
    """Sorting a sheet can move its header down among the records."""
    for number, line in above:
        cells = _cells(line, header.separator)
        if len(cells) >= header.width and all(cells[at] for at in header.positions) and not any(cells[header.width :]):
            raise LoadError.at(
                path,
                number,
                f"this could be a title or a record, but the header is on line {header.line}. "
                "Delete the line, or move it below the header.",
            )


def _no_header(path: FilePath, seen: list[tuple[int, str]]) -> LoadError:
    wanted = f"the columns {', '.join(COLUMNS)}, separated by commas, semicolons, tabs or bars"
    if not seen:
        return LoadError.at(path, 1, f"the file is empty. It needs a header with {wanted}.")
    number, line = max(seen, key=lambda numbered: sum(heading in _heading(numbered[1]) for heading in _HEADINGS))
    return LoadError.at(path, number, f"expected a header with {wanted}, but found '{printable(line.strip(), 120)}'.")


def _values(cells: list[str], header: _Header) -> list[str] | None:
    """None for a row that holds no record."""
    if len(cells) < header.width or not cells[header.positions[0]].strip():
        if not "".join(cells).strip():
            return None
        cells = cells + [""] * (header.width - len(cells))
    values = [cells[position].strip() for position in header.positions]
    # Files that were joined end to end repeat their header.
    if "owner" in values[2].lower() and tuple(map(_heading, values)) == _HEADINGS:
        return None
    if len(cells) > header.width and "".join(cells[header.width :]).strip():
        raise _RowError(
            f"the row has more values than the header has columns. Put quotes around a value that holds "
            f"'{printable(header.separator, 2)}'."
        )
    if values[0].startswith("#") and header.positions[0] == 0:
        raise _RowError("the row starts with '#', so it could be a comment or a record. Delete the '#' or the row.")
    return [_checked(column, value) for column, value in zip(COLUMNS, values, strict=True)]


def _checked(column: str, value: str) -> str:
    if value.startswith("=") and (guarded := _EXCEL_TEXT.fullmatch(value)):
        value = guarded[1]
    elif doubtful := _DOUBTFUL.fullmatch(value):
        damage = "a number that a spreadsheet has rounded" if doubtful["rounded"] else "the mark of a missing value"
        raise _RowError(f"{column} is '{printable(value, 40)}', {damage}. Put the true value back, as text.")
    if not value:
        raise _RowError(f"{column} is empty.")
    if not value.isprintable() and (found := _INVISIBLE.search(value)):
        hint = " Is a quote left open?" if found[0] in "\r\n" else ""
        raise _RowError(f"{column} holds the invisible character U+{ord(found[0]):04X}.{hint}")
    if len(value) > MAX_VALUE:
        raise _RowError(f"{column} has {len(value):,} characters, and the limit is {MAX_VALUE}.")
    return value
