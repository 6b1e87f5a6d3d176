"""The options of every operation that draws from a key."""

from dataclasses import dataclass
from typing import Annotated

from anonlib.privacy.keys import Keys
from anonlib.typed import FilePath
from anonlib.util.options import Option, Options


@dataclass(frozen=True, kw_only=True)
class KeyOptions(Options):
    key_file: Annotated[FilePath | None, Option("a secret from `spsv keygen` (default: a fresh one)", "FILE")] = None
    release_id: Annotated[str | None, Option("with a key file, repeats a release (default: a fresh id)", "ID")] = None

    def make_keys(self) -> Keys:
        """Call this once for a run: without a key file, each call draws a fresh key."""
        return Keys.make(self.key_file, self.release_id)
