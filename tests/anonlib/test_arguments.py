"""Python names keywords, and the command line flags."""

import ast
import re
from pathlib import Path

import pandas as pd
import pytest

import anonlib
from anonlib.drafting import Options, draft

FLAG = re.compile(r"(?<![\w-])--[a-z]")
# Text that is stored in a file, which reads the same whoever made it, and errors that only a command can meet.
MAY_NAME_FLAGS = {
    "anonymity/paper/method.py": "With --no-clean",
    "anonymity/paper/noising.py": "kanon --method paper",
    "engine/spark/cluster.py": "-r spark also takes",
    "engine/task_errors.py": "spsv pack",
    "hardening/hardener.py": "as --only kanon asked",
    "io/writers/destinations.py": "use --output-dir",
}


def test_no_message_in_the_library_spells_a_flag_itself():
    root, found = Path(anonlib.__file__).parent, []
    for path in root.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        allowed = MAY_NAME_FLAGS.get(path.relative_to(root).as_posix())
        texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        found += [(path, text) for text in texts if FLAG.search(text) and (allowed is None or allowed not in text)]
    assert not found


@pytest.mark.parametrize(
    ("call", "keyword"),
    [
        (lambda t, p: anonlib.aggregate(t, p(job={"role": "other"}), "job", count=True, epsilon=1), "pass delta="),
        (lambda t, p: anonlib.estimate(t, by="age"), "as policy="),
        (lambda t, p: anonlib.estimate(t, p(1), by="sex", bins={"age": 5}), "the by= columns"),
        (lambda t, p: anonlib.estimate(t, p(1), by="sex", original=t), 'plot="F.png"'),
        (lambda t, p: anonlib.audit(t, t, p(), max_risk=2), "max_risk="),
        (lambda t, p: anonlib.harden(t, p(1), fuse=0.1), 'only="kanon"'),
        (lambda t, p: Options(id="a", no_id=True), "Options(id=...) or Options(no_id=True)"),
        (lambda t, p: draft(t[["age"]], Options(min_people=999)), "999 people (Options(min_people=...))"),
    ],
)
def test_errors_name_keywords(town, call, keyword):
    with pytest.raises(anonlib.SpsvError) as error:
        call(town.people(200, 0), town.policy)
    assert keyword in str(error.value) and not FLAG.search(str(error.value))


def test_warnings_and_summaries_name_keywords_and_point_at_the_caller(town, summary):
    table = town.people(200, 0).assign(who=[*range(100)] * 2)
    with pytest.warns(UserWarning, match="raise groups_per_person= or rows_per_group=") as caught:
        anonlib.aggregate(table, town.policy(who={"role": "id"}), "job", count=True, epsilon=1)
    assert caught[0].filename == __file__
    anonlib.release(table, town.policy(1, who={"role": "id", "treat": "pseudonym"}))
    assert "key_file=" in summary()


def test_a_column_or_path_that_looks_like_a_flag_is_left_alone(town):
    with pytest.raises(anonlib.PolicyError, match='"--delta" no range.*pass delta='):
        policy = town.policy(**{"--delta": {"role": "other"}})
        anonlib.aggregate(pd.DataFrame({"--delta": ["a"]}), policy, "--delta", count=True, epsilon=1)
    with pytest.raises(anonlib.InputError, match="--key-file"):
        anonlib.release("--key-file", town.policy(1))


def test_commands_name_flags_and_draft_the_same_file(town, spsv, tmp_path):
    town.people(200, 0).to_csv(table := tmp_path / "t.csv", index=False)
    drafted = spsv("init", table, "--only", "age,illness", "--output", policy := tmp_path / "p.toml")
    ours = draft(table, Options(only=["age", "illness"]))
    assert ours.text == policy.read_text() and "is not among --only" in ours.text
    assert "--id COLUMN" in drafted.stderr and 'Options(id="COLUMN")' in ours.summary
    shared = ["--policy", policy, "--out", tmp_path / "out"]
    for arguments, said in [
        (["init", table, "--id", "age", "--no-id"], "Give --id or --no-id"),
        (["estimate", table, "--by", "age"], "as --policy"),
        (["explain", "--policy", policy, "--rows", 0], "--rows is"),
        (["audit", *shared, "--original", table, "--release", table, "--max-risk", 2], "--max-risk must"),
        (["harden", *shared, table, "--fuse", 0.1], "--only kanon"),
    ]:
        assert said in spsv(*arguments, check=False).stderr
