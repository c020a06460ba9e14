"""CSV and XLSX. No text can become a formula."""

from __future__ import annotations

import csv
import io
import re

from percore import text
from percore.reports.sections.export_tables import Row

_MOST_ROWS = 1_000_000  # Excel's limit for a sheet is just above it.


def csv_file(rows: list[Row]) -> bytes:
    """Return a table as a CSV file, with the keys of its first row as the header."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerows(list(row) for row in rows[:1])
    writer.writerows(
        [_without_formulas(cell) if isinstance(cell, str) else cell for cell in row.values()]
        for row in rows
    )
    # Excel needs a byte order mark to read UTF-8. Some programs misread one, so ASCII gets none.
    return file.getvalue().encode("utf-8" if file.getvalue().isascii() else "utf-8-sig")


def _without_formulas(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would take for a formula.

    Where a semicolon is the separator, a spreadsheet starts a new cell after one.
    """
    return re.sub(r"(^|[;\n])(\s*[=+\-@])", r"\1'\2", _plain(cell))


def _plain(cell: str) -> str:
    return cell if cell.isprintable() else text.printable(cell)


def workbook(tables: dict[str, list[Row]]) -> bytes:
    """Return an XLSX file with a sheet for each table, or several for a very long one."""
    import xlsxwriter

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True})
        for name, rows in tables.items():
            for first in range(0, len(rows), _MOST_ROWS):
                sheet = book.add_worksheet(f"{name} {first // _MOST_ROWS + 1}" if first else name)
                sheet.freeze_panes(1, 0)
                for column, header in enumerate(rows[0]):
                    sheet.write_string(0, column, header, bold)
                    sheet.set_column(column, column, max(13, len(header) + 2))
                for number, row in enumerate(rows[first : first + _MOST_ROWS], 1):
                    for column, cell in enumerate(row.values()):
                        if isinstance(cell, str):
                            sheet.write_string(number, column, _plain(cell))
                        elif cell is not None:
                            sheet.write(number, column, cell)
    return file.getvalue()
