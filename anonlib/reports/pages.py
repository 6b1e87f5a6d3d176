"""Rendering a report as a page, and writing it to a folder as report.json and report.html.

A page has no script and loads nothing. All pages share this package's `head.html` and `page.css`.
"""

import html
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from anonlib.errors import OutputError
from anonlib.util.staging import StagingFolder, writing


def render(package: str, template: str, values: Mapping[str, Any], **filters: Callable[..., str]) -> str:
    """Fill in a `template` from the folder of `package`. All text is escaped, and a missing value is an error."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name, ".") for name in (package, "anonlib.reports")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"count": "{:,}".format, **filters}
    return templates.get_template(template).render(values)


def framed(page: str, title: str) -> str:
    """The page as a notebook shows it: in a frame of its own, so that its styles cannot reach the notebook."""
    style = "width: 100%; height: 40rem; border: 0"
    return f'<iframe sandbox title="{title}" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


class Report(Protocol):
    """A dict that holds the content of report.json, and that can render itself as a page."""

    def html(self) -> str: ...


class ReportFolder:
    """The folder for a report. The constructor refuses an unwritable path, so that no work is wasted."""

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

    def write(self, report: Report) -> None:
        with self.staged() as stage:
            self.put(report, stage)

    def put(self, report: Report, stage: Path) -> None:
        """Write the report's two files into a `staged` folder, which may hold other results too."""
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
