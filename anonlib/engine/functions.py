"""How an operation becomes a Python function whose keywords are the fields of its options.

    @returns_table(ReleaseOptions)
    def release(table: Inputs, policy: PolicyLike, *, options: ReleaseOptions) -> Frame: ...

Callers then write `release(table, policy, key_file="k")`. `help` and type checkers both see every keyword.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from anonlib.policy import PolicyLike
from anonlib.typed import Batches, FrameT, Inputs
from anonlib.util.arguments import as_keyword, naming
from anonlib.util.options import Options, declared

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class TableFunction(Protocol[P]):
    """It returns the kind of table that it was given, and pandas for a path."""

    @overload
    def __call__(
        self, table: FrameT | Sequence[FrameT], policy: PolicyLike, *args: P.args, **kwargs: P.kwargs
    ) -> FrameT: ...
    @overload
    def __call__(self, table: Batches, policy: PolicyLike, *args: P.args, **kwargs: P.kwargs) -> "pa.Table": ...
    @overload
    def __call__(self, table: Inputs, policy: PolicyLike, *args: P.args, **kwargs: P.kwargs) -> "pd.DataFrame": ...


class ReportFunction(Protocol[P, R_co]):
    def __call__(self, table: Inputs, policy: PolicyLike, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def returns_table(kind: Callable[P, Options]) -> Callable[[Callable[..., Any]], TableFunction[P]]:
    return with_keywords(kind)


def returns_report(kind: Callable[P, Options]) -> Callable[[Callable[..., R]], ReportFunction[P, R]]:
    return with_keywords(kind)


def with_keywords(kind: Any) -> Callable[[Callable[..., Any]], Any]:
    """Replace a function's last parameter, `options`, by the fields of the class `kind`.

    The result has no type of its own. A function that fits neither protocol above declares one beside it.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        own = inspect.signature(function)
        leading = [parameter for parameter in own.parameters.values() if parameter.name != "options"]
        signature = own.replace(parameters=[*leading, *inspect.signature(kind).parameters.values()])

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                keywords = signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                raise TypeError(f"{function.__name__}() {error}") from None
            first = {parameter.name: keywords.pop(parameter.name, parameter.default) for parameter in leading}
            with naming(as_keyword):
                return function(**first, options=kind(**keywords))

        helps = [f"{field.name}: {field.option.help}" for field in declared(kind)]
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *helps])
        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return call

    return decorate
