"""The job scripts on the inline and local runners, against `spsv` without a runner."""

import bz2
import gzip
import io
import json
import os
import signal
import subprocess
import time
from contextlib import redirect_stderr

import pyarrow.parquet
import pytest

from anonlib.io.readers import open_inputs
from mr import cli
from mr.aggregate import MRAggregate
from mr.check import MRCheck
from mr.job import MRRelease
from mr.kanon import MRKanon
from tests.mr.support import (
    HEADER,
    KEY,
    NOTES,
    PLAIN_POLICY,
    PLANTED,
    ROOT,
    Study,
    as_csv,
    exports,
    finish,
    holding,
    parsed,
    people,
    same_rows,
)

SPLIT = ["-D", "mapreduce.job.maps=5", "-D", "mapreduce.job.reduces=3"]


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture
def direct(capsysbinary):
    """What `spsv` prints without a runner."""

    def run(*arguments):
        capsysbinary.readouterr()
        status = cli.main([*map(str, arguments)])
        out, err = capsysbinary.readouterr()
        return err.decode() if status else out

    return run


def inline(study, job_class, *arguments, stdin=None):
    """The output of a job, run as mrjob's manual shows."""
    job = job_class(["--no-conf", "-q", "--local-tmp-dir", str(study.tmp), *map(str, arguments)]).sandbox(stdin)
    with job.make_runner() as runner:
        runner.run()
        return b"".join(runner.cat_output())


def refusal(study, job_class, *arguments):
    with redirect_stderr(io.StringIO()) as stderr:
        assert job_class.main(["--no-conf", "--local-tmp-dir", str(study.tmp), *map(str, arguments)]) == 1
    return stderr.getvalue()


def fragments(study):
    """Three files in different forms, in which people of the first come again with a new age or a new note."""
    again = [[f"P{n}", "", "" if n % 2 else 50, "", f"later {n}" if n % 2 else ""] for n in range(0, 900, 3)]
    two_members = gzip.compress(as_csv(people(200, 3000, notes=NOTES))) + gzip.compress(as_csv(again, header=None))
    turned = as_csv([row[::-1] for row in people(100, 4000)], HEADER[::-1], "\n")
    return [
        study.write("a b,c.csv", b"\xef\xbb\xbf" + as_csv(people(3000)).rstrip()),
        study.write("b.csv.gz", two_members),
        study.write("c.csv.bz2", bz2.compress(turned[:999]) + bz2.compress(turned[999:])),
    ]


@pytest.mark.parametrize("options", [[], SPLIT, [*SPLIT, "--combine", "task"], ["--combine", "mapper"]])
def test_inline_gives_the_rows_of_spsv(study, direct, options):
    inputs = fragments(study)
    released = inline(study, MRRelease, *study.flags, *options, *inputs)
    assert same_rows(released, direct("release", *study.flags, *inputs))
    notes = [row[2] for row in parsed(released)[1:]]
    assert sorted(int(note.split(" ")[-1]) for note in notes) == [*range(3200), *range(4000, 4100)]
    assert sum(note.startswith("later") for note in notes) == 150
    assert not list(study.tmp.iterdir())


def test_local_gives_the_rows_of_spsv_from_the_jobs_own_folder(study, direct):
    inputs = fragments(study)
    done = study.run("mr/job.py", "-r", "local", "-D", "mapreduce.job.maps=2", *study.flags, *inputs, cwd=ROOT / "mr")
    assert same_rows(done.stdout, direct("release", *study.flags, *inputs))
    summary = [line for line in done.stderr.splitlines() if not line.startswith("releasing: ")]
    assert summary[0].startswith("Released 3,300 rows")
    assert not list(study.tmp.iterdir())


class Combining(MRRelease):
    passes = 0

    def combiner(self, bucket, packets):
        for _ in range(self.passes):
            packets = list(super().combiner(bucket, packets))
        return packets


