"""The base of the jobs: an mrjob class whose stages work on blocks of rows.

The driver runs a command's operation, which may need several passes over the data. Each pass is an
`anonlib.engine.job.Job`, and reaches the tasks in an encrypted plan. A stage finds it as `self.stages`.
"""

from __future__ import annotations

import codecs
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mrjob.protocol import TextValueProtocol
from mrjob.step import MRStep

from anonlib.errors import JobError, SpsvError
from anonlib.util import lifeline
from anonlib.util.messages import printable, say
from mr import contract
from mr.cli import command_parser
from mr.cli.terminal import exit_status, reserve_streams
from mr.runners.mrjob_private import JobAdapter
from mr.runtime import task_status
from mr.runtime.process import tune_process, widen_pipes

if TYPE_CHECKING:
    from anonlib.engine.job import Executor, Job, Outcome, Packet
    from mr.runtime.task import Program, Task

RUNNERS = {
    "inline": "mr.runners.simulated:InlineRunner",
    "local": "mr.runners.simulated:LocalRunner",
    "hadoop": "mr.runners.hadoop:HadoopRunner",
    "emr": "mr.runners.emr:EmrRunner",
    "spark": "mr.runners.spark:SparkRunner",
}
TASK_FLAGS = {"--mapper", "--combiner", "--reducer", "--spark"}
ONLY_IN_A_RUN = (
    "A task cannot be run by hand, because it needs the plan and the key of a running job. To debug a job, use "
    "-r inline --num-cores 1. To test one stage, call mr.testing.prepare(job), and then job.mapper or job.reducer."
)
MORE_HELP = """
  -D KEY=VALUE          a setting of Hadoop or Spark, such as mapreduce.job.reduces=32
  --spark-master URL    with -r spark: yarn, spark://HOST:7077 and so on (default: Spark's own)
  --environment FILE    libraries for a cluster's nodes, from `spsv pack`
  -q, -v                say less, or more

mrjob's options work, as does mrjob.conf: `--help -v` lists them, and `--help -v -r hadoop` that runner's."""
HEARTBEAT_SECONDS = 30


