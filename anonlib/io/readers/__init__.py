"""The one reader: files, folders, standard input and tables in memory, as blocks of Arrow columns."""

from anonlib.io.readers.files import File, LocalFile, manifest_header
from anonlib.io.readers.inputs import named_tables, open_inputs, read_rows, read_table, written
from anonlib.io.readers.records import UnclosedQuote
from anonlib.io.readers.source import Block, Piece, Source, block_of, map_blocks

__all__ = [
    "Block",
    "File",
    "LocalFile",
    "Piece",
    "Source",
    "UnclosedQuote",
    "block_of",
    "manifest_header",
    "map_blocks",
    "named_tables",
    "open_inputs",
    "read_rows",
    "read_table",
    "written",
]
