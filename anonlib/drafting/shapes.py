"""Values that give a person away by their shape, whatever their column is called."""

import pyarrow as pa
import pyarrow.compute as pc

MOST_CELLS_CHECKED = 2000
SUSPICIOUS_SHARE = 0.02  # a column is suspect if more of its cells than this have an identifying shape
NAMES_SHARE = 0.15  # the same for common names; it is higher because some names are also words
LEAST_ICD_CHAPTERS = 5  # ICD codes start with many different letters, and ids such as P01 with one

ICD = r"^[A-Z]\d\d(\.[0-9A-Z]{1,4}|\d\d?)?$"
LONG_NUMBER = r"^\d{7,}$"
PROPER_NOUN = r"^\p{Lu}\pL"
ANSWER = r"(?i)^(0|1|y|n|t|f|m|yes|no|true|false|male|female|ja|nein|oui|non|s[ií])$"  # an answer to a two-way question

_IDENTIFYING = {
    "email addresses": r"[^\s@]+@[^\s@]+\.\pL{2,}",
    "national ids": r"\b\d{3}-\d\d-\d{4}\b|^\d{4} \d{4} \d{4}\b|^[A-Z]{2} ?(\d\d ?){3}[A-D]$",
    "phone numbers": r"^\+\d[\d ()./-]{7,}$|\(?\b\d{3}\)?[ .-]+\d{3}[.-]\d{4}\b|^0\d{1,4}[ /](\d ?){7,9}$",
    "web or network addresses": r"(?i)\bhttps?://|\bwww\.|^(\d{1,3}\.){3}\d{1,3}$|^([0-9a-f]{0,4}:){5,}[0-9a-f]+$",
    "unique ids": r"(?i)^\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}",
    "addresses": r"(?i)^\d+\w?,? .*\b(street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|boulevard|blvd|court|rue)\b",
    "coordinates": r"-?\d{1,3}\.\d{3,}[,; ]+-?\d{1,3}\.\d{3,}",
    "names": r"^(Mr|Mrs|Ms|Miss|Dr|Herr|Frau|Mme)\.? \p{Lu}",
}
_COMMON_NAMES = """
    james john robert michael william david richard joseph thomas charles daniel matthew mark paul peter george andrew
    mary patricia jennifer linda elizabeth barbara susan jessica sarah karen nancy lisa emma olivia emily alice bob jane
    anna ann maria laura julia sophie marie eva hans klaus jean pierre jose juan carlos luis ana ivan olga
    mohammed muhammad ahmed ali fatima omar wei li priya rahul amit anil ravi ramesh suresh lakshmi sunita
    smith johnson williams jones miller davis wilson taylor anderson martin moore jackson thompson garcia rodriguez
    martinez hernandez lopez gonzalez silva muller müller schmidt schneider dubois rossi wang zhang chen liu kim lee
    nguyen khan singh kumar sharma patel
"""
_A_COMMON_NAME = rf"(?i)^(\pL+,? )?({'|'.join(_COMMON_NAMES.split())})\d*(,? [\pL.'-]+\d*){{0,2}}$"


def suspected(cells: pa.Array, with_names: bool = False) -> dict[str, str]:
    """The kinds of identifier that enough of these cells hold, each with its pattern. The cells have no nulls."""
    cells = cells[:: max(1, len(cells) // MOST_CELLS_CHECKED)]
    found = {what: shape for what, shape in _IDENTIFYING.items() if share(cells, shape) > SUSPICIOUS_SHARE}
    if with_names and share(cells, _A_COMMON_NAME) > NAMES_SHARE:
        found["names"] = _A_COMMON_NAME
    return found


def identifying(cells: pa.Array) -> str | None:
    """What a column without nulls holds, if enough of its cells identify people."""
    return next(iter(suspected(cells)), None)


def identifies(values: pa.Array) -> list[bool]:
    """Which of these values must never be listed in a policy."""
    return pc.match_substring_regex(values, "|".join(f"(?:{shape})" for shape in _IDENTIFYING.values())).to_pylist()


def share(cells: pa.Array, pattern: str) -> float:
    """The share of the cells that match `pattern`."""
    return pc.match_substring_regex(cells, pattern).true_count / max(1, len(cells))
