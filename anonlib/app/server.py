"""Starting and ending the app: its private folder, its server on loopback, and the browser."""

import html
import logging
import secrets
import shutil
import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import filelock
import waitress
from waitress.server import BaseWSGIServer

from anonlib.app.session import Session
from anonlib.app.site import application
from anonlib.app.studies import usual_folder
from anonlib.errors import OutputError

PREFIX, LOCK = "spsv-app-", "in-use"
LARGEST_UPLOAD = 1 << 40


def serve(
    paths: Sequence[Path], port: int, studies: Path | None, opens_browser: bool, tell: Callable[[str], None]
) -> None:
    """Run until the user presses Quit or Ctrl-C. `tell` is given the address."""
    with _private_folder() as folder, closing(Session(folder, (studies or usual_folder()).absolute())) as session:
        if paths:
            with session.beside("file"):
                session.open([path.absolute() for path in paths])
        token, ended = secrets.token_urlsafe(24), threading.Event()
        server = _listen(port)
        port = int(server.effective_port)
        server.application = application(session, token, port, ended)
        threading.Thread(target=server.run, name="spsv-server", daemon=True).start()
        address = f"http://127.0.0.1:{port}/{token}/"
        tell(address)
        if opens_browser:  # a browser in a terminal would not return, so this gets a thread
            threading.Thread(target=webbrowser.open, args=(_forwarding_page(folder, address),), daemon=True).start()
        while not ended.wait(0.2):  # on Windows, Ctrl-C does not interrupt one long wait
            pass
        time.sleep(0.5)  # the last page is on its way


def _listen(port: int) -> BaseWSGIServer:
    logging.getLogger("waitress").setLevel(logging.CRITICAL)  # its lines quote addresses, and so the token
    try:
        return waitress.create_server(
            lambda *_: [], host="127.0.0.1", port=port, ident="SP-SV", max_request_body_size=LARGEST_UPLOAD
        )
    except (OSError, OverflowError, ValueError):
        raise OutputError(f"Cannot listen on port {port}. Name another, or none to get a free one.") from None


def _forwarding_page(folder: Path, address: str) -> str:
    """A private file that leads to the app. Any user of the machine can read a browser's command line."""
    page, target = folder / "open.html", html.escape(address)
    page.write_text(
        f'<!doctype html><title>SP-SV</title><meta http-equiv="refresh" content="0; url={target}">'
        f'<a href="{target}">Open SP-SV</a>'
    )
    return page.as_uri()


@contextmanager
def _private_folder() -> Iterator[Path]:
    """A folder for uploads and results. It is locked while in use, so that the next start can remove a stale one."""
    for stale in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        _remove_if_unused(stale)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
    try:
        with (folder / LOCK).open("wb") as lock:
            filelock.lock_descriptor(lock.fileno())
            lock.write(b"locked")  # until this is there, nobody takes the folder for a stale one
            lock.flush()
            yield folder
    finally:
        _remove(folder)


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):  # it is another user's
        with (folder / LOCK).open("r+b") as lock:
            is_unused = (folder / LOCK).stat().st_size and filelock.lock_descriptor(lock.fileno(), blocking=False)
        if is_unused:
            _remove(folder)


def _remove(folder: Path) -> None:
    """The lock goes last. Windows keeps a file that is open, and the next start must still know the folder as stale."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != LOCK:
                with suppress(OSError):
                    path.unlink()
        if all(path.name == LOCK for path in folder.iterdir()):
            shutil.rmtree(folder)
