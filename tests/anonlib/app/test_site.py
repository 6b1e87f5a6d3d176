"""The app's pages and forms, without a browser."""

import io
import re
import threading
import tomllib
import zipfile

import numpy as np
import pytest

import anonlib
from anonlib.app.purposes import Purpose, recommend, total_epsilon
from anonlib.privacy import ledger

TABLE = {"shown": "aggregate", "method": "aggregate", "by": "City", "run": "yes"}


def test_only_the_users_own_browser_gets_in(app):
    def status(path, method="GET", base_url=app.origin, **headers):
        return app.client.open(path, method=method, base_url=base_url, headers=headers).status_code

    home = f"/{app.token}/"
    assert status(home) == status(home, base_url="http://localhost:8000") == 200
    assert status(f"{home}cancel", "POST", Origin=app.origin) == 303
    refused = [
        *(status(path) for path in ("/", "/static/app.css", "/another/", "/é/", f"/{app.token[:-1]}/")),
        status(home, base_url="http://another.example:8000"),
        status(home, Origin="http://127.0.0.1:8001"),
        status(f"{home}cancel", "POST"),
        status(f"{home}cancel", "POST", Origin="null"),
    ]
    assert set(refused) == {403}
    headers = app.client.get(home, base_url=app.origin).headers
    assert headers["Cache-Control"] == "no-store" and "default-src 'none'" in headers["Content-Security-Policy"]


def test_no_address_or_form_out_of_turn_gives_an_error_page(app):
    for path in ("columns", "purpose", "result", "result/release.csv", "policy.toml", "nowhere", "roles"):
        assert "Drop a file here" in app.get(path)
    for path in ("reading", "answer", "roles", "holder/id", "domain/c", "purpose", "search", "cancel", "open"):
        assert "Drop a file here" in app.post(path)


def test_a_question_is_answered_with_a_button(app, patients):
    unclear = patients.assign(Admitted=np.resize(["03/04/2025", "05/06/2025"], len(patients)))
    page = app.upload({"../visits.csv": unclear.to_csv(index=False)})
    assert "may have the day or the month first" in page and "03/04/2025" in page and "Continue" not in page
    assert str(app.session.folder) not in page and app.session.table.paths[0].parent.parent == app.session.folder
    assert "Continue" in app.post("answer", label="The month comes first")
    assert app.session.table.document["input"]["date_format"] == "%m/%d/%Y"


def test_the_columns_follow_init_and_risk(app, patients):
    table = patients.assign(Income=np.random.default_rng(1).lognormal(10, 1, len(patients)).round())
    app.upload({"t.csv": table.to_csv(index=False)})
    path = app.session.table.paths[0]

    # A role that `init` refuses is undone, and the others that were given with it stand.
    page = app.post("roles", role="sensitive", key=[app.key(name) for name in ("Phone", "Admitted", "Patient Id")])
    assert '"Phone" cannot be given a role' in page
    page = app.post("roles", role="none", key=app.key("Gender"))
    expected = anonlib.init(path, roles={"Admitted": "sensitive"}, leave_out=["Gender"])
    assert app.session.table.document == tomllib.loads(expected.text) and "kanon_step" in expected.text
    assert f"{anonlib.risk_counts(path, expected)['unique']:,} of 1,500 people can be singled out" in page
    assert "true rows round them" in page and "spsv kanon" not in page
    assert "of 1,800 people" in app.post("holder/id", key="none")


