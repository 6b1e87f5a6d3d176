"""All that the app remembers. It lives in the server, so a reload or a second tab loses nothing.

Requests take turns, and only a request changes a session. Tasks run beside it, and `refresh` takes in what they found.
"""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import anonlib
from anonlib.app import running, studies
from anonlib.app.choices import Choices, Document, read_saved
from anonlib.app.purposes import Plan, Purpose, option
from anonlib.app.running import Order, Result
from anonlib.app.studies import Study
from anonlib.app.table import OpenTable
from anonlib.app.tasks import Answers, Task
from anonlib.app.words import described
from anonlib.errors import InputError, SpsvError
from anonlib.policy import Budget
from anonlib.reports.risk import RiskChoice

CANCELLED = "The run was cancelled, and nothing of it was shown. What it had already charged stays in the ledger."
UNNAMED = "study"
NAMING_COLUMNS = 4  # so many columns name the study of a table whose file's name says nothing about it
_PART = re.compile(r"part( [mr])? ?\d+( .*)?")  # what Hadoop and Spark call the parts of every table
_NOT_IN_A_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*\[\]]')  # Windows refuses these, or they make a pattern


class Session:
    def __init__(self, folder: Path, studies: Path) -> None:
        self.folder, self.studies = folder, studies
        self.table: OpenTable | None = None
        self.study: Study | None = None
        self.purpose = Purpose()
        self.run: Task[Result] | None = None
        self.result: Result | None = None
        self.problems: dict[str, str] = {}  # by the field beside which each belongs
        self.refused: dict[str, str] = {}  # the text of each field under Purpose that has a problem
        self.options = Answers(option)
        self._unnamed: Study | None = None  # the study, while it waits for the names of the table's columns
        self._pricing: tuple[tuple[Document, int | None], Task[list[RiskChoice]]] | None = None
        self._run_folder = folder

    @contextmanager
    def beside(self, field: str) -> Iterator[None]:
        """Show any error of the block beside this field."""
        try:
            yield
        except (SpsvError, OSError) as error:
            message = re.sub(re.escape(str(self.folder)) + r"[/\\]\w+[/\\]", "", described(error))
            self.problems[field] = self.table.without_folders(message) if self.table else message

    def forget_problems(self) -> None:
        """When the user does something new. Why a file cannot be read stays until it is read again."""
        self.problems, self.refused = {}, {}
        if self.table and self.table.draft:
            self.table.problems = {}

    def refresh(self) -> None:
        if self.table:
            self.table.refresh()
            if self.table.draft and self.study is self._unnamed:
                with self.beside("study"):
                    names = " ".join(column.name for column in self.table.draft.columns[:NAMING_COLUMNS])
                    self.study = Study.named(self.studies, studies.name_for(names) or UNNAMED)
        if self.run and self.run.is_done():
            task, self.run, earlier = self.run, None, self.result
            with self.beside("run"):
                self.result = task.result()
            if self.result is earlier:  # the run failed
                shutil.rmtree(self._run_folder, ignore_errors=True)
            elif earlier:
                shutil.rmtree(earlier.folder, ignore_errors=True)

    def close(self) -> None:
        self.cancel()
        self._stop_pricing()
        self.options.close()
        if self.table:
            self.table.close()

    def open_uploads(self, uploads: Sequence[tuple[str, IO[bytes]]]) -> None:
        folder, paths = self._new_folder(), []
        for name, content in uploads:
            paths.append(folder / (_NOT_IN_A_NAME.sub("_", name)[-120:].strip(" .") or "table"))
            with paths[-1].open("xb") as file:
                shutil.copyfileobj(content, file, 1 << 20)
        self.open(paths)

    def open_hospital(self) -> None:
        from anonlib.app import hospital

        path = self._new_folder() / "invented-hospital.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            hospital.export(file)
        self.open([path])

    def open(self, paths: Sequence[Path]) -> None:
        """Open a table, which may be in several parts, or a saved policy, or both."""
        policies = [path for path in paths if path.suffix.lower() == ".toml"]
        parts = [path for path in paths if path not in policies]
        if len(policies) > 1:
            raise InputError("Choose one policy at most.")
        if not parts and not (policies and self.table):
            raise InputError("Choose the table first, or together with its policy." if policies else "Choose a file.")
        if parts and self.run:
            raise InputError("A release is being made from the open file. Wait for it, or cancel it under Result.")
        saved, budget = read_saved(policies[0], not self._is_copy(policies[0])) if policies else (None, None)
        if parts:
            self._replace_table(parts, Choices(saved=saved), budget)
        elif self.table and self.study:
            self.study = Study.of_budget(self.studies, self.study.name, budget) if budget else self.study
            self.table.change(Choices(saved=saved), "file")

    def _replace_table(self, paths: Sequence[Path], choices: Choices, budget: Budget | None) -> None:
        stem = studies.name_for(paths[0].name.partition(".")[0])
        name = stem if stem and not _PART.fullmatch(stem) else UNNAMED
        self.study = Study.of_budget(self.studies, name, budget) if budget else Study.named(self.studies, name)
        self._unnamed = self.study if name != stem and not budget else None
        self._stop_pricing()
        if self.table:
            self.table.close()
            if self._is_copy(self.table.paths[0]):
                shutil.rmtree(self.table.paths[0].parent, ignore_errors=True)
        self.table, self.purpose = OpenTable(paths, self.folder, choices), Purpose(self.purpose.recipient)

    def chosen(self) -> Purpose:
        """The purpose, as it applies to the policy as that now stands."""
        assert self.table is not None
        return replace(self.purpose.within(self.table.document), keeps_epsilon=bool(self.table.choices.saved))

    def has_failed(self) -> bool:
        """Whether synthetic rows or a search, for the public and with the columns as they stand, did not pass."""
        if not (self.table and self.result and self.result.report) or self.result.report.passed:
            return False
        order = self.result.order
        is_alike = order.paths == self.table.paths and _roles(order.plan.document) == _roles(self.table.document)
        is_last_resort = order.plan.method == "synth" or "search" in self.result.report
        return is_alike and is_last_resort and order.plan.recipient == "public"

    def outdated(self) -> str:
        """How the result differs from what the pages now ask for. Empty if it does not."""
        if self.result is None or self.table is None:
            return ""
        order, table, method = self.result.order, self.table, self.purpose.method
        if order.paths != table.paths:
            return (
                f"It was made from {order.paths[0].name}, in the study “{order.study.name}”, "
                f"before you opened {table.name}."
            )
        if table.is_settled and method and self.chosen().plan(method, table.document) == order.asked:
            return ""
        left_out = {line.name for line in table.lines() if not line.role} if table.draft else set()
        held = [name for name in (self.result.manifest or {}).get("header", ()) if name in left_out]
        still = f" It still holds {', '.join(held)}, which you have since left out." * bool(held)
        return f"Your choices have changed since it was made, and it does not follow them.{still}"

    def pricing(self) -> Task[list[RiskChoice]]:
        """What each k would cost under the policy and the purpose as they stand."""
        assert self.table is not None
        asked = self.table.document, self.purpose.l
        if self._pricing is None or self._pricing[0] != asked:
            self._stop_pricing()
            self._pricing = asked, Task("Pricing each k", self.folder, price, self.table.paths, *asked)
        return self._pricing[1]

    def pause_pricing(self) -> None:
        """Free the processor for work that the user is waiting for. Finished prices are kept."""
        if self._pricing and not self._pricing[1].is_done():
            self._stop_pricing()

    def _stop_pricing(self) -> None:
        if self._pricing:
            self._pricing[1].cancel()
        self._pricing = None

    def make(self, plan: Plan) -> None:
        assert self.table is not None and self.study is not None
        paths = self.table.paths
        inputs = [path.name if self._is_copy(path) else str(path) for path in paths]
        order = Order(plan, plan, self.study, paths, inputs, self.table.reasons())
        self._start("Making the release", running.make, order)

    def search(self) -> None:
        """Look for settings that pass, for the release that did not."""
        assert self.result is not None
        order = self.result.order
        if self.study and self.study.folder == order.study.folder:  # its limit may have been raised since
            order = replace(order, study=self.study)
        self._start("Looking for settings that pass", running.search, order)

    def _start(self, stage: str, function: Callable[[Order], Result], order: Order) -> None:
        if self.run:  # a second click must not spend the budget twice
            return
        order.study.keep()
        self.pause_pricing()
        self._run_folder = self._new_folder()
        self.run = Task(stage, self._run_folder, function, order)

    def cancel(self) -> None:
        if self.run:
            self.run.cancel()
            shutil.rmtree(self._run_folder, ignore_errors=True)
            self.run, self.problems["cancelled"] = None, CANCELLED

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def _is_copy(self, path: Path) -> bool:
        return path.is_relative_to(self.folder)


def _roles(document: Document) -> dict[str, str]:
    return {name: entry["role"] for name, entry in document["columns"].items()}


def price(paths: Sequence[Path], document: Document, l: int | None) -> list[RiskChoice]:  # noqa: E741
    return anonlib.risk(paths, document, l=l)["choices"]
