"""What a task tells the driver besides its output: why it failed, or counts that do not fit Hadoop's counters.

A note is a small text file whose first word is its kind. The task writes it where NOTE_VARIABLE says; on a cluster,
`task.sh` then copies it to the run's temporary folder.
"""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from anonlib.engine import task_errors
from anonlib.errors import SpsvError

NOTE_VARIABLE = "SPSV_NOTE"
HOPELESS = 65  # the exit status of a task that would fail in the same way again
COUNTER_GROUP = "spsv"
FINISHED = "reduce tasks that finished"  # the names of two counters
NOTED = "tasks that left their counts in a note"


def _leave(note: str) -> None:
    Path(os.environ[NOTE_VARIABLE]).write_text(f"{note}\n", "utf-8", "backslashreplace")


def leave_counts(counts: Mapping[str, int]) -> None:
    _leave(f"counts {json.dumps(counts)}")


def read_counts(notes: bytes) -> Counter[str]:
    total: Counter[str] = Counter()
    for line in notes.splitlines():
        total.update(json.loads(line.partition(b" ")[2]))
    return total


def leave_error(error: Exception) -> int:
    """Describe `error` without quoting data, and return the task's exit status."""
    _leave(task_errors.note_of(error, "mapreduce.map.memory.mb or mapreduce.reduce.memory.mb"))
    return HOPELESS if isinstance(error, SpsvError | ImportError) else 1


def read_error(note: bytes) -> SpsvError:
    return task_errors.error_of(note.decode(errors="replace"))
