"""`spsv app` as a user meets it: the command's own server, in a real browser. Every wait is for a state."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import filelock
import pytest
from playwright.sync_api import expect, sync_playwright

from anonlib.app import hospital

ROOT = Path(__file__).resolve().parents[3]
PATIENCE = 300_000  # ms
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def started(folder, *arguments, **variables):
    """The process and its address. Its temporary files go to `folder / "tmp"`."""
    (folder / "tmp").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "mr.cli", "app", "--studies", folder / "studies", *arguments]
    environment = os.environ | {"TMPDIR": str(folder / "tmp"), "PYTHONPATH": str(ROOT)} | variables
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process, re.search(r"http://127\.0\.0\.1:\S+", process.stderr.readline())[0]
        finally:
            process.terminate()


@pytest.fixture
def page(browser, tmp_path):
    """At the first step. Afterwards, the app must have removed its files, and its pages must have logged no error."""
    with started(tmp_path, "--no-browser") as (_, address), browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text) if "Security Policy" in message.text else None)
        page.on("request", lambda request: None if request.url.startswith(address) else faults.append(request.url))
        page.goto(address)
        yield page
    assert not faults and not list((tmp_path / "tmp").iterdir())


def press(page, name):
    page.get_by_role("button", name=name, exact=True).or_(page.get_by_role("link", name=name, exact=True)).click()


def to_purpose(page):
    for name in ("Use the invented hospital", "Continue to columns", "Continue to purpose"):
        press(page, name)


def choose(page, method):
    page.get_by_role("radio", name=method).check()
    expect(page.locator("#cost")).to_contain_text(method)


def download(page, name, folder):
    with page.expect_download() as coming:
        press(page, name)
    with zipfile.ZipFile(coming.value.path()) as archive:
        archive.extractall(folder)
        return set(archive.namelist())


def check_downloads(page, folder, spsv):
    """The two downloads share no file, and the kept command makes the recipient's very file. Returns the manifest."""
    given, kept = folder / "given", folder / "kept"
    for_recipient = download(page, "Download for the recipient", given)
    assert for_recipient - {"table.xlsx"} == {"release.csv", "release.manifest.json", "dictionary.html"}
    assert {"policy.toml", "commands.txt"} <= (to_keep := download(page, "Download to keep", kept))
    assert not for_recipient & to_keep
    key = next((folder / "studies").glob("*/secret.key")).read_bytes().strip()
    assert not [file for file in (*given.iterdir(), *kept.iterdir()) if re.search(rb"P\d{6}|" + key, file.read_bytes())]

    with (kept / "invented-hospital.csv").open("w") as file:
        hospital.export(file)
    repeat, *_, on_hadoop = filter(None, (shlex.split(line, True) for line in (kept / "commands.txt").open()))
    spsv(*repeat[1:], cwd=kept, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert (kept / "release.csv").read_bytes() == (given / "release.csv").read_bytes()
    assert (ROOT / on_hadoop[1]).is_file() and on_hadoop[2:4] == ["-r", "hadoop"] and on_hadoop[4:-3] == repeat[2:-3]
    return json.loads((given / "release.manifest.json").read_text())


def test_four_clicks_give_synthetic_rows_that_pass(page, tmp_path, spsv):
    to_purpose(page)
    press(page, "Make the release")
    expect(page.locator("#verdict h1")).to_have_text("This release passes")
    page.reload()
    expect(page.locator("#spent")).to_contain_text("ε 1 of 10 spent")
    expect(page.locator("#comparison tbody th")).to_have_text(["Age", "Gender", "City", "Disease", "Admitted"])
    manifest = check_downloads(page, tmp_path, spsv)
    assert "spsv-app-" not in (tmp_path / "kept/summary.txt").read_text()
    assert manifest["kind"] == "synth" and manifest["release_id"] in (tmp_path / "kept/report.html").read_text()


def test_true_rows_fail_their_audit_until_settings_are_found(page, tmp_path, spsv):
    to_purpose(page)
    choose(page, "True rows")
    expect(page.get_by_role("radio", name=re.compile(r"k = 11 About \d\.\d% of the detail"))).to_be_checked()
    press(page, "Make the release")
    expect(page.locator("#verdict.fail")).to_be_visible()
    assert page.get_by_text("Download for the recipient").count() == 0
    assert page.request.get(f"{page.url}/for-the-recipient.zip").url == page.url
    press(page, "Find settings that pass")
    expect(page.locator("#verdict h1")).to_have_text("This release passes")
    assert check_downloads(page, tmp_path, spsv)["criteria"]["k"] > 11
    assert "did not pass" in (tmp_path / "kept/summary.txt").read_text()


def test_noised_rows_by_keyboard_after_a_change_of_roles(page, tmp_path, spsv):
    press(page, "Use the invented hospital")
    press(page, "Continue to columns")
    expect(page.locator("#unique")).to_have_text("18,249")
    role = page.get_by_label("Role of Admitted")
    role.press("End")
    expect(page.locator("#unique")).to_have_text(re.compile(r"^\d{2,3}$"))
    expect(page.locator("#save")).to_contain_text("Save these choices")
    expect(role).to_be_focused()
    page.get_by_label("Find a column").fill("ge")
    page.get_by_label("Tick all columns that are shown").press("Space")
    page.get_by_role("button", name="Values are public").press("Enter")
    expect(page.locator("td.domain small")).to_have_text(["Public", "Public", "From the data", "From the data"])
    page.get_by_role("link", name="Continue to purpose").press("Enter")
    choose(page, "Noised rows")
    page.get_by_label("Another ε").fill("3")
    page.get_by_label("Another ε").press("Enter")
    expect(page.locator("#cost")).to_contain_text("This spends ε 4 of the 10")
    page.get_by_role("button", name="Make the release").press("Enter")
    expect(page.locator("#verdict h1")).to_contain_text("This release passes")
    expect(page.locator("#spent")).to_contain_text("ε 4 of 10 spent")
    manifest = check_downloads(page, tmp_path, spsv)
    assert (manifest["kind"], manifest["epsilon"]) == ("release", 3)
    assert manifest["header"] == ["Age", "Gender", "City", "Disease"]


def test_a_bad_file_and_a_cancel_and_then_a_table_of_figures(page, tmp_path, spsv):
    bad = {"name": "scan.parquet", "mimeType": "application/octet-stream", "buffer": b"PAR1" + bytes(100)}
    page.get_by_label("Choose a file").set_input_files(bad)
    expect(page.locator("#problem-file")).to_contain_text(re.compile("^scan.parquet is "))
    to_purpose(page)
    choose(page, "A table of figures")
    page.get_by_label("Add the mean of").select_option("Age")
    expect(page.locator("#amounts-aggregate")).to_contain_text("mean_Age")

    (study := tmp_path / "studies/invented hospital").mkdir(parents=True)
    with (study / "spent.ledger.lock").open("ab") as lock:  # the run cannot end while it waits for the ledger
        filelock.lock_descriptor(lock.fileno())
        press(page, "Make the release")
        press(page, "Cancel")
        expect(page.locator("#stopped h1")).to_have_text("Cancelled")
    press(page, "Back to purpose")
    press(page, "Make the release")
    expect(page.locator("#verdict h1")).to_have_text("The table is ready")
    expect(page.locator("#spent")).to_contain_text("ε 1 of 10 spent")
    assert "mean_Age" in check_downloads(page, tmp_path, spsv)["header"] and (tmp_path / "given/table.xlsx").exists()


def test_the_token_stays_off_the_command_line_and_a_killed_apps_folder_goes(browser, tmp_path):
    os.mkfifo(pipe := tmp_path / "arguments")
    (program := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$@" > {shlex.quote(str(pipe))}\n')
    program.chmod(0o700)
    with started(tmp_path, BROWSER=str(program)) as (killed, address), browser.new_context() as context:
        argument, page = pipe.read_text().strip(), context.new_page()
        [stale] = (tmp_path / "tmp").iterdir()
        assert urlsplit(address).path not in argument and stale.stat().st_mode & 0o077 == 0
        page.goto(argument, wait_until="commit")
        expect(page).to_have_url(address)
        with started(tmp_path, "--no-browser"):
            assert stale.exists()  # it is in use
        killed.kill()
        killed.wait()
        with started(tmp_path, "--no-browser") as (process, address):
            assert not stale.exists()
            page.goto(address)
            page.once("dialog", lambda dialog: dialog.accept())
            press(page, "Quit")
            assert process.wait() == 0 and not list((tmp_path / "tmp").iterdir())
