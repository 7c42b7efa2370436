"""Defines the arguments and the result of `table.parse`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from jobmesh.schemas.base import JobDefaults, Model, Submitter
from jobmesh.schemas.files import FileRef, OutputFile, WithOutputs, admit_file

MAX_COLUMNS = 1000

FileFormat = Literal["csv", "xlsx", "xlsb", "xls", "ods", "json", "jsonl"]
CellType = Literal["text", "integer", "decimal", "boolean", "date", "datetime", "time", "duration"]
ColumnType = Literal[CellType, "mixed"]


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError, ValueError:
        raise ValueError("must name a text encoding, such as utf-8, utf-16 or windows-1252") from None
    return name


Encoding = Annotated[str, AfterValidator(_text_encoding)]
RowNumbers = Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=10_000)]


class ReadOptions(Model):
    """Says how to read a table, where its file does not settle that."""

    format: FileFormat | None = None
    """The kind of the input file. By default its content decides."""
    sheet: str | Annotated[int, Field(ge=1)] | None = None
    """A sheet's name, or its position from 1. In a JSON object, the key that holds the rows."""
    encoding: Encoding | None = None
    """The encoding of a text file that is not Unicode, such as `windows-1252`."""
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    """The character between a CSV file's values."""
    header_row: Annotated[int, Field(ge=0)] | None = None
    """The row that names the columns, from 1. 0 if there is none."""
    footer_rows: Annotated[int, Field(ge=0, le=1000)] | None = None
    """How many of the last non-empty rows are notes or totals. 0 keeps every note and total."""
    skip_rows: RowNumbers = Field(default=[])
    """The numbers of rows that are not data, from 1."""
    keep_rows: RowNumbers = Field(default=[])
    """The numbers of rows that are data, although they look like totals, balances or notes."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read `03/04/2026`."""
    unmarked_amounts: Literal["debit", "credit"] | None = None
    """What an amount without DR or CR is, in a column where others are marked CR."""
    missing: Annotated[list[str], Field(max_length=100)] = Field(default=[])
    """Texts that stand for no value, such as `n/a`. By default only an empty cell is missing."""
    types: dict[str, CellType] | Literal["text"] = Field(default={})
    """Types by column name, or `text` to keep every column as text."""


class ColumnInfo(Model):
    """A column's name, and the type of its values."""

    name: str
    type: ColumnType
    unit: str | None = None
    """The currency or percent sign that stood beside its numbers."""


class SkippedRow(Model):
    """A row that was left out because it is not data."""

    row: int
    """Its number in the file, from 1, as a spreadsheet shows it."""
    reason: str
    text: str
    """Its first 200 characters."""


class Detected(Model):
    """How the file was read. Each field has an argument of the same name."""

    format: FileFormat | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    date_order: str | None = None


class Findings(Model):
    """What the reader decided, and what it left out."""

    detected: Detected = Field(default_factory=Detected)
    sheets: list[str] = Field(default=[])
    """The names of all the workbook's sheets. Only `detected.sheet` was read."""
    skipped: list[SkippedRow] = Field(default=[])
    """Rows that are not data: up to 500 empty ones and 500 others."""
    skipped_count: int = 0
    notes: list[str] = Field(default=[])
    """Doubts, such as why a column stayed text, each with the argument that settles it."""


class ParsedTable(Findings):
    """The rows that `table.parse` read, and how it read them."""

    columns: list[ColumnInfo]
    row_count: int
    files: list[OutputFile]
    """One JSON Lines file, with an object for each row."""


class ParseTable(WithOutputs, ReadOptions):
    """Read a workbook, or a CSV, TSV, JSON or JSON Lines file, into typed rows."""

    result = ParsedTable
    max_attempts = 10
    timeout_seconds = 900

    file: FileRef

    def admit(self, submitter: Submitter) -> JobDefaults:
        """Check that the client may read the source and store the outputs."""
        admit_file(submitter, self.file, "file")
        return super().admit(submitter)
