"""Reading a public trace's files. An error names the file, and where in it the fault is."""

import csv
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from controlplane.processes.process import StartError

T = TypeVar("T")

# As Kubernetes has them. That also keeps out a spreadsheet's row of totals.
Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][a-z0-9.-]*$")]
Amount = Annotated[int, msgspec.Meta(ge=0)]
Time = Annotated[float, msgspec.Meta(ge=0, le=10**10)]


def unreadable(where: object, cause: object) -> StartError:
    return StartError(f"Can't read {where}: {cause}")


def csv_rows(file: Path, kind: type[T]) -> list[T]:
    """An empty cell counts as a missing one, and an empty row as none."""
    lines = _text_of(file).strip().splitlines() or [""]
    try:
        delimiter = csv.Sniffer().sniff(lines[0], ",;\t").delimiter
        header, *rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter))
    except csv.Error as error:
        raise unreadable(file, f"it isn't a table whose first line names its columns. {error}") from None
    names = [name.lower() for name in header]
    found = [
        _converted(
            {name: cell for name, cell in zip(names, row, strict=False) if cell},
            kind,
            f"{file}, line {number}",
        )
        for number, row in enumerate(rows, 2)
        if any(row)
    ]
    if not found:
        raise unreadable(file, "it has no rows.")
    return found


def json_rows(file: Path, kind: type[T]) -> list[T]:
    try:
        return msgspec.json.decode(_text_of(file), type=list[kind], strict=False)  # type: ignore[valid-type]
    except msgspec.DecodeError as error:
        raise unreadable(file, error) from None


def _converted(cells: dict[str, Any], kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(cells, kind, strict=False)
    except msgspec.ValidationError as error:
        raise unreadable(where, error) from None


def _text_of(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise unreadable(file, error) from None
