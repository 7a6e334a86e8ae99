"""A web server on loopback that serves a folder, git's smart protocol, and faults."""

import functools
import http.server
import os
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        fault = server.faults.pop(0) if server.faults else server.always
        if self.path == server.slow_path and self.headers["User-Agent"].startswith("buildkit"):
            fault, server.is_slow = "trickle", True
        with suppress(ConnectionError):
            if fault:
                getattr(self, f"fault_{fault}", lambda: self.answer(int(fault)))()
            elif server.smart and ".git/" in self.path:
                self.git_backend()
            elif "Range" in self.headers:
                self.answer(206, self.content()[int(self.headers["Range"][6:-1]) :])
            else:
                super().do_GET()

    do_POST = do_GET

    def content(self):
        path = Path(self.translate_path(self.path))
        return path.read_bytes() if path.is_file() else b"x" * 100

    def answer(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        usual = {"Content-Length": length or len(body), "WWW-Authenticate": 'Basic realm="x"', "ETag": '"1"'}
        for name, value in (usual | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def fault_stall(self):
        self.server.over.wait(60)

    def fault_trickle(self):
        self.answer(200, length=1 << 28)
        while not self.server.over.wait(0.5):
            self.wfile.write(b"x" * 2048)

    def fault_piece(self):
        """Two MiB more of the file."""
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        rest = self.content()[start:]
        self.answer(206 if start else 200, rest[: 2 << 20], len(rest))

    def fault_reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def fault_truncate(self):
        self.answer(200, self.content()[: len(self.content()) // 2], len(self.content()))

    def fault_corrupt(self):
        self.answer(200, self.content()[::-1])

    def fault_redirect(self):
        self.answer(302, Location=self.path)

    def fault_page(self):
        self.answer(200, b"<!DOCTYPE html><html><body>Sign in</body></html>")

    def git_backend(self):
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": self.directory, "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers.get("Content-Type", "")}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        output = subprocess.run(["git", "http-backend"], input=body, env=os.environ | env, capture_output=True).stdout
        head, _, rest = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200").split()[0]), rest, **headers)


@contextmanager
def serving(folder):
    """Each request takes the next of `faults`, then `always`: an HTTP status, or the name of a fault above."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=str(folder)))
    server.faults, server.always, server.requests, server.smart = [], None, [], True
    server.over, server.url, server.folder = threading.Event(), f"http://127.0.0.1:{server.server_port}", folder
    server.slow_path, server.is_slow = None, False  # a file that buildkit's own downloader gets slowly
    server.handle_error = lambda *arguments: None
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.over.set()
        server.shutdown()
        server.server_close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
