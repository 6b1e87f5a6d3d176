"""A report as a Python value, as a page, and as the two files of a folder."""

import html
import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, overload

from anonlib.attacks.report import words
from anonlib.errors import OutputError
from anonlib.typed import Attack, AuditedColumn, AuditedFile, Rules, Search, Utility, Verdict
from anonlib.util.messages import printable
from anonlib.util.staging import StagingFolder, writing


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
        """The page. It has no script and loads nothing, and the template escapes all text."""
        import jinja2

        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("anonlib.attacks.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters |= {"percent": words.percent, "count": "{:,}".format}
        templates.globals["words"] = words
        return templates.get_template("page.html").render(self, headline=words.headline(self), report=self)

    def _repr_html_(self) -> str:
        return framed(self.html(), "Disclosure audit")


class ReportFolder:
    """A folder for results. The constructor refuses an unwritable path, so that no work is wasted."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if "://" in os.fspath(path):
            raise OutputError(f"A report goes to a local folder, not to {path}.")
        with writing(path):
            existing = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise OutputError(f"Cannot write to {path}: {existing} is not a writable folder.")

    @property
    def files(self) -> list[Path]:
        return [self.path / "report.json", self.path / "report.html"]

    def write(self, report: AuditReport) -> None:
        with self.staged() as stage:
            self.put(report, stage)

    def put(self, report: AuditReport, stage: Path) -> None:
        texts = json.dumps(report, indent=2, ensure_ascii=False, allow_nan=False) + "\n", report.html()
        for path, text in zip(self.files, texts, strict=True):
            (stage / path.name).write_text(text, encoding="utf-8")

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A private folder, whose files are published if the block ends without an error."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with closing(StagingFolder(self.path)) as stage:
                yield stage.path
                for file in sorted(stage.path.iterdir()):
                    stage.publish(file.name, self.path / file.name)


def framed(content: str, title: str) -> str:
    """For a notebook. The page stands in a frame of its own, so that its styles cannot reach the notebook."""
    style = "width: 100%; height: 40rem; border: 0"
    return f'<iframe sandbox title="{title}" style="{style}" srcdoc="{html.escape(content)}"></iframe>'