class BlockJob(JobAdapter):
    COMMAND: str  # the module of `mr.cli` that has this job's flags
    OUTPUT_PROTOCOL = TextValueProtocol  # for `parse_output`: the result is lines of CSV or JSON
    stages: Job  # in a task, and after `mr.testing.prepare`

    def __init__(self, args: Sequence[str] | None = None) -> None:
        given = set(sys.argv[1:] if args is None else args)
        if given & TASK_FLAGS and task_status.NOTE_VARIABLE not in os.environ:
            raise JobError(ONLY_IN_A_RUN)
        self._needs_flags = given.isdisjoint({*TASK_FLAGS, "-h", "--help"})
        super().__init__(None if args is None else list(args))
        self._step = contract.checked_step(self, BlockJob)

    def steps(self) -> list[MRStep]:
        return [MRStep(**{name: getattr(self, name) for name in contract.CALLED})]

    def combiner(self, bucket: int, packets: Iterable[Packet]) -> Iterable[Any]:
        return packets

    def _no_hook(self) -> Iterable[Any] | None:
        """Each task calls its stage's `_init` before the first block or bucket, and `_final` after the last."""

    mapper_init = mapper_final = combiner_init = combiner_final = reducer_init = reducer_final = _no_hook

    # In the driver

    @classmethod
    def run(cls) -> None:
        """The script's entry point. The process is the job's own, so it is tuned for it."""
        reserve_streams()
        tune_process()
        try:
            job = cls()
        except JobError as error:
            say(f"error: {error}")
            sys.exit(2)
        job.execute()

    @classmethod
    def main(cls, arguments: Sequence[str]) -> int:
        """Run as a script does, and return the exit status."""
        try:
            job = cls(arguments)
        except (ValueError, JobError) as error:  # mrjob refuses the arguments that it was handed with a ValueError
            say(f"error: {error}")
            return 2
        return exit_status(job._run_and_report)

    @property
    def command(self) -> ModuleType:
        return import_module(f"mr.cli.{self.COMMAND}")

    def operate(self, executor: Executor) -> Outcome:
        """The whole operation, as `spsv` runs it."""
        return self.command.run(self.options, executor)

    def changed_stages(self) -> list[str]:
        """The stages and hooks that a subclass has replaced."""
        ours = next(kind for kind in reversed(type(self).__mro__) if "COMMAND" in vars(kind))
        found = {name: getattr(self._step[name], "__func__", None) for name in contract.CALLED}
        return [name for name, function in found.items() if function is not getattr(ours, name)]

    def configure_args(self) -> None:
        super().configure_args()
        self.arg_parser.add_argument(
            "--combine",
            choices=("mapper", "task"),
            help="run the combiner inside the mapper, or as a task of its own (default: a task if the job is small)",
        )
        self.arg_parser.add_argument("--environment", help="libraries for a cluster's nodes, from `spsv pack`")
        if self._needs_flags:
            self.command.configure(self.arg_parser)

    def run_job(self) -> None:
        if status := exit_status(self._run_and_report):
            sys.exit(status)

    def _run_and_report(self) -> int:
        self.set_up_logging(self.options.quiet, self.options.verbose, codecs.getwriter("utf-8")(self.stderr))
        if not self.options.verbose:
            logging.getLogger("mrjob").setLevel(logging.WARNING)
            logging.getLogger("mrjob.conf").addFilter(lambda record: "No configs specified" not in record.msg)
        with self.make_runner() as runner:
            if self.prints_output and not self.options.output_dir:
                runner.operate(self.stdout)
            else:
                runner.run()
                if self.prints_output:
                    self.stdout.writelines(runner.cat_output())
        if not self.options.quiet:
            with suppress(OSError):  # the result is out, whatever became of standard error
                self.stderr.write(f"{printable(runner.outcome.summary)}\n".encode(errors="replace"))
                self.stderr.flush()
        return 0

    def runner_class(self) -> type:
        name = self.options.runner or "inline"
        if name not in RUNNERS:
            raise SpsvError(f"This job does not run on {name}. Choose -r from {', '.join(RUNNERS)}.")
        if name not in ("inline", "spark") and self.mr_job_script() == __file__:
            raise JobError(f"Tasks cannot load {type(self).__name__}, which has no file. Save it as a script.")
        module, _, runner = RUNNERS[name].partition(":")
        return getattr(import_module(module), runner)

    @classmethod
    def mr_job_script(cls) -> str:
        """The job's script, or this file for a class typed at a prompt: that runs inline, where any file will do."""
        with suppress(OSError):
            if (script := super().mr_job_script()) and Path(script).is_file():
                return script
        return __file__

    def print_short_help(self) -> None:
        parser = command_parser(self.COMMAND, self.command)
        print(parser.format_help().replace("default: this process", "default: inline").rstrip() + MORE_HELP)

    # In a task

    def run_mapper(self, step_num: int = 0) -> None:
        self._run_task(lambda task, program: task.map(program))

    def run_combiner(self, step_num: int = 0) -> None:
        self._run_task(lambda task, program: task.combine(program))

    def run_reducer(self, step_num: int = 0) -> None:
        self._run_task(lambda task, program: task.reduce(program))

    def _run_task(self, run: Callable[[Task, Program], None]) -> None:
        lifeline.hold()
        try:
            from mr.runtime.task import Task

            task = Task(self.stdin, self.stdout, self.increment_counter)
            self.stages = task.plan.job
            if task.plan.on_hadoop:
                widen_pipes()
                threading.Thread(target=self._show_life, daemon=True).start()
            run(task, self._program())
            self.stdout.flush()
        except Exception as error:
            raise SystemExit(task_status.leave_error(error)) from None

    def _program(self) -> Program:
        """The stages to run: this class's, or the pass's own if it belongs to another command, as a check does."""
        from mr.runtime.task import Program, Stage

        job, step = self.stages, self._step
        program = Program.of(job)
        if job.command != self.COMMAND:
            return program
        mapper, combiner, reducer = (
            Stage(name, step[name], step[f"{name}_init"], step[f"{name}_final"]) for name in contract.STAGES
        )
        mapper = mapper if job.reads_input else program.mapper
        reducers = program.reducers if job.is_preliminary else [*program.reducers[:-1], reducer]
        is_ours = not self.changed_stages()
        return Program(mapper, combiner if step["combiner"] else program.combiner, reducers, is_thread_safe=is_ours)

    def _show_life(self) -> None:
        """Send heartbeats: Hadoop kills a task that is silent for ten minutes, as a long search may be."""
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            os.write(2, b"reporter:status:working\n")
