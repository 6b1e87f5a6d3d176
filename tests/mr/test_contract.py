"""What a subclass asks of mrjob is done or refused, and never ignored."""

import ast
import gc
import inspect
import io
import re
import threading
from collections import Counter
from contextlib import redirect_stderr
from pathlib import Path

import mrjob
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from mrjob.emr import EMRJobRunner
from mrjob.hadoop import HadoopJobRunner
from mrjob.inline import InlineMRJobRunner
from mrjob.job import MRJob
from mrjob.local import LocalMRJobRunner
from mrjob.protocol import JSONValueProtocol
from mrjob.runner import MRJobRunner
from mrjob.step import JarStep, MRStep

from anonlib.engine.job import Count
from anonlib.errors import JobError
from mr.aggregate import MRAggregate
from mr.check import MRCheck
from mr.job import MRRelease
from mr.kanon import MRKanon
from mr.runners import mrjob_private
from mr.testing import prepare, shuffle
from tests.mr.support import PLAIN_POLICY, ROOT, Study, as_csv, parsed, people, same_rows

SPLIT = ["-D", "mapreduce.job.maps=3", "-D", "mapreduce.job.reduces=2"]


@pytest.fixture
def study(tmp_path):
    study = Study(tmp_path)
    study.table = study.write("t.csv", as_csv(people(600)))
    study.plain = study.write("plain.toml", PLAIN_POLICY.encode())
    return study


def build(study, job_class, *arguments):
    return job_class(["--no-conf", "-q", "--local-tmp-dir", str(study.tmp), *map(str, arguments), str(study.table)])


def output(job):
    with job.sandbox().make_runner() as runner:
        runner.run()
        return b"".join(runner.cat_output())


def subclass(base=MRRelease, **attributes):
    return type("Mine", (base,), attributes | {"__module__": __name__})


def arguments_of(study, base):
    return {
        MRRelease: study.flags,
        MRAggregate: [*study.flags, "--by", "City", "--epsilon", "1"],
        MRKanon: ["--policy", study.plain, *study.keys, "-k", "5"],
        MRCheck: ["--policy", study.plain],
    }[base]


@pytest.mark.parametrize("combine", ["task", "mapper"])
@pytest.mark.parametrize("base", [MRRelease, MRAggregate, MRKanon, MRCheck])
def test_each_task_calls_its_hooks_around_its_stage_from_one_thread(study, base, combine):
    calls, threads = [], set()

    def noting(name):
        def method(self, *arguments):
            threads.add(threading.get_ident())
            calls.append((self, name))
            return getattr(base, name)(self, *arguments)

        return method

    stages = ("mapper", "combiner", "reducer")
    mine = subclass(
        base, **{stage + hook: noting(stage + hook) for stage in stages for hook in ("", "_init", "_final")}
    )
    arguments = [*arguments_of(study, base), *SPLIT, "--combine", combine, "--num-cores", "4"]
    assert same_rows(output(build(study, mine, *arguments)), output(build(study, base, *arguments)))
    assert len(threads) == 1
    for stage in stages:
        tasks = {task for task, name in calls if name.startswith(stage)}
        assert tasks or (stage == "combiner" and base in (MRAggregate, MRKanon))
        for task in tasks:
            own = [name.removeprefix(stage) for one, name in calls if one is task and name.startswith(stage)]
            assert (own[0], set(own[1:-1]) - {""}, own[-1]) == ("_init", set(), "_final")


class HoldingBack(MRRelease):
    """Gives up its packets and its rows only in the last hooks."""

    def mapper_init(self):
        self.held = []

    reducer_init = mapper_init

    def mapper(self, origin, block):
        self.held += super().mapper(origin, block)

    def reducer(self, bucket, packets):
        self.held += super().reducer(bucket, packets)

    def mapper_final(self):
        yield from self.held

    reducer_final = mapper_final


def test_what_a_hook_yields_is_output(study):
    expected = output(build(study, MRRelease, *study.flags))
    assert same_rows(output(build(study, HoldingBack, *study.flags, *SPLIT)), expected)


