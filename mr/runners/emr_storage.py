"""What `-r emr` writes to S3: a temporary folder that leaves no trace, and the output folder."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from anonlib.errors import OutputError
from anonlib.io import manifest as manifests
from mr.stores.remote import ListedFile, joined
from mr.stores.s3 import S3Store, split

DELETES_PER_CALL = 1000
THREADS = 8


class Prefix:
    """A folder on S3 that we write to."""

    def __init__(self, client: Any, uri: str) -> None:
        self._client, self.uri = client, uri.rstrip("/")
        self._bucket, self._key = split(f"{self.uri}/")

    def names(self, folder: str = "") -> list[str]:
        """The objects under this folder, or under one in it, by their paths from this one."""
        found = self._listed("list_objects_v2", "Contents", folder=folder)
        return [item["Key"].removeprefix(self._key) for item in found if not item["Key"].endswith("/")]

    def parts(self, folder: str) -> list[str]:
        return [name for name in self.names(f"{folder}/") if name.startswith(f"{folder}/part-")]

    def read(self, names: Sequence[str]) -> IO[bytes]:
        """Objects end to end."""
        sizes = (self._client.head_object(Bucket=self._bucket, Key=self._key + name)["ContentLength"] for name in names)
        return joined(S3Store(self._client), map(ListedFile, (f"{self.uri}/{name}" for name in names), sizes))

    def try_writing(self) -> None:
        """Raise if we may not write here. An upload that is begun and aborted leaves no trace."""
        place = {"Bucket": self._bucket, "Key": f"{self._key}trial"}
        begun = self._client.create_multipart_upload(**place, **self._encryption)
        self._client.abort_multipart_upload(**place, UploadId=begun["UploadId"])

    def write(self, name: str, data: bytes) -> None:
        self._client.put_object(Bucket=self._bucket, Key=self._key + name, Body=data, **self._encryption)

    def upload(self, paths: Mapping[str, Path]) -> None:
        for name, path in paths.items():
            self._client.upload_file(str(path), self._bucket, self._key + name, dict(self._encryption))

    def copy(self, source: "Prefix", name: str, target: str) -> None:
        """Within S3: no byte passes through this machine."""
        origin = {"Bucket": source._bucket, "Key": source._key + name}
        self._client.copy(origin, self._bucket, self._key + target, dict(self._encryption))

    def delete(self, name: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=self._key + name)

    def purge(self, folder: str = "") -> None:
        """Remove what a plain delete leaves too: a versioned bucket's old versions, and unfinished uploads."""
        versions = self._listed("list_object_versions", "Versions", "DeleteMarkers", folder=folder)
        doomed = [{"Key": item["Key"], "VersionId": item["VersionId"]} for item in versions]
        for first in range(0, len(doomed), DELETES_PER_CALL):
            batch = {"Objects": doomed[first : first + DELETES_PER_CALL], "Quiet": True}
            if refused := self._client.delete_objects(Bucket=self._bucket, Delete=batch).get("Errors"):
                raise OutputError(f"S3 did not delete {refused[0]['Key']}: {refused[0]['Message']}")
        for upload in self._listed("list_multipart_uploads", "Uploads", folder=folder):
            self._client.abort_multipart_upload(Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"])

    def _listed(self, operation: str, *fields: str, folder: str) -> list[dict[str, Any]]:
        pages = self._client.get_paginator(operation).paginate(Bucket=self._bucket, Prefix=self._key + folder)
        return [item for page in pages for field in fields for item in page.get(field, ())]

    @cached_property
    def _encryption(self) -> dict[str, str]:
        """Encryption arguments: the bucket's default, so that a KMS key is never overridden, or else SSE-S3."""
        try:
            found = self._client.get_bucket_encryption(Bucket=self._bucket)["ServerSideEncryptionConfiguration"]
        except self._client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] != "ServerSideEncryptionConfigurationNotFoundError":
                raise
            found = {"Rules": []}
        # A rule need not name a default: it may only turn on bucket keys, or block a kind of encryption.
        defaults = (rule.get("ApplyServerSideEncryptionByDefault") for rule in found["Rules"])
        chosen = next(filter(None, defaults), {"SSEAlgorithm": "AES256"})
        key = {"SSEKMSKeyId": chosen["KMSMasterKeyID"]} if "KMSMasterKeyID" in chosen else {}
        return {"ServerSideEncryption": chosen["SSEAlgorithm"], **key}


class S3Folder:
    """S3 cannot rename a folder. So parts are written to the temporary one, and copied here when they are published."""

    def __init__(self, target: Prefix, scratch: Prefix) -> None:
        self._target, self._scratch = target, scratch
        self._attempts = 0
        self._unfinished: list[str] = []

    def check(self) -> None:
        if self._target.names():
            raise OutputError(f"The output folder {self._target.uri} is not empty. Name a new one, or empty it.")
        self._target.try_writing()  # before a cluster is paid for and the ledger is charged

    def begin(self) -> str:
        self._attempts += 1
        return f"{self._scratch.uri}/result-{self._attempts}"

    def seal(self, manifest: dict[str, Any]) -> None:
        """S3 has no hidden place in a folder, and does not fill up, so the manifest waits in memory."""
        self.check()
        self._manifest = manifests.dumps(manifest)

    def publish(self) -> None:
        self.check()
        parts = {part: part.rpartition("/")[2] for part in self._scratch.parts(f"result-{self._attempts}")}
        self._unfinished = ["_SUCCESS", "_manifest.json", *parts.values()]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda part: self._target.copy(self._scratch, part, parts[part]), parts))
        self._target.write("_manifest.json", self._manifest)
        self._target.write("_SUCCESS", b"")
        self._unfinished = []

    def close(self) -> None:
        while self._unfinished:
            self._target.delete(self._unfinished.pop(0))
