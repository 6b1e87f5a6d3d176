"""Advice works when it is followed.

Each case runs a command that fails or warns, and takes the advised flag or setting out of the message. It then follows
that advice and runs the command again, which must succeed and no longer give the advice.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mr.cli import COMMANDS, main

PEOPLE = 600
NOISE = "epsilon = 1"
POLICY = {
    "columns.id": ['role = "id"'],
    "columns.age": ['role = "quasi"', "range = [18, 89]", NOISE],
    "columns.sex": ['role = "quasi"', 'values = ["F", "M"]', NOISE],
    "columns.illness": ['role = "sensitive"', 'values = ["flu", "gout"]', NOISE],
}
TOWN = {"columns.town": ['role = "quasi"']}  # a column with no domain
NO_NOISE = {section: [line for line in lines if line != NOISE] for section, lines in POLICY.items()}
DRAFTED = {
    "columns.age": None,
    "columns.illness": None,
    "columns.sex": [*POLICY["columns.sex"], "REPLACE = true"],
    "release": ["domain_epsilon = 0.001"],
}


class Attempt:
    """A command line and its policy, which following the advice changes."""

    def __init__(self, command, changes):
        self.words = shlex.split(command)
        self.sections = {name: list(lines) for name, lines in (POLICY | changes).items() if lines}

    def run(self, capfd):
        sections = ["\n".join([f"[{name}]", *lines]) for name, lines in self.sections.items()]
        Path("policy.toml").write_text("\n".join(["version = 1", *sections, ""]))
        takes_policy = self.words[0] not in ("init", "estimate", "keygen")
        status = main([*self.words, *(["--policy", "policy.toml"] if takes_policy else [])])
        return status, " ".join("".join(capfd.readouterr()).split())


def add(template="{}"):
    """Add flags. The template is filled with the groups of the advice's pattern. A later flag overrides an earlier."""
    return lambda attempt, advised: attempt.words.extend(shlex.split(template.format(*advised)))


def leave_out(attempt, advised):
    place = attempt.words.index(advised[0])
    del attempt.words[place : place + 2]


def set_in(section, template="{}"):
    """Set a key of the policy. The section's name and the template are filled with the groups of the pattern."""

    def follow(attempt, advised):
        line, name = template.format(*advised), section.format(*advised)
        others = [old for old in attempt.sections.get(name, []) if old.split()[0] != line.split()[0]]
        attempt.sections[name] = [*others, line]

    return follow


@dataclass
class Case:
    command: str
    advice: str  # a pattern, whose groups hold what the message advises
    follow: Callable
    policy: dict = field(default_factory=dict)  # sections that replace those of POLICY; None removes one
    before: str = ""  # a command that prepares an input


