"""A step as a Hadoop Streaming job: its inputs, its files and its settings. `-r hadoop` and `-r emr` share this."""

import re
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from anonlib.engine import bundle
from anonlib.errors import InputError, SpsvError
from anonlib.io.readers import Source, open_inputs
from anonlib.io.readers.files import File, unchanged
from anonlib.policy import InputSettings
from anonlib.util.progress import Progress
from anonlib.util.staging import writing
from mr.runners.common import ScriptRunner
from mr.runners.mrjob_private import StreamingAdapter
from mr.runtime import packing
from mr.runtime.plan import StepPlan, labelled_key, path_of
from mr.runtime.sizing import Size
from mr.runtime.splits import share_out
from mr.stores import remote
from mr.stores.hdfs import HadoopStore
from mr.stores.jvm import py4j_jar
from mr.stores.remote import RemoteFile, Store, literal, root_of

LAUNCHER = "spsv-task.sh"
NODE_JAR = "spsv-py4j.jar"
NODE_STORE = HadoopStore(("sh", LAUNCHER), jar=NODE_JAR)
# Hadoop skips a hidden file, cuts its list of inputs at commas, and unpacks a file by its suffix alone.
NOT_AS_TEXT = re.compile(r"/[_.][^/]*$|[,$]|\.(gz|bz2|deflate|lz4|lzo|snappy|zst|passthrough)$")

# The job does not work without these, so they win over the user's and the cluster's.
REQUIRED_SETTINGS = {
    "stream.map.output": "typedbytes",
    "stream.reduce.input": "typedbytes",
    "stream.reduce.output": "typedbytes",
    "stream.non.zero.exit.is.failure": "true",
    "textinputformat.record.delimiter": "\n",  # by default a CR ends a line too, even in quotes
    # An empty value would mean a tab. Hadoop 3 expands this to nothing, and task.sh stops a task where it did not.
    "mapreduce.output.textoutputformat.separator": "${env.SPSV_UNSET:-}",
    "mapreduce.output.fileoutputformat.compress": "false",
    "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",  # the driver marks what it publishes
    "mapreduce.input.linerecordreader.line.maxlength": 2**31 - 1,  # a longer line would be skipped in silence
    "mapreduce.map.failures.maxpercent": 0,
    "mapreduce.reduce.failures.maxpercent": 0,
    "mapreduce.map.skip.maxrecords": 0,
    "mapreduce.reduce.skip.maxgroups": 0,
}
DEFAULTS = {
    "stream.jobconf.truncate.limit": 20_000,  # a long list of inputs would not fit in a task's environment
    "io.file.buffer.size": 1 << 18,
    "mapreduce.map.sort.spill.percent": 0.95,
    "mapreduce.task.io.sort.factor": 100,
    "mapreduce.reduce.shuffle.input.buffer.percent": 0.5,  # the usual 0.7 overflows the heap's old generation
    # After a node is lost with the application master, a recovering one trusts map output that is gone, and fails.
    "yarn.app.mapreduce.am.job.recovery.enable": "false",
}
FILE_SYSTEMS = "mapreduce.job.hdfs-servers"  # with Kerberos, a job gets tokens only for these, its input and its output


def check_folder_name(flag: str, folder: str, is_input: bool = True) -> None:
    """Hadoop's globber fails on a colon, its settings expand ${...}, and it cuts a list of inputs at commas."""
    if found := re.search(r":|\$\{" + "|," * is_input, path_of(folder) if remote.is_uri(folder) else folder):
        raise SpsvError(f'Hadoop cannot take "{found[0]}" in the name of a folder. Give another {flag}.')


