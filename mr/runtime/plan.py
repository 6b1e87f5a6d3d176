"""What the driver tells the tasks of one step, and how a task finds the key that decrypts it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from anonlib.errors import SpsvError

if TYPE_CHECKING:
    from anonlib.engine.job import Job
    from anonlib.io.readers import Source

PLAN_FILE = "spsv.plan"  # encrypted, in each task's working folder
KEY_VARIABLE = "SPSV_RUN_KEY"


@dataclass
class StepPlan:
    job: Job
    stages: range  # which of the job's reducers this step runs; more than one only if it has a single reduce task
    sources: list[Source]  # empty after the first step, whose mappers pass on what the step before wrote
    csv: bool  # whether tables are written as CSV lines, and not as ciphertexts
    whole_files: bool = False  # whether no source may be split
    combiner: bool = False  # whether the combiner is a task of its own; otherwise the mapper calls it
    threads: int = 1  # of each task
    on_hadoop: bool = False
    on_cluster: bool = False  # on a cluster, the failure that is reported may be any task's, and not the earliest
    use_counters: bool = True  # otherwise all counts are left as notes
    streamed: dict[str, int] = field(default_factory=dict)  # for each file that Hadoop feeds: its path, and its place

    @property
    def is_last(self) -> bool:
        return self.stages.stop == len(self.job.reducers())

    def splits(self, source: Source) -> bool:
        return source.splittable and not self.whole_files


class InputSplit(NamedTuple):
    """A line of mapper input that names a source to read: all of it, or a range.

    The range is of row groups if the source has those. Otherwise it is of bytes, for the lines that start there.
    """

    source: int  # its place in `StepPlan.sources`
    start: int = 0
    end: int = -1

    def line(self) -> bytes:
        return b"%d %d %d\n" % self


def path_of(uri: str) -> str:
    """A Hadoop path without its scheme and host, which Hadoop spells in its own way."""
    parts = urlsplit(uri)
    return uri[len(f"{parts.scheme}://{parts.netloc}") :] if "://" in uri else uri.partition(":")[2]


def labelled_key(key: bytes) -> str:
    """The key with a label, by which it is found among a job's credentials in either of Hadoop's formats."""
    return f"spsv-run-key:{key.hex()}"


def find_key() -> bytes:
    """In a task: from the job's credentials on Hadoop, and from the environment on this machine."""
    credentials = os.environ.get("HADOOP_TOKEN_FILE_LOCATION")
    held = os.environ.get(KEY_VARIABLE, "").encode() or (Path(credentials).read_bytes() if credentials else b"")
    found = re.search(rb"spsv-run-key:([0-9a-f]{64})", held)
    if not found:
        raise SpsvError("The task got no key. The cluster must pass on mapreduce.job.credentials.json to its tasks.")
    return bytes.fromhex(found[1].decode())
