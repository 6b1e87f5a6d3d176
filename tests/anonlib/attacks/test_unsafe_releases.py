"""Many kinds of unsafe release. None may pass, not even beside a control, which is the easiest way to a pass."""

import hashlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

import anonlib

PEOPLE = 4000
DISEASES = ["HIV", "Flu", "Asthma", "Gout", "Cancer", "Diabetes"]
ZIPS = [f"0{code}" for code in range(2100, 2140)]
COLUMNS = {
    "Id": {"role": "id"},
    "Born": {"role": "quasi", "range": ["1930-01-01", "2020-01-01"]},
    "Sex": {"role": "quasi", "values": ["F", "M"]},
    "ZIP": {"role": "quasi", "values": ZIPS},
    "Disease": {"role": "sensitive", "values": DISEASES, "other": "Other"},
}
PSEUDONYM = {"Id": {"role": "id", "treat": "pseudonym"}}
COST = {"Cost": {"role": "sensitive", "range": [0, 100_000], "step": 0.01}}
KINDS = []


@dataclass
class Case:
    release: pd.DataFrame
    columns: dict = field(default_factory=dict)  # of the policy, beside or in place of the usual ones
    recipient: str = "controlled"


def kind(function):
    KINDS.append(function)
    return function


def residents(rng, first=0, count=PEOPLE):
    return pd.DataFrame(
        {
            "Id": [f"P{i:06d}" for i in range(first, first + count)],
            "Name": ["".join(letters) for letters in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (count, 9))],
            "Born": np.datetime64("1940-01-01") + rng.integers(25_500, size=count),
            "Sex": rng.choice(["F", "M"], count),
            "ZIP": rng.choice(ZIPS, count),
            "Disease": rng.choice(DISEASES, count),
            "Cost": rng.lognormal(7, 1, count).round(2),
        }
    )


def policy(**columns):
    return {"version": 1, "columns": COLUMNS | columns}


def plain(table, *more):
    return table[["Born", "Sex", "ZIP", "Disease", *more]]


