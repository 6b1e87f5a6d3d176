"""Bytes of a Hadoop file, from the JVM to Python. py4j would spell them in base64, so they take a named pipe."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mr.stores.jvm import HadoopError, Jvm
from mr.stores.ranges import MOST_BYTES

OBJECT = "java.lang.Object"


class Pipe:
    """For one thread at a time. After an error it may hold stray bytes, and must be closed.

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
