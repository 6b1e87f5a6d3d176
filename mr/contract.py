"""Which parts of mrjob's contract a subclass of our jobs may use. The rest is refused when the job is built."""

from mrjob.job import MRJob
from mrjob.step import MRStep

from anonlib.errors import JobError

STAGES = ("mapper", "combiner", "reducer")
CALLED = tuple(f"{stage}{hook}" for stage in STAGES for hook in ("", "_init", "_final"))

_ONE_STEP = (
    "A job has one MRStep, with a mapper and a reducer, because its manifest describes the rows that this step writes. "
    "To drop or change rows, override reducer. For anything else, run another job on the release."
)
_NO_COMMANDS = "Tasks exchange encrypted blocks of rows, which no other program can read."
_OWN_FORMATS = "SP-SV reads its input as the policy's [input] says, and writes CSV or Parquet."
_OWN_SHUFFLE = "A reducer gets the packets of a bucket in any order."
_NOT_IN_A_STEP = (*(f"{stage}_{way}" for stage in STAGES for way in ("cmd", "pre_filter")), "mapper_raw")
_NOT_IN_A_CLASS = {
    **dict.fromkeys((*_NOT_IN_A_STEP, "spark"), _NO_COMMANDS),
    **dict.fromkeys(("INTERNAL_PROTOCOL", "internal_protocol", "pick_protocols"), _NO_COMMANDS),
    **dict.fromkeys(("INPUT_PROTOCOL", "input_protocol", "HADOOP_INPUT_FORMAT", "hadoop_input_format"), _OWN_FORMATS),
    **dict.fromkeys(("OUTPUT_PROTOCOL", "output_protocol"), _OWN_FORMATS),
    **dict.fromkeys(("HADOOP_OUTPUT_FORMAT", "hadoop_output_format"), _OWN_FORMATS),
    **dict.fromkeys(("PARTITIONER", "partitioner", "SORT_VALUES", "sort_values"), _OWN_SHUFFLE),
    **dict.fromkeys(("map_pairs", "combine_pairs", "reduce_pairs"), "Override mapper, combiner or reducer."),
}
_NOT_AS_A_FLAG = {
    "step_output_dir": "What passes between steps is encrypted, and removed.",
    "max_output_files": "Set the number of parts with -D mapreduce.job.reduces=N.",
}


def checked_step(job: MRJob, base: type) -> MRStep:
    """The one step of `job`, which is an instance of a subclass of `base`."""
    name = type(job).__name__
    for attribute, why in _NOT_IN_A_CLASS.items():
        if attribute in vars(job) or getattr(type(job), attribute) != getattr(base, attribute):
            raise JobError(f"{name} sets {attribute}, which SP-SV's jobs cannot follow. {why}")
    for option, why in _NOT_AS_A_FLAG.items():
        if getattr(job.options, option, None) is not None:
            raise JobError(f"SP-SV's jobs do not take --{option.replace('_', '-')}. {why}")
    steps = job.steps()
    if len(steps) != 1 or not isinstance(step := steps[0], MRStep):
        raise JobError(f"{name}.steps() gives {len(steps)} step{'s' * (len(steps) != 1)}. {_ONE_STEP}")
    if used := [part for part in _NOT_IN_A_STEP if step[part]]:
        raise JobError(f"{name}.steps() sets {used[0]}, which SP-SV's jobs cannot follow. {_NO_COMMANDS}")
    for stage in STAGES:
        is_mrjobs = getattr(step[stage], "__module__", None) == MRStep.__module__  # its stand-in passes pairs on
        if is_mrjobs or (step[stage] is None and stage != "combiner"):
            raise JobError(f"{name}.steps() gives a step with no {stage}. {_ONE_STEP}")
    return step
