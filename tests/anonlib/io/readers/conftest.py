import pytest

from anonlib import encoding
from anonlib.errors import InputError
from anonlib.io.readers import open_inputs, read_table, streams
from anonlib.policy import InputSettings, Policy


@pytest.fixture
def save(tmp_path):
    def write(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def rows():
    """The cells of some inputs, row by row and trimmed."""

    def read(*inputs, only=None, **settings):
        table = read_table(inputs, InputSettings(**settings), only)
        columns = (column.to_pylist() for column in table.columns)
        return [[cell.strip() if isinstance(cell, str) else cell for cell in row] for row in zip(*columns, strict=True)]

    return read


@pytest.fixture
def refusal(rows):
    """The message with which some inputs are refused. No exception behind it may show the cell "secret"."""

    def read(*inputs, **options):
        with pytest.raises(InputError) as caught:
            rows(*inputs, **options)
        error = caught.value
        assert error.__cause__ is None
        assert "secret" not in f"{error} {error.__context__!r}"
        return str(error)

    return read


@pytest.fixture(params=[2**23, 64], ids=["one chunk", "tiny chunks"])
def any_chunks(request, monkeypatch):
    """With tiny chunks the head is short too, so that faults are met in the pieces and not on opening."""
    monkeypatch.setattr(streams, "CHUNK_BYTES", request.param)
    if request.param < 100:
        monkeypatch.setattr(streams, "HEAD_BYTES", 64)


@pytest.fixture
def cells():
    """A column as a job sees it: clean text, or None where missing. `keys` are the column's in a policy."""

    def read(item, name, settings=None, **keys):
        policy = Policy.load({"version": 1, "input": settings or {}, "columns": {name: {"role": "other", **keys}}})
        pieces = (piece for source in open_inputs([item], policy.input) for piece in source.pieces(policy.columns))
        return [cell for piece in pieces for cell in encoding.text(piece(), policy.columns[0]).to_pylist()]

    return read
