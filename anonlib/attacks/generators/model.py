"""A trained generator as plain arrays, and its file."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from anonlib.errors import InputError, PolicyError
from anonlib.policy import Categories, Column
from anonlib.util.staging import staged, writing

Part = dict[str, np.ndarray]  # the named arrays of one tree, one network or one column
FORMAT = "spsv generator"
VERSION = 1
SAMPLERS = {"cart": "anonlib.attacks.generators.cart", "ctgan": "anonlib.attacks.generators.gan"}


@dataclass(frozen=True, eq=False)
class Model:
    kind: str
    domains: dict[str, str]  # the fingerprint of each column that it learnt, in order
    facts: dict[str, Any]  # how it was trained
    parts: Sequence[Part]
    wanted: tuple[str, ...]  # the columns that `sample` returns

    def sample(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """An int64 matrix of codes, in which a column holds only codes that it held in training."""
        codes = import_module(SAMPLERS[self.kind]).sample(self.parts, rows, rng)
        return codes[:, [list(self.domains).index(name) for name in self.wanted]]

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.facts}


def fingerprint(column: Column) -> str:
    """A hash of the column's domain, equal for two columns only if every code means the same in both."""
    domain = column.domain
    if column.role == "id":
        raise PolicyError(f'Column "{column.name}" is the id, and an identifier never reaches a generator.')
    if domain is None:
        raise PolicyError(f'A generator needs the domain of column "{column.name}". Give it range or values.')
    if isinstance(domain, Categories):
        meaning: list[Any] = [domain.values, domain.other]
    else:
        meaning = [str(domain.low.normalize()), str(domain.step.normalize()), domain.size, domain.is_date]
    return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write an .npz archive that only its owner can read: a model is as confidential as the rows it learnt from."""
    head = {"format": FORMAT, "version": VERSION, "kind": model.kind, "domains": model.domains, "facts": model.facts}
    arrays: dict[str, Any] = {f"{i}.{key}": array for i, part in enumerate(model.parts) for key, array in part.items()}
    with writing(f"the generator {path}"), staged(path) as unfinished:
        with unfinished.open("wb") as file:
            np.savez_compressed(file, head=np.array(json.dumps(head)), **arrays)
        unfinished.chmod(0o600)


def load(path: str | os.PathLike[str], columns: Sequence[Column]) -> Model:
    """A saved model that yields `columns`. It must have learnt each of them, with the same domain."""
    head, parts = _read(path)
    for column in columns:
        learnt = head["domains"].get(column.name)
        if learnt != fingerprint(column):
            how = "without" if learnt is None else "with another range or list of values for"
            raise PolicyError(
                f'The generator in {path} was trained {how} column "{column.name}". '
                "Use the policy that it was trained with, or train a new one."
            )
    return Model(head["kind"], head["domains"], head["facts"], parts, tuple(column.name for column in columns))


def domains_in(path: str | os.PathLike[str]) -> dict[str, str]:
    """The fingerprint of each column that a saved model learnt."""
    return _read(path)[0]["domains"]


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[Part]]:
    parts: dict[int, Part] = {}
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            head = json.loads(str(archive["head"]))
            if head["format"] != FORMAT:
                raise ValueError(FORMAT)
            if head["version"] > VERSION:
                raise InputError(f"{path} was saved by a later SP-SV. Upgrade, or train a new generator.")
            for name in set(archive.files) - {"head"}:
                index, key = name.split(".")
                parts.setdefault(int(index), {})[key] = archive[name]
    except OSError as error:
        raise InputError(f"Cannot read the generator {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not a generator that SP-SV saved. Train a new one.") from error
    return head, [parts[index] for index in sorted(parts)]
