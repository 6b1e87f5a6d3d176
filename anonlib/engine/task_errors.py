"""A task's failure as a note for the driver: the kind of error, a space, and a message that quotes no data."""

from anonlib import errors


class SplitInQuotes(errors.InputError):
    """An error that may come from cutting a file inside a quoted cell, and not from the file."""


KINDS = (SplitInQuotes, errors.InputError, errors.PolicyError, errors.OutputError, errors.JobError)


def note_of(error: Exception, memory_settings: str) -> str:
    """`memory_settings` names what gives a task more memory on this cluster."""
    if isinstance(error, errors.SpsvError):
        kind = next((known for known in KINDS if isinstance(error, known)), errors.SpsvError)
        return f"{kind.__name__} {error}"
    if isinstance(error, ImportError):
        return f"SpsvError A task's Python lacks {error.name}. Run `spsv pack FILE`, and add --environment FILE."
    if isinstance(error, MemoryError):
        return f"SpsvError A task ran out of memory. Raise {memory_settings}."
    if isinstance(error, OSError) and error.strerror:
        return f"SpsvError A task could not read or write: {error.strerror}."
    return f"SpsvError A task failed with {errors.fault(error)}. Its text may hold data: not shown."


def error_of(note: str) -> errors.SpsvError:
    kind, _, message = note.strip().partition(" ")
    return next((known for known in KINDS if known.__name__ == kind), errors.SpsvError)(message)
