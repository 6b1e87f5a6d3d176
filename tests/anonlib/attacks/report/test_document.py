import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest

import anonlib

HOSTILE = ["<script>document.title='hit'</script>", "age [years] {{ 7*7 }}", '"><img src=x onerror=alert(1)>']
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def report(town):
    """The audit of a copy, in which every name is markup and some people have values of their own."""
    original, control = (town.people(1200, seed).replace({"gout": "<b>gout</b>"}) for seed in (0, 1))
    original.loc[:14, ["job", "illness"]] = "rare-job", "rare-illness"
    original.loc[0, "age"] = 98765
    names = dict(zip(["job", "age", "illness"], HOSTILE, strict=True))
    original, control = (
        table.rename(columns=names).assign(name=[f"person-{tag}{i}" for i in table.index])
        for table, tag in ((original, "a"), (control, "b"))
    )
    columns = {name: {"role": "sensitive" if name == HOSTILE[2] else "quasi"} for name in original}
    return anonlib.audit(original, original, {"version": 1, "columns": columns}, control=control, targets=300)


def test_the_report_holds_no_persons_record_or_rare_value(report):
    assert report["rules"]["list"]
    for text in (report.html(), json.dumps(report)):
        assert "asthma" in text
        assert not re.search(r"rare-|person-[ab]|\b98765\b", text)


def test_the_page_loads_nothing_and_gives_the_verdict_first(report):
    page = report.html()
    assert not re.search(r"<(script|img|link|iframe|b)\b|url\(|https?:", page)
    assert re.search(r"<body>\s*<header[^>]*>\s*<h1>This release fails</h1>", page)


def test_the_first_screen_answers_an_officers_questions(report):
    first, rest = report.html().split("</header>")
    assert all(f'id="{part}"' in first for part in ("why", "recipient", "at-risk", "advice"))
    assert "1,200 of the 1,200 people" in first and "Not for publication" in first
    assert "Policy 0070" in rest and "Signature" in rest.split("<details")[0].rsplit("<section", 1)[1]


@pytest.fixture
def browse(tmp_path):
    """Open a page in Chromium with further flags, and return what it prints."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None and os.environ.get("CI") != "true":
        pytest.skip("needs chromium on PATH")

    def browse(page, *flags):
        (tmp_path / "page.html").write_text(page, encoding="utf-8")
        flags = [*FLAGS, f"--user-data-dir={tmp_path / 'profile'}", *flags]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [chromium, *flags, (tmp_path / "page.html").as_uri()]
        return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout

    return browse


def test_it_prints_on_two_pages_and_the_appendix_only_if_opened(report, browse, tmp_path):
    longest = anonlib.AuditReport(report | {"columns": report["columns"] * 20, "guarantee": "A long sentence. " * 200})
    pages = []
    for page in (longest.html(), longest.html().replace("<details", "<details open")):
        browse(page, f"--print-to-pdf={tmp_path / 'page.pdf'}")
        pages.append(len(re.findall(rb"/Type\s*/Page\b", (tmp_path / "page.pdf").read_bytes())))
    assert pages[0] == 2 < pages[1]


def test_a_risk_of_1_in_11_is_not_said_to_be_within_9_percent(town):
    table = town.people(1100, 0).assign(age=np.arange(1100) // 11)[["age", "illness"]]
    policy = {"version": 1, "columns": {"age": {"role": "quasi"}, "illness": {"role": "sensitive"}}}
    control = table.assign(age=table.age + 1000)
    report = anonlib.audit(table, table.sample(frac=1, random_state=0), policy, recipient="controlled", control=control)
    report["attacks"]["reidentification"].update(risk=1 / 11, high=1 / 11)
    assert report.passed
    for text in (report.summary(), report.html().split("<details")[0]):
        assert "at most 1 in 11" in text and "looks like at least 10 others" in text


def test_in_a_browser_names_stay_text_and_the_page_fits(report, browse):
    # The probe looks at the page as the browser built it. The page's own policy would forbid it to run.
    probe = """<script>
        const names = [...document.querySelectorAll("#columns tbody th")].map(cell => cell.textContent);
        const bar = document.querySelector("#risks rect.bad"), root = document.documentElement;
        document.body.textContent = "PROBE" + encodeURIComponent(JSON.stringify({
            names, title: document.title, foreign: document.querySelectorAll("script, img, b").length - 1,
            bar: bar.getBoundingClientRect().width / bar.ownerSVGElement.getBoundingClientRect().width,
            overflow: root.scrollWidth - root.clientWidth,
        })) + "PROBE";</script>"""
    page = re.sub(r"<meta http-equiv[^>]*>", "", report.html()).replace("</body>", probe + "</body>")
    page = page.replace("<details", "<details open")
    seen = json.loads(unquote(browse(page, "--window-size=700,900", "--dump-dom").split("PROBE")[1]))
    assert set(HOSTILE) < set(seen["names"]) and seen["title"].startswith("Disclosure audit")
    assert (seen["foreign"], seen["overflow"]) == (0, 0)
    assert seen["bar"] == pytest.approx(report["attacks"]["reidentification"]["risk"], abs=0.01)
