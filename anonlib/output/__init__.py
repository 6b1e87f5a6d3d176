"""Writing results: whole or not at all."""

from anonlib.output.csv_text import CsvText, header_line
from anonlib.output.destinations import Destination, File, Folder, Memory, Stdout, write_table

__all__ = [
    "CsvText",
    "Destination",
    "File",
    "Folder",
    "Memory",
    "Stdout",
    "header_line",
    "write_table",
]
