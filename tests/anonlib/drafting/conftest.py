import csv
import io
import tomllib
from dataclasses import dataclass

import pytest

import anonlib
from anonlib.drafting import Options, draft


@dataclass
class Drafted:
    text: str
    summary: str
    path: object

    @property
    def document(self):
        return tomllib.loads(self.text)

    @property
    def columns(self):
        return self.document["columns"]

    def release(self):
        """Under the draft's own domains. These tables are too small for a private choice."""
        return anonlib.release(self.path, tomllib.loads(self.text.replace("REPLACE = true", "")))


@pytest.fixture
def init(tmp_path):
    """Draft a policy for columns of cells, saved as CSV. Every draft must load."""

    def run(columns, **options):
        content = io.StringIO()
        csv.writer(content).writerows([columns, *zip(*columns.values(), strict=True)])
        path = tmp_path / "table.csv"
        path.write_bytes(content.getvalue().encode())
        drafted = draft([path], Options(**options))
        anonlib.Policy.load(options.get("output") or tomllib.loads(drafted.text))
        return Drafted(drafted.text, drafted.summary, path)

    return run