@pytest.mark.parametrize("passes", [0, 1, 3])
def test_noise_is_added_once_however_often_the_combiner_runs(study, direct, monkeypatch, passes):
    monkeypatch.setattr(Combining, "passes", passes)
    rows = people(2000)
    table = study.write("t.csv", as_csv(rows))
    released = inline(study, Combining, *study.flags, *SPLIT, "--combine", "task", table)
    assert same_rows(released, direct("release", *study.flags, table))
    ages = {row[4]: str(row[2]) for row in rows}
    assert sum(ages[note] == age for age, _, note in parsed(released)[1:]) < 200


def test_without_an_id_no_row_is_lost_wherever_the_splits_fall(study):
    policy = study.write("p.toml", b'version = 1\n[columns.N]\nrole = "other"\ntreat = "keep"\n')
    numbers = [f"{n:03}" for n in range(12)]
    table = study.write("t.csv", as_csv([[n] for n in numbers], ["N"], "\n"))
    for size in (3, 4, 5, 6):
        limit = f"mapreduce.input.fileinputformat.split.maxsize={size}"
        released = inline(study, MRRelease, "--policy", policy, "-D", limit, table)
        assert sorted(row[0] for row in parsed(released)[1:]) == numbers


def test_a_split_inside_a_quoted_cell_is_noticed(study, direct):
    letter = "\n".join(f"P{n},x,1,Mysuru,looks like a row" for n in range(90_000, 130_000))
    rows = [*people(20_000), ["Q", "x", 1, "Mysuru", letter[:600_000]], *people(10, 20_000)]
    table = study.write("t.csv", as_csv(rows, ending="\n"))
    splits = "-D", "mapreduce.job.maps=9"
    assert "line 20002: a quoted cell spans" in refusal(study, MRRelease, *study.flags, *splits, table)
    study.policy.write_text(study.policy.read_text() + """[input]\nquote = '"'\n""")
    released = inline(study, MRRelease, *study.flags, *splits, table)
    assert sorted(released.splitlines()) == sorted(direct("release", *study.flags, table).splitlines())


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_other_programs_exports_give_the_rows_of_spsv(study, direct, runner):
    inputs = exports(study.folder / "in")
    released = inline(study, MRRelease, "-r", runner, *study.flags, *inputs)
    assert same_rows(released, direct("release", *study.flags, *inputs))
    header, *rows = parsed(released)
    assert sorted(int(row[header.index("Note")].split()[-1]) for row in rows) == list(range(130))
    assert not list(study.tmp.iterdir())


def test_gathered_files_whose_names_hide_their_partitions_are_not_mixed_up(study):
    for n in range(40):
        (study.folder / f"day={n:02}").mkdir()
        study.write(f"day={n:02}/t.csv", as_csv(people(1, n)))
    between = study.write("t.csv.gz", gzip.compress(as_csv(people(1, 40))))
    inputs = study.folder / "day=[01]*/t.csv", between, study.folder / "day=[23]*/t.csv"
    assert len(parsed(inline(study, MRRelease, *study.flags, *inputs))) == 1 + 41


def test_a_split_after_an_escaped_line_end_is_noticed(study, direct):
    study.policy.write_text(study.policy.read_text() + """[input]\nquote = "none"\nescape = '\\'\n""")
    rows = [f"P{n},x,1,Mysuru,note {n}" for n in range(9000)] + ["Q,x,1,Mysuru," + "a\\\n" * 90_000]
    table = study.write("t.csv", "\n".join([",".join(HEADER), *rows, ""]).encode())
    released = inline(study, MRRelease, *study.flags, *SPLIT, table)
    assert len(parsed(released.replace(b"a\n", b""))) == 9002
    assert sorted(released.splitlines()) == sorted(direct("release", *study.flags, table).splitlines())


def cut(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:3]))


def rewrite(path):
    """Neither its size nor its time of modification shows this."""
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"P1,", b"P2,"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("runner", "change", "count"),
    [(runner, change, 1) for runner in (None, "inline") for change in (cut, rewrite, os.unlink)]
    + [("local", cut, 1), (None, cut, 20), ("inline", cut, 20)],
)
def test_an_input_that_changes_during_a_run_is_an_error(study, direct, monkeypatch, runner, change, count):
    tables = [study.write(f"{n}.csv", as_csv(people(50, 50 * n))) for n in range(count)]

    def open_and_change(*arguments):
        sources = open_inputs(*arguments)
        time.sleep(0.02)  # a file's times are as coarse as the kernel's tick
        change(tables[0])
        return sources

    monkeypatch.setattr(f"{'mr.runners.executor' if runner else 'anonlib.engine.local'}.open_inputs", open_and_change)
    flags = *study.flags, "--output", study.folder / "r.csv", *tables
    said = refusal(study, MRRelease, "-r", runner, *flags) if runner else direct("release", *flags)
    assert "0.csv changed during the run" in said
    assert not (study.folder / "r.csv").exists()


