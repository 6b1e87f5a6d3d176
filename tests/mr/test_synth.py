"""`mr/synth.py` against `spsv synth`."""

import json

import numpy as np
import pandas as pd

from mr.synth import MRSynth
from mr.testing import prepare, shuffle
from tests.mr.support import PLANTED, Study, as_csv, holding, parsed, people, same_rows


def test_every_runner_gives_the_same_rows(tmp_path):
    study = Study(tmp_path)
    inputs = [study.write(f"{n}.csv", as_csv(people(3000, 2000 * n, seed=n))) for n in range(2)]
    flags = [*study.flags, "--epsilon", "1", "--rows", "70000", *inputs]
    expected = study.spsv("synth", *flags).stdout
    assert parsed(expected)[0] == ["Age", "City"] and len(parsed(expected)) == 1 + 70_000
    kept = ["--cleanup", "NONE", "-D", "mapreduce.job.reduces=2", "-D", "mapreduce.job.maps=3"]
    assert same_rows(expected, study.run("mr/synth.py", "-r", "inline", *kept, *flags).stdout)
    assert (
        any(study.tmp.iterdir()) and holding([study.tmp], [PLANTED.encode(), b"counts\x94"]) == []
    )  # no pickled packet
    study.run("mr/synth.py", "-r", "local", "--output", "out.csv", *flags)
    assert (tmp_path / "out.csv").read_bytes() == expected
    assert json.loads((tmp_path / "out.manifest.json").read_text())["rows"] == 70_000


def test_the_stages_can_be_called_by_hand():
    job = MRSynth(["--policy", "examples/patients.toml", "--epsilon", "1", "--rows", "9", "examples/patients.csv"])
    [block] = prepare(job)
    [table] = job.reducer(0, shuffle(job, job.mapper(block.origin, block))[0])
    assert table.num_rows == 9


def test_a_subclasss_mapper_sees_the_input_and_nothing_else():
    seen = set()

    class Watching(MRSynth):
        def mapper(self, origin, block):
            seen.update(block.table.column_names)
            return super().mapper(origin, block)

    flags = ["--policy", "examples/patients.toml", "--epsilon", "1", "--rows", "9", "examples/patients.csv"]
    with Watching(["-r", "inline", "--no-conf", *flags]).make_runner() as runner:
        runner.run()
    assert "Age" in seen and "chunk" not in seen


def test_every_runner_gives_the_same_copies_of_ordered_dates_and_heaped_costs(tmp_path):
    study, random = Study(tmp_path), np.random.default_rng(0)
    admitted = np.datetime64("2021-01-01") + random.integers(1000, size=8000)
    table = {"admitted": admitted, "left": admitted + random.geometric(0.2, 8000)}
    stays, policy = tmp_path / "stays.csv", tmp_path / "stays.toml"
    pd.DataFrame(table | {"cost": random.choice([0, 1234, 56789], 8000)}).to_csv(stays, index=False)
    study.spsv("init", "--no-noise", "--public-domains", stays, "--output", policy)
    flags = [*study.flags, "--policy", policy, "--epsilon", "2", "--copies", "2", stays]
    expected = study.spsv("synth", *flags)
    assert "admitted <= left" in expected.stderr
    assert same_rows(expected.stdout, study.run("mr/synth.py", "-r", "inline", *flags).stdout)