def test_domains_and_a_saved_policy(app, patients):
    app.upload({"t.csv": patients.to_csv(index=False)})
    age = f"domain/{app.key('Age')}"
    assert "Write a number" in app.post(age, low="nought", high="9", step="1")
    assert "must be below “Highest”" in app.post(age, low="9", high="1", step="1") and 'id="editor"' in app.html
    app.post(age, low="0", high="110", step="5")
    app.post(f"domain/{app.key('Gender')}", values='Female\r\nMale\r\n\r\nnot "said"')
    app.post("roles", role="public", key=app.key("City"))
    app.get("policy.toml")
    saved, before = app.html, app.session.table.document
    columns = tomllib.loads(saved)["columns"]
    assert columns == before["columns"] and columns["Gender"]["values"] == ["Female", "Male", 'not "said"']
    assert (columns["Age"]["range"], columns["Age"]["step"]) == ([0, 110], 5)
    assert [name for name, entry in columns.items() if entry.get("declared_public")] == ["Age", "Gender", "City"]
    assert [name for name, entry in columns.items() if entry.get("REPLACE")] == ["Disease", "Admitted"]

    app.upload({"renamed.csv": patients.to_csv(index=False), "policy.toml": saved})
    assert app.session.table.document == before and app.session.study.name == "t"
    app.post("roles", role="other", key=app.key("Gender"))
    after = app.session.table.document["columns"]
    assert after["Age"] == columns["Age"] and after["Gender"]["values"] == columns["Gender"]["values"]
    assert after["Gender"]["role"] == "other" and "epsilon" not in after["Gender"]

    for bad, said in (("version = ", "not a valid policy"), (saved.replace('ledger = "/', 'ledger = "'), "own folder")):
        assert said in app.upload({"bad.toml": bad}) and app.session.table.document["columns"] == after


def test_a_study_is_charged_and_outlives_its_file(app, patients, tmp_path):
    app.upload({"Ward 7.csv": patients.to_csv(index=False)})
    assert "must be a number" in app.post("purpose", **TABLE, custom="lots") and app.session.result is None
    assert "ε 2 of 3 spent" in app.post("purpose", **TABLE, amount="2", limit="3")
    assert "ε 2 of 3 spent" in app.upload({"ward-7.csv": patients[9:].to_csv(index=False)})
    page = app.post("purpose", **TABLE, amount="2")
    assert "would overspend" in page and "The result before it is below" in page
    assert "raise the study's limit" in page and "[budget]" not in page
    assert [charge.epsilon for charge in ledger.read(tmp_path / "studies/ward 7/spent.ledger")] == [2]
    assert "ε 0 of 10 spent" in app.post(
        "purpose", shown="synth", method="synth", study="../Other", limit="3", shown_limit="3"
    )
    assert app.session.study.folder == tmp_path / "studies/other"
    assert len(list(app.session.folder.iterdir())) == 2  # one upload and one result


def test_a_table_too_small_for_a_private_list_is_told_so_before_the_run(app, patients):
    app.upload({"t.csv": patients[:100].to_csv(index=False)})
    page = app.post("purpose", shown="kanon", method="aggregate")
    assert "listed only if about" in page and "disabled>Make the release" in app.html
    page = app.post("purpose", **TABLE | {"by": "Disease"}, amount="0.1")
    assert "No release was made" in page and "say so under Columns" in page and "REPLACE" not in page
    app.post("roles", role="public", key=app.key("Disease"))
    assert "listed only if" not in app.get("purpose") and "disabled>Make the release" not in app.html


def test_the_cost_of_k_includes_the_mixing_of_sensitive_values(app, patients):
    table = patients[["Age", "City"]].assign(Disease=["Flu"] + ["None"] * (len(patients) - 1))
    app.upload({"t.csv": table.to_csv(index=False)})
    app.post("roles", role="sensitive", key=app.key("Disease"))
    page = app.post("purpose", shown="synth", method="kanon")
    assert page.count("Mostly lost") == 4 and "Nearly everyone has the same value in Disease" in page
    page = app.post("purpose", shown="kanon", method="kanon")
    assert "Mostly lost" not in page and "Nearly everyone" not in page


def test_a_saved_policys_own_ledger_is_the_one_charged(app, patients, tmp_path):
    patients.to_csv(table := tmp_path / "t.csv", index=False)
    (policy := tmp_path / "p.toml").write_text(anonlib.init(table, public_domains=True).text + "[budget]\nepsilon = 4")
    app.session.open([table, policy])
    app.get("")
    assert "ε 1 of 4 spent" in app.post("purpose", **TABLE, amount="1")
    assert len(ledger.read(tmp_path / "p.ledger")) == 1


