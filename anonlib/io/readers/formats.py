"""Detects a file's format from its first bytes. The file's name plays no part."""

import json
import re
from dataclasses import dataclass

from anonlib.errors import InputError
from anonlib.io.readers import streams
from anonlib.io.readers.files import File, reading
from anonlib.io.readers.streams import Head
from anonlib.policy.input_settings import OWN_CSV, InputSettings

DELIMITED, JSON_LINES, PARQUET, ORC, WORKBOOK = "delimited text", "JSON Lines", "Parquet", "ORC", "a workbook"
SAV, POR, DTA = "an SPSS file", "a portable SPSS file", "a Stata file"
SAS, XPORT, CATALOGUE = "a SAS data set", "a SAS transport file", "a SAS catalogue"

_MAGIC_BYTES = 512
_CONTROL = rb"[\x00\x04-\x08\x0e-\x19]"  # control bytes that text does not hold; Hive uses 1 to 3 as delimiters
_SUPPORTED = {
    PARQUET: rb"PAR1.{0,11}" + _CONTROL,
    ORC: rb"ORC.{0,60}" + _CONTROL,
    WORKBOOK: rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    SAV: rb"\$FL[23]@",
    POR: rb".{0,200}SPSS PORT FILE|.{456,470}SPSSPORT",
    DTA: rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    SAS: rb"\x00{12}\xc2\xea\x81\x60",
    CATALOGUE: rb"\x00{12}\xc2\xea\x81\x63",
    XPORT: rb"HEADER RECORD\*{7}LIB",
}
_UNPACK = "Unpack it first"
_EXPORT = "Export the table as CSV or Parquet"
_HADOOP_TEXT = "Unpack it with `hadoop fs -text`, or write it with gzip, bz2 or zstd"
_UNSUPPORTED = {  # each format's name, and the remedy
    rb"SQLite format 3\x00": ("an SQLite database", _EXPORT),
    rb".{8}DUCK.\x00": ("a DuckDB database", _EXPORT),
    rb"\x00\x01\x00\x00Standard (?:Jet|ACE)": ("an Access database", _EXPORT),
    rb"Obj\x01[\x01-\x1f]": ("an Avro file", _EXPORT),
    rb"SEQ[\x04-\x06]": ("a Hadoop sequence file", _EXPORT),
    rb"RCF\x01.?" + _CONTROL: ("a Hive RCFile", _EXPORT),
    rb"ARROW1\x00|FEA1\x00|\xff{4}": ("an Arrow or Feather file", _EXPORT),
    rb"\x89HDF": ("an HDF5 file", _EXPORT),
    rb"RD[ABX][23]\n|[XB]\n\x00": ("an R data file", _EXPORT),
    rb"\x80[\x02-\x05]": ("a Python pickle", _EXPORT),
    rb"\*\*COMPRESSED\*\*": ("a SAS CPORT file", _EXPORT),
    rb"PARE.{0,11}" + _CONTROL: ("an encrypted Parquet file", "Export the table without encryption"),
    rb"(?:\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)": ("an XML or HTML document", _EXPORT),
    rb"%PDF-": ("a PDF document", _EXPORT),
    rb"\xfd7zXZ": ("an xz archive", _UNPACK),
    rb"7z\xbc\xaf": ("a 7z archive", _UNPACK),
    rb"Rar!\x1a": ("a RAR archive", _UNPACK),
    rb".{257}ustar[\x00 ]": ("a tar archive", _UNPACK),
    rb"\x04\x22\x4d\x18": ("compressed with lz4", _UNPACK),
    rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00": ("compressed with snappy", _UNPACK),
    rb"\x89LZO": ("compressed with LZO", _HADOOP_TEXT),
    # Hadoop's blocks have no mark. They start with two lengths, of at most a few times 256 KB.
    rb"(?:\x00[\x00-\x08]..){2}[^\x00]": ("compressed with Hadoop's snappy or lz4", _HADOOP_TEXT),
}
_KINDS: list[str | tuple[str, str]] = [*_SUPPORTED, *_UNSUPPORTED.values()]
_MAGIC = re.compile(b"|".join(b"(%s)" % pattern for pattern in (*_SUPPORTED.values(), *_UNSUPPORTED)), re.DOTALL)
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*\{)')


@dataclass(frozen=True)
class Identified:
    file: File
    kind: str
    head: Head | None = None  # only for a text file

    @property
    def is_empty(self) -> bool:
        """Whether the file is blank. Hadoop's empty snappy or lz4 file is four zero bytes, read as one UTF-32 NUL."""
        return self.head is not None and self.head.is_all and self.head.data.strip() in (b"", b"\0")


def identify(file: File, settings: InputSettings) -> Identified:
    """Detect the file's format from its first bytes. Raises for an unsupported one."""
    with reading(file.name), file.open() as stored:
        compression, content = streams.unpack(streams.read(stored, _MAGIC_BYTES), stored)
        first = streams.read(content, _MAGIC_BYTES)
        if getattr(file, "header", None):
            return Identified(file, DELIMITED, streams.read_head(first, content, compression, OWN_CSV))
        if found := _MAGIC.match(first):
            kind = _KINDS[(found.lastindex or 1) - 1]
            if isinstance(kind, tuple):
                raise InputError(f"{file.name} is {kind[0]}, which SP-SV does not read. {kind[1]}.")
            if compression:
                raise InputError(f"{file.name} is {kind} inside a {compression} archive. {_UNPACK}.")
            return Identified(file, kind)
        if len(set(re.findall(_CONTROL, first))) > 3 and json.detect_encoding(first[:4]) == "utf-8":
            raise InputError(f"{file.name} is not text, nor in any other format that SP-SV reads. {_EXPORT}.")
        head = streams.read_head(first, content, compression, settings)
        return Identified(file, JSON_LINES if _JSON.match(head.data) else DELIMITED, head)
