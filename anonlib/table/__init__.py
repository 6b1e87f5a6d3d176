"""The one reader: files, folders, standard input and tables in memory, as blocks of Arrow columns."""

from anonlib.table.files import File, LocalFile, manifest_header
from anonlib.table.inputs import open_inputs, read_rows, read_table, written
from anonlib.table.memory import block_of
from anonlib.table.records import UnclosedQuote
from anonlib.table.settings import InputSettings
from anonlib.table.source import Block, Piece, Source, map_blocks

__all__ = [
    "Block",
    "File",
    "InputSettings",
    "LocalFile",
    "Piece",
    "Source",
    "UnclosedQuote",
    "block_of",
    "manifest_header",
    "map_blocks",
    "open_inputs",
    "read_rows",
    "read_table",
    "written",
]
