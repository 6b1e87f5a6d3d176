"""How many tasks a step gets on a cluster, and how much memory, from the size of its input.

Every figure is a Hadoop setting, and the user's own value for it (`-D`, or jobconf in mrjob.conf) wins.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from anonlib.errors import PolicyError

if TYPE_CHECKING:
    from anonlib.io.readers import Source

MB = 1 << 20
SMALL_INPUT = 32 * MB  # for an input up to this size, starting a task costs more than all the work
SPLIT_BYTES = 512 * MB  # a map task takes about as long to start as to read 200 MB
BYTES_PER_REDUCER = 1024 * MB
MAP_OUTPUT_SHARE = 0.4  # a mapper's output as a share of its input: ids shrink to digests and values to codes
BYTES_PER_ROW = 24  # the least that a row weighs in a job, however well its file is compressed
MAX_SORT_MB = 256
HADOOP_MAX_SORT_MB = 2047
HEAP_MB = 512
SPARE_HEAP_MB = 80  # in the old generation, which is two thirds of the heap and must hold the sort buffer
PYTHON_MB = 1024  # a container's memory beyond the heap, for Python and for the JVM itself
MAX_COMBINER_TASKS = 8

REDUCES = "mapreduce.job.reduces"
MAPS = "mapreduce.job.maps"
MIN_SPLIT = "mapreduce.input.fileinputformat.split.minsize"
MAX_SPLIT = "mapreduce.input.fileinputformat.split.maxsize"
SORT_MB = "mapreduce.task.io.sort.mb"
UBER = "mapreduce.job.ubertask.enable"
# YARN by default kills a container that maps more than 2.1 times its size, and a JVM reserves 1.2 GB for these two.
SMALL_RESERVATIONS = "-XX:CompressedClassSpaceSize=128m -XX:ReservedCodeCacheSize=64m"
# The serial collector starts fastest and needs least memory, but a JVM that is told of two collectors does not start.
# This flag makes it the default, so the cluster's own options may still name another. It also turns off the C2
# compiler, unless a level of compilation is given.
SERIAL_BY_DEFAULT = "-XX:+NeverActAsServerClassMachine"
# The application master needs this on Java 17, and the cluster may have it among the options that ours replace.
OPENS = "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED"


class Container(NamedTuple):
    """The names of a kind of container's settings."""

    size: str
    options: str


MAP = Container("mapreduce.map.memory.mb", "mapreduce.map.java.opts")
REDUCE = Container("mapreduce.reduce.memory.mb", "mapreduce.reduce.java.opts")
MASTER = Container("yarn.app.mapreduce.am.resource.mb", "yarn.app.mapreduce.am.command-opts")


def weight_of(source: "Source") -> int:
    """The work that a source makes, in bytes. A compressed file weighs more than its size."""
    return max(source.size or 0, source.estimated_rows * BYTES_PER_ROW)


