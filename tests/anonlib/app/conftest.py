import html
import io
import re
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from werkzeug.test import Client

from anonlib.app.hospital import admissions
from anonlib.app.session import Session
from anonlib.app.site import application

TOKEN, ORIGIN = "a-token", "http://127.0.0.1:8000"


class Visitor:
    """The app without a server or a browser. Each call waits for any work, and returns the text of the page."""

    token, origin = TOKEN, ORIGIN

    def __init__(self, session):
        self.session, self.client = session, Client(application(session, TOKEN, 8000, threading.Event()))

    def get(self, path):
        return self._settled(self.client.get(f"/{TOKEN}/{path}", base_url=ORIGIN, follow_redirects=True))

    def post(self, path, **fields):
        options = {"base_url": ORIGIN, "headers": {"Origin": ORIGIN}, "follow_redirects": True}
        return self._settled(self.client.post(f"/{TOKEN}/{path}", data=fields, **options))

    def upload(self, files):
        return self.post("open", file=[(io.BytesIO(text.encode()), name) for name, text in files.items()])

    def key(self, name):
        return next(line.key for line in self.session.table.lines() if line.name == name)

    def _settled(self, response):
        deadline = time.monotonic() + 300
        while 'data-busy="yes"' in response.text:
            assert time.monotonic() < deadline
            time.sleep(0.05)
            response = self.client.get(response.request.path, base_url=ORIGIN, follow_redirects=True)
        self.html = response.text
        assert response.status_code == 200 and "SP-SV failed" not in self.html, self.html
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())


@pytest.fixture
def app(tmp_path):
    (folder := tmp_path / "private").mkdir()
    with closing(Session(folder, tmp_path / "studies")) as session:
        yield Visitor(session)


@pytest.fixture(scope="session")
def patients():
    return admissions(np.random.default_rng(0), 1500)
