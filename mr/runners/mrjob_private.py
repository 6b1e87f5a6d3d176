"""Every use of mrjob's private names. The rest of SP-SV reaches them through these classes.

mrjob has no public way to add a runner, or to run steps that are known only at run time. setup.cfg therefore pins its
version, and a test checks that each name used here exists in it.

Each class comes before one of mrjob's among the bases of our job or runner. Its methods with a leading underscore
override mrjob's, and call the abstract ones, which the job or runner supplies.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import IO, Any

from mrjob.job import MRJob
from mrjob.runner import MRJobRunner


class JobAdapter(MRJob):
    @abstractmethod
    def runner_class(self) -> type: ...

    @abstractmethod
    def print_short_help(self) -> None: ...

    @property
    def prints_output(self) -> bool:
        return self._should_cat_output()

    @property
    def sandbox_stdin(self) -> IO[bytes] | None:
        return self._stdin

    def _runner_class(self) -> type:
        return self.runner_class()

    def _runner_kwargs(self) -> dict[str, Any]:
        return {**super()._runner_kwargs(), "mr_job": self}

    def _print_help(self, options: Any) -> None:
        if options.verbose:
            super()._print_help(options)
        else:
            self.print_short_help()


class RunnerAdapter(MRJobRunner):
    DEFAULT_OPTIONS: dict[str, Any]
    _steps: list[dict[str, Any]]
    _local_tmp_dir: str | None
    _output_dir: str | None
    _ran_job: bool

    @abstractmethod
    def make_tmp_folder(self, prefix: str) -> str: ...

    @property
    def options(self) -> dict[str, Any]:
        """The merged options of the command line, mrjob.conf and the job's class."""
        return self._opts

    @property
    def step(self) -> dict[str, Any]:
        """mrjob's description of step 0. It knows no other, so each of ours takes that place in turn."""
        return self._steps[0]

    @step.setter
    def step(self, description: dict[str, Any]) -> None:
        self._steps = [description]

    @property
    def has_run(self) -> bool:
        return self._ran_job

    @has_run.setter
    def has_run(self, value: bool) -> None:
        self._ran_job = value

    @property
    def output_folder(self) -> str | None:
        return self._output_dir

    @output_folder.setter
    def output_folder(self, folder: str | None) -> None:
        self._output_dir = folder

    @property
    def has_tmp_folder(self) -> bool:
        return bool(self._local_tmp_dir)

    def tmp_folder(self) -> str:
        return self._get_local_tmp_dir()

    def ship(self, kind: str, path: str, name: str) -> None:
        """Put a "file" or an "archive" in each task's working folder."""
        self._working_dir_mgr.add(kind, path, name=name)

    def shipped_files(self) -> dict[str, str]:
        """The path of each shipped file, by its name in a task's working folder."""
        return self._working_dir_mgr.name_to_path("file") | self._working_dir_mgr.name_to_path("archive_file")

    def pack_shipped_folders(self) -> None:
        self._create_dir_archives()

    @classmethod
    def _default_opts(cls) -> dict[str, Any]:
        return super()._default_opts() | cls.DEFAULT_OPTIONS

    def _get_local_tmp_dir(self) -> str:
        self._local_tmp_dir = self._local_tmp_dir or self.make_tmp_folder(f"{self._job_key}.")
        return self._local_tmp_dir


class ProcessAdapter(RunnerAdapter):
    """For the runners whose tasks are processes."""

    def write_setup_script(self) -> None:
        """The wrapper that runs `--setup` before each task."""
        self._create_setup_wrapper_scripts()


class SimulatedAdapter(RunnerAdapter):
    """For the inline and the local runner. `kind` is "mapper", "combiner" or "reducer"."""

    def step_folder(self) -> str:
        return self._step_dir(0)

    def task_folder(self, kind: str, number: int) -> str:
        return self._task_dir(kind, 0, number)

    def task_environment(self, kind: str, number: int) -> dict[str, str]:
        return self._env_for_task(kind, 0, number)

    def copy_shipped_files(self) -> None:
        self._create_dist_cache_dir(0)

    def make_working_folder(self, kind: str, number: int) -> str:
        return self._setup_working_dir(kind, 0, number)

    def _output_dir_for_step(self, step_num: int) -> str:
        return self.tmp_folder()


