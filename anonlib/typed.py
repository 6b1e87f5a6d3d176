"""The types of the tables and paths that the Python API takes. The types of its results are in `anonlib.reports`.

Tables are described by their methods. A type checker takes a class from a library that is absent, or has no stubs,
for `Any`, and one such class in a signature would let every argument through.
"""

from collections.abc import Sequence
from os import PathLike
from typing import Protocol, TypeVar


class PandasFrame(Protocol):
    def itertuples(self) -> object: ...


class ArrowTable(Protocol):
    def to_batches(self) -> object: ...


class PolarsFrame(Protocol):
    """A DataFrame or a LazyFrame."""

    def lazy(self) -> object: ...


class SparkFrame(Protocol):
    def isLocal(self) -> object: ...  # noqa: N802


class ArrowBatch(Protocol):
    def to_struct_array(self) -> object: ...
    def serialize(self) -> object: ...


class ArrowStream(Protocol):
    """Any other table that can hand over Arrow data."""

    def __arrow_c_stream__(self) -> object: ...


FilePath = str | PathLike[str]
Frame = PandasFrame | ArrowTable | PolarsFrame | SparkFrame
SparkFrameT = TypeVar("SparkFrameT", bound=SparkFrame)
FrameT = TypeVar("FrameT", bound=Frame)
FrameT_co = TypeVar("FrameT_co", bound=Frame, covariant=True)
Batches = ArrowBatch | Sequence[ArrowBatch]
Input = FilePath | Frame | ArrowBatch | ArrowStream
Inputs = Input | Sequence[Input]
