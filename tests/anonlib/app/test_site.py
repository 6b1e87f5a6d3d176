"""The app's pages and forms, without a browser."""

import io
import tomllib
import zipfile

import numpy as np
import pytest

import anonlib
from anonlib.app.purposes import Purpose, recommend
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
    assert "of 1,800 people" in app.post("holder/id", key="none")


def test_domains_and_a_saved_policy(app, patients):
    app.upload({"t.csv": patients.to_csv(index=False)})
    age = f"domain/{app.key('Age')}"
    assert "Write a number" in app.post(age, low="nought", high="9", step="1")
    assert "min below max" in app.post(age, low="9", high="1", step="1") and 'id="editor"' in app.html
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


@pytest.mark.parametrize(("rows", "recipient"), [(150, "public"), (1500, "controlled")])
def test_true_rows_are_recommended_for_few_people_or_an_agreement(patients, rows, recipient):
    document = tomllib.loads(anonlib.init(patients).text)
    assert recommend(Purpose(recipient), document, {"people": rows})[0] == "kanon"
    assert recommend(Purpose(), document, {"people": 50_000})[0] == "synth"
