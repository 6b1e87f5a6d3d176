"""From the inputs that a user names to files that the reader can open, wherever they lie."""

from collections.abc import Iterable
from typing import Any

from anonlib.errors import InputError
from mr.stores.remote import RemoteFile, Store, is_uri, remote_files


def expand(inputs: Iterable[Any], hadoop: Store | None = None) -> list[Any]:
    """`inputs` with each URI replaced by its files. s3:// goes through boto3, and other schemes through `hadoop fs`."""
    found: list[Any] = []
    for item in inputs:
        if not is_uri(item):
            found.append(item)
        elif item.startswith("file://"):
            found.append(item.removeprefix("file://"))
        else:
            found += remote_files(_store(item, hadoop), item)
    seen = set()
    for file in (file for file in found if isinstance(file, RemoteFile)):
        if file.uri in seen:
            raise InputError(f"{file.name} is among the inputs twice, which would double its rows. Name it once.")
        seen.add(file.uri)
    return found


def _store(uri: str, hadoop: Store | None) -> Store:
    if uri.startswith("s3://"):
        from mr.stores.s3 import S3Store

        return S3Store()
    from mr.stores.hdfs import HadoopStore, find_hadoop

    return hadoop or HadoopStore([*find_hadoop(), "fs"])
