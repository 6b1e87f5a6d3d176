"""The order of manifest, charge and result."""

import errno
from pathlib import Path

import pytest

from anonlib.privacy import ledger
from mr.cli import main

POLICY = """version = 1
budget = { epsilon = 9, delta = 1e-6 }
columns.Age = { role = "quasi", range = [0, 99], epsilon = 1 }
"""
RUNS = [
    ["release", "--output", "out/r.csv"],
    ["release", "--output-dir", "out", "-r", "inline"],
    ["synth", "--epsilon", "1", "--output", "out/r.parquet"],
    ["aggregate", "--epsilon", "1", "--output", "out/r.xlsx"],
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.toml").write_text(POLICY)
    Path("t.csv").write_text("Age\n" + "30\n" * 50)
    Path("out").mkdir()
    return lambda words: main([*words, "--policy", "p.toml", "t.csv"])


@pytest.mark.parametrize("words", RUNS)
def test_a_disk_that_fills_at_the_manifest_spends_no_epsilon(run, words, monkeypatch, capfd):
    def write_bytes(path, data, real=Path.write_bytes):
        if "manifest" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert run(words) == 1 and "No space left" in capfd.readouterr().err
    assert not ledger.read(Path("p.ledger")) and not list(Path("out").iterdir())


@pytest.mark.parametrize("words", RUNS)
def test_nothing_is_visible_before_the_charge(run, words, monkeypatch):
    seen, charge = [], ledger.charge
    monkeypatch.setattr(ledger, "charge", lambda *given: seen.append([*Path("out").glob("[!.]*")]) or charge(*given))
    assert run(words) == 0 and seen == [[]]
    assert len(ledger.read(Path("p.ledger"))) == 1 and len([*Path("out").iterdir()]) >= 2
