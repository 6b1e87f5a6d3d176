"""Reading from an S3 server on loopback that drops connections in the middle of a body."""

import socket
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest

from anonlib.errors import InputError
from mr.stores.s3 import BODY_ATTEMPTS, S3Store

BODY = b"0123456789"


@contextmanager
def flaky_store(failures, reset):
    """A store whose first `failures` bodies end half way, with a reset or an orderly close."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["Range"])
            self.send_response(206)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            fails = len(asked) <= failures
            self.wfile.write(BODY[:5] if fails else BODY)
            if fails and reset:
                threading.Event().wait(0.05)  # until the client has the headers, or boto3 would try again by itself
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        try:
            yield S3Store(boto3.Session("dummy", "dummy", None, "us-east-1").client("s3", endpoint_url=endpoint)), asked
        finally:
            server.shutdown()


@pytest.mark.parametrize("reset", [True, False])
def test_a_body_that_breaks_off_is_asked_for_again(reset):
    with flaky_store(2, reset) as (store, asked), store.open("s3://ward/t.csv") as read:
        assert read(0, len(BODY)) == BODY
    assert asked == ["bytes=0-9"] * 3


def test_a_body_that_never_arrives_whole_is_an_error(monkeypatch):
    monkeypatch.setattr("mr.stores.s3.FIRST_PAUSE_SECONDS", 0)
    with flaky_store(99, False) as (store, asked), store.open("s3://ward/t.csv") as read:  # noqa: SIM117
        with pytest.raises(InputError, match="Cannot read s3://ward/t.csv"):
            read(0, len(BODY))
    assert len(asked) == BODY_ATTEMPTS
