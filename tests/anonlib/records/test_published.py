import json

import pytest

import anonlib
from anonlib.records.published import PublishedRelease


def test_the_policy_comes_from_the_manifest_which_must_count_the_rows(town):
    found = PublishedRelease.find([anonlib.release(town.people(50, 0), town.policy(1))], None)
    assert found.policy.columns == anonlib.Policy.load(town.policy(1)).columns
    assert found.rows == found.manifest_for(50)["rows"] == 50 and found.manifest_for(49) is None
    assert found.open()[0].names == ("age", "sex", "job", "ward", "illness")
    with pytest.raises(anonlib.PolicyError, match='other settings for "age"'):
        found.check_settings(anonlib.Policy.load(town.policy(2)).columns)


def test_a_guarantee_that_was_stored_as_a_list_is_read_as_text(town, tmp_path):
    made = anonlib.kanon(town.people(50, 0), town.policy(), 5)
    made.to_csv(tmp_path / "r.csv", index=False)
    old = made.attrs["manifest"] | {"guarantee": ["One.", "Two."], "paper": {"guarantee": ["Two."]}}
    (tmp_path / "r.manifest.json").write_text(json.dumps(old))
    assert anonlib.manifest_of(tmp_path / "r.csv") == old | {"guarantee": "One. Two.", "paper": {"guarantee": "Two."}}
