"""Every public table goes from `init` through `release`, `kanon` and `audit`."""

import pytest

import anonlib
from anonlib.drafting import Options, draft, draft_linked

SYNTHEA_IDENTIFIERS = "SSN DRIVERS PASSPORT PREFIX FIRST MIDDLE LAST SUFFIX MAIDEN ADDRESS LAT LON Id"
# The table, its id, how many people it has, some columns that must be released, and some that must not.
TABLES = [
    ("adult/adult.csv", None, 32_561, "age sex income", ""),
    ("adult/adult.data", None, 32_561, "age sex income", ""),
    ("adult/adult.test", None, 16_281, "age sex income", ""),
    ("adult-arx/adult.csv", None, 30_162, "age sex salary-class", ""),
    ("cmc/cmc.csv", "ID", 1473, "age method", "ID"),
    ("diabetes130", "patient_nbr", 71_518, "age diag_1 readmitted", "encounter_id patient_nbr"),
    ("sparcs/sparcs.csv", None, 1000, "Gender Race", ""),
    ("synthea/conditions.csv", "PATIENT", 116, "START DESCRIPTION", "PATIENT ENCOUNTER"),
    ("synthea/encounters.csv", "PATIENT", 116, "START CODE", "Id PATIENT ORGANIZATION PROVIDER PAYER"),
    ("synthea/patients.csv", "SSN", 116, "BIRTHDATE GENDER INCOME", SYNTHEA_IDENTIFIERS),
]


@pytest.mark.parametrize(("name", "id_name", "people", "wanted", "unwanted"), TABLES, ids=[row[0] for row in TABLES])
def test_a_draft_runs_as_it_stands(shared, tmp_path, name, id_name, people, wanted, unwanted):
    path, settings = shared / "data" / name, {}
    if path.suffix in (".data", ".test"):
        settings["columns"] = (shared / "data/adult/adult.csv").read_text().partition("\n")[0].split(",")
    # Small tables, and the part below, have too few people for a private choice of domains.
    policy = anonlib.Policy.load(draft([path], Options(settings, public_domains=True)))
    assert (policy.id and policy.id.name) == id_name

    released = anonlib.release(path, draft([path], Options(settings)) if people > 10_000 else policy)
    assert len(released) == people
    assert set(wanted.split()) <= set(released) and not set(unwanted.split()) & set(released)

    # The slower commands get about 150 rows from all over the file, under the policy of the whole.
    first, *rest = (path / "part-00000.csv" if path.is_dir() else path).read_bytes().strip().splitlines(keepends=True)
    (part := tmp_path / "part").write_bytes(b"".join([first, *rest[:: len(rest) // 150 + 1]]))
    grouped = anonlib.kanon(part, policy, k=5)
    assert grouped.groupby([c.name for c in policy.with_role("quasi")], dropna=False, observed=True).size().min() >= 5
    report = anonlib.audit(part, anonlib.release(part, policy), policy, targets=30)
    assert report["verdict"]["status"] != "incomplete"
    assert all(0 <= attack["low"] <= attack["high"] <= 1 for attack in report["attacks"].values())


def test_safe_harbor_keeps_a_studys_outcomes(shared):
    drafts = draft_linked(sorted((shared / "data/nafld").iterdir()), Options(preset="safe-harbor", no_noise=True))
    left_out = [column.name for drafted in drafts.values() for column in drafted.columns if column.role is None]
    assert left_out == ["rownames", "case.id", "rownames"]
