import logging
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """setup.cfg allows a pyarrow that is too old for ORC. There, a test that meets the refusal is skipped."""
    try:
        return (yield)
    except Exception as error:
        if "needs pyarrow 27" in str(error) and int(version("pyarrow").partition(".")[0]) < 27:
            pytest.skip("ORC needs pyarrow 27")
        raise


@pytest.fixture(scope="session")
def shared():
    """The folder of public test data, policies and tools beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the public test data in ../shared")
    return folder


@pytest.fixture(scope="session")
def spsv():
    """Run the command in a new process, as a user does; `check=False` allows a failure."""

    def run(*arguments, check=True, **options):
        command = [sys.executable, "-m", "mr.cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert "Traceback" not in done.stderr and "SP-SV failed" not in done.stderr, done.stderr
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run


@pytest.fixture
def summary(caplog):
    """What the last Python call logged."""
    caplog.set_level(logging.INFO, "anonlib")
    return lambda: caplog.records[-1].getMessage()
