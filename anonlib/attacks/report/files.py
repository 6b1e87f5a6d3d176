"""The audit's report as a Python value, as a summary and as a page."""

from typing import Any, Literal, overload

from anonlib.attacks.report import words
from anonlib.reports.audit import Attack, AuditedColumn, AuditedFile, Rules, Search, Utility, Verdict
from anonlib.reports.pages import framed, render
from anonlib.util.messages import printable


class AuditReport(dict[str, Any]):
    """The content of report.json, as a dict.

    A TypedDict cannot have methods, so the overloads give each key the type that it has in `AuditDocument`.
    """

    @overload  # type: ignore[override]
    def __getitem__(self, key: Literal["report_version", "people", "targets", "rows", "smallest_class"]) -> int: ...
    @overload
    def __getitem__(self, key: Literal["created", "spsv", "guarantee"]) -> str: ...
    @overload
    def __getitem__(self, key: Literal["kind"]) -> str | None: ...
    @overload
    def __getitem__(self, key: Literal["release"]) -> AuditedFile | None: ...
    @overload
    def __getitem__(self, key: Literal["verdict"]) -> Verdict: ...
    @overload
    def __getitem__(self, key: Literal["attacks"]) -> dict[str, Attack]: ...
    @overload
    def __getitem__(self, key: Literal["baseline"]) -> Literal["control", "synthetic"]: ...
    @overload
    def __getitem__(self, key: Literal["background"]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: Literal["control_people"]) -> int | None: ...
    @overload
    def __getitem__(self, key: Literal["epsilon", "total_epsilon"]) -> float | None: ...
    @overload
    def __getitem__(self, key: Literal["columns"]) -> list[AuditedColumn]: ...
    @overload
    def __getitem__(self, key: Literal["rules"]) -> Rules: ...
    @overload
    def __getitem__(self, key: Literal["utility"]) -> Utility: ...
    @overload
    def __getitem__(self, key: Literal["notes", "advice"]) -> list[str]: ...
    @overload
    def __getitem__(self, key: Literal["search"]) -> Search: ...
    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(key)

    @property
    def passed(self) -> bool:
        return self["verdict"]["passed"]

    def summary(self) -> str:
        return printable(words.summary(self))

    def html(self) -> str:
        values: dict[str, Any] = dict(self) | {"headline": words.headline(self), "report": self, "words": words}
        return render("anonlib.attacks.report", "page.html", values, percent=words.percent)

    def _repr_html_(self) -> str:
        return framed(self.html(), "Disclosure audit")
