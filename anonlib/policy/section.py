"""Typed reading of one TOML table, with errors that name the key."""

import difflib
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from anonlib.errors import PolicyError


def is_number(value: object) -> TypeGuard[float]:
    """Whether `value` is a finite int or float. TOML can spell NaN and infinity, and Python counts a bool as an int."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


class Section:
    """One table of settings. A getter returns None if its key is absent. `place` names the table in messages."""

    def __init__(self, place: str, entries: object) -> None:
        if not isinstance(entries, Mapping):
            raise PolicyError(f"{place} must be a table of settings.")
        self.place = place
        self.entries = entries
        self._known: set[str] = set()

    def error(self, problem: str) -> PolicyError:
        return PolicyError(f"{self.place}: {problem}")

    def get(self, key: str) -> Any:
        self._known.add(key)
        return self.entries.get(key)

    def child(self, key: str) -> "Section":
        entries = self.get(key)
        return Section(f"{self.place} [{key}]", {} if entries is None else entries)

    def text(self, key: str, choices: Sequence[str] = ()) -> str | None:
        value = self.get(key)
        if value is not None and choices and value not in choices:
            raise self.error(f"{key} must be one of " + ", ".join(f'"{choice}"' for choice in choices) + ".")
        if value is not None and not isinstance(value, str):
            raise self.error(f"{key} must be text in quotes.")
        return value

    def texts(self, key: str) -> tuple[str, ...] | None:
        """A list of texts. Numbers and booleans become text, and a single text becomes a list of one."""
        value = self.get(key)
        if value is None:
            return None
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list | tuple) or not all(isinstance(item, str | int | float) for item in items):
            raise self.error(f'{key} must be a list, such as ["a", "b"].')
        return tuple(str(item).lower() if isinstance(item, bool) else str(item) for item in items)

    def flag(self, key: str) -> bool:
        value = self.get(key)
        if value is not None and not isinstance(value, bool):
            raise self.error(f"{key} must be true or false.")
        return bool(value)

    def positive(self, key: str) -> float | None:
        value = self.get(key)
        if value is not None and not (is_number(value) and value > 0):
            raise self.error(f"{key} must be a finite number above 0.")
        return None if value is None else float(value)

    def whole(self, key: str, least: int = 1, most: int = 2**31) -> int | None:
        value = self.get(key)
        if value is not None and not (type(value) is int and least <= value <= most):
            raise self.error(f"{key} must be a whole number from {least} to {most:,}.")
        return value

    def finish(self, also_known: Sequence[str] = ()) -> None:
        """Refuse any key that no getter asked for and that is not in `also_known`."""
        known = sorted(self._known.union(also_known))
        for key in self.entries:
            if key not in known:
                close = difflib.get_close_matches(str(key).lower(), known, 1)
                hint = f'Did you mean "{close[0]}"?' if close else f"The keys are {', '.join(known)}."
                raise self.error(f'unknown key "{key}". {hint}')
