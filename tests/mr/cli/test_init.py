import gzip
import inspect
import os
import tomllib

import anonlib
from anonlib.drafting.options import INPUT_KEYS

TABLE = "Größe;Geschlecht;Geburtsdatum\n" + "".join(
    f"1,{60 + i % 30};{'männlich' if i % 2 else 'weiblich'};0{1 + i % 9}/03/19{50 + i}\n" for i in range(40)
)


def test_flags_land_in_input_and_the_policy_is_utf8_on_any_terminal(spsv, tmp_path):
    (tmp_path / "t.csv").write_bytes(TABLE.split("\n", 1)[1].encode("cp1252"))
    flags = ["--columns", 'Größe,"Sex, legal",DOB', "--encoding", "cp1252", "--decimal", ",", "--missing", "-9"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = spsv("init", tmp_path / "t.csv", *flags, "--date-format", "%d/%m/%Y", "--public-domains", env=environment)
    assert tomllib.loads(done.stdout)["input"] == {
        "columns": ["Größe", "Sex, legal", "DOB"],
        "missing": ["-9"],
        "encoding": "cp1252",
        "decimal": ",",
        "date_format": "%d/%m/%Y",
    }
    (tmp_path / "p.toml").write_text(done.stdout, "utf-8")
    released = spsv("release", "--policy", tmp_path / "p.toml", tmp_path / "t.csv").stdout.splitlines()
    assert (released[0], len(released)) == ('Größe,"Sex, legal",DOB', 41)


def test_standard_input_is_read_again_when_a_late_row_settles_the_dates(spsv, tmp_path):
    table = "DOB\n" + "03/04/2001\n05/06/2012\n" * 15_000 + "04/25/2003\n"
    assert spsv("init", "--output", tmp_path / "p.toml", input=table).stdout == ""
    assert tomllib.loads((tmp_path / "p.toml").read_text())["input"] == {"date_format": "%m/%d/%Y"}


def test_an_error_leaves_no_policy(spsv, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(TABLE.encode()))
    done = spsv("init", tmp_path / "t.csv.gz", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "--date-format" in done.stderr


def test_the_command_writes_the_text_of_the_function(spsv, tmp_path):
    (path := tmp_path / "t.csv").write_text("a=b,Sex,Job\n" + "x,F,c\ny,M,c\ny,F,d\n" * 20)
    done = spsv("init", path, "--role", "a=b=sensitive", "--leave-out", "Job", "--public-domains")
    assert done.stdout == anonlib.init(path, roles={"a=b": "sensitive"}, leave_out=["Job"], public_domains=True).text
    assert "Income=sensitive" in spsv("init", path, "--role", "Sex", check=False).stderr


def test_the_function_has_a_keyword_for_each_setting_of_the_command():
    assert set(INPUT_KEYS) <= inspect.signature(anonlib.init).parameters.keys()


def test_the_help_shows_a_date_format_as_it_is_typed(spsv):
    assert "such as %d/%m/%Y," in spsv("init", "--help").stdout
