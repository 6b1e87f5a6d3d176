"""The rows of a file or a table in memory have an order. A Spark DataFrame's have one only from `anonlib.order_by`.

An executor cannot tell whether the order matters, since that depends on the data: `rows = "first"` needs none while
each person has one row. So a job says when it comes to depend on the order, and is stopped if there is none.
"""

from anonlib.errors import InputError

_is_lacking = False


def set_lacking(is_lacking: bool) -> None:
    """Each Spark task calls this first. It has its process to itself."""
    global _is_lacking
    _is_lacking = is_lacking


def require(reason: str) -> None:
    if _is_lacking:
        raise InputError(
            f"{reason}, but a DataFrame has no order. Name a column to order it by, such as a date or a row number: "
            'anonlib.order_by(frame, "COLUMN").'
        )
