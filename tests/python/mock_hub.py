"""A Hugging Face hub on loopback, with switches for the ways in which real ones differ and fail."""

import hashlib
import json
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

LARGE_FILES = (".safetensors", ".gguf")


def checksum(name, content):
    if name.endswith(LARGE_FILES):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Request:
    server: str
    method: str
    path: str
    headers: dict
    time: float


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.answer(self)

    def do_HEAD(self):
        self.server.answer(self)

    def log_message(self, *_):
        pass

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


class Server(ThreadingHTTPServer):
    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose here."""

    def close(self):
        self.shutdown()
        self.server_close()


class MockHub:
    """Answers as huggingface.co does, with redirects, or with `mirror` set as a plain file server does."""

    def __init__(self, tls=None):
        self.mirror = False
        self.honours_ranges = True
        self.lists_files = True
        self.page_size = 1000
        self.refusals = {}  # repository -> (status, headers)
        self.renamed = {}  # old name -> new name
        self.forged_headers = {}  # file -> headers that replace the true ones
        self.faults = defaultdict(list)  # file -> a fault for each of its next downloads
        self.errors = defaultdict(list)  # file -> (status, headers) for each of the next requests about it
        self.requests = []
        self.stalled = threading.Event()
        self.released = threading.Event()
        self._refs = {}
        self._commits = {}
        self._hub = Server(self._answer_as_hub, tls)
        self._storage = Server(self._answer_as_storage)
        self.url = self._hub.url

    def close(self):
        self.released.set()
        self._hub.close()
        self._storage.close()

    def push(self, repo, files, revision="main"):
        listing = json.dumps([repo, {name: checksum(name, content) for name, content in files.items()}])
        commit = hashlib.sha1(listing.encode()).hexdigest()
        self._commits[commit] = files
        self._refs[repo, revision] = self._refs[repo, commit] = commit
        return commit

    def downloads(self, name=""):
        """The requests that asked for the contents of a file."""
        return [
            request
            for request in self.requests
            if request.method == "GET"
            and request.path.endswith(name)
            and "/tree/" not in request.path
            and (self.mirror or "/resolve/" not in request.path)
        ]

    def whole_downloads(self, name):
        return [request for request in self.downloads(name) if "Range" not in request.headers]

    def _note(self, server, handler):
        path = urlsplit(handler.path).path  # A proxy is sent the whole URL.
        self.requests.append(Request(server, handler.command, path, dict(handler.headers), time.monotonic()))
        return path

    def _answer_as_hub(self, handler):
        path = self._note("hub", handler)
        if path.startswith("/api/resolve-cache/"):
            commit, name = path.removeprefix("/api/resolve-cache/").split("/", 1)
            return self._send(
                handler, commit, unquote(name), self._description(commit, unquote(name), "ETag")
            )
        if path.startswith("/api/models/") and self.lists_files:
            return self._list(handler, path)
        if "/resolve/" not in path:
            return handler.reply(404)
        repo, rest = path[1:].split("/resolve/", 1)
        if repo in self.renamed:
            return handler.reply(307, {"Location": f"/{self.renamed[repo]}/resolve/{rest}"})
        if repo in self.refusals:
            return handler.reply(*self.refusals[repo])
        revision, name = map(unquote, rest.split("/", 1))
        if self.errors[name]:
            return handler.reply(*self.errors[name].pop(0))
        commit = self._refs.get((repo, revision))
        if commit is None or name not in self._commits[commit]:
            known = commit and not self.mirror
            return handler.reply(
                404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit} if known else {}
            )
        if self.mirror:
            return self._send(handler, commit, name, self._description(commit, name, "ETag"))
        return self._redirect(handler, commit, name)

    def _list(self, handler, path):
        repo, revision = path.removeprefix("/api/models/").split("/tree/")
        if repo in self.refusals:
            return handler.reply(*self.refusals[repo])
        if not (commit := self._refs.get((repo, unquote(revision)))):
            return handler.reply(404)
        entries = [{"type": "directory", "oid": commit, "size": 0, "path": "onnx"}] + [
            {"type": "file", "oid": checksum(name, content), "size": self._size(commit, name), "path": name}
            for name, content in self._commits[commit].items()
        ]
        start = int(parse_qs(urlsplit(handler.path).query).get("cursor", [0])[0])
        end = start + self.page_size
        headers = {"Link": f'<{self.url}{path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        return handler.reply(200, headers, json.dumps(entries[start:end]).encode())

    def _size(self, commit, name):
        return self.forged_headers.get(name, {}).get("X-Linked-Size", len(self._commits[commit][name]))

    def _description(self, commit, name, etag_header):
        etag = f'"{checksum(name, self._commits[commit][name])}"'
        return {"X-Repo-Commit": commit, etag_header: etag, **self.forged_headers.get(name, {})}

    def _redirect(self, handler, commit, name):
        if name.endswith(LARGE_FILES):
            location = f"{self._storage.url}/{commit}/{quote(name)}?signature=secret"
            status, headers = 302, {"Location": location, "X-Linked-Size": len(self._commits[commit][name])}
        else:
            status, headers = 307, {"Location": f"/api/resolve-cache/{commit}/{quote(name)}"}
        handler.reply(status, headers | self._description(commit, name, "X-Linked-Etag"), b"Redirecting")

    def _answer_as_storage(self, handler):
        commit, name = self._note("storage", handler)[1:].split("/", 1)
        self._send(handler, commit, unquote(name), {"ETag": f'"{"0" * 64}"'})

    def _send(self, handler, commit, name, headers):
        body, status = self._commits[commit][name], 200
        if self.honours_ranges and (wanted := handler.headers["Range"]):
            first, last = wanted.removeprefix("bytes=").split("-")
            start, end = int(first), min(int(last or len(body)) + 1, len(body))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
            body, status = body[start:end], 206
        fault = self.faults[name].pop(0) if handler.command == "GET" and self.faults[name] else None
        half = len(body) // 2
        match fault:
            case None:
                handler.reply(status, headers, body)
            case int():
                handler.reply(fault, body=b"an error page")
            case (int() as code, dict() as fields):
                handler.reply(code, fields)
            case "corrupt":
                handler.reply(status, headers, body[:-1] + bytes([body[-1] ^ 1]))
            case "long":
                handler.reply(status, headers, body + b"more")
            case "short":
                handler.reply(status, headers, body[:half])
            case "cut":
                handler.reply(status, headers | {"Content-Length": len(body)}, body[:half])
                handler.close_connection = True
            case "stall" | "stall, then corrupt":
                handler.reply(status, headers | {"Content-Length": len(body)}, body[:half])
                self.stalled.set()
                self.released.wait()
                handler.wfile.write(body[half:] if fault == "stall" else bytes(len(body) - half))
