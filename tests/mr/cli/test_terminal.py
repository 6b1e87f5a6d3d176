"""Commands with awkward standard streams, disks and names. None may print a traceback, or lose or leak anything."""

import os
import pty
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from mr import cli

ROOT = Path(__file__).resolve().parents[3]
POLICY = """version = 1
[budget]
epsilon = 2
[columns.Age]
role = "quasi"
range = [0, 99]
epsilon = 0.5
[columns.Ward]
role = "sensitive"
hierarchy = "wards.csv"
epsilon = 0.5
"""
DOORS = {"spsv": f"{sys.executable} -m mr.cli release", "job": f"{sys.executable} {ROOT}/mr/job.py --no-conf"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.toml").write_text(POLICY)
    (tmp_path / "wards.csv").write_text("a;*\nb;*\n")
    (tmp_path / "t.csv").write_text("Age,Ward\n" + "".join(f"{20 + i % 50},{'ab'[i % 2]}\n" for i in range(137)))
    return tmp_path


def shell(command, **options):
    command = command.replace("spsv ", f"{sys.executable} -m mr.cli ")
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, **options)
    assert not any(sign in done.stderr for sign in ("Traceback", "SP-SV failed", "Exception ignored")), done.stderr
    return done


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("stderr", ["2>&-", "2>/dev/full"])
def test_without_standard_error_the_result_is_still_only_the_result(folder, door, stderr):
    done = shell(f"{DOORS[door]} --policy p.toml t.csv {stderr}")
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 138
    assert shell(f"{DOORS[door]} --policy p.toml missing.csv {stderr}").stdout == ""


@pytest.mark.parametrize("stdout", [">&-", ">/dev/full"])
@pytest.mark.parametrize(
    "command",
    [
        *(f"{door} --policy p.toml t.csv" for door in DOORS.values()),
        *("spsv init t.csv", "spsv check --policy p.toml t.csv", "spsv budget --policy p.toml"),
    ],
)
def test_a_result_that_cannot_be_printed_is_an_error_and_costs_nothing(folder, command, stdout):
    done = shell(f"{command} {stdout}")
    assert done.returncode == 1 and done.stderr.startswith("error: Cannot") and not (folder / "p.ledger").exists()


def test_a_full_disk_leaves_no_key_file_or_plot(folder):
    shell("spsv release --policy p.toml t.csv --output r.csv; spsv estimate r.csv --by Ward --plot warm.png")
    before = set(folder.iterdir())
    for command in ("spsv keygen k", "spsv estimate r.csv --by Ward --plot w.png"):
        done = shell(command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)))
        assert done.returncode == 1 and "Cannot write" in done.stderr
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("name", "text"),
    [("deep.toml", "version = 1\na = " + "[" * 5000 + "]" * 5000), ("deep.json", "[" * 100_000)],
    ids=["toml", "json"],
)
def test_a_deeply_nested_policy(folder, capsys, name, text):
    (folder / name).write_text(text)
    assert cli.main(["release", "--policy", name, "t.csv"]) == 1 and "nested" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "said"), [(MemoryError("Zoe"), "out of memory"), (KeyError("Zoe"), "failed with KeyError at")]
)
def test_an_unforeseen_error_quotes_no_data_and_leaves_nothing(folder, monkeypatch, capsys, error, said):
    def fail(*_):
        raise error

    monkeypatch.setattr("anonlib.releasing.job.ReleaseJob.reduce", fail)
    assert cli.main(["release", "--policy", "p.toml", "t.csv", "--output", "r.csv"]) == 1
    assert said in (message := capsys.readouterr().err) and "Zoe" not in message
    assert {path.name for path in folder.iterdir()} == {"p.toml", "wards.csv", "t.csv", "p.ledger.lock"}


