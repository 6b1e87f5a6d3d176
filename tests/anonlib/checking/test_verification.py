"""The check that stands between a draft and its publication."""

import numpy as np
import pyarrow as pa
import pytest

from anonlib.checking import PersonCountCheck, verify
from anonlib.engine.local import LocalExecutor
from anonlib.io.writers import OutputFile
from anonlib.policy import Policy
from anonlib.privacy.criteria import CheckFailed, PrivacyCriteria
from anonlib.privacy.keys import Keys

ROWS = {"age": ["-5..9"] * 3 + ["10..19"] * 3, "disease": ["=flu", "gout", None, "=flu", "gout", "gout"]}


@pytest.fixture
def verified(tmp_path):
    def run(criteria, written=ROWS, people=None, attested=ROWS, with_id=False):
        columns = {"age": {"role": "quasi", "range": [-5, 99]}, "disease": {"role": "sensitive"}}
        ids = {"id": {"role": "id"}} if people or with_id else {}
        policy = Policy.load({"version": 1, "columns": columns | ids})
        draft = OutputFile(tmp_path / "release.csv").begin(list(written))
        draft.append(draft.prepare(pa.table(written)))
        draft.finish()
        person_check = PersonCountCheck(policy, criteria, Keys.make()) if people else None
        for start in (0, 3) if people else ():
            whole_class = pa.table(attested).slice(start, 3)
            draft.counts.update(dict(person_check.count_people(whole_class, np.array(people[start : start + 3]))))
            draft.counts.update(dict(person_check.fingerprint(whole_class)))
        with LocalExecutor() as executor:
            return verify(executor, draft, policy, criteria, person_check=person_check)

    return run


def test_an_output_that_meets_the_criteria_passes(verified):
    report = verified(PrivacyCriteria(3, 2, 0.918, 0.34))
    assert (report["k"], report["l"], report["classes"]) == (3, 2, 2)


@pytest.mark.parametrize(
    ("criteria", "message"),
    [
        (PrivacyCriteria(k=4), "k is 3"),
        (PrivacyCriteria(l=3), "l is 2"),
        (PrivacyCriteria(entropy=0.919), "entropy is"),
        (PrivacyCriteria(t=0.16), "t is"),
    ],
)
def test_an_output_just_short_of_the_criteria_fails(verified, criteria, message):
    with pytest.raises(CheckFailed, match=message):
        verified(criteria)


def test_suppressed_rows_must_meet_the_criteria_too(verified):
    with pytest.raises(CheckFailed, match="among suppressed rows k is 2"):
        verified(PrivacyCriteria(3), {"age": ["1"] * 4 + ["*"] * 2, "disease": ROWS["disease"]})


def test_people_are_counted_though_the_draft_has_no_id(verified):
    shuffled = {name: cells[::-1] for name, cells in ROWS.items()}
    assert verified(PrivacyCriteria(3, 2), shuffled, people=[1, 2, 3, 1, 4, 5])["k"] == 3
    with pytest.raises(CheckFailed, match="fewer than 3 people"):
        verified(PrivacyCriteria(3), people=[1, 2, 3, 4, 5, 5])
    with pytest.raises(CheckFailed, match="fewer than 2 values from different people"):
        verified(PrivacyCriteria(l=2), people=[1, 2, 3, 4, 4, 4])


@pytest.mark.parametrize(
    "change",
    [
        {"age": ["-5..8"] * 3 + ["10..19"] * 3},
        {"disease": ["=flu", "gout", "gout", "=flu", "gout", None]},
    ],
)
def test_the_witness_must_have_seen_the_rows_that_were_written(verified, change):
    with pytest.raises(CheckFailed, match="not those whose people were counted"):
        verified(PrivacyCriteria(3), ROWS | change, people=[1, 2, 3, 4, 5, 6])


def test_rows_never_pass_for_people(verified):
    with pytest.raises(CheckFailed, match="cannot be verified"):
        verified(PrivacyCriteria(3), with_id=True)
