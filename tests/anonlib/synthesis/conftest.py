import pytest

import anonlib
from anonlib.synthesis.curator import Curator


@pytest.fixture
def synth(tmp_path):
    """`anonlib.synth` under a fixed key, so that a test gives the same verdict every time."""
    (key := tmp_path / "key").write_text("5eed" * 16)
    return lambda *given, **options: anonlib.synth(*given, **{"key_file": key, "release_id": "one"} | options)


@pytest.fixture
def curators(monkeypatch):
    """The curator of each run so far."""
    made, start = [], Curator.__init__
    monkeypatch.setattr(Curator, "__init__", lambda self, *given: made.append(self) or start(self, *given))
    return made
