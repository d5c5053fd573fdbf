"""Spreadsheets and delimited text."""

from hier_zoo.sheets.reading import read_sheet
from hier_zoo.sheets.writing import write_sheet

__all__ = ["read_sheet", "write_sheet"]
