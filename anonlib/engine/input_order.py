"""The rows of a file or a table in memory have an order. A Spark DataFrame's have one only from `anonlib.order_by`.

An executor cannot tell whether the order matters, since that depends on the data: `rows = "first"` needs none while
each person has one row. So a job says when it comes to depend on the order, and is stopped if there is none.
"""

from anonlib.errors import InputError

_is_unordered = False


def set_unordered(is_unordered: bool) -> None:
    """Each Spark task calls this first. A global will do, because a task has its process to itself."""
    global _is_unordered
    _is_unordered = is_unordered


def require(reason: str) -> None:
    """Raise if the input has no order. `reason` says why the job needs one."""
    if _is_unordered:
        raise InputError(
            f"{reason}, but a DataFrame has no order. Name a column to order it by, such as a date or a row number: "
            'anonlib.order_by(frame, "COLUMN").'
        )
