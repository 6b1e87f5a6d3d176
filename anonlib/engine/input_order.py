"""The rows of a file or a table in memory have an order. A Spark DataFrame's have one only from `anonlib.order_by`.

An executor cannot tell whether the order matters, since that depends on the data: `rows = "first"` needs none while
each person has one row. So a job says when it comes to depend on the order, and is stopped if there is none.
"""

from collections.abc import Iterable

from anonlib.errors import InputError

Unordered = frozenset[int]  # the indices of the sources that have no order

_unordered: Unordered = frozenset()


def set_unordered(unordered: Unordered) -> None:
    """Each Spark task calls this first. A global will do, because a task has its process to itself."""
    global _unordered
    _unordered = unordered


def require(reason: str, sources: Iterable[int] | None = None) -> None:
    """Raise if a source has no order. `reason` says why the job needs one, and `sources` limits the check to these."""
    without_order = _unordered if sources is None else _unordered.intersection(sources)
    if without_order:
        raise InputError(
            f"{reason}, but a DataFrame has no order. Name a column to order it by, such as a date or a row number: "
            'anonlib.order_by(frame, "COLUMN").'
        )