class Suppressing(MRRelease):
    def steps(self):
        step = {"mapper": self.mapper, "reducer": self.suppress, "jobconf": {"mapreduce.job.reduces": 3}}
        return [MRStep(**step)]

    def suppress(self, bucket, packets):
        for item in self.reducer(bucket, packets):
            yield item.filter(pc.less(item["Age"].cast(pa.int64()), 50)) if isinstance(item, pa.Table) else item


@pytest.mark.parametrize("treat", ["keep", "slice"])
def test_a_step_is_run_with_the_functions_and_settings_that_it_names(study, treat):
    study.policy.write_text(study.policy.read_text() + f'[columns.Name]\nrole = "other"\ntreat = "{treat}"\n')
    expected = [row for row in parsed(output(build(study, MRRelease, *study.flags)))[1:] if int(row[1]) < 50]
    with build(study, Suppressing, *study.flags).sandbox().make_runner() as runner:
        runner.run()
        assert sorted(parsed(b"".join(runner.cat_output()))[1:]) == sorted(expected)
        assert runner.outcome.manifest["rows"] == len(expected) < 600
        assert len(list(runner.tmp.glob("step-1/part-*"))) == 3


def passing_on(self, key, values):
    yield key, values


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"steps": lambda self: [*MRRelease.steps(self), MRStep(reducer=passing_on)]}, "gives 2 steps"),
        ({"steps": lambda self: [JarStep("a.jar")]}, "one MRStep"),
        ({"steps": lambda self: [MRStep(reducer=self.reducer)]}, "no mapper"),
        ({"steps": lambda self: [MRStep(mapper=self.mapper)]}, "no reducer"),
        ({"steps": lambda self: [MRStep(mapper=self.mapper, reducer_cmd="cat")]}, "reducer_cmd"),
        ({"mapper_pre_filter": lambda self: "grep x"}, "mapper_pre_filter"),
        ({"mapper_raw": passing_on}, "mapper_raw"),
        ({"spark": passing_on}, "spark"),
        ({"map_pairs": passing_on}, "map_pairs"),
        *(({f"{kind}_PROTOCOL": JSONValueProtocol}, kind) for kind in ("INPUT", "INTERNAL", "OUTPUT")),
        ({"output_protocol": lambda self: JSONValueProtocol()}, "output_protocol"),
        ({"HADOOP_INPUT_FORMAT": "a.B"}, "HADOOP_INPUT_FORMAT"),
        ({"SORT_VALUES": True}, "SORT_VALUES"),
        ({"PARTITIONER": "a.B"}, "PARTITIONER"),
    ],
)
def test_what_cannot_be_followed_is_refused_when_the_job_is_built(study, attributes, message):
    with pytest.raises(JobError, match=message):
        build(study, subclass(**attributes), *study.flags)


def without_noise(self, bucket, packets):
    return self.stages.decode(self.stages.merge(packets))


def noised_twice(self, bucket, packets):
    return self.stages.decode(self.stages.add_noise(self.stages.add_noise(self.stages.merge(packets))))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"reducer": without_noise, "combiner": lambda self, bucket, packets: packets}, "true values"),
        ({"reducer": noised_twice}, "already have their noise"),
        ({"reducer_final": lambda self: [("rows", 5)]}, "The reducer yielded a tuple"),
        ({"mapper": passing_on}, "The mapper yielded a tuple"),
        ({"reducer": lambda self, bucket, packets: packets}, "yielded a Packet"),
        ({"reducer_init": lambda self: [pa.table({"Name": ["x"]})]}, "other columns"),
    ],
)
def test_a_stage_that_breaks_the_job_publishes_nothing(study, attributes, message):
    arguments = ["--no-conf", *map(str, study.flags), "--output", str(study.folder / "r.csv"), str(study.table)]
    with redirect_stderr(io.StringIO()) as stderr:
        assert subclass(**attributes).main(arguments) == 1
    assert message in stderr.getvalue() and not (study.folder / "r.csv").exists()


