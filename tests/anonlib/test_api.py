"""What `import anonlib` offers: names, signatures, types, polars frames and notebook views."""

import gc
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import types
import typing
from html.parser import HTMLParser
from importlib import import_module
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import anonlib
from anonlib.engine import frames

ROOT = Path(__file__).resolve().parents[2]
FUNCTIONS = ("release", "aggregate", "kanon", "check", "estimate", "audit", "harden", "synth")
MARKUP = '<img src=x onerror="alert(1)">'
# pandas and pyarrow ship without types. These stand in for pandas-stubs and pyarrow-stubs.
STUBS = {
    "pandas": "class DataFrame:\n    def itertuples(self) -> object: ...\n",
    "pyarrow": "from typing import Any\n"
    "class Table:\n    def to_batches(self) -> object: ...\n"
    "class RecordBatch:\n    def to_struct_array(self) -> object: ...\n    def serialize(self) -> object: ...\n"
    "def __getattr__(name: str) -> Any: ...\n",
}
PROGRAM = """
from typing import assert_type
import pandas as pd, polars as pl, pyarrow as pa
import anonlib

def use(frame: pd.DataFrame, arrow: pa.Table, batch: pa.RecordBatch, eager: pl.DataFrame, lazy: pl.LazyFrame) -> None:
    policy = assert_type(anonlib.Policy.load("p.toml"), anonlib.Policy)
    assert_type(anonlib.release(frame, policy), pd.DataFrame)
    assert_type(anonlib.release([arrow, arrow], policy), pa.Table)
    assert_type(anonlib.release(batch, policy), pa.Table)
    assert_type(anonlib.release("t.csv", policy), pd.DataFrame)
    assert_type(anonlib.release(table=["t.csv"], policy=policy, key_file="k"), pd.DataFrame)
    assert_type(anonlib.kanon(eager, policy, 5), pl.DataFrame)
    assert_type(anonlib.aggregate(lazy, policy, "a", epsilon=1), pl.LazyFrame)
    assert_type(anonlib.synth(arrow, policy, epsilon=1), pa.Table)
    assert_type(anonlib.estimate(arrow, by=["a"]), pa.Table)
    assert_type(anonlib.harden(eager, policy, epochs=3).release, pl.DataFrame | None)
    assert_type(anonlib.check(frame, policy)["k"], int)
    report = anonlib.audit(frame, "r.csv", policy)
    assert_type(report["attacks"]["inference"]["risk"], float)
    assert_type(report.passed, bool)
    manifest = anonlib.manifest_of(eager)
    assert_type(manifest["guarantee"], str)
    if manifest["kind"] == "kanon":
        assert_type(manifest["check"]["ncp"], float | None)
    assert_type(anonlib.drafting.draft(frame).text, str)
    assert_type(anonlib.release(frame, anonlib.init(frame, no_id=True)), pd.DataFrame)
    assert_type(anonlib.entropy.normalised("ab"), float)
    assert_type(anonlib.anonymity.paper.steps.rank_quasi_identifiers(frame, policy), dict[str, float])
    anonlib.release(frame, policy, keyfile="k")  # wrong
    anonlib.release(3, policy)  # wrong
    anonlib.kanon(frame, policy, k="5")  # wrong
    anonlib.harden(frame, policy, only="both")  # wrong
    anonlib.check(frame, policy)["kk"]  # wrong
    report["verdikt"]  # wrong
    anonlib.relaese  # wrong
"""


def python(code):
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_mypy_follows_a_users_program_and_reports_its_mistakes(tmp_path):
    for name, text in STUBS.items():
        (tmp_path / f"{name}.pyi").write_text(text)
    (tmp_path / "user.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "user.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"MYPYPATH": str(ROOT)}, capture_output=True, text=True
    )
    reported = {int(line) for line in re.findall(r"^user.py:(\d+): error", done.stdout, re.M)}
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert reported == wrong, done.stdout + done.stderr


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_keyword_is_spelled_out_with_its_type(name):
    for one in inspect.signature(getattr(anonlib, name)).parameters.values():
        assert one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL) and one.annotation not in (one.empty, typing.Any)


def test_importing_is_cheap_and_so_is_a_jobs_path():
    python("import sys, anonlib; assert not {'numpy', 'pyarrow'} & set(sys.modules)")
    python(
        "import sys, mr.job, mr.aggregate, mr.kanon, mr.check, anonlib.anonymity.run, anonlib.aggregation.run\n"
        "assert not {'pandas', 'polars', 'tomlkit'} & set(sys.modules)"
    )


def test_the_manuals_modules_are_there_after_a_bare_import():
    python(
        "import anonlib as a; a.entropy.normalised, a.encoding.encode, a.drafting.draft, a.aggregation.derive.Hook,"
        "a.anonymity.paper.steps.clean, a.attacks.utility.distances, a.attacks.generators, a.attacks.uniqueness.fit\n"
        "assert not hasattr(a, 'nothing') and not hasattr(a.attacks, 'nothing')"
    )


def test_every_error_class_is_exported():
    for module in pkgutil.walk_packages(anonlib.__path__, "anonlib."):
        if not module.name.endswith(".gan") and ".spark." not in module.name:  # they need an extra
            import_module(module.name)
    exported, errors = [getattr(anonlib, name) for name in anonlib.__all__], [anonlib.SpsvError]
    for error in errors:
        errors += [one for one in error.__subclasses__() if one.__module__.startswith("anonlib")]
        assert error in exported or error.__name__ == "SplitInQuotes"  # the runners catch it, and start again