def test_names_and_values_stay_text(app, patients):
    name, value = '-<img src=x> "$(a)", b', "=<script>alert(1)</script>"
    table = patients[["Patient Id", "Disease"]].assign(**{name: value})
    app.upload({"<b>t.csv": table.to_csv(index=False)})
    pages = [app.html]
    app.post("roles", role="public", key=app.key(name))
    for path in (f"columns?edit={app.key(name)}", "purpose"):
        assert name in app.get(path)
        pages.append(app.html)
    assert value in app.post("purpose", **TABLE | {"by": name}, amount="1")
    pages.append(app.html)
    assert value in app.get("result/dictionary.html")
    assert not [page for page in (*pages, app.html) if "<img src=x" in page or "<script>alert" in page]

    def packed(download, member):
        response = app.client.get(f"/{app.token}/result/{download}", base_url=app.origin, buffered=True)
        return zipfile.ZipFile(io.BytesIO(response.data)).read(member).decode()

    assert f"'{value}" in packed("for-the-recipient.zip", "release.csv")
    assert f" '--by={name}' " in packed("PRIVATE-do-not-share.zip", "commands.txt")


@pytest.mark.parametrize(
    ("people", "more_columns", "recipient", "method", "said"),
    [
        (150, 0, "controlled", "kanon", "Under an agreement"),
        (150, 0, "public", "aggregate", "noise would drown"),
        (3000, 0, "public", "synth", "may be unable to show"),
        (3000, 10, "public", "aggregate", "precisely enough"),
        (4000, 195, "public", "aggregate", "release fewer columns first"),
        (50_000, 10, "public", "synth", "people are enough"),
    ],
)
def test_a_method_is_recommended_that_can_pass(patients, people, more_columns, recipient, method, said):
    document = tomllib.loads(anonlib.init(patients).text)
    document["columns"] |= {f"q{i}": {"role": "quasi", "values": ["a", "b"]} for i in range(more_columns)}
    recommended, why = recommend(Purpose(recipient), document, {"people": people})
    assert recommended == method and said in why


def test_a_result_says_when_the_choices_or_the_file_have_changed(app, patients):
    app.upload({"first.csv": patients.to_csv(index=False)})
    page = app.post("purpose", shown="kanon", method="kanon", recipient="controlled", run="yes")
    assert "hand over the release" in page and "out of date" not in page
    app.post("roles", role="none", key=app.key("City"))
    page = app.get("result")
    assert "out of date" in page and "It still holds City" in page and "Download the earlier result" in page
    assert "hand over the release" not in page and "sign the report" not in page
    app.upload({"second.csv": patients.to_csv(index=False)})
    assert "made from first.csv, in the study “first”, before you opened second.csv" in app.get("result")


def test_a_failed_result_says_what_works_in_the_app(app, patients):
    table = patients[["Age"]][:20].assign(Disease=["Flu", "Cold"] * 10)  # too few for two classes of 11
    app.upload({"t.csv": table.to_csv(index=False)})
    page = app.post("purpose", shown="kanon", method="kanon", custom="2", run="yes")
    assert "This release fails" in page and "Read the report" in page and "to sign" not in page
    assert "What works instead" in page and "true rows to a partner" in page
    assert "treatment" not in app.post("search") and not app.session.result.may_be_handed_over
    assert "did not pass the audit for the public" in app.get("purpose")
    app.post("purpose", shown="kanon", method="kanon", custom="2", run="yes")
    app.post("purpose", shown="kanon", method="kanon", custom="3")
    assert "Find settings" not in app.get("result")
    assert "out of date" in app.post("search") and "search" not in app.session.result.report