@pytest.mark.parametrize("arguments", [["--mapper"], ["--reducer", "--step-num=0", "--policy", "p.toml"]])
def test_a_task_by_hand_says_how_to_test_one(study, arguments):
    done = study.run("mr/job.py", *arguments, check=False)
    assert (done.returncode, done.stdout) == (2, b"")
    assert done.stderr.startswith("error: A task cannot be run by hand") and "mr.testing.prepare" in done.stderr


@pytest.mark.parametrize("base", [MRRelease, MRAggregate, MRKanon])
def test_stages_called_by_hand_give_the_rows_of_a_run(study, base):
    job = build(study, base, *arguments_of(study, base))
    items = [item for block in prepare(job) for item in job.mapper(block.origin, block)]
    assert Count("rows read", 600) in items
    [table] = [item for item in job.reducer(0, shuffle(job, items)[0]) if isinstance(item, pa.Table)]
    rows = Counter(tuple("" if cell is None else str(cell) for cell in row.values()) for row in table.to_pylist())
    assert rows == Counter(map(tuple, parsed(output(build(study, base, *arguments_of(study, base))))[1:]))


def test_a_class_with_no_file_runs_inline_only(study):
    typed = type("Typed", (MRRelease,), {"__module__": "builtins"})
    assert len(parsed(output(build(study, typed, *study.flags)))) == 601
    with pytest.raises(JobError, match="has no file"):
        output(build(study, typed, *study.flags, "-r", "local"))


def test_building_and_running_a_job_leaves_the_process_alone(study, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", None)
    before = gc.get_threshold()
    gc.set_threshold(701)
    try:
        output(build(study, MRRelease, *study.flags))
        assert gc.get_threshold()[0] == 701
    finally:
        gc.set_threshold(*before)


def private_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return {name for name in names if re.match("_[a-z]", name)}


def known_to(kind):
    own = (base for base in kind.__mro__ if base.__module__.startswith(mrjob.__name__))
    return set().union(*(private_names(inspect.getsource(base)) for base in own))


UPSTREAM = {
    "JobAdapter": [MRJob],
    "RunnerAdapter": [InlineMRJobRunner, LocalMRJobRunner, HadoopJobRunner, EMRJobRunner],
    "ProcessAdapter": [LocalMRJobRunner, HadoopJobRunner, EMRJobRunner],
    "SimulatedAdapter": [InlineMRJobRunner, LocalMRJobRunner],
    "InlineAdapter": [InlineMRJobRunner],
    "LocalAdapter": [LocalMRJobRunner],
    "StreamingAdapter": [HadoopJobRunner, EMRJobRunner],
    "HadoopAdapter": [HadoopJobRunner],
    "EmrAdapter": [EMRJobRunner],
    "SparkAdapter": [MRJobRunner],
}


@pytest.mark.parametrize("name", [name for name in vars(mrjob_private) if name.endswith("Adapter")])
def test_each_private_name_that_we_use_exists_in_mrjob(name):
    adapter = getattr(mrjob_private, name)
    overrides = {key: value for key, value in vars(adapter).items() if re.match("_[a-z]", key) and key != "_abc_impl"}
    used = private_names(inspect.getsource(adapter))
    for kind in UPSTREAM[name]:
        assert used <= known_to(kind)
        for key in overrides:
            assert inspect.signature(getattr(adapter, key)).parameters.keys() == (
                inspect.signature(getattr(kind, key)).parameters.keys()
            )


def test_no_other_module_uses_or_shadows_a_private_name_of_mrjob():
    theirs = set().union(*(known_to(kind) for kinds in UPSTREAM.values() for kind in kinds))
    for path in set((ROOT / "mr").rglob("*.py")) - {Path(mrjob_private.__file__)}:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and re.search("Runner|Job|Adapter", ast.unparse(node).split("\n")[0]):
                assert not private_names(ast.unparse(node)) & theirs, path
