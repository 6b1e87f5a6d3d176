"""The base of the four jobs: an mrjob class whose tasks work on blocks of rows.

The driver runs a command's operation, which may need several passes over the data. Each pass is an
`anonlib.engine.job.Job`, and reaches the tasks in a sealed plan; here it is `self.work`.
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
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mrjob.job import MRJob
from mrjob.step import MRStep

from anonlib.errors import SpsvError
from anonlib.messages import printable, say
from mr import notes
from mr.commands.terminal import exit_status, reserve_streams
from mr.process import tune_process

if TYPE_CHECKING:
    from anonlib.engine.job import Count, Executor, Item, Job, Outcome, Packet
    from anonlib.table import Block
    from mr.task import Task

RUNNERS = {
    "inline": "mr.runners.simulated:InlineRunner",
    "local": "mr.runners.simulated:LocalRunner",
    "hadoop": "mr.runners.hadoop:HadoopRunner",
    "emr": "mr.runners.emr:EmrRunner",
}
WITHOUT_COMMAND_FLAGS = {"--mapper", "--combiner", "--reducer", "-h", "--help"}
MORE_HELP = """
  -D KEY=VALUE          a Hadoop setting, such as mapreduce.job.reduces=32
  --environment FILE    libraries for a cluster's nodes, from `spsv pack`
  -q, -v                say less, or more

mrjob's options work, as does mrjob.conf: `--help -v` lists them, and `--help -v -r hadoop` that runner's."""
HEARTBEAT_SECONDS = 30


class BlockJob(MRJob):
    COMMAND: str  # the module of `mr.commands` that has this job's flags
    work: Job  # in a task

    def __init__(self, args: Sequence[str] | None = None) -> None:
        tune_process()
        self._needs_flags = WITHOUT_COMMAND_FLAGS.isdisjoint(sys.argv[1:] if args is None else args)
        super().__init__(None if args is None else list(args))

    # In the driver

    @classmethod
    def run(cls) -> None:
        reserve_streams()
        super().run()

    @classmethod
    def main(cls, arguments: Sequence[str]) -> int:
        """Run as a script does, and return the exit status."""
        try:
            job = cls(arguments)
        except ValueError as error:  # mrjob's way to refuse arguments that it was handed
            say(f"error: {error}")
            return 2
        return exit_status(job._run_and_report)

    @property
    def command(self) -> ModuleType:
        return import_module(f"mr.commands.{self.COMMAND}")

    def operate(self, executor: Executor) -> Outcome:
        """The whole operation, as `spsv` runs it."""
        return self.command.run(self.options, executor)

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

    def steps(self) -> list[MRStep]:
        return [MRStep(mapper=self.mapper, combiner=self.combiner, reducer=self.reducer)]

    def run_job(self) -> None:
        if status := exit_status(self._run_and_report):
            sys.exit(status)

    def _run_and_report(self) -> int:
        self.set_up_logging(self.options.quiet, self.options.verbose, codecs.getwriter("utf-8")(self.stderr))
        if not self.options.verbose:
            logging.getLogger("mrjob").setLevel(logging.WARNING)
            logging.getLogger("mrjob.conf").addFilter(lambda record: "No configs specified" not in record.msg)
        with self.make_runner() as runner:
            if self._should_cat_output() and not self.options.output_dir:
                runner.operate(self.stdout)
            else:
                runner.run()
                if self._should_cat_output():
                    self.stdout.writelines(runner.cat_output())
        if not self.options.quiet:
            with suppress(OSError):  # the result is out, whatever became of standard error
                self.stderr.write(f"{printable(runner.outcome.summary)}\n".encode(errors="replace"))
                self.stderr.flush()
        return 0

    def _runner_class(self) -> type:
        name = self.options.runner or "inline"
        if name not in RUNNERS:
            raise SpsvError(f"This job does not run on {name}. Choose -r from {', '.join(RUNNERS)}.")
        module, _, runner = RUNNERS[name].partition(":")
        return getattr(import_module(module), runner)

    def _runner_kwargs(self) -> dict[str, Any]:
        return {**super()._runner_kwargs(), "mr_job": self}

    def _print_help(self, options: Any) -> None:
        from mr.cli import command_parser

        if options.verbose:
            super()._print_help(options)
        else:
            parser = command_parser(self.COMMAND, self.command)
            print(parser.format_help().replace("default: this process", "default: inline").rstrip() + MORE_HELP)

    # In a task

    def mapper(self, origin: tuple[int, int], block: Block) -> Iterable[Packet | Count]:
        return self.work.map(block)

    def combiner(self, bucket: int, packets: Iterable[Packet]) -> Iterable[Packet]:
        return self.work.combine(packets)

    def reducer(self, bucket: int, packets: Iterable[Packet]) -> Iterable[Item]:
        """The first of the job's reducers."""
        return self.work.reducers()[0](bucket, packets)

    def run_mapper(self, step_num: int = 0) -> None:
        self._run_task(lambda task: task.map(self.mapper, self.combiner))

    def run_combiner(self, step_num: int = 0) -> None:
        self._run_task(lambda task: task.combine(self.combiner))

    def run_reducer(self, step_num: int = 0) -> None:
        self._run_task(lambda task: task.reduce([self.reducer, *self.work.reducers()[1:]]))

    def _run_task(self, run: Callable[[Task], None]) -> None:
        try:
            from mr.task import Task

            task = Task(self.stdin, self.stdout, self.increment_counter)
            self.work = task.plan.job
            if task.plan.on_hadoop:
                threading.Thread(target=self._show_life, daemon=True).start()
            run(task)
            self.stdout.flush()
        except Exception as error:
            raise SystemExit(notes.leave_error(error)) from None

    def _show_life(self) -> None:
        """Hadoop ends a task that is silent for ten minutes, as a long search may be."""
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            os.write(2, b"reporter:status:working\n")
