"""Serves `dpdt view`'s pages on loopback. Only a page that it served can write the review file."""

import secrets
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl

from data_prep.viewed import Viewed
from data_prep.viewer_pages import Pages
from dpdt.errors import DpdtError

LOOPBACK, LONGEST_FORM = "127.0.0.1", 2**16
HEADERS = {
    # No other page may frame ours, or it could steal a click on a button.
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def server_of(pages: Pages, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def _answer(self, make: Callable[[], tuple[str, bytes]]) -> None:
            # Without this check, a web page could read the data and the token by DNS rebinding.
            if self.headers.get("Host", "").partition(":")[0] not in (LOOPBACK, "localhost"):
                return self.send_error(HTTPStatus.FORBIDDEN)
            try:
                status, (kind, content) = HTTPStatus.OK, make()
            except (DpdtError, OSError) as error:
                message = f"error: {error}".encode(errors="backslashreplace")
                status, kind, content = HTTPStatus.CONFLICT, "text/plain; charset=utf-8", message
            except LookupError:
                return self.send_error(HTTPStatus.NOT_FOUND)
            self.send_response(status)
            for header in {"Content-Type": kind, **HEADERS}.items():
                self.send_header(*header)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content)
            return None

        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            self._answer(lambda: pages.at(path, dict(parse_qsl(query))))

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            body = self.rfile.read(int(length)) if length.isdecimal() and int(length) <= LONGEST_FORM else b""
            form = dict(parse_qsl(body.decode(errors="replace")))
            if self.path != "/mark" or not secrets.compare_digest(form.get("token", "").encode(), pages.token.encode()):
                return self.send_error(HTTPStatus.FORBIDDEN)
            return self._answer(lambda: pages.mark(form))

        def log_message(self, format: str, *args: Any) -> None:
            """Logs nothing, since the requests for a video's frames would fill the terminal."""

    try:
        return ThreadingHTTPServer((LOOPBACK, port), Handler)
    except OSError as error:
        raise DpdtError(f"port {port} cannot be used ({error.strerror}); choose another with --port") from error


def serve(viewed: Viewed, port: int, *, opens_browser: bool) -> None:
    with server_of(Pages(viewed), port) as server, suppress(KeyboardInterrupt):
        address = f"http://{LOOPBACK}:{server.server_port}/"
        print(f"Showing the episodes at {address} until Ctrl-C. Clicks are saved in {viewed.review}", flush=True)
        if opens_browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.serve_forever()