@pytest.mark.parametrize(("field", "text"), [("custom", "0.1x"), ("custom", "-1"), ("limit", "1e9"), ("study", "?")])
def test_a_refused_value_stays_in_its_field_and_so_nothing_is_charged(app, patients, field, text):
    app.upload({"t.csv": patients[:300].to_csv(index=False)})
    page = app.post("purpose", shown="aggregate", method="aggregate", amount="1", **{field: text})
    assert "from 0.001 to 1,000,000" in page or field == "study"
    shown = re.search(f'name="{field}" value="([^"]*)"', app.html)[1]
    app.post("purpose", **TABLE, amount="1", **{field: shown})
    assert shown == text and app.session.result is None and not app.session.study.charges()


def test_noised_rows_need_a_column_with_noise_and_the_method_can_be_changed(app, patients):
    app.upload({"t.csv": patients[["Age", "Disease"]].to_csv(index=False)})
    keys = [app.key("Age"), app.key("Disease")]
    assert "would leave out every column" in app.post("roles", role="none", key=keys)
    app.post("roles", role="other", key=keys)
    page = app.post("purpose", shown="synth", method="release")
    assert "No column would get noise" in page and "ε = 0" not in page and "disabled>Make the release" in app.html
    app.post("purpose", shown="release", method="release", run="yes")
    assert app.session.result is None
    page = app.post("purpose", shown="release", method="kanon", custom="0")
    assert app.session.purpose.method == "kanon" and "must be a number" not in page


def test_noised_rows_start_modestly_and_state_one_cost_and_how_to_repeat(app, patients):
    app.upload({"odd name's.csv": patients.to_csv(index=False)})
    assert total_epsilon(app.session.table.document) == 5
    assert "This spends ε 5 of the 10" in app.post("purpose", shown="synth", method="release")
    page = app.post("purpose", shown="release", method="release", limit="7", run="yes")
    assert "ε = 5, of which 1 chose the possible values" in page
    commands = (app.session.result.folder / "commands.txt").read_text()
    assert "raise epsilon under [budget] in policy.toml to 10." in commands
    assert "copy it into that folder, as:\n#   odd name's.csv\n" in commands
    app.get("policy.toml")
    app.upload({"policy.toml": app.html})
    assert app.session.chosen().amount("release", app.session.table.document) == 5  # a saved policy keeps its own


def test_parts_must_have_the_same_columns_and_are_named_by_them(app, patients):
    one, other = (patients[names].to_csv(index=False) for names in (["Age", "City"], ["Age", "City", "Disease"]))
    page = app.upload({"a.csv": one, "b.csv": other})
    assert 'b.csv has "Disease", and a.csv does not' in page and 'id="problem-file"' in app.html
    assert "Continue" not in page
    assert "Study age city disease" in app.upload({"part-00000.csv": other, "part-00001.csv": other + "5,Udupi,Flu\n"})


def test_a_public_range_that_misses_the_data_is_pointed_out(app, patients):
    app.upload({"t.csv": patients.to_csv(index=False)})
    age, admitted = f"domain/{app.key('Age')}", f"domain/{app.key('Admitted')}"
    assert "lie outside the range" in app.post(age, low="30", high="31", step="1")
    assert "lie outside" not in app.post(age, low="0", high="110", step="1")
    assert "both be dates" in app.post(admitted, low="1", high="1990-01-01", step="1")
    assert "About 100% of the rows" in app.post(admitted, low="1980-01-01", high="1990-01-01", step="1")


def test_figures_are_shown_no_finer_than_their_intervals(app, patients):
    app.upload({"t.csv": patients.to_csv(index=False)})
    app.post("roles", role="public", key=[app.key("Age"), app.key("City")])
    app.post("purpose", **TABLE, mean="Age", amount="1")
    assert all(re.fullmatch(r"(\d+(\.\d\d?)?)?", cell) for row in app.session.result.first_rows for cell in row[1:])


def test_a_new_draft_waits_until_the_count_is_known(app, patients, monkeypatch):
    app.upload({"t.csv": patients.to_csv(index=False)})
    table, may_end = app.session.table, threading.Event()
    monkeypatch.setattr(table._counts, "_function", lambda *_: may_end.wait())
    table.set_roles({"Age": "other"})
    is_drafted_first = table.task.is_done(within=2)
    may_end.set()
    assert not is_drafted_first and table.task.result().draft