def test_escape_codes_in_names_and_cells_never_reach_a_terminal(folder):
    name = "Age \x1b]0;x\x07\x9b2J"
    (folder / "e.csv").write_text(f"{name},Disease\n" + "".join(f"{i},\x1b[3{i % 2}m\n" for i in range(99)))
    commands = (
        "spsv init e.csv --public-domains | tee e.toml; spsv explain --policy e.toml;"
        "spsv release --policy e.toml e.csv;"
        "spsv release --policy e.toml e.csv --output r.csv; spsv estimate r.csv --by Disease --plot p.png;"
        "spsv check --policy e.toml e.csv; spsv release -r inline --policy e.toml e.csv;"
        "spsv kanon --policy e.toml -k 2 t.csv"
    ).replace("spsv ", f"{sys.executable} -m mr.cli ")
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(["bash", "-c", commands], stdout=theirs, stderr=theirs), open(ours, "rb", 0) as screen:  # noqa: PTH123
        os.close(theirs)
        with pytest.raises(OSError):  # how Linux says that the other side is closed
            while True:
                shown += screen.read(4096)
    assert shown.count(rb"\x1b]0;x") > 5 and not {"\x1b", "\x07", "\x9b"} & set(shown.decode())


AUDIT = "spsv audit --policy p.toml --original t.csv --release old.csv --out a"


@pytest.mark.parametrize(
    "command",
    [
        "spsv release --policy p.toml --output t.csv < t.csv",
        "spsv release -r inline --policy p.toml --output t.csv - < t.csv",
        "spsv release --policy p.toml t.csv >> t.csv",
        "spsv release --policy p.toml t.csv --output wards.csv",
        "spsv release --policy p.toml t.csv --key-file key.csv --output key.csv",
        "spsv release --policy p.toml parts --output parts/1.csv",
        "spsv release --policy p.toml 'parts/*.csv' --output linked.csv",
        "spsv kanon --policy old.manifest.json -k 2 t.csv --output old.csv",
        "spsv estimate --policy p.toml --by Ward --output old.csv < old.csv",
        f"{AUDIT} --save-generator t.csv",
        f"{AUDIT} --save-generator p.toml",
        f"{AUDIT} --save-generator old.manifest.json",
        "spsv harden --policy p.toml t.csv --out h --key-file key.csv --save-generator key.csv",
    ],
)
def test_no_output_replaces_what_the_run_reads(folder, command):
    cli.main(["keygen", "key.csv"])
    cli.main(["release", "--policy", "p.toml", "t.csv", "--output", "old.csv"])
    (folder / "parts").mkdir()
    (folder / "parts/1.csv").write_bytes((folder / "t.csv").read_bytes())
    (folder / "linked.csv").hardlink_to(folder / "parts/1.csv")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    done = shell(command)
    assert done.returncode == 1 and "is also an input" in done.stderr
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("ledger", ["", 'ledger = "spent.json"\n'])
def test_a_copy_of_a_policy_does_not_restart_the_budget(folder, capsys, ledger):
    (folder / "p.toml").write_text(POLICY.replace("[budget]\n", f"[budget]\n{ledger}"))
    (folder / "copy.toml").write_text(POLICY)
    name = "spent.json" if ledger else "p.ledger"
    assert cli.main(["aggregate", "--policy", "p.toml", "--epsilon", "1.5", "t.csv"]) == 0
    assert f"{folder / name}: 0.5 of 2 is left" in capsys.readouterr().err
    for command in (["release", "t.csv"], ["aggregate", "--epsilon", "1", "t.csv"], ["budget"]):
        assert cli.main([*command, "--policy", "copy.toml"]) == 1
        assert f'set ledger = "{name}"' in (said := capsys.readouterr()).err and not said.out
    (folder / "copy.toml").write_text(POLICY.replace("[budget]\n", '[budget]\nledger = "copy.ledger"\n'))
    assert cli.main(["release", "--policy", "copy.toml", "t.csv"]) == 0 and "new ledger" in capsys.readouterr().err
