"""From the inputs that a user names to files that the reader can open, wherever they lie."""

from collections.abc import Iterable
from typing import Any

from anonlib.errors import InputError
from mr.stores.remote import RemoteFile, Store, is_uri, remote_files


def expand(inputs: Iterable[Any], hadoop: Store | None = None) -> list[Any]:
    """`inputs` with each URI replaced by its files. s3:// goes through boto3, and other schemes through Hadoop."""
    found: list[Any] = []
    for item in inputs:
        if not is_uri(item):
            found.append(item)
        elif item.startswith("file://"):
            found.append(item.removeprefix("file://"))
        elif item.startswith("s3://"):
            from mr.stores.s3 import S3Store

            found += remote_files(S3Store(), item)
        else:
            from mr.stores.hdfs import HadoopStore
            from mr.stores.jvm import find_hadoop

            hadoop = hadoop or HadoopStore(find_hadoop())
            found += remote_files(hadoop, item)
    seen = set()
    for file in (file for file in found if isinstance(file, RemoteFile)):
        if file.uri in seen:
            raise InputError(f"{file.name} is among the inputs twice, which would double its rows. Name it once.")
        seen.add(file.uri)
    return found
