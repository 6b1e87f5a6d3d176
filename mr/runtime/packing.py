"""The libraries that tasks need, as an archive for nodes that lack them. Our own code travels with each job."""

import platform
import subprocess
import sys
import tarfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from anonlib.errors import OutputError, SpsvError
from anonlib.util.staging import staged, writing

LIBRARIES = ("numpy", "pyarrow", "cryptography", "fastexcel", "indexed_bzip2", "pyreadstat")
LEFT_THE_STANDARD_LIBRARY = {"standard-distutils": 12, "standard-pipes": 13}  # mrjob imports them; gone since 3.N
PACKED_FOR = "packed-for"  # the archive's first file, such as "3.11 x86_64", which `task.sh` compares with its node
SUFFIXES = (".tar.gz", ".tgz")  # Hadoop unpacks an archive by its name
GLIBC = range(28, 16, -1)  # wheels that load on RHEL 8, Debian 10, Ubuntu 20.04 and later
UNUSED = {"tests", "include"}
OWN_PYTHON = f"3.{sys.version_info.minor}"
OWN_MACHINE = platform.machine() if sys.platform == "linux" else "x86_64"


def requirements(python: str) -> list[str]:
    """For pip. A node gets the driver's versions, or the nearest older ones that suit both its Python and us."""
    minor = int(python.partition(".")[2])
    restored = [name for name, since in LEFT_THE_STANDARD_LIBRARY.items() if minor >= since]
    least = dict(line.partition(">=")[::2] for line in metadata.requires("spsv") or ())
    return [*(f"{name}>={least.get(name, 0)},<={metadata.version(name)}" for name in LIBRARIES), *restored]


def pack(target: Path, python: str, machine: str) -> None:
    if not target.name.endswith(SUFFIXES):
        raise OutputError(f"Hadoop unpacks an archive by its name, so {target} must end in .tar.gz.")
    with writing(target), staged(target) as archive_path:
        libraries, label = archive_path.with_name("libraries"), archive_path.with_name(PACKED_FOR)
        _install(libraries, python, machine)
        label.write_text(f"{python} {machine}\n")
        with tarfile.open(archive_path, "w:gz", compresslevel=1) as archive:
            archive.add(label, PACKED_FOR)
            for path in sorted(libraries.iterdir()):
                archive.add(path, path.name, filter=_if_used)


def checked(environment: str) -> str:
    """Refuse a local file that `pack` did not write, before a cluster finds out. A URI is left to the cluster."""
    if "://" in environment:
        return environment
    try:
        with tarfile.open(environment, "r:gz") as archive:
            first = archive.next()
    except OSError as error:
        raise SpsvError(f"Cannot read --environment {environment}: {error.strerror}. `spsv pack` writes one.") from None
    except (tarfile.TarError, EOFError):
        first = None
    if first is None or first.name != PACKED_FOR or not environment.endswith(SUFFIXES):
        raise SpsvError(f"--environment {environment} is not a .tar.gz from `spsv pack`.")
    return environment


def _install(folder: Path, python: str, machine: str) -> None:
    if not find_spec("pip"):
        raise SpsvError(f"`spsv pack` needs pip. Add it with `{sys.executable} -m ensurepip`.")
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    command += ["--target", str(folder), "--only-binary", ":all:", "--python-version", python]
    command += [f"--platform=manylinux{tag}_{machine}" for tag in (*(f"_2_{minor}" for minor in GLIBC), "2014")]
    if python != OWN_PYTHON:
        command.append("--no-compile")
    done = subprocess.run([*command, *requirements(python)], capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise SpsvError(f"pip could not get the libraries for Python {python} on {machine}. It says: {said}")


def _if_used(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return member if UNUSED.isdisjoint(member.name.split("/")) else None
