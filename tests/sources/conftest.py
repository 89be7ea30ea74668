"""Fixtures for the tests of sources."""

import functools
import http.server
import threading

import pytest

from tests.support import needs


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The URL of the test's folder."""
    needs.extra("http")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()
