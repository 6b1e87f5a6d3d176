"""Generalisation hierarchies in ARX's format: one row per value, leaf first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from anonlib.errors import PolicyError

SUPPRESSED = "*"


@dataclass(frozen=True)
class Hierarchy:
    """`paths[code]` runs from a value up to `*`. All paths have one length, and they form a tree."""

    paths: tuple[tuple[str, ...], ...]

    @property
    def height(self) -> int:
        """The level of `*`; leaves are level 0."""
        return len(self.paths[0]) - 1

    @property
    def leaves(self) -> tuple[str, ...]:
        return self.labels(0)

    def labels(self, level: int) -> tuple[str, ...]:
        """Each code's label at `level`."""
        return tuple(path[level] for path in self.paths)

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[str]], place: str) -> Self:
        """Validate `rows`. The root `*` is added where it is absent, and a short row repeats its last cell."""
        paths = []  # the labels of each row below `*`, and its last cell
        for path in ([cell.strip() for cell in row] for row in rows):
            last = next(filter(None, reversed(path)), "")
            while path and path[-1] in ("", SUPPRESSED):
                path.pop()
            paths += [(path, last)] if path else []
        if not paths:
            raise PolicyError(f"{place} holds no values.")
        height = max(len(path) for path, _ in paths)
        full = tuple(dict.fromkeys((*path, *[last] * (height - len(path)), SUPPRESSED) for path, last in paths))
        parents: dict[tuple[int, str], str] = {}
        for path_to_root in full:
            if "" in path_to_root:
                raise PolicyError(f'{place} has an empty cell in the row of "{path_to_root[0]}". Fill it in.')
            for level, (label, parent) in enumerate(zip(path_to_root, path_to_root[1:], strict=False)):
                if parents.setdefault((level, label), parent) != parent:
                    raise PolicyError(
                        f'{place} is not a tree: "{label}" lies under both "{parents[level, label]}" and "{parent}". '
                        "Give it one parent."
                    )
        return cls(full)
