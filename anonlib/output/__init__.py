"""Writing results: whole or not at all."""

from anonlib.output.csv_text import CsvText, header_line
from anonlib.output.destinations import Destination, File, Folder, Memory, Stdout, write_table
from anonlib.output.overwriting import STDOUT, refuse_overwriting

__all__ = [
    "CsvText",
    "Destination",
    "File",
    "Folder",
    "Memory",
    "STDOUT",
    "Stdout",
    "header_line",
    "refuse_overwriting",
    "write_table",
]
