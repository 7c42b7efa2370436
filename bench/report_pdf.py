"""A 1,000-row CSV file to PDF: Jobmesh beside WeasyPrint. The target is ten times as fast.

Both read the file, and draw A4 pages with a title, a repeated header, stripes and page numbers in the same
font. Both are warm, as in a running worker. Each round has rows of its own, which no cache has seen.
"""

import argparse
import csv
import statistics
import sys
import time
from collections.abc import Callable
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from report_rows import render_file, write_rows
from weasyprint import HTML

TARGET = 10
CSS = """
@page { size: A4; margin: 40pt; @bottom-right { content: "Page " counter(page) " of " counter(pages) } }
body { font: 8.5pt "Noto Sans" } table { width: 100%; border-collapse: collapse }
th, td { padding: 2.6pt 6pt } th { background: #1f3a5f; color: white }
tr:nth-child(even) { background: #f4f6f9 }
"""


def weasyprint(source: Path) -> None:
    with source.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join("<tr>" + "".join(f"<td>{escape(text)}</td>" for text in row) + "</tr>" for row in rows)
    page = f"<style>{CSS}</style><h1>Rows</h1><table><thead><tr>{head}</tr></thead>{body}</table>"
    HTML(string=page).write_pdf(source.with_name("weasyprint.pdf"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, help="take the rows from this UTF-8 file, not generated ones")
    parser.add_argument("--quick", action="store_true", help="100 rows and one round, to check the script")
    options = parser.parse_args()
    rows, rounds = (100, 1) if options.quick else (1000, 5)
    contenders: dict[str, Callable[[Path], None]] = {
        "Jobmesh": lambda source: render_file(source, "pdf"),
        "WeasyPrint": weasyprint,
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    with TemporaryDirectory() as folder:
        for number in range(rounds + 1):
            source = write_rows(Path(folder, "rows.csv"), rows, options.csv, skip=number * rows)
            for name, convert in contenders.items():
                start = time.perf_counter()
                convert(source)
                seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:<11} {rows:,} rows in {median:.3f} s (the first, cold: {seconds[name][0]:.3f} s)")
    ratio = medians["WeasyPrint"] / medians["Jobmesh"]
    print(f"Jobmesh is {ratio:.1f} times as fast. The target is {TARGET}.")
    return int(ratio < TARGET and not options.quick)


if __name__ == "__main__":
    sys.exit(main())
