"""Writing results: whole or not at all."""

from anonlib.io.writers.csv_text import CsvText, header_line
from anonlib.io.writers.destinations import (
    STDOUT,
    Destination,
    Memory,
    OutputFile,
    OutputFolder,
    Stdout,
    refuse_overwriting,
    write_table,
)
from anonlib.io.writers.tables import OutputTables

__all__ = [
    "CsvText",
    "Destination",
    "OutputFile",
    "OutputFolder",
    "OutputTables",
    "Memory",
    "STDOUT",
    "Stdout",
    "header_line",
    "refuse_overwriting",
    "write_table",
]
