"""A web server for a folder, with the habits that real ones differ in."""

import http.server
import re
import threading
from urllib.parse import unquote, urlsplit

from tests.remote.servers import HOST


class Site(http.server.ThreadingHTTPServer):
    """It has no index pages. `log` has the method and path of each request."""

    request_queue_size = 128

    def __init__(self, root, handler=None):
        super().__init__((HOST, 0), handler or Files)
        self.root, self.url = root, f"http://{HOST}:{self.server_address[1]}"
        self.has_ranges, self.stamps, self.missing = True, ("ETag", "Last-Modified"), 404
        self.denies = self.stalls = "$^"
        """Patterns of paths."""
        self.log, self.sent = [], 0
        self.has_stalled, self._closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stall(self):
        self.has_stalled.set()
        self._closing.wait(60)

    def server_close(self):
        self._closing.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, request, client_address):
        pass


class Files(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site = self.server
        site.log.append((self.command, self.path))
        if self.command == "GET" and re.search(site.stalls, self.path):
            site.stall()
        if re.search(site.denies, self.path):
            self.answer(403)
        else:
            self.serve(unquote(urlsplit(self.path).path)[1:])

    do_HEAD = do_GET

    def serve(self, name, **headers):
        site, path = self.server, self.server.root / name
        if not path.is_file():
            return self.answer(403 if path.is_dir() else site.missing)
        status = path.stat()
        stamps = {
            "ETag": f'"{status.st_mtime_ns}"',
            "Last-Modified": self.date_time_string(status.st_mtime),
        }
        headers |= {name: stamps[name] for name in site.stamps}
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (span and site.has_ranges):
            return self.answer(200, path.read_bytes(), headers)
        start, stop = int(span[1]), min(int(span[2]) + 1, status.st_size)
        if start >= stop:
            return self.answer(416)
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
        with path.open("rb") as file:
            file.seek(start)
            return self.answer(206, file.read(stop - start), headers)

    def answer(self, status, content=b"", headers=None):
        self.send_response(status)
        for header in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(content)
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
