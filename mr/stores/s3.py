"""Amazon S3 through boto3, with boto3's own ways to find credentials, region and endpoint."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from anonlib.errors import InputError
from anonlib.io.readers.folders import without_values
from mr.stores.ranges import ReadRange
from mr.stores.remote import ListedFile

BODY_ATTEMPTS = 5  # as many as boto3 gives its own downloads
FIRST_PAUSE_SECONDS = 0.1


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

    def open(self, uri: str) -> AbstractContextManager[ReadRange]:
        return nullcontext(partial(_read, self.client, uri))


def _read(client: Any, uri: str, start: int, length: int) -> bytes:
    bucket, key = split(uri)
    with _reading(uri):
        data = _body(partial(client.get_object, Bucket=bucket, Key=key, Range=f"bytes={start}-{start + length - 1}"))
    if len(data) != length:
        raise InputError(without_values(f"Cannot read {uri}: it is shorter than it was."))
    return data


def _body(request: Callable[[], dict[str, Any]]) -> bytes:
    """The body of the answer to `request`. boto3 retries a request only until the answer's headers have come."""
    from botocore.exceptions import IncompleteReadError, ReadTimeoutError, ResponseStreamingError
    from urllib3.exceptions import SSLError  # boto3 lets this through when a connection breaks inside a TLS record

    for attempt in range(BODY_ATTEMPTS):
        body = request()["Body"]
        try:
            return body.read()
        except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError, SSLError) as error:
            failure = error
            time.sleep(FIRST_PAUSE_SECONDS * 2**attempt)
    raise ResponseStreamingError(error=failure)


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
            version = f"{item.get('ETag')} {item['LastModified']}"
            entries.append(ListedFile(f"s3://{bucket}/{item['Key']}", item["Size"], version))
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
