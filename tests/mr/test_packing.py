"""`spsv pack` and the launcher's checks, without a cluster. test_bare_nodes.py packs and ships for real."""

import os
import platform
import re
import subprocess
import sys
import tarfile

import numpy as np
import pytest

from anonlib.errors import SpsvError
from mr.runtime import packing, task_status
from tests.mr.support import ROOT, exports


def test_nodes_get_the_drivers_versions_and_what_their_python_dropped():
    assert re.fullmatch(rf"numpy>=2\.\d+,<={np.__version__}", packing.requirements("3.11")[0])
    restored = [[name for name in packing.requirements(f"3.{minor}") if "standard" in name] for minor in (11, 12, 14)]
    assert restored == [[], ["standard-distutils"], ["standard-distutils", "standard-pipes"]]


def test_a_task_reads_every_format_with_what_is_packed(tmp_path):
    """pip adds narwhals for pyreadstat. pandas, which it would use if it could, is not on the nodes."""
    script = """
import sys
from importlib import metadata
from anonlib.io import readers
from anonlib.policy import InputSettings
from mr.runtime.packing import LIBRARIES
packed = {*LIBRARIES, "narwhals", "spsv"}
modules = metadata.packages_distributions()
sys.modules.update({name: None for name, owners in modules.items() if packed.isdisjoint(owners)})
assert readers.read_table(sys.argv[1:], InputSettings()).num_rows == 130
"""
    done = subprocess.run([sys.executable, "-c", script, *exports(tmp_path)], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nodes.zip"], "must end in .tar.gz"),
        (["absent/nodes.tar.gz"], "Cannot write absent/nodes.tar.gz"),
        (["nodes.tar.gz", "--python", "3.9"], "3.11 or later"),
        (["nodes.tar.gz", "--machine", "abacus"], "pip could not get the libraries"),
    ],
)
def test_a_refusal_says_why_and_leaves_no_file(spsv, tmp_path, arguments, message):
    done = spsv("pack", *arguments, check=False, cwd=tmp_path, env=os.environ | {"PIP_NO_INDEX": "1"})
    assert done.returncode != 0
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_only_an_archive_from_pack_is_taken(tmp_path):
    (tmp_path / "text.tar.gz").write_text("numpy")
    with tarfile.open(tmp_path / "other.tar.gz", "w:gz") as archive:
        archive.add(__file__, "bin/python")
    for name in ("text.tar.gz", "other.tar.gz", "absent.tar.gz"):
        with pytest.raises(SpsvError, match="`spsv pack`"):
            packing.checked(str(tmp_path / name))


def launch(folder, python):
    """The launcher's exit status and note. There is no Java to pass the note on."""
    command = ["sh", ROOT / "mr/runners/task.sh", python, "-c", "pass"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"JAVA_HOME": "/absent"}, capture_output=True, text=True
    )
    return done.returncode, done.stderr


def test_an_environment_for_another_python_is_named(tmp_path):
    (tmp_path / "spsv-env").mkdir()
    packed_for, own = tmp_path / "spsv-env" / packing.PACKED_FOR, f"{packing.OWN_PYTHON} {platform.machine()}"
    packed_for.write_text(f"{own}\n")
    assert launch(tmp_path, sys.executable) == (0, "")
    packed_for.write_text("3.99 aarch64\n")
    status, said = launch(tmp_path, sys.executable)
    assert status == task_status.HOPELESS
    assert f"is for Python 3.99 aarch64, but a node's {sys.executable} is {own}." in said


def test_a_node_without_the_python_is_named(tmp_path):
    status, said = launch(tmp_path, "python3.99")
    assert status == task_status.HOPELESS
    assert "A node cannot run tasks with python3.99" in said
    assert "--python-bin" in said
