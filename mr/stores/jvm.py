"""Hadoop's Java client: one process of the user's own `hadoop` command, which py4j calls into.

The process has that command's settings, login and file systems, and a whole run starts only this one JVM. py4j listens
on loopback, and admits only a caller that knows its token. The process ends when its standard input is closed.
"""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from py4j import java_gateway, protocol
from py4j.protocol import Py4JError, Py4JJavaError

from anonlib.errors import SpsvError
from anonlib.io.readers.folders import without_values
from mr.stores.ranges import MOST_BYTES

log = logging.getLogger("mrjob.spsv")

QUICK_START = "-XX:TieredStopAtLevel=1"

# py4j tells the root logger of Ctrl-C, which would print a traceback and give that logger a handler.
java_gateway.logging = java_gateway.logger
java_gateway.logger.propagate = False
java_gateway.logger.addHandler(logging.NullHandler())  # with no handler at all, Python would print it anyway


class HadoopError(SpsvError):
    """Hadoop refused a request, or could not be asked."""


def find_hadoop() -> list[str]:
    """The user's own `hadoop`, where mrjob looks for it; else the one that `make hadoop-up` links beside Python."""
    homes = [os.environ.get(f"HADOOP_{name}") for name in ("PREFIX", "HOME", "INSTALL")]
    others = [path for name, path in sorted(os.environ.items()) if re.fullmatch("HADOOP_.*_HOME", name)]
    folders = [*(f"{home}/bin" for home in homes if home), *os.get_exec_path(), *(f"{home}/bin" for home in others)]
    found = shutil.which("hadoop", path=os.pathsep.join([*folders, str(Path(sys.executable).parent)]))
    if not found:
        raise HadoopError(
            "There is no `hadoop` command. Put yours on PATH or set HADOOP_HOME; `make hadoop-up` starts a small one."
        )
    return [found]


def py4j_jar() -> str:
    if not (jar := java_gateway.find_jar_path()):
        raise HadoopError("py4j was installed without its jar. Run pip install --force-reinstall py4j.")
    return jar


@contextmanager
def asking_hadoop(kind: type[SpsvError] = HadoopError, preface: str = "") -> Iterator[None]:
    """Turn a Java exception into an error of `kind`."""
    try:
        try:
            yield
        except Py4JJavaError as error:
            log.debug("%s", error)
            thrown = error.java_exception
            said = thrown.getMessage() or thrown.toString()
            raise kind(f"{preface}Hadoop says: {without_values(said.strip().splitlines()[0])}") from None
    except Py4JError as error:
        log.debug("%s", error)
        raise HadoopError("Hadoop's client has stopped, or is not that of Hadoop 3. -v shows its log.") from None


class Jvm:
    """The JVM starts in the background, and the first call waits until it is ready. Any thread may call."""

    def __init__(self, hadoop: Sequence[str], jar: str) -> None:
        command = [*hadoop, "jar", jar, "py4j.GatewayServer", "--die-on-broken-pipe", "--enable-auth", "0"]
        options = f"{QUICK_START} {os.environ.get('HADOOP_CLIENT_OPTS', '')}"
        environment = os.environ | {"HADOOP_CLIENT_OPTS": options, "HADOOP_ROOT_LOGGER": "INFO,console"}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:  # in a session of its own, Ctrl-C does not reach it, so the driver can still use it to clean up
            process = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)
        except OSError as error:
            raise HadoopError(f"Cannot run {command[0]}: {error.strerror}.") from None
        assert process.stdin is not None
        self.close = weakref.finalize(self, process.stdin.close)
        self._gateway: Future[Any] = Future()
        self._classes: dict[str, Any] = {}
        threading.Thread(target=_connect_and_log, args=(process, self._gateway), daemon=True).start()

    def __getitem__(self, name: str) -> Any:
        """A class. A name that starts with a dot is under org.apache.hadoop."""
        if name not in self._classes:
            full = f"org.apache.hadoop{name}" if name.startswith(".") else name
            self._classes[name] = java_gateway.JavaClass(full, self._gateway.result()._gateway_client)
        return self._classes[name]

    def array(self, kind: str, items: Sequence[Any]) -> Any:
        """A Java array of the class, or the primitive type, that `kind` names."""
        array = self._gateway.result().new_array(self[kind], len(items))
        for place, item in enumerate(items):
            array[place] = item
        return array

    def configuration(self, settings: Mapping[str, str]) -> Any:
        """The cluster's settings, and these."""
        made = self[".conf.Configuration"]()
        for name, value in settings.items():
            made.set(name, value)
        return made


