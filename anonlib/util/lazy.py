"""Loading a package's names on first use.

A cluster's task imports `anonlib` once for each split, and must not pay for pandas or scikit-learn. So a package lists
its public names only once, as `from MODULE import NAME as NAME` under `if TYPE_CHECKING:`. Type checkers read those
imports, and `LazyNames` carries out each one when its name is first asked for. The `lazy-loader` package does the same
from a stub file, which it cannot open in the zip archive that tasks import from.
"""

import sys
from functools import cached_property
from importlib import import_module


class LazyNames:
    def __init__(self, package: str) -> None:
        self._package = package

    @cached_property
    def homes(self) -> dict[str, str]:
        """For each name, the module that it is imported from."""
        import ast

        loader = sys.modules[self._package].__loader__
        tree = ast.parse(loader.get_source(self._package))  # type: ignore[union-attr]
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        return {name.name: str(node.module) for node in imports for name in node.names if name.asname}

    def load(self, name: str) -> object:
        """The package's `__getattr__`."""
        if name == "__all__":
            return [one for one, home in self.homes.items() if home != self._package]
        if name not in self.homes:
            raise AttributeError(f"module {self._package!r} has no attribute {name!r}")
        if self.homes[name] == self._package:
            return import_module(f"{self._package}.{name}")
        return getattr(__import__(self.homes[name], fromlist=[name]), name)  # as `from` does, so it may be a module

    def names(self) -> list[str]:
        """The package's `__dir__`."""
        return list(self.homes)
