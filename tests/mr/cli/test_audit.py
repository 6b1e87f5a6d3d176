import json

import pytest

POLICY = 'version = 1\n[columns.age]\nrole = "quasi"\nrange = [0, 999]\n[columns.ill]\nrole = "sensitive"\n'
TABLE = "age,ill\n" + "".join(f"{7 * i % 1000},{'ab'[i * i % 7 % 2]}\n" for i in range(120))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "table.csv").write_text(TABLE)
    return tmp_path


def test_anything_but_a_pass_exits_with_1(folder, capsys):
    from mr.cli import main

    table = str(folder / "table.csv")
    command = ["audit", "--policy", str(folder / "policy.toml"), "--original", table, "--release", table]
    assert main([*command, "--out", str(folder / "out")]) == 1
    assert main([*command, "--out", str(folder / "out"), "--max-risk", "1", "--recipient", "controlled"]) == 0
    assert main([*command, "--out", str(folder / "out"), "--max-risk", "0.5"]) == 1
    assert "This release fails" in capsys.readouterr().err
    assert json.loads((folder / "out/report.json").read_text())["verdict"]["max_risk"] == 0.5


def test_harden_reads_standard_input(folder, spsv):
    done = spsv("harden", "--policy", folder / "policy.toml", "--max-risk", 0.9, "--out", folder / "out", input=TABLE)
    assert "This release passes" in done.stderr
    assert len((folder / "out/release.csv").read_text().splitlines()) == 121