class InlineAdapter(SimulatedAdapter):
    def call_task(self, kind: str, number: int, streams: Sequence[IO[bytes]], environment: dict[str, str]) -> None:
        self._invoke_task_func(kind, 0, number)(*streams, self.make_working_folder(kind, number), environment)


class LocalAdapter(SimulatedAdapter, ProcessAdapter):
    @abstractmethod
    def task_variables(self, given: dict[str, str], script: str, python: list[str]) -> dict[str, str]:
        """The environment variables of a task, from those `given` with `--cmdenv`."""

    def task_command(self, kind: str) -> list[str]:
        return self._substep_args(0, kind)

    def _bootstrap_mrjob(self) -> bool:
        return bool(self._opts["bootstrap_mrjob"])  # by default, the driver's Python has it

    def _cmdenv(self) -> dict[str, str]:
        return self.task_variables(super()._cmdenv(), self._script_path, self._task_python_bin())


class StreamingAdapter(ProcessAdapter):
    """For the Hadoop and the EMR runner."""

    step_inputs: list[str]
    step_output: str

    @property
    @abstractmethod
    def scratch(self) -> str:
        """The URI of this run's temporary folder on the cluster's file system."""

    @abstractmethod
    def task_python(self) -> list[str]:
        """The command before the script's name."""

    @abstractmethod
    def shipped_as(self, path: str, name: str) -> str:
        """How Streaming's -files names a shipped file."""

    def streaming_arguments(self) -> list[str]:
        return self._hadoop_streaming_jar_args(0)

    def _bootstrap_mrjob(self) -> bool:
        return False  # it travels with our own code

    def _task_python_bin(self) -> list[str]:
        return self.task_python()

    def _jobconf_for_step(self, step_num: int) -> dict[str, Any]:
        return self.step["jobconf"]

    def _step_input_uris(self, step_num: int) -> list[str]:
        return self.step_inputs

    def _step_output_uri(self, step_num: int) -> str:
        return self.step_output

    def _dest_in_wd_mirror(self, path: str, name: str) -> str:
        return self.shipped_as(path, name)


class HadoopAdapter(StreamingAdapter):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._upload_mgr = None  # Hadoop's client uploads the job's own files

    @abstractmethod
    def streaming_jars(self) -> list[str]:
        """Places to look before mrjob's own."""

    @abstractmethod
    def remove_scratch(self) -> None: ...

    def _hadoop_dirs(self) -> list[str]:
        return [*self.streaming_jars(), *super()._hadoop_dirs()]

    def _cleanup_hadoop_tmp(self) -> None:
        self.remove_scratch()


class EmrAdapter(StreamingAdapter):
    """mrjob never learns the cluster's id, so it neither waits for that cluster nor ends it."""

    @abstractmethod
    def check_options(self, options: dict[str, Any]) -> None:
        """Validate the merged options before mrjob acts on them."""

    @abstractmethod
    def python_installation(self) -> list[list[str]]:
        """The shell commands that each node starts with."""

    @property
    def scratch(self) -> str:
        return self._cloud_tmp_dir.rstrip("/")

    def bootstrap_files(self) -> dict[str, str]:
        """The URI that each local file must have before the cluster starts."""
        self._add_bootstrap_files_for_upload()
        return self._upload_mgr.path_to_uri()

    def cluster_request(self) -> dict[str, Any]:
        return self._cluster_kwargs()

    def cleanup_mode(self, given: Sequence[str] | None) -> Sequence[str]:
        return self._cleanup_mode(given)

    def _combine_opts(self, opt_list: list[dict[str, Any]]) -> dict[str, Any]:
        options = super()._combine_opts(opt_list)
        self.check_options(options)
        return options

    def _fix_opt(self, opt_key: str, opt_value: Any, source: Any) -> Any:
        """mrjob would put us-west-2 in place of a region that is not given."""
        return opt_value if opt_key == "region" else super()._fix_opt(opt_key, opt_value, source)

    def _bootstrap_python(self) -> list[list[str]]:
        return self.python_installation()


class SparkAdapter(RunnerAdapter):
    """mrjob's own Spark runner works on RDDs of lines, so ours takes only its name and some of its options."""

    alias = "spark"
    OPT_NAMES = MRJobRunner.OPT_NAMES | {"hadoop_bin", "python_bin", "spark_args", "spark_master"}
    _STEP_TYPES = {"streaming"}

    def __init__(self, mrjob_cls: type, **kwargs: Any) -> None:
        super().__init__(**kwargs)
