"""One `hadoop jar` process: follow its job, and stop the job when there is no point in going on."""

import logging
import re
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from anonlib.util.progress import Progress
from mr.runtime.task_status import HOPELESS
from mr.stores import hdfs

log = logging.getLogger("mrjob.spsv")

SUBMITTED = re.compile(r"Submitted application application_(\w+)")
PROGRESS = re.compile(r"map \d+% reduce \d+%")
FAILED = re.compile(r"Task Id : (attempt_\w+), Status : FAILED")
ENDED = re.compile(r"Job job_\w+ (completed successfully|failed with state)")
EXIT_STATUS = re.compile(r"subprocess failed with code (\d+)")
REASON = re.compile(r"(?:ERROR \S+ |failed with state \w+ due to: |^Error: |^Exception in thread \S+ )(.+)")
STOP_SECONDS = 60


class Client:
    def __init__(self, hadoop: Sequence[str], arguments: Sequence[str]) -> None:
        self._hadoop = hadoop
        self._process = hdfs.start([*hadoop, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.job_id: str | None = None
        self.counters: dict[str, dict[str, int]] = defaultdict(dict)
        self.failed_attempt: str | None = None  # the latest
        self.reason: str | None = None  # why that attempt failed, or else the job
        self._hopeless = self._ended = self._reason_follows = False
        self._group: str | None = None

    def follow(self, progress: Progress, on_submission: Callable[[], None]) -> bool:
        """Whether the job succeeded. It has ended when this returns or raises."""
        try:
            for line in self._read():
                if SUBMITTED.search(line):
                    on_submission()
                if found := PROGRESS.search(line):
                    progress.show(found[0])
                if self._hopeless:
                    return False
            return self._process.wait() == 0
        finally:
            self._stop()

    def _read(self) -> Iterator[str]:
        assert self._process.stdout is not None
        for raw in self._process.stdout:
            line = raw.decode(errors="replace").rstrip("\r\n")
            log.debug(line)
            self._note(line)
            yield line

    def _note(self, line: str) -> None:
        if self._reason_follows:
            self.reason, self._reason_follows = line.strip(), False
        elif self.reason is None and (found := REASON.search(line)):
            self.reason = found[1].strip()
        if found := SUBMITTED.search(line):
            self.job_id = f"job_{found[1]}"
        elif found := FAILED.search(line):
            self.failed_attempt, self._reason_follows = found[1], True
        elif ENDED.search(line):
            self._ended = True
        elif re.search(r" Counters: \d+$", line):
            self._group = ""
        elif self._group is not None and line.startswith("\t\t"):
            name, _, amount = line[2:].rpartition("=")
            self.counters[self._group][name] = int(amount)
        elif self._group is not None:
            self._group = line.strip() if line.startswith("\t") else None
        if (found := EXIT_STATUS.search(line)) and int(found[1]) == HOPELESS:
            self._hopeless = True

    def _stop(self) -> None:
        """Kill the job if it still runs, first waiting for its id. Ending only the client would leave it running."""
        patience = threading.Timer(STOP_SECONDS, self._process.kill)
        patience.daemon = True
        patience.start()
        with self._process:
            lines = self._read()
            while self.job_id is None and next(lines, None) is not None:
                pass
            if self.job_id and not self._ended:
                with suppress(hdfs.HadoopError):  # it has ended by itself
                    hdfs.run([*self._hadoop, "job", "-kill", self.job_id])
            self._process.communicate()
        patience.cancel()