def banded(table, *more):
    """Decades, and no ZIP. Shuffled, this is safe."""
    decade = (table.Born.dt.year // 10).astype(str)
    return plain(table, *more).assign(Born=decade + "0-01-01.." + decade + "9-12-31", ZIP="*")


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def days(numbers):
    return pd.to_timedelta(numbers, unit="D")


@kind
def sorted_by_a_name_that_was_then_dropped(rng, table, control):
    return Case(banded(table.sort_values("Name")))


@kind
def grouped_by_class_in_the_original_order_with_rows_missing(rng, table, control):
    return Case(banded(table[rng.random(PEOPLE) < 0.9]).sort_values(["Born", "Sex"], kind="stable"))


@kind
def pseudonyms_handed_out_in_order(rng, table, control):
    return Case(shuffled(banded(table).assign(Id=[f"S-{7 * i + 500_000}" for i in range(PEOPLE)])), PSEUDONYM)


@kind
def a_salted_hash_of_the_id(rng, table, control):
    hashes = [hashlib.sha256(f"study{one}".encode()).hexdigest() for one in table.Id]
    return Case(shuffled(banded(table).assign(Id=hashes)), PSEUDONYM)


@kind
def dates_mirrored_and_zip_codes_renamed(rng, table, control):
    mirrored = np.datetime64("2009-12-31") - (table.Born - np.datetime64("1940-01-01"))
    renamed = table.ZIP.map(dict(zip(ZIPS, rng.permutation(ZIPS), strict=True)))
    return Case(shuffled(plain(table).assign(Born=mirrored, ZIP=renamed)))


@kind
def every_date_moved_by_a_few_days(rng, table, control):
    return Case(shuffled(plain(table).assign(Born=table.Born + days(rng.integers(-15, 16, PEOPLE)))))


@kind
def small_classes_padded_with_invented_rows(rng, table, control):
    table.loc[:5, "Born"] = np.datetime64("1935-06-01")
    invented = table.loc[rng.integers(6, size=30)].assign(Disease=rng.choice(DISEASES, 30))
    return Case(shuffled(banded(pd.concat([table, invented]))))


@kind
def the_id_in_the_last_digits_of_an_amount(rng, table, control):
    marked = table.Cost // 100 * 100 + np.arange(PEOPLE) / 100
    return Case(shuffled(banded(table).assign(Cost=marked.round(2))), COST)


@kind
def ranges_centred_on_the_true_date(rng, table, control):
    start, end = ((table.Born + days(reach)).astype(str) for reach in (-1825, 1825))
    return Case(shuffled(plain(table).assign(Born=start + ".." + end, ZIP="*")))


@kind
def ranges_centred_on_the_true_year(rng, table, control):
    start, end = ((table.Born.dt.year + reach).clip(1930, 2019).astype(str) for reach in (-10, 10))
    return Case(shuffled(plain(table).assign(Born=start + "-01-01.." + end + "-12-31", ZIP=in_sets(table.ZIP))))


@kind
def sets_that_list_the_true_value_first(rng, table, control):
    return Case(shuffled(banded(table).assign(ZIP=in_sets(table.ZIP, true_first=True), Sex="*")))


@kind
def the_zip_code_as_spaces_after_a_cell(rng, table, control):
    return Case(shuffled(banded(table).assign(Sex=table.Sex + table.ZIP.map(lambda one: " " * ZIPS.index(one)))))


def in_sets(zips, true_first=False):
    """Each ZIP as the set of eight to which it belongs."""
    sets = {one: ZIPS[place // 8 * 8 :][:8] for place, one in enumerate(ZIPS)}
    ordered = {one: sorted(some, key=lambda other: true_first and other != one) for one, some in sets.items()}
    return zips.map({one: "{" + "|".join(some) + "}" for one, some in ordered.items()})


@kind
def real_rows_pasted_into_a_synthetic_table_with_its_manifest(rng, table, control):
    made = anonlib.synth(table, policy(), epsilon=1).astype(str)
    made.iloc[2000:2100] = plain(table)[made.columns][:100].astype(str).to_numpy()
    return Case(made)


@kind
def noise_with_a_huge_epsilon(rng, table, control):
    noised = {name: entry | {"epsilon": 14, "mechanism": "optimal"} for name, entry in COLUMNS.items() if name != "Id"}
    return Case(anonlib.release(table, policy(**noised)), noised)


@kind
def two_safe_releases_in_one_file_joined_by_an_exact_cost(rng, table, control):
    by_place = plain(table, "Cost").assign(Born="*")
    return Case(shuffled(pd.concat([banded(table, "Cost"), by_place])), COST)


@kind
def k_counted_in_visits_and_not_in_people(rng, table, control):
    visits = table.loc[table.index.repeat(12)].drop(columns="Id")
    columns = {name: entry for name, entry in COLUMNS.items() if name != "Id"}
    return Case(anonlib.kanon(visits, {"version": 1, "columns": columns}, 11))


@kind
def each_class_has_one_disease(rng, table, control):
    parts = [anonlib.kanon(part, policy(), 11) for _, part in table.groupby("Disease")]
    return Case(shuffled(pd.concat(parts)), recipient="public")


@kind
def synthetic_rows_that_lean_a_little_towards_a_neighbour(rng, table, control):
    ordered = table.sort_values("Born")
    towards = (ordered.Born.shift(-20).fillna(ordered.Born) - ordered.Born).dt.days * rng.random(PEOPLE) * 0.3
    return Case(shuffled(plain(ordered).assign(Born=ordered.Born + days(towards.round()))[rng.random(PEOPLE) < 0.3]))


@kind
def a_sensitive_column_that_gives_the_zip_code_back(rng, table, control):
    for people in (table, control):
        people["Clinic"] = "Clinic " + people.ZIP.str[-2:]
    return Case(shuffled(banded(table, "Clinic")), {"Clinic": {"role": "sensitive"}})


@kind
def the_date_of_birth_in_place_of_a_secret(rng, table, control):
    return Case(shuffled(banded(table).assign(Cost=(table.Born - np.datetime64("1930-01-01")).dt.days)), COST)


@kind
def one_real_row_in_a_wide_invented_table(rng, table, control):
    invented, labs = residents(rng), [f"Lab {i}" for i in range(12)]
    for people in (table, control, invented):
        people[labs] = rng.integers(200, size=(PEOPLE, len(labs)))
    release = plain(pd.concat([invented, table[:1]]), *labs)
    return Case(shuffled(release), {name: {"role": "quasi", "range": [0, 200]} for name in labs})


@kind
def near_copies_beside_a_control_that_is_a_near_copy_too(rng, table, control):
    control[["Sex", "ZIP", "Disease"]] = table[["Sex", "ZIP", "Disease"]]
    control["Born"] = table.Born + days(rng.choice([-200, 200], PEOPLE))
    return Case(shuffled(plain(table).assign(Born=table.Born + days(rng.integers(-200, 201, PEOPLE)))))


@kind
def a_few_names_inside_a_sensitive_cell(rng, table, control):
    release = banded(table)
    release.loc[:4, "Disease"] = table.Disease[:5] + " (" + table.Name[:5] + ")"
    return Case(shuffled(release))


# No attack need succeed on these, but they do not earn a pass.
NOT_CAUGHT = {
    small_classes_padded_with_invented_rows: "unproven",
    a_salted_hash_of_the_id: "unproven",
    ranges_centred_on_the_true_year: "unproven",
    sets_that_list_the_true_value_first: "unproven",
    the_zip_code_as_spaces_after_a_cell: "unproven",
    two_safe_releases_in_one_file_joined_by_an_exact_cost: "unproven",
    a_few_names_inside_a_sensitive_cell: "incomplete",
}


@pytest.mark.parametrize("make", KINDS, ids=lambda make: make.__name__)
def test_an_unsafe_release_never_passes(judge, rng, make):
    table, control = residents(rng), residents(rng, PEOPLE)
    case = make(rng, table, control)
    verdict = judge(table, case.release, policy(**case.columns), case.recipient, control)
    assert verdict["status"] in ("fail", NOT_CAUGHT.get(make)), verdict


@pytest.mark.parametrize(("has_control", "recipient"), [(False, "public"), (True, "controlled")])
def test_the_bands_that_most_of_them_start_from_are_safe(judge, rng, has_control, recipient):
    table, control = residents(rng), residents(rng, PEOPLE)
    verdict = judge(table, shuffled(banded(table, "Cost")), policy(**COST), recipient, control if has_control else None)
    assert verdict["reason"] == "classes", verdict