def fits(value, kind):
    """Whether JSON has exactly the keys and types that `kind` declares."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        assert kind.__required_keys__ <= value.keys() <= hints.keys(), kind
        assert not [key for key in value if not fits(value[key], hints[key])], kind
        return True
    if origin in (typing.Union, types.UnionType):
        return type(None) in arguments if value is None else fits(value, arguments[0])
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(fits(item, arguments[-1]) for item in items)
    if origin is typing.Literal:
        return value in arguments
    return kind is typing.Any or isinstance(value, int | float if kind is float else kind)


@pytest.fixture(scope="module")
def people(town):
    return pl.from_pandas(town.people(600, 0))


@pytest.fixture(scope="module")
def hardened(town, people):
    policy = town.policy()
    policy["columns"][MARKUP] = policy["columns"].pop("sex")
    table, control = (rows.rename({"sex": MARKUP}) for rows in (people, pl.from_pandas(town.people(600, 1))))
    result = anonlib.harden(table.lazy(), policy, max_risk=0.6, targets=100, control=control.lazy())
    return result, anonlib.check(result.release, policy, k=2, original=table)


def test_manifests_and_reports_are_as_their_types_say(town, people, hardened):
    result, checked = hardened
    noised = town.policy(age={"role": "quasi", "range": [18, 89], "epsilon": 1})
    made = [
        (anonlib.release(people, town.policy(1)), anonlib.ReleaseManifest),
        (ROOT / "tests/stored/v1/release.csv", anonlib.ReleaseManifest),
        (anonlib.aggregate(people, town.policy(), "sex", mean="age", epsilon=1), anonlib.AggregateManifest),
        (anonlib.kanon(people, noised, 5, l=2, method="paper"), anonlib.KanonManifest),
        (result.release, anonlib.KanonManifest),
    ]
    for table, kind in made:
        assert fits(anonlib.manifest_of(table), kind)
    assert fits(json.loads(json.dumps(checked)), anonlib.CheckReport)
    assert fits(json.loads(json.dumps(result.report)), anonlib.AuditDocument)
    assert result.report["guarantee"] == result.manifest["guarantee"]
    # `manifest_of` would join a list, so look at one as it was made too.
    assert fits(anonlib.kanon(people.to_pandas(), noised, 5, method="paper").attrs["manifest"], anonlib.KanonManifest)


def test_an_audit_reports_keys_have_the_types_of_its_document():
    overloads = map(typing.get_type_hints, typing.get_overloads(anonlib.AuditReport.__getitem__))
    keys = {key: hints["return"] for hints in overloads for key in typing.get_args(hints["key"])}
    assert keys == typing.get_type_hints(anonlib.AuditDocument)


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_polars_comes_back_as_polars_with_the_same_rows(town, people, kind, tmp_path):
    (key := tmp_path / "key").write_text("ab" * 32)
    key.chmod(0o600)
    keys = {"key_file": key, "release_id": "one"}
    table = people.with_columns(pl.col("job").cast(pl.Categorical), pl.col("sex").cast(pl.Enum(["M", "F"])))
    table = table.lazy() if kind is pl.LazyFrame else table
    for call in (
        lambda rows: anonlib.release(rows, town.policy(2), **keys),
        lambda rows: anonlib.kanon([rows], town.policy(), 5, **keys),
        lambda rows: anonlib.aggregate(rows, town.policy(), "job", count=True, epsilon=1, **keys),
        lambda rows: anonlib.estimate(anonlib.release(rows, town.policy(2), **keys), by="sex", mean="age"),
        lambda rows: anonlib.anonymity.paper.steps.clean(rows, town.policy()),
    ):
        ours, arrow = call(table), call(people.to_arrow())
        assert type(ours) is kind and isinstance(arrow, pa.Table)
        assert ours.lazy().collect().to_dicts() == arrow.to_pylist()
    assert anonlib.drafting.draft(table).text == anonlib.drafting.draft(people.to_pandas()).text


def test_a_polars_manifest_belongs_to_the_returned_frame_alone(town, people, hardened):
    assert isinstance(hardened[0].release, pl.LazyFrame)
    gc.collect()
    held = len(frames._metadata)
    released = anonlib.release(people, town.policy(2))
    manifest = anonlib.manifest_of(released)
    assert anonlib.audit(people, released, town.policy(2), targets=50)["guarantee"] == manifest["guarantee"]
    with pytest.raises(anonlib.InputError, match="No manifest"):
        anonlib.manifest_of(released.head(300))
    with pytest.raises(anonlib.PolicyError, match="No manifest"):
        anonlib.estimate(released.head(300), by="sex")
    assert anonlib.estimate(released.head(300), manifest, by="sex")["count"].sum() == pytest.approx(300, abs=1)
    del released
    gc.collect()
    assert len(frames._metadata) == held


def tags(markup):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(markup)
    return found


def test_reports_show_in_a_notebook_without_markup_from_the_user_or_styles_for_the_host(hardened):
    result, checked = hardened
    for shown in (result, result.report):
        [(tag, attributes)] = tags(shown._repr_html_())
        assert tag == "iframe" and attributes["sandbox"] is None and attributes["srcdoc"] == result.report.html()
    assert "&lt;img" in result.report.html() and "img" not in dict(tags(result.report.html()))
    table = checked._repr_html_()
    assert set(dict(tags(table))) == {"table", "caption", "tr", "th", "td", "br"}
    assert "&lt;img" in table and "Passed" in table and f"<th>k</th><td>{checked['k']}</td>" in table
