"""How many tasks a step gets on a cluster, and how much memory, from the size of its input.

Every figure is a Hadoop setting, and the user's own value for it (`-D`, or jobconf in mrjob.conf) wins.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from anonlib.errors import PolicyError

MB = 1 << 20
SMALL = 32 * MB  # up to here, starting a task costs more than all the work
SPLIT = 512 * MB  # a map task takes about as long to start as to read 200 MB
PER_REDUCER = 1024 * MB
MAP_OUTPUT_SHARE = 0.4  # of its input: ids shrink to digests and values to codes
MAX_SORT_MB = 256
SPARE_HEAP_MB = 256
PYTHON_MB = 1024  # with the JVM's own needs beyond its heap
FEW_COMBINERS = 8

REDUCES = "mapreduce.job.reduces"
MAPS = "mapreduce.job.maps"
MIN_SPLIT = "mapreduce.input.fileinputformat.split.minsize"
MAX_SPLIT = "mapreduce.input.fileinputformat.split.maxsize"
SORT_MB = "mapreduce.task.io.sort.mb"


@dataclass(frozen=True)
class Size:
    input_bytes: int
    split_bytes: int
    reducers: int
    sort_mb: int

    @classmethod
    def of(cls, input_bytes: int, buckets: int | None, jobconf: Mapping[str, Any], cores: int | None = None) -> Self:
        """`cores` is given where the tasks share this machine; there, one task for each is enough."""
        least = 1 if input_bytes <= SMALL else cores or 2
        maps = _setting(jobconf, MAPS) or max(least, _share(input_bytes, SPLIT))
        split = max(_share(input_bytes, maps), SMALL if MAPS not in jobconf and input_bytes <= SMALL else 1)
        split = max(min(split, _setting(jobconf, MAX_SPLIT) or split), _setting(jobconf, MIN_SPLIT, 0) or 1)
        reducers = max(least, _share(input_bytes, PER_REDUCER))
        sort_mb = min(MAX_SORT_MB, 4 + _share(int(min(split, input_bytes) * MAP_OUTPUT_SHARE), MB))
        return cls(
            input_bytes,
            split,
            _setting(jobconf, REDUCES) or min(reducers, buckets or reducers),
            _setting(jobconf, SORT_MB) or sort_mb,
        )

    @property
    def block_bytes(self) -> int | None:
        """A huge job has many buckets, and a block of the usual size would give each only a few rows."""
        return min(self.input_bytes // 4096, 64 * MB) if self.input_bytes > 32 * 1024 * MB else None

    def affords_combiners(self, files: int) -> bool:
        """Whether combiner tasks are cheap enough: Hadoop starts one per reducer in each spill of each map task."""
        maps = max(files, _share(self.input_bytes, self.split_bytes))
        return self.input_bytes <= SMALL and maps * self.reducers <= FEW_COMBINERS

    def splits(self, least_bytes: int) -> dict[str, int]:
        """Settings for the split size. Streaming uses the number of maps and the minimum, and ignores the maximum."""
        split = max(self.split_bytes, least_bytes)
        return {MAPS: _share(self.input_bytes, split) + 1, MIN_SPLIT: split}

    def resources(self) -> dict[str, Any]:
        heap = max(self.sort_mb, MAX_SORT_MB) + SPARE_HEAP_MB
        settings: dict[str, Any] = {
            REDUCES: self.reducers,
            SORT_MB: self.sort_mb,
            "mapreduce.map.sort.spill.percent": 0.95,
            "mapreduce.task.io.sort.factor": 100,
            "mapreduce.reduce.shuffle.input.buffer.percent": 0.5,  # the usual 0.7 overflows the heap's old generation
        }
        for kind, share in (("map", self.split_bytes), ("reduce", self.input_bytes // self.reducers)):
            compiler = " -XX:TieredStopAtLevel=1" if share <= 2 * SMALL else ""  # a short task never repays the C2 JIT
            settings[f"mapreduce.{kind}.memory.mb"] = heap + PYTHON_MB
            settings[f"mapreduce.{kind}.java.opts"] = f"-Xmx{heap}m -XX:+UseSerialGC{compiler}"
        if self.input_bytes <= SMALL and self.reducers == 1 and self.sort_mb < MAX_SORT_MB // 4:
            # The tasks run one after another in the application master's container, which must be as large as theirs.
            settings["mapreduce.job.ubertask.enable"] = "true"
            settings["yarn.app.mapreduce.am.resource.mb"] = heap + PYTHON_MB
        return settings


def _share(amount: int, each: int) -> int:
    return max(1, -(-amount // each))


def _setting(jobconf: Mapping[str, Any], name: str, least: int = 1) -> int | None:
    if name not in jobconf:
        return None
    if not str(jobconf[name]).isdecimal() or int(jobconf[name]) < least:
        raise PolicyError(f"{name} must be a whole number of at least {least}.")
    return int(jobconf[name])
