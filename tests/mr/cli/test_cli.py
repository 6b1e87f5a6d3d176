import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from mr.cli import COMMANDS, main

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
RELEASE = ["release", "--policy", str(EXAMPLES / "patients.toml")]
TABLE = (EXAMPLES / "patients.csv").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_short_and_has_an_example(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    text = capsys.readouterr().out
    assert stop.value.code == 0 and f"  spsv {command} " in text and len(text.splitlines()) < 60


def test_the_three_output_forms_hold_the_same_rows(spsv, tmp_path):
    spsv("keygen", tmp_path / "key")
    fixed = [*RELEASE, "--key-file", tmp_path / "key", "--release-id", "one"]
    piped = spsv(*fixed, input=TABLE)
    for flags in (["--output", "a.csv"], ["--output", "b.parquet"], ["--output-dir", "c"]):
        assert not spsv(*fixed, EXAMPLES / "patients.csv", *flags, cwd=tmp_path).stdout
    assert piped.stdout.splitlines()[0] == "Age,Gender,City,Job,Specialist,Disease,Marital Status"
    assert (
        (tmp_path / "a.csv").read_text() == pd.read_parquet(tmp_path / "b.parquet").to_csv(index=False) == piped.stdout
    )
    assert (tmp_path / "c/part-00000").read_text() == piped.stdout.partition("\n")[2]
    for name in ("a.manifest.json", "b.manifest.json", "c/_manifest.json"):
        manifest = (tmp_path / name).read_text()
        assert json.loads(manifest)["rows"] == 4
        assert not any(secret in manifest for secret in ((tmp_path / "key").read_text().strip(), "Aaditya", "PId-"))
    assert "Released 4 rows" in piped.stderr and "epsilon 4 in total" in piped.stderr


def test_an_input_is_never_overwritten(spsv, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    done = spsv(*RELEASE, "t.csv", "--output", "./t.csv", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "also an input" in done.stderr
    assert (tmp_path / "t.csv").read_text() == TABLE


def many_rows(path, rows):
    header, row, *_ = TABLE.splitlines()
    path.write_text("\n".join([header, *(f"{number}{row}" for number in range(rows))]))


@pytest.mark.parametrize("flags", [[], ["--output", "o.csv"], ["--output", "o.parquet"], ["--output-dir", "o"]])
def test_a_write_that_fails_midway_is_an_error_and_leaves_nothing(spsv, tmp_path, flags):
    """A limit on file size fails a write as a full disk does."""
    many_rows(tmp_path / "t.csv", 20_000)
    done = spsv(
        *(*RELEASE, "t.csv", *flags),
        cwd=tmp_path,
        check=False,
        env=os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
    )
    assert done.returncode == 1 and "Cannot write" in done.stderr and not done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_terminated_run_leaves_nothing(tmp_path):
    """Nobody reads the output, so the run is still holding its draft when the signal comes."""
    many_rows(tmp_path / "t.csv", 20_000)
    command = [sys.executable, "-m", "mr.cli", *RELEASE, "t.csv"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        assert list(tmp_path.glob(".spsv-*"))
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_release_imports_no_heavy_library():
    code = "import sys, mr.cli; mr.cli.main(sys.argv[1:]); print(*{name.partition('.')[0] for name in sys.modules})"
    done = subprocess.run(
        [sys.executable, "-c", code, *RELEASE, EXAMPLES / "patients.csv"], capture_output=True, text=True
    )
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "pyarrow" in loaded and not loaded & {"pandas", "scipy", "sklearn", "matplotlib", "mrjob"}
