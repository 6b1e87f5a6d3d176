"""The recipient's data dictionary. It is written from the manifest alone, so it tells nothing that this does not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from anonlib.app.choices import domain_of
from anonlib.io.readers.intervals import read_bands
from anonlib.privacy import ledger
from anonlib.reports.pages import render

Manifest = Mapping[str, Any]
ABOUT = {
    "kanon": "Each row is true of a real person. Details that could identify someone are given as ranges or sets.",
    "synth": "The rows are invented. They follow the patterns of the real table, and no row is a real person's. "
    "Confidence intervals that are computed from them are too narrow, because they ignore the noise.",
    "release": "Each row comes from a real person, but its cells were changed at random, so no single cell can be "
    "believed. Do not count the rows directly: the command spsv estimate takes the noise back out of the totals.",
    "aggregate": "Each row gives the figures of one group. Every figure has a little noise.",
}
_FIGURES = {
    "count": "The number of people in the group",
    "sum": "The sum of {}",
    "mean": "The mean of {}",
    "median": "The median of {}",
    "clamped": "The number of values of {} that lay outside its range, and were counted as its nearest end",
}


@dataclass
class Entry:
    name: str
    meaning: str
    values: str = ""
    labels: dict[str, str] = field(default_factory=dict)  # what each label that is no plain value stands for


def page(manifest: Manifest) -> str:
    content = {"manifest": manifest, "about": ABOUT[manifest["kind"]], "entries": entries(manifest)}
    content["guarantee"] = manifest["guarantee"].replace(" (REPLACE)", "")  # the recipient has never seen a policy
    return render("anonlib.app", "templates/dictionary.html", content)


def entries(manifest: Manifest) -> list[Entry]:
    """One for each column of the release."""
    listed, found = manifest["policy"]["columns"], []
    for name in manifest["header"]:
        if name in listed and (manifest["kind"] != "aggregate" or name in manifest["by"]):
            labels = dict(_labels(manifest, listed[name]))
            found.append(Entry(name, _meaning(manifest, name), _values(listed[name]), labels))
        elif manifest["kind"] == "aggregate":
            found.append(Entry(name, _figure(manifest, name), labels=_gaps(manifest, name)))
        else:
            found.append(Entry(name, _meaning(manifest, name)))
    return found


def _meaning(manifest: Manifest, name: str) -> str:
    if manifest["kind"] == "aggregate":
        return "Names the group."
    what = manifest.get("columns", {}).get(name, {}).get("what")
    if what is None:
        return "Invented values." if manifest["kind"] == "synth" else "Added by SP-SV."
    return f"{what[0].upper()}{what[1:]}."


def _figure(manifest: Manifest, name: str) -> str:
    figure, _, end = name.rpartition("_")
    if end in ("low", "high") and figure in manifest["header"]:
        return f"The {end} end of the {manifest['confidence']:.0%} interval of {figure}, which allows for the noise."
    kind, _, column = name.partition("_")
    weighted = f", weighted by {manifest['survey_weight']}" if manifest.get("survey_weight") else ""
    return _FIGURES.get(kind, f"The {kind} of {{}}").format(column) + f"{weighted}."


def _gaps(manifest: Manifest, name: str) -> dict[str, str]:
    """What an empty figure means. A count or a sum is given even for a group that may hold nobody."""
    if manifest.get("min_count"):
        return {"(empty)": "The group is small, or its figure would give a small group's away."}
    return {} if name.partition("_")[0] in ("count", "sum", "clamped") else {"(empty)": "The group may hold nobody."}


def _values(entry: Manifest) -> str:
    domain = domain_of(entry)
    if "range" not in domain:
        return "; ".join(domain.get("values", ()))
    (low, high), step = domain["range"], domain["step"]
    steps = f", in steps of {ledger.spell(step)}{' days' * isinstance(low, str)}" * (step != 1)
    return f"From {low} to {high}{steps}. Each end also stands for any value beyond it."


def _labels(manifest: Manifest, entry: Manifest) -> Iterator[tuple[str, str]]:
    is_generalised = manifest["kind"] == "kanon" and entry["role"] == "quasi"
    if is_generalised:
        yield from _notation(entry)
    if is_generalised or entry.get("treat") == "generalise":
        yield from _groups(entry)
    if "range" in entry and (is_generalised or entry.get("top_coded") or entry.get("bottom_coded")):
        yield ">=a, <=a", "At least a, or at most a."
    for label, corners in entry.get("sets", {}).items():
        yield label, f"A value from {corners[0]} to {corners[-1]} that fits this label best."
    if entry.get("prefixes"):
        yield "A code that ends in *", "Any unlisted code that begins like it."
    if entry.get("other"):
        yield entry["other"], f"Any value that is not listed, and “{entry['other']}” itself if the table holds that."
    if manifest.get("totals"):
        yield "*", "The total over all values of this column."
    yield "(empty)", "The value is missing" + ", or too rare to be listed" * (entry.get("other") == "") + "."


def _notation(entry: Manifest) -> Iterator[tuple[str, str]]:
    has_bands = "values" in entry and read_bands(domain_of(entry)["values"]).known.any()
    if "range" in entry or has_bands:
        yield "a..b", "A value from a to b, with both ends included."
        yield "[a-b)" if has_bands else "[a..b)", "A value from a up to b, but not b itself."
    yield "{a|b}", "Either a or b. An empty member, as in {a|}, means that the value may be missing."
    yield "*", "Hidden: it may be any value, or missing."


def _groups(entry: Manifest) -> Iterator[tuple[str, str]]:
    """The labels of a hierarchy, each with the values under it."""
    members: dict[str, dict[str, None]] = defaultdict(dict)
    for leaf, *above in entry.get("hierarchy", ()):
        for label in above:
            if label not in (leaf, "*"):
                members[label][leaf] = None
    for label, leaves in members.items():
        yield label, f"One of {'; '.join(leaves)}."
