"""Writes CSV and JSON Lines."""

import csv
import json
import re
from decimal import Decimal
from pathlib import Path

from jobmesh_reports.report import Report
from jobmesh_reports.table import Column, Row, Table, Value, plain

_FORMULA_STARTS = tuple("=+-@\t\r\n＝＋－＠")
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")
_json_string = json.JSONEncoder(ensure_ascii=False).encode
# JSON allows these inside a string, but many readers of lines break at them.
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")


def write_csv(report: Report, path: Path) -> None:
    table = report.table
    # Without the byte-order mark, Excel reads the file in the machine's own code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        header: Row = [column.name for column in table.columns]
        writer.writerow(map(_csv_cell, header, table.columns, strict=True))
        writer.writerows(map(_csv_cell, row, table.columns, strict=True) for row in table.rows())
        writer.writerows(
            map(_csv_cell, total.values, total.columns, strict=True) for total in report.total_rows
        )


def _csv_cell(value: Value, column: Column) -> str:
    """Writes a cell, with an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS) and not _NEGATIVE.fullmatch(value):
        return "'" + value
    return plain(value) + "%" if column.unit == "%" and isinstance(value, Decimal) else plain(value)


def write_json_lines(table: Table, path: Path) -> None:
    keys = [_json(column.name) + ": " for column in table.columns]
    with path.open("w", encoding="utf-8", newline="") as file:
        for row in table.rows():
            fields = (key + _json(value) for key, value in zip(keys, row, strict=True))
            file.write("{" + ", ".join(fields) + "}\n")


def _json(value: Value) -> str:
    if value is None:
        return "null"
    if isinstance(value, Decimal | bool):
        return plain(value)
    text = _json_string(plain(value))
    return text if text.isascii() else _LINE_BREAKS.sub(lambda found: json.dumps(found[0])[1:-1], text)