class StreamingRunner(ScriptRunner, StreamingAdapter):
    """A subclass gives `store`, `upload`, `submit` and `read`, and the output folders."""

    store: Store  # how the driver reaches the cluster's files
    use_counters = True
    node_python = sys.executable  # what tasks use, if their node has it

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._uploaded: dict[Path, str] = {}
        if environment := self._mr_job.options.environment:
            self.ship("archive", packing.checked(environment), name="spsv-env")

    @abstractmethod
    def upload(self, folder: Path) -> None:
        """Copy what is in a local folder to the same places under `scratch`, where only the user can read it."""

    @abstractmethod
    def submit(self, notes_folder: str, progress: Progress) -> Counter[str]:
        """Run step 0 with the `credential`, and return its counts. Make `notes_folder` for its tasks."""

    def uri_of(self, file: File) -> str | None:
        """Where an input lies, if the cluster can read it there."""
        return file.uri if isinstance(file, RemoteFile) and isinstance(file.store, HadoopStore) else None

    @property
    def credential(self) -> str:
        """The run's key, for the job's credentials. Unlike a shipped file, they stay in no node's cache."""
        return labelled_key(self.cipher.key)

    def run_step(
        self, plan: StepPlan, size: Size, previous: str | None, output: str | None, progress: Progress
    ) -> tuple[str, Counter[str]]:
        with unchanged([source.file for source in plan.sources]):
            notes = self._prepare_step(plan, size, previous, output)
            return self.step_output, self.submit(notes, progress)

    def _prepare_step(self, plan: StepPlan, size: Size, previous: str | None, output: str | None) -> str:
        """Set up the step, and return the folder for its tasks' status notes."""
        step = f"step-{len(self._step_counters) + 1}"
        plan = replace(plan, on_hadoop=True, on_cluster=True, use_counters=self.use_counters)
        inputs = [literal(previous)] if previous else self._place_sources(plan, size, step)
        self.step_inputs, self.step_output = inputs, output or f"{self.scratch}/{step}/output"
        notes = f"{self.scratch}/{step}/notes"
        ours = {"spsv.notes": notes, "spsv.python": self.node_python, "mapreduce.job.name": f"spsv: {plan.job.name}"}
        if output is None:  # rows in the temporary folder are not for other users
            ours["fs.permissions.umask-mode"] = "077"
        first_row = max((plan.sources[place].start for place in plan.streamed.values()), default=0)
        splits = size.splits(first_row + 1)  # the first split must hold all that comes before the rows
        given = self.user_jobconf()
        used = [self.scratch, *(getattr(source.file, "uri", "") for source in plan.sources)]
        systems = {FILE_SYSTEMS: ",".join([given.get(FILE_SYSTEMS, "${fs.defaultFS}"), *_roots(used)])}
        self.begin_step(plan, DEFAULTS | ours | given | size.resources() | splits | systems | REQUIRED_SETTINGS)
        self.bundle_code()
        self.write_setup_script()
        return notes

    def parts(self, folder: str, header: Sequence[str]) -> list[Source]:
        return open_inputs(remote.remote_files(self.store, literal(folder), header), InputSettings())

    def _place_sources(self, plan: StepPlan, size: Size, step: str) -> list[str]:
        """Bring the plan's sources within the cluster's reach, and return the step's inputs.

        Hadoop splits plain text and feeds its lines to the mappers. For any other file, Hadoop feeds them lines that
        name an `InputSplit`, and each mapper opens the file and reads that part itself.
        """
        staging = self.tmp / "raw" / step
        inputs, placed, others = [], [], {}
        for place, source in enumerate(plan.sources):
            assert source.file is not None and source.size is not None
            uri = self.uri_of(source.file) or self._stage(source.file, staging)
            if ":" in path_of(uri):
                raise InputError(f"Hadoop cannot take the colon in the path of {source.file.name}. Rename it.")
            placed.append(source.at(RemoteFile(NODE_STORE, uri, source.file.name, source.size)))
            if (
                plan.splits(source)
                and source.size
                and not NOT_AS_TEXT.search(uri)
                and path_of(uri) not in plan.streamed
            ):
                plan.streamed[path_of(uri)] = place
                inputs.append(literal(uri))
            else:
                others[place] = source
        plan.sources = placed
        if others:
            self.ship("file", py4j_jar(), name=NODE_JAR)
            (folder := staging / step / "splits").mkdir(parents=True)
            share_out(plan, others, size.split_bytes, folder)
            inputs.append(literal(f"{self.scratch}/{step}/splits"))
        if staging.exists():
            self.upload(staging)
        return inputs

    def _stage(self, file: File, staging: Path) -> str:
        """Queue a local file for upload, once for all steps, and return the URI that it will have."""
        path = self.local_copy(file)
        if path not in self._uploaded:
            name = f"raw/{staging.name}/{len(self._uploaded)}"
            self._uploaded[path] = f"{self.scratch}/{name}"
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).symlink_to(path)
        return self._uploaded[path]

    def bundle_code(self) -> None:
        code = self.tmp / "spsv.zip"
        if not code.exists():
            with_mrjob = self.options["bootstrap_mrjob"] is not False
            with writing(code):
                bundle.write(code, ["anonlib", "mr", "py4j", *(["mrjob"] if with_mrjob else [])])
            self.ship("file", str(code), name=code.name)
            self.ship("file", str(Path(__file__).with_name("task.sh")), name=LAUNCHER)

    def shipped(self, path: str, name: str) -> Path:
        """A link to a file for the tasks. Hadoop parses -files twice, so no quoting carries a space through."""
        link = self.tmp / "shipped" / re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        link.parent.mkdir(exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(Path(path).absolute())
        return link

    def task_python(self) -> list[str]:
        return ["/bin/sh", LAUNCHER, *(self.options["task_python_bin"] or self.options["python_bin"] or ["default"])]


def _roots(uris: Sequence[str]) -> list[str]:
    return [f"{root}/" for root in dict.fromkeys(map(root_of, uris))]