def test_standard_input_and_a_table_with_no_rows(study, direct):
    data = as_csv(people(50))
    from_file = direct("release", *study.flags, study.write("t.csv", data))
    assert same_rows(inline(study, MRRelease, *study.flags, stdin=io.BytesIO(data)), from_file)
    assert inline(study, MRRelease, *study.flags, *SPLIT, study.write("e.csv", as_csv([]))) == b"Age,City,Note\n"


def test_files_and_folders_are_written_with_their_manifests(study, direct):
    table = study.write("t.csv", as_csv(people(500, notes=NOTES)))
    expected = direct("release", *study.flags, table)
    out = study.folder / "out"
    parts = inline(study, MRRelease, *study.flags, *SPLIT, "--output-dir", out, table)
    assert same_rows(b"Age,City,Note\n" + parts, expected)
    assert (out / "_SUCCESS").exists()
    assert json.loads((out / "_manifest.json").read_text())["rows"] == 500
    assert "is not empty" in refusal(study, MRRelease, *study.flags, "--output-dir", out, table)

    assert inline(study, MRRelease, *study.flags, "--output", study.folder / "r.csv", table) == b""
    assert same_rows((study.folder / "r.csv").read_bytes(), expected)
    inline(study, MRRelease, *study.flags, *SPLIT, "--output", study.folder / "ours.parquet", table)
    direct("release", *study.flags, "--output", study.folder / "direct.parquet", table)
    ours, theirs = (pyarrow.parquet.read_table(study.folder / f"{name}.parquet") for name in ("ours", "direct"))
    assert ours.sort_by("Note").equals(theirs.sort_by("Note"))


@pytest.mark.parametrize(
    "row", [f"P9,{PLANTED},5,{PLANTED},x\r\n", f"P9,{PLANTED},5\r\n", f'P9,{PLANTED},5,Mysuru,"open\r\n']
)
@pytest.mark.parametrize("options", [[], SPLIT])
def test_a_bad_row_gets_the_message_of_spsv_and_no_output(study, direct, row, options):
    table = study.write("t.csv", as_csv(people(30_000 if options else 5)) + row.encode())
    out = study.folder / "out"
    message = refusal(study, MRRelease, *study.flags, *options, "-q", "--output-dir", out, table)
    assert message == direct("release", *study.flags, table)
    assert PLANTED not in message
    assert not out.exists()
    assert not list(study.tmp.iterdir())


