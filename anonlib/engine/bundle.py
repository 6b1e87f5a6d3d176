"""Our code as one zip file for a cluster's nodes, which then need only the libraries."""

import marshal
import zipfile
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

UNCHECKED = (1).to_bytes(4, "little") + bytes(8)  # a .pyc header that is never compared with the source (PEP 552)
LEFT_OUT = {"__pycache__", "examples", "tools"}


def write(target: Path, packages: Sequence[str]) -> Path:
    """Each module goes in as source and as byte code, which spares a task with the driver's Python the compiling."""
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as bundle:
        for package in packages:
            root = Path(import_module(package).__path__[0])
            for path in sorted(root.rglob("*.py")):
                name = path.relative_to(root.parent)
                if LEFT_OUT.isdisjoint(name.parts):
                    code = SourceFileLoader(package, str(path)).get_code(package)
                    bundle.write(path, name)
                    bundle.writestr(f"{name.as_posix()}c", MAGIC_NUMBER + UNCHECKED + marshal.dumps(code))
    return target
