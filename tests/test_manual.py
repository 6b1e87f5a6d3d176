"""The manual's commands run as written and print what it shows, and its links lead somewhere.

The `sh`, `console` and `python` blocks of the README and the pages in `RUN` run in order, in a folder for each page.

- A block whose first line starts with `# Needs` (a cluster, AWS, a package index) is not run. Its flags are checked.
- In a `console` block, the lines after `$ command` are its standard output and error together. `...` stands for any
  text in a line, or by itself for any lines.
- After a command that ends in `# figures vary`, any number matches any other. After `# rows vary`, the header and the
  shape of the CSV are compared.
"""

import os
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from mr import cli

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
LINK = r"\]\((?!https?:)([^)#]*)#?([^)]*)\)"
GUIDES = [ROOT / page for page, _ in re.findall(LINK, re.search(r"\*\*Guides\*\*.*", README.read_text())[0])]
RUN = [*GUIDES, ROOT / "docs/methods.md", ROOT / "docs/python.md"]
REQUIRED = {"aggregate": ["--epsilon", "1"], "kanon": ["-k", "2"], "risk": ["--out", "D"], "synth": ["--epsilon", "1"]}
PROGRESS = re.compile(r"^(?!error:|warning:)(Reading|[a-z][\w -]*): .*\n", re.M)  # printed only on a slow machine
INSTALL_BY_NAME = re.compile(r"""pip3? install\b[^\n`#;]*?[\s'"]spsv(?![\w/-])""", re.IGNORECASE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(sh|console|python)\n(.*?)^```", page.read_text(), re.M | re.S)


def transcript(code):
    """Each command of a `console` block, with the output shown after it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.M)


def agrees(command, shown, printed):
    if command.endswith("# rows vary"):
        shapes = [(text.split("\n")[0], [row.count(",") for row in text.splitlines()]) for text in (shown, printed)]
        return shapes[0] == shapes[1]
    if command.endswith("# figures vary"):
        shown, printed = (re.sub(r"-?\d+(\.\d+)?", "0", text) for text in (shown, printed))
    lines = [
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), printed) is not None


def follow(page, folder):
    for name in ("examples", "mr"):
        (folder / name).symlink_to(ROOT / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}

    def run(*program):
        done = subprocess.run(
            program, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
        )
        assert done.returncode == 0, f"{program[-1]}\n{done.stdout}"
        return done.stdout

    for language, code in blocks(page):
        if code.startswith("# Needs"):
            continue
        if language == "python":
            run(sys.executable, "-c", code)
        elif language == "sh":
            run("bash", "-euo", "pipefail", "-c", code)
        else:
            for command, shown in transcript(code):
                printed = PROGRESS.sub("", run("bash", "-euo", "pipefail", "-c", command))
                assert agrees(command, shown, printed), f"$ {command}\n{printed}"


def parser(name, runner=False):
    if runner:
        return import_module(cli.JOBS[name]).JOB(["--policy", "P", *REQUIRED.get(name, [])]).arg_parser
    return cli.command_parser(name, import_module(f"mr.cli.{name}"))


def parse(line):
    """Give a line that calls `spsv` or a job script to its parser, which exits if it has an unknown flag."""
    words = shlex.split(re.split(r" 2?> | \| ", line)[0], comments=True)
    scripts = {module.replace(".", "/") + ".py": name for name, module in cli.JOBS.items()}
    if words[:1] == ["spsv"]:
        parser(words[1], runner="-r" in words).parse_intermixed_args(words[2:])
    elif words[:1] == ["python"] and words[1] in scripts:
        parser(scripts[words[1]], runner=True).parse_intermixed_args(words[2:])


def test_the_readme_runs(tmp_path):
    follow(README, tmp_path)
    assert (tmp_path / "audit/report.html").is_file()
    assert len((tmp_path / "release.csv").read_text().splitlines()) == 20_001


def test_the_demo_ends_in_a_release_that_passes(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    (tmp_path / "policy.toml").write_text("left by an earlier run")
    subprocess.run([ROOT / "examples/demo.sh", tmp_path], env=os.environ | {"PATH": path}, check=True)
    assert "This release passes" in (tmp_path / "audit/report.html").read_text()


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_starts_from_an_example_and_its_output(page):
    language, code = blocks(page)[0]
    assert language == "console" and any(shown for _, shown in transcript(code))


@pytest.mark.parametrize("page", RUN, ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path):
    follow(page, tmp_path)
    assert not any("Patient" in release.read_text() for release in tmp_path.rglob("release.csv"))


@pytest.mark.parametrize(
    ("command", "shown", "printed", "expected"),
    [
        ("c", "a ...\n...\nd\n", "a 1\nb\nc\nd\n", True),
        ("c", "a ...\n", "a 1\nb\n", False),
        ("c", "", "a warning\n", False),
        ("c", "a,1\n", "a,2\n", False),
        ("c # figures vary", "a,1\n", "a,-2.5\n", True),
        ("c # figures vary", "a,1\n", "b,1\n", False),
        ("c # rows vary", "A,B\nx,1\n", "A,B\ny,2\n", True),
        ("c # rows vary", "A,B\nx,1\n", "A,C\nx,1\n", False),
    ],
)
def test_the_comparison_of_output_can_fail(command, shown, printed, expected):
    assert agrees(command, shown, printed) is expected


@each_page
def test_commands_that_cannot_run_here_have_real_flags(page):
    for language, code in blocks(page):
        if language == "sh" and code.startswith("# Needs"):
            for line in map(str.strip, code.replace("\\\n", " ").splitlines()):
                if line.startswith(("spsv ", "python ")):
                    parse(line)


@pytest.mark.parametrize("command", ["spsv pack n.tar.gz", "python mr/job.py -r hadoop --policy p.toml"])
def test_an_unknown_flag_is_noticed(command):
    parse(command)
    with pytest.raises((SystemExit, ValueError)):
        parse(f"{command} --no-such-flag")


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_the_reference_has_every_flag(name):
    documented = set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", (ROOT / "docs/commands.md").read_text()))
    for action in parser(name)._actions:
        assert not action.option_strings or documented & set(action.option_strings), action.option_strings


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(LINK, page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            prose = re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)
            headings = re.findall(r"^#+ (.*)", prose, re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {ROOT / target for target, _ in re.findall(LINK, README.read_text())}


def test_nothing_says_to_install_by_name():
    """Under this project's name, an index would serve a stranger's package."""
    for form in ("spsv", "'spsv[emr]'", '-U "spsv>=1"'):
        assert INSTALL_BY_NAME.search(f"pip install {form}")
    folders = ("anonlib", "mr", "hadoop", "bench", "docs", "examples", "tests", ".ci")
    files = [*ROOT.iterdir(), *(path for folder in folders for path in (ROOT / folder).rglob("*"))]
    texts = [path for path in files if path.is_file() and path.suffix != ".pyc"]
    assert [path for path in texts if INSTALL_BY_NAME.search(path.read_text(errors="ignore"))] == []
