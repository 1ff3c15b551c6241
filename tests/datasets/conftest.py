import hashlib
import importlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import dnn
from dnn.datasets import _download, fashion_mnist
from dnn.datasets._cache import Source


class Handler(BaseHTTPRequestHandler):
    """Serves `files` with ranges. Each request suffers the next of `faults`, or else `fault`."""

    def do_GET(self):
        server, name = self.server, self.path.lstrip("/").partition("?")[0]
        fault = server.faults.pop(0) if server.faults else server.fault
        server.requested.append(name)
        server.ranges.append(self.headers["Range"])
        if isinstance(fault, tuple):  # A status, and its Retry-After.
            self.send_response(fault[0])
            self.send_header("Retry-After", fault[1])
            return self.end_headers()
        if name not in server.files or isinstance(fault, int):
            return self.send_error(fault or 404)
        body = server.files[name]
        tag = f'"{hashlib.md5(body).hexdigest()}"'
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        changed = self.headers.get("If-Range", tag) != tag and fault != "no guard"
        if fault in ("no ranges", "bare", "bare and short") or changed:
            start = 0
        if start and start >= len(body):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        end = min(start + server.cut, len(body)) if fault == "in parts" else len(body)
        if start:
            start -= fault == "wrong range"
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(body)}")
        if fault not in ("no length", "bare", "bare and short"):
            self.send_header("Content-Length", str(end - start))
        if fault == "encoded":
            self.send_header("Content-Encoding", "gzip")
        if server.tags:
            self.send_header("ETag", tag)
        self.end_headers()
        server.files.update(server.next_files)
        cut = server.cut if fault in ("hang up", "stall", "bare and short") else end - start
        self.wfile.write(body[start : start + cut])
        if fault == "stall":
            server.stalled.set()
            server.finished.wait()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Point every loader at loopback, so that no test can reach a real site."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.files, server.next_files, server.requested, server.ranges = {}, {}, [], []
        server.fault, server.faults, server.cut, server.tags = None, [], 0, True
        server.stalled, server.finished = threading.Event(), threading.Event()

        def publish(module, attribute, content):
            source = getattr(module, attribute)
            name = source.url.split("/")[-1]
            digest = (hashlib.md5 if len(source.checksum) == 32 else hashlib.sha256)(content)
            local = source._replace(url=server.url + name, checksum=digest.hexdigest())
            monkeypatch.setattr(module, attribute, local)
            server.files[name] = content

        for name in dnn.datasets.__all__:
            module = importlib.import_module(f"dnn.datasets.{name}")
            for attribute in [key for key, x in vars(module).items() if isinstance(x, Source)]:
                publish(module, attribute, b"")
        server.files, server.publish = {}, publish
        monkeypatch.setattr(fashion_mnist, "_BASE_URL", server.url)
        monkeypatch.setattr(_download, "_WAITS", (0, 0))
        monkeypatch.setenv("DNN_DOWNLOADS_PATH", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.finished.set()
        server.shutdown()
        thread.join()
