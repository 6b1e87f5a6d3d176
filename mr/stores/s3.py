"""Amazon S3 through boto3, with boto3's own ways to find credentials, region and endpoint."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any, BinaryIO

from anonlib.errors import InputError
from anonlib.io.readers.folders import without_values
from anonlib.util.threads import in_parallel
from mr.stores.remote import HEAD_BYTES, ListedFile


class S3Store:
    def __init__(self, client: Any = None) -> None:
        self._client = client

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return S3Store, ()

    @property
    def client(self) -> Any:
        if self._client is None:
            try:
                import boto3
            except ImportError:
                raise InputError("s3:// needs boto3. In SP-SV's checkout, run pip install '.[emr]'.") from None
            self._client = boto3.client("s3")
        return self._client

    def files(self, pattern: str, others: Sequence[str] = ()) -> list[ListedFile]:
        objects = cache(partial(_objects, self.client))  # patterns with one prefix share a listing
        with _reading(pattern):
            entries = _matches(pattern, objects)
        for other in others:
            with suppress(InputError), _reading(other):  # a role may be allowed to list only its own prefix
                entries += _matches(other, objects)
        return entries

    def open(self, uri: str, **request: str) -> BinaryIO:
        bucket, key = split(uri)
        client = self.client
        with _reading(uri):
            return io.BufferedReader(_Body(uri, client.get_object(Bucket=bucket, Key=key, **request)["Body"]), 1 << 20)

    def heads(self, entries: Sequence[ListedFile]) -> list[bytes]:
        def head(entry: ListedFile) -> bytes:
            if not entry.size:
                return b""
            with self.open(entry.uri, Range=f"bytes=0-{HEAD_BYTES - 1}") as stream:
                return stream.read()

        return list(in_parallel(head, entries, 8))


def _objects(client: Any, bucket: str, prefix: str) -> list[dict[str, Any]]:
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return [item for page in pages for item in page.get("Contents", ())]


def _matches(pattern: str, objects: Callable[[str, str], list[dict[str, Any]]]) -> list[ListedFile]:
    bucket, key = split(pattern.rstrip("/"))
    wanted, entries = key.split("/") if key else [], []
    for item in objects(bucket, re.split(r"[*?[]", key)[0]):
        names = item["Key"].split("/")
        matches = names[: len(wanted)] == wanted or all(map(fnmatchcase, names, wanted))
        if names[-1] and len(names) >= len(wanted) and matches:
            below, version = "/".join(names[len(wanted) :]), f"{item.get('ETag')} {item['LastModified']}"
            entries.append(ListedFile(f"s3://{bucket}/{item['Key']}", item["Size"], below, version))
    return entries


def split(uri: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    return bucket, key


@contextmanager
def _reading(uri: str) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise InputError(without_values(f"Cannot read {uri}: {error}")) from None


class _Body(io.RawIOBase):
    """An object's bytes. botocore raises if there are fewer than were announced."""

    def __init__(self, uri: str, body: Any) -> None:
        self._uri, self._body = uri, body

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _reading(self._uri):
            data = self._body.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._body.close()
        super().close()