@dataclass(frozen=True)
class Size:
    """The tasks of one step: how the input is split, the number of reducers, and each mapper's sort buffer."""

    input_bytes: int
    split_bytes: int
    reducers: int
    sort_mb: int
    jobconf: Mapping[str, Any]  # the user's

    @classmethod
    def of(cls, input_bytes: int, buckets: int | None, jobconf: Mapping[str, Any], cores: int | None = None) -> Self:
        """`cores` is given if the tasks share this machine. A large input then gets at least one task for each core."""
        least = 1 if input_bytes <= SMALL_INPUT else cores or 2
        maps = _setting(jobconf, MAPS) or max(least, _parts(input_bytes, SPLIT_BYTES))
        split = max(_parts(input_bytes, maps), SMALL_INPUT if MAPS not in jobconf and input_bytes <= SMALL_INPUT else 1)
        split = max(min(split, _setting(jobconf, MAX_SPLIT) or split), _setting(jobconf, MIN_SPLIT, 0) or 1)
        reducers = 1 if jobconf.get(UBER) == "true" else max(least, _parts(input_bytes, BYTES_PER_REDUCER))
        sort_mb = min(MAX_SORT_MB, 4 + _parts(int(min(split, input_bytes) * MAP_OUTPUT_SHARE), MB))
        sort_mb = _setting(jobconf, SORT_MB) or max(1, min(sort_mb, _heap(jobconf, MAP) * 2 // 3 - SPARE_HEAP_MB))
        if sort_mb > HADOOP_MAX_SORT_MB:
            raise PolicyError(f"Hadoop takes no {SORT_MB} above {HADOOP_MAX_SORT_MB}.")
        reducers = _setting(jobconf, REDUCES) or min(reducers, buckets or reducers)
        return cls(input_bytes, split, reducers, sort_mb, jobconf)

    @property
    def block_bytes(self) -> int | None:
        """A huge job has many buckets, and a block of the usual size would give each only a few rows."""
        return min(self.input_bytes // 4096, 64 * MB) if self.input_bytes > 32 * 1024 * MB else None

    def affords_combiners(self, files: int) -> bool:
        """Whether combiner tasks are cheap enough: Hadoop starts one per reducer in each spill of each map task."""
        maps = max(files, _parts(self.input_bytes, self.split_bytes))
        return self.input_bytes <= SMALL_INPUT and maps * self.reducers <= MAX_COMBINER_TASKS

    def splits(self, least_bytes: int) -> dict[str, int]:
        """Settings for the split size. Streaming uses the number of maps and the minimum, and ignores the maximum."""
        split = max(self.split_bytes, least_bytes)
        return {MAPS: _parts(self.input_bytes, split) + 1, MIN_SPLIT: split}

    def resources(self) -> dict[str, Any]:
        """Hadoop's settings for the containers' memory and JVMs, with the user's own values among them."""
        needed = (self.sort_mb + SPARE_HEAP_MB) * 3 // 2
        heap = _heap(self.jobconf, MAP, needed)
        settings = {REDUCES: self.reducers, SORT_MB: self.sort_mb, **self._container(MAP, heap, self.split_bytes)}
        settings |= self._container(REDUCE, _heap(self.jobconf, REDUCE), self.input_bytes // self.reducers)
        if not self.sort_mb < heap < settings[MAP.size]:
            raise PolicyError(
                f"A sort buffer of {self.sort_mb} MB and a heap of {heap} MB do not fit in a container of "
                f"{settings[MAP.size]} MB. Change {SORT_MB}, {MAP.options} or {MAP.size}, or leave two of them unset."
            )
        is_small = self.input_bytes <= SMALL_INPUT and self.reducers == 1 and self.sort_mb < MAX_SORT_MB // 4
        if self.jobconf.get(UBER, "true" if is_small else "") == "true":
            # The tasks run one after another in the application master's container, which must be as large as theirs.
            largest = max(settings[MAP.size], settings[REDUCE.size])
            settings |= self._container(MASTER, _heap(self.jobconf, MASTER, needed), self.input_bytes, largest)
            settings |= {UBER: "true", MASTER.options: f"{OPENS} {settings[MASTER.options]}"}
        return settings

    def _container(self, kind: Container, heap: int, input_bytes: int, least: int = 0) -> dict[str, Any]:
        level = (
            1 if input_bytes <= 2 * SMALL_INPUT else 4
        )  # a short task never repays the C2 compiler, which is level 4
        options = self.jobconf.get(kind.options, f"{SERIAL_BY_DEFAULT} -XX:TieredStopAtLevel={level}")
        size = _setting(self.jobconf, kind.size) or max(heap + PYTHON_MB, least)
        return {kind.size: size, kind.options: f"-Xmx{heap}m {SMALL_RESERVATIONS} {options}"}


def _heap(jobconf: Mapping[str, Any], kind: Container, needed: int = 0) -> int:
    """A JVM's heap in MB. Unless the user set one, it is HEAP_MB or half the container, but at least `needed`."""
    if given := re.findall(r"-Xmx(\d+)([kmgt]?)", str(jobconf.get(kind.options, "")), re.IGNORECASE):
        number, unit = given[-1]
        return (int(number) << 10 * " kmgt".index(unit.lower() or " ")) // MB
    return max(min(HEAP_MB, (_setting(jobconf, kind.size) or 2 * HEAP_MB) // 2), needed)


def _parts(amount: int, each: int) -> int:
    """How many parts of the size `each` it takes to hold `amount`; at least one."""
    return max(1, -(-amount // each))


def _setting(jobconf: Mapping[str, Any], name: str, least: int = 1) -> int | None:
    if name not in jobconf:
        return None
    if not str(jobconf[name]).isdecimal() or int(jobconf[name]) < least:
        raise PolicyError(f"{name} must be a whole number of at least {least}.")
    return int(jobconf[name])
