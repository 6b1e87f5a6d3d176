"""What a task tells the driver besides its output: why it failed, or counts too many for Hadoop's counters.

A note is a small text file whose first word is its kind. The task writes it where NOTE_VARIABLE says; on a cluster,
`task.sh` then copies it to the run's temporary folder.
"""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from anonlib import errors

NOTE_VARIABLE = "SPSV_NOTE"
HOPELESS = 65  # the exit status of a task that would fail in the same way again
COUNTER_GROUP = "spsv"
FINISHED = "reduce tasks that finished"
NOTED = "tasks that left their counts in a note"


class SplitInQuotes(errors.InputError):
    """An error that may come from cutting a file inside a quoted cell, and not from the file."""


def leave(kind: str, text: str) -> None:
    Path(os.environ[NOTE_VARIABLE]).write_text(f"{kind} {text}\n", "utf-8", "backslashreplace")


def leave_counts(counts: Mapping[str, int]) -> None:
    leave("counts", json.dumps(counts))


def read_counts(notes: bytes) -> Counter[str]:
    total: Counter[str] = Counter()
    for line in notes.splitlines():
        total.update(json.loads(line.partition(b" ")[2]))
    return total


def leave_error(error: Exception) -> int:
    """Describe `error` without quoting data, and return the task's exit status."""
    if isinstance(error, errors.SpsvError):
        leave(type(error).__name__, str(error))
        return HOPELESS
    if isinstance(error, ImportError):
        leave("SpsvError", f"A task's Python lacks {error.name}. Run `spsv pack FILE`, and add --environment FILE.")
        return HOPELESS
    if isinstance(error, MemoryError):
        leave("SpsvError", "A task ran out of memory. Raise mapreduce.map.memory.mb or mapreduce.reduce.memory.mb.")
    elif isinstance(error, OSError) and error.strerror:
        leave("SpsvError", f"A task could not read or write: {error.strerror}.")
    else:
        leave("SpsvError", f"A task failed with {errors.fault(error)}. Its text may hold data: not shown.")
    return 1


def read_error(note: bytes) -> errors.SpsvError:
    kind, _, message = note.decode(errors="replace").strip().partition(" ")
    kinds = (SplitInQuotes, errors.InputError, errors.PolicyError, errors.OutputError, errors.JobError)
    return next((known for known in kinds if known.__name__ == kind), errors.SpsvError)(message)