class _Client(java_gateway.GatewayClient):
    """Raises Java's exceptions itself: pyspark hooks the place where py4j would, and seeks them in Spark's JVM."""

    def send_command(self, *arguments: Any, **options: Any) -> Any:
        answer = super().send_command(*arguments, **options)
        if answer.startswith(protocol.ERROR + protocol.REFERENCE_TYPE):
            protocol.get_return_value(answer, self, "Hadoop", "client")
        return answer


class _Gateway(java_gateway.JavaGateway):
    def _create_gateway_client(self) -> _Client:
        return _Client(gateway_parameters=self.gateway_parameters)


def _connect_and_log(process: subprocess.Popen[bytes], gateway: Future[Any]) -> None:
    """The process prints its port and then its token. Connect with those, and log everything else that it prints."""
    assert process.stdout is not None
    last: deque[str] = deque(["nothing"], 1)
    lines = _lines(process.stdout)
    for line in lines:
        if line.isdecimal() and not gateway.done():
            parameters = java_gateway.GatewayParameters(
                port=int(line),
                auth_token=next(lines, ""),
                enable_memory_management=False,  # it would double the calls, and we make few objects
            )
            gateway.set_result(_Gateway(gateway_parameters=parameters))
        else:
            log.debug(line)
            last += [line] if line[:1].strip() else []
    process.wait()
    if not gateway.done():
        gateway.set_exception(HadoopError(f"Hadoop's client did not start. It says: {last[0]}"))


def _lines(output: IO[bytes]) -> Iterator[str]:
    with output:
        for line in output:
            yield line.decode(errors="replace").rstrip()


OBJECT = "java.lang.Object"


class Pipe:
    """Carries the bytes of a Hadoop file from the JVM to Python through a named pipe, where py4j would use base64.

    One thread at a time may use it. After an error it may hold stray bytes, and must be closed.

    py4j copies any byte[] that it passes. So the buffer stays in Java, inside the argument lists of two methods that
    are called by reflection.
    """

    def __init__(self, jvm: Jvm) -> None:
        with tempfile.TemporaryDirectory(prefix="spsv-") as folder:
            os.mkfifo(path := Path(folder, "pipe"))
            self._ours = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
            self._theirs = jvm["java.io.FileOutputStream"](str(path))
        os.set_blocking(self._ours.fileno(), True)
        self._writer = ThreadPoolExecutor(1)

        holder = jvm["java.lang.reflect.Array"].newInstance(
            jvm["java.lang.Byte"].TYPE, jvm.array("int", [1, MOST_BYTES])
        )
        self._read_arguments, self._write_arguments = jvm.array(OBJECT, [0] * 4), jvm.array(OBJECT, [0] * 3)
        jvm["java.lang.System"].arraycopy(holder, 0, self._read_arguments, 1, 1)
        jvm["java.lang.System"].arraycopy(holder, 0, self._write_arguments, 0, 1)
        span = [holder.getClass().getComponentType(), *[jvm["java.lang.Integer"].TYPE] * 2]
        self._read = _method(jvm, ".fs.PositionedReadable", "readFully", [jvm["java.lang.Long"].TYPE, *span])
        self._write = _method(jvm, "java.io.OutputStream", "write", span)

    def read(self, stream: Any, start: int, length: int) -> bytes:
        """A positioned read, for which a DataNode sends no more than is asked."""
        self._read_arguments[0], self._read_arguments[3], self._write_arguments[2] = start, length, length
        self._read.invoke(stream, self._read_arguments)
        written = self._writer.submit(self._write.invoke, self._theirs, self._write_arguments)
        data = self._ours.read(length)
        written.result()
        if len(data) != length:
            raise HadoopError("Hadoop's client has stopped. -v shows its log.")
        return data

    def close(self) -> None:
        self._ours.close()
        self._writer.shutdown(wait=False)


def _method(jvm: Jvm, owner: str, name: str, parameters: list[Any]) -> Any:
    return jvm[owner]._java_lang_class.getMethod(name, jvm.array("java.lang.Class", parameters))
