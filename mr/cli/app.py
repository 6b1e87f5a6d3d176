"""Go from a file to a release and its report in the browser. Nothing leaves this machine.

examples:
  spsv app
  spsv app patients.csv policy.toml
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from anonlib.util.messages import say


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="a table to open, and perhaps a saved policy (.toml)")
    add("--port", type=int, default=0, metavar="N", help="listen on this port of 127.0.0.1 (default: a free one)")
    add("--no-browser", action="store_true", help="only print the address")
    add("--studies", type=Path, metavar="DIR", help="keep ledgers and keys here (default: with your user's data)")


def run(options: Namespace) -> int:
    from anonlib.app.server import serve

    def tell(address: str) -> None:
        say(f"SP-SV is at {address}\nKeep that address to yourself. To end, press Quit on the page, or Ctrl-C here.")

    serve(options.files, options.port, options.studies, not options.no_browser, tell)
    return 0