AGGREGATE = "aggregate people.csv --epsilon 1"
VISITS = "aggregate visits.csv --epsilon 1"
RELEASE = "release people.csv --output release.csv"
CASES = {
    "groups with no domain": Case(f"{AGGREGATE} --by town", r"pass (--\S+) \(such as (\S+)\)", add("{} {}"), TOWN),
    "totals of groups with no domain": Case(
        f"{AGGREGATE} --by town --totals",
        r"Give each --by column a range or (values)",
        set_in("columns.town", '{} = ["Ayr", "Bath"]'),
        TOWN,
    ),
    "totals of the largest groups": Case(
        f"{AGGREGATE} --by sex --totals --max-groups 1", r"leave out (--\S+)\.", leave_out
    ),
    "rows past the bounds, raised": Case(VISITS, r"raise (--\S+?),? ", add("{} 5")),
    "rows past the bounds, auto": Case(f"{VISITS} --epsilon 50", r"or give (--\S+ auto)", add()),
    "a sum that loses rows": Case(f"{VISITS} --sum age", r"Set (--\S+) to the most", add("{} 5")),
    "a sum that loses rows, auto": Case(f"{VISITS} --sum age", r"Set (--\S+) to .*, or to (auto)", add("{} {}")),
    "rows with no group": Case(
        "aggregate gaps.csv --epsilon 1 --by sex", r"domain with (blank = true)", set_in("columns.sex")
    ),
    "a mean of text": Case(
        f"{AGGREGATE} --mean code",
        r"set (range) = \[min, max\]",
        set_in("columns.code", "{} = [0, 9]"),
        {"columns.code": ['role = "other"']},
    ),
    "auto with no id": Case(
        f"{AGGREGATE} --rows-per-group auto", r"(--\S+) auto needs .* Give a number", add("{} 2"), {"columns.id": None}
    ),
    "an exhausted budget": Case(
        AGGREGATE, r"raise (\w+) under \[(\w+)\]", set_in("{1}", "{0} = 2"), {"budget": ["epsilon = 0.5"]}
    ),
    "a budget with no delta": Case(
        f"{AGGREGATE} --by town --delta 1e-8",
        r"under \[(\w+)\], such as (delta = \S+)\.",
        set_in("{0}", "{1}"),
        TOWN | {"budget": ["epsilon = 2"]},
    ),
    "no budget to show": Case("budget", r"no \[(\w+)\].* with (\w+) = ", set_in("{0}", "{1} = 2")),
    "an unprotected column": Case(RELEASE, r'\((treat = "\w+") releases', set_in("columns.town"), TOWN),
    "too few people for a domain": Case(RELEASE, r"Raise (\w+) under \[(\w+)\]", set_in("{1}", "{0} = 5"), DRAFTED),
    "pseudonyms under a fresh key": Case(
        RELEASE,
        r"(--\S+) keeps them",
        add("{} key"),
        {"columns.id": ['role = "id"', 'treat = "pseudonym"']},
        before="keygen key",
    ),
    "after a release with no key": Case(
        "release people.csv --output next.csv --after release.manifest.json",
        r"Leave out (--\S+)\.",
        leave_out,
        before=RELEASE,
    ),
    "an estimate of nothing": Case("estimate release.csv", r"(--\S+) for counts", add("{} sex"), before=RELEASE),
    "a bin of no group": Case(
        "estimate release.csv --by sex --bin age=10",
        r'"(\w+)" has a bin, .* the (--\S+) columns',
        add("{1} {0}"),
        before=RELEASE,
    ),
    "an original with no plot": Case(
        "estimate release.csv --by sex --original people.csv", r"Add (--\S+ \S+)\.", add(), before=RELEASE
    ),
    "explaining a query with no epsilon": Case("explain --by sex", r"Give (--\S+)\.", add("{} 1")),
    "explaining a policy with no noise": Case("explain", r"give (--\S+)\.", add("{} 1"), NO_NOISE),
    "classes with one sensitive value": Case("kanon people.csv -k 2", r"give (--l \d+)", add(), NO_NOISE),
    "synthesis of too small a table": Case("synth people.csv --epsilon 0.05", r"raise (--[a-z]+)", add("{} 20")),
    "a population below the table": Case(
        "risk people.csv --out report --population 10", r"(--\S+) \(10\) is below the table's (\d+)", add("{} {}")
    ),
    "a check of a population below the table": Case(
        "check people.csv --population 10", r"(population).* \D*(600)", add("--{} {}")
    ),
    "an audit with no limit": Case(
        "audit --original people.csv --release release.csv --out report --targets 50 --max-risk 0",
        r"(--max-risk) must be .* at most (1)",
        add("{} {}"),
        before=RELEASE,
    ),
    "hardening that would void epsilon": Case(
        "harden people.csv --out hardened --targets 50 --max-risk 0.5 --fuse 0.1", r"or give (--only \w+)", add()
    ),
    "a draft of a tiny table": Case("init tiny.csv", r"lower (--[a-z-]+)", add("{} 2")),
}


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    choices = {
        "sex": ["F", "M"],
        "town": ["Ayr", "Bath"],
        "illness": ["flu", "gout"],
        "code": range(10),
        "age": range(18, 90),
    }
    people = pd.DataFrame({"id": range(PEOPLE)} | {name: rng.choice(some, PEOPLE) for name, some in choices.items()})
    people.to_csv("people.csv", index=False)
    people.loc[people.index.repeat(5)].to_csv("visits.csv", index=False)
    people.assign(sex=people["sex"].mask(people.index < 50)).to_csv("gaps.csv", index=False)
    people[["town", "illness"]].head(8).to_csv("tiny.csv", index=False)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_following_the_advice_works(case, capfd):
    if case.before:
        assert Attempt(case.before, case.policy).run(capfd)[0] == 0
    attempt = Attempt(case.command, case.policy)
    _, message = attempt.run(capfd)
    advised = re.search(case.advice, message)
    assert advised, message

    case.follow(attempt, advised.groups())
    status, message = attempt.run(capfd)
    assert status == 0 and not re.search(case.advice, message), message


def test_each_command_that_reads_a_table_or_policy_has_a_case():
    assert {case.command.split()[0] for case in CASES.values()} == COMMANDS.keys() - {"keygen", "pack", "app"}


def test_totals_do_not_advise_the_delta_that_they_refuse(capfd):
    status, message = Attempt(f"{AGGREGATE} --by town --totals", TOWN).run(capfd)
    assert status == 1 and "--delta" not in message


@pytest.mark.parametrize("flags", ["--rows-per-group auto", "--sum age"])
def test_auto_is_not_advised_where_it_is_set(flags, capfd):
    """One person has so many rows that no private choice covers them. Under rows = "first", a sum's bound is auto."""
    people = pd.read_csv("people.csv")
    pd.concat([people, people.iloc[[0] * 100_000]]).to_csv("visits.csv", index=False)
    _, message = Attempt(f"{VISITS} {flags}", {"release": ['rows = "first"']}).run(capfd)
    assert re.search("(raise|Set) --rows-per-group", message) and "auto" not in message