def test_local_reports_a_bad_row_in_the_same_words(study, direct):
    table = study.write("t.csv", as_csv([*people(5), ["P9", "x", 5, PLANTED, "x"]]))
    done = study.run("mr/job.py", "-r", "local", *study.flags, table, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", direct("release", *study.flags, table))


def test_a_truncated_archive_is_refused(study):
    table = study.write("t.csv.gz", gzip.compress(as_csv(people(40_000)), 1)[:-500])
    assert "t.csv.gz" in refusal(study, MRRelease, *study.flags, table)


class Broken(MRRelease):
    def mapper(self, origin, block):
        raise KeyError(block.table["Note"][0].as_py())


def test_an_unexpected_exception_shows_its_place_and_not_its_text(study):
    table = study.write("t.csv", as_csv([["P1", "x", 5, "Mysuru", PLANTED]]))
    message = refusal(study, Broken, *study.flags, "--cleanup-on-failure", "NONE", table)
    assert "KeyError" in message
    assert "test_simulated.py:" in message
    assert PLANTED not in message
    assert not holding([study.tmp], [PLANTED.encode()])


class Prying(MRRelease):
    """Looks through the temporary folder while it is at its fullest."""

    def reducer(self, bucket, packets):
        tmp = Prying.tmp
        Prying.seen = holding([tmp], [PLANTED.encode(), KEY.encode(), bytes.fromhex(KEY)])
        Prying.modes = {path.stat().st_mode & 0o777 for path in tmp.iterdir()}
        return super().reducer(bucket, packets)


def test_neither_data_nor_keys_can_be_read_in_the_temporary_folder(study):
    Prying.tmp = study.tmp
    table = study.write("t.csv", as_csv(people(100, notes=[PLANTED])))
    assert PLANTED.encode() in inline(study, Prying, *study.flags, table)
    assert (Prying.seen, Prying.modes) == ([], {0o700})


SLEEPER = """
import os, pathlib, time
from mr.job import MRRelease

class Sleeper(MRRelease):
    def mapper(self, origin, block):
        pathlib.Path(os.environ["MARK"]).write_text(str(os.getpid()))
        time.sleep(300)

if __name__ == "__main__":
    Sleeper.run()
"""


def test_an_interrupt_ends_the_tasks_and_leaves_nothing(study):
    script, mark = study.write("sleeper.py", SLEEPER.encode()), study.folder / "mark"
    table = study.write("t.csv", as_csv(people(5)))
    arguments = ["-r", "local", "--cmdenv", f"MARK={mark}", "--setup", "true", "-o", "out", *study.flags, table]
    driver = study.start(script, *arguments)
    while driver.poll() is None and not (mark.exists() and mark.read_text()):
        time.sleep(0.05)
    driver.send_signal(signal.SIGTERM)
    assert finish(driver, check=False).returncode == 130
    state = subprocess.run(["ps", "-o", "stat=", "-p", mark.read_text()], capture_output=True).stdout
    assert state[:1] in (b"", b"Z")
    assert not (study.folder / "out").exists()
    assert not list(study.tmp.iterdir())


@pytest.mark.parametrize("options", [[], SPLIT])
def test_aggregate_gives_the_figures_of_spsv(study, direct, options):
    table = study.write("t.csv", as_csv(people(3000) + people(500, seed=1)))
    flags = [*study.flags, "--by", "City", "--count", "--mean", "Age", "--epsilon", "1", table]
    assert inline(study, MRAggregate, *options, *flags) == direct("aggregate", *flags)


def test_kanon_and_check_agree_with_spsv(study, direct):
    policy = study.write("plain.toml", PLAIN_POLICY.encode())
    table = study.write("t.csv", as_csv(people(3000)))
    released = inline(study, MRKanon, *SPLIT, "--policy", policy, *study.keys, "-k", "9", table)
    assert same_rows(released, direct("kanon", "--policy", policy, *study.keys, "-k", "9", table))
    release = study.write("r.csv", released)
    report = json.loads(inline(study, MRCheck, *SPLIT, "--policy", policy, release))
    assert report == json.loads(direct("check", "--policy", policy, release))
    assert report["k"] >= 9
    assert MRCheck.main(["--policy", str(policy), "--output-dir", "unused", str(release)]) == 2


def test_mrjob_conf_is_obeyed(study):
    conf = study.write("mrjob.conf", b'{"runners": {"inline": {"jobconf": {"mapred.reduce.tasks": "none"}}}}')
    job = MRRelease(["-c", str(conf), *study.flags, str(study.write("t.csv", as_csv(people(5))))])
    with job.make_runner() as runner, pytest.raises(Exception, match="mapreduce.job.reduces must be a whole number"):
        runner.run()


@pytest.mark.parametrize("job_class", [MRRelease, MRAggregate, MRKanon, MRCheck])
def test_help_is_short_and_has_an_example(job_class, capsys):
    with pytest.raises(SystemExit, match="0"):
        job_class(["--help"])
    text = capsys.readouterr().out
    assert "example:" in text
    assert "--policy" in text
    assert "--bootstrap" not in text
    assert len(text.splitlines()) < 60


def test_spsv_hands_over_to_the_job(study, direct):
    table = study.write("t.csv", as_csv(people(20)))
    assert direct("release", "-r", "inline", *study.flags, table) == direct("release", *study.flags, table)
