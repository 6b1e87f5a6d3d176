import subprocess
import sys

import pytest

from mr.cli import main

POLICY = """version = 1
[input]
delimiter = ";"
decimal = ","
[columns.City]
role = "quasi"
values = ["=A", "B, é"]
epsilon = 1e9
[columns.Weight]
role = "quasi"
range = [0, 9]
step = 0.5
epsilon = 1e9
"""
RESULT = (
    "City,count,count_low,count_high,mean_Weight,mean_Weight_low,mean_Weight_high\n"
    "'=A,2,2,2,2.25,2.25,2.25\n"
    '"B, é",1,1,1,7.5,7.5,7.5\n'
)
QUERY = ["--by", "City", "--mean", "Weight"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "p.toml").write_text(POLICY, "utf-8")
    (tmp_path / "raw.csv").write_text("City;Weight\n=A;1,5\n=A;3\nB, é;7,5\n", "utf-8")
    monkeypatch.chdir(tmp_path)
    assert main(["release", "--policy", "p.toml", "raw.csv", "--output", "r.csv"]) == 0
    return tmp_path


def rounded(text):
    """Laplace keeps a chance of about 1e-14 for every value, which leaves an interval a hair wide."""
    header, *lines = text.splitlines()
    rows = [line.rsplit(",", 3) for line in lines]
    return "\n".join([header, *(",".join([head, *(f"{float(n):.3g}" for n in means)]) for head, *means in rows), ""])


@pytest.mark.parametrize(
    "written, given",
    [
        (["--output", "s.csv"], ["s.csv"]),
        (["--output", "s.parquet"], ["s.parquet", "--policy", "p.toml"]),
        (["--output", "s.csv"], ["s.csv", "--policy", "s.manifest.json"]),
        (["--output-dir", "d"], ["d"]),
        (["--output-dir", "d"], ["d/part-*"]),
    ],
)
def test_each_form_of_release(folder, written, given):
    assert main(["release", "--policy", "p.toml", "raw.csv", *written]) == 0
    assert main(["estimate", *given, *QUERY, "--output", "e.csv"]) == 0
    assert rounded((folder / "e.csv").read_text("utf-8")) == RESULT


def test_a_pipe_and_no_heavy_imports(folder):
    script = (
        "import sys; from mr.cli import main; main(sys.argv[1:]); "
        "sys.exit(bool({'pandas', 'scipy', 'sklearn', 'matplotlib'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, "estimate", "--policy", "p.toml", *QUERY]
    done = subprocess.run(command, input=(folder / "r.csv").read_bytes(), capture_output=True, check=True)
    assert rounded(done.stdout.decode()) == RESULT
    assert b"2 groups from 3 released rows" in done.stderr


def test_the_papers_figures(folder, capfd):
    assert (
        main(
            [
                "estimate",
                "r.csv",
                "--by",
                "Weight,City",
                "--bin",
                "Weight=5",
                "--plot",
                "f.png",
                "--original",
                "raw.csv",
            ]
        )
        == 0
    )
    assert (folder / "f.png").read_bytes().startswith(b"\x89PNG")
    assert "keep it as private" in capfd.readouterr().err


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--bin", "10"], "such as Age=10"),
        (["--output", "r.csv"], "also an input"),
        (["--output", "none/e.csv", "--plot", "f.png"], "does not exist"),
        (["--plot", "none/f.png", "--output", "e.csv"], "Cannot write the plot"),
        (["absent.csv"], "absent.csv"),
    ],
)
def test_a_fault_leaves_nothing_behind(folder, capfd, flags, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["estimate", "r.csv", *QUERY, *flags]) == 1
    assert message in capfd.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_estimate_named_like_its_release_leaves_the_manifest(folder):
    assert main(["estimate", "r.csv", *QUERY, "--output", "r.parquet"]) == 0
    assert (folder / "r.manifest.json").exists()


def test_explain(capfd):
    assert main(["explain", "--policy", "p.toml", "--rows", "500"]) == 0
    assert "What error to expect from 500 rows" in capfd.readouterr().out
    assert main(["explain", "--policy", "p.toml", "--rows", "0"]) == 1
