"""One Streaming job, through Hadoop's client: submit it, follow it, and kill it if a retry cannot help."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from anonlib.util.progress import Progress
from mr.runtime.task_status import HOPELESS
from mr.stores.jvm import HadoopError, Jvm, asking_hadoop

log = logging.getLogger("mrjob.spsv")

STRING = "java.lang.String"
SUBMISSION_SECONDS = 60  # how long an interrupted driver waits for a submission that is under way


class Client:
    def __init__(self, jvm: Jvm, streaming_jar: str) -> None:
        self._jvm, self._streaming_jar = jvm, streaming_jar
        self.job_id: str | None = None
        self.counters: dict[str, dict[str, int]] = {}
        self.failed_attempt: str | None = None  # the id of the task attempt that failed last
        self.reason: str | None = None  # why that attempt failed, or else the job
        self._ended = False
        self._events = 0
        self._poll_seconds = 0.0

    def run(self, arguments: Sequence[str], credential: str, progress: Progress) -> bool:
        """Run the job, and return whether it succeeded. If the job may outlive this call, a warning says so."""
        pool = ThreadPoolExecutor(1)  # Ctrl-C must not cut a submission short, or its job would run unseen
        submitted = pool.submit(self._submit, arguments, credential)
        pool.shutdown(wait=False)
        try:
            return self._follow(submitted.result(), progress)
        finally:
            self._stop(submitted)

    @asking_hadoop(preface="The job was not accepted. ")
    def _submit(self, arguments: Sequence[str], credential: str) -> Any:
        jvm = self._jvm
        # The parser looks up each shipped file, so it needs the cluster's settings for hdfs:/// or a nameservice.
        generic = jvm[".util.GenericOptionsParser"](jvm.configuration({}), jvm.array(STRING, arguments))
        # Streaming reads some settings as it builds the job, and `createJob` takes them only in this way.
        early = [word for flag, setting in pairwise(arguments) if flag == "-D" for word in ("-jobconf", setting)]
        settings = self._streaming().createJob(jvm.array(STRING, [*generic.getRemainingArgs(), *early]))
        settings.addResource(generic.getConfiguration())
        settings.getCredentials().addSecretKey(jvm[".io.Text"]("spsv"), credential.encode())
        self._poll_seconds = settings.getInt("mapreduce.client.progressmonitor.pollinterval", 1000) / 1000
        job = jvm[".mapred.JobClient"](settings).submitJob(settings)
        self.job_id = job.getID().toString()
        return job

    def _streaming(self) -> Any:
        """A new StreamJob. We load its jar ourselves, because most clusters do not have it on the class path."""
        jvm = self._jvm
        jar = jvm["java.net.URL"](Path(self._streaming_jar).absolute().as_uri())
        loader = jvm["java.net.URLClassLoader"](
            jvm.array("java.net.URL", [jar]), jvm["java.lang.Thread"].currentThread().getContextClassLoader()
        )
        return loader.loadClass("org.apache.hadoop.streaming.StreamJob").newInstance()

    @asking_hadoop()
    def _follow(self, job: Any, progress: Progress) -> bool:
        while not self._ended:
            time.sleep(self._poll_seconds)
            status = job.getJobStatus()
            self._ended = status.isJobComplete()
            if not self._ended:
                progress.show(f"map {status.getMapProgress():.0%} reduce {status.getReduceProgress():.0%}")
            if self._is_hopeless(job):
                return False
        if status.getState().toString() != "SUCCEEDED":
            self.reason = self.reason or _first_line(job.getFailureInfo())
            return False
        groups = job.getCounters()
        for group in groups.iterator() if groups else ():
            self.counters[group.getDisplayName()] = {one.getDisplayName(): one.getValue() for one in group.iterator()}
        return True

    def _is_hopeless(self, job: Any) -> bool:
        """Note the attempts that failed since the last call, and return whether a retry would fail in the same way."""
        while events := list(job.getTaskCompletionEvents(self._events)):
            self._events += len(events)
            for event in events:
                if event.getTaskStatus().toString() in ("FAILED", "TIPFAILED"):
                    attempt = event.getTaskAttemptId()
                    said = "\n".join(job.getTaskDiagnostics(attempt) or ())
                    self.failed_attempt, self.reason = attempt.toString(), _first_line(said)
                    log.debug("%s failed: %s", self.failed_attempt, said)
                    if f"subprocess failed with code {HOPELESS}" in said:
                        return True
        return False

    def _stop(self, submitted: Future[Any]) -> None:
        try:
            if not self._ended and not submitted.exception(SUBMISSION_SECONDS):
                with asking_hadoop():
                    submitted.result().killJob()
        except TimeoutError:
            log.warning("Hadoop does not answer, and may yet start the job: see yarn application -list.")
        except HadoopError as error:
            application = str(self.job_id).replace("job", "application")
            log.warning("The job may still be running: yarn application -kill %s\n%s", application, error)


def _first_line(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0]
